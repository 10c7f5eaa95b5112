//! Reads a pool's numbers, from any thread and without its lock.

use super::class::Class;
use super::lock_policy::LockPolicy;
use super::state::State;
use crate::backing::{Account, AllocatorState};
use crate::budget::TreeLock;
use crate::stats::{ClassStats, OwnerKind, Stats};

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
