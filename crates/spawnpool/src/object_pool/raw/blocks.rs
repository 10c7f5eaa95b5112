//! Gives memory to runs of slots, and takes it away again.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use super::slots::Slots;
use super::tables::{Addresses, GROUP_SLOTS, Generations, MAX_SLOTS, RETIRED, occupied};
use crate::backing::Source;
use crate::checks::poison;
use crate::error::{Cause, Error, Result};
use crate::object_pool::span::SlotRange;
use crate::raw::set_bits;
use crate::sys::invariant;

const FIRST_BLOCK_BYTES: usize = 256;
const MAX_BLOCK_BYTES: usize = 64 * 1024;

/// Each group that has some of these slots, and its mask of them.
fn masks(slots: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (slots.start / GROUP_SLOTS..slots.end.div_ceil(GROUP_SLOTS)).map(move |at| {
        let first = at * GROUP_SLOTS;
        let (low, above) =
            (slots.start.saturating_sub(first), (first + GROUP_SLOTS).saturating_sub(slots.end));
        (at, u64::MAX << low & u64::MAX >> above)
    })
}

pub(super) fn retired(generations: &Generations, has_any: bool) -> u64 {
    let slots = (0..GROUP_SLOTS).take_while(|_| has_any);
    slots.fold(0, |mask, slot| mask | u64::from(generations[slot] == RETIRED) << slot)
}

impl Slots {
    fn metadata_source(&self) -> &Source {
        self.counts.account.metadata_source(self.was_fixed)
    }

    /// The most slots that a block has, unless more were reserved: whole groups, if one fits.
    pub(in crate::object_pool) fn most_in_a_block(&self) -> usize {
        match MAX_BLOCK_BYTES / self.slot.size().max(1) {
            few @ ..GROUP_SLOTS => few.max(1),
            many => many / GROUP_SLOTS * GROUP_SLOTS,
        }
    }

    pub(in crate::object_pool) fn capacity(&self) -> usize {
        if !self.rules.policy.grows || self.first_hole >= self.backed_end {
            return self.usable;
        }
        // It fills a hole that a trim has left before it uses the free slots above that.
        let free =
            |(at, mask): (usize, u64)| (self.tables.groups()[at].free & mask).count_ones() as usize;
        self.usable - masks(self.first_hole..self.backed_end).map(free).sum::<usize>()
    }

    /// Makes sure of a free bit, and in a growing pool that it is the lowest vacant slot's.
    #[cold]
    pub(super) fn back_next_slot(&mut self) -> Result<()> {
        let (size, policy) = (self.slot.size(), self.rules.policy);
        let result = if policy.grows {
            let wanted = self.usable.max(FIRST_BLOCK_BYTES / size.max(1)).next_power_of_two();
            let mut slots = self.hole(self.first_hole, wanted.min(self.most_in_a_block()));
            if slots.len() >= GROUP_SLOTS {
                // A group that is all in one block needs no table of addresses.
                slots.end -= slots.end % GROUP_SLOTS;
            }
            let growth = self.counts.account.growth(size, 1, slots.len());
            growth.attempt(|len| {
                self.add_block(SlotRange { first: slots.start, len, is_overflow: false })
            })
        } else if self.has_free_bit() {
            Ok(())
        } else if policy.falls_back {
            let overflow = SlotRange { first: self.first_hole, len: 1, is_overflow: true };
            self.add_block(overflow).map(|()| self.counts.overflows.increment())
        } else {
            Err(self.counts.account.error(Cause::Full { chunk_size: size, capacity: self.usable }))
        };
        // A higher slot is better than a refusal.
        result.or_else(|error| self.has_free_bit().then_some(()).ok_or_else(|| self.refuse(error)))
    }

    pub(super) fn refuse(&self, error: Error) -> Error {
        self.counts.account.refuse(error)
    }

    /// Up to `most` slots from `first` on, as far as none has memory.
    fn hole(&self, first: usize, most: usize) -> Range<usize> {
        let end = first.saturating_add(most);
        let next_backed =
            (first < self.backed_end).then(|| self.tables.find_from(first, |group| group.backed));
        first..next_backed.flatten().map_or(end, |backed| backed.min(end))
    }

    /// The first slot from this one on that has no memory and has not retired.
    pub(super) fn next_hole(&self, mut from: usize) -> usize {
        let generations = self.tables.generations();
        loop {
            match self.tables.find_from(from, |group| !group.backed) {
                Some(hole) if generations[hole] == RETIRED => from = hole + 1,
                hole => return hole.unwrap_or(generations.len()),
            }
        }
    }

