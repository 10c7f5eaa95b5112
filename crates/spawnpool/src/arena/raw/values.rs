//! Typed values, in an `Arena` or a `SyncArena`.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::mem::needs_drop;
use core::ptr::NonNull;

use super::bump::{Bump, Finaliser};
use crate::error::{Cause, Error, Result};
use crate::raw::allocating_for;

#[repr(C)]
struct Owned<T> {
    finaliser: Finaliser,
    value: T,
}

impl<T> Owned<T> {
    /// # Safety
    /// `finaliser` starts a live `Owned<T>`, whose value is not used again.
    unsafe fn drop_value(finaliser: NonNull<Finaliser>) {
        // SAFETY: the finaliser is the first field, and the value is initialised.
        unsafe { (&raw mut (*finaliser.cast::<Self>().as_ptr()).value).drop_in_place() };
    }
}

/// Gives a caller the bump that it may use now. In a `SyncArena`, each call may get a different bump.
///
/// # Safety
/// An implementation lets nothing else use the bump while `work` runs. What `work` allocates there stays valid for as
/// long as `self` is borrowed.
#[expect(clippy::mut_from_ref, reason = "each call returns different memory")]
pub(in crate::arena) unsafe trait Bumps: Sized {
    /// Runs one of the bump's fast paths. Gives `None` if `work` does, or if the calling thread has no bump at hand.
    fn quickly<R>(&self, work: impl FnOnce(&Bump) -> Option<R>) -> Option<R>;

    fn slowly<R>(&self, work: impl FnOnce(&Bump) -> Result<R>) -> Result<R>;

    #[inline(always)]
    fn alloc_layout(&self, layout: Layout) -> Result<NonNull<u8>> {
        match self.quickly(
            #[inline(always)]
            |bump| bump.try_alloc(layout),
        ) {
            Some(memory) => Ok(memory),
            None => self.alloc_layout_slowly(layout),
        }
    }

    #[cold]
    #[inline(never)]
    fn alloc_layout_slowly(&self, layout: Layout) -> Result<NonNull<u8>> {
        self.slowly(|bump| bump.alloc_slowly(layout))
    }

    #[inline(always)]
    fn alloc_uninit<T>(&self) -> Result<NonNull<T>> {
        let layout = Layout::new::<T>();
        match self.quickly(
            #[inline(always)]
            |bump| bump.try_alloc_sized(layout),
        ) {
            Some(memory) => Ok(memory.cast()),
            None => Ok(self.alloc_layout_slowly(layout)?.cast()),
        }
    }

    /// Moves `value` into the arena, which never runs its destructor.
    #[inline(always)]
    fn alloc<T>(&self, value: T) -> Result<&mut T> {
        let mut memory = allocating_for::<T, _>(
            #[inline(always)]
            || self.alloc_uninit::<T>(),
        )?;
        // SAFETY: the memory is fresh, has the layout of `T`, and is nobody else's while `self` is borrowed.
        unsafe {
            memory.write(value);
            Ok(memory.as_mut())
        }
    }

    #[inline(always)]
    fn alloc_with<T>(&self, make: impl FnOnce() -> T) -> Result<&mut T> {
        let mut memory = self.alloc_uninit::<T>()?;
        // SAFETY: the memory is fresh, has the layout of `T`, and is nobody else's while `self` is borrowed.
        unsafe {
            memory.write(make());
            Ok(memory.as_mut())
        }
    }

    /// Moves `value` into the arena, which runs its destructor when the bump is rewound. What the value borrowed could
    /// be gone by then, so `T` must be `'static`.
    #[inline(always)]
    fn alloc_owned<T: Send + 'static>(&self, value: T) -> Result<&mut T> {
        if !needs_drop::<T>() {
            return self.alloc(value);
        }
        let layout = Layout::new::<Owned<T>>();
        let own = |bump: &Bump, memory: NonNull<u8>| {
            // SAFETY: the memory starts with space for a finaliser. The value is written before anything can panic,
            // and the bump cannot go back while `self` is borrowed.
            unsafe { bump.add_finaliser(memory.cast(), Owned::<T>::drop_value) };
            memory.cast::<Owned<T>>()
        };
        let owned = allocating_for::<T, _>(
            #[inline(always)]
            || match self.quickly(|bump| Some(own(bump, bump.try_alloc_sized(layout)?))) {
                Some(owned) => Ok(owned),
                None => cold(|| self.slowly(|bump| Ok(own(bump, bump.alloc_slowly(layout)?)))),
            },
        )?;
        // SAFETY: the memory is fresh, has the layout of `Owned<T>`, and is nobody else's while `self` is borrowed. The
        // reference covers the value alone, not the finaliser.
        unsafe {
            let memory = &raw mut (*owned.as_ptr()).value;
            memory.write(value);
            Ok(&mut *memory)
        }
    }

    #[inline]
    fn copy_slice<T: Copy>(&self, items: &[T]) -> Result<&mut [T]> {
        let first = self.alloc_layout(Layout::for_value(items))?.cast::<T>().as_ptr();
        // SAFETY: the memory is fresh, has the layout of `items`, and is nobody else's while `self` is borrowed.
        unsafe {
            first.copy_from_nonoverlapping(items.as_ptr(), items.len());
            Ok(core::slice::from_raw_parts_mut(first, items.len()))
        }
    }

    #[inline]
    fn copy_str(&self, text: &str) -> Result<&mut str> {
        // SAFETY: the bytes are those of a string.
        self.copy_slice(text.as_bytes()).map(|bytes| unsafe { str::from_utf8_unchecked_mut(bytes) })
    }

    /// Builds a slice from `make(0)` to `make(len - 1)`. The items' destructors never run.
    #[inline]
    fn build_slice<T>(&self, len: usize, mut make: impl FnMut(usize) -> T) -> Result<&mut [T]> {
        let first = self.alloc_layout(self.array::<T>(len)?)?.cast::<T>().as_ptr();
        for index in 0..len {
            let item = make(index);
            // SAFETY: the memory has space for `len` items, whatever else `make` has allocated.
            unsafe { first.add(index).write(item) };
        }
        // SAFETY: all `len` items are initialised, and the memory is nobody else's while `self` is borrowed.
        Ok(unsafe { core::slice::from_raw_parts_mut(first, len) })
    }

    #[inline(always)]
    fn array<T>(&self, len: usize) -> Result<Layout> {
        Layout::array::<T>(len)
            .map_err(|_| self.refuse(Cause::TooLarge { count: len, size: size_of::<T>() }))
    }

    #[cold]
    #[inline(never)]
    fn refuse(&self, cause: Cause) -> Error {
        let refusal = self.slowly(|bump| Ok(bump.scopes().refuse(bump.scopes().error(cause))));
        refusal.unwrap_or_else(|earlier| earlier)
    }
}

#[cold]
#[inline(never)]
pub(super) fn cold<R>(work: impl FnOnce() -> R) -> R {
    work()
}

// SAFETY: a bump is not `Sync`, so no other thread can use it. Its owner does not rewind it while it is borrowed.
unsafe impl Bumps for Bump {
    #[inline(always)]
    fn quickly<R>(&self, work: impl FnOnce(&Bump) -> Option<R>) -> Option<R> {
        work(self)
    }

    #[inline(always)]
    fn slowly<R>(&self, work: impl FnOnce(&Bump) -> Result<R>) -> Result<R> {
        work(self)
    }
}
