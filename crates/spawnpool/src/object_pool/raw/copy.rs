//! Copies one pool into another, which then behaves exactly as the source does, down to the handles that it gives.

#![allow(unsafe_code)]

use core::mem::{MaybeUninit, needs_drop};
use core::ptr::NonNull;

use super::blocks::NeededSlots;
use super::objects::RawObjects;
use super::slots::Slots;
use super::tables::{GROUP_SLOTS, bit_of};
use crate::checks::{self, poison};
use crate::error::Result;
use crate::raw::{Guard, set_bits};

impl Slots {
    /// Whether this pool has memory for each slot that is in use or recent in `theirs`. This pool's tables must cover
    /// those of `theirs`.
    fn has_memory_for(&self, theirs: &Self) -> bool {
        let has = |index, slots: u64| slots & !self.tables.group(index).backed == 0;
        theirs.tables.group_starts().all(|first| has(first, theirs.tables.group(first).in_use()))
            && theirs.recent().iter().all(|&index| has(index as usize, bit_of(index as usize)))
    }

    /// Rebuilds the rest of the pool's state, after a copy or a load has written the generations and the live and
    /// detached masks directly. In the stats, every object counts as new, and every earlier one as freed. Returns false
    /// if a slot in `recent` cannot be made recent.
    ///
    /// # Safety
    /// The masks agree with the generations. Each live slot has memory and an object, and each detached one has memory.
    /// The memory of every other slot is poisoned.
    pub(super) unsafe fn recount(&mut self, recent: &[u32]) -> bool {
        self.forget_recent();
        let (mut in_use, mut detached, mut vacant, mut has_vacant_overflow) = (0, 0, 0, false);
        for first in self.tables.group_starts() {
            let retired = self.retired_around(first);
            let group = self.tables.group_mut(first);
            group.available = group.backed & !retired | group.detached;
            in_use += group.in_use().count_ones() as usize;
            if group.detached != 0 {
                detached += group.detached.count_ones() as usize;
            }
            has_vacant_overflow |= group.overflows & !group.in_use() != 0;
            if group.vacant() != 0 {
                vacant += group.vacant().count_ones() as usize;
                self.open(first);
            }
        }
        (self.usable, self.detached) = (in_use + vacant, detached);
        self.first_hole = self.next_hole(0);
        let (before, counts) = (self.in_use(), &self.counts);
        counts.peak.raise_to(in_use + recent.len());
        counts.allocs.add(in_use as u64);
        counts.frees.add(before as u64);
        counts.account.dirty.mark();
        let more = in_use.wrapping_sub(before);
        counts.account.note_live_bytes(more.wrapping_mul(self.slot.size()).cast_signed());
        if has_vacant_overflow {
            self.free_empty_blocks(|span| span.is_overflow);
        }
        recent.iter().all(|&index| self.make_recent(index))
    }
}

impl<T: Clone> RawObjects<T> {
    /// Makes this pool a copy of `source`. If memory is refused or a clone panics, this pool is left valid, with some
    /// of its old objects and some of the new.
    pub(in crate::object_pool) fn copy_from(&mut self, source: &Self) -> Result<()> {
        let theirs = &source.slots;
        theirs.settle();
        self.back_like(theirs).map_err(|error| self.slots.refuse(error))?;
        self.slots.forget_recent();
        if self.slots.counts.account.is_recorded() {
            self.note_replaced(source);
        }
        self.slots.rules = theirs.rules;
        self.slots.has_retired |= theirs.has_retired;
        // SAFETY: each step below keeps the generations and the masks true.
        let mut this = Guard::new(self, |pool| _ = unsafe { pool.slots.recount(&[]) });
        for first in this.slots.tables.group_starts() {
            // SAFETY: `back_like` has succeeded, and the guard recounts.
            unsafe { this.copy_group(theirs, first) };
        }
        this.slots.has_retired = theirs.has_retired;
        // SAFETY: the objects, generations and masks are now the source's.
        unsafe { this.slots.recount(theirs.recent()) };
        this.dismiss();
        Ok(())
    }

    /// Tells the recorder that the objects which `source` lacks have ended. An object that both pools have is still
    /// attributed to the call that inserted it.
    #[cold]
    fn note_replaced(&self, source: &Self) {
        for (_, object) in self.iter().filter(|&(handle, _)| source.get(handle).is_none()) {
            let key = core::ptr::from_ref(object).addr();
            self.slots.counts.account.note_end(crate::stats::OwnerKind::ObjectPool, key);
        }
    }

