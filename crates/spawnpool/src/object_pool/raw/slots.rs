//! Slots of bytes: which are occupied, and which is handed out next.
//!
//! That is the one vacated last, from a short stack, or else the lowest that is vacant. The choice
//! does not depend on how the slots are cut into blocks, and so not on the type's size or on limits.
//! A copy or a loaded save therefore goes on with the same handles on any machine.
//!
//! ```text
//! usable slots = len + recent slots + free bits
//! ```

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::tables::{GROUP_SLOTS, RETIRED, SlotGroup, Tables, occupied};
use crate::backing::{Backed, Config, register};
use crate::budget::Registered;
use crate::checks::poison;
use crate::error::Result;
use crate::object_pool::counts::ObjectCounts;
use crate::object_pool::span::PoolRules;
use crate::stats::Stats;
use crate::sys::invariant;

/// It decides which handles come next, and so is part of the saved format.
pub(super) const MAX_RECENT: usize = 16;
const NO_GROUP: usize = usize::MAX;

/// What a lookup and a walk read comes first.
#[repr(C)]
pub(in crate::object_pool) struct Slots {
    pub(super) tables: Tables,
    pub(super) counts: Registered<Backed<ObjectCounts>>,
    /// The block that starts at slot 0, and its length or 0. It is all of a fixed or planned pool,
    /// whose lookups then need no group.
    pub(super) first_block: (*mut u8, usize),
    /// No slot from this one on has memory.
    pub(super) backed_end: usize,
    pub(super) has_retired: bool,
    /// Whether it was fixed when it was made, which decided where its tables are.
    pub(super) was_fixed: bool,
    pub(super) rules: PoolRules,
    /// The slots that were vacated last, which are probably still in the cache.
    recent_len: usize,
    recent: [u32; MAX_RECENT],
    recent_addresses: [*mut u8; MAX_RECENT],
    /// The lowest group with a free bit.
    lowest_open: usize,
    /// The lowest slot that has no memory and has not retired.
    pub(super) first_hole: usize,
    /// The slots that have memory and have not retired.
    pub(super) usable: usize,
    pub(super) slot: Layout,
}

/// An occupied slot.
#[derive(Clone, Copy)]
pub(super) struct OccupiedSlot {
    pub(super) index: u32,
    pub(super) generation: u32,
    pub(super) address: *mut u8,
    may_be_overflow: bool,
}

impl Slots {
    pub(super) fn new(slot: Layout, is_fixed: bool, config: Config) -> Result<Self> {
        let rules = PoolRules { policy: config.policy, is_fixed };
        let counts = register(config, || {
            Some(ObjectCounts {
                slot_size: slot.size(),
                slot_align: slot.align(),
                ..ObjectCounts::default()
            })
        })?;
        Ok(Self {
            tables: Tables::new(),
            counts,
            recent_len: 0,
            recent: [0; _],
            recent_addresses: [core::ptr::null_mut(); _],
            lowest_open: NO_GROUP,
            first_hole: 0,
            first_block: (core::ptr::null_mut(), 0),
            backed_end: 0,
            usable: 0,
            has_retired: false,
            slot,
            rules,
            was_fixed: is_fixed,
        })
    }

    #[inline]
    pub(in crate::object_pool) fn len(&self) -> usize {
        self.counts.allocs.low().wrapping_sub(self.counts.frees.low())
    }

    /// Oldest first.
    pub(in crate::object_pool) fn recent(&self) -> &[u32] {
        &self.recent[..self.recent_len]
    }

    #[cfg(feature = "serde")]
    pub(in crate::object_pool) fn rules(&self) -> PoolRules {
        self.rules
    }

    pub(in crate::object_pool) fn generations(&self) -> &[u32] {
        self.tables.generations()
    }

    /// A config for another pool like this one.
    pub(in crate::object_pool) fn config(&self) -> Config {
        self.counts.account.config()
    }

