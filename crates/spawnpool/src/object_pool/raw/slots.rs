//! Untyped slots: which are occupied, and the blocks behind them.
//!
//! ```text
//! capacity = usable bits = len + free bits + (1 if there is a hot slot)
//! a group is on the open list  <=>  it has a free bit
//! a slot's generation is odd   <=>  it is usable, and neither free nor hot
//! ```

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::groups::{GROUP_SLOTS, Group, Groups, NONE, RETIRED};
use crate::backing::{Backed, Config, Policy, register};
use crate::budget::Registered;
use crate::checks::poison;
use crate::error::{Cause, Result};
use crate::object_pool::counts::Counts;
use crate::raw::OpenList;
use crate::stats::Stats;
use crate::sys::invariant;

const FIRST_BLOCK_BYTES: usize = 256;
const MAX_BLOCK_BYTES: usize = 64 * 1024;

pub(in crate::object_pool) struct Slots {
    pub(super) groups: Groups,
    /// The index of the slot vacated last, which is probably still in the cache, or `NONE`.
    hot: u32,
    open: OpenList<u32>,
    counts: Registered<Backed<Counts>>,
    /// The list of groups with no block, and its length.
    vacant: u32,
    vacant_count: usize,
    capacity: usize,
    slot: Layout,
    policy: Policy,
    /// Made by `fixed`: the block that starts at group 0 stays through a trim.
    is_fixed: bool,
}

impl Slots {
    pub(super) fn new(slot: Layout, is_fixed: bool, config: Config) -> Result<Self> {
        let policy = config.policy;
        let counts = register(config, || {
            Some(Counts { slot_size: slot.size(), slot_align: slot.align(), ..Counts::default() })
        })?;
        let (groups, open, vacant) = (Groups::new(), OpenList::new(NONE), NONE);
        Ok(Self {
            groups,
            hot: NONE,
            open,
            counts,
            vacant,
            vacant_count: 0,
            capacity: 0,
            slot,
            policy,
            is_fixed,
        })
    }

    #[inline]
    pub(in crate::object_pool) fn len(&self) -> usize {
        self.counts.allocs.low().wrapping_sub(self.counts.frees.low())
    }

    pub(in crate::object_pool) fn capacity(&self) -> usize {
        self.capacity
    }

    /// The slots of a group that hold an object.
    #[inline]
    pub(super) fn live_in(&self, at: usize) -> u64 {
        let is_hot_here = self.hot as usize / GROUP_SLOTS == at;
        let group = &self.groups[at];
        group.usable
            & !group.free.bits()
            & !(u64::from(is_hot_here) << (self.hot as usize % GROUP_SLOTS))
    }

    /// Occupies a free slot, and gives its index, generation and address. The caller fills it or
    /// vacates it before anyone else looks.
    #[inline(always)]
    pub(super) fn occupy<T>(&mut self) -> Result<(u32, u32, *mut T)> {
        let account = &self.counts.account;
        account.count_down().map_err(|error| account.refuse(error))?;
        let index = match self.hot {
            NONE => self.alloc_free_bit()?,
            // No new peak: there was one more object just before this slot was vacated.
            _ => core::mem::replace(&mut self.hot, NONE),
        };
        // SAFETY: the hot slot and those with a free bit are in the table.
        let (group, slot) = unsafe { self.groups.locate(index) };
        let generation = group.generations[slot] + 1;
        group.generations[slot] = generation;
        // SAFETY: the generation of a free slot is even.
        unsafe { core::hint::assert_unchecked(generation % 2 == 1) };
        let address = group.address::<T>(slot);
        // SAFETY: the slot has memory, which has been poisoned since its last object.
        unsafe {
            let memory = NonNull::new_unchecked(address).cast();
            poison::check_unwritten(memory, self.slot.size(), &self.counts.account);
            poison::unpoison(memory, self.slot.size());
        }
        self.counts.allocs.increment();
        Ok((index, generation, address))
    }

    #[inline(always)]
    fn alloc_free_bit(&mut self) -> Result<u32> {
        if self.open.first() == NONE {
            self.open_more()?;
        }
        let at = self.open.first();
        // SAFETY: the open list is not empty, and holds only groups of the table. Each has a free bit.
        let free = unsafe {
            let free = &self.groups.get_unchecked(at as usize).free;
            core::hint::assert_unchecked(free.bits() != 0);
            free
        };
        let slot = self.open.alloc(free);
        self.counts.peak.raise_to(self.len() + 1);
        Ok(at * GROUP_SLOTS as u32 + slot)
    }

