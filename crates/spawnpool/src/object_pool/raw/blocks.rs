//! Gives memory to runs of slots, and takes it away again.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::{NonNull, null_mut};

use super::slots::Slots;
use super::tables::{
    GROUP_PIECES, GROUP_SLOTS, MAX_SLOTS, PIECE_SLOTS, RETIRED, SlotOrigins, bit_of,
};
use crate::backing::Source;
use crate::checks::poison;
use crate::error::{Cause, Error, Result};
use crate::object_pool::span::SlotRange;
use crate::raw::set_bits;
use crate::sys::invariant;

const FIRST_BLOCK_BYTES: usize = 256;
/// If a whole piece of slots fits in this many bytes, the first block has at least a piece. A piece that is in several
/// blocks is slow to look up, and needs a table of origins that takes about as much as smaller blocks save.
const FIRST_PIECE_BYTES: usize = 1024;
const MAX_BLOCK_BYTES: usize = 64 * 1024;
/// A copy or a load joins two blocks if the unused slots between them take no more than this. One more block would cost
/// about as much.
const LEAST_GAP_BYTES: usize = 1024;

/// For each group that overlaps `slots`, gives the group's first slot and the mask of the overlap.
pub(super) fn masks(slots: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (slots.start / GROUP_SLOTS..slots.end.div_ceil(GROUP_SLOTS)).map(move |at| {
        let first = at * GROUP_SLOTS;
        let (low, above) =
            (slots.start.saturating_sub(first), (first + GROUP_SLOTS).saturating_sub(slots.end));
        (first, u64::MAX << low & u64::MAX >> above)
    })
}

/// For each piece that overlaps the mask `slots`, gives the piece's position in its group and the mask of the whole
/// piece.
fn pieces(slots: u64) -> impl Iterator<Item = (usize, u64)> {
    let all = (0..GROUP_PIECES).map(|piece| (piece, 0xFF << (piece * PIECE_SLOTS)));
    all.filter(move |(_, whole)| whole & slots != 0)
}

/// The slots that a copy or a load has a use for.
pub(super) struct NeededSlots<'a> {
    /// Given a group's first slot, gives the mask of the needed slots in that group.
    pub(super) in_group: &'a dyn Fn(usize) -> u64,
    /// No slot from this index on is to get memory.
    pub(super) end: usize,
}

impl NeededSlots<'_> {
    /// Ranges that cover the needed slots, with more than `gap` other slots between any two ranges.
    fn runs(&self, gap: usize) -> impl Iterator<Item = Range<usize>> {
        let neighbours = masks(0..self.end).flat_map(move |(first, _)| {
            let slots = (self.in_group)(first);
            // Each set bit is smeared over the `gap` bits above it, so that nearby slots of the group form one run of
            // ones.
            let (mut covered, mut width) = (slots, 1);
            while width <= gap.min(GROUP_SLOTS - 1) {
                covered |= covered << width.min(gap + 1 - width);
                width *= 2;
            }
            core::iter::from_fn(move || {
                let low = (covered != 0).then(|| covered.trailing_zeros())?;
                let later = u64::MAX.unbounded_shl(low + (covered >> low).trailing_ones());
                covered &= later;
                Some(first + low as usize..first + (slots & !later).ilog2() as usize + 1)
            })
        });
        let mut neighbours = neighbours.peekable();
        core::iter::from_fn(move || {
            let mut run = neighbours.next()?;
            while let Some(next) = neighbours.next_if(|next| next.start - run.end <= gap) {
                run.end = next.end;
            }
            Some(run)
        })
    }

    pub(super) fn has_any_of(&self, span: SlotRange) -> bool {
        masks(span.slots()).any(|(first, mask)| (self.in_group)(first) & mask != 0)
    }
}

impl Slots {
    fn metadata_source(&self) -> &Source {
        self.counts.account.metadata_source(self.has_tables_on_heap)
    }

