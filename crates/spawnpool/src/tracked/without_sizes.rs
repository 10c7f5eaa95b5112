//! For callers that free without a size. Their fallback is a `Headed` one.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use super::Tracked;
use super::label::Label;
use crate::global::{block_bytes, extents};

/// A layout that frees a block of `Global`, and whose size is all usable. `None` if it is not ours.
///
/// # Safety
/// `memory` is in use, and is ours or has 16 readable bytes before it.
#[inline(always)]
pub unsafe fn layout_of(memory: NonNull<u8>) -> Option<Layout> {
    // SAFETY: passed on from the caller.
    unsafe { extents::layout_of(memory) }
}

/// The same for a block of `Tracked`. It aborts if that is not ours.
///
/// # Safety
/// As for `layout_of`.
#[inline(always)]
pub unsafe fn tracked_layout_of(memory: NonNull<u8>) -> Layout {
    #[cold]
    fn foreign(memory: NonNull<u8>) -> ! {
        crate::checks::stop(crate::checks::Fault::Foreign, memory, "default")
    }
    let trailer = if extents::is_in_region(memory) { 0 } else { size_of::<Label>() };
    // SAFETY: passed on from the caller; a shorter layout is valid too.
    unsafe {
        let layout = layout_of(memory).unwrap_or_else(|| foreign(memory));
        Layout::from_size_align_unchecked(layout.size() - trailer, layout.align())
    }
}

/// Counts an over-aligned block under the layout that its free will find.
///
/// # Safety
/// As for `GlobalAlloc::alloc`.
pub unsafe fn alloc_aligned<F: GlobalAlloc>(heap: &Tracked<F>, layout: Layout) -> *mut u8 {
    // SAFETY: passed on from the caller; the layout that is found leads to the same block.
    unsafe {
        if block_bytes(layout).is_none() {
            return heap.alloc(layout);
        }
        let charge = |memory| {
            let found = tracked_layout_of(memory);
            Tracked::alloc_slow(found.size(), found.align(), heap, Some(memory), false)
        };
        NonNull::new(heap.0.alloc(layout)).map_or(null_mut(), charge)
    }
}

/// With the `checks` feature, stops the process if it is a block of `Global` with another size.
///
/// # Safety
/// No other thread frees `memory` meanwhile.
pub unsafe fn check_size(_memory: NonNull<u8>, _size: usize) {
    #[cfg(feature = "checks")]
    crate::global::checked::verify_if_ours(_memory, _size);
}
