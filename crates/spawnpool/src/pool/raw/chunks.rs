//! The blocks of one class, and which of their chunks are neither in use nor on a stack.
//!
//! ```text
//! a group is on the open list of one of the class's caches  <=>  it has a free bit
//! ```

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::bin::Slot;
use super::block::{Block, BlockRef, Blocks, GROUP_CHUNKS, Group, OpenGroups};
use super::index::Index;
use super::lock_policy::Inside;
use crate::checks::chunks::ChunkShape;
use crate::checks::{self, Blame, Fault};
use crate::raw::set_bits;
use crate::sys::sync::Gauge;
use crate::sys::{invariant, os};

/// Chunks go back to their bitmaps this many at a time.
const BATCH: usize = 32;

/// A class's blocks and their bitmaps. Only the holder of the pool's lock may use the `Cell` fields.
#[repr(C)]
pub(super) struct Chunks {
    pub(super) shape: ChunkShape,
    /// 2^64 over the stride, rounded up, so that a multiplication can divide by the stride.
    reciprocal: u64,
    blocks: Cell<Blocks>,
    free_bits: Cell<usize>,
    capacity: Gauge,
    /// Whether some group has become wholly free since the last search for empty blocks.
    may_have_empty_block: Cell<bool>,
}

impl Chunks {
    pub(super) fn new(shape: ChunkShape) -> Self {
        Self {
            shape,
            reciprocal: u64::MAX / shape.stride() as u64 + 1,
            blocks: Cell::default(),
            free_bits: Cell::new(0),
            capacity: Gauge::default(),
            may_have_empty_block: Cell::new(false),
        }
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity.get()
    }

    #[inline]
    pub(super) fn free_count(&self, _inside: Inside<'_>) -> usize {
        self.free_bits.get()
    }

    pub(super) fn may_have_empty_block(&self, _inside: Inside<'_>) -> bool {
        self.may_have_empty_block.get()
    }

    /// Returns the blocks, the newest first.
    ///
    /// # Safety
    /// No block is added or removed while the result is used.
    #[inline]
    pub(super) unsafe fn blocks(&self, _inside: Inside<'_>) -> impl Iterator<Item = &Block> {
        // SAFETY: the pool's lock is held, and the caller guarantees that no block is added or removed meanwhile.
        unsafe { (*self.blocks.as_ptr()).iter() }
    }

