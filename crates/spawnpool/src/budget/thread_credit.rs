//! One thread's credit in one budget, for the tracked heap.

use super::balance::{Booked, Counts, Usage};
use crate::sys::sync::{AtomicRef, Gauge, PublishedWord, light_fence};

/// The value that stands for zero in a credit's live bytes. A thread may free what others allocated, so its count must
/// be able to fall. The count is put back here each time that the budget books it.
pub(super) const ORIGIN: usize = 1 << (usize::BITS - 1);

/// One thread's credit in one budget. The window covers the thread's bytes in this budget and all below it, while the
/// counts are of this budget alone. Only that thread updates them. A credit of all zeroes belongs to no budget.
#[repr(C, align(128))]
pub(crate) struct ThreadCredit {
    pub(super) usage: Usage,
    /// The same thread's credit in the budget above.
    pub(super) above: AtomicRef<Self>,
    /// The budget's number, or 0 once the budget has detached this credit.
    pub(super) number: PublishedWord,
    pub(super) counts: Counts,
    pub(super) booked: Booked,
    /// The count as the recorder last learnt it.
    pub(super) recorded: Gauge,
    /// The address of its thread's state.
    pub(super) thread: Gauge,
    /// The next in its budget's list.
    pub(super) next: AtomicRef<Self>,
}

impl ThreadCredit {
    /// This one and those above it.
    #[inline(always)]
    pub(super) fn chain(&self) -> impl Iterator<Item = &Self> + Clone {
        core::iter::successors(Some(self), |credit| credit.above.get())
    }

    /// Adds `bytes` to this credit and those above it, and stops at the first that leaves its window. That credit is
    /// returned: it has been raised, and those above it have not.
    #[inline(always)]
    pub(super) fn raise_while_within(&self, bytes: usize) -> Option<&Self> {
        if !self.raise(bytes) {
            return Some(self);
        }
        let mut credit = self.above.get()?;
        while credit.raise(bytes) {
            credit = credit.above.get()?;
        }
        Some(credit)
    }

    #[inline(always)]
    fn raise(&self, bytes: usize) -> bool {
        let (live, is_within) = self.usage.window.raise(bytes, false);
        // Whether it is a new high is hard to predict, so there is no branch on that.
        self.usage.high.set(self.usage.high.get().max(live));
        is_within
    }

    /// Subtracts `bytes` as `raise_while_within` adds them, and returns the first credit that leaves its window.
    #[inline(always)]
    pub(super) fn lower_while_within(&self, bytes: usize) -> Option<&Self> {
        let mut credit = self;
        while credit.usage.window.lower(bytes, false) {
            credit = credit.above.get()?;
        }
        Some(credit)
    }

    /// Counts a free of `freed_bytes`, by which the live bytes fall by `bytes`. The credits above must be lowered
    /// first, since the budget may end as soon as the free is counted. Returns whether the count is still within the
    /// window.
    #[inline(always)]
    pub(super) fn lower_and_count(&self, bytes: usize, freed_bytes: usize) -> bool {
        let (window, live) = (&self.usage.window, self.usage.window.live().wrapping_sub(bytes));
        window.set_live(live);
        self.counts.add_free(freed_bytes);
        // The floor is read after the count, so a frame that closes the window cannot miss both.
        light_fence();
        live >= window.floor()
    }

    /// Returns the live bytes, without an allocation that has yet to be booked. Any thread may call this.
    #[inline]
    pub(super) fn live(&self) -> usize {
        self.usage.window.live().min(self.booked.ceiling.get())
    }

    #[inline]
    pub(super) fn high(&self) -> usize {
        self.usage.high.get().max(self.usage.window.live()).min(self.booked.ceiling.get())
    }
}
