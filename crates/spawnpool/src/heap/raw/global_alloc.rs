//! The calls of `GlobalAlloc`: each tries the thread's cache inline, and otherwise calls the tiers.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use super::process::{HEAP, OwnCache};
use super::tiers::Tiers;
use crate::heap::global::Global;
use crate::heap::route::HeapClass;
use crate::raw::with_block_provenance;
use crate::sys::thread::{self, ThreadState};

impl<F: GlobalAlloc> Global<F> {
    #[inline(always)]
    fn tiers(&self) -> Tiers<'_, OwnCache> {
        Tiers { heap: &HEAP, caches: OwnCache, fallback: &self.fallback, role: self.role }
    }

    /// Resizes a block in place, or has the fallback resize its own. `None` if the caller must allocate and copy.
    ///
    /// # Safety
    /// As for `GlobalAlloc::realloc`.
    pub(crate) unsafe fn resize(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller says that `memory` is a live block with the layout `old`, and that `new` is valid for it.
        unsafe { self.tiers().resize(memory, old, new) }
    }

    /// Ends a `realloc` between small chunks: copies `bytes`, frees `old`, and returns `new`.
    ///
    /// # Safety
    /// `old` is a small chunk with this layout that is not used again. `old` and `new` both have at least `bytes`,
    /// which is a multiple of 16.
    #[inline(always)]
    pub(crate) unsafe fn finish_move(
        &self,
        state: &ThreadState,
        (old, layout): (NonNull<u8>, Layout),
        new: NonNull<u8>,
        bytes: usize,
    ) -> *mut u8 {
        // SAFETY: both chunks have at least `bytes`, and `old` is freed once, after the copy.
        unsafe {
            // Short copies are two moves that may overlap, which is cheaper than a call.
            match bytes {
                ..=32 => copy_ends::<16>(old, new, bytes),
                33..=64 => copy_ends::<32>(old, new, bytes),
                65..=128 => copy_ends::<64>(old, new, bytes),
                _ => return Self::copy_and_free(old, layout.size(), new, bytes, self),
            }
            match push(state, old, layout) {
                true => new.as_ptr(),
                false => Self::copy_and_free(old, layout.size(), new, 0, self),
            }
        }
    }

    // The slow paths are `extern "C"` so that callers know that they cannot unwind, and need no stack frame.

    /// Tries the cache in the ways that would make the inlined code too long: medium and aligned classes, and swapping
    /// a bin's stacks.
    ///
    /// # Safety
    /// As for `GlobalAlloc::alloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn alloc_cached(size: usize, align: usize, this: &Self) -> *mut u8 {
        thread::peek(move |state| {
            let cache = &state.parts.heap;
            match HeapClass::common(size, align).and_then(|class| cache.pop_or_swap(class)) {
                Some(block) => block.as_ptr(),
                // SAFETY: the caller passes the parts of a layout whose size is not zero.
                None => unsafe { Self::alloc_slow(size, align, this, false) },
            }
        })
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn free_cached(memory: NonNull<u8>, size: usize, align: usize, this: &Self) {
        // SAFETY: the caller gives up a block with this layout, and a layout that has a class was served from that
        // class.
        thread::peek(move |state| unsafe {
            if !HeapClass::common(size, align)
                .is_some_and(|class| state.parts.heap.push(class, memory))
            {
                Self::free_slow(memory, size, align, this);
            }
        });
    }

    /// # Safety
    /// As for `GlobalAlloc::alloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn alloc_slow(
        size: usize,
        align: usize,
        this: &Self,
        zeroed: bool,
    ) -> *mut u8 {
        // SAFETY: these are the parts of a layout whose size is not zero.
        let memory =
            unsafe { this.tiers().alloc(Layout::from_size_align_unchecked(size, align), zeroed) };
        memory.map_or(null_mut(), NonNull::as_ptr)
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`.
    #[cold]
    #[inline(never)]
    pub(crate) unsafe extern "C" fn free_slow(
        memory: NonNull<u8>,
        size: usize,
        align: usize,
        this: &Self,
    ) {
        // SAFETY: these are the parts of the layout that the block has.
        unsafe { this.tiers().free(memory, Layout::from_size_align_unchecked(size, align)) };
    }

    /// Copies `bytes` and frees `old`.
    ///
    /// # Safety
    /// `old` is a small chunk of `size` that is not used again. `old` and `new` both have at least `bytes`.
    #[inline(never)]
    unsafe extern "C" fn copy_and_free(
        old: NonNull<u8>,
        size: usize,
        new: NonNull<u8>,
        bytes: usize,
        this: &Self,
    ) -> *mut u8 {
        // SAFETY: the two chunks are distinct and have `bytes`. Every alignment up to 16 leads to the same class, so 1
        // can stand for the true one.
        unsafe {
            new.copy_from_nonoverlapping(old, bytes);
            this.dealloc(old.as_ptr(), Layout::from_size_align_unchecked(size, 1));
        }
        new.as_ptr()
    }

    /// # Safety
    /// As for `GlobalAlloc::realloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn realloc_slow(
        memory: NonNull<u8>,
        size: usize,
        align: usize,
        new_size: usize,
        this: &Self,
    ) -> *mut u8 {
        // SAFETY: the old layout is the block's, and the caller vouches that the new one is valid.
        let moved = unsafe {
            let [old, new] =
                [size, new_size].map(|size| Layout::from_size_align_unchecked(size, align));
            this.tiers().realloc(memory, old, new)
        };
        moved.map_or(null_mut(), NonNull::as_ptr)
    }
}

