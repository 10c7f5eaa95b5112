//! Slots of bytes: which are occupied, and which is handed out next.
//!
//! That is the one vacated last, from a short stack, or else the lowest that is vacant. The choice
//! does not depend on how the slots are cut into blocks, and so not on the type's size or on limits.
//! A copy or a loaded save therefore goes on with the same handles on any machine.
//!
//! ```text
//! usable slots = live + detached + vacant
//! a vacant slot is on the stack of recent ones, or its group is open
//! ```
//!
//! A recent slot is often filled again at once, so it keeps its bit in the live mask until somebody reads the masks.
//! Whoever does must first `settle` the stack.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::hint::assert_unchecked;
use core::ptr::{NonNull, null_mut};

use super::tables::{
    GROUP_SLOTS, Generations, RETIRED, Segment, SlotGroup, Tables, bit_of, group_start,
};
use super::walk::{Stretch, StretchSlot, Walk};
use crate::backing::{Backed, Config, register};
use crate::budget::Registered;
use crate::checks::{self, poison};
use crate::error::Result;
use crate::object_pool::counts::ObjectCounts;
use crate::object_pool::handle::Handle;
use crate::object_pool::span::PoolRules;
use crate::raw::set_bits;
use crate::stats::Stats;
use crate::sys::unlikely;

/// It decides which handles come next, and so is part of the saved format.
const MAX_RECENT: usize = 16;

/// What a lookup and a walk read comes first.
#[repr(C)]
pub(in crate::object_pool) struct Slots {
    pub(super) tables: Tables,
    /// No slot from this one on has memory.
    pub(super) backed_end: usize,
    pub(super) counts: Registered<Backed<ObjectCounts>>,
    pub(super) detached: usize,
    /// The slots that were vacated last, which are probably still in the cache.
    recent_len: usize,
    recent: [u32; MAX_RECENT],
    /// Each is null unless its slot is in the first segment. Null leaves the slot to the slow path.
    recent_addresses: [*mut u8; MAX_RECENT],
    /// What an insert takes once no slot is recent: the lowest vacant slots, as far as they are one stretch. Whatever
    /// could make that wrong empties it.
    next_up: Stretch,
    next_up_group: *mut SlotGroup,
    /// The first slot of a group, below which none is open.
    lowest_open: usize,
    /// The lowest slot that has no memory and has not retired.
    pub(super) first_hole: usize,
    /// The slots that have memory and have not retired.
    pub(super) usable: usize,
    pub(super) slot: Layout,
    pub(super) has_retired: bool,
    /// Unless it is set, no slot is an overflow.
    pub(super) has_overflowed: bool,
    /// If not, they are in the caller's buffer, should there be one.
    pub(super) has_tables_on_heap: bool,
    pub(super) rules: PoolRules,
}

/// A slot that is live or detached.
#[derive(Clone, Copy)]
pub(super) struct UsedSlot {
    pub(super) index: usize,
    /// That of its handle.
    pub(super) generation: u32,
    pub(super) address: NonNull<u8>,
    /// It is in the only segment, and is no overflow.
    pub(super) is_direct: bool,
}

impl UsedSlot {
    #[inline(always)]
    pub(super) fn handle<T>(self) -> Handle<T> {
        Handle::new(self.index as u32, self.generation)
    }
}

/// # Safety
/// The slot has memory, which has this origin, and `size` is its own.
#[inline(always)]
pub(super) unsafe fn address_from(origin: *mut u8, index: usize, size: usize) -> NonNull<u8> {
    // SAFETY: it is within a block.
    unsafe { known_non_null(origin.wrapping_add(index.wrapping_mul(size))) }
}

/// The hint spares the caller's `Option` a test.
///
/// # Safety
/// It is not null.
#[inline(always)]
unsafe fn known_non_null(address: *mut u8) -> NonNull<u8> {
    // SAFETY: the caller vouches for it.
    unsafe {
        assert_unchecked(!address.is_null());
        NonNull::new_unchecked(address)
    }
}

/// Where a method takes a `size`, that is the slots' own, which its caller has as a constant.
impl Slots {
    pub(super) fn new(slot: Layout, is_fixed: bool, config: Config) -> Result<Self> {
        let rules = PoolRules { policy: config.policy, is_fixed };
        let counts = register(config, || Some(ObjectCounts::new(slot)))?;
        Ok(Self {
            tables: Tables::new(),
            counts,
            detached: 0,
            recent_len: 0,
            recent: [0; _],
            recent_addresses: [null_mut(); _],
            next_up: Stretch::EMPTY,
            next_up_group: null_mut(),
            lowest_open: 0,
            first_hole: 0,
            backed_end: 0,
            usable: 0,
            has_retired: false,
            has_overflowed: false,
            slot,
            rules,
            has_tables_on_heap: is_fixed,
        })
    }

