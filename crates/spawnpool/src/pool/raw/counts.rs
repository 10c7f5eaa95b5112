//! Reads a pool's numbers, from any thread and without its lock.

use super::class::Class;
use super::lock_policy::LockPolicy;
use super::state::State;
use crate::backing::{Account, AllocatorState};
use crate::stats::{ClassStats, OwnerKind, Stats};

impl<G: LockPolicy> AllocatorState for State<G> {
    const KIND: OwnerKind = OwnerKind::Pool;

    fn set_frozen(&self, is_frozen: bool) {
        // The lock comes first and goes last, since the set of lanes changes under it.
        if is_frozen {
            self.lock.set_frozen(true);
        }
        self.classes.iter().for_each(|class| class.lanes.set_frozen(is_frozen));
        if !is_frozen {
            self.lock.set_frozen(false);
        }
    }

    #[cfg(feature = "std")]
    fn shut_fast_paths(&self) {
        self.classes.iter().flat_map(|class| class.lanes.iter()).for_each(|lane| lane.bin.shut());
    }

    fn end(&mut self, account: &Account) {
        self.free_metadata(account);
    }

    fn counts(&self) -> Stats {
        let bins =
            || self.classes.iter().flat_map(|class| class.lanes.iter()).map(|lane| &lane.bin);
        // Frees first: every one that we see has its allocation counted already.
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
    pub(in crate::pool) fn class_stats(&self) -> impl Iterator<Item = ClassStats> {
        self.classes.iter().map(|class| {
            let (live, peak) = class.peak.read(&self.rising, || class.read_live());
            let (capacity, overflows) = (class.chunks.capacity(), class.overflows.get());
            ClassStats { chunk_size: class.size(), live, peak, capacity, overflows }
        })
    }
}