    fn first_block_slots(&self) -> usize {
        let size = self.slot.size().max(1);
        let least = if size <= FIRST_PIECE_BYTES / PIECE_SLOTS { PIECE_SLOTS } else { 1 };
        (FIRST_BLOCK_BYTES / size).next_power_of_two().max(least)
    }

    /// The most slots in a block that growth adds; `reserve` may add a larger one. The number is rounded down to whole
    /// groups, or else to whole pieces, if at least one fits.
    fn most_in_a_block(&self) -> usize {
        aligned_len(0, (MAX_BLOCK_BYTES / self.slot.size().max(1)).max(1))
    }

    /// The mask of the slots in the group of `index` that have retired, or are detached in their last generation.
    pub(super) fn retired_around(&self, index: usize) -> u64 {
        let slots = self.tables.generations(index).iter().zip(0..).take_while(|_| self.has_retired);
        slots.fold(0, |mask, (&generation, slot)| mask | u64::from(generation == RETIRED) << slot)
    }

    pub(in crate::object_pool) fn capacity(&self) -> usize {
        if !self.rules.policy.grows || self.first_hole >= self.backed_end {
            return self.usable;
        }
        self.settle();
        // A pool that grows gives memory to a hole that a trim has left before it uses the vacant slots above the hole.
        // So those slots do not count, unless they are recent.
        let vacant = |(first, mask): (usize, u64)| self.tables.group(first).vacant() & mask;
        let above = masks(self.first_hole..self.backed_end).map(vacant).map(u64::count_ones);
        let recent = self.recent().iter().filter(|&&index| index as usize > self.first_hole);
        self.usable + recent.count() - above.sum::<u32>() as usize
    }

    /// Gives memory to the lowest hole, by growth or from the fallback as the policy allows. The caller counts a
    /// refusal.
    #[cold]
    pub(super) fn back_first_hole(&mut self) -> Result<()> {
        let (size, policy, first) = (self.slot.size(), self.rules.policy, self.first_hole);
        if policy.grows {
            let wanted = self.usable.next_power_of_two().max(self.first_block_slots());
            let slots = self.hole(first, wanted.min(self.most_in_a_block()));
            let growth = self.counts.account.growth(size, 1, slots.len());
            growth.attempt(|len| {
                self.add_block(SlotRange {
                    first,
                    len: aligned_len(first, len),
                    is_overflow: false,
                })
            })
        } else if policy.falls_back {
            self.add_block(SlotRange { first, len: 1, is_overflow: true })?;
            self.counts.overflows.increment();
            Ok(())
        } else {
            Err(self.counts.account.error(Cause::Full { chunk_size: size, capacity: self.usable }))
        }
    }

    pub(super) fn refuse(&self, error: Error) -> Error {
        self.counts.account.refuse(error)
    }

    /// The slots from `first` up to the next one that has memory, but no more than `most` of them.
    fn hole(&self, first: usize, most: usize) -> Range<usize> {
        let end = first.saturating_add(most);
        let next_backed = masks(first.min(self.backed_end)..end.min(self.backed_end))
            .map(|(start, mask)| (start, self.tables.group(start).backed & mask))
            .find(|&(_, backed)| backed != 0);
        first..next_backed.map_or(end, |(start, backed)| start + backed.trailing_zeros() as usize)
    }

    /// The first slot from this one on that has no memory.
    fn next_unbacked(&self, from: usize) -> usize {
        self.tables.find_from(from, |group| !group.backed).unwrap_or(self.tables.slots().max(from))
    }

    /// The first slot from this one on that has no memory and has not retired.
    pub(super) fn next_hole(&self, from: usize) -> usize {
        let mut hole = self.next_unbacked(from);
        while self.generation(hole) == RETIRED {
            hole = self.next_unbacked(hole + 1);
        }
        hole
    }