    pub(super) fn reserve(&mut self, count: usize) -> Result<()> {
        while let missing @ 1.. = count.saturating_sub(self.capacity() - self.len()) {
            let span = SlotRange::block(self.hole(self.first_hole, missing));
            self.add_block(span).map_err(|error| self.refuse(error))?;
        }
        Ok(())
    }

    /// Gives memory to those of the span's slots that have none. It counts no refusal.
    pub(super) fn back(&mut self, span: SlotRange) -> Result<()> {
        let mut from = self.first_hole.max(span.first);
        while from < span.end() {
            let first = self.next_hole(from).max(from);
            let hole = self.hole(first, span.end().saturating_sub(first));
            if !hole.is_empty() {
                self.add_block(SlotRange { first, len: hole.len(), ..span })?;
            }
            from = hole.end;
        }
        Ok(())
    }

    pub(super) fn extend_tables(&mut self, slots: usize, may_double: bool) -> Result<()> {
        let account = &self.counts.account;
        // SAFETY: the metadata's source never changes.
        let extended = unsafe {
            self.tables.extend_to(slots, may_double, account.metadata_source(self.was_fixed))
        };
        extended.ok_or_else(|| {
            account.error(Cause::OutOfMemory { asked: slots.saturating_mul(size_of::<u32>()) })
        })
    }

    /// None of the slots may have memory yet.
    pub(super) fn add_block(&mut self, span: SlotRange) -> Result<()> {
        assert!(
            span.len > 0
                && self.hole(span.first, span.len).end >= span.first.saturating_add(span.len)
        );
        let (account, size) = (&self.counts.account, self.slot.size());
        let layout = account.array(span.len, size, self.slot.align())?;
        account.check(layout.size())?;
        if span.len > MAX_SLOTS - span.first.min(MAX_SLOTS) {
            return Err(account.error(Cause::OutOfMemory { asked: layout.size() }));
        }
        let memory = account.alloc(layout, layout.size())?;
        let prepared = self.extend_tables(span.end(), true).and_then(|()| {
            [span.first, span.end() - 1]
                .into_iter()
                .try_for_each(|index| self.make_way(index / GROUP_SLOTS, span))
        });
        // SAFETY: the memory was just allocated with this layout, and the slots had none.
        unsafe {
            prepared.inspect_err(|_| self.counts.account.free(memory, layout, layout.size()))?;
            poison::poison(memory, layout.size());
            for (at, mask) in masks(span.first..span.end()) {
                let usable =
                    mask & !retired(&self.tables.generations_by_group()[at], self.has_retired);
                let group = &mut self.tables.parts().0[at];
                let base = memory.as_ptr().wrapping_sub(span.first.wrapping_mul(size));
                let base = base.wrapping_add((at * GROUP_SLOTS).wrapping_mul(size));
                match group.addresses {
                    Some(mut addresses) => set_bits(mask)
                        .for_each(|slot| addresses.as_mut()[slot] = base.wrapping_add(slot * size)),
                    None => group.base = base,
                }
                group.backed |= mask;
                group.overflows |= if span.is_overflow { mask } else { 0 };
                self.usable += usable.count_ones() as usize;
                self.set_free_bits(at, usable);
            }
        }
        self.tables.parts().0[span.first / GROUP_SLOTS].starts |= 1 << (span.first % GROUP_SLOTS);
        if span.first == 0 && !span.is_overflow {
            self.first_block = (memory.as_ptr(), span.len);
        }
        self.backed_end = self.backed_end.max(span.end());
        self.first_hole = self.next_hole(self.first_hole);
        Ok(())
    }

    /// Gives a group a table of addresses, if it needs one to take its part of the span.
    fn make_way(&mut self, at: usize, span: SlotRange) -> Result<()> {
        let (group, size) = (&self.tables.groups()[at], self.slot.size());
        if group.addresses.is_some() || (group.backed == 0 && !span.is_overflow) {
            return Ok(());
        }
        let no_memory =
            || self.counts.account.error(Cause::OutOfMemory { asked: size_of::<Addresses>() });
        let addresses =
            self.metadata_source().alloc(Layout::new::<Addresses>()).ok_or_else(no_memory)?.cast();
        let address = |slot: usize| group.base.wrapping_add(slot.wrapping_mul(size));
        // SAFETY: the memory is fresh, and has this layout.
        unsafe { addresses.write(core::array::from_fn::<_, GROUP_SLOTS, _>(address)) };
        self.tables.parts().0[at].addresses = Some(addresses);
        Ok(())
    }

