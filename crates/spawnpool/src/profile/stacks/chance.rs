//! Chooses the calls to sample.
//!
//! Each call is sampled with a known chance, and then stands for the inverse of that many calls. So every sum over
//! samples is right on average, however the chance was chosen. The chance is the sum of three parts:
//!
//! ```text
//! SHARE / recent calls            so that a stack with many of the calls has many samples
//! SHARE * size / recent bytes     the same for bytes
//! rarity / recent calls like it   so that a small leak or a lone spike has some beside them
//! ```
//!
//! Calls are alike, or of one *kind*, if they have about the same size, and the same owner and depth of stack. A burst
//! raises the recent counts at once, so its samples grow only as the logarithm of its length. The writer has threads
//! halve those counts, and so sample more again, as often as the limit on the file's growth allows.

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::rate::{self, Rate};
use crate::sys::stack::mix;

const CERTAIN: u64 = 1 << 32;
const FINER_BITS: u32 = 16;
const SHARE: f32 = 1000.0;
/// A call is always sampled while its kind has had at most this many recent calls. `Chance::update` scales the number
/// down where calls are of many kinds.
const RARITY: f32 = 200.0;
const KIND_BITS: u32 = 9;
/// The counts of kinds are halved once in this many steps of `rate::age`. The other recent counts are halved at each.
const KIND_AGES: u32 = 4;

/// The number of recent calls of each kind, by the kind's hash. Only one thread at a time uses a table.
pub(super) struct Kinds([AtomicU32; 1 << KIND_BITS]);

impl Kinds {
    pub(super) const fn new() -> Self {
        Self([const { AtomicU32::new(0) }; _])
    }

    /// Counts a call, and returns how many recent calls its kind has had. `depth` is an address on the thread's stack.
    #[inline(always)]
    fn count(&self, size: usize, owner: u32, depth: usize) -> u32 {
        let class = if size <= 1024 { size as u32 / 16 } else { 64 + size.ilog2() };
        let key = mix(0, (depth as u64) << 16 ^ u64::from(owner) << 40 ^ u64::from(class));
        let calls = &self.0[(key >> (64 - KIND_BITS)) as usize];
        let count = calls.load(Relaxed) % (1 << 30) + 1;
        calls.store(count, Relaxed);
        count
    }

    fn halve(&self, times: u32) {
        let halve = |calls: &AtomicU32| calls.load(Relaxed).checked_shr(times).unwrap_or(0);
        self.0.iter().for_each(|calls| calls.store(halve(calls), Relaxed));
    }
}

/// A thread's recent calls and bytes, as estimated from its samples.
#[derive(Clone, Copy, Default)]
pub(super) struct Recent {
    calls: f32,
    bytes: f32,
    /// How many of the recent samples were taken only because their kind was rare.
    rare: f32,
    age: u32,
}

impl Recent {
    pub(super) fn catch_up(&mut self, age: u32, kinds: &Kinds) {
        let half = |times: u32| 0.5f32.powi(times.min(100) as i32);
        let kind_ages = (age / KIND_AGES).wrapping_sub(self.age / KIND_AGES);
        let kept = half(age.wrapping_sub(self.age));
        let rare = self.rare * half(kind_ages);
        *self = Self { calls: self.calls * kept, bytes: self.bytes * kept, rare, age };
        if kind_ages > 0 {
            kinds.halve(kind_ages);
        }
    }
}

/// One thread's chances of sampling, in units of `1 / CERTAIN`. `per_byte` has `FINER_BITS` more bits of fraction.
pub(super) struct Chance {
    per_call: Cell<u64>,
    per_byte: Cell<u64>,
    rarity: Cell<i64>,
    random: Cell<u64>,
    /// The `rate::version` for which the chances were computed.
    version: Cell<u32>,
}

impl Chance {
    pub(super) const fn new() -> Self {
        let (random, version) = (Cell::new(0), Cell::new(0));
        Self {
            per_call: Cell::new(0),
            per_byte: Cell::new(0),
            rarity: Cell::new(0),
            random,
            version,
        }
    }