    /// The address of the slot, if it is in this generation.
    #[inline(always)]
    pub(super) fn find<T>(&self, index: u32, generation: u32) -> Option<*mut T> {
        let (at, slot) = (index as usize / GROUP_SLOTS, index as usize % GROUP_SLOTS);
        let group = self.groups.get(at)?;
        (group.generations[slot] == generation).then(|| group.address(slot))
    }

    /// # Safety
    /// The slot is occupied, and its memory is not used again.
    #[inline(always)]
    pub(super) unsafe fn vacate(&mut self, index: u32) {
        // SAFETY: an occupied slot is in the table.
        let (group, slot) = unsafe { self.groups.locate(index) };
        invariant!(group.generations[slot] % 2 == 1, "an occupied slot's generation is odd");
        // SAFETY: it has memory, which the caller has given up.
        unsafe { poison::poison(group.first_slot.add(slot * self.slot.size()), self.slot.size()) };
        let generation = group.generations[slot] + 1;
        group.generations[slot] = generation;
        if generation >= group.withdrawn_from {
            self.withdraw(index / GROUP_SLOTS as u32, slot);
        } else if self.hot == NONE {
            self.hot = index;
        } else {
            self.open.free(index / GROUP_SLOTS as u32, &group.free, slot);
        }
        self.counts.frees.increment();
    }

    /// Takes a slot that was just vacated out of use.
    #[cold]
    fn withdraw(&mut self, at: u32, slot: usize) {
        self.groups[at as usize].usable &= !(1 << slot);
        self.capacity -= 1;
        if self.groups[at as usize].withdrawn_from != RETIRED {
            self.free_block(at);
        }
    }

    #[cold]
    fn open_more(&mut self) -> Result<()> {
        let size = self.slot.size();
        let result = if self.policy.grows {
            // Whole groups, once there is a group's worth, so that little of the table is wasted.
            let most = match MAX_BLOCK_BYTES / size.max(1) {
                few @ ..GROUP_SLOTS => few,
                many => many / GROUP_SLOTS * GROUP_SLOTS,
            };
            let wanted =
                self.capacity.max(FIRST_BLOCK_BYTES / size.max(1)).next_power_of_two().min(most);
            self.counts.account.growth(size, 1, wanted).attempt(|slots| self.add_block(slots))
        } else if self.policy.falls_back {
            self.add_block(1).map(|()| {
                self.groups[self.open.first() as usize].withdrawn_from = 0;
                self.counts.overflows.increment();
            })
        } else {
            Err(self
                .counts
                .account
                .error(Cause::Full { chunk_size: size, capacity: self.capacity }))
        };
        result.map_err(|error| self.counts.account.refuse(error))
    }

    pub(super) fn reserve(&mut self, count: usize) -> Result<()> {
        match count.saturating_sub(self.capacity - self.len()) {
            0 => Ok(()),
            missing => self.add_block(missing).map_err(|error| self.counts.account.refuse(error)),
        }
    }

    fn add_block(&mut self, slots: usize) -> Result<()> {
        let (account, size) = (&self.counts.account, self.slot.size());
        let layout = account.array(slots, size, self.slot.align())?;
        account.check(layout.size())?;
        let new_groups = slots.div_ceil(GROUP_SLOTS).saturating_sub(self.vacant_count);
        let (source, alloc) =
            (account.metadata_source(self.is_fixed), || account.alloc(layout, layout.size()));
        // SAFETY: the metadata's source never changes.
        let memory = unsafe { self.groups.reserve(new_groups, source, alloc) };
        let memory =
            memory.ok_or_else(|| account.error(Cause::OutOfMemory { asked: layout.size() }))??;
        // SAFETY: it is fresh.
        unsafe { poison::poison(memory, layout.size()) };

        let mut previous = NONE;
        for first in (0..slots).step_by(GROUP_SLOTS) {
            let at = self.unused_group();
            let group = &mut self.groups[at as usize];
            // SAFETY: `first` is less than `slots`, so this is within the block.
            group.first_slot = unsafe { memory.add(first * size) };
            group.usable = u64::MAX >> GROUP_SLOTS.saturating_sub(slots - first);
            group.free.set_bits(group.usable);
            if previous == NONE {
                group.block_slots = slots as u32;
                self.open.push_if_open(at, &group.free);
            } else {
                self.groups[previous as usize].next = at;
                let [listed, new] = [previous, at].map(|at| &self.groups[at as usize].free);
                self.open.insert_after(listed, at, new);
            }
            previous = at;
        }
        self.capacity += slots;
        Ok(())
    }

