//! Values that one thread sets for all. Whoever reads one also sees what its setter did before.

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::num::NonZeroU32;
use core::ptr::{NonNull, null_mut};

use crate::sys::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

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

    /// Unsets it. A thread that reads it meanwhile may get either answer.
    pub(crate) fn clear(&self) {
        self.0.store(0, Ordering::Relaxed);
    }
}
