//! Pointers that share a value in a pool.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ptr::NonNull;

use super::boxes::Detach;
use super::lock_policy::{Local, LockPolicy, Shared};
use super::owner::{Owner, PoolRef};
use crate::error::Result;
use crate::pool::counted::{PoolRc, PoolWeak, SyncArc, SyncWeak};
use crate::raw::{Guard, allocating_for};
use crate::sys::sync::OwnerCounts;

struct CountedHeader {
    counts: OwnerCounts,
    /// An `Owner` of either lock policy, so that `Counted` need not name one.
    owner: MaybeUninit<NonNull<()>>,
}

/// What the chunk of a shared value holds.
#[doc(hidden)]
#[repr(C)]
pub struct Counted<T: ?Sized> {
    header: CountedHeader,
    value: T,
}

/// A weak pointer, which keeps the chunk allocated. One whose address is `NOTHING` has no chunk.
pub(in crate::pool) struct Weak<T: ?Sized, G: LockPolicy>(
    NonNull<Counted<T>>,
    PhantomData<*const G>,
);

/// A strong pointer, which keeps the value alive. All strong pointers together own one `Weak`.
pub(in crate::pool) struct Strong<T: ?Sized, G: LockPolicy>(
    ManuallyDrop<Weak<T, G>>,
    PhantomData<T>,
);

/// The address of a `Weak` that refers to nothing. No chunk is there, since the address is not aligned.
const NOTHING: usize = 1;

// SAFETY: as for `Arc`, any thread may read or drop the value. A shared pool takes frees from any thread.
unsafe impl<T: ?Sized + Send + Sync> Send for Weak<T, Shared> {}
// SAFETY: a shared reference can be upgraded, so any thread may read or drop the value, as with `Arc`. A shared pool
// takes frees from any thread.
unsafe impl<T: ?Sized + Send + Sync> Sync for Weak<T, Shared> {}

impl<T, G: LockPolicy> Weak<T, G> {
    pub(in crate::pool) const fn nothing() -> Self {
        Self(NonNull::without_provenance(core::num::NonZeroUsize::MIN), PhantomData)
    }
}

impl<T: ?Sized, G: LockPolicy> Weak<T, G> {
    pub(in crate::pool) fn address(&self) -> usize {
        self.0.addr().get()
    }

    #[inline(always)]
    pub(in crate::pool) fn counts(&self) -> Option<&OwnerCounts> {
        // SAFETY: a `Weak` that is not `NOTHING` keeps its chunk allocated, and the chunk starts with the header.
        (self.address() != NOTHING)
            .then(|| unsafe { &(*self.0.cast::<CountedHeader>().as_ptr()).counts })
    }

    /// # Safety
    /// This pointer did not come from `nothing`.
    #[inline(always)]
    unsafe fn owner(&self) -> Owner<G> {
        // SAFETY: `Strong::new` wrote an `Owner<G>` there, which never changes.
        unsafe {
            (&raw const (*self.0.cast::<CountedHeader>().as_ptr()).owner).cast::<Owner<G>>().read()
        }
    }

    #[inline]
    pub(in crate::pool) fn upgrade(&self) -> Option<Strong<T, G>> {
        let is_alive = self.counts()?.upgrade(G::IS_SHARED);
        is_alive.then(|| Strong(ManuallyDrop::new(Self(self.0, PhantomData)), PhantomData))
    }
}

impl<T: ?Sized, G: LockPolicy> Clone for Weak<T, G> {
    #[inline]
    fn clone(&self) -> Self {
        self.counts().inspect(|counts| counts.add_weak(G::IS_SHARED));
        Self(self.0, PhantomData)
    }
}

impl<T: ?Sized, G: LockPolicy> Drop for Weak<T, G> {
    #[inline]
    fn drop(&mut self) {
        if self.counts().is_some_and(|counts| counts.remove_weak(G::IS_SHARED)) {
            // SAFETY: nothing else refers to the memory, which came from this owner with this layout.
            unsafe { self.owner().free(self.0.cast(), Layout::for_value(self.0.as_ref())) };
        }
    }
}

impl<T, G: LockPolicy> Strong<T, G> {
    #[inline(always)]
    pub(in crate::pool) fn new(pool: &PoolRef<G>, value: T) -> Result<Self> {
        const { assert!(size_of::<Owner<G>>() == size_of::<NonNull<()>>()) };
        let (memory, owner) = allocating_for::<T, _>(
            #[inline(always)]
            || pool.alloc(Layout::new::<Counted<T>>()),
        )?;
        let mut header = CountedHeader { counts: OwnerCounts::new(), owner: MaybeUninit::uninit() };
        // SAFETY: an `Owner` is one pointer, as asserted above. The memory is fresh, and has the layout of
        // `Counted<T>`.
        unsafe {
            header.owner.as_mut_ptr().cast::<Owner<G>>().write(owner);
            let counted = memory.cast::<Counted<T>>().as_ptr();
            (&raw mut (*counted).value).write(value);
            (&raw mut (*counted).header).write(header);
        }
        Ok(Self(ManuallyDrop::new(Weak(memory.cast(), PhantomData)), PhantomData))
    }

