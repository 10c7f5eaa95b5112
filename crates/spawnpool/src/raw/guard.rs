//! A scope guard, for repair work that must happen even if a user's destructor or closure panics.

use core::ops::{Deref, DerefMut};

/// Runs `repair` on `state` when dropped, unless dismissed.
pub(crate) struct Guard<S, F: FnMut(&mut S)> {
    state: S,
    repair: F,
}

impl<S, F: FnMut(&mut S)> Guard<S, F> {
    #[inline]
    pub(crate) fn new(state: S, repair: F) -> Self {
        Self { state, repair }
    }

    /// Skips the repair. The state is not dropped.
    #[inline]
    pub(crate) fn dismiss(self) {
        core::mem::forget(self);
    }
}

impl<S, F: FnMut(&mut S)> Deref for Guard<S, F> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        &self.state
    }
}

impl<S, F: FnMut(&mut S)> DerefMut for Guard<S, F> {
    #[inline]
    fn deref_mut(&mut self) -> &mut S {
        &mut self.state
    }
}

impl<S, F: FnMut(&mut S)> Drop for Guard<S, F> {
    #[inline(always)]
    fn drop(&mut self) {
        (self.repair)(&mut self.state);
    }
}
