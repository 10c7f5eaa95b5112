//! The numbers of an arena that its budget reads.

use super::cursor::Cursor;
use crate::stats::Stats;
use crate::sys::sync::{Counter, Gauge};

/// The arena itself and this many scopes, less one, have a cursor each, and so a fast path.
pub(super) const FAST_DEPTHS: usize = 6;

/// A bit for each cursor that a scope can have. The first is the arena's own.
pub(super) const ALL_IDLE: usize = (1 << FAST_DEPTHS) - 2;

/// The live bytes are the offsets of the cursors, plus the other bytes.
#[derive(Default)]
pub(super) struct ArenaCounts {
    /// The last is for all deeper scopes together, and its offset stays 0.
    pub(super) cursors: [Cursor; FAST_DEPTHS + 1],
    pub(super) other_bytes: Gauge,
    pub(super) frees: Counter,
    pub(super) overflows: Counter,
    /// The highest live bytes before they last fell.
    pub(super) earlier_peak: Gauge,
}

impl ArenaCounts {
    #[inline(always)]
    pub(super) fn live_bytes(&self) -> usize {
        let offsets = self.cursors[..FAST_DEPTHS].iter().map(|cursor| cursor.get().offset());
        offsets.fold(self.other_bytes.get(), usize::wrapping_add)
    }

    /// Must come before the live bytes fall.
    #[inline(always)]
    pub(super) fn note_peak(&self) {
        self.earlier_peak.raise_to(self.live_bytes());
    }

    #[inline(always)]
    pub(super) fn add_frees(&self, values: u64) {
        self.frees.advance_to(self.frees.get() + values);
    }

    pub(super) fn stats(&self) -> Stats {
        // Frees first: every one that we see has its allocation counted already.
        let (frees, live_bytes) = (self.frees.get(), self.live_bytes());
        Stats {
            allocs: self.cursors.iter().map(Cursor::allocs).sum(),
            frees,
            overflows: self.overflows.get(),
            live_bytes,
            peak_bytes: self.earlier_peak.get().max(live_bytes),
            ..Stats::default()
        }
    }
}
