//! The numbers of an object pool that its budget reads.

use crate::backing::{AllocatorState, Backed};
use crate::stats::{OwnerKind, Stats};
use crate::sys::sync::{Counter, Gauge, Lock, PublishedWord};

pub(super) struct ObjectCounts {
    pub(super) allocs: Counter,
    pub(super) frees: Counter,
    pub(super) peak: Gauge,
    pub(super) overflows: Counter,
    pub(super) slot_size: usize,
    pub(super) slot_align: usize,
    /// How many of the recent slots, from the oldest on, have had their bits cleared in the live masks. `settling` is
    /// the lock for raising this count through a shared reference. Both are here, and not in `Slots`, so that the
    /// compiler knows that a shared reference to the pool changes none of the pool's own fields.
    pub(super) settled_recent: PublishedWord,
    pub(super) settling: Lock,
}

impl ObjectCounts {
    pub(super) fn new(slot: core::alloc::Layout) -> Self {
        Self {
            allocs: Counter::new(),
            frees: Counter::new(),
            peak: Gauge::new(0),
            overflows: Counter::new(),
            slot_size: slot.size(),
            slot_align: slot.align(),
            settled_recent: PublishedWord::new(0),
            settling: Lock::new(),
        }
    }
}

impl Backed<ObjectCounts> {
    #[inline(always)]
    pub(super) fn count_alloc(&self, slot: *mut u8) {
        self.allocs.increment();
        if self.account.dirty.is_clean() {
            self.record_alloc(slot);
        }
    }

    #[inline(always)]
    pub(super) fn count_free(&self, slot: *mut u8) {
        self.frees.increment();
        if self.account.dirty.is_clean() {
            self.record_free(slot.addr());
        }
    }

    // The two functions below are `extern "C"` so that callers know that they cannot unwind.

    #[cold]
    #[inline(never)]
    extern "C" fn record_alloc(&self, slot: *mut u8) {
        self.account.dirty.mark();
        self.account.note_value(ObjectCounts::KIND, slot.addr(), self.slot_size, self.slot_size);
    }

    #[cold]
    #[inline(never)]
    extern "C" fn record_free(&self, slot: usize) {
        self.account.dirty.mark();
        self.account.note_end(ObjectCounts::KIND, slot);
        self.account.note_live_bytes(-self.slot_size.cast_signed());
    }
}

impl AllocatorState for ObjectCounts {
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
