//! Makes one pool go on exactly as another: from the pool itself, or from a save.

#![allow(unsafe_code)]

use core::mem::{MaybeUninit, needs_drop};
use core::ptr::NonNull;

use super::blocks::retired;
use super::objects::RawObjects;
use super::slots::{MAX_RECENT, Slots};
use super::tables::{GROUP_SLOTS, RETIRED, occupied};
use crate::checks::{self, poison};
use crate::error::Result;
use crate::raw::{Guard, set_bits};

impl Slots {
    /// Gives memory to each slot that has it in `theirs`, unless that slot has retired here.
    fn back_like(&mut self, theirs: &Self) -> Result<()> {
        // No further, or two pools that are copied back and forth would outgrow each other for ever.
        let covered = self.extend_tables(theirs.generations().len(), false);
        let backed = covered.and_then(|()| theirs.blocks().try_for_each(|span| self.back(span)));
        backed.map_err(|error| self.refuse(error))
    }

    /// A rollback may go back to before a slot retired. `recount` must follow.
    fn forget_retired(&mut self) {
        if core::mem::take(&mut self.has_retired) {
            let retired =
                self.tables.parts().1.iter_mut().filter(|generation| **generation == RETIRED);
            retired.for_each(|generation| *generation = 0);
            self.first_hole = self.next_hole(0);
        }
    }

    /// Derives all else from the generations, which have been written by hand. Returns false if a
    /// recent slot is not free.
    ///
    /// # Safety
    /// Each slot with an odd generation has memory and an object. Each other's memory is poisoned.
    unsafe fn recount(&mut self, recent: &[u32]) -> bool {
        self.forget_recent();
        let (has_retired, mut len, mut usable) = (self.has_retired, 0, 0);
        let (groups, generations, _) = self.tables.parts();
        for (group, generations) in groups.iter_mut().zip(generations.as_chunks().0) {
            let occupied = occupied(generations, group.backed);
            let in_use = group.backed & !retired(generations, has_retired);
            group.free = in_use & !occupied;
            len += occupied.count_ones() as usize;
            usable += in_use.count_ones() as usize;
        }
        (self.usable, self.first_hole) = (usable, self.next_hole(0));
        // SAFETY: the free masks have just been derived.
        unsafe { self.start_again(len, recent) }
    }

    /// The last step of `recount`. Each of `len` objects counts as new, and each that there was as freed.
    ///
    /// # Safety
    /// The free masks have every vacant slot that has memory and has not retired. None is recent.
    unsafe fn start_again(&mut self, len: usize, recent: &[u32]) -> bool {
        let old_len = self.len();
        let has_vacant_overflow =
            self.tables.groups().iter().any(|group| group.overflows & group.free != 0);
        self.counts.peak.raise_to(len + recent.len());
        self.counts.allocs.advance_to(self.counts.allocs.get() + len as u64);
        self.counts.frees.advance_to(self.counts.frees.get() + old_len as u64);
        self.counts.account.dirty.mark();
        self.counts.account.note_live_bytes(
            len.wrapping_sub(old_len).wrapping_mul(self.slot.size()).cast_signed(),
        );
        if has_vacant_overflow {
            self.free_empty_blocks(|span| span.is_overflow);
        }
        let are_all_free = recent.iter().all(|&index| self.make_recent(index));
        self.relist();
        are_all_free
    }
}