// SAFETY: each tier hands out memory of at least the layout's size and alignment that nobody else
// has, a layout always leads to the same tier, and nothing here unwinds.
unsafe impl<F: GlobalAlloc> GlobalAlloc for Global<F> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        match thread::try_peek(|state| pop(state, layout)) {
            Some(chunk) => chunk.as_ptr(),
            // SAFETY: these are the parts of a layout whose size is not zero.
            None => unsafe { Self::alloc_cached(size, align, self) },
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a block of ours, which is not null, and passes the layout that it was allocated
        // with.
        unsafe {
            let memory = with_block_provenance(NonNull::new_unchecked(memory));
            if thread::try_peek(|state| push(state, memory, layout).then_some(())).is_none() {
                Self::free_cached(memory, layout.size(), layout.align(), self);
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout has a size that is not zero, and a chunk is at least that large.
        unsafe {
            let Some(chunk) = thread::peek(|state| pop(state, layout)) else {
                return Self::alloc_slow(layout.size(), layout.align(), self, true);
            };
            chunk.write_bytes(0, layout.size());
            chunk.as_ptr()
        }
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        // SAFETY: `memory` is the caller's block with this layout. Chunks are multiples of 16, so both hold the smaller
        // size rounded up to 16.
        unsafe {
            let old = with_block_provenance(NonNull::new_unchecked(memory));
            let (Some(from), Some(to)) =
                (HeapClass::small(size, align), HeapClass::small(new_size, align))
            else {
                return Self::realloc_slow(old, size, align, new_size, self);
            };
            if from == to {
                return old.as_ptr();
            }
            let moved = thread::try_peek(
                #[inline(always)]
                |state| {
                    let (new, bytes) = (state.parts.heap.pop(to)?, (size.min(new_size) + 15) & !15);
                    Some(self.finish_move(state, (old, layout), new, bytes))
                },
            );
            moved.unwrap_or_else(|| Self::realloc_slow(old, size, align, new_size, self))
        }
    }
}

/// # Safety
/// As for `copy_nonoverlapping`, and `bytes` is from `N` to twice that.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(from: NonNull<u8>, to: NonNull<u8>, bytes: usize) {
    for at in [0, bytes - N] {
        // SAFETY: each move is within `bytes`.
        unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), N) };
    }
}

/// The fast path of an allocation.
#[inline(always)]
pub(crate) fn pop(state: &ThreadState, layout: Layout) -> Option<NonNull<u8>> {
    HeapClass::small(layout.size(), layout.align()).and_then(|class| state.parts.heap.pop(class))
}

/// The fast path of a free. Returns false, having done nothing, if the slow one is needed.
///
/// # Safety
/// As for `GlobalAlloc::dealloc`, and `memory` has its block's provenance.
#[inline(always)]
pub(crate) unsafe fn push(state: &ThreadState, memory: NonNull<u8>, layout: Layout) -> bool {
    // SAFETY: the caller gives up a block with this layout, and a small layout is always served from its class.
    let push = |class| unsafe { state.parts.heap.push(class, memory) };
    HeapClass::small(layout.size(), layout.align()).is_some_and(push)
}