    /// The first block that starts at this slot or later.
    fn block_from(&self, from: usize) -> Option<SlotRange> {
        let first = (from < self.backed_end)
            .then(|| self.tables.find_from(from, |group| group.starts))??;
        let end = self.tables.find_from(first + 1, |group| group.starts | !group.backed);
        let is_overflow =
            self.tables.groups()[first / GROUP_SLOTS].overflows >> (first % GROUP_SLOTS) & 1 == 1;
        Some(SlotRange {
            first,
            len: end.unwrap_or(self.tables.generations().len()) - first,
            is_overflow,
        })
    }

    pub(in crate::object_pool) fn blocks(&self) -> impl Iterator<Item = SlotRange> + Clone {
        core::iter::successors(self.block_from(0), |span| self.block_from(span.end()))
    }

    /// Takes a slot out of use: one that has retired, or an overflow.
    ///
    /// # Safety
    /// It has just been vacated, and is neither recent nor free.
    #[cold]
    pub(super) unsafe fn withdraw(&mut self, index: usize) {
        if self.tables.generations()[index] == RETIRED {
            (self.has_retired, self.usable) = (true, self.usable - 1);
        }
        if self.tables.groups()[index / GROUP_SLOTS].overflows >> (index % GROUP_SLOTS) & 1 == 1 {
            // SAFETY: an overflow is a block of its own.
            unsafe { self.free_block(SlotRange { first: index, len: 1, is_overflow: true }) };
        }
    }

    /// If any slot was free, `relist` must follow.
    ///
    /// # Safety
    /// It is a block, and none of its slots is occupied or recent.
    unsafe fn free_block(&mut self, span: SlotRange) {
        let size = self.slot.size();
        let memory =
            self.tables.groups()[span.first / GROUP_SLOTS].address(span.first % GROUP_SLOTS, size);
        for (at, mask) in masks(span.first..span.end()) {
            let usable = mask & !retired(&self.tables.generations_by_group()[at], self.has_retired);
            self.usable -= usable.count_ones() as usize;
            let group = &mut self.tables.parts().0[at];
            for bits in
                [&mut group.free, &mut group.backed, &mut group.starts, &mut group.overflows]
            {
                *bits &= !mask;
            }
            if group.backed == 0 {
                self.free_addresses(at);
            }
        }
        if span.first == 0 {
            self.first_block.1 = 0;
        }
        self.first_hole = self.first_hole.min(self.next_hole(span.first));
        // SAFETY: `add_block` allocated it with this layout. Its slots are vacant, and so poisoned.
        unsafe {
            let (memory, bytes) = (NonNull::new_unchecked(memory), span.len * size);
            poison::check_unwritten(memory, bytes, &self.counts.account);
            self.counts.account.free(
                memory,
                Layout::from_size_align_unchecked(bytes, self.slot.align()),
                bytes,
            );
        }
    }

    fn free_addresses(&mut self, at: usize) {
        invariant!(
            self.tables.groups()[at].backed == 0,
            "a group keeps its addresses while it has memory"
        );
        if let Some(addresses) = self.tables.parts().0[at].addresses.take() {
            // SAFETY: `make_way` allocated the table from this source.
            unsafe { self.metadata_source().free(addresses.cast(), Layout::new::<Addresses>()) };
        }
    }

    /// Frees each block that has no object and `is_unwanted`.
    pub(super) fn free_empty_blocks(&mut self, is_unwanted: impl Fn(SlotRange) -> bool) {
        self.forget_recent();
        let (mut next, mut end) = (self.block_from(0), 0);
        while let Some(span) = next {
            let generations = self.tables.generations_by_group();
            let is_empty = || {
                masks(span.first..span.end())
                    .all(|(at, mask)| occupied(&generations[at], mask) == 0)
            };
            if is_unwanted(span) && is_empty() {
                // SAFETY: it is an empty block, and no slot is recent.
                unsafe { self.free_block(span) };
            } else {
                end = span.end();
            }
            next = self.block_from(span.end());
        }
        self.backed_end = end;
        self.relist();
        let free_bits = || {
            self.tables.groups().iter().map(|group| group.free.count_ones() as usize).sum::<usize>()
        };
        invariant!(self.usable == self.len() + free_bits(), "usable slots = len + free bits");
    }

    pub(super) fn trim(&mut self) {
        let is_fixed = self.rules.is_fixed;
        self.free_empty_blocks(|span| span.first > 0 || !is_fixed);
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.free_empty_blocks(|_| true);
        // A refused block can leave a group with addresses and no memory.
        (0..self.tables.len()).for_each(|at| self.free_addresses(at));
        // SAFETY: the metadata's source never changes.
        unsafe { self.tables.free(self.counts.account.metadata_source(self.was_fixed)) };
    }
}
