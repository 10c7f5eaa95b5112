//! Samples call stacks, to say which line holds or churns memory.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::Cell;
use core::cmp::Reverse;
use std::sync::Mutex;

use super::state::{interval, is_fork_child, lock, set_interval};
use super::symbols::describe;
use crate::tracked::uncharged;

const MAX_DEPTH: usize = 48;
/// Further stacks are summed as one site with no name.
const MAX_STACKS: usize = 100_000;
const SHOWN_CALLERS: usize = 6;

static SAMPLES: Mutex<Samples> =
    Mutex::new(Samples { stacks: BTreeMap::new(), totals: Vec::new(), live: BTreeMap::new() });

#[derive(Clone, Copy, Default)]
struct Totals {
    live: usize,
    peak: usize,
    allocated: u64,
}

struct Samples {
    /// For a stack and a budget's path, the position in `totals`.
    stacks: BTreeMap<(Vec<usize>, String), usize>,
    totals: Vec<Totals>,
    /// For each sampled address, that position and the bytes that it stands for.
    live: BTreeMap<usize, (usize, usize)>,
}

/// A place in the program that allocates, with estimates from the samples.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The function, file and line, then its callers. Those of the standard library are left out.
    pub stack: Vec<String>,
    /// The budget's name, after those above it, joined by `/`.
    pub budget: String,
    /// What it holds now.
    pub live_bytes: usize,
    /// The most that it has held, or somewhat more if several stacks lead to it.
    pub peak_bytes: usize,
    /// What it has allocated in all.
    pub allocated_bytes: u64,
}

/// Records a call stack for about one in each `interval` bytes from [`Tracked`](crate::Tracked),
/// and from named pools made later. `None`, as at the start, costs nothing.
/// Setting `SPAWNPOOL_SAMPLE=BYTES` does the same.
///
/// Files and lines need debug information: `debug = "line-tables-only"` in the cargo profile.
pub fn sample_sites(interval: Option<usize>) {
    set_interval(interval.map_or(0, |bytes| bytes.clamp(1, 1 << 30)));
}

/// One thread's way to its next sample.
pub(super) struct Countdown {
    bytes_left: Cell<usize>,
    /// The state of its random numbers.
    random: Cell<u64>,
    /// The interval that `bytes_left` was drawn for.
    drawn_for: Cell<usize>,
}

impl Countdown {
    pub(super) const fn new() -> Self {
        Self { bytes_left: Cell::new(0), random: Cell::new(0), drawn_for: Cell::new(0) }
    }

    /// Returns whether the block was sampled.
    #[inline(always)]
    pub(super) fn consider(
        &self,
        address: usize,
        bytes: usize,
        budget: &dyn Fn() -> String,
    ) -> bool {
        let (left, has_run_out) = self.bytes_left.get().overflowing_sub(bytes);
        self.bytes_left.set(left);
        (has_run_out || self.drawn_for.get() != interval())
            && self.draw_again(address, bytes, budget)
    }

    /// Intervals are exponentially distributed, so that no rhythm in the program can hide from them.
    #[cold]
    fn draw_again(&self, address: usize, bytes: usize, budget: &dyn Fn() -> String) -> bool {
        let interval = interval();
        let is_first = self.drawn_for.replace(interval) != interval;
        if interval == 0 {
            self.bytes_left.set(usize::MAX);
            return false;
        }
        let random = (self.random.get() ^ address as u64).wrapping_mul(0x5851_F42D_4C95_7F2D) | 1;
        let (uniform, mean) = (((random >> 40) + 1) as f64 / f64::from(1 << 24), interval as f64);
        self.random.set(random);
        self.bytes_left.set((-uniform.ln() * mean) as usize);
        if is_first {
            // The countdown has only now begun, so this block has yet to count towards it.
            return self.consider(address, bytes, budget);
        }
        let chance = -(-(bytes as f64) / mean).exp_m1();
        take_sample(address, (bytes as f64 / chance) as usize, budget);
        true
    }
}

/// `weight` is the bytes that it stands for.
fn take_sample(address: usize, weight: usize, budget: &dyn Fn() -> String) {
    uncharged(|| {
        let mut stack = Vec::new();
        backtrace::trace(|frame| {
            stack.push(frame.ip().expose_provenance());
            stack.len() < MAX_DEPTH
        });
        let mut key = (stack, budget());
        let Samples { stacks, totals, live } = &mut *lock(&SAMPLES);
        if stacks.len() >= MAX_STACKS && !stacks.contains_key(&key) {
            key = Default::default();
        }
        let position = *stacks.entry(key).or_insert(totals.len());
        totals.resize(stacks.len(), Totals::default());
        let total = &mut totals[position];
        total.live = total.live.wrapping_add(weight);
        (total.peak, total.allocated) =
            (total.peak.max(total.live), total.allocated + weight as u64);
        live.insert(address, (position, weight));
    });
}

pub(super) fn forget(address: usize) {
    if is_fork_child() {
        return;
    }
    uncharged(|| {
        let mut samples = lock(&SAMPLES);
        if let Some((position, weight)) = samples.live.remove(&address) {
            samples.totals[position].live = samples.totals[position].live.wrapping_sub(weight);
        }
    });
}

/// Every sampled site, those that hold the most first.
pub fn sites() -> Vec<Site> {
    static NAMES: Mutex<BTreeMap<usize, Vec<String>>> = Mutex::new(BTreeMap::new());
    if is_fork_child() {
        return Vec::new();
    }
    uncharged(|| {
        let samples = lock(&SAMPLES);
        let stacks: Vec<_> = samples
            .stacks
            .iter()
            .map(|(key, &position)| (key.clone(), samples.totals[position]))
            .collect();
        drop(samples);
        let mut names = lock(&NAMES);
        let mut merged = BTreeMap::<_, Totals>::new();
        for ((addresses, budget), Totals { live, peak, allocated }) in stacks {
            let calls = addresses.iter().flat_map(|&address| {
                names.entry(address).or_insert_with(|| describe(address)).clone()
            });
            let sum = merged.entry((calls.take(SHOWN_CALLERS).collect(), budget)).or_default();
            *sum = Totals {
                live: sum.live.saturating_add(live),
                peak: sum.peak.saturating_add(peak),
                allocated: sum.allocated + allocated,
            };
        }
        let site = |((stack, budget), Totals { live, peak, allocated })| Site {
            stack,
            budget,
            live_bytes: live,
            peak_bytes: peak,
            allocated_bytes: allocated,
        };
        let mut sites: Vec<_> = merged.into_iter().map(site).collect();
        sites.sort_by_key(|site| Reverse((site.live_bytes, site.allocated_bytes)));
        sites
    })
}
