//! Walks over the live slots of a pool or a handle map, by their masks.

#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr::null_mut;

use super::tables::{GROUP_SLOTS, Segment, Tables, group_start};
use crate::raw::set_bits;
use crate::sys::unlikely;

/// A *stretch* is a set of slots that are in one group and in one block, so one base address serves them all.
/// `spawnpool/handle_paths.h` has this layout.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Stretch {
    pub(super) slots: u64,
    /// `memory`, `generations` and `first` are the address, the generation's address and the index of the group's first
    /// slot. If the block starts later, `memory` is where that slot would be.
    pub(super) memory: *mut u8,
    pub(super) generations: *mut u32,
    pub(super) first: usize,
}

impl Stretch {
    pub(super) const EMPTY: Self =
        Self { slots: 0, memory: null_mut(), generations: null_mut(), first: 0 };

    #[inline(always)]
    pub(super) fn slot(&self, slot: usize, size: usize) -> StretchSlot {
        StretchSlot {
            index: self.first + slot,
            address: self.memory.wrapping_add(slot * size),
            generation: self.generations.wrapping_add(slot),
        }
    }

    #[inline(always)]
    pub(super) fn fold<B>(
        self,
        size: usize,
        first: B,
        mut visit: impl FnMut(B, StretchSlot) -> B,
    ) -> B {
        fold_slots(
            self.slots,
            first,
            #[inline(always)]
            |folded, slot| visit(folded, self.slot(slot, size)),
        )
    }
}

/// Visits each set bit, from the lowest up. For a full mask that is a plain loop, which the compiler can unroll and
/// vectorise.
#[inline(always)]
pub(super) fn fold_slots<B>(slots: u64, mut folded: B, mut visit: impl FnMut(B, usize) -> B) -> B {
    if slots == u64::MAX {
        for slot in 0..GROUP_SLOTS {
            folded = visit(folded, slot);
        }
    } else {
        for slot in set_bits(slots) {
            folded = visit(folded, slot % GROUP_SLOTS);
        }
    }
    folded
}

#[derive(Clone, Copy)]
pub(super) struct StretchSlot {
    pub(super) index: usize,
    pub(super) address: *mut u8,
    pub(super) generation: *mut u32,
}

/// A source of stretches. Each method takes one stretch off an end of `rest`, which must not be empty, and whose units
/// the implementer chooses. `size` is the size of a slot.
pub(super) trait Stretches: Copy {
    fn take_first(self, rest: &mut Range<usize>, size: usize) -> Stretch;
    fn take_last(self, rest: &mut Range<usize>, size: usize) -> Stretch;
}

/// Gives each live slot once. A walk borrows nothing, so its user may vacate the slots that it has given.
#[derive(Clone)]
pub(super) struct Walk {
    front: Stretch,
    pub(super) rest: Range<usize>,
    back: Stretch,
}

impl Walk {
    #[inline(always)]
    pub(super) fn new(rest: Range<usize>) -> Self {
        Self { front: Stretch::EMPTY, rest, back: Stretch::EMPTY }
    }