    /// The live slots and the detached ones.
    #[inline]
    pub(super) fn in_use(&self) -> usize {
        self.counts.allocs.low().wrapping_sub(self.counts.frees.low())
    }

    #[inline]
    pub(in crate::object_pool) fn len(&self) -> usize {
        self.in_use() - self.detached
    }

    /// Oldest first.
    pub(in crate::object_pool) fn recent(&self) -> &[u32] {
        &self.recent[..self.recent_len]
    }

    #[cfg(feature = "serde")]
    pub(in crate::object_pool) fn rules(&self) -> PoolRules {
        self.rules
    }

    /// 0 for a slot that has never been used.
    #[inline]
    pub(in crate::object_pool) fn generation(&self, index: usize) -> u32 {
        // SAFETY: the segment covers the slot.
        self.tables.segment(index).map_or(0, |segment| unsafe { *segment.generation(index) })
    }

    /// No slot from this one on has ever been used.
    #[cfg(feature = "serde")]
    pub(in crate::object_pool) fn used_end(&self) -> usize {
        (0..self.tables.slots())
            .rfind(|&index| self.generation(index) > 0)
            .map_or(0, |last| last + 1)
    }

    #[inline(always)]
    pub(super) fn walk(&self) -> Walk {
        self.settle();
        // The tables cover whole groups, so this does not overflow.
        Walk::new(0..self.backed_end.wrapping_add(GROUP_SLOTS - 1) / GROUP_SLOTS * GROUP_SLOTS)
    }

    /// A config for another pool like this one.
    pub(in crate::object_pool) fn config(&self) -> Config {
        self.counts.account.config()
    }

    /// Occupies a vacant slot. The caller fills, detaches or vacates it before anyone else looks.
    #[inline(always)]
    pub(super) fn occupy(&mut self, size: usize) -> Result<UsedSlot> {
        if let Some(slot) = self.occupy_at_once(size) {
            return Ok(slot);
        }
        unlikely();
        // Split and rebuilt, so that the fast path's result stays in registers.
        let (index, generation, address) = self.occupy_anywhere()?;
        // SAFETY: a live slot's generation is odd.
        unsafe { assert_unchecked(generation % 2 == 1) };
        Ok(UsedSlot { index, generation, address, is_direct: false })
    }

    /// The fast paths, which do nothing unless the next slot needs no search.
    #[inline(always)]
    fn occupy_at_once(&mut self, size: usize) -> Option<UsedSlot> {
        if checks::ARE_ON {
            return None;
        }
        let Some(top) = self.recent_len.checked_sub(1) else { return self.take_next_up(size) };
        // SAFETY: the stack is never longer than its arrays. A slot that has an address there is in the first segment.
        unsafe {
            let address = NonNull::new(*self.recent_addresses.get_unchecked(top))?;
            Some(self.take_recent(top, self.tables.first_segment(), address))
        }
    }

    /// There is no new peak: there was one more object just before this slot was vacated.
    ///
    /// # Safety
    /// It is the top of the stack, and its slot is in this segment and at this address.
    #[inline(always)]
    unsafe fn take_recent(
        &mut self,
        top: usize,
        segment: Segment,
        address: NonNull<u8>,
    ) -> UsedSlot {
        self.recent_len = top;
        // SAFETY: a recent slot is vacant.
        unsafe {
            let index = *self.recent.get_unchecked(top) as usize;
            if (top as u32) < self.counts.settled_recent.get() {
                self.counts.settled_recent.set(top as u32);
                (*segment.group(index)).live |= bit_of(index);
            }
            self.begin_generation(index, segment.generation(index), address)
        }
    }

    #[inline(always)]
    fn take_next_up(&mut self, size: usize) -> Option<UsedSlot> {
        let vacant = Some(self.next_up.slots).filter(|&vacant| vacant != 0)?;
        let slot = self.next_up.slot(vacant.trailing_zeros() as usize, size);
        self.next_up.slots = vacant & (vacant - 1);
        self.counts.peak.raise_to(self.in_use() + 1);
        // SAFETY: the slot is vacant, and the tables have not moved since the stretch was made.
        unsafe {
            (*self.next_up_group).live |= vacant ^ self.next_up.slots;
            Some(self.begin_generation(slot.index, slot.generation, known_non_null(slot.address)))
        }
    }

