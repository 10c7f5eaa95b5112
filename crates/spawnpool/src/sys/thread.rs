//! The one home of per-thread state.
//!
//! Such state has no destructor, so it can be used at any point in a thread's life. Whoever must
//! clean up when a thread ends arms a [`ThreadExit`].

#![allow(unsafe_code)]

use core::marker::PhantomData;
use std::thread::LocalKey;

pub(crate) use super::os::ThreadExit;

/// A `T` for each thread. `per_thread!` declares one.
pub(crate) struct PerThread<T: 'static>(&'static LocalKey<T>, PhantomData<T>);

impl<T> PerThread<T> {
    pub(crate) const fn new(key: &'static LocalKey<T>) -> Self {
        const { assert!(!core::mem::needs_drop::<T>()) };
        Self(key, PhantomData)
    }

    /// Unlike `LocalKey::with`, this is always inlined, however large `work` is.
    #[inline(always)]
    pub(crate) fn with<R>(self, work: impl FnOnce(&T) -> R) -> R {
        // SAFETY: a value without a destructor lasts as long as its thread, and so outlives `work`.
        work(unsafe { &*self.0.with(core::ptr::from_ref) })
    }
}

/// Declares a [`PerThread`] with a constant initial value.
macro_rules! per_thread {
    ($(#[$doc:meta])* $visibility:vis static $NAME:ident: $Type:ty = $initial:expr;) => {
        $(#[$doc])*
        $visibility const $NAME: $crate::sys::thread::PerThread<$Type> = {
            std::thread_local!(static KEY: $Type = const { $initial });
            $crate::sys::thread::PerThread::new(&KEY)
        };
    };
}

pub(crate) use per_thread;
