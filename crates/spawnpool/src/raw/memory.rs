//! Pointers and plain allocations, for our own bookkeeping.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::alloc::Layout;
use core::ptr::NonNull;

/// An aligned address for a value of no size.
#[inline]
pub(crate) fn dangling(layout: Layout) -> NonNull<u8> {
    NonNull::new(core::ptr::without_provenance_mut(layout.align())).unwrap_or(NonNull::dangling())
}

/// Turns a pointer that came back from the user into one that may reach all the memory around it.
///
/// The user's pointer may have passed through a `Box` or a reference, and then covers its value
/// alone. The memory's provenance must have been exposed when we got it. See `docs/safety.md`.
#[inline(always)]
pub(crate) fn with_block_provenance(memory: NonNull<u8>) -> NonNull<u8> {
    NonNull::with_exposed_provenance(memory.addr())
}

/// A value larger than this is worth a call to keep it off the stack.
#[inline(always)]
pub(crate) const fn is_large<T>() -> bool {
    size_of::<T>() > 1024
}

/// Runs `allocate`, whose memory a `T` is then moved into. The compiler builds such a value in its place, as it does
/// for `Box::new`, only if it can see that nothing touched it meanwhile. It takes any of our atomic counts to do so,
/// unless they are inside a call.
#[inline(always)]
pub(crate) fn allocating_for<T, R>(allocate: impl FnOnce() -> R) -> R {
    #[inline(never)]
    fn out_of_line<R>(allocate: impl FnOnce() -> R) -> R {
        allocate()
    }
    if const { is_large::<T>() } { out_of_line(allocate) } else { allocate() }
}

/// `Box::new` that reports a full heap.
pub(crate) fn try_box<T>(value: T) -> Option<Box<T>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the size is not zero, and the memory is from the global heap with the layout of `T`,
    // as `Box` requires.
    unsafe {
        let memory = NonNull::new(alloc::alloc::alloc(Layout::new::<T>()))?.cast::<T>();
        memory.write(value);
        Some(Box::from_raw(memory.as_ptr()))
    }
}
