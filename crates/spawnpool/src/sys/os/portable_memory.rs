//! Memory from `std` alone. Regions come from the system allocator, and go back to
//! it only whole.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use std::alloc::System;

use super::MISSING_TAIL_BYTES;

pub(crate) fn page_bytes() -> usize {
    64 * 1024
}

pub(crate) fn processor_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) fn physical_bytes() -> Option<usize> {
    None
}

/// Zeroed memory.
pub(crate) fn map(bytes: usize, align: usize) -> Option<NonNull<u8>> {
    let layout = Layout::from_size_align(bytes, align).ok().filter(|_| bytes > 0)?;
    // SAFETY: the size is not zero.
    NonNull::new(unsafe { System.alloc_zeroed(layout) })
}

/// Zeroed memory that is aligned to its size, a power of two, but for its missing tail.
pub(crate) fn map_aligned(bytes: usize) -> Option<NonNull<u8>> {
    map(bytes.checked_sub(MISSING_TAIL_BYTES)?, bytes)
}

/// # Safety
/// The range came from `map_aligned`, and is not used again.
pub(crate) unsafe fn unmap(memory: NonNull<u8>, bytes: usize) {
    // SAFETY: `map_aligned` allocated it with this layout.
    unsafe {
        System.dealloc(
            memory.as_ptr(),
            Layout::from_size_align_unchecked(bytes - MISSING_TAIL_BYTES, bytes),
        )
    };
}

/// Always declines.
///
/// # Safety
/// It needs nothing, and is `unsafe` only to match the other systems.
pub(crate) unsafe fn discard(_memory: NonNull<u8>, _bytes: usize) -> bool {
    false
}

/// For the page before a block of the system's heap, which here always has a header of its own.
pub(crate) fn is_readable(_page: usize) -> bool {
    true
}
