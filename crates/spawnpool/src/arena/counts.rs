//! The numbers of an arena that its budget reads.

use crate::backing::AllocatorState;
use crate::stats::{OwnerKind, Stats};
use crate::sys::sync::{Counter, Gauge};

/// The first two are written together, which is cheaper within one cache line.
#[derive(Default)]
#[repr(C, align(16))]
pub(super) struct Counts {
    pub(super) used: Gauge,
    pub(super) allocs: Counter,
    pub(super) frees: Counter,
    pub(super) overflows: Counter,
    /// Bytes of values in the fallback.
    pub(super) fallback_bytes: Gauge,
    /// The highest live bytes before the last reset.
    pub(super) earlier_peak: Gauge,
}

impl AllocatorState for Counts {
    const KIND: OwnerKind = OwnerKind::Arena;

    fn unit(&self) -> Option<(usize, usize)> {
        Some((1, 1))
    }

    fn counts(&self) -> Stats {
        let frees = self.frees.get();
        let live_bytes = self.used.get() + self.fallback_bytes.get();
        Stats {
            allocs: self.allocs.get(),
            frees,
            overflows: self.overflows.get(),
            live_bytes,
            peak_bytes: self.earlier_peak.get().max(live_bytes),
            ..Stats::default()
        }
    }
}