    pub(in crate::object_pool) fn reserve(&mut self, count: usize) -> Result<()> {
        while let missing @ 1.. = count.saturating_sub(self.capacity() - self.in_use()) {
            let span = SlotRange::block(self.hole(self.first_hole, missing));
            self.add_block(span).map_err(|error| self.refuse(error))?;
        }
        Ok(())
    }

    /// Gives memory to those of the span's slots that have none. The caller counts a refusal.
    pub(super) fn back(&mut self, span: SlotRange) -> Result<()> {
        let mut first = span.first;
        loop {
            let unbacked = masks(first..span.end()).find_map(|(start, mask)| {
                let unbacked = mask & !self.tables.group(start).backed;
                (unbacked != 0).then(|| start + unbacked.trailing_zeros() as usize)
            });
            let Some(unbacked) = unbacked else { return Ok(()) };
            let hole = self.hole(unbacked, span.end() - unbacked);
            self.add_block(SlotRange { first: hole.start, len: hole.len(), ..span })?;
            first = hole.end;
        }
    }

    /// The least memory that `back_needed` can do with.
    pub(super) fn bytes_to_back(&self, needed: &NeededSlots<'_>) -> usize {
        self.unbacked_bytes(needed.runs(0))
    }

    fn unbacked_bytes(&self, runs: impl Iterator<Item = Range<usize>>) -> usize {
        let unbacked = |(first, mask): (usize, u64)| mask & !self.tables.group(first).backed;
        let slots = runs.flat_map(masks).map(unbacked).map(u64::count_ones).sum::<u32>();
        (slots as usize).saturating_mul(self.slot.size())
    }

    /// Gives memory to the needed slots, which the tables must cover. If memory allows, the blocks also fill short gaps
    /// and are rounded up, though by less than growth would round them. The caller counts a refusal.
    pub(super) fn back_needed(&mut self, needed: &NeededSlots<'_>) -> Result<()> {
        let (gap, most) = (LEAST_GAP_BYTES / self.slot.size().max(1), self.most_in_a_block());
        let unit = self.first_block_slots();
        let rounded = || {
            needed.runs(gap).map(|run| {
                let step = 1 << (run.len() / 8).clamp(unit, most).ilog2();
                let end = run.end.checked_next_multiple_of(step).unwrap_or(MAX_SLOTS);
                run.start - run.start % unit..end.min(needed.end)
            })
        };
        self.back_runs(rounded).or_else(|_| self.back_runs(|| needed.runs(0)))
    }

    fn back_runs<I: Iterator<Item = Range<usize>>>(&mut self, runs: impl Fn() -> I) -> Result<()> {
        self.counts.account.check(self.unbacked_bytes(runs()))?;
        let most = self.most_in_a_block();
        for mut run in runs() {
            while !run.is_empty() {
                let len = (most - run.start % most).min(run.len());
                self.back(SlotRange { first: run.start, len, is_overflow: false })?;
                run.start += len;
            }
        }
        Ok(())
    }

    pub(super) fn extend_tables(&mut self, slots: usize, expects_more: bool) -> Result<()> {
        self.forget_next_up();
        let account = &self.counts.account;
        let source = account.metadata_source(self.has_tables_on_heap);
        let capacity =
            if expects_more { self.tables.next_capacity(self.slot.size(), source) } else { 0 };
        // SAFETY: the metadata's source never changes.
        let extended = unsafe { self.tables.extend_to(slots, capacity, source) };
        extended.ok_or_else(|| {
            account.error(Cause::OutOfMemory { asked: slots.saturating_mul(size_of::<u32>()) })
        })
    }

