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
use super::caches::{ClassCache, ClassCaches};
use super::chunks::Chunks;
use super::index::Index;
use super::lock_policy::{Inside, LockPolicy};
use super::run::{RUN_BYTES, RUN_SPACE};
use super::share::CELL_HEADER_BYTES;
use crate::checks;
use crate::checks::chunks::ChunkShape;
use crate::classes::{CLASS_STEP, chunk_align};
use crate::pool::peaks::Peak;
use crate::pool::sizing;
use crate::sys::sync::{Counter, Gauge};

type HeldCache<'a, G> = (&'a ClassCache<G>, Stack<'a>);

/// What the chunks of a class hold.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Values,
    /// A share's cell, which is its header and then its first run.
    Cells,
    FurtherRuns,
}

/// One size class of a pool. Only the holder of the pool's lock may write the `Cell` fields. The alignment leaves an
/// `Owner` three low bits for its tags.
#[repr(C, align(8))]
pub(super) struct Class<G> {
    pub(super) caches: ClassCaches<G>,
    /// The pool that this is part of. Set once, before the pool is used.
    pub(super) pool: Cell<NonNull<()>>,
    pub(super) chunks: Chunks,
    pub(super) peak: Peak,
    pub(super) overflows: Counter,
    /// The capacity that `reserve` or a plan has promised the class, which it keeps when the pool is short of space. A
    /// class with any promise takes other caches' free chunks before it grows.
    pub(super) promised: Gauge,
    pub(super) block_count: Cell<u32>,
    pub(super) purpose: Purpose,
    /// Whether two threads have contended for one cache.
    pub(super) is_contended: AtomicBool,
    /// How many threads are adding a block.
    pub(super) growing: AtomicU16,
}

