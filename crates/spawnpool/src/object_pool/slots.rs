//! Untyped slots: which are taken, and the blocks behind them.
//!
//! ```text
//! capacity = usable bits = len + free bits + (1 if there is a hot slot)
//! a group is on the open list  <=>  it has a free bit
//! a slot's generation is odd   <=>  it is usable, and neither free nor hot
//! ```

use core::alloc::Layout;
use core::ptr::NonNull;

use super::groups::{GROUP_SLOTS, Group, Groups, NONE, RETIRED};
use crate::budget::{Meter, Metered};
#[cfg(feature = "checks")]
use crate::checks::off_limits;
use crate::config::{Config, Policy};
use crate::error::{Cause, Result};
use crate::stats::{OwnerKind, Stats};
use crate::sync::{Counter, Gauge};

const FIRST_BLOCK_BYTES: usize = 256;
const MAX_BLOCK_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Counts {
    allocs: Counter,
    frees: Counter,
    peak: Gauge,
    overflows: Counter,
    slot_size: usize,
    slot_align: usize,
}

// SAFETY: every field is atomic or never changes.
unsafe impl Meter for Counts {
    const KIND: OwnerKind = OwnerKind::ObjectPool;

    fn unit(&self) -> Option<(usize, usize)> {
        Some((self.slot_size, self.slot_align))
    }

    fn read(&self) -> Stats {
        let frees = self.frees.get();
        let (allocs, peak) = (self.allocs.get(), self.peak.get());
        Stats {
            allocs,
            frees,
            overflows: self.overflows.get(),
            live_bytes: (allocs - frees).min(peak as u64) as usize * self.slot_size,
            peak_bytes: peak * self.slot_size,
            ..Stats::default()
        }
    }
}

pub(super) struct Slots {
    pub(super) groups: Groups,
    /// The index of the slot vacated last, which is probably still in the cache, or `NONE`.
    hot: u32,
    open: u32,
    pub(super) counts: Metered<Counts>,
    /// The list of groups with no block, and its length.
    vacant: u32,
    vacant_count: usize,
    capacity: usize,
    pub(super) slot: Layout,
    policy: Policy,
    /// Made by `fixed`: the block that starts at group 0 stays through a trim.
    is_fixed: bool,
}