    /// The slots of a group that hold an object.
    #[inline(always)]
    pub(super) fn occupied_in(&self, at: usize) -> u64 {
        let group = &self.tables.groups()[at];
        let not_free = group.backed & !group.free;
        match self.has_retired || self.recent_len > 0 {
            true => occupied(&self.tables.generations_by_group()[at], not_free),
            false => not_free,
        }
    }

    pub(super) fn has_free_bit(&self) -> bool {
        self.lowest_open != NO_GROUP
    }

    /// Occupies a vacant slot, whose size this is. The caller fills it or vacates it before anyone
    /// else looks.
    #[inline(always)]
    pub(super) fn occupy(&mut self, size: usize) -> Result<OccupiedSlot> {
        let account = &self.counts.account;
        account.count_down().map_err(|error| account.refuse(error))?;
        let (index, address) = match self.recent_len.checked_sub(1) {
            // No new peak: there was one more object just before this slot was vacated.
            Some(top) => {
                self.recent_len = top;
                // SAFETY: the stack is never longer than its arrays.
                unsafe {
                    (*self.recent.get_unchecked(top), *self.recent_addresses.get_unchecked(top))
                }
            }
            None => self.take_lowest(size)?,
        };
        // SAFETY: the slot is in the tables. It is vacant, so its generation is even, and its memory
        // has been poisoned since its last object.
        let generation = unsafe {
            poison::check_unwritten(NonNull::new_unchecked(address), size, &self.counts.account);
            poison::unpoison(NonNull::new_unchecked(address), size);
            let generation = self.tables.parts().1.get_unchecked_mut(index as usize);
            *generation += 1;
            core::hint::assert_unchecked(*generation % 2 == 1);
            *generation
        };
        self.counts.count_alloc(address);
        Ok(OccupiedSlot { index, generation, address, may_be_overflow: true })
    }

    #[inline(always)]
    fn take_lowest(&mut self, size: usize) -> Result<(u32, *mut u8)> {
        let lowest = |group: &SlotGroup| {
            self.lowest_open * GROUP_SLOTS + group.free.trailing_zeros() as usize
        };
        if self
            .tables
            .groups()
            .get(self.lowest_open)
            .is_none_or(|group| lowest(group) > self.first_hole)
        {
            self.back_next_slot()?;
        }
        let at = self.lowest_open;
        // SAFETY: a group has a free bit by now, and this is the lowest.
        let group = unsafe { self.tables.parts().0.get_unchecked_mut(at) };
        let slot = group.free.trailing_zeros() as usize % GROUP_SLOTS;
        group.free &= group.free.wrapping_sub(1);
        let address = group.address(slot, size);
        if group.free == 0 {
            self.close_lowest();
        }
        self.counts.peak.raise_to(self.len() + 1);
        Ok(((at * GROUP_SLOTS + slot) as u32, address))
    }

    #[inline(never)]
    fn close_lowest(&mut self) {
        self.lowest_open =
            self.tables.parts().2.remove_lowest(self.lowest_open).unwrap_or(NO_GROUP);
    }

    #[inline(never)]
    fn open(&mut self, group: usize) {
        self.tables.parts().2.insert(group);
        self.lowest_open = self.lowest_open.min(group);
    }

    /// # Safety
    /// These slots of the group have memory, and are neither occupied, retired nor recent.
    #[inline(always)]
    pub(super) unsafe fn set_free_bits(&mut self, group: usize, bits: u64) {
        // SAFETY: a slot that has memory is in the tables.
        let free = unsafe { &mut self.tables.parts().0.get_unchecked_mut(group).free };
        if core::mem::replace(free, *free | bits) == 0 && bits != 0 {
            self.open(group);
        }
    }

