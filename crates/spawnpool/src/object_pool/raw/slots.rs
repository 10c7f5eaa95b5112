//! Slots of bytes: which are occupied, and which is handed out next.
//!
//! The next slot is the one that was vacated last, from a short stack of *recent* slots, or else the lowest that is
//! vacant. The choice does not depend on how the slots are cut into blocks, and so not on the type's size or on limits.
//! A copy or a loaded save therefore goes on with the same handles on any machine.
//!
//! ```text
//! usable slots = live + detached + vacant
//! a vacant slot is on the stack of recent ones, or its group is open
//! ```
//!
//! A group of 64 slots is *open* while it is marked as one that may have a vacant slot. A *hole* is a slot that has no
//! memory and has not retired. An *overflow* is a slot whose memory is from the fallback.
//!
//! A recent slot is often filled again at once, so it keeps its bit in the live mask until somebody reads the masks.
//! Whoever does must first `settle` the stack, which clears those bits.
//!
//! A *detached* slot is kept for a handle while its object is elsewhere. It has the generation that follows the
//! handle's, so lookups need no further test to find nothing there.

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

/// The depth of the stack of recent slots. The depth decides which handles come next, and so is part of the saved
/// format.
const MAX_RECENT: usize = 16;

/// The untyped slots of one pool. The fields that a lookup and a walk read come first.
#[repr(C)]
pub(in crate::object_pool) struct Slots {
    pub(super) tables: Tables,
    /// No slot from this one on has memory.
    pub(super) backed_end: usize,
    pub(super) counts: Registered<Backed<ObjectCounts>>,
    pub(super) detached: usize,
    /// The length of `recent`: the stack of the slots that were vacated last, which are probably still in the cache.
    recent_len: usize,
    recent: [u32; MAX_RECENT],
    /// The address of each recent slot, or null, which leaves that slot to the slow path. Only a slot in the first
    /// segment can have its address here.
    recent_addresses: [*mut u8; MAX_RECENT],
    /// The lowest vacant slots, as far as they are in one stretch. An insert takes from these when no slot is recent.
    /// Any change that could make them stale calls `forget_next_up`.
    next_up: Stretch,
    next_up_group: *mut SlotGroup,
    /// Where the search for a vacant slot starts: the first slot of a group, below which no group is open.
    lowest_open: usize,
    /// The lowest slot that has no memory and has not retired.
    pub(super) first_hole: usize,
    /// The number of slots that have memory and have not retired.
    pub(super) usable: usize,
    pub(super) slot: Layout,
    pub(super) has_retired: bool,
    /// Whether any slot may be an overflow.
    pub(super) has_overflowed: bool,
    /// Whether the tables must be on the heap. Otherwise they are in the caller's buffer, if the pool has one.
    pub(super) has_tables_on_heap: bool,
    pub(super) rules: PoolRules,
}

/// A slot that is live or detached.
#[derive(Clone, Copy)]
pub(super) struct UsedSlot {
    pub(super) index: usize,
    /// The generation of the slot's handle.
    pub(super) generation: u32,
    pub(super) address: NonNull<u8>,
    /// Whether the slot is known to be in the pool's only segment, and not to be an overflow. `vacate` then has a fast
    /// path.
    pub(super) is_direct: bool,
}

impl UsedSlot {
    #[inline(always)]
    pub(super) fn handle<T>(self) -> Handle<T> {
        Handle::new(self.index as u32, self.generation)
    }
}

/// # Safety
/// The slot at `index` has memory, `origin` is the origin of its block, and `size` is the size of a slot.
#[inline(always)]
pub(super) unsafe fn address_from(origin: *mut u8, index: usize, size: usize) -> NonNull<u8> {
    // SAFETY: the address is that of a slot within a block, so it is not null.
    unsafe { known_non_null(origin.wrapping_add(index.wrapping_mul(size))) }
}

/// Like `NonNull::new_unchecked`, with a hint that spares the caller's `Option` a test for null.
///
/// # Safety
/// `address` is not null.
#[inline(always)]
unsafe fn known_non_null(address: *mut u8) -> NonNull<u8> {
    // SAFETY: the caller vouches that `address` is not null.
    unsafe {
        assert_unchecked(!address.is_null());
        NonNull::new_unchecked(address)
    }
}