impl<T: Clone> RawObjects<T> {
    /// If memory is refused or a clone panics, this pool is left sound, with some objects of either.
    pub(in crate::object_pool) fn copy_from(&mut self, source: &Self) -> Result<()> {
        let is_backed = source.slots.rules.policy.grows && !self.slots.has_retired;
        if is_backed {
            // Before anything else changes, so that a refusal loses no object.
            self.slots.back_like(&source.slots)?;
        }
        // SAFETY: each step below keeps the generations true.
        let mut this = Guard::new(self, |pool| _ = unsafe { pool.slots.recount(&[]) });
        if this.slots.counts.account.is_recorded() {
            this.note_replaced(source);
        }
        this.make_way_for(&source.slots);
        if !is_backed {
            this.slots.forget_retired();
            this.slots.back_like(&source.slots)?;
        }
        this.slots.rules = source.slots.rules;
        let any_retired = this.slots.has_retired || source.slots.has_retired;
        this.slots.forget_recent();
        let theirs = &source.slots;
        // In order, so that each group finds its own without reading its generations. The filler is
        // in no group.
        let mut recent = [u32::MAX; MAX_RECENT];
        recent[..theirs.recent().len()].copy_from_slice(theirs.recent());
        recent.sort_unstable();
        let mut recent = recent.iter().map(|&index| index as usize).peekable();
        for at in 0..this.slots.backed_end.div_ceil(GROUP_SLOTS) {
            let mut live = theirs.tables.groups().get(at).map_or(0, |group| {
                if theirs.has_retired { theirs.occupied_in(at) } else { group.backed & !group.free }
            });
            while let Some(index) = recent.next_if(|index| index / GROUP_SLOTS == at) {
                live &= !(1 << (index % GROUP_SLOTS));
            }
            // SAFETY: the slots have been prepared, and the guard recounts.
            unsafe { this.copy_group(theirs, at, live) };
        }
        let (ours, copied) = (this.slots.tables.parts().1, theirs.generations());
        ours[..copied.len()].copy_from_slice(copied);
        ours[copied.len()..].fill(0);
        this.slots.has_retired = theirs.has_retired;
        // SAFETY: the objects and generations are now the source's, and `copy_group` has set the
        // free masks, which are right unless a slot has retired.
        unsafe {
            match is_backed && !any_retired {
                true => this.slots.start_again(theirs.len(), theirs.recent()),
                false => this.slots.recount(theirs.recent()),
            }
        };
        this.dismiss();
        Ok(())
    }

    /// An object that the source has too goes on counting for the call that inserted it.
    #[cold]
    fn note_replaced(&self, source: &Self) {
        for (_, object) in self.iter().filter(|&(handle, _)| source.get(handle).is_none()) {
            let key = core::ptr::from_ref(object).addr();
            self.slots.counts.account.note_end(crate::stats::OwnerKind::ObjectPool, key);
        }
    }

    /// Drops what cannot simply be overwritten.
    fn make_way_for(&mut self, theirs: &Slots) {
        let reserved = |slots| Slots::blocks(slots).filter(|span| !span.is_overflow);
        if theirs.rules.policy.grows {
            // Such a pool has no overflows, so ours become ordinary blocks.
            self.slots.tables.parts().0.iter_mut().for_each(|group| group.overflows = 0);
        } else if !reserved(&self.slots).eq(reserved(theirs)) {
            // Where such a pool has memory decides when it is full, so the blocks must be the same.
            self.clear();
            self.slots.free_empty_blocks(|_| true);
        }
        let has_overflows = || self.slots.tables.groups().iter().any(|group| group.overflows != 0);
        if needs_drop::<T>() || checks::ARE_ON || has_overflows() {
            let generation = |index: u32| theirs.generations().get(index as usize);
            self.retain(|handle, _| generation(handle.index).is_some_and(|theirs| theirs % 2 == 1));
        }
    }