    /// Gives memory to each slot that needs it, and drops what cannot simply be overwritten. The caller counts a
    /// refusal.
    fn back_like(&mut self, theirs: &Slots) -> Result<()> {
        // The tables get no spare capacity. Otherwise two pools that are copied back and forth could outgrow each other
        // for ever.
        self.slots.extend_tables(theirs.tables.slots(), false)?;
        let reserved = |slots| Slots::blocks(slots).filter(|span| !span.is_overflow);
        if !theirs.rules.policy.grows {
            // In a pool that does not grow, the blocks decide when it is full, so the copy must have the same blocks.
            if !reserved(&self.slots).eq(reserved(theirs)) {
                self.clear();
                self.slots.free_empty_blocks(|_| true);
            }
            self.make_way_for(theirs, needs_drop::<T>() || self.slots.has_overflowed);
            let backed = theirs.blocks().try_for_each(|span| self.slots.back(span));
            if backed.is_err() {
                self.slots.free_empty_blocks(|span| span.is_overflow);
            }
            return backed;
        }
        if !self.slots.has_memory_for(theirs) {
            self.back_slots_in_use(theirs)?;
        }
        if core::mem::take(&mut self.slots.has_overflowed) {
            // A pool that grows has no overflows, so ours become ordinary blocks.
            let tables = &mut self.slots.tables;
            tables.group_starts().for_each(|first| tables.group_mut(first).overflows = 0);
        }
        self.make_way_for(theirs, needs_drop::<T>());
        Ok(())
    }

    /// Gives memory to each slot that is in use or recent in `theirs`. If memory is refused, this pool frees the blocks
    /// that the copy has no use for and tries again, but only if that would help.
    #[cold]
    fn back_slots_in_use(&mut self, theirs: &Slots) -> Result<()> {
        let in_group = |first: usize| {
            let recent = theirs.recent().iter().map(|&index| index as usize);
            let recent = recent.filter(|index| index.wrapping_sub(first) < GROUP_SLOTS);
            let in_use = (first < theirs.backed_end).then(|| theirs.tables.group(first).in_use());
            recent.fold(in_use.unwrap_or(0), |slots, index| slots | bit_of(index))
        };
        let needed = &NeededSlots { in_group: &in_group, end: theirs.backed_end };
        let Err(refusal) = self.slots.back_needed(needed) else { return Ok(()) };
        let spare = self.slots.blocks().filter(|&span| !needed.has_any_of(span));
        let spare_bytes = spare.map(|span| span.len * size_of::<T>()).sum::<usize>();
        let more = self.slots.bytes_to_back(needed).saturating_sub(spare_bytes);
        if spare_bytes == 0 || self.slots.counts.account.check(more).is_err() {
            return Err(refusal);
        }
        self.make_way_for(theirs, true);
        self.slots.free_empty_blocks(|span| !needed.has_any_of(span));
        self.slots.back_needed(needed)
    }

    /// Frees the detached slots. If `must_drop` is set or the checks are on, also drops each object whose slot has none
    /// in `theirs`.
    fn make_way_for(&mut self, theirs: &Slots, must_drop: bool) {
        self.slots.release_detached();
        if must_drop || checks::ARE_ON {
            self.retain(|handle, _| theirs.generation(handle.index as usize) % 2 == 1);
        }
    }

    /// Copies the objects, generations and masks of the group that starts at this slot.
    ///
    /// # Safety
    /// `back_like` has succeeded, and `recount` must follow.
    #[inline]
    unsafe fn copy_group(&mut self, source: &Slots, first: usize) {
        let tables = &mut self.slots.tables;
        let Some(their_segment) = source.tables.segment(first) else {
            *tables.generations_mut(first) = [0; _];
            tables.group_mut(first).live = 0;
            return;
        };
        let is_plain = !needs_drop::<T>() && !checks::ARE_ON;
        let object = |origin: *mut u8, slot| origin.cast::<T>().wrapping_add(first + slot);
        // SAFETY: both pools' tables cover the group. A slot that is live in `source` has an object there, and
        // `back_like` gave it memory here. Our slot has an object if it is live, and that is overwritten without a drop
        // only if `T` has no destructor.
        unsafe {
            let segment = tables.covering(first);
            let (ours, theirs) = (&mut *segment.group(first), &*their_segment.group(first));
            if is_plain && !ours.origin.is_null() && !theirs.origin.is_null() {
                let (to, from) = (object(ours.origin, 0), object(theirs.origin, 0));
                if theirs.live == u64::MAX {
                    let to = &mut *to.cast::<[MaybeUninit<T>; GROUP_SLOTS]>();
                    to.write_clone_of_slice(core::slice::from_raw_parts(from, GROUP_SLOTS));
                } else {
                    for slot in set_bits(theirs.live) {
                        to.wrapping_add(slot).write((*from.wrapping_add(slot)).clone());
                    }
                }
            } else {
                for slot in set_bits(theirs.live) {
                    let to = object(segment.origin(first + slot), slot);
                    let from = &*object(their_segment.origin(first + slot), slot);
                    if ours.live & 1 << slot != 0 {
                        (*to).clone_from(from);
                    } else {
                        let object = from.clone();
                        poison::unpoison(NonNull::new_unchecked(to).cast(), size_of::<T>());
                        to.write(object);
                        *segment.generation(first + slot) = *their_segment.generation(first + slot);
                        ours.live |= 1 << slot;
                    }
                }
            }
            (ours.live, ours.detached) = (theirs.live, theirs.detached);
            segment.generation(first).copy_from(their_segment.generation(first), GROUP_SLOTS);
        }
    }
}
