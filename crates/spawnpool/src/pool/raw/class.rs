//! The chunks of one size: a stack of the groups that have a free bit.
//!
//! ```text
//! capacity = allocated + free bits
//! a group is on the open list  <=>  it has a free bit
//! ```
//!
//! Allocating and freeing a chunk have no loop, so both are O(1) in the worst case.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use super::block::{Block, Blocks, Group};
use super::lock_policy::Inside;
use crate::checks::chunks::ChunkShape;
use crate::checks::{self, Blame, Fault};
use crate::classes::{CLASS_STEP, chunk_align};
use crate::raw::{OpenList, set_bits};
use crate::sys::sync::{Counter, Gauge};
use crate::sys::{invariant, prefetch};

/// `offset * reciprocal >> SHIFT` is a chunk's index within its group.
pub(in crate::pool) const SHIFT: u32 = 58;
/// The reciprocal is exact for chunks up to this size.
pub(in crate::pool) const MAX_CHUNK_SIZE: u64 = 1 << (SHIFT - 6);

#[repr(C)]
pub(in crate::pool) struct Class {
    pub(in crate::pool) shape: ChunkShape,
    /// The pool that this is part of. Set once, before the pool is used.
    pub(in crate::pool) pool: Cell<NonNull<()>>,
    open: OpenList<Option<NonNull<Group>>>,
    pub(in crate::pool) reciprocal: u64,
    pub(in crate::pool) allocated: Gauge,
    pub(in crate::pool) peak: Gauge,
    pub(in crate::pool) capacity: Gauge,
    pub(in crate::pool) overflows: Counter,
    blocks: Cell<Blocks>,
}

impl Class {
    pub(in crate::pool) fn new(size: usize, has_guard: bool) -> Self {
        let shape = ChunkShape::new(size, has_guard);
        Self {
            shape,
            pool: Cell::new(NonNull::dangling()),
            open: OpenList::new(None),
            reciprocal: (1u64 << SHIFT).div_ceil(shape.stride() as u64),
            allocated: Gauge::default(),
            peak: Gauge::default(),
            capacity: Gauge::default(),
            overflows: Counter::default(),
            blocks: Cell::default(),
        }
    }

    #[inline]
    pub(in crate::pool) fn size(&self) -> usize {
        self.shape.size()
    }

    /// From one chunk to the next.
    #[inline(always)]
    pub(in crate::pool) fn stride(&self) -> usize {
        self.shape.stride()
    }

    #[inline(always)]
    pub(in crate::pool) fn position_in_group(&self, offset: usize) -> usize {
        ((offset as u64).wrapping_mul(self.reciprocal) >> SHIFT) as usize
    }

    #[inline]
    pub(in crate::pool) fn is_aligned_to(&self, align: usize) -> bool {
        align <= CLASS_STEP || align <= chunk_align(self.size())
    }

    #[inline(always)]
    pub(in crate::pool) fn alloc(
        &self,
        _inside: Inside<'_>,
    ) -> Option<(NonNull<u8>, NonNull<Group>)> {
        let home = self.open.first()?;
        // SAFETY: a group on the open list belongs to one of our blocks.
        let group = unsafe { home.as_ref() };
        // SAFETY: a group is on the open list only while it has a free bit.
        unsafe { core::hint::assert_unchecked(group.free.bits() != 0) };
        let position = self.open.alloc(&group.free) as usize;
        let allocated = self.allocated.get() + 1;
        self.allocated.set(allocated);
        self.peak.raise_to(allocated);
        // SAFETY: a set bit stands for a chunk of the group.
        let chunk = unsafe { group.first_chunk.add(position * self.stride()) };
        // Groups come up in any order, and each is too short for the processor to see the pattern.
        if let Some(next) = group.free.next_open() {
            // SAFETY: it is on the open list too.
            let first = unsafe { next.as_ref() }.first_chunk.as_ptr();
            prefetch(first.wrapping_add(position * self.stride()));
        }
        Some((chunk, home))
    }

    /// # Safety
    /// The pair came from `alloc` on this class, and the chunk is not used again.
    #[inline(always)]
    pub(in crate::pool) unsafe fn free(
        &self,
        chunk: NonNull<u8>,
        home: NonNull<Group>,
        _inside: Inside<'_>,
    ) {
        // SAFETY: a block is not released while one of its chunks is allocated.
        let group = unsafe { home.as_ref() };
        let offset = chunk.addr().get() - group.first_chunk.addr().get();
        self.open.free(Some(home), &group.free, self.position_in_group(offset));
        self.allocated.sub(1);
    }

