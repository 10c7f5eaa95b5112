//! The data of a pool, whose numbers any thread may read without its lock.
//!
//! Its caches are opened and closed so that the peaks stay exact. `pool/peaks.rs` explains the scheme.
//! A cache is listed when a slow path opens it, and `close_all` visits only the listed ones. So closing them costs no
//! more than the slow paths that opened them did.

use core::cell::Cell;
use core::sync::atomic::AtomicBool;

use super::bin::Stack;
use super::caches::{CacheId, ClassCache};
use super::class::Class;
use super::index::Index;
use super::lock_policy::{Inside, LockPolicy, PoolLock};
use super::shares::Shares;
use super::table::ClassTable;
use crate::backing::{Account, AllocatorState, Backed, Policy};
use crate::budget::TreeLock;
use crate::pool::peaks::{Metering, Peak, Rising};
use crate::stats::{ClassStats, OwnerKind, Stats};
use crate::sys::sync::{Counter, Gauge, OncePointer, References};

/// A pool with its account.
pub(super) type RawPool<G> = Backed<State<G>>;

/// A pool's state. Only the holder of the lock may write the `Cell` fields. What the fast paths read comes first, and
/// what the slow paths write comes last, so that threads seldom share a cache line that changes.
#[repr(C)]
pub(in crate::pool) struct State<G: LockPolicy> {
    /// The start and length of the block that a fixed pool was made with, which stays through a trim. Only the fast
    /// paths use these, so a recorded pool has zeroes.
    pub(super) own_block: (Gauge, Gauge),
    /// The index of all the blocks, if there is one. Changing it also takes the first class's caches from their owners,
    /// so a thread that is in one of those may read it without the lock.
    pub(super) index: Cell<Option<Index>>,
    pub(super) policy: Policy,
    pub(super) is_fixed: bool,
    pub(super) is_planned: bool,
    /// Frees come with a bare address, so even a few blocks are worth an index.
    pub(super) is_used_by_address: AtomicBool,
    /// Whether each value is in its layout's class, or in the fallback if it has none. This is false if a value can
    /// overflow, and becomes false once a value has shrunk and stayed in a larger class.
    pub(super) places_follow_layouts: AtomicBool,
    /// This changes only in a pool that one thread uses, so it can be among the fields that the fast paths read.
    pub(super) metering: Metering,
    pub(super) handles: References,
    pub(super) classes: ClassTable<G>,
    /// What the pool keeps for its shares, as a leaked `Box`.
    pub(super) shares: OncePointer<Shares<G>>,
    pub(super) lock: PoolLock<G>,
    /// No handle is left, so the last free ends the pool.
    pub(super) is_orphan: Cell<bool>,
    /// The caches that have been opened since all were closed, and their number.
    pub(super) first_listed: Cell<Option<CacheId>>,
    pub(super) listed_count: Cell<u16>,
    /// How many caches were listed when all were last closed.
    pub(super) earlier_listed_count: Cell<u16>,
    /// The fences that closing all caches has cost.
    pub(super) fences: Cell<u8>,
    pub(super) peak: Peak,
    pub(super) rising: Rising,
    pub(super) fallback: FallbackCounts,
}

#[derive(Default)]
pub(super) struct FallbackCounts {
    pub(super) allocs: Counter,
    pub(super) frees: Counter,
    pub(super) bytes: Gauge,
}

impl<G: LockPolicy> State<G> {
    pub(super) fn new(
        classes: ClassTable<G>,
        policy: Policy,
        is_fixed: bool,
        is_planned: bool,
    ) -> Self {
        Self {
            own_block: Default::default(),
            index: Cell::new(None),
            policy,
            is_fixed,
            is_planned,
            shares: OncePointer::new(),
            is_used_by_address: AtomicBool::new(false),
            places_follow_layouts: AtomicBool::new(policy.grows || !policy.falls_back),
            handles: References::new(1),
            classes,
            lock: PoolLock::new(),
            is_orphan: Cell::new(false),
            first_listed: Cell::new(None),
            listed_count: Cell::new(0),
            earlier_listed_count: Cell::new(0),
            fences: Cell::new(0),
            peak: Peak::default(),
            rising: Rising::default(),
            metering: Metering::default(),
            fallback: FallbackCounts::default(),
        }
    }
}

impl<G: LockPolicy> AllocatorState for State<G> {
    const KIND: OwnerKind = OwnerKind::Pool;
    const IS_SHARED: bool = G::IS_SHARED;

