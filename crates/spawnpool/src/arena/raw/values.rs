//! Typed values in a bump allocator, and the destructors that a reset must run.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::mem::needs_drop;
use core::ptr::NonNull;

use super::bump::Bump;
use crate::backing::Config;
use crate::error::Result;
use crate::raw::Guard;

pub(in crate::arena) struct Values {
    bump: Bump,
    /// The values whose destructors have yet to run, newest first.
    owned: Cell<Option<NonNull<Finaliser>>>,
}

// SAFETY: it can move only while no value is borrowed. What is left then is plain bytes, and owned
// values, which are `Send`.
unsafe impl Send for Values {}

struct Finaliser {
    next: Option<NonNull<Finaliser>>,
    run: unsafe fn(NonNull<Finaliser>),
}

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

#[expect(clippy::mut_from_ref, reason = "each call returns different memory")]
impl Values {
    pub(in crate::arena) fn new(config: Config) -> Result<Self> {
        Ok(Self { bump: Bump::new(config)?, owned: Cell::new(None) })
    }

    #[inline(always)]
    pub(in crate::arena) fn bump(&self) -> &Bump {
        &self.bump
    }

    #[inline(always)]
    fn place<T>(&self, value: T) -> Result<NonNull<T>> {
        let memory = self.bump.alloc(Layout::new::<T>())?.cast::<T>();
        // SAFETY: the memory is fresh and has the layout of `T`.
        unsafe { memory.write(value) };
        Ok(memory)
    }

    /// The value's destructor never runs.
    #[inline(always)]
    pub(in crate::arena) fn alloc<T>(&self, value: T) -> Result<&mut T> {
        // SAFETY: the memory is nobody else's until a reset, which needs `&mut self`.
        self.place(value).map(|mut value| unsafe { value.as_mut() })
    }

    /// The value's destructor runs at the reset, so it must borrow nothing.
    #[inline]
    pub(in crate::arena) fn alloc_owned<T: Send + 'static>(&self, value: T) -> Result<&mut T> {
        if !needs_drop::<T>() {
            return self.alloc(value);
        }
        let finaliser = Finaliser { next: None, run: Owned::<T>::drop_value };
        let owned = self.place(Owned { finaliser, value })?;
        // SAFETY: as in `alloc`. The reference covers the value alone, not the link.
        unsafe {
            (*owned.as_ptr()).finaliser.next = self.owned.replace(Some(owned.cast()));
            Ok(&mut (*owned.as_ptr()).value)
        }
    }

    #[inline]
    pub(in crate::arena) fn copy_slice<T: Copy>(&self, items: &[T]) -> Result<&mut [T]> {
        let first = self.bump.alloc(Layout::for_value(items))?.cast::<T>().as_ptr();
        // SAFETY: the memory is fresh, has the layout of `items`, and is nobody else's until a reset.
        unsafe {
            first.copy_from_nonoverlapping(items.as_ptr(), items.len());
            Ok(core::slice::from_raw_parts_mut(first, items.len()))
        }
    }

    /// The items' destructors never run.
    #[inline]
    pub(in crate::arena) fn build_slice<T>(
        &self,
        len: usize,
        mut make: impl FnMut(usize) -> T,
    ) -> Result<&mut [T]> {
        let first = self.bump.alloc(self.bump.array::<T>(len)?)?.cast::<T>().as_ptr();
        for index in 0..len {
            let item = make(index);
            // SAFETY: the memory has room for `len` items, whatever else `make` has allocated.
            unsafe { first.add(index).write(item) };
        }
        // SAFETY: all are initialised, and the memory is nobody else's until a reset.
        Ok(unsafe { core::slice::from_raw_parts_mut(first, len) })
    }

    pub(in crate::arena) fn reset(&mut self) {
        let mut values = Guard::new(self, |values| {
            values.run_destructors();
            values.bump.reset();
        });
        values.run_destructors();
    }

    fn run_destructors(&mut self) {
        while let Some(finaliser) = self.owned.get() {
            // SAFETY: it is live until the bump is reset, and leaves the list before it runs.
            unsafe {
                let Finaliser { next, run } = finaliser.read();
                self.owned.set(next);
                run(finaliser);
            }
        }
    }
}

impl Drop for Values {
    fn drop(&mut self) {
        self.reset();
    }
}
