//! The lock of the budget tree. Nothing allocates, frees or panics under it.
//!
//! Limits and bytes are behind each budget's own latch instead, so that reading a large tree never
//! holds up a pool that grows.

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
        // Every use of a latch comes after a use of the tree, so this covers both.
        fork::register();
        Self { held: TREE.hold(), is_not_sync: PhantomData }
    }

    /// For the next part of a long job.
    pub(super) fn hold_after_others() -> Self {
        TREE.give_way();
        Self::hold()
    }

    pub(super) fn is_wanted(&self) -> bool {
        TREE.is_wanted()
    }

    /// As for any `Lock`.
    pub(super) fn keep_locked(self) {
        self.held.keep_locked();
    }

    pub(super) fn resume() -> Option<Self> {
        Some(Self { held: TREE.resume()?, is_not_sync: PhantomData })
    }
}
