//! The chunks of one size: stacks for the fast path, which trade batches with the bitmaps.
//!
//! ```text
//! capacity = live chunks + chunks on stacks + free bits
//! ```

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicU16};

use super::bin::Stack;
use super::block::Blocks;
use super::chunks::Chunks;
use super::index::Index;
use super::lanes::{Lane, Lanes};
use super::lock_policy::{Inside, LockPolicy};
use crate::checks::chunks::ChunkShape;
use crate::classes::{CLASS_STEP, chunk_align};
use crate::pool::peaks::Peak;
use crate::pool::sizing;
use crate::sys::sync::Counter;

type HeldLane<'a, G> = (&'a Lane<G>, Stack<'a>);

/// The cells belong to the holder of the pool's lock.
#[repr(C)]
pub(super) struct Class<G> {
    pub(super) lanes: Lanes<G>,
    /// The pool that this is part of. Set once, before the pool is used.
    pub(super) pool: Cell<NonNull<()>>,
    pub(super) chunks: Chunks,
    pub(super) peak: Peak,
    pub(super) overflows: Counter,
    pub(super) block_count: Cell<u32>,
    /// It was promised room, and so takes other lanes' free chunks before it grows.
    pub(super) is_reserved: Cell<bool>,
    /// Two threads have met in one lane.
    pub(super) is_contended: AtomicBool,
    /// How many threads are adding a block.
    pub(super) growing: AtomicU16,
}

impl<G: LockPolicy> Class<G> {
    pub(super) fn new(position: u8, size: usize, has_guard: bool) -> Self {
        Self {
            lanes: Lanes::new(position),
            pool: Cell::new(NonNull::dangling()),
            chunks: Chunks::new(ChunkShape::new(size, has_guard)),
            peak: Peak::default(),
            overflows: Counter::new(),
            block_count: Cell::new(0),
            is_reserved: Cell::new(false),
            is_contended: AtomicBool::new(false),
            growing: AtomicU16::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.chunks.shape.size()
    }

    #[inline(always)]
    pub(super) fn is_aligned_to(&self, align: usize) -> bool {
        align <= CLASS_STEP || align <= chunk_align(self.size())
    }

    /// The fast path of an allocation.
    #[inline(always)]
    pub(super) fn pop(&self) -> Option<NonNull<u8>> {
        self.lanes.try_begin_own()?.stack().pop()
    }

    /// The chunks in use, from any thread.
    pub(super) fn read_live(&self) -> usize {
        let live = self.lanes.iter().map(|lane| lane.bin.read_live()).fold(0, usize::wrapping_add);
        // A chunk that moves to a later lane during the sum is seen only as freed.
        live.cast_signed().max(0).cast_unsigned()
    }

    /// Allocates one chunk, past the ceiling, and closes the stack.
    ///
    /// # Safety
    /// The lane is of this class, and the stack is its own. That has a chunk, or there is a free bit.
    #[inline]
    pub(super) unsafe fn alloc(
        &self,
        (lane, stack): HeldLane<'_, G>,
        inside: Inside<'_>,
    ) -> NonNull<u8> {
        let lists = core::iter::once(lane).chain(self.lanes.iter()).map(|lane| &lane.open);
        // SAFETY: no more chunks are asked for than there are bits, or than the stack has room for.
        unsafe {
            if stack.room() == 0 {
                let mut chunk = [MaybeUninit::uninit()];
                self.chunks.alloc(&mut chunk, lists, inside);
                stack.count(1, 0);
                return chunk[0].assume_init();
            }
            if stack.len() == 0 {
                let fair_share = self.chunks.free_count(inside).div_ceil(self.lanes.count());
                let count = sizing::batch(stack.room()).min(fair_share);
                stack.refill(count, |slots| self.chunks.alloc(slots, lists, inside));
            }
            stack.force_pop()
        }
    }

    /// Frees one chunk, past the floor, and closes the stack.
    ///
    /// # Safety
    /// As for `drain`, and `chunk` is as for `Stack::push`.
    #[inline]
    pub(super) unsafe fn free(
        &self,
        chunk: NonNull<u8>,
        (lane, stack): HeldLane<'_, G>,
        index: Option<Index>,
        inside: Inside<'_>,
    ) {
        // SAFETY: the chunk and those on the stack are of this class, and their bits are clear.
        unsafe {
            let free = |chunks: &[_]| self.chunks.free(chunks, &lane.open, index, inside);
            if stack.room() == 0 {
                free(&[chunk]);
                return stack.count(0, 1);
            }
            if stack.len() == stack.room() {
                stack.flush(sizing::batch(stack.room()), free);
            }
            stack.force_push(chunk);
        }
    }

    /// Moves all of a stack to the bitmaps, and closes it.
    ///
    /// # Safety
    /// The lane is of this class, the stack is its own, and `index` is the pool's.
    pub(super) unsafe fn drain(
        &self,
        (lane, stack): HeldLane<'_, G>,
        index: Option<Index>,
        inside: Inside<'_>,
    ) {
        // SAFETY: the chunks on the stack are of this class, and their bits are clear.
        stack.flush(usize::MAX, |all| unsafe { self.chunks.free(all, &lane.open, index, inside) });
    }

    /// Unlinks the blocks that have no chunk in use or on a stack.
    pub(super) fn remove_empty(&self, keep_oldest: bool, inside: Inside<'_>) -> Blocks {
        self.lanes.iter().for_each(|lane| lane.open.clear(None));
        // SAFETY: the lists were just cleared.
        unsafe { self.chunks.remove_empty(keep_oldest, &self.lanes.first.open, inside) }
    }

    /// Frees every chunk, and returns how many were in use.
    ///
    /// # Safety
    /// No chunk is used again, and the stacks are empty.
    pub(super) unsafe fn free_all(&self, inside: Inside<'_>) -> usize {
        self.lanes.iter().for_each(|lane| lane.open.clear(None));
        // SAFETY: the lists were just cleared, and the caller has given up every chunk.
        let freed = unsafe { self.chunks.free_all(&self.lanes.first.open, inside) };
        self.lanes.first.hold(inside).stack().count(0, freed);
        freed
    }
}