    /// Allocates one block for the slots of `span`, none of which may have memory yet.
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
        let origin = memory.as_ptr().wrapping_sub(span.first.wrapping_mul(size));
        // Slots that are *apart* each get an origin of their own. An overflow needs that, and so does a block whose
        // origin happens to be null, since null in a piece or a group means that it has no shared origin.
        let is_apart = span.is_overflow || origin.is_null();
        let prepared = self.extend_tables(span.end(), true).and_then(|()| {
            masks(span.slots()).try_for_each(|(first, mask)| self.make_way(first, mask, is_apart))
        });
        if let Err(error) = prepared {
            // SAFETY: the memory was just allocated with this layout.
            unsafe { self.counts.account.free(memory, layout, layout.size()) };
            return Err(error);
        }
        // SAFETY: the memory is fresh.
        unsafe { poison::poison(memory, layout.size()) };
        for (first, mask) in masks(span.slots()) {
            self.set_origin(first, mask, origin, is_apart);
            let usable = mask & !self.retired_around(first);
            let group = self.tables.group_mut(first);
            group.backed |= mask;
            group.available |= usable;
            group.overflows |= if span.is_overflow { mask } else { 0 };
            self.usable += usable.count_ones() as usize;
            self.open(first);
        }
        self.tables.group_mut(span.first).starts |= bit_of(span.first);
        self.has_overflowed |= span.is_overflow;
        self.backed_end = self.backed_end.max(span.end());
        self.first_hole = self.next_hole(self.first_hole);
        Ok(())
    }

    /// Allocates the group's table with an origin for each slot, if `set_origin` will need one for these slots.
    fn make_way(&mut self, first: usize, slots: u64, is_apart: bool) -> Result<()> {
        let group = self.tables.group(first);
        let splits = || group.backed != 0 && pieces(slots).any(|(_, all)| group.backed & all != 0);
        if group.slot_origins.is_some() || !(is_apart || splits()) {
            return Ok(());
        }
        let no_memory =
            || self.counts.account.error(Cause::OutOfMemory { asked: size_of::<SlotOrigins>() });
        let layout = Layout::new::<SlotOrigins>();
        let origins = self.metadata_source().alloc(layout).ok_or_else(no_memory)?.cast();
        // SAFETY: the memory is fresh, and has this layout.
        unsafe { origins.write([null_mut::<u8>(); GROUP_SLOTS]) };
        self.tables.group_mut(first).slot_origins = Some(origins);
        Ok(())
    }

    /// Records `origin` for these slots of a group, which are about to get memory. `make_way` must come first.
    fn set_origin(&mut self, first: usize, slots: u64, origin: *mut u8, is_apart: bool) {
        let group = self.tables.group_mut(first);
        let (backed, slot_origins) = (group.backed, group.slot_origins);
        group.origin = if backed == 0 && !is_apart { origin } else { null_mut() };
        let piece_origins = self.tables.piece_origins_mut(first);
        for (piece, all) in pieces(slots) {
            if backed & all == 0 && !is_apart {
                piece_origins[piece] = origin;
                continue;
            }
            // SAFETY: the group owns its table of origins, all of which is initialised.
            let slot_origins = unsafe { slot_origins.expect("way has been made").as_mut() };
            let shared = core::mem::take(&mut piece_origins[piece]);
            if !shared.is_null() {
                set_bits(all).for_each(|slot| slot_origins[slot] = shared);
            }
            set_bits(all & slots).for_each(|slot| slot_origins[slot] = origin);
        }
    }

    /// The first block that starts at this slot or later.
    fn block_from(&self, from: usize) -> Option<SlotRange> {
        let first = (from < self.backed_end)
            .then(|| self.tables.find_from(from, |group| group.starts))??;
        let end = self.tables.find_from(first + 1, |group| group.starts | !group.backed);
        let is_overflow = self.tables.group(first).overflows & bit_of(first) != 0;
        Some(SlotRange { first, len: end.unwrap_or(self.tables.slots()) - first, is_overflow })
    }

    pub(in crate::object_pool) fn blocks(&self) -> impl Iterator<Item = SlotRange> + Clone {
        self.settle();
        core::iter::successors(self.block_from(0), |span| self.block_from(span.end()))
    }

    /// Takes a slot out of use, if it has retired or is an overflow.
    ///
    /// # Safety
    /// The slot has just been vacated, and is not recent.
    #[cold]
    pub(super) unsafe fn withdraw(&mut self, index: usize) {
        if self.generation(index) == RETIRED {
            self.tables.group_mut(index).available &= !bit_of(index);
            (self.has_retired, self.usable) = (true, self.usable - 1);
        }
        if self.tables.group(index).overflows & bit_of(index) != 0 {
            // SAFETY: an overflow is a block of its own.
            unsafe { self.free_block(SlotRange { first: index, len: 1, is_overflow: true }) };
        }
    }

    /// # Safety
    /// `span` is exactly one block, and none of its slots is in use or recent.
    unsafe fn free_block(&mut self, span: SlotRange) {
        let size = self.slot.size();
        // SAFETY: a block's slots are in the tables, and have memory.
        let origin = unsafe { self.tables.covering(span.first).origin(span.first) };
        let memory = origin.wrapping_add(span.first.wrapping_mul(size));
        for (first, mask) in masks(span.slots()) {
            let group = self.tables.group_mut(first);
            self.usable -= (group.available & mask).count_ones() as usize;
            for bits in
                [&mut group.available, &mut group.backed, &mut group.starts, &mut group.overflows]
            {
                *bits &= !mask;
            }
            if group.backed == 0 {
                self.free_slot_origins(first);
            }
        }
        if span.first < self.first_hole {
            self.first_hole = self.first_hole.min(self.next_hole(span.first));
        }
        // SAFETY: `add_block` allocated the block with this layout. Its slots are vacant, and so poisoned.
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

    fn free_slot_origins(&mut self, first: usize) {
        let group = self.tables.group_mut(first);
        invariant!(group.backed == 0, "a group keeps its origins while it has memory");
        if let Some(origins) = group.slot_origins.take() {
            // SAFETY: `make_way` allocated the table from this source.
            unsafe { self.metadata_source().free(origins.cast(), Layout::new::<SlotOrigins>()) };
        }
    }

    /// Frees each block that has no slot in use, and for which `is_unwanted` returns true.
    pub(super) fn free_empty_blocks(&mut self, is_unwanted: impl Fn(SlotRange) -> bool) {
        self.forget_recent();
        let (mut next, mut end) = (self.block_from(0), 0);
        while let Some(span) = next {
            let is_unused = |(first, mask)| self.tables.group(first).in_use() & mask == 0;
            if is_unwanted(span) && masks(span.slots()).all(is_unused) {
                // SAFETY: `span` is a block with no slot in use, and `forget_recent` has left no slot recent.
                unsafe { self.free_block(span) };
            } else {
                end = span.end();
            }
            next = self.block_from(span.end());
        }
        self.backed_end = end;
        let vacant = |first| self.tables.group(first).vacant().count_ones() as usize;
        invariant!(
            self.usable == self.in_use() + self.tables.group_starts().map(vacant).sum::<usize>(),
            "usable slots = live + detached + vacant"
        );
    }

    pub(in crate::object_pool) fn trim(&mut self) {
        let is_fixed = self.rules.is_fixed;
        self.free_empty_blocks(|span| span.first > 0 || !is_fixed);
    }
}

/// Shortens a block of `len` slots to end on the boundary of a group, or of a piece if it is shorter than a group.
/// Walks and lookups are fastest where each group and piece is in one block.
fn aligned_len(first: usize, len: usize) -> usize {
    let unit = [GROUP_SLOTS, PIECE_SLOTS].into_iter().find(|&unit| len >= unit).unwrap_or(1);
    len - (first % unit + len % unit) % unit
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.free_empty_blocks(|_| true);
        // A refused block can leave a group with origins and no memory.
        self.tables.group_starts().for_each(|first| self.free_slot_origins(first));
        // SAFETY: the metadata's source never changes.
        unsafe { self.tables.free(self.counts.account.metadata_source(self.has_tables_on_heap)) };
    }
}
