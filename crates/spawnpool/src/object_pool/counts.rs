//! The numbers of an object pool that its budget reads.

use crate::backing::{AllocatorState, Backed};
use crate::stats::{OwnerKind, Stats};
use crate::sys::sync::{Counter, Gauge};

#[derive(Default)]
pub(super) struct Counts {
    pub(super) allocs: Counter,
    pub(super) frees: Counter,
    pub(super) peak: Gauge,
    pub(super) overflows: Counter,
    pub(super) slot_size: usize,
    pub(super) slot_align: usize,
}

impl Backed<Counts> {
    /// `counter` is one of its own.
    #[inline(always)]
    pub(super) fn count(&self, counter: &Counter) {
        counter.increment();
        self.account.watched.note_use();
    }
}

impl AllocatorState for Counts {
    const KIND: OwnerKind = OwnerKind::ObjectPool;

    fn unit(&self) -> Option<(usize, usize)> {
        Some((self.slot_size, self.slot_align))
    }

    fn counts(&self) -> Stats {
        let frees = self.frees.get();
        let (allocs, peak) = (self.allocs.get(), self.peak.get());
        Stats {
            allocs,
            frees,
            overflows: self.overflows.get(),
            live_bytes: (allocs - frees).min(peak as u64) as usize * self.slot_size,
            peak_bytes: peak * self.slot_size,
            ..Stats::default()
        }
    }
}
