//! The lock of the budget tree. Nothing allocates, frees or panics under it.
//!
//! Limits and bytes are behind each budget's own lock instead, so that reading a large tree never
//! holds up a pool that grows.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;

use crate::sys::fork;
use crate::sys::sync::{Held, PoliteLock};

static TREE: PoliteLock = PoliteLock::new();

/// The right to read and change who is linked to whom.
pub(crate) struct TreeLock {
    held: Held<'static>,
    is_not_sync: PhantomData<Cell<()>>,
}

impl TreeLock {
    pub(crate) fn hold() -> Self {
        // This covers the locks of the budgets in the tree too.
        fork::guard_forks();
        Self { held: TREE.hold(), is_not_sync: PhantomData }
    }

    /// Takes the lock again for the next part of a long walk, after any threads that wait for it.
    pub(super) fn hold_after_others() -> Self {
        TREE.give_way();
        Self::hold()
    }

    pub(super) fn is_wanted(&self) -> bool {
        TREE.is_wanted()
    }

    /// Keeps the tree locked across a `fork`, until `thaw`.
    pub(super) fn freeze(self) {
        self.held.freeze();
    }

    pub(super) fn thaw() -> Option<Self> {
        Some(Self { held: TREE.thaw()?, is_not_sync: PhantomData })
    }
}

/// A value that only the holder of the [`TreeLock`] can reach.
#[derive(Default)]
pub(crate) struct TreeCell<T>(T);

// SAFETY: there is one `TreeLock` at a time, and a reference to the value lives no longer than one
// to that lock, which cannot be shared between threads.
unsafe impl<T: Send> Sync for TreeCell<T> {}

impl<T> TreeCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(value)
    }

    pub(crate) fn get<'a>(&'a self, _lock: &'a TreeLock) -> &'a T {
        &self.0
    }
}