    fn set_frozen(&self, is_frozen: bool) {
        // A cache's owner changes its stack in one store, so the child of a `fork` needs no such call to have finished.
        self.lock.set_frozen(is_frozen);
    }

    fn disable_fast_paths(&self) {
        self.classes
            .iter()
            .flat_map(|class| class.caches.iter())
            .for_each(|cache| cache.bin.disable());
    }

    fn end(&mut self, account: &Account) {
        self.free_metadata(account);
    }

    fn add_shares(&self, stats: &mut Stats, lock: &TreeLock) {
        self.shares().inspect(|shares| shares.add_counts(stats, lock));
    }

    fn counts(&self) -> Stats {
        let bins =
            || self.classes.iter().flat_map(|class| class.caches.iter()).map(|cache| &cache.bin);
        // The frees are read first, so that each free that we see has its allocation counted too.
        let frees = self.fallback.frees.get() + bins().map(|bin| bin.frees()).sum::<u64>();
        let allocs = self.fallback.allocs.get() + bins().map(|bin| bin.allocs()).sum::<u64>();
        let (live_bytes, peak_bytes) = self.peak.read(&self.rising, || {
            let bytes = |class: &Class<G>| class.read_live().saturating_mul(class.size());
            self.classes.iter().map(bytes).fold(self.fallback.bytes.get(), usize::saturating_add)
        });
        let overflows = self.classes.iter().map(|class| class.overflows.get()).sum();
        Stats { allocs, frees, overflows, live_bytes, peak_bytes, ..Stats::default() }
    }
}

impl<G: LockPolicy> State<G> {
    fn stats_of(&self, class: &Class<G>) -> ClassStats {
        let (live, peak) = class.peak.read(&self.rising, || class.read_live());
        let (capacity, overflows) = (class.chunks.capacity(), class.overflows.get());
        ClassStats { chunk_size: class.space(), live, peak, capacity, overflows }
    }

    pub(in crate::pool) fn class_stats(&self) -> impl Iterator<Item = ClassStats> {
        self.classes.iter().map(|class| self.stats_of(class))
    }

    pub(in crate::pool) fn run_stats(&self) -> impl Iterator<Item = ClassStats> {
        let classes = self.shares().into_iter().flat_map(|shares| shares.classes());
        classes
            .map(|class| self.stats_of(class))
            .filter(|runs| runs.chunk_size > 0 && runs.capacity > 0)
    }
}

/// A pool gives up exact peaks once they have cost this many fences, as when several threads use it at its peak.
const MOST_FENCES: u8 = 4;
/// Once peaks are not exact, a cache may pass its class's peak by the class's credit divided by this, so that it seldom
/// asks for more.
const STEPS_IN_A_PEAK: usize = 16;

impl<G: LockPolicy> State<G> {
    /// Whether the peaks are still exact. If not, a cache may get credit beyond the peaks, which rise with it.
    #[inline]
    fn has_exact_peaks(&self) -> bool {
        !G::IS_SHARED || self.fences.get() < MOST_FENCES
    }

    #[inline]
    pub(super) fn give_credit(&self, class: &Class<G>, chunks: usize, _inside: Inside<'_>) {
        class.peak.give_credit(chunks);
        self.peak.give_credit(chunks * class.counted_bytes());
    }

    #[inline]
    pub(super) fn take_back(&self, class: &Class<G>, chunks: usize, _inside: Inside<'_>) {
        class.peak.take_back(chunks);
        self.peak.take_back(chunks * class.counted_bytes());
    }

    /// Closes a cache, and takes back its unspent credit. Every slow path does this first, for the cache that it holds.
    #[inline]
    pub(super) fn close(&self, class: &Class<G>, stack: Stack<'_>, inside: Inside<'_>) {
        self.take_back(class, stack.close(), inside);
    }