    /// Another value in the same pool.
    pub(in crate::pool) fn sibling(&self, value: T) -> Result<Self> {
        // SAFETY: this value keeps its pool alive, and outlives the call.
        Self::new(&unsafe { self.0.owner().pool() }, value)
    }

    pub(in crate::pool) fn try_unwrap(self) -> core::result::Result<T, Self> {
        match self.counts().remove_only_strong() {
            // SAFETY: the last strong count has just gone.
            true => Ok(unsafe { ManuallyDrop::new(self).take() }),
            false => Err(self),
        }
    }

    pub(in crate::pool) fn into_inner(self) -> Option<T> {
        let this = ManuallyDrop::new(self);
        // SAFETY: the last strong count has just gone.
        this.counts().remove_strong(G::IS_SHARED).then(|| unsafe { this.take() })
    }

    /// # Safety
    /// This was the last strong pointer, its count has been removed, and it is not used again.
    unsafe fn take(&self) -> T {
        let _memory = Weak::<T, G>(self.0.0, PhantomData);
        // SAFETY: the value is ours alone, and is not dropped.
        unsafe { self.as_ptr().read() }
    }
}

impl<T: ?Sized, G: LockPolicy> Strong<T, G> {
    #[inline(always)]
    pub(in crate::pool) fn counts(&self) -> &OwnerCounts {
        // SAFETY: a strong pointer is never to nothing.
        unsafe { self.0.counts().unwrap_unchecked() }
    }

    #[inline(always)]
    pub(in crate::pool) fn as_ptr(&self) -> *mut T {
        // SAFETY: a strong pointer keeps its chunk allocated, so the field is in bounds.
        unsafe { &raw mut (*self.0.0.as_ptr()).value }
    }

    #[inline(always)]
    pub(in crate::pool) fn get(&self) -> &T {
        // SAFETY: the value is not dropped while there is a strong pointer, and the result borrows this one.
        unsafe { &*self.as_ptr() }
    }

    #[inline]
    pub(in crate::pool) fn get_mut(&mut self) -> Option<&mut T> {
        // SAFETY: there is no other pointer, and this one is borrowed mutably.
        self.counts().is_unique(G::IS_SHARED).then(|| unsafe { &mut *self.as_ptr() })
    }

    #[inline]
    pub(in crate::pool) fn downgrade(&self) -> Weak<T, G> {
        self.counts().downgrade(G::IS_SHARED);
        Weak(self.0.0, PhantomData)
    }
}

impl<T: ?Sized, G: LockPolicy> Clone for Strong<T, G> {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.counts().add_strong(G::IS_SHARED);
        Self(ManuallyDrop::new(Weak(self.0.0, PhantomData)), PhantomData)
    }
}

impl<T: ?Sized, G: LockPolicy> Drop for Strong<T, G> {
    #[inline]
    fn drop(&mut self) {
        if self.counts().remove_strong(G::IS_SHARED) {
            let value = self.as_ptr();
            // SAFETY: the strong pointers' one weak count goes once, after the destructor has returned or panicked.
            let _memory = Guard::new(&mut self.0, |weak| unsafe { ManuallyDrop::drop(weak) });
            // SAFETY: this was the last strong pointer.
            unsafe { value.drop_in_place() };
        }
    }
}

macro_rules! detach {
    ($Pointer:ident, $Detached:ident, |$this:ident| $weak:expr, |$made:ident| $make:expr) => {
        /// Stands for a count whose pointer has been detached.
        #[doc(hidden)]
        pub struct $Detached(PhantomData<*const ()>);

        impl $Detached {
            /// # Safety
            /// `counted` is the pointer that was detached from `self`, at most coerced.
            #[inline(always)]
            pub unsafe fn attach<U: ?Sized>(self, counted: *mut Counted<U>) -> $Pointer<U> {
                // SAFETY: `detach` made the pointer from a `NonNull`, and coercion keeps its address.
                let $made = Weak(unsafe { NonNull::new_unchecked(counted) }, PhantomData);
                $Pointer($make)
            }
        }

        // SAFETY: `attach` needs only the pointer that `detach` gave, at most coerced, which is what `unsize!` passes.
        unsafe impl<T: ?Sized> Detach for $Pointer<T> {
            type Value = Counted<T>;
            type Owner = $Detached;

            #[inline(always)]
            fn detach(self) -> (*mut Counted<T>, $Detached) {
                let $this = ManuallyDrop::new(self);
                ($weak.0.as_ptr(), $Detached(PhantomData))
            }
        }
    };
}

detach!(PoolRc, DetachedPoolRc, |this| this.0.0, |weak| Strong::<U, Local>(
    ManuallyDrop::new(weak),
    PhantomData
));
detach!(SyncArc, DetachedSyncArc, |this| this.0.0, |weak| Strong(
    ManuallyDrop::new(weak),
    PhantomData
));
detach!(PoolWeak, DetachedPoolWeak, |this| this.0, |weak| weak);
detach!(SyncWeak, DetachedSyncWeak, |this| this.0, |weak| weak);