    /// Gives the index, the generation and the address.
    #[inline(never)]
    fn occupy_anywhere(&mut self) -> Result<(usize, u32, NonNull<u8>)> {
        let (account, size) = (&self.counts.account, self.slot.size());
        account.count_down().map_err(|error| account.refuse(error))?;
        let slot = if let Some(&index) = self.recent().last() {
            let index = index as usize;
            // SAFETY: the slot is vacant, so it is in the tables and has memory.
            unsafe {
                let segment = self.tables.covering(index);
                let address = address_from(segment.origin(index), index, size);
                self.take_recent(self.recent_len - 1, segment, address)
            }
        } else {
            self.find_next_up()?;
            self.take_next_up(size).expect("a slot has just been found")
        };
        // SAFETY: a vacant slot's memory has been poisoned since its last object.
        unsafe { poison::check_unwritten(slot.address, size, &self.counts.account) };
        poison::unpoison(slot.address, size);
        Ok((slot.index, slot.generation, slot.address))
    }

    /// # Safety
    /// The slot was vacant until now, and this is its generation.
    #[inline(always)]
    unsafe fn begin_generation(
        &mut self,
        index: usize,
        stored: *mut u32,
        address: NonNull<u8>,
    ) -> UsedSlot {
        // SAFETY: a vacant slot's generation is even.
        let generation = unsafe {
            *stored += 1;
            assert_unchecked(*stored % 2 == 1);
            *stored
        };
        self.counts.count_alloc(address.as_ptr());
        UsedSlot { index, generation, address, is_direct: false }
    }

    /// No slot is recent.
    #[inline(always)]
    fn find_next_up(&mut self) -> Result<()> {
        let index = self.next_in_order()?;
        // A block ends at a hole. But past one, each insert must try again to fill it.
        let is_past_hole = index > self.first_hole && self.rules.policy.grows;
        let slots = if is_past_hole { bit_of(index) } else { self.tables.group(index).vacant() };
        // SAFETY: vacant slots are in the tables, and have memory.
        unsafe {
            let segment = self.tables.covering(index);
            self.next_up_group = segment.group(index);
            self.next_up =
                segment.stretch_among(group_start(index), slots, true, self.slot.size()).0;
        }
        Ok(())
    }

    /// Must come with each change in the tables, or in which slots are vacant and not recent, but for an insert.
    #[inline(always)]
    pub(super) fn forget_next_up(&mut self) {
        self.next_up.slots = 0;
    }

    /// The slot to take when none is recent.
    #[inline(always)]
    fn next_in_order(&mut self) -> Result<usize> {
        match self.lowest_vacant() {
            Some(index) if index < self.first_hole || !self.rules.policy.grows => Ok(index),
            higher => match self.back_first_hole() {
                Ok(()) => Ok(self.lowest_vacant().expect("a slot has just got memory")),
                // A higher slot is better than a refusal.
                Err(error) => higher.ok_or_else(|| self.refuse(error)),
            },
        }
    }

    #[inline]
    fn lowest_vacant(&mut self) -> Option<usize> {
        let lowest = self.tables.lowest_vacant(self.lowest_open);
        self.lowest_open = lowest.map_or(self.tables.slots(), group_start);
        lowest
    }

    /// Opens this slot's group.
    ///
    /// # Safety
    /// The slot is in this segment.
    #[inline(always)]
    unsafe fn open_in(&mut self, segment: Segment, index: usize) {
        self.forget_next_up();
        // SAFETY: the segment has the word.
        let word = unsafe { &mut *segment.open_word(index) };
        if *word & bit_of(index / GROUP_SLOTS) == 0 {
            *word |= bit_of(index / GROUP_SLOTS);
            self.lowest_open = self.lowest_open.min(group_start(index));
        }
    }

    pub(super) fn open(&mut self, index: usize) {
        let segment = self.tables.segment(index).expect("the tables cover the slot");
        // SAFETY: the segment covers the slot.
        unsafe { self.open_in(segment, index) };
    }

    /// The slot, if it is in this generation, which is odd.
    #[inline(always)]
    pub(super) fn find(&self, index: u32, generation: u32, size: usize) -> Option<UsedSlot> {
        if let Some(segment) = self.tables.direct(index as usize) {
            // SAFETY: the segment covers the slot. With an odd generation it is live, and so has memory.
            unsafe {
                if *segment.generation(index as usize) != generation {
                    unlikely();
                    return None;
                }
                let origin = *segment.piece_origin(index as usize);
                if !origin.is_null() {
                    let address = address_from(origin, index as usize, size);
                    return Some(UsedSlot {
                        index: index as usize,
                        generation,
                        address,
                        is_direct: true,
                    });
                }
            }
        }
        unlikely();
        // A copy, since if a call got the pool's own address, a loop of lookups would have to read the tables' words
        // again after each write to an object.
        let tables = self.tables;
        let address = find_anywhere(&tables, index, generation, size)?;
        Some(UsedSlot { index: index as usize, generation, address, is_direct: false })
    }

