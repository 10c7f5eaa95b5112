//! Where blocks and fallback values come from.

mod buffer;

use alloc::boxed::Box;
use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use buffer::Buffer;

pub(crate) enum Source {
    Heap(&'static (dyn GlobalAlloc + Sync)),
    Buffer(Buffer),
}

/// The program's own heap, which holds our bookkeeping.
pub(crate) static GLOBAL_HEAP: Source = Source::Heap(&GlobalHeap);

#[cfg(feature = "std")]
pub(crate) static DEFAULT: Source = Source::Heap(&std::alloc::System);
#[cfg(not(feature = "std"))]
pub(crate) use GLOBAL_HEAP as DEFAULT;

impl Source {
    pub(crate) fn carving(memory: &'static mut [MaybeUninit<u8>]) -> Self {
        Self::Buffer(Buffer::new(memory))
    }

    /// The most that the caller's buffer can give at this alignment, if that is what this is.
    pub(crate) fn buffer_room(&self, align: usize) -> Option<usize> {
        match self {
            Self::Heap(_) => None,
            Self::Buffer(buffer) => Some(buffer.room(align)),
        }
    }

    pub(crate) fn lock(&self) -> Option<&crate::sync::Lock> {
        match self {
            Self::Heap(_) => None,
            Self::Buffer(buffer) => Some(&buffer.lock),
        }
    }

    #[cfg(feature = "checks")]
    pub(crate) fn could_hold(&self, memory: NonNull<u8>) -> bool {
        match self {
            Self::Heap(_) => true,
            Self::Buffer(buffer) => buffer.contains(memory),
        }
    }

    /// A size of zero takes nothing and always succeeds.
    pub(crate) fn take(&self, layout: Layout) -> Option<NonNull<u8>> {
        match self {
            _ if layout.size() == 0 => Some(dangling(layout)),
            // SAFETY: the size is not zero.
            Self::Heap(heap) => NonNull::new(unsafe { heap.alloc(layout) }),
            Self::Buffer(buffer) => buffer.take(layout),
        }
    }

    /// # Safety
    /// `memory` came from `take(layout)` on this source, and is not used again.
    pub(crate) unsafe fn give_back(&self, memory: NonNull<u8>, layout: Layout) {
        match self {
            _ if layout.size() == 0 => {}
            // SAFETY: passed on from the caller.
            Self::Heap(heap) => unsafe { heap.dealloc(memory.as_ptr(), layout) },
            // SAFETY: passed on from the caller.
            Self::Buffer(buffer) => unsafe { buffer.give_back(memory, layout.size()) },
        }
    }
}

/// An aligned address for a value of no size.
#[inline]
pub(crate) fn dangling(layout: Layout) -> NonNull<u8> {
    NonNull::new(core::ptr::without_provenance_mut(layout.align())).unwrap_or(NonNull::dangling())
}

/// `Box::new` that reports a full heap.
pub(crate) fn try_box<T>(value: T) -> Option<Box<T>> {
    let memory = GLOBAL_HEAP.take(Layout::new::<T>())?.cast::<T>();
    // SAFETY: the memory is fresh from the global heap with the layout of `T`, as `Box` requires.
    unsafe {
        memory.write(value);
        Some(Box::from_raw(memory.as_ptr()))
    }
}

struct GlobalHeap;

// SAFETY: both calls go unchanged to the registered global allocator.
unsafe impl GlobalAlloc for GlobalHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on from the caller.
        unsafe { alloc::alloc::alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { alloc::alloc::dealloc(memory, layout) }
    }
}
