//! The numbers of one budget that its latch guards.

use core::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use crate::sys::sync::{Counter, Gauge};

/// No allocation can reach it, so a budget without a limit needs no flag.
pub(super) const NO_LIMIT: usize = usize::MAX;

/// The bytes of one budget and all below it. `credit.rs` explains credit and slack.
pub(super) struct Balance {
    pub(super) limit: Gauge,
    pub(super) soft_limit: Gauge,
    /// Blocks, fallback values and charges.
    pub(super) blocks: Gauge,
    pub(super) credit: Gauge,
    pub(super) slack: Gauge,
    /// Admitted, but not yet given by the source. It binds, but is never shown.
    pub(super) pending: Gauge,
    /// The highest sum of blocks and credit.
    pub(super) peak: Gauge,
    /// The peak of the blocks, plus the peaks of the shares that have ended. With those of the living
    /// shares, it is a second bound on the true peak, which unspent credit has no part in.
    pub(super) settled_peak: Gauge,
    /// The refusals of all that has ended, and those that had no allocator to count them.
    pub(super) refused: Counter,
    /// The values that ended shares had borrowed from a pool further up, which counts them too.
    pub(super) borrowed: Counter,
    pub(super) contention: Contention,
}

impl Balance {
    pub(super) const fn new() -> Self {
        Self {
            limit: Gauge::new(NO_LIMIT),
            soft_limit: Gauge::new(NO_LIMIT),
            blocks: Gauge::new(0),
            credit: Gauge::new(0),
            slack: Gauge::new(0),
            pending: Gauge::new(0),
            peak: Gauge::new(0),
            settled_peak: Gauge::new(0),
            refused: Counter::new(),
            borrowed: Counter::new(),
            contention: Contention { slow_calls: AtomicU32::new(0), shift: AtomicU8::new(0) },
        }
    }

    /// Passing the lower of the two limits is an overrun.
    #[inline]
    pub(super) fn alarm_limit(&self) -> usize {
        self.limit.get().min(self.soft_limit.get())
    }

    #[inline]
    pub(super) fn inherit_from_share(&self, peak: usize, borrowed: u64) {
        self.settled_peak.set(self.settled_peak.get().saturating_add(peak).min(self.peak.get()));
        self.borrowed.advance_to(self.borrowed.get() + borrowed);
    }
}

/// Keeps shares that compete for the last room under a limit from recalling each other's slack in
/// every call.
pub(super) struct Contention {
    /// No slack is given for this many slow calls, which together cost as much as a recall.
    slow_calls: AtomicU32,
    /// After that a share gets the room, shifted right by this, so that there is some for each.
    shift: AtomicU8,
}

impl Contention {
    pub(super) fn begin(&self, slow_calls: usize, shares: usize) {
        self.slow_calls.store(slow_calls.try_into().unwrap_or(u32::MAX), Relaxed);
        self.shift.store(shares.max(1).ilog2() as u8 + 1, Relaxed);
    }

    /// Counts a slow call, and gives one share's part of `room`. `None` if there is to be no slack.
    #[inline]
    pub(super) fn part_of(&self, room: usize) -> Option<usize> {
        match self.slow_calls.load(Relaxed) {
            0 => Some(room >> self.shift.load(Relaxed)),
            left => {
                self.slow_calls.store(left - 1, Relaxed);
                None
            }
        }
    }
}
