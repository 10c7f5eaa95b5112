//! The heap's counts, which threads add to now and then without a lock.

use crate::sys::sync::atomic::{AtomicIsize, AtomicU64, Ordering};

/// What one thread has done since it last published.
#[derive(Clone, Copy)]
pub(super) struct Tally {
    pub(super) allocs: u64,
    pub(super) frees: u64,
    pub(super) live_bytes: isize,
}

impl Tally {
    pub(super) const ZERO: Self = Self { allocs: 0, frees: 0, live_bytes: 0 };
}

#[repr(align(128))]
pub(super) struct Totals {
    allocs: AtomicU64,
    frees: AtomicU64,
    /// Below zero while a free has been published ahead of its allocation.
    live_bytes: AtomicIsize,
    peak_bytes: AtomicIsize,
}

impl Totals {
    pub(super) const fn new() -> Self {
        Self {
            allocs: AtomicU64::new(0),
            frees: AtomicU64::new(0),
            live_bytes: AtomicIsize::new(0),
            peak_bytes: AtomicIsize::new(0),
        }
    }

    pub(super) fn publish(&self, tally: Tally) {
        self.allocs.fetch_add(tally.allocs, Ordering::Relaxed);
        self.frees.fetch_add(tally.frees, Ordering::Relaxed);
        let live = self
            .live_bytes
            .fetch_add(tally.live_bytes, Ordering::Relaxed)
            .wrapping_add(tally.live_bytes);
        if live > self.peak_bytes.load(Ordering::Relaxed) {
            self.peak_bytes.fetch_max(live, Ordering::Relaxed);
        }
    }

    /// The sums and the peak, made consistent with each other.
    pub(super) fn read(&self) -> (Tally, usize) {
        let allocs = self.allocs.load(Ordering::Relaxed);
        let frees = self.frees.load(Ordering::Relaxed).min(allocs);
        let live_bytes = self.live_bytes.load(Ordering::Relaxed).max(0);
        let peak_bytes = self.peak_bytes.load(Ordering::Relaxed).max(live_bytes);
        (Tally { allocs, frees, live_bytes }, peak_bytes.cast_unsigned())
    }
}