    /// Fills the slots with free chunks, each group's in address order.
    ///
    /// # Safety
    /// `lists` are all the open lists of this class, and have at least as many free chunks as there are slots.
    #[inline]
    pub(super) unsafe fn alloc<'a>(
        &self,
        slots: &mut [Slot],
        lists: impl Iterator<Item = &'a OpenGroups>,
        _inside: Inside<'_>,
    ) {
        self.free_bits.set(self.free_bits.get() - slots.len());
        let (stride, mut filled) = (self.shape.stride(), 0);
        for open in lists {
            while let Some(group) = open.first() {
                // SAFETY: a listed group is of one of our blocks.
                let group = unsafe { group.as_ref() };
                let (mut bits, first_chunk) = (group.free.bits(), group.first_chunk);
                while bits != 0 && filled < slots.len() {
                    // SAFETY: a set bit stands for a chunk of the group.
                    let chunk = unsafe { first_chunk.add(bits.trailing_zeros() as usize * stride) };
                    slots[filled].write(chunk);
                    bits &= bits - 1;
                    filled += 1;
                }
                open.keep_only(&group.free, bits);
                if filled == slots.len() {
                    return;
                }
            }
        }
        os::abort("a pool has lost a free chunk");
    }

    /// # Safety
    /// Each of `chunks` is a chunk of this class whose bit is clear, and is not used again. `open` is a list of this
    /// class, and `index` is the pool's.
    #[inline]
    pub(super) unsafe fn free(
        &self,
        chunks: &[NonNull<u8>],
        open: &OpenGroups,
        index: Option<Index>,
        inside: Inside<'_>,
    ) {
        let ours = |block: Option<_>| {
            block.unwrap_or_else(|| os::abort("a pool was given a chunk of another"))
        };
        // SAFETY: nothing here changes the blocks.
        let search = |chunk| ours(unsafe { self.search(chunk, inside) });
        let find =
            |chunk| index.as_ref().map_or_else(|| search(chunk), |index| ours(index.find(chunk)));
        // SAFETY: the chunk is in this block of ours.
        let locate = |block, chunk| MaybeUninit::new(unsafe { self.locate(block, chunk) });
        // All of a batch's places are found before any bit is set, because a processor may hold a load back until it
        // knows the address of each earlier store.
        let mut places = [const { MaybeUninit::uninit() }; BATCH];
        for batch in chunks.chunks(BATCH) {
            // SAFETY: the caller guarantees that these are chunks of this class that are not used again.
            if unsafe { self.free_if_in_a_row(batch, open, find) } {
                continue;
            }
            let pairs = places.iter_mut().zip(batch);
            match &index {
                Some(index) => pairs
                    .for_each(|(place, &chunk)| *place = locate(ours(index.find(chunk)), chunk)),
                None => pairs.for_each(|(place, &chunk)| *place = locate(search(chunk), chunk)),
            }
            for place in &places[..batch.len()] {
                // SAFETY: the first `batch.len()` places were written above, each with a group of one of our blocks.
                unsafe {
                    let (group, position) = place.assume_init();
                    self.set_bits(group, 1 << position, open);
                }
            }
        }
        self.free_bits.set(self.free_bits.get() + chunks.len());
    }

    /// Frees a whole batch in one step if it is neighbours in one block, as when a list of values that were
    /// made together is dropped. Otherwise it returns false, having done nothing.
    ///
    /// # Safety
    /// As for `free`, and `find` gives a chunk's block.
    #[inline(always)]
    unsafe fn free_if_in_a_row<'a>(
        &self,
        batch: &[NonNull<u8>],
        open: &OpenGroups,
        find: impl FnOnce(NonNull<u8>) -> BlockRef<'a>,
    ) -> bool {
        let Ok(batch) = <&[_; BATCH]>::try_from(batch) else { return false };
        let (first, last) = (batch[0], batch[BATCH - 1]);
        let (lowest, highest) = (first.min(last), first.max(last));
        let offset = |chunk: NonNull<u8>| chunk.addr().get().wrapping_sub(lowest.addr().get());
        let width = self.shape.stride().saturating_mul(BATCH - 1);
        // If `BATCH` different chunks lie within `BATCH - 1` strides, they are all the chunks in that range.
        if offset(highest) != width || !batch.iter().all(|&chunk| offset(chunk) <= width) {
            return false;
        }
        let block = find(lowest);
        if !block.contains(highest) {
            return false;
        }
        // SAFETY: the block is of this class and has them all, so any bits past the first group are in the next.
        unsafe {
            let (group, position) = self.locate(block, lowest);
            let bits = ((1u128 << BATCH) - 1) << position;
            self.set_bits(group, bits as u64, open);
            if bits >> GROUP_CHUNKS != 0 {
                self.set_bits(group.add(1), (bits >> GROUP_CHUNKS) as u64, open);
            }
        }
        true
    }

    /// # Safety
    /// The group is of one of our blocks, and these bits stand for chunks of it that are not used again.
    #[inline(always)]
    unsafe fn set_bits(&self, pointer: NonNull<Group>, bits: u64, open: &OpenGroups) {
        // SAFETY: the group is part of a block.
        let group = unsafe { pointer.as_ref() };
        open.free(Some(pointer), &group.free, bits);
        if group.is_all_free() {
            self.may_have_empty_block.set(true);
        }
    }

    /// # Safety
    /// No block is added or removed while the result is used.
    #[inline(always)]
    pub(super) unsafe fn search(
        &self,
        address: NonNull<u8>,
        inside: Inside<'_>,
    ) -> Option<BlockRef<'_>> {
        // SAFETY: the caller guarantees that no block is added or removed while the result is used.
        unsafe { self.blocks(inside) }.map(Block::as_ref).find(|block| block.contains(address))
    }

    /// The group of the chunk that `address` is in, and the chunk's position there.
    ///
    /// # Safety
    /// `block` is of this class, and contains the address.
    #[inline(always)]
    unsafe fn locate(&self, block: BlockRef<'_>, address: NonNull<u8>) -> (NonNull<Group>, usize) {
        let number =
            ((block.offset_of(address) as u128 * u128::from(self.reciprocal)) >> 64) as usize;
        // SAFETY: the block has a group for each 64 of its chunks.
        (unsafe { block.first_group().add(number / GROUP_CHUNKS) }, number % GROUP_CHUNKS)
    }

    /// With the `checks` feature, stops the process if the chunk that contains `address` is free. The bitmap alone can
    /// tell, since no chunk is ever on a stack with that feature.
    ///
    /// # Safety
    /// As for `locate`.
    pub(super) unsafe fn check_in_use(
        &self,
        block: BlockRef<'_>,
        address: NonNull<u8>,
        pool: &impl Blame,
    ) {
        if checks::ARE_ON {
            let offset = block.offset_of(address);
            let number = offset / self.shape.stride();
            // SAFETY: the block has a group for each 64 of its chunks.
            let group = unsafe { block.first_group().add(number / GROUP_CHUNKS).as_ref() };
            if group.free.bits() >> (number % GROUP_CHUNKS) & 1 != 0 {
                pool.stop(Fault::DoubleFree, address);
            }
        }
    }

    /// With checks, stops the process unless one of the block's chunks starts at `address`.
    pub(super) fn check_is_start(
        &self,
        block: BlockRef<'_>,
        address: NonNull<u8>,
        pool: &impl Blame,
    ) {
        if checks::ARE_ON && !block.offset_of(address).is_multiple_of(self.shape.stride()) {
            pool.stop(Fault::Foreign, address);
        }
    }

    /// # Safety
    /// `block` was made with this shape, and all its chunks are free. `open` is a list of this class.
    pub(super) unsafe fn add(&self, block: Block, open: &OpenGroups, _inside: Inside<'_>) {
        let chunks = block.bytes() / self.shape.stride();
        self.capacity.add(chunks);
        self.may_have_empty_block.set(true);
        self.free_bits.set(self.free_bits.get() + chunks);
        // SAFETY: the caller guarantees this shape and a list of this class. The block is new, so none of its groups is
        // listed.
        unsafe { self.link(block, open) };
    }

    /// # Safety
    /// `block` was made with this shape.
    unsafe fn groups<'a>(
        &self,
        block: &'a Block,
    ) -> impl DoubleEndedIterator<Item = (&'a Group, NonNull<Group>)> + use<'a> {
        // SAFETY: the block has this shape, so the stride gives exactly its groups, which live as long as it does.
        block.groups(self.shape.stride()).map(|group| (unsafe { group.as_ref() }, group))
    }

    /// # Safety
    /// `block` was made with this shape. None of its groups is on an open list, and `open` is a list of this class.
    unsafe fn link(&self, block: Block, open: &OpenGroups) {
        // SAFETY: the caller guarantees that the block was made with this shape.
        for (group, pointer) in unsafe { self.groups(&block) }.rev() {
            open.push_if_open(Some(pointer), &group.free);
        }
        let mut blocks = self.blocks.take();
        blocks.push(block);
        self.blocks.set(blocks);
    }

    /// Shows each chunk whose bit is clear.
    ///
    /// # Safety
    /// Nothing changes the pool meanwhile.
    pub(super) unsafe fn each_allocated(&self, visit: &mut dyn FnMut(NonNull<u8>)) {
        // SAFETY: the blocks are ours and stay as they are. A bit of `all` stands for a chunk.
        unsafe {
            for (group, _) in (*self.blocks.as_ptr()).iter().flat_map(|block| self.groups(block)) {
                for position in set_bits(group.all & !group.free.bits()) {
                    visit(group.first_chunk.add(position * self.shape.stride()));
                }
            }
        }
    }

    /// Sets every bit, and returns how many were clear.
    ///
    /// # Safety
    /// No chunk is used again, or is on a stack. All the class's open lists are cleared, and `open` is one.
    pub(super) unsafe fn free_all(&self, open: &OpenGroups, _inside: Inside<'_>) -> usize {
        // The blocks are reversed twice to keep their order, since a fixed pool knows its first block by its being the
        // oldest.
        let mut oldest_first = Blocks::default();
        self.blocks.take().for_each(|block| oldest_first.push(block));
        for block in oldest_first {
            // SAFETY: the block is ours, and the open lists were cleared.
            unsafe {
                self.groups(&block).for_each(|(group, _)| group.free.set_bits(group.all));
                self.link(block, open);
            }
        }
        self.may_have_empty_block.set(true);
        self.capacity() - self.free_bits.replace(self.capacity())
    }

    /// Unlinks the blocks whose bits are all set, for the caller to free outside the lock.
    ///
    /// # Safety
    /// All the class's open lists are cleared, and `open` is one.
    pub(super) unsafe fn remove_empty(
        &self,
        keep_oldest: bool,
        least_capacity: usize,
        open: &OpenGroups,
        _inside: Inside<'_>,
    ) -> Blocks {
        let (mut empty, mut kept, mut kept_bits) = (Blocks::default(), Blocks::default(), 0);
        let mut blocks = self.blocks.take();
        self.may_have_empty_block.set(false);
        while let Some(block) = blocks.next() {
            let chunks = block.bytes() / self.shape.stride();
            // SAFETY: the block is ours.
            let groups = unsafe { self.groups(&block) };
            let free = groups.map(|(group, ..)| group.free.bits().count_ones() as usize).sum();
            if chunks > free
                || self.capacity() - chunks < least_capacity
                || (keep_oldest && blocks.is_empty())
            {
                kept_bits += free;
                kept.push(block);
            } else {
                self.capacity.sub(chunks);
                self.free_bits.set(self.free_bits.get() - chunks);
                empty.push(block);
            }
        }
        invariant!(self.free_bits.get() == kept_bits, "the free bits are counted");
        // SAFETY: the blocks are ours, and the open lists were cleared.
        kept.for_each(|block| unsafe { self.link(block, open) });
        empty
    }
}
