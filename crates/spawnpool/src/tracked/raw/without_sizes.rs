//! For callers that free without a size. Their fallback is a `Headed` one.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use super::label::Label;
use crate::budget::BUILT_IN_OWNER;
use crate::checks::heap::Owner;
use crate::checks::{Blame, Fault};
use crate::heap::{Global, Headed, LargeBlocks, block_bytes, is_in_region, layout_of};
use crate::tracked::heap::Tracked;

/// A `Tracked` whose blocks can be freed without their sizes.
pub type Unsized = Tracked<Headed<LargeBlocks>>;

/// The only value of that type that is needed.
pub const UNSIZED: Unsized = Tracked(Global::WITHOUT_SIZES);

/// A layout that frees a block of `Tracked`, and whose size is all usable. It aborts if that is not ours.
///
/// # Safety
/// `memory` is in use, and is ours or has 16 readable bytes before it.
#[inline(always)]
pub unsafe fn tracked_layout_of(memory: NonNull<u8>) -> Layout {
    #[cold]
    fn foreign(memory: NonNull<u8>) -> ! {
        Owner(BUILT_IN_OWNER).stop(Fault::Foreign, memory)
    }
    let trailer = if is_in_region(memory) { 0 } else { size_of::<Label>() };
    // SAFETY: a shorter layout is valid too.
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
    // SAFETY: the layout that is found leads to the same block.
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
