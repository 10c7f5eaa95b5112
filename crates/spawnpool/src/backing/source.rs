//! Where blocks and fallback values come from.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::buffer::Buffer;
use crate::budget::uncharged;
use crate::raw::dangling;

pub(crate) enum Source {
    Heap(&'static (dyn GlobalAlloc + Sync)),
    Buffer(Buffer),
}

/// The program's own heap, which holds our bookkeeping.
pub(super) static GLOBAL_HEAP: Source = Source::Heap(&GlobalHeap);

/// Our own heap, whichever is the global allocator. It charges no budget, so a block counts once.
#[cfg(feature = "std")]
pub(super) static DEFAULT: Source = Source::Heap(&crate::heap::Global::new());
#[cfg(not(feature = "std"))]
pub(super) use GLOBAL_HEAP as DEFAULT;

impl Source {
    pub(crate) fn carving(memory: &'static mut [MaybeUninit<u8>]) -> Self {
        Self::Buffer(Buffer::new(memory))
    }

    /// The most that the caller's buffer can give at this alignment, if that is what this is.
    pub(crate) fn buffer_space(&self, align: usize) -> Option<usize> {
        match self {
            Self::Heap(_) => None,
            Self::Buffer(buffer) => Some(buffer.space(align)),
        }
    }

    pub(super) fn set_frozen(&self, is_frozen: bool) {
        if let Self::Buffer(buffer) = self {
            buffer.set_frozen(is_frozen);
        }
    }

    pub(super) fn could_hold(&self, memory: NonNull<u8>) -> bool {
        match self {
            Self::Heap(_) => true,
            Self::Buffer(buffer) => buffer.contains(memory),
        }
    }

    /// A size of zero needs no memory and always succeeds.
    pub(crate) fn alloc(&self, layout: Layout) -> Option<NonNull<u8>> {
        match self {
            _ if layout.size() == 0 => Some(dangling(layout)),
            // SAFETY: the size is not zero.
            Self::Heap(heap) => NonNull::new(unsafe { heap.alloc(layout) }),
            Self::Buffer(buffer) => buffer.alloc(layout),
        }
    }

    /// # Safety
    /// `memory` came from `alloc(layout)` on this source, and is not used again.
    pub(crate) unsafe fn free(&self, memory: NonNull<u8>, layout: Layout) {
        match self {
            _ if layout.size() == 0 => {}
            // SAFETY: this heap gave it, with this layout.
            Self::Heap(heap) => unsafe { heap.dealloc(memory.as_ptr(), layout) },
            // SAFETY: this buffer gave it, with this size.
            Self::Buffer(buffer) => unsafe { buffer.free(memory, layout.size()) },
        }
    }

    /// Gives it another size, at the same alignment. A buffer never refuses a smaller one.
    ///
    /// # Safety
    /// `memory` came from `alloc(layout)` on this source. `size` is not zero, and is valid for that alignment.
    /// Unless the result is `None`, only that is used from now on.
    pub(super) unsafe fn resize(
        &self,
        memory: NonNull<u8>,
        layout: Layout,
        size: usize,
    ) -> Option<NonNull<u8>> {
        match self {
            Self::Heap(heap) => {
                // SAFETY: this heap gave it, with this layout, and the new size is valid.
                NonNull::new(unsafe { heap.realloc(memory.as_ptr(), layout, size) })
            }
            Self::Buffer(buffer) if size > layout.size() => {
                let moved = buffer.alloc(Layout::from_size_align(size, layout.align()).ok()?)?;
                // SAFETY: this buffer gave it, with this size, and the new memory is larger and apart.
                unsafe {
                    moved.copy_from_nonoverlapping(memory, layout.size());
                    buffer.free(memory, layout.size());
                }
                Some(moved)
            }
            Self::Buffer(buffer) => {
                // SAFETY: this buffer gave it, with this size.
                unsafe { buffer.shrink(memory, layout.size(), size) };
                Some(memory)
            }
        }
    }
}

struct GlobalHeap;

// SAFETY: both calls go unchanged to the registered global allocator.
unsafe impl GlobalAlloc for GlobalHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // The scope may be that of an actor whose call only happened to make a shared pool grow.
        // SAFETY: the caller's layout has a size that is not zero.
        uncharged(|| unsafe { alloc::alloc::alloc(layout) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the two contracts are the same.
        unsafe { alloc::alloc::dealloc(memory, layout) }
    }
}
