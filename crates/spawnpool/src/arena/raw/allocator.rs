//! Collections in an arena.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

use crate::arena::Arena;
use crate::raw::with_block_provenance;

impl Arena {
    /// # Safety
    /// As for `Allocator::grow` or `shrink`.
    unsafe fn resize(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        let memory = with_block_provenance(memory);
        // SAFETY: it is a value of this arena with the old layout.
        let resize = || unsafe { self.0.bump().resize_last(memory, old.size(), new.size()) };
        if memory.addr().get().is_multiple_of(new.align()) && (resize() || new.size() <= old.size())
        {
            return Ok(NonNull::slice_from_raw_parts(memory, new.size()));
        }
        let moved = (&self).allocate(new)?;
        // SAFETY: both hold the smaller size, and the new memory is apart from the old.
        unsafe { moved.cast().copy_from_nonoverlapping(memory, old.size().min(new.size())) };
        Ok(moved)
    }
}

// SAFETY: memory stays valid until it is freed, or until a reset, the drop or the scope's end. None
// of those three can happen while a reference lives.
unsafe impl Allocator for &Arena {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let memory = self.0.bump().alloc(layout).map_err(|_| AllocError)?;
        Ok(NonNull::slice_from_raw_parts(memory, layout.size()))
    }

    /// The last allocation gives its space back. The reset frees any other.
    #[inline]
    unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: it is a value of this arena with this layout, and is not used again.
        unsafe { self.0.bump().free(with_block_provenance(memory), layout.size()) }
    }

    unsafe fn grow(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the two contracts are the same.
        unsafe { self.resize(memory, old, new) }
    }

    unsafe fn shrink(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the two contracts are the same.
        unsafe { self.resize(memory, old, new) }
    }
}
