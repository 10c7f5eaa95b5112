//! One thread's credit in one budget, for the tracked heap.

use super::balance::{Booked, Counts, Usage};
use crate::sys::sync::{AtomicRef, Gauge, PublishedWord, light_fence};

/// A thread may free what others allocated, so its window is around this and not above zero. The count is put
/// back here each time that the budget books it.
pub(super) const ORIGIN: usize = 1 << (usize::BITS - 1);

/// Its window is over the thread's bytes in this budget and all below it, and its counts are of this budget
/// alone. Only its thread moves them. All zeroes is one that belongs to no budget.
#[repr(C, align(128))]
pub(crate) struct ThreadCredit {
    pub(super) usage: Usage,
    /// The same thread's credit in the budget above.
    pub(super) above: AtomicRef<Self>,
    /// Its budget's, or 0 once that has let go of it.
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

    /// Counts an allocation. Unless it returns true, `rebook` must follow.
    #[inline(always)]
    pub(crate) fn count_alloc(&self, bytes: usize) -> bool {
        self.counts.add_alloc(bytes);
        self.raise(bytes)
    }

    /// The same for a free. The budget may end as soon as that is counted.
    #[inline(always)]
    pub(crate) fn count_free(&self, bytes: usize) -> bool {
        self.lower(bytes, bytes)
    }

    /// The same for both, with no peak that has both blocks.
    #[inline(always)]
    pub(crate) fn count_resize(&self, old_bytes: usize, new_bytes: usize) -> bool {
        self.counts.add_alloc(new_bytes);
        self.raise(new_bytes.saturating_sub(old_bytes))
            & self.lower(old_bytes.saturating_sub(new_bytes), old_bytes)
    }

    #[inline(always)]
    fn raise(&self, bytes: usize) -> bool {
        let mut is_within = true;
        for Usage { window, high } in self.chain().map(|credit| &credit.usage) {
            match window.raise(bytes, false) {
                Some(live) => high.raise_to(live),
                None => (crate::sys::unlikely(), is_within = false).1,
            }
        }
        is_within
    }

    #[inline(always)]
    fn lower(&self, bytes: usize, freed_bytes: usize) -> bool {
        let mut is_within = true;
        for credit in self.chain().skip(1) {
            if !credit.usage.window.lower(bytes, false) {
                crate::sys::unlikely();
                is_within = false;
            }
        }
        // The floor is read after the count, so a frame that closes the window cannot miss both.
        let window = &self.usage.window;
        window.set_live(window.live().wrapping_sub(bytes));
        self.counts.add_free(freed_bytes);
        light_fence();
        is_within && !window.is_below_floor()
    }

    /// Counts an allocation only if it is within every window, and so within the limits of a budget that
    /// refuses heap blocks. `bytes` is at most `isize::MAX`.
    #[cfg(feature = "__unsized")]
    #[inline(always)]
    pub(crate) fn try_count_alloc(&self, bytes: usize) -> bool {
        let usages = || self.chain().map(|credit| &credit.usage);
        if let Some(full) = usages().find(|usage| usage.window.try_raise(bytes, false).is_none()) {
            crate::sys::unlikely();
            for Usage { window, .. } in usages().take_while(|&usage| !core::ptr::eq(usage, full)) {
                window.set_live(window.live() - bytes);
            }
            return false;
        }
        usages().for_each(|usage| usage.high.raise_to(usage.window.live()));
        self.counts.add_alloc(bytes);
        true
    }

    /// From any thread. An allocation that has yet to be booked is left out.
    #[inline]
    pub(super) fn live(&self) -> usize {
        self.usage.window.live().min(self.booked.ceiling.get())
    }

    #[inline]
    pub(super) fn high(&self) -> usize {
        self.usage.high.get().max(self.usage.window.live()).min(self.booked.ceiling.get())
    }
}