    /// # Safety
    /// A walk of these slots has given it, and it is still live.
    #[inline(always)]
    pub(super) unsafe fn walked(&self, slot: StretchSlot) -> UsedSlot {
        let is_direct = self.tables.direct(slot.index).is_some() && !self.has_overflowed;
        // SAFETY: a live slot has a generation and memory.
        let (generation, address) = unsafe { (*slot.generation, known_non_null(slot.address)) };
        UsedSlot { index: slot.index, generation, address, is_direct }
    }

    /// It is `extern "C"` so that callers know that it cannot unwind.
    ///
    /// # Safety
    /// As for `vacate`.
    #[inline(never)]
    unsafe extern "C" fn vacate_anywhere(&mut self, index: usize) {
        // SAFETY: a live slot is in the tables, and has memory, which the caller has given up.
        unsafe {
            let (segment, size) = (self.tables.covering(index), self.slot.size());
            let address = address_from(segment.origin(index), index, size);
            let generation = *segment.generation(index) + 1;
            poison::poison(address, size);
            *segment.generation(index) = generation;
            if generation == RETIRED || (*segment.group(index)).overflows & bit_of(index) != 0 {
                (*segment.group(index)).live &= !bit_of(index);
                self.withdraw(index);
            } else {
                let in_first = self.tables.direct(index).map(|_| address.as_ptr());
                self.offer(segment, index, in_first.unwrap_or_default());
            }
            self.counts.count_free(address.as_ptr());
        }
    }

    /// # Safety
    /// The slot is still live, the tables have not grown since it was found, and its memory is not used again.
    #[inline(always)]
    pub(super) unsafe fn vacate(&mut self, slot: UsedSlot) {
        let (index, generation) = (slot.index, slot.generation + 1);
        // SAFETY: a direct slot is in the only segment. The caller has given up its memory.
        unsafe {
            if checks::ARE_ON || !slot.is_direct || generation == RETIRED {
                unlikely();
                return self.vacate_anywhere(index);
            }
            let segment = self.tables.first_segment();
            *segment.generation(index) = generation;
            self.offer(segment, index, slot.address.as_ptr());
        }
        self.counts.count_free(slot.address.as_ptr());
    }

    /// Lets an insert find a slot that has just been vacated.
    ///
    /// # Safety
    /// The slot is in this segment. `address` is null, or is its own and the segment is the first.
    #[inline(always)]
    unsafe fn offer(&mut self, segment: Segment, index: usize, address: *mut u8) {
        if let top @ ..MAX_RECENT = self.recent_len {
            (self.recent[top], self.recent_addresses[top]) = (index as u32, address);
            self.recent_len = top + 1;
        } else {
            // SAFETY: the slot is in this segment.
            unsafe {
                (*segment.group(index)).live &= !bit_of(index);
                self.open_in(segment, index);
            }
        }
    }

    /// Makes the live masks true. It must come before anything reads a group through a shared reference to the
    /// slots, since another thread that has one may be doing this.
    #[inline(always)]
    pub(in crate::object_pool) fn settle(&self) {
        #[inline(never)]
        fn settle_once(slots: &Slots) {
            let _held = slots.counts.settling.hold();
            // SAFETY: until the count is published, each other thread waits for the lock before it reads a group.
            unsafe { slots.clear_recent_bits() };
        }
        if !self.is_settled() {
            settle_once(self);
        }
    }

    #[inline(always)]
    pub(super) fn is_settled(&self) -> bool {
        self.recent_len == 0 || self.counts.settled_recent.observe() as usize == self.recent_len
    }

    /// The same with no lock.
    #[inline(always)]
    pub(super) fn settle_mut(&mut self) {
        if self.recent_len != 0 && self.counts.settled_recent.get() as usize != self.recent_len {
            // SAFETY: nobody else has the slots.
            unsafe { self.clear_recent_bits() };
        }
    }