    /// The slot, if it is in this generation. `size` is its own.
    #[inline(always)]
    pub(super) fn find(&self, index: u32, generation: u32, size: usize) -> Option<OccupiedSlot> {
        if (index as usize) < self.first_block.1 {
            // SAFETY: a slot that has memory is in the tables.
            let is_live =
                *unsafe { self.tables.generations().get_unchecked(index as usize) } == generation;
            let address = self.first_block.0.wrapping_add(index as usize * size);
            return is_live.then_some(OccupiedSlot {
                index,
                generation,
                address,
                may_be_overflow: false,
            });
        }
        if *self.tables.generations().get(index as usize)? != generation {
            return None;
        }
        // SAFETY: there is a group for each 64 generations.
        let group = unsafe { self.tables.groups().get_unchecked(index as usize / GROUP_SLOTS) };
        let address = group.address(index as usize % GROUP_SLOTS, size);
        Some(OccupiedSlot {
            index,
            generation,
            address,
            may_be_overflow: group.addresses.is_some(),
        })
    }

    /// # Safety
    /// This slot of this group is occupied, and `size` is its own.
    #[inline(always)]
    pub(super) unsafe fn place_in(&self, at: usize, slot: usize, size: usize) -> OccupiedSlot {
        let index = at * GROUP_SLOTS + slot;
        // SAFETY: an occupied slot is in the tables, and its generation is odd.
        let (group, generation) = unsafe {
            let generation = *self.tables.generations().get_unchecked(index);
            core::hint::assert_unchecked(generation % 2 == 1);
            (self.tables.groups().get_unchecked(at), generation)
        };
        let (address, may_be_overflow) = (group.address(slot, size), group.addresses.is_some());
        OccupiedSlot { index: index as u32, generation, address, may_be_overflow }
    }

    /// # Safety
    /// The slot is still occupied, and its memory is not used again.
    #[inline(always)]
    pub(super) unsafe fn vacate(&mut self, place: OccupiedSlot) {
        invariant!(place.generation % 2 == 1, "an occupied slot's generation is odd");
        let (index, generation) = (place.index as usize, place.generation + 1);
        let (at, bit) = (index / GROUP_SLOTS, 1 << (index % GROUP_SLOTS));
        // SAFETY: an occupied slot is in the tables, and has memory, which the caller has given up.
        unsafe {
            poison::poison(NonNull::new_unchecked(place.address), self.slot.size());
            let (groups, generations, _) = self.tables.parts();
            *generations.get_unchecked_mut(index) = generation;
            if generation == RETIRED
                || (place.may_be_overflow && groups.get_unchecked(at).overflows & bit != 0)
            {
                self.withdraw(index);
            } else if let top @ ..MAX_RECENT = self.recent_len {
                (self.recent[top], self.recent_addresses[top]) = (place.index, place.address);
                self.recent_len = top + 1;
            } else {
                self.set_free_bits(at, bit);
            }
        }
        self.counts.count_free(place.address);
    }

    /// Moves the recent slots to the free masks.
    pub(super) fn forget_recent(&mut self) {
        for top in 0..core::mem::take(&mut self.recent_len) {
            let index = self.recent[top] as usize;
            // SAFETY: it was recent until now.
            unsafe { self.set_free_bits(index / GROUP_SLOTS, 1 << (index % GROUP_SLOTS)) };
        }
    }

    /// Makes a slot the most recent. Returns false, having done nothing, unless it is free and there
    /// is space. `relist` must follow.
    pub(super) fn make_recent(&mut self, index: u32) -> bool {
        let (size, slot) = (self.slot.size(), index as usize % GROUP_SLOTS);
        let group = self.tables.parts().0.get_mut(index as usize / GROUP_SLOTS);
        let Some(group) =
            group.filter(|group| group.free >> slot & 1 == 1 && self.recent_len < MAX_RECENT)
        else {
            return false;
        };
        group.free &= !(1 << slot);
        (self.recent[self.recent_len], self.recent_addresses[self.recent_len]) =
            (index, group.address(slot, size));
        self.recent_len += 1;
        true
    }

    /// Must follow when free bits have been cleared by hand.
    pub(super) fn relist(&mut self) {
        self.lowest_open = self.tables.list_open_groups().unwrap_or(NO_GROUP);
    }

    pub(in crate::object_pool) fn stats(&self) -> Stats {
        self.counts.stats()
    }
}
