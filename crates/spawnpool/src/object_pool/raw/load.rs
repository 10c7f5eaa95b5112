//! Loads a save into a new pool, which then behaves exactly as the saved one would, down to the handles that it gives.

#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ptr::NonNull;

use super::blocks::NeededSlots;
use super::objects::RawObjects;
use super::tables::{GROUP_SLOTS, RETIRED, bit_of};
use crate::checks::poison;
use crate::error::Error;
use crate::object_pool::span::SlotRange;
use crate::raw::{Guard, set_bits};

/// Why a save was not loaded.
pub(in crate::object_pool) enum LoadError {
    Refused(Error),
    /// The rule that the save breaks, and the slot at which it does.
    Damaged(&'static str, usize),
}

fn require(holds: bool, rule: &'static str, slot: usize) -> Result<(), LoadError> {
    holds.then_some(()).ok_or(LoadError::Damaged(rule, slot))
}

/// The live mask for a group's generations: a bit for each generation that is odd.
fn live_among(generations: &[u32]) -> u64 {
    let mut whole = [0; GROUP_SLOTS];
    whole[..generations.len()].copy_from_slice(generations);
    // The compiler can vectorise the fold in this form.
    let odd =
        |half: &[u32]| (0..32).fold(0, |live, at| live | (half[at] & 1).wrapping_neg() & 1 << at);
    u64::from(odd(&whole[..32])) | u64::from(odd(&whole[32..])) << 32
}

impl<T> RawObjects<T> {
    /// Fills a new pool from a save. `objects` has one object for each odd generation, and `blocks` is `None` for a
    /// pool that grows. The save may be damaged, so every argument is checked.
    pub(in crate::object_pool) fn load(
        &mut self,
        generations: &[u32],
        objects: Vec<T>,
        blocks: Option<&[SlotRange]>,
        recent: &[u32],
    ) -> Result<(), LoadError> {
        assert!(self.slots.tables.slots() == 0, "only a new pool is loaded");
        self.slots.extend_tables(generations.len(), false).map_err(LoadError::Refused)?;
        for &index in recent {
            let was_used =
                generations.get(index as usize).is_some_and(|&generation| generation > 0);
            require(was_used, "a recent slot has never been used", index as usize)?;
        }
        let live = Vec::from_iter(generations.chunks(GROUP_SLOTS).map(live_among));
        match blocks {
            Some(blocks) => self.add_saved_blocks(blocks, generations)?,
            None => {
                let mut needed = live.clone();
                recent
                    .iter()
                    .for_each(|&at| needed[at as usize / GROUP_SLOTS] |= bit_of(at as usize));
                let in_group = &|first: usize| needed[first / GROUP_SLOTS];
                let needed = NeededSlots { in_group, end: generations.len() };
                self.slots.back_needed(&needed).map_err(LoadError::Refused)?;
            }
        }
        // SAFETY: `load_group` writes a group's generations, live mask and objects together or not at all, so they
        // agree wherever the load stops.
        let mut this = Guard::new(self, |pool| _ = unsafe { pool.slots.recount(&[]) });
        let mut objects = objects.into_iter();
        for (at, (saved, &live)) in generations.chunks(GROUP_SLOTS).zip(&live).enumerate() {
            this.load_group(at * GROUP_SLOTS, saved, live, &mut objects)?;
        }
        // SAFETY: `load_group` has written each group's generations, live mask and objects together.
        let are_vacant = unsafe { this.slots.recount(recent) };
        let wrong = recent.get(this.slots.recent().len()).map_or(0, |&index| index as usize);
        this.dismiss();
        require(are_vacant, "a recent slot is not free, or is one too many", wrong)
    }

    fn add_saved_blocks(
        &mut self,
        blocks: &[SlotRange],
        generations: &[u32],
    ) -> Result<(), LoadError> {
        let mut end = 0;
        for &span in blocks {
            let fits = span.first >= end
                && (1..=generations.len().saturating_sub(span.first)).contains(&span.len);
            require(fits, "a block is out of order, or has slots that are not saved", span.first)?;
            let is_sound = !span.is_overflow || (span.len == 1 && generations[span.first] % 2 == 1);
            require(is_sound, "an overflow has no object", span.first)?;
            self.slots.add_block(span).map_err(LoadError::Refused)?;
            end = span.end();
        }
        Ok(())
    }

    /// Loads the group at `first`, which is still empty. `live` is the mask of its odd generations. After an error,
    /// nothing has changed.
    fn load_group(
        &mut self,
        first: usize,
        generations: &[u32],
        live: u64,
        objects: &mut alloc::vec::IntoIter<T>,
    ) -> Result<(), LoadError> {
        let (tables, highest) =
            (&mut self.slots.tables, generations.iter().fold(0, |a, &b| b.max(a)));
        require(highest <= RETIRED, "a slot has a generation that it cannot have", first)?;
        let unbacked = live & !tables.group(first).backed;
        require(
            unbacked == 0,
            "an object is in no block",
            first + unbacked.trailing_zeros() as usize,
        )?;
        require(objects.len() >= live.count_ones() as usize, "an object is missing", first)?;
        for (slot, object) in set_bits(live).zip(objects) {
            // SAFETY: the slot is in the tables, and has memory but no object yet.
            unsafe {
                let origin = tables.covering(first).origin(first + slot);
                let memory = NonNull::new_unchecked(origin.cast::<T>().wrapping_add(first + slot));
                poison::unpoison(memory.cast(), size_of::<T>());
                memory.write(object);
            }
        }
        tables.generations_mut(first)[..generations.len()].copy_from_slice(generations);
        tables.group_mut(first).live = live;
        self.slots.has_retired |= highest == RETIRED;
        Ok(())
    }
}
