//! The heap's counts, which threads add to now and then without a lock.

use crate::sys::sync::Gauge;
use crate::sys::sync::atomic::{AtomicIsize, AtomicU64, Ordering};

/// A thread publishes its counts when its live bytes have changed by this much.
const PUBLISH_BYTES: usize = 64 * 1024;
/// A thread also publishes its counts after this many calls.
const PUBLISH_CALLS: u64 = 4096;

/// What one thread has done since it last published.
#[derive(Clone, Copy)]
pub(super) struct CallCounts {
    pub(super) allocs: u64,
    pub(super) frees: u64,
    pub(super) live_bytes: isize,
}

impl CallCounts {
    pub(super) const ZERO: Self = Self { allocs: 0, frees: 0, live_bytes: 0 };

    /// The counts for these allocations and frees of blocks of `bytes` each.
    #[inline]
    pub(super) fn of_calls(allocs: usize, frees: usize, bytes: usize) -> Self {
        let live_bytes = allocs.wrapping_sub(frees).wrapping_mul(bytes).cast_signed();
        Self { allocs: allocs as u64, frees: frees as u64, live_bytes }
    }

    pub(super) fn of_resize(old: usize, new: usize) -> Self {
        Self { live_bytes: new.wrapping_sub(old).cast_signed(), ..Self::ZERO }
    }
}

impl core::ops::Add for CallCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            allocs: self.allocs + other.allocs,
            frees: self.frees + other.frees,
            live_bytes: self.live_bytes.wrapping_add(other.live_bytes),
        }
    }
}

/// The counts that a thread has yet to add to the `Totals`. Only that thread writes them, but any may read them.
pub(super) struct Unpublished {
    allocs: Gauge,
    frees: Gauge,
    live_bytes: Gauge,
}

impl Unpublished {
    pub(super) const fn new() -> Self {
        Self { allocs: Gauge::new(0), frees: Gauge::new(0), live_bytes: Gauge::new(0) }
    }

    #[inline]
    pub(super) fn get(&self) -> CallCounts {
        let (allocs, frees) = (self.allocs.get() as u64, self.frees.get() as u64);
        CallCounts { allocs, frees, live_bytes: self.live_bytes.get().cast_signed() }
    }

    /// Adds `counts`, and returns whether it is time to publish.
    #[inline]
    pub(super) fn add(&self, counts: CallCounts) -> bool {
        let sum = self.get() + counts;
        self.set(sum);
        sum.live_bytes.unsigned_abs() >= PUBLISH_BYTES || sum.allocs + sum.frees >= PUBLISH_CALLS
    }

    #[inline]
    pub(super) fn take(&self) -> CallCounts {
        (self.get(), self.set(CallCounts::ZERO)).0
    }

    #[inline]
    fn set(&self, counts: CallCounts) {
        self.allocs.set(counts.allocs as usize);
        self.frees.set(counts.frees as usize);
        self.live_bytes.set(counts.live_bytes.cast_unsigned());
    }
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

    pub(super) fn publish(&self, counts: CallCounts) {
        self.allocs.fetch_add(counts.allocs, Ordering::Relaxed);
        self.frees.fetch_add(counts.frees, Ordering::Relaxed);
        let live = self
            .live_bytes
            .fetch_add(counts.live_bytes, Ordering::Relaxed)
            .wrapping_add(counts.live_bytes);
        if live > self.peak_bytes.load(Ordering::Relaxed) {
            self.peak_bytes.fetch_max(live, Ordering::Relaxed);
        }
    }

    pub(super) fn is_at_peak(&self) -> bool {
        self.live_bytes.load(Ordering::Relaxed) >= self.peak_bytes.load(Ordering::Relaxed)
    }

    /// The sums and the peak, made consistent with each other. `pending` gives what threads have yet to publish. It is
    /// called after the totals are read, so that counts which are published meanwhile are never added twice.
    pub(super) fn read(&self, pending: impl FnOnce() -> CallCounts) -> (CallCounts, usize) {
        let (allocs, frees) =
            (self.allocs.load(Ordering::Relaxed), self.frees.load(Ordering::Relaxed));
        let CallCounts { allocs, frees, live_bytes } =
            CallCounts { allocs, frees, live_bytes: self.live_bytes.load(Ordering::Relaxed) }
                + pending();
        let (frees, live_bytes) = (frees.min(allocs), live_bytes.max(0));
        let peak_bytes = self.peak_bytes.fetch_max(live_bytes, Ordering::Relaxed).max(live_bytes);
        (CallCounts { allocs, frees, live_bytes }, peak_bytes.cast_unsigned())
    }
}