/// A `size` parameter is always the size of a slot. The caller passes it because a typed pool has it as a constant.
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

    /// The number of slots that are live or detached.
    #[inline]
    pub(super) fn in_use(&self) -> usize {
        self.counts.allocs.low().wrapping_sub(self.counts.frees.low())
    }

    #[inline]
    pub(in crate::object_pool) fn len(&self) -> usize {
        self.in_use() - self.detached
    }

    /// The indices of the recent slots, oldest first.
    pub(in crate::object_pool) fn recent(&self) -> &[u32] {
        &self.recent[..self.recent_len]
    }

    #[cfg(feature = "serde")]
    pub(in crate::object_pool) fn rules(&self) -> PoolRules {
        self.rules
    }

    /// The slot's generation, which is 0 if the slot has never been used.
    #[inline]
    pub(in crate::object_pool) fn generation(&self, index: usize) -> u32 {
        // SAFETY: the segment covers the slot.
        self.tables.segment(index).map_or(0, |segment| unsafe { *segment.generation(index) })
    }

    /// The index after the highest slot that has ever been used.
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

    /// Occupies the slot at the top of the recent stack. The peak cannot rise, since the pool held at least this many
    /// objects just before the slot was vacated.
    ///
    /// # Safety
    /// `top` is the last position of the stack, and the slot there is in `segment` and at `address`.
    #[inline(always)]
    unsafe fn take_recent(
        &mut self,
        top: usize,
        segment: Segment,
        address: NonNull<u8>,
    ) -> UsedSlot {
        self.recent_len = top;
        // SAFETY: `top` is within the stack, and its slot is in `segment`. A recent slot is vacant.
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

    /// The slow path of `occupy`. Gives the slot's index, generation and address.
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
    /// The slot was vacant until now, and `stored` points to its generation.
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

    /// Refills `next_up`, adding a block if need be. No slot may be recent.
    #[inline(always)]
    fn find_next_up(&mut self) -> Result<()> {
        let index = self.next_in_order()?;
        // A stretch stays within one block, so it never crosses a hole. Above a hole, though, `next_up` gets only one
        // slot, since each insert must try again to give the hole memory.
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

    /// Empties `next_up`. This call must come with each change to the tables, and with each change to which slots are
    /// vacant and not recent, unless that change is an insert.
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

    /// Marks this slot's group as open, so that the search for a vacant slot looks there.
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

    /// Finds the slot at `index`, if its generation is `generation`. The caller passes only odd generations, so a slot
    /// that matches is live.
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
        // The call gets a copy of the tables. If it got the pool's own address, the compiler would make a loop of
        // lookups read the tables' fields again after each write to an object.
        let tables = self.tables;
        let address = find_anywhere(&tables, index, generation, size)?;
        Some(UsedSlot { index: index as usize, generation, address, is_direct: false })
    }

    /// # Safety
    /// A walk of these slots has given `slot`, which is still live.
    #[inline(always)]
    pub(super) unsafe fn walked(&self, slot: StretchSlot) -> UsedSlot {
        let is_direct = self.tables.direct(slot.index).is_some() && !self.has_overflowed;
        // SAFETY: a live slot has a generation and memory.
        let (generation, address) = unsafe { (*slot.generation, known_non_null(slot.address)) };
        UsedSlot { index: slot.index, generation, address, is_direct }
    }

    /// The slow path of `vacate`. The function is `extern "C"` so that callers know that it cannot unwind.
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
    /// The slot is in `segment`. `address` is null, or else it is the slot's address and `segment` is the first.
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

    /// Clears the bits of the recent slots in the live masks. Call this before reading any group through a shared
    /// reference to the slots, since another thread may be settling, and so writing to the groups.
    #[inline(always)]
    pub(in crate::object_pool) fn settle(&self) {
        #[inline(never)]
        fn settle_once(slots: &Slots) {
            let _held = slots.counts.settling.hold();
            // SAFETY: we hold the lock. Until `settled_recent` is published, each other thread waits for that lock
            // before it reads a group.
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

    /// Like `settle`, but takes no lock, since the slots are borrowed mutably.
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
    /// Each slot in the mask `slots` meets the contract of `vacate`.
    pub(super) unsafe fn vacate_in_group(&mut self, first: usize, mut slots: u64) {
        // SAFETY: the slots are live, and so in the tables, which do not grow meanwhile.
        unsafe {
            let segment = self.tables.covering(first);
            let group = segment.group(first);
            // Slots are vacated one by one while the checks or the recorder must see each, while the recent stack has
            // room, or while an overflow is left, whose block must be freed.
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

    /// Empties the recent stack. Its slots are then found in order, like any other vacant ones.
    pub(super) fn forget_recent(&mut self) {
        self.settle_mut();
        self.counts.settled_recent.set(0);
        self.forget_next_up();
        for top in 0..core::mem::take(&mut self.recent_len) {
            self.open(self.recent[top] as usize);
        }
    }

    /// Pushes a slot on the recent stack, which must be settled. Returns false, having done nothing, if the slot is not
    /// vacant, if it is recent already, or if the stack is full.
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

/// The slow path of `Slots::find`. The function is `extern "C"` so that callers know that it cannot unwind.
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

/// Adds one to the generation of each slot in the mask `slots`, which has `count` bits set. A result of false means
/// that none of them has retired, and true that one may have.
#[inline(always)]
fn raise_generations(generations: &mut Generations, slots: u64, count: u32) -> bool {
    /// Up to this many slots, raising them one by one is faster than a pass over all 64.
    const FEW: u32 = 12;
    let mut bits = 0;
    if count <= FEW {
        for slot in set_bits(slots) {
            generations[slot] += 1;
            bits |= generations[slot];
        }
    } else {
        // The compiler can vectorise the loop in this form.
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
