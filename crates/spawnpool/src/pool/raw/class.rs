//! The chunks of one size: stacks for the fast path, which trade batches with the bitmaps.
//!
//! ```text
//! capacity = live chunks + chunks on stacks + free bits
//! ```

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;

use super::bin::Stack;
use super::chunks::Chunks;
use super::index::Index;
use super::lanes::Lanes;
use super::lock_policy::{Inside, LockPolicy};
use crate::checks::chunks::ChunkShape;
use crate::classes::{CLASS_STEP, chunk_align};
use crate::pool::peaks::Peak;
use crate::sys::sync::Counter;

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
        self.lanes.own().try_begin()?.stack().pop()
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
    /// `stack` is of this class. It has a chunk, or there is a free bit.
    #[inline]
    pub(super) unsafe fn alloc(&self, stack: Stack<'_>, inside: Inside<'_>) -> NonNull<u8> {
        // SAFETY: no more chunks are asked for than there are bits, or than the stack has room for.
        unsafe {
            if stack.room() == 0 {
                let mut chunk = [MaybeUninit::uninit()];
                self.chunks.alloc(&mut chunk, inside);
                stack.count(1, 0);
                return chunk[0].assume_init();
            }
            if stack.len() == 0 {
                let fair_share = self.chunks.free_count(inside).div_ceil(self.lanes.count());
                let count = stack.room().div_ceil(2).min(fair_share);
                stack.refill(count, |slots| self.chunks.alloc(slots, inside));
            }
            stack.open(1, false);
            stack.pop().unwrap_unchecked()
        }
    }

    /// Frees one chunk, past the floor, and closes the stack.
    ///
    /// # Safety
    /// `stack` is of this class, and `index` of its pool. `chunk` is as for `Stack::push`.
    #[inline]
    pub(super) unsafe fn free(
        &self,
        chunk: NonNull<u8>,
        stack: Stack<'_>,
        index: Option<Index>,
        inside: Inside<'_>,
    ) {
        // SAFETY: the chunk and those on the stack are of this class, and their bits are clear.
        unsafe {
            if stack.room() == 0 {
                self.chunks.free(&[chunk], index, inside);
                return stack.count(0, 1);
            }
            if stack.len() == stack.room() {
                stack.flush(stack.room().div_ceil(2), |oldest| {
                    self.chunks.free(oldest, index, inside)
                });
            }
            stack.open(0, true);
            stack.push(chunk);
            stack.close();
        }
    }

    /// Moves all of a stack to the bitmaps, and closes it.
    ///
    /// # Safety
    /// `stack` is of this class, and `index` of its pool.
    pub(super) unsafe fn drain(&self, stack: Stack<'_>, index: Option<Index>, inside: Inside<'_>) {
        // SAFETY: the chunks on the stack are of this class, and their bits are clear.
        stack.flush(usize::MAX, |all| unsafe { self.chunks.free(all, index, inside) });
    }
}