    fn unused_group(&mut self) -> u32 {
        if self.vacant == NONE {
            return self.groups.push();
        }
        self.vacant_count -= 1;
        let next = core::mem::replace(&mut self.groups[self.vacant as usize].next, NONE);
        core::mem::replace(&mut self.vacant, next)
    }

    /// The block holds no object, and the caller keeps its groups off the open list.
    fn free_block(&mut self, leader: u32) {
        let Group { first_slot, block_slots, .. } = self.groups[leader as usize];
        let mut at = leader;
        while let Some(group) = self.groups.get_mut(at as usize) {
            let following = group.next;
            self.capacity -= group.usable.count_ones() as usize;
            *group = Group::vacant(group.generations);
            if !group.generations.contains(&RETIRED) {
                group.next = core::mem::replace(&mut self.vacant, at);
                self.vacant_count += 1;
            }
            at = following;
        }
        // SAFETY: `add_block` allocated it with this layout, and no group leads to it any more.
        unsafe { self.free_memory(first_slot, block_slots) };
    }

    /// # Safety
    /// `memory` is a block of this many slots that is not used again.
    unsafe fn free_memory(&self, memory: NonNull<u8>, slots: u32) {
        let size = slots as usize * self.slot.size();
        // SAFETY: `add_block` checked this layout, and its slots are poisoned since all are free.
        unsafe {
            let layout = Layout::from_size_align_unchecked(size, self.slot.align());
            poison::check_unwritten(memory, size, &self.counts.account);
            self.counts.account.free(memory, layout, size);
        }
    }

    pub(super) fn trim(&mut self) {
        let hot = core::mem::replace(&mut self.hot, NONE) as usize;
        if let Some(group) = self.groups.get_mut(hot / GROUP_SLOTS) {
            group.free.set_bits(group.free.bits() | 1 << (hot % GROUP_SLOTS));
        }
        for leader in usize::from(self.is_fixed)..self.groups.len() {
            let first = self.groups.get(leader).filter(|group| group.block_slots > 0);
            let next = |group: &&Group| self.groups.get(group.next as usize);
            if first.is_some()
                && core::iter::successors(first, next)
                    .all(|group| group.free.bits() == group.usable)
            {
                self.free_block(leader as u32);
            }
        }
        self.open.clear(NONE);
        for (at, group) in self.groups.iter().enumerate().rev() {
            self.open.push_if_open(at as u32, &group.free);
        }
        invariant!(self.is_consistent(), "capacity = usable bits = len + free bits");
    }

    /// Whether the equations at the top hold, while there is no hot slot.
    fn is_consistent(&self) -> bool {
        let count = |bits: fn(&Group) -> u64| {
            self.groups.iter().map(|group| bits(group).count_ones() as usize).sum::<usize>()
        };
        let is_occupied =
            |group: &Group, slot: usize| (group.usable & !group.free.bits()) >> slot & 1 == 1;
        self.capacity == count(|group| group.usable)
            && self.capacity == self.len() + count(|group| group.free.bits())
            && self.groups.iter().all(|group| {
                (0..GROUP_SLOTS)
                    .all(|slot| (group.generations[slot] % 2 == 1) == is_occupied(group, slot))
            })
    }

    pub(in crate::object_pool) fn stats(&self) -> Stats {
        self.counts.stats()
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        for group in self.groups.iter().filter(|group| group.block_slots > 0) {
            // SAFETY: each block has one first group, and the pool is going.
            unsafe { self.free_memory(group.first_slot, group.block_slots) };
        }
        // SAFETY: `add_block` reserved from this source.
        unsafe { self.groups.free(self.counts.account.metadata_source(self.is_fixed)) };
    }
}
