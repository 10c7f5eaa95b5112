//! For callers that free without a size. Their fallback is a `Headed` one.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use super::global_alloc::try_free;
use super::label::TRAILER_BYTES;
use crate::checks::heap::BudgetNumber;
use crate::checks::{ARE_ON, Blame, Fault, live_blocks};
use crate::heap::{
    Global, Headed, LargeBlocks, block_bytes, headed_layout, is_in_region, layout_of,
    small_chunk_bytes,
};
use crate::raw::with_block_provenance;
use crate::sys::{BUILT_IN, thread};
use crate::tracked::heap::Tracked;

/// A `Tracked` whose blocks can be freed without their sizes.
pub type Unsized = Tracked<Headed<LargeBlocks>>;

/// The only value of that type that is needed.
pub const UNSIZED: Unsized = Tracked(Global::WITHOUT_SIZES);

/// A layout that frees a block of `Tracked`, and whose size is all usable. It aborts if that is not ours.
///
/// # Safety
/// `memory` is a block in use, of any allocator.
#[inline(always)]
pub unsafe fn tracked_layout_of(memory: NonNull<u8>) -> Layout {
    #[cold]
    fn foreign(memory: NonNull<u8>) -> ! {
        BudgetNumber(BUILT_IN).stop(Fault::Foreign, memory)
    }
    let trailer = if is_in_region(memory) { 0 } else { TRAILER_BYTES };
    // SAFETY: a shorter layout is valid too.
    unsafe {
        let layout = layout_of(memory).unwrap_or_else(|| foreign(memory));
        Layout::from_size_align_unchecked(layout.size() - trailer, layout.align())
    }
}

/// Frees a small chunk of `UNSIZED` if that is quick, and leaves all else to `otherwise`. Every call in it is a last
/// one, so that it needs no frame.
///
/// # Safety
/// `memory` is null, or is as for `tracked_layout_of` and is not used again.
#[inline(always)]
pub unsafe fn free_small_or_else(memory: *mut u8, otherwise: impl FnOnce()) {
    // SAFETY: a small chunk has tags, and its size is that of its class.
    unsafe {
        thread::try_peek(
            #[inline(always)]
            |state| {
                let bytes = small_chunk_bytes(memory)?;
                let block = with_block_provenance(NonNull::new_unchecked(memory));
                try_free(state, block, Layout::from_size_align_unchecked(bytes, 16), bytes)
                    .then_some(())
            },
        )
        .unwrap_or_else(otherwise);
    }
}

/// Whether it is a block of `Tracked`, and not another allocator's.
///
/// # Safety
/// As for `tracked_layout_of`.
#[inline(always)]
pub unsafe fn is_tracked_block(memory: NonNull<u8>) -> bool {
    // SAFETY: the caller gives a block in use.
    is_in_region(memory)
        || unsafe {
            // With checks, a guard lies between a block and its header.
            if ARE_ON { live_blocks::contains(memory) } else { headed_layout(memory).is_some() }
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