    /// Closes every listed cache. Afterwards all credit is live, the peaks are up to date, and the pool is not rising.
    /// `held` is a cache that the caller holds and has closed.
    pub(super) fn close_all(&self, held: Option<CacheId>, inside: Inside<'_>) {
        let cache_of = |id: CacheId| self.class_numbered(id.class).caches.get(id.cache);
        let first = self.first_listed.take();
        let listed = || core::iter::successors(first, |&id| cache_of(id).next_listed.get());
        for id in listed().filter(|&id| Some(id) != held) {
            self.fences
                .update(|fences| fences.saturating_add(cache_of(id).exclude_others(inside).into()));
            self.close(self.class_numbered(id.class), cache_of(id).hold(inside), inside);
        }
        for id in listed() {
            cache_of(id).is_listed.set(false);
            self.class_numbered(id.class).peak.settle();
        }
        self.earlier_listed_count.set(self.listed_count.take());
        self.peak.settle();
        self.rising.set(false);
    }

    /// Gives credit for one chunk of a class, or these bytes of the fallback, even past the peaks.
    #[inline]
    pub(super) fn make_way(
        &self,
        class: Option<&Class<G>>,
        bytes: usize,
        held: Option<CacheId>,
        inside: Inside<'_>,
    ) {
        if self.metering.is_on() {
            return self.meter_alloc(class, bytes);
        }
        let fits =
            || bytes <= self.peak.spare() && class.is_none_or(|class| class.peak.spare() > 0);
        if self.has_exact_peaks() && !self.rising.get() && !fits() {
            self.close_all(held, inside);
            self.rising.set(self.has_exact_peaks() && !fits());
            // Metering is only for a pool of one thread, since several would wait for each other in every call.
            if fits() && self.fences.get() == 0 {
                self.metering.count_recall(|| self.count_allocs());
            }
        }
        class.inspect(|class| class.peak.give_credit(1));
        self.peak.give_credit(bytes);
        self.count_credit_as_peak(class);
    }

    /// Returns the low 16 bits of the pool's count of allocations.
    fn count_allocs(&self) -> u16 {
        let bins = self.all_classes().flat_map(|class| class.caches.iter()).map(|cache| &cache.bin);
        bins.fold(self.fallback.allocs.get(), |sum, bin| sum.wrapping_add(bin.allocs())) as u16
    }

    /// `make_way` for a pool that is metered, all of whose credit is live.
    #[inline(always)]
    pub(super) fn meter_alloc(&self, class: Option<&Class<G>>, bytes: usize) {
        self.metering.count_alloc();
        if let Some(class) = class {
            class.peak.give_credit(1);
            class.peak.settle();
        }
        self.peak.give_credit(bytes);
        self.peak.settle();
    }

    #[inline]
    fn count_credit_as_peak(&self, class: Option<&Class<G>>) {
        if !self.has_exact_peaks() {
            class.inspect(|class| class.peak.settle());
            self.peak.settle();
        }
    }

    /// Ends the rising phase, if the pool is in it. A slow path must call this before it frees anything.
    #[inline]
    pub(super) fn stop_rising(&self, held: Option<CacheId>, inside: Inside<'_>) {
        if self.rising.get() {
            self.close_all(held, inside);
        }
    }

    /// Lets the fast path go on in a closed cache, as far as the peaks allow.
    #[inline]
    pub(super) fn open(
        &self,
        class: &Class<G>,
        cache: &ClassCache<G>,
        stack: Stack<'_>,
        inside: Inside<'_>,
    ) {
        if !cache.is_listed.replace(true) {
            cache.next_listed.set(self.first_listed.replace(Some(cache.id)));
            self.listed_count.set(self.listed_count.get() + 1);
        }
        if self.is_orphan.get() || self.metering.is_on() {
            return;
        }
        let beyond_peak =
            if self.has_exact_peaks() { 0 } else { class.peak.credit() / STEPS_IN_A_PEAK };
        let chunks = match self.rising.get() {
            true => stack.len(),
            false => self.fair_share(class, stack.len()).max(beyond_peak.min(stack.len())),
        };
        self.give_credit(class, chunks, inside);
        self.count_credit_as_peak(Some(class));
        stack.open(chunks, !self.rising.get());
    }

    /// How many of `wanted` chunks a cache gets, so that the other busy caches get some too.
    #[inline]
    fn fair_share(&self, class: &Class<G>, wanted: usize) -> usize {
        let rivals = usize::from(self.listed_count.get().max(self.earlier_listed_count.get()));
        let wanted = wanted.min(class.peak.spare().div_ceil(class.caches.count().min(rivals)));
        match self.peak.spare() {
            spare if (wanted * class.counted_bytes()).saturating_mul(rivals) <= spare => wanted,
            spare => wanted.min((spare / class.counted_bytes()).div_ceil(rivals)),
        }
    }
}
