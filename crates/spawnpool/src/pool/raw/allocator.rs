//! Collections in a pool.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

use super::by_address::ByAddress;
use crate::checks;
use crate::pool::{Pool, SyncPool};
use crate::raw::{dangling, with_block_provenance};

#[inline]
fn alloc(pool: &impl ByAddress, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
    let memory = match pool.alloc_chunk(layout) {
        Some(chunk) => chunk,
        None if layout.size() == 0 => dangling(layout),
        None => pool.alloc_any(layout).map_err(|_| AllocError)?.0,
    };
    // No more than was asked for, so that a free comes with the very same layout.
    Ok(NonNull::slice_from_raw_parts(memory, layout.size()))
}

/// # Safety
/// As for `Allocator::deallocate`.
#[inline]
unsafe fn free(pool: &impl ByAddress, memory: NonNull<u8>, layout: Layout) {
    // SAFETY: passed on from the caller.
    unsafe {
        if layout.size() != 0 && (checks::ARE_ON || !pool.free_chunk(memory)) {
            pool.free_any(memory, layout);
        }
    }
}

/// # Safety
/// As for `Allocator::grow` or `shrink`.
unsafe fn resize(
    pool: &impl ByAddress,
    memory: NonNull<u8>,
    old: Layout,
    new: Layout,
) -> Result<NonNull<[u8]>, AllocError> {
    let in_place = || {
        // SAFETY: passed on from the caller; it is a chunk that holds the new size.
        unsafe { pool.note_resized(memory, old, new) };
        NonNull::slice_from_raw_parts(with_block_provenance(memory), new.size())
    };
    let has_both = old.size() != 0 && new.size() != 0;
    // SAFETY: it is a value of this pool with the old layout.
    if has_both && unsafe { pool.resize_in_run(memory, old, new) } {
        return Ok(NonNull::slice_from_raw_parts(with_block_provenance(memory), new.size()));
    }
    let moved = match has_both.then(|| pool.is_in_class_of(memory, new)).flatten() {
        Some(true) => return Ok(in_place()),
        // A smaller class is only better if there is space in it.
        Some(false) => match pool.alloc_if_possible(new) {
            Some(moved) => moved,
            None => return Ok(in_place()),
        },
        None if has_both && new.size() <= old.size() => {
            let in_class = pool.has_class_for(new).then(|| pool.alloc_if_possible(new)).flatten();
            // SAFETY: it is a value of this pool with the old layout.
            let shrink = || unsafe { pool.shrink_in_fallback(memory, old, new) };
            if let Some(shrunk) = in_class.is_none().then(shrink).flatten() {
                return Ok(NonNull::slice_from_raw_parts(shrunk, new.size()));
            }
            in_class.map_or_else(|| alloc(pool, new).map(NonNull::cast), Ok)?
        }
        None => alloc(pool, new)?.cast(),
    };
    // SAFETY: passed on from the caller; the new memory is apart from the old.
    unsafe {
        moved.copy_from_nonoverlapping(memory, old.size().min(new.size()));
        free(pool, memory, old);
    }
    Ok(NonNull::slice_from_raw_parts(moved, new.size()))
}

macro_rules! allocator_for {
    ($Pool:ident) => {
        // SAFETY: a chunk stays valid until it is freed, and every clone is the same pool.
        unsafe impl Allocator for $Pool {
            #[inline]
            fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
                alloc(self, layout)
            }

            #[inline]
            unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout) {
                // SAFETY: passed on from the caller.
                unsafe { free(self, memory, layout) }
            }

            unsafe fn grow(
                &self,
                memory: NonNull<u8>,
                old: Layout,
                new: Layout,
            ) -> Result<NonNull<[u8]>, AllocError> {
                // SAFETY: passed on from the caller.
                unsafe { resize(self, memory, old, new) }
            }

            unsafe fn shrink(
                &self,
                memory: NonNull<u8>,
                old: Layout,
                new: Layout,
            ) -> Result<NonNull<[u8]>, AllocError> {
                // SAFETY: passed on from the caller.
                unsafe { resize(self, memory, old, new) }
            }
        }
    };
}

allocator_for!(Pool);
allocator_for!(SyncPool);
