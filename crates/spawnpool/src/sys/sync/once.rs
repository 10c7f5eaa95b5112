//! Values that one thread sets for all. Whoever reads one also sees what its setter did before.

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::num::NonZeroU32;
use core::ptr::{NonNull, null_mut};

use crate::sys::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering};

/// All zeroes is an empty one.
pub(crate) struct OncePointer<T>(AtomicPtr<T>);

impl<T> OncePointer<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<NonNull<T>> {
        NonNull::new(self.0.load(Ordering::Acquire))
    }

    /// Returns false if it was set already.
    pub(crate) fn set(&self, value: NonNull<T>) -> bool {
        self.0
            .compare_exchange(null_mut(), value.as_ptr(), Ordering::Release, Ordering::Acquire)
            .is_ok()
    }
}

/// A run of items that can be replaced by a longer one, while other threads choose among them.
pub(crate) struct GrowingRun<T> {
    first: AtomicPtr<T>,
    /// The offset of the last item in bytes. It is stored last and loaded first, so it can only lag.
    last_offset: AtomicUsize,
}

impl<T> GrowingRun<T> {
    pub(crate) const fn new() -> Self {
        Self { first: AtomicPtr::new(null_mut()), last_offset: AtomicUsize::new(0) }
    }

    /// The first item, and an offset that is within its run.
    #[inline(always)]
    pub(crate) fn get(&self) -> (*mut T, usize) {
        let last_offset = self.last_offset.load(Ordering::Acquire);
        (self.first.load(Ordering::Acquire), last_offset)
    }

    /// One thread at a time may call it, and the run never gets shorter.
    pub(crate) fn set(&self, first: NonNull<T>, last_offset: usize) {
        self.first.store(first.as_ptr(), Ordering::Release);
        self.last_offset.store(last_offset, Ordering::Release);
    }
}

/// A reference that is set once, for good.
pub(crate) struct OnceRef<T: 'static>(OncePointer<T>, PhantomData<&'static T>);

impl<T> OnceRef<T> {
    pub(crate) const fn new() -> Self {
        Self(OncePointer::new(), PhantomData)
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&'static T> {
        // SAFETY: `set` made the pointer from such a reference.
        self.0.get().map(|value| unsafe { value.as_ref() })
    }

    /// Returns false if it was set already.
    pub(crate) fn set(&self, value: &'static T) -> bool {
        self.0.set(NonNull::from(value))
    }
}

impl<T> Default for OnceRef<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// A reference that can be replaced. All zeroes is an empty one.
pub(crate) struct AtomicRef<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> AtomicRef<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()), PhantomData)
    }

    #[cfg(feature = "std")]
    pub(crate) const fn to(value: &'static T) -> Self {
        Self(AtomicPtr::new(core::ptr::from_ref(value).cast_mut()), PhantomData)
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&'static T> {
        // SAFETY: `set` made the pointer from such a reference.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    #[cfg(feature = "std")]
    #[inline(always)]
    pub(crate) fn is(&self, value: &T) -> bool {
        core::ptr::eq(self.0.load(Ordering::Acquire), value)
    }

    #[inline]
    pub(crate) fn set(&self, value: Option<&'static T>) {
        self.0.store(
            value.map_or(null_mut(), |value| NonNull::from(value).as_ptr()),
            Ordering::Release,
        );
    }
}

/// Any number but `u32::MAX`.
pub(crate) struct OnceNumber(AtomicU32);

impl OnceNumber {
    pub(crate) const fn new(value: Option<u32>) -> Self {
        Self(AtomicU32::new(match value {
            Some(value) => !value,
            None => 0,
        }))
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<u32> {
        NonZeroU32::new(self.0.load(Ordering::Acquire)).map(|inverse| !inverse.get())
    }

    /// Returns false if it was set already.
    pub(crate) fn set(&self, value: u32) -> bool {
        self.0.compare_exchange(0, !value, Ordering::Release, Ordering::Acquire).is_ok()
    }
}