    /// Copies the objects of a group, which are in the `live` slots.
    ///
    /// # Safety
    /// `make_way_for` and `back_like` have succeeded. If a clone panics, `recount` must follow.
    #[inline]
    unsafe fn copy_group(&mut self, source: &Slots, at: usize, live: u64) {
        let (groups, generations, _) = self.slots.tables.parts();
        let (ours, size) = (&mut groups[at], size_of::<T>());
        ours.free = ours.backed & !live;
        let Some(theirs) = source.tables.groups().get(at) else { return };
        let our_generations = &mut generations.as_chunks_mut::<GROUP_SLOTS>().0[at];
        let their_generations = &source.tables.generations_by_group()[at];
        let is_plain = !needs_drop::<T>() && !checks::ARE_ON;
        // SAFETY: a live slot has an object there and memory here. Ours has an object if its generation is odd.
        unsafe {
            if is_plain && ours.addresses.is_none() && theirs.addresses.is_none() {
                let (to, from) = (ours.base.cast::<T>(), theirs.base.cast::<T>());
                let copy = |slot| to.wrapping_add(slot).write((*from.wrapping_add(slot)).clone());
                if live == u64::MAX {
                    let to = NonNull::slice_from_raw_parts(
                        NonNull::new_unchecked(to.cast::<MaybeUninit<T>>()),
                        GROUP_SLOTS,
                    )
                    .as_mut();
                    to.write_clone_of_slice(core::slice::from_raw_parts(from, GROUP_SLOTS));
                } else {
                    set_bits(live).for_each(copy)
                }
            } else {
                for slot in set_bits(live) {
                    let (to, from) =
                        (ours.address(slot, size), &*theirs.address(slot, size).cast::<T>());
                    if our_generations[slot] % 2 == 1 {
                        (*to.cast::<T>()).clone_from(from);
                    } else {
                        let object = from.clone();
                        poison::unpoison(NonNull::new_unchecked(to), size);
                        to.cast::<T>().write(object);
                        our_generations[slot] = their_generations[slot];
                    }
                }
            }
        }
    }
}

/// Why a save was not loaded.
#[cfg(feature = "serde")]
pub(in crate::object_pool) enum LoadError {
    Refused(crate::error::Error),
    /// What is wrong, and at which slot.
    Damaged(&'static str, usize),
}

#[cfg(feature = "serde")]
impl<T> RawObjects<T> {
    /// Fills a pool that is new. There is an object for each odd generation. Nothing is trusted.
    pub(in crate::object_pool) fn load(
        &mut self,
        (generations, objects): (&[u32], &mut dyn Iterator<Item = T>),
        blocks: &[crate::object_pool::span::SlotRange],
        recent: &[u32],
    ) -> Result<(), LoadError> {
        assert!(self.slots.tables.len() == 0, "only a new pool is loaded");
        let require =
            |holds: bool, rule, slot| holds.then_some(()).ok_or(LoadError::Damaged(rule, slot));
        self.slots.extend_tables(generations.len(), false).map_err(LoadError::Refused)?;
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
        // SAFETY: each generation is written along with its object.
        let mut this = Guard::new(self, |pool| _ = unsafe { pool.slots.recount(&[]) });
        for (index, &generation) in generations.iter().enumerate() {
            require(generation <= RETIRED, "a slot has a generation that it cannot have", index)?;
            let (group, slot) =
                (&this.slots.tables.groups()[index / GROUP_SLOTS], index % GROUP_SLOTS);
            if generation % 2 == 1 {
                require(group.backed >> slot & 1 == 1, "an object is in no block", index)?;
                let object =
                    objects.next().ok_or(LoadError::Damaged("an object is missing", index))?;
                // SAFETY: the slot has memory, and no object yet.
                unsafe {
                    let memory = NonNull::new_unchecked(group.address(slot, size_of::<T>()));
                    poison::unpoison(memory, size_of::<T>());
                    memory.cast().write(object);
                }
            }
            this.slots.has_retired |= generation == RETIRED;
            this.slots.tables.parts().1[index] = generation;
        }
        for &index in recent {
            let was_used =
                generations.get(index as usize).is_some_and(|&generation| generation > 0);
            require(was_used, "a recent slot has never been used", index as usize)?;
        }
        // SAFETY: as above.
        let are_free = unsafe { this.slots.recount(recent) };
        let wrong = recent.get(this.slots.recent().len()).map_or(0, |&index| index as usize);
        this.dismiss();
        require(are_free, "a recent slot is not free, or is one too many", wrong)
    }
}
