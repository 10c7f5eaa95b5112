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

/// Default values that are never freed. They bypass the global allocator, so this may be called
/// inside it. They are made one by one, so a long array needs no long stack.
#[cfg(feature = "std")]
pub(crate) fn leak_on_system_heap<T: Default>(len: usize) -> Option<&'static mut [T]> {
    use core::alloc::GlobalAlloc;
    let layout = Layout::array::<T>(len).ok().filter(|layout| layout.size() > 0)?;
    // SAFETY: the size is not zero, and every item is written before the reference is made.
    unsafe {
        let first = NonNull::new(std::alloc::System.alloc(layout))?.cast::<T>();
        (0..len).for_each(|index| first.add(index).write(T::default()));
        Some(NonNull::slice_from_raw_parts(first, len).as_mut())
    }
}

/// The same straight from the OS, for where `malloc` may be ourselves and must not be called again.
#[cfg(feature = "sites")]
#[inline(never)]
pub(crate) fn leak_on_own_pages<T: Default>(len: usize) -> Option<&'static mut [T]> {
    let layout = Layout::array::<T>(len).ok()?;
    let first = crate::sys::os::map(layout.size().max(1), layout.align())?.cast::<T>();
    // SAFETY: the memory is fresh and is never unmapped, and every item is written first.
    unsafe {
        (0..len).for_each(|index| first.add(index).write(T::default()));
        Some(NonNull::slice_from_raw_parts(first, len).as_mut())
    }
}