    /// Makes sure that the front stretch has a live slot, unless none is left.
    #[inline(always)]
    fn fill_front(&mut self, from: impl Stretches, size: usize) -> Option<()> {
        while self.front.slots == 0 {
            if self.rest.is_empty() {
                (self.front, self.back.slots) = (self.back, 0);
                return (self.front.slots != 0).then_some(());
            }
            self.front = from.take_first(&mut self.rest, size);
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn next(&mut self, from: impl Stretches, size: usize) -> Option<StretchSlot> {
        self.fill_front(from, size)?;
        let slot = self.front.slots.trailing_zeros() as usize;
        self.front.slots &= self.front.slots - 1;
        Some(self.front.slot(slot, size))
    }

    #[inline(always)]
    pub(super) fn next_back(&mut self, from: impl Stretches, size: usize) -> Option<StretchSlot> {
        while self.back.slots == 0 {
            if self.rest.is_empty() {
                (self.back, self.front.slots) = (self.front, 0);
                break;
            }
            self.back = from.take_last(&mut self.rest, size);
        }
        let slot = self.back.slots.checked_ilog2()? as usize;
        self.back.slots ^= 1 << slot;
        Some(self.back.slot(slot, size))
    }

    /// Takes the next run of adjacent live slots, and gives its first slot and its length.
    #[inline(always)]
    pub(super) fn next_neighbours(
        &mut self,
        from: impl Stretches,
        size: usize,
    ) -> Option<(StretchSlot, usize)> {
        self.fill_front(from, size)?;
        let (live, slot) = (self.front.slots, self.front.slots.trailing_zeros());
        // Adding the lowest set bit clears the lowest run of ones, and sets the bit after it.
        let carried = live.wrapping_add(live & live.wrapping_neg());
        self.front.slots &= carried;
        Some((self.front.slot(slot as usize, size), (carried.trailing_zeros() - slot) as usize))
    }

    #[inline(always)]
    pub(super) fn fold<B>(
        mut self,
        from: impl Stretches,
        size: usize,
        mut folded: B,
        mut visit: impl FnMut(B, StretchSlot) -> B,
    ) -> B {
        while self.fill_front(from, size).is_some() {
            folded = self.front.fold(size, folded, &mut visit);
            self.front.slots = 0;
        }
        folded
    }
}

impl Segment {
    /// Splits the mask `slots` of the group at `first`. Gives the stretch of those that share a block with the lowest
    /// of them (the highest, unless `is_lowest`), and the mask of the others.
    ///
    /// # Safety
    /// The group is in this segment, and the slots have memory.
    #[inline(always)]
    pub(super) unsafe fn stretch_among(
        self,
        first: usize,
        slots: u64,
        is_lowest: bool,
        size: usize,
    ) -> (Stretch, u64) {
        if slots == 0 {
            return (Stretch::EMPTY, 0);
        }
        let slot = if is_lowest { slots.trailing_zeros() } else { slots.ilog2() };
        // SAFETY: the slot is in this segment, and has memory.
        let (starts, origin) =
            unsafe { ((*self.group(first)).starts, self.origin(first + slot as usize)) };
        let later = !1 << slot;
        let beyond = if is_lowest {
            starts & later | (starts & later).wrapping_neg()
        } else {
            (1 << (starts & !later | 1).ilog2()) - 1
        };
        let (memory, generations) =
            (origin.wrapping_add(first.wrapping_mul(size)), self.generation(first));
        (Stretch { slots: slots & !beyond, memory, generations, first }, slots & beyond)
    }
}

impl Tables {
    /// All live slots of this slot's group, as one stretch. Gives `None` if the group has live slots but no shared
    /// origin. The tables must cover `index`.
    #[inline(always)]
    pub(super) fn whole_stretch(&self, index: usize, size: usize) -> Option<Stretch> {
        let first = group_start(index);
        // SAFETY: a walk's range is within the tables, whose entries are initialised.
        let (segment, group) = unsafe {
            let segment = self.covering(first);
            (segment, &*segment.group(first))
        };
        let memory = group.origin.wrapping_add(first.wrapping_mul(size));
        let stretch =
            Stretch { slots: group.live, memory, generations: segment.generation(first), first };
        if group.origin.is_null() {
            unlikely();
            return (group.live == 0).then_some(stretch);
        }
        Some(stretch)
    }

    #[inline(never)]
    fn live_stretch_within<const IS_LOWEST: bool>(
        &self,
        first: usize,
        rest: Range<usize>,
        size: usize,
    ) -> (Stretch, u64) {
        let within = u64::MAX << rest.start.saturating_sub(first)
            & u64::MAX >> (first + GROUP_SLOTS).saturating_sub(rest.end);
        // SAFETY: a walk's range is within the tables, and a live slot has memory.
        unsafe {
            let segment = self.covering(first);
            segment.stretch_among(first, (*segment.group(first)).live & within, IS_LOWEST, size)
        }
    }
}

/// Here `rest` is a range of slots that the tables cover. Each of its ends is on a boundary between groups, unless the
/// last stretch that was taken from that end stopped within a group.
impl Stretches for &Tables {
    #[inline(always)]
    fn take_first(self, rest: &mut Range<usize>, size: usize) -> Stretch {
        let first = group_start(rest.start);
        if let Some(stretch) = self.whole_stretch(first, size) {
            rest.start = first + GROUP_SLOTS;
            return stretch;
        }
        let (stretch, beyond) = self.live_stretch_within::<true>(first, rest.clone(), size);
        rest.start = first + beyond.trailing_zeros() as usize;
        stretch
    }

    #[inline(always)]
    fn take_last(self, rest: &mut Range<usize>, size: usize) -> Stretch {
        let first = group_start(rest.end - 1);
        if let Some(stretch) = self.whole_stretch(first, size) {
            rest.end = first;
            return stretch;
        }
        let (stretch, beyond) = self.live_stretch_within::<false>(first, rest.clone(), size);
        rest.end = first + GROUP_SLOTS - beyond.leading_zeros() as usize;
        stretch
    }
}
