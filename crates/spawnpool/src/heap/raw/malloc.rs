//! The process's heap for callers that free without a size.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::marker::PhantomData;
use core::ptr::NonNull;
use std::alloc::System;

use super::cache::Cache;
use super::extents::class_of;
use super::headed::Headed;
use super::large;
use super::process::{HEAP, OwnCache};
use super::tiers::Tiers;
use crate::heap::global::{Global, Role};
use crate::heap::route::{CHUNK_UNIT, HeapClass};
use crate::raw::with_block_provenance;
use crate::sys::thread::ThreadState;

/// The heap's own large blocks, or the system's where it has none.
pub struct LargeBlocks;

impl LargeBlocks {
    const INNER: &dyn GlobalAlloc =
        if large::IS_POSSIBLE { &large::MappedBlocks(&HEAP) } else { &System };
    const ROLE: Role = if large::IS_POSSIBLE { Role::Own } else { Role::Foreign };
}

impl Global<Headed<LargeBlocks>> {
    pub(crate) const WITHOUT_SIZES: Self =
        Self { fallback: Headed(LargeBlocks), role: LargeBlocks::ROLE };
}

// SAFETY: every call goes unchanged to one and the same allocator.
unsafe impl GlobalAlloc for LargeBlocks {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller passes a layout whose size is not zero.
        unsafe { Self::INNER.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller passes a layout whose size is not zero.
        unsafe { Self::INNER.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: every block of ours came from `INNER`, and the caller gives this one up with its layout.
        unsafe { Self::INNER.dealloc(memory, layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: every block of ours came from `INNER`, and the caller passes its layout and a valid new size.
        unsafe { Self::INNER.realloc(memory, layout, new_size) }
    }
}

/// What `mallinfo2` gives, in bytes.
pub struct HeapInfo {
    /// All that is in use or kept for reuse, large blocks included.
    pub reserved: usize,
    /// All that is in use.
    pub live: usize,
    /// The large blocks in use.
    pub large: usize,
    /// The number of large blocks in use.
    pub large_count: usize,
    /// What a trim would return at the least.
    pub dirty: usize,
}

/// The calling thread's cache, for a `malloc` replacement. If the cache is not open, every pop and push fails.
#[derive(Clone, Copy)]
pub struct ThreadCache<'a>(&'a Cache, PhantomData<*mut ()>);

/// The tiers for the slow paths, which find the thread's cache themselves.
const TIERS: Tiers<'static, OwnCache> = Tiers {
    heap: &HEAP,
    caches: OwnCache,
    fallback: &Headed(LargeBlocks),
    role: LargeBlocks::ROLE,
};

impl<'a> ThreadCache<'a> {
    /// # Safety
    /// `state` is the calling thread's state, or `NOT_STARTED`.
    #[inline(always)]
    pub unsafe fn of(state: &'a ThreadState) -> Self {
        Self(&state.parts.heap, PhantomData)
    }

    /// A chunk of up to 1 KiB that is aligned to 16, if there is one at hand.
    #[inline(always)]
    pub fn pop(&self, size: usize) -> Option<NonNull<u8>> {
        self.0.pop(HeapClass::small(size, CHUNK_UNIT)?)
    }

    /// Like `pop`, for most layouts that have a class. This also tries the chunks that `push` has freed, but takes no
    /// lock.
    #[inline(always)]
    pub fn pop_any(&self, size: usize, align: usize) -> Option<NonNull<u8>> {
        self.0.pop_or_swap(HeapClass::common(size, align)?)
    }

    /// Frees a block into the cache. Returns false, having done nothing, if the block has no class or its stack is
    /// full.
    ///
    /// # Safety
    /// `memory` is null, is a block that is not used again, or is in none of our regions.
    #[inline(always)]
    pub unsafe fn push(&self, memory: *mut u8) -> bool {
        // SAFETY: the caller gives up `memory` if it is in a region, and `class_of` gives a class only for such a
        // block.
        unsafe { class_of(memory).is_some_and(|class| self.push_for_later(class, memory)) }
    }

