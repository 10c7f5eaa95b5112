//! Slots that are kept for a handle while its object is elsewhere.
//!
//! Such a slot has the generation that follows the handle's, so lookups need no further test to find nothing there.

#![allow(unsafe_code)]

use super::slots::{Slots, UsedSlot, address_from};
use super::tables::{Segment, bit_of};
use crate::checks::poison;
use crate::object_pool::handle::Handle;

impl Slots {
    /// Makes the handle find nothing, and keeps the slot and its memory for it.
    ///
    /// # Safety
    /// The slot is still live.
    #[inline]
    pub(super) unsafe fn detach(&mut self, slot: UsedSlot) {
        let index = slot.index;
        // SAFETY: a live slot is in the tables.
        unsafe { flip_detached(self.tables.covering(index), index, slot.generation + 1) };
        self.detached += 1;
    }

    /// Makes the slot live again, if it is detached for the handle with this generation. The caller fills or vacates
    /// the slot before anyone else looks.
    #[inline]
    pub(super) fn reattach(
        &mut self,
        index: u32,
        generation: u32,
        size: usize,
    ) -> Option<UsedSlot> {
        let (segment, at) = (self.tables.segment(index as usize)?, index as usize);
        // SAFETY: the segment covers the slot, which has memory if it is detached.
        unsafe {
            let is_its_own = *segment.generation(at) == generation.wrapping_add(1);
            if !is_its_own || (*segment.group(at)).detached & bit_of(at) == 0 {
                return None;
            }
            let address = address_from(segment.origin(at), at, size);
            flip_detached(segment, at, generation);
            poison::unpoison(address, size);
            self.detached -= 1;
            Some(UsedSlot { index: at, generation, address, is_direct: false })
        }
    }

    /// Vacates the slot, if it is detached for the handle with this generation. Returns whether it was.
    #[inline(never)]
    pub(super) fn release(&mut self, index: u32, generation: u32) -> bool {
        let slot = self.reattach(index, generation, self.slot.size());
        // SAFETY: `reattach` has just made the slot live, and it holds no object.
        slot.map(|slot| unsafe { self.vacate(slot) }).is_some()
    }

    pub(super) fn release_detached(&mut self) {
        let mut from = 0;
        while let Some(handle) = self.next_detached::<()>(from) {
            self.release(handle.index, handle.generation.get());
            from = handle.index() + 1;
        }
    }

    /// The handle of the first detached slot from this one on.
    #[inline]
    pub(in crate::object_pool) fn next_detached<T>(&self, from: usize) -> Option<Handle<T>> {
        if self.detached == 0 {
            return None;
        }
        self.settle();
        let index = self.tables.find_from(from, |group| group.detached)?;
        Some(Handle::new(index as u32, self.generation(index) - 1))
    }
}

/// Turns a live slot into a detached one, or the reverse, and gives it this generation.
///
/// # Safety
/// The slot is in this segment, whose tables are borrowed mutably.
#[inline(always)]
unsafe fn flip_detached(segment: Segment, index: usize, generation: u32) {
    // SAFETY: the segment has the slot's entries.
    let group = unsafe {
        *segment.generation(index) = generation;
        &mut *segment.group(index)
    };
    group.live ^= bit_of(index);
    group.detached ^= bit_of(index);
}
