//! The two locks of the budget tree. Nothing allocates, frees or panics under either.

use core::sync::atomic::{AtomicBool, Ordering};

use super::{Account, tree};
use crate::os;
use crate::sync::{Held, Lock};

static TREE: Lock = Lock::new();
/// Apart from `TREE`, so that reading a large tree never holds up a pool that grows.
static LEDGER: Lock = Lock::new();

/// The right to read and change who is linked to whom.
pub(super) struct TreeLock {
    _held: Held<'static>,
}

impl TreeLock {
    pub(super) fn hold() -> Self {
        // Every use of the ledger comes after a use of the tree, so this covers both.
        guard_forks();
        Self { _held: TREE.hold() }
    }
}

/// The right to change limits and reserved bytes.
pub(super) fn hold_ledger() -> Held<'static> {
    LEDGER.hold()
}

/// A child of `fork` must not inherit a lock from a thread that it does not have.
pub(crate) fn guard_forks() {
    static GUARDED: AtomicBool = AtomicBool::new(false);

    extern "C" fn before() {
        let tree = TreeLock { _held: TREE.hold() };
        // SAFETY: each is listed, and the lock is held.
        tree::accounts(&tree).for_each(|account| unsafe { Account::set_frozen(account, true) });
        core::mem::forget((tree, LEDGER.hold()));
    }

    extern "C" fn after() {
        // SAFETY: `before` forgot both locks on this thread, so the accounts are those that it froze.
        unsafe {
            LEDGER.release_forgotten();
            let tree = TreeLock { _held: TREE.reclaim_forgotten() };
            tree::accounts(&tree).for_each(|account| Account::set_frozen(account, false));
        }
    }

    if !GUARDED.load(Ordering::Relaxed) && !GUARDED.swap(true, Ordering::Relaxed) {
        os::at_fork(before, after);
    }
}