impl<G: LockPolicy> Class<G> {
    pub(super) fn new(position: u16, size: usize, purpose: Purpose, has_guard: bool) -> Self {
        Self {
            caches: ClassCaches::new(position),
            pool: Cell::new(NonNull::dangling()),
            chunks: Chunks::new(ChunkShape::new(size, has_guard)),
            peak: Peak::default(),
            overflows: Counter::new(),
            block_count: Cell::new(0),
            promised: Gauge::new(0),
            purpose,
            is_contended: AtomicBool::new(false),
            growing: AtomicU16::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn size(&self) -> usize {
        self.chunks.shape.size()
    }

    /// # Safety
    /// The class never moves again, and no other thread uses it yet but to read its counts.
    pub(super) unsafe fn settle(&self, pool: NonNull<()>) {
        self.pool.set(pool);
        // SAFETY: the caller guarantees that the class, and so its caches, never move. No thread has used it, so it has
        // no table.
        unsafe { self.caches.settle() };
    }

    /// The bytes of a chunk that are for values. The rest is bookkeeping, which no budget is charged.
    #[inline]
    pub(super) fn space(&self) -> usize {
        match self.purpose {
            Purpose::Values => self.size(),
            Purpose::Cells => self.size() - CELL_HEADER_BYTES,
            Purpose::FurtherRuns => RUN_SPACE,
        }
    }

    /// What a chunk in use adds to the pool's own live bytes. The values in a run are its share's to count.
    #[inline]
    pub(super) fn counted_bytes(&self) -> usize {
        if self.purpose == Purpose::Values { self.size() } else { 0 }
    }

    pub(super) fn block_align(&self) -> usize {
        if self.purpose == Purpose::FurtherRuns { RUN_BYTES } else { chunk_align(self.size()) }
    }

    pub(super) fn has_unused_reserve(&self) -> bool {
        self.promised.get() > 0 && self.read_live() < self.promised.get()
    }

    #[inline(always)]
    pub(super) fn is_aligned_to(&self, align: usize) -> bool {
        align <= CLASS_STEP || align <= chunk_align(self.size())
    }

    /// The fast path of an allocation.
    #[inline(always)]
    pub(super) fn pop(&self) -> Option<NonNull<u8>> {
        self.caches.try_begin_own()?.stack().pop()
    }

    #[inline]
    pub(super) fn hold_own<'a>(&'a self, inside: Inside<'a>) -> HeldCache<'a, G> {
        self.caches.hold_own(&self.is_contended, inside)
    }

    /// The fast path of a free. Returns false, having done nothing, if the slow one is needed.
    ///
    /// # Safety
    /// As for `Stack::push`, and the chunk is not all that keeps the pool alive.
    #[inline(always)]
    pub(super) unsafe fn push(&self, chunk: NonNull<u8>) -> bool {
        // SAFETY: the chunk is of this class, and is not used again.
        !checks::ARE_ON
            && self
                .caches
                .try_begin_own()
                .is_some_and(|entered| unsafe { entered.stack().push(chunk) })
    }

    /// The chunks in use, from any thread.
    pub(super) fn read_live(&self) -> usize {
        let live =
            self.caches.iter().map(|cache| cache.bin.read_live()).fold(0, usize::wrapping_add);
        // A chunk that moves to a later cache during the sum is seen only as freed.
        live.cast_signed().max(0).cast_unsigned()
    }

    /// Allocates one chunk regardless of the ceiling, and closes the stack.
    ///
    /// # Safety
    /// The cache is of this class, and the stack is the cache's own. The stack has a chunk, or the class has a free
    /// bit.
    #[inline]
    pub(super) unsafe fn alloc(
        &self,
        (cache, stack): HeldCache<'_, G>,
        inside: Inside<'_>,
    ) -> NonNull<u8> {
        let lists = core::iter::once(cache).chain(self.caches.iter()).map(|cache| &cache.open);
        // SAFETY: no more chunks are asked for than there are bits, or than the stack has space for.
        unsafe {
            if stack.capacity() == 0 {
                let mut chunk = [MaybeUninit::uninit()];
                self.chunks.alloc(&mut chunk, lists, inside);
                stack.count(1, 0);
                return chunk[0].assume_init();
            }
            if stack.len() == 0 {
                let fair_share = self.chunks.free_count(inside).div_ceil(self.caches.count());
                let count = sizing::batch(stack.capacity()).min(fair_share);
                stack.refill(count, |slots| self.chunks.alloc(slots, lists, inside));
            }
            stack.force_pop()
        }
    }

    /// Frees one chunk regardless of the floor, and closes the stack.
    ///
    /// # Safety
    /// As for `drain`, and `chunk` is as for `Stack::push`.
    #[inline]
    pub(super) unsafe fn free(
        &self,
        chunk: NonNull<u8>,
        (cache, stack): HeldCache<'_, G>,
        index: Option<Index>,
        inside: Inside<'_>,
    ) {
        // SAFETY: the chunk and those on the stack are of this class, and their bits are clear.
        unsafe {
            let free = |chunks: &[_]| self.chunks.free(chunks, &cache.open, index, inside);
            if stack.capacity() == 0 {
                free(&[chunk]);
                return stack.count(0, 1);
            }
            if stack.len() == stack.capacity() {
                stack.flush(sizing::batch(stack.capacity()), free);
            }
            stack.force_push(chunk);
        }
    }

    /// Moves all of a stack to the bitmaps, and closes it.
    ///
    /// # Safety
    /// The cache is of this class, the stack is its own, and `index` is the pool's.
    pub(super) unsafe fn drain(
        &self,
        (cache, stack): HeldCache<'_, G>,
        index: Option<Index>,
        inside: Inside<'_>,
    ) {
        // SAFETY: the chunks on the stack are of this class, and their bits are clear.
        stack.flush(usize::MAX, |all| unsafe { self.chunks.free(all, &cache.open, index, inside) });
    }

    /// Unlinks the blocks that have no chunk in use or on a stack, as long as the class keeps its promised capacity.
    pub(super) fn remove_empty(&self, keep_oldest: bool, inside: Inside<'_>) -> Blocks {
        self.caches.iter().for_each(|cache| cache.open.clear(None));
        // SAFETY: the lists were just cleared.
        unsafe {
            self.chunks.remove_empty(
                keep_oldest,
                self.promised.get(),
                &self.caches.first.open,
                inside,
            )
        }
    }

    /// Frees every chunk, and returns how many were in use.
    ///
    /// # Safety
    /// No chunk is used again, and the stacks are closed.
    pub(super) unsafe fn free_all(&self, inside: Inside<'_>) -> usize {
        let mut on_stacks = 0;
        for cache in self.caches.iter() {
            cache.open.clear(None);
            cache.hold(inside).flush(usize::MAX, |chunks| on_stacks += chunks.len());
        }
        // SAFETY: the lists and the stacks were just cleared, and the caller has given up every chunk.
        let freed = unsafe { self.chunks.free_all(&self.caches.first.open, inside) } - on_stacks;
        self.caches.first.hold(inside).count(0, freed);
        freed
    }
}