    #[inline(always)]
    pub(super) fn is_current(&self) -> bool {
        self.version.get() == rate::version()
    }

    pub(super) fn set_version(&self, version: u32) {
        self.version.set(version);
    }

    pub(super) fn seed(&self, seed: u64) {
        self.random.set(mix(self.random.get(), seed));
    }

    pub(super) fn update(&self, rate: Rate, recent: &Recent) {
        let [per_call, per_byte, rarity] = match rate {
            Rate::Never => [0.0; 3],
            Rate::Bytes(bytes) => [0.0, 1.0 / bytes as f32, 0.0],
            Rate::Adaptive => {
                let share = |recent: f32| SHARE / recent.max(SHARE);
                [share(recent.calls), share(recent.bytes), RARITY * share(recent.rare)]
            }
        };
        self.per_call.set((per_call * CERTAIN as f32) as u64);
        self.per_byte.set((per_byte * (CERTAIN << FINER_BITS) as f32) as u64);
        self.rarity.set((rarity * CERTAIN as f32) as i64);
    }

    /// If this call is to be sampled, gives how many calls it stands for.
    #[inline(always)]
    pub(super) fn choose(
        &self,
        kinds: &Kinds,
        size: usize,
        owner: u32,
        depth: usize,
    ) -> Option<f32> {
        let (common, rarity) = (self.common(size), self.rarity.get());
        let alike = i64::from(kinds.count(size, owner, depth));
        // This tests `random < common + rarity / alike`, without the division.
        ((i64::from(self.draw()) - common) * alike < rarity)
            .then(|| (CERTAIN as f32 / (common as f32 + rarity as f32 / alike as f32)).max(1.0))
    }

    /// Returns true with a chance of one in 2 to the power of `tosses`.
    pub(super) fn survives(&self, tosses: u32) -> bool {
        self.draw().leading_zeros() >= tosses
    }

    #[inline(always)]
    fn draw(&self) -> u32 {
        self.random.set(self.random.get().wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1));
        (self.random.get() >> 32) as u32
    }

    #[inline(always)]
    fn common(&self, size: usize) -> i64 {
        let for_bytes = self.per_byte.get().saturating_mul(size as u64) >> FINER_BITS;
        (self.per_call.get() + for_bytes).min(CERTAIN) as i64
    }

    /// Adds a sample to `recent`. The caller must then call `update`, so that the chances follow.
    pub(super) fn count_sample(&self, recent: &mut Recent, size: usize, weight: f32) {
        recent.calls += weight;
        recent.bytes += weight * size as f32;
        recent.rare += (1.0 - self.common(size) as f32 / CERTAIN as f32 * weight).max(0.0);
    }
}

#[test]
fn tiny_frequent_large_rare_and_scarce_calls_are_all_measured_from_few_samples() {
    let (chance, kinds, mut recent) = (Chance::new(), Kinds::new(), Recent::default());
    let (mut estimates, mut samples) = ([0.0f64; 3], 0);
    chance.update(Rate::Adaptive, &recent);
    for call in 0..6_000_000 {
        let kind = [call % 3000, call % 10_000].iter().position(|&rest| rest == 1).unwrap_or(2);
        let size = [4 << 20, 64, 16][kind];
        if let Some(weight) = chance.choose(&kinds, size, 0, 0) {
            (estimates[kind], samples) = (estimates[kind] + f64::from(weight), samples + 1);
            chance.count_sample(&mut recent, size, weight);
            chance.update(Rate::Adaptive, &recent);
        }
    }
    for (estimate, truth) in estimates.into_iter().zip([2000.0, 400.0, 5_997_600.0]) {
        assert!((estimate / truth - 1.0).abs() < 0.15, "{estimates:?}");
    }
    assert!(samples < 15_000, "{samples}");
}