impl Slots {
    pub(super) fn new(slot: Layout, is_fixed: bool, config: Config) -> Result<Self> {
        let policy = config.policy;
        let counts = Metered::new(config, || {
            Some(Counts { slot_size: slot.size(), slot_align: slot.align(), ..Counts::default() })
        })?;
        let (groups, open, vacant) = (Groups::new(), NONE, NONE);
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
    pub(super) fn len(&self) -> usize {
        self.counts.allocs.low().wrapping_sub(self.counts.frees.low())
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    /// The slots of a group that hold an object.
    #[inline]
    pub(super) fn live_in(&self, at: usize) -> u64 {
        let is_hot_here = self.hot as usize / GROUP_SLOTS == at;
        let group = &self.groups[at];
        group.usable & !group.free & !(u64::from(is_hot_here) << (self.hot as usize % GROUP_SLOTS))
    }

    /// Takes a free slot, and gives its index, generation and address. The caller fills it or
    /// vacates it before anyone else looks.
    #[inline(always)]
    pub(super) fn occupy<T>(&mut self) -> Result<(u32, u32, *mut T)> {
        let account = self.counts.account();
        account.count_down().inspect_err(|_| account.count_refusal())?;
        let index = match self.hot {
            NONE => self.take_free_bit()?,
            // No new peak: there was one more object just before this slot was vacated.
            _ => core::mem::replace(&mut self.hot, NONE),
        };
        // SAFETY: the hot slot and those with a free bit are in the table.
        let (group, slot) = unsafe { self.groups.locate(index) };
        let generation = group.generations[slot] + 1;
        group.generations[slot] = generation;
        // SAFETY: the generation of a free slot is even.
        unsafe { core::hint::assert_unchecked(generation % 2 == 1) };
        let address = group.address(slot);
        #[cfg(feature = "checks")]
        // SAFETY: the slot was free until now.
        unsafe {
            self.check_taken(index)
        };
        self.counts.allocs.increment();
        Ok((index, generation, address))
    }

    #[inline(always)]
    fn take_free_bit(&mut self) -> Result<u32> {
        if self.open == NONE {
            self.open_more()?;
        }
        let at = self.open;
        // SAFETY: the open list is not empty, and holds only groups of the table.
        let group = unsafe { self.groups.get_unchecked_mut(at as usize) };
        let slot = group.free.trailing_zeros();
        group.free &= group.free - 1;
        if group.free == 0 {
            self.open = group.next;
        }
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
        #[cfg(feature = "checks")]
        // SAFETY: passed on from the caller.
        unsafe {
            off_limits::close(self.address_of(index), self.slot.size())
        };
        // SAFETY: an occupied slot is in the table.
        let (group, slot) = unsafe { self.groups.locate(index) };
        let generation = group.generations[slot] + 1;
        group.generations[slot] = generation;
        if generation >= group.withdrawn_from {
            self.withdraw(index / GROUP_SLOTS as u32, slot);
        } else if self.hot == NONE {
            self.hot = index;
        } else {
            let before = group.free;
            group.free = before | 1 << slot;
            if before == 0 {
                group.next = core::mem::replace(&mut self.open, index / GROUP_SLOTS as u32);
            }
        }
        self.counts.frees.increment();
    }

    /// Takes a slot that was just vacated out of use.
    #[cold]
    fn withdraw(&mut self, at: u32, slot: usize) {
        self.groups[at as usize].usable &= !(1 << slot);
        self.capacity -= 1;
        if self.groups[at as usize].withdrawn_from != RETIRED {
            self.release_block(at);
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
            // SAFETY: the copy is never dropped, and only outlives a borrow of `self`.
            let counts = unsafe { Metered::<Counts>::from_raw(self.counts.as_raw()) };
            counts.account().grow(size, 1, wanted, |slots| self.add_block(slots))
        } else if self.policy.falls_back {
            self.add_block(1).map(|()| {
                self.groups[self.open as usize].withdrawn_from = 0;
                self.counts.overflows.increment();
            })
        } else {
            Err(self
                .counts
                .account()
                .error(Cause::Full { chunk_size: size, capacity: self.capacity }))
        };
        result.inspect_err(|_| self.counts.account().count_refusal())
    }

    pub(super) fn reserve(&mut self, count: usize) -> Result<()> {
        match count.saturating_sub(self.capacity - self.len()) {
            0 => Ok(()),
            missing => {
                self.add_block(missing).inspect_err(|_| self.counts.account().count_refusal())
            }
        }
    }

    fn add_block(&mut self, slots: usize) -> Result<()> {
        let (account, size) = (self.counts.account(), self.slot.size());
        let layout = account.array(slots, size, self.slot.align())?;
        account.check(layout.size())?;
        let new_groups = slots.div_ceil(GROUP_SLOTS).saturating_sub(self.vacant_count);
        let taken = self
            .groups
            .reserve(new_groups, account.bookkeeping(self.is_fixed), || account.take(layout));
        let memory =
            taken.ok_or_else(|| account.error(Cause::OutOfMemory { asked: layout.size() }))??;

        #[cfg(feature = "checks")]
        // SAFETY: it is fresh.
        unsafe {
            off_limits::close(memory, layout.size())
        };
        let rest_of_list = self.open;
        let mut previous = NONE;
        for first in (0..slots).step_by(GROUP_SLOTS) {
            let at = self.unused_group();
            let usable = u64::MAX >> GROUP_SLOTS.saturating_sub(slots - first);
            let group = &mut self.groups[at as usize];
            // SAFETY: `first` is less than `slots`, so this is within the block.
            group.first_slot = unsafe { memory.add(first * size) };
            (group.usable, group.free, group.next) = (usable, usable, rest_of_list);
            if previous == NONE {
                (group.block_slots, self.open) = (slots as u32, at);
            } else {
                let previous = &mut self.groups[previous as usize];
                (previous.next, previous.next_in_block) = (at, at);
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
        let next = self.groups[self.vacant as usize].next;
        core::mem::replace(&mut self.vacant, next)
    }

    /// The block holds no object, and the caller keeps its groups off the open list.
    fn release_block(&mut self, leader: u32) {
        let Group { first_slot, block_slots, .. } = self.groups[leader as usize];
        let mut at = leader;
        while let Some(group) = self.groups.get_mut(at as usize) {
            let following = group.next_in_block;
            self.capacity -= group.usable.count_ones() as usize;
            *group = Group { generations: group.generations, ..Group::UNUSED };
            if !group.generations.contains(&RETIRED) {
                group.next = core::mem::replace(&mut self.vacant, at);
                self.vacant_count += 1;
            }
            at = following;
        }
        // SAFETY: `add_block` took it with this layout, and no group leads to it any more.
        unsafe { self.give_back(first_slot, block_slots) };
    }

    /// # Safety
    /// `memory` is a block of this many slots that is not used again.
    unsafe fn give_back(&self, memory: NonNull<u8>, slots: u32) {
        let size = slots as usize * self.slot.size();
        // SAFETY: `add_block` checked this layout; the rest is passed on from the caller.
        unsafe {
            let layout = Layout::from_size_align_unchecked(size, self.slot.align());
            #[cfg(feature = "checks")]
            self.check_unwritten(memory, size);
            self.counts.account().give_back(memory, layout);
        }
    }

    pub(super) fn trim(&mut self) {
        let hot = core::mem::replace(&mut self.hot, NONE) as usize;
        if let Some(group) = self.groups.get_mut(hot / GROUP_SLOTS) {
            group.free |= 1 << (hot % GROUP_SLOTS);
        }
        for leader in usize::from(self.is_fixed)..self.groups.len() {
            let first = self.groups.get(leader).filter(|group| group.block_slots > 0);
            let next = |group: &&Group| self.groups.get(group.next_in_block as usize);
            if first.is_some()
                && core::iter::successors(first, next).all(|group| group.free == group.usable)
            {
                self.release_block(leader as u32);
            }
        }
        self.open = NONE;
        for (at, group) in
            self.groups.iter_mut().enumerate().rev().filter(|(_, group)| group.free != 0)
        {
            group.next = core::mem::replace(&mut self.open, at as u32);
        }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        for group in self.groups.iter().filter(|group| group.block_slots > 0) {
            // SAFETY: each block has one first group, and the pool is going.
            unsafe { self.give_back(group.first_slot, group.block_slots) };
        }
        // SAFETY: `add_block` reserved from this source.
        unsafe { self.groups.release(self.counts.account().bookkeeping(self.is_fixed)) };
    }
}
