//! The `Heap`: all the shards and what they share, and how a thread chooses a shard to lock.
//!
//! Memory that is resident anywhere is used before any more is touched, so what one thread frees
//! serves the others.
//!
//! No call waits for a lock for more than a few microseconds, as long as it has another way: an allocation goes to the
//! next shard, and a free is deferred, up to a limit.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::cache::Cache;
use super::large::Large;
use super::residency::Residency;
use super::shard::{Hinted, HintedGuard, HintedMutex, SHARDS, Shard};
use crate::heap::capacities::CacheAllowance;
use crate::heap::stalls::Stalls;
use crate::heap::totals::{CallCounts, Totals};
use crate::stats::Stats;
use crate::sys::sync::{AtomicBlock, ThreadRecords};

pub(in crate::heap) struct Heap {
    shards: [Shard; SHARDS],
    /// No shard from this one on has ever been used.
    used_shards: AtomicUsize,
    pub(super) totals: Totals,
    pub(super) residency: Residency,
    pub(super) refused: AtomicUsize,
    pub(super) refuses_huge_pages: AtomicBool,
    pub(super) stalls: Stalls,
    /// A `fork` is taking every lock.
    is_freezing: AtomicBool,
    /// Every cache that has ever been open.
    pub(super) caches: ThreadRecords<Cache>,
    pub(super) cache_allowance: CacheAllowance,
    /// The head of the list of frees that found their lock held. See `deferred.rs`.
    pub(super) deferred: AtomicBlock,
    pub(super) deferred_bytes: AtomicUsize,
    pub(super) large: Large,
}

impl Heap {
    pub(super) const fn new() -> Self {
        Self {
            shards: [const { Shard::new() }; SHARDS],
            used_shards: AtomicUsize::new(0),
            totals: Totals::new(),
            residency: Residency::new(),
            refused: AtomicUsize::new(0),
            refuses_huge_pages: AtomicBool::new(false),
            stalls: Stalls::new(),
            is_freezing: AtomicBool::new(false),
            caches: ThreadRecords::empty(),
            cache_allowance: CacheAllowance::new(),
            deferred: AtomicBlock::new(),
            deferred_bytes: AtomicUsize::new(0),
            large: Large::new(),
        }
    }

    #[inline]
    pub(super) fn shard(&self, index: usize) -> &Shard {
        &self.shards[index % SHARDS]
    }

    /// The shards in use, from `first` round to the one before it.
    pub(super) fn shards_from(&self, first: usize) -> impl Iterator<Item = (usize, &Shard)> {
        (first..self.used_shards.load(Relaxed))
            .chain(0..first)
            .map(|index| (index, self.shard(index)))
    }

    /// Locks the pages or the spans, as `part` chooses, of the thread's own shard, or else those of the next shard that
    /// is not locked. Also returns that shard's index.
    #[inline]
    pub(super) fn lock_near<T: Hinted>(
        &self,
        own_shard: usize,
        part: fn(&Shard) -> &HintedMutex<T>,
    ) -> (usize, HintedGuard<'_, T>) {
        match part(self.shard(own_shard)).lock_soon() {
            Some(guard) => (own_shard, guard),
            None => self.lock_another(own_shard, part),
        }
    }

    #[cold]
    fn lock_another<T: Hinted>(
        &self,
        own_shard: usize,
        part: fn(&Shard) -> &HintedMutex<T>,
    ) -> (usize, HintedGuard<'_, T>) {
        // A `fork` is locking every shard in turn. Moving on to the next shard would only hold it up there too.
        let steps = if self.is_freezing() { 0..0 } else { 1..SHARDS };
        let mut others = steps.map(|step| (own_shard + step) % SHARDS);
        let found = others.find_map(|index| Some((index, part(self.shard(index)).try_lock()?)));
        let (index, guard) =
            found.unwrap_or_else(|| (own_shard, part(self.shard(own_shard)).lock()));
        self.note_used(index);
        (index, guard)
    }

    pub(super) fn is_freezing(&self) -> bool {
        self.is_freezing.load(Relaxed)
    }

    pub(super) fn note_used(&self, shard: usize) {
        self.used_shards.fetch_max(shard + 1, Relaxed);
    }

    /// Gives a new thread the first of the least busy shards, so that it inherits what an ended
    /// thread left there.
    pub(super) fn join(&self) -> usize {
        let unused = |&index: &usize| {
            self.shard(index).threads.compare_exchange(0, 1, Relaxed, Relaxed).is_ok()
        };
        let index = (0..SHARDS).find(unused).unwrap_or_else(|| {
            let index = (0..SHARDS)
                .min_by_key(|&index| self.shard(index).threads.load(Relaxed))
                .unwrap_or(0);
            self.shard(index).threads.fetch_add(1, Relaxed);
            index
        });
        self.note_used(index);
        index
    }

    pub(super) fn leave(&self, own_shard: usize) {
        self.shard(own_shard).threads.fetch_sub(1, Relaxed);
    }

    pub(super) fn stats(&self) -> Stats {
        let pending =
            || self.caches.iter().fold(CallCounts::ZERO, |sum, cache| sum + cache.pending());
        let (CallCounts { allocs, frees, live_bytes }, peak_bytes) = self.totals.read(pending);
        Stats {
            allocs,
            frees,
            refused: self.refused.load(Relaxed) as u64,
            overflows: 0,
            live_bytes: live_bytes.cast_unsigned(),
            peak_bytes,
            reserved_bytes: self.reserved_bytes(),
        }
    }

    pub(in crate::heap) fn lock_acquisitions(&self) -> u64 {
        self.shards
            .iter()
            .map(|shard| shard.pages.acquisitions.get() + shard.spans.acquisitions.get())
            .sum()
    }

    /// Takes every lock, in the order in which they may be taken, or releases them all.
    pub(super) fn set_frozen(&self, is_frozen: bool) {
        self.is_freezing.store(is_frozen, Relaxed);
        self.residency.schedule.set_frozen(is_frozen);
        self.large.state.set_frozen(is_frozen);
        self.shards.iter().for_each(|shard| shard.pages.set_frozen(is_frozen));
        self.shards.iter().for_each(|shard| shard.spans.set_frozen(is_frozen));
    }
}
