//! The `Allocator` traits of the standard library and of `allocator-api2`, both written once.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

/// What either trait needs. Any size may be zero, and `resize` may change the alignment.
///
/// # Safety
/// Memory is valid for its layout until it is freed or resized, or the allocator and all its clones have gone. No safe
/// call on a shared reference takes it away. No method unwinds, and nor does dropping the allocator.
pub(crate) unsafe trait ForCollections {
    fn alloc(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// # Safety
    /// `memory` is from this allocator with this layout, and is not used again.
    unsafe fn free(&self, memory: NonNull<u8>, layout: Layout);

    /// Keeps the bytes that both layouts have. After a refusal, the value is as it was.
    ///
    /// # Safety
    /// `memory` is from this allocator with the old layout. After a success, only the result is used.
    unsafe fn resize(&self, memory: NonNull<u8>, old: Layout, new: Layout) -> Option<NonNull<u8>>;
}

/// Implements each trait that is enabled for `$Type`, on the `ForCollections` that `$inner` makes from it.
macro_rules! allocator_traits {
    ($Type:ty, |$this:ident| $inner:expr) => {
        #[cfg(feature = "allocator-api2")]
        allocator_traits!(allocator_api2: $Type, |$this| $inner);
        #[cfg(std_allocator)]
        allocator_traits!(core: $Type, |$this| $inner);
    };
    ($library:ident: $Type:ty, |$this:ident| $inner:expr) => {
        // SAFETY: `ForCollections` promises all that the trait asks. A result is never longer than its layout, so
        // the layout that fits a value is the very one that it was made with.
        unsafe impl $library::alloc::Allocator for $Type {
            #[inline(always)]
            fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, $library::alloc::AllocError> {
                let $this = self;
                let memory = $inner.alloc(layout).ok_or($library::alloc::AllocError)?;
                Ok(NonNull::slice_from_raw_parts(memory, layout.size()))
            }

            #[inline]
            unsafe fn deallocate(&self, memory: NonNull<u8>, layout: Layout) {
                let $this = self;
                // SAFETY: the caller gives up a value of this allocator, which has this layout.
                unsafe { $inner.free(memory, layout) }
            }

            #[inline]
            unsafe fn grow(
                &self,
                memory: NonNull<u8>,
                old: Layout,
                new: Layout,
            ) -> Result<NonNull<[u8]>, $library::alloc::AllocError> {
                let $this = self;
                // SAFETY: the caller gives up a value of this allocator, which has the old layout.
                let memory = unsafe { $inner.resize(memory, old, new) };
                Ok(NonNull::slice_from_raw_parts(memory.ok_or($library::alloc::AllocError)?, new.size()))
            }

            unsafe fn shrink(
                &self,
                memory: NonNull<u8>,
                old: Layout,
                new: Layout,
            ) -> Result<NonNull<[u8]>, $library::alloc::AllocError> {
                // SAFETY: our `grow` takes a smaller size too.
                unsafe { $library::alloc::Allocator::grow(self, memory, old, new) }
            }
        }
    };
}

pub(crate) use allocator_traits;