    /// With checks, stops the process unless `address`, which is within the group, is in a chunk
    /// that is allocated. The hot chunk passes as such.
    #[inline(always)]
    pub(in crate::pool) fn check_in_use(
        &self,
        address: NonNull<u8>,
        group: &Group,
        pool: &impl Blame,
    ) {
        let offset = address.addr().get() - group.first_chunk.addr().get();
        if checks::ARE_ON && group.free.bits() >> self.position_in_group(offset) & 1 != 0 {
            pool.stop(Fault::DoubleFree, address);
        }
    }

    /// With checks, stops the process unless a chunk starts at `address`, which is within the group.
    #[inline(always)]
    pub(in crate::pool) fn check_is_start(
        &self,
        address: NonNull<u8>,
        group: &Group,
        pool: &impl Blame,
    ) {
        let offset = address.addr().get() - group.first_chunk.addr().get();
        if checks::ARE_ON && self.position_in_group(offset) * self.stride() != offset {
            pool.stop(Fault::Foreign, address);
        }
    }

    /// # Safety
    /// `block` was made for this class.
    pub(in crate::pool) unsafe fn add(&self, block: Block, _inside: Inside<'_>) {
        self.capacity.add(block.chunks());
        self.link(block);
    }

    fn link(&self, block: Block) {
        for (home, _) in block.groups().rev() {
            // SAFETY: we own the block.
            let group = unsafe { home.as_ref() };
            self.open.push_if_open(Some(home), &group.free);
        }
        let mut blocks = self.blocks.take();
        blocks.push(block);
        self.blocks.set(blocks);
    }

    pub(in crate::pool) fn each_block(&self, visit: impl FnMut(&Block), _inside: Inside<'_>) {
        let blocks = self.blocks.take();
        blocks.iter().for_each(visit);
        self.blocks.set(blocks);
    }

    /// # Safety
    /// Nothing changes the pool meanwhile.
    pub(in crate::pool) unsafe fn each_allocated(&self, visit: &mut dyn FnMut(NonNull<u8>)) {
        // SAFETY: passed on from the caller; a bit of `all` stands for a chunk of the group.
        unsafe {
            for (group, all) in (*self.blocks.as_ptr()).iter().flat_map(Block::groups) {
                let group = group.as_ref();
                set_bits(all & !group.free.bits())
                    .for_each(|position| visit(group.first_chunk.add(position * self.stride())));
            }
        }
    }

    /// Returns how many were allocated.
    ///
    /// # Safety
    /// No chunk is used again.
    pub(in crate::pool) unsafe fn free_all(&self, _inside: Inside<'_>) -> usize {
        self.open.clear(None);
        // Reversed twice, since a fixed pool knows its first block as the oldest.
        let mut oldest_first = Blocks::default();
        self.blocks.take().for_each(|block| oldest_first.push(block));
        for block in oldest_first {
            // SAFETY: we own the block.
            block.groups().for_each(|(group, all)| unsafe { group.as_ref() }.free.set_bits(all));
            self.link(block);
        }
        let allocated = self.allocated.get();
        self.allocated.set(0);
        allocated
    }

    /// Unlinks the blocks with no chunk in use, for the caller to free outside the lock.
    pub(in crate::pool) fn remove_empty(&self, keep_oldest: bool, _inside: Inside<'_>) -> Blocks {
        let (mut empty, mut kept) = (Blocks::default(), Blocks::default());
        let mut blocks = self.blocks.take();
        while let Some(block) = blocks.next() {
            // SAFETY: we own the block.
            let is_empty =
                block.groups().all(|(group, all)| unsafe { group.as_ref() }.free.bits() == all);
            if !is_empty || (keep_oldest && blocks.is_empty()) {
                kept.push(block);
            } else {
                self.capacity.sub(block.chunks());
                empty.push(block);
            }
        }
        self.open.clear(None);
        let free_bits = || {
            // SAFETY: we own the blocks.
            let bits = kept
                .iter()
                .flat_map(Block::groups)
                .map(|(group, _)| unsafe { group.as_ref() }.free.bits());
            bits.map(|bits| bits.count_ones() as usize).sum::<usize>()
        };
        invariant!(
            self.capacity.get() == self.allocated.get() + free_bits(),
            "capacity = allocated + free bits"
        );
        kept.for_each(|block| self.link(block));
        empty
    }
}
