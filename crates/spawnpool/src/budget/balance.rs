//! The numbers of one budget that its latch guards.

use crate::stats::Stats;
use crate::sys::sync::{Counter, Gauge};

/// No allocation can reach it, so a budget without a limit needs no flag.
pub(super) const NO_LIMIT: usize = usize::MAX;

/// The bytes of one budget and all below it. What each chunk of a loan changes comes first.
#[repr(C)]
pub(super) struct Balance {
    pub(super) limit: Gauge,
    pub(super) reserved: Gauge,
    pub(super) peak: Gauge,
    pub(super) borrowed: Borrowed,
    /// Admitted, but not yet given by the source. It binds, but is never shown.
    pub(super) pending: Gauge,
    /// The refusals that no listed allocator counts: of loans, and of all that has ended.
    pub(super) refused: Counter,
}

impl Balance {
    pub(super) const fn new() -> Self {
        Self {
            limit: Gauge::new(NO_LIMIT),
            reserved: Gauge::new(0),
            peak: Gauge::new(0),
            borrowed: Borrowed::new(),
            pending: Gauge::new(0),
            refused: Counter::new(),
        }
    }
}

/// Values that are charged here, but are in the blocks of a pool further up. That pool counts them
/// too, so a sum over the tree leaves these out.
pub(super) struct Borrowed {
    allocs: Counter,
    frees: Counter,
    bytes: Gauge,
}

impl Borrowed {
    pub(super) const fn new() -> Self {
        Self { allocs: Counter::new(), frees: Counter::new(), bytes: Gauge::new(0) }
    }

    #[inline(always)]
    pub(super) fn add(&self, bytes: usize) {
        self.bytes.add(bytes);
        self.allocs.increment();
    }

    #[inline(always)]
    pub(super) fn remove(&self, bytes: usize) {
        self.bytes.sub(bytes);
        self.frees.increment();
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> usize {
        self.bytes.get()
    }

    #[inline]
    pub(super) fn stats(&self) -> Stats {
        // Frees first: every one that we see has its allocation counted already.
        let frees = self.frees.get();
        Stats { frees, allocs: self.allocs.get(), live_bytes: self.bytes(), ..Stats::default() }
    }
}
