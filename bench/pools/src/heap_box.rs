//! `Box` on a chosen heap, so that one program can compare several. Its calls go straight to the
//! heap, as those of a `Box` do in a build with LTO.

use std::alloc::{GlobalAlloc, Layout, System, handle_alloc_error};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// Names a global allocator.
pub trait Heap: Clone + Default + Sync + 'static {
    /// That allocator.
    fn get() -> &'static impl GlobalAlloc;
}

macro_rules! heap {
    ($(#[$doc:meta])* $Name:ident, $Type:ty, $value:expr) => {
        $(#[$doc])*
        #[derive(Clone, Default)]
        pub struct $Name;

        impl Heap for $Name {
            #[inline(always)]
            fn get() -> &'static impl GlobalAlloc {
                static HEAP: $Type = $value;
                &HEAP
            }
        }
    };
}

heap!(/** `Global`. */ Ours, spawnpool::Global, spawnpool::Global::new());
heap!(/** mimalloc. */ Mimalloc, mimalloc::MiMalloc, mimalloc::MiMalloc);
heap!(/** The system's `malloc`. */ Glibc, System, System);

/// Owns a `T` on the heap `H`.
pub struct HeapBox<T, H: Heap>(NonNull<T>, PhantomData<(T, H)>);

impl<T, H: Heap> HeapBox<T, H> {
    /// Moves `value` to the heap.
    #[inline(always)]
    pub fn new(value: T) -> Self {
        const { assert!(size_of::<T>() > 0) };
        // SAFETY: the size is not zero, and the memory is fresh.
        unsafe {
            let memory = NonNull::new(H::get().alloc(Layout::new::<T>()).cast::<T>());
            let memory = memory.unwrap_or_else(|| handle_alloc_error(Layout::new::<T>()));
            memory.write(value);
            Self(memory, PhantomData)
        }
    }
}

impl<T, H: Heap> Deref for HeapBox<T, H> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: we own the value.
        unsafe { self.0.as_ref() }
    }
}

impl<T, H: Heap> DerefMut for HeapBox<T, H> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: we own the value.
        unsafe { self.0.as_mut() }
    }
}

impl<T, H: Heap> Drop for HeapBox<T, H> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: we own the value, and `new` allocated it with this layout.
        unsafe {
            self.0.drop_in_place();
            H::get().dealloc(self.0.as_ptr().cast(), Layout::new::<T>());
        }
    }
}