    /// # Safety
    /// Unless the stack is settled already, nobody else uses a group meanwhile.
    #[inline(never)]
    unsafe fn clear_recent_bits(&self) {
        let settled = &self.counts.settled_recent;
        for index in self.recent()[settled.get() as usize..].iter().map(|&index| index as usize) {
            // SAFETY: a recent slot is in the tables.
            unsafe { (*self.tables.covering(index).group(index)).live &= !bit_of(index) };
        }
        settled.set(self.recent_len as u32);
    }

    /// Has the effect of `vacate` on these slots of the group that starts at `first`, from the lowest up.
    ///
    /// # Safety
    /// As for `vacate`, for each.
    pub(super) unsafe fn vacate_in_group(&mut self, first: usize, mut slots: u64) {
        // SAFETY: the slots are live, and so in the tables, which do not grow meanwhile.
        unsafe {
            let segment = self.tables.covering(first);
            let group = segment.group(first);
            // The checks and the recorder must see each, and the recent ones and overflows have more to do.
            while slots != 0
                && (checks::ARE_ON
                    || self.recent_len < MAX_RECENT
                    || self.counts.account.is_recorded()
                    || (*group).overflows & slots != 0)
            {
                self.vacate_anywhere(first + slots.trailing_zeros() as usize);
                slots &= slots - 1;
            }
            if slots == 0 {
                return;
            }
            let count = slots.count_ones();
            let retires = raise_generations(self.tables.generations_mut(first), slots, count);
            (*group).live &= !slots;
            self.open_in(segment, first);
            for index in set_bits(if retires { slots } else { 0 }).map(|slot| first + slot) {
                self.withdraw(index);
            }
            self.counts.frees.add(count.into());
        }
        self.counts.account.dirty.mark();
    }

    /// # Safety
    /// No live slot's memory is used again.
    pub(super) unsafe fn vacate_live(&mut self) {
        self.settle_mut();
        for first in self.tables.group_starts().take(self.backed_end.div_ceil(GROUP_SLOTS)) {
            if let live @ 1.. = self.tables.group(first).live {
                // SAFETY: the caller has given up every slot.
                unsafe { self.vacate_in_group(first, live) };
            }
        }
    }

    /// Leaves the recent slots to be found in order, like any other vacant ones.
    pub(super) fn forget_recent(&mut self) {
        self.settle_mut();
        self.counts.settled_recent.set(0);
        self.forget_next_up();
        for top in 0..core::mem::take(&mut self.recent_len) {
            self.open(self.recent[top] as usize);
        }
    }

    /// Makes a slot the most recent. Returns false, having done nothing, unless it is vacant and not yet recent,
    /// and there is space. The stack is settled.
    pub(super) fn make_recent(&mut self, index: u32) -> bool {
        let at = index as usize;
        let is_vacant =
            at < self.tables.slots() && self.tables.group(at).vacant() & bit_of(at) != 0;
        let fits = is_vacant && self.recent_len < MAX_RECENT && !self.recent().contains(&index);
        if fits {
            (self.recent[self.recent_len], self.recent_addresses[self.recent_len]) =
                (index, null_mut());
            self.recent_len += 1;
            self.counts.settled_recent.set(self.recent_len as u32);
        }
        fits
    }

    pub(in crate::object_pool) fn stats(&self) -> Stats {
        self.counts.stats()
    }
}

/// It is `extern "C"` so that callers know that it cannot unwind.
#[inline(never)]
extern "C" fn find_anywhere(
    tables: &Tables,
    index: u32,
    generation: u32,
    size: usize,
) -> Option<NonNull<u8>> {
    let (index, segment) = (index as usize, tables.segment(index as usize)?);
    // SAFETY: the segment covers the slot. With an odd generation it is live, and so has memory.
    unsafe {
        let is_live = *segment.generation(index) == generation;
        is_live.then(|| address_from(segment.origin(index), index, size))
    }
}

/// Raises those of these `count` slots by one. Returns false only if none of them has retired.
#[inline(always)]
fn raise_generations(generations: &mut Generations, slots: u64, count: u32) -> bool {
    /// Up to this many, one by one is faster than all 64 at once.
    const FEW: u32 = 12;
    let mut bits = 0;
    if count <= FEW {
        for slot in set_bits(slots) {
            generations[slot] += 1;
            bits |= generations[slot];
        }
    } else {
        // In this form the compiler takes several at once.
        for (half, slots) in
            generations.as_chunks_mut::<32>().0.iter_mut().zip([slots as u32, (slots >> 32) as u32])
        {
            for (slot, generation) in half.iter_mut().enumerate() {
                *generation += u32::from(slots & 1 << slot != 0);
                bits |= *generation;
            }
        }
    }
    bits & RETIRED == RETIRED
}