    /// Like `push`, for a small chunk that is probably of `size`. This is quicker, since the processor can choose the
    /// stack without waiting for the lookup of the chunk's class.
    ///
    /// # Safety
    /// As for `push`.
    #[inline(always)]
    pub unsafe fn push_sized(&self, memory: *mut u8, size: usize) -> bool {
        // SAFETY: the caller gives up `memory` if it is in a region, and it is pushed only if `class_of` confirms the
        // class.
        let push = |class| unsafe {
            class_of(memory) == Some(class) && self.push_for_later(class, memory)
        };
        HeapClass::small(size, CHUNK_UNIT).is_some_and(push)
    }

    /// Like `push`, for a small chunk that is known to have `bytes`.
    ///
    /// # Safety
    /// `memory` is a small chunk of `bytes` with the usual alignment, and is not used again.
    #[inline(always)]
    pub unsafe fn push_small(&self, memory: *mut u8, bytes: usize) -> bool {
        // SAFETY: the caller gives up a chunk of `bytes`, and a small chunk's size gives its class.
        HeapClass::small(bytes, CHUNK_UNIT)
            .is_some_and(|class| unsafe { self.push_for_later(class, memory) })
    }

    /// # Safety
    /// `memory` is a block of this class that is not used again.
    #[inline(always)]
    unsafe fn push_for_later(&self, class: HeapClass, memory: *mut u8) -> bool {
        // SAFETY: the caller gives up a block of this class, so `memory` is not null.
        unsafe {
            self.0.push_for_later(class, with_block_provenance(NonNull::new_unchecked(memory)))
        }
    }

    /// Resizes a block within its class, or moves it to a chunk from the cache. `None`, with the block untouched, if
    /// the slow path is needed.
    ///
    /// # Safety
    /// `memory` is a block in use, or is in none of our regions. On success it is not used again.
    #[inline(always)]
    pub unsafe fn realloc_quickly(&self, memory: NonNull<u8>, size: usize) -> Option<NonNull<u8>> {
        // SAFETY: `class_of` gives the class of the caller's block. The new block does not overlap it, and the copy
        // fits both.
        unsafe {
            let (from, to) = (class_of(memory.as_ptr())?, HeapClass::common(size, CHUNK_UNIT)?);
            if from == to {
                // A thread whose calls are recorded can be given a closed cache, so that every call takes the slow
                // path.
                return self.0.is_open().then_some(memory);
            } else if from.is_span() && to.is_span() {
                return None;
            }
            let moved = self.0.pop_or_swap(to)?;
            moved.copy_from_nonoverlapping(memory, from.bytes().min(to.bytes()));
            if !self.push_for_later(from, memory.as_ptr()) {
                self.0.enter(&HEAP).free(from, with_block_provenance(memory));
            }
            Some(moved)
        }
    }

    /// # Safety
    /// The size is not zero.
    #[inline]
    pub unsafe fn alloc(layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        // SAFETY: the size is not zero.
        unsafe { TIERS.alloc(layout, zeroed) }
    }

    /// # Safety
    /// `layout` is what `layout_of` gives for `memory`, which is not used again.
    #[inline]
    pub unsafe fn free(memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the layout leads to the tier that gave the block.
        unsafe { TIERS.free(with_block_provenance(memory), layout) }
    }

    /// # Safety
    /// `old` is what `layout_of` gives for `memory`, which is not used again unless the call fails. `new` is aligned to
    /// 16, and its size is not zero.
    #[inline]
    pub unsafe fn realloc(memory: NonNull<u8>, old: Layout, new: Layout) -> Option<NonNull<u8>> {
        // SAFETY: `old` and `new` may differ in alignment, but only a span or a large block is then resized without a
        // new allocation. A span is freed by its length alone, and a large block's header keeps its true alignment.
        unsafe { TIERS.realloc(with_block_provenance(memory), old, new) }
    }

    /// Returns every free page to the OS, and says whether there was any.
    pub fn trim() -> bool {
        TIERS.trim()
    }

    /// The figures of the whole heap, not only of this thread.
    pub fn info() -> HeapInfo {
        let (stats, large) = (TIERS.stats(), HEAP.residency.outside_bytes());
        HeapInfo {
            reserved: stats.reserved_bytes,
            live: stats.live_bytes,
            large,
            large_count: HEAP.residency.outside_count(),
            dirty: HEAP.dirty_bytes(),
        }
    }
}
