//! Whether a pool is shared between threads, and the lock that its slow paths then take.

use core::marker::PhantomData;

use crate::sys::sync::{Held, Lock};

pub(in crate::pool) trait LockPolicy: 'static {
    /// Whether threads share the pool. If not, no lock is ever taken. Only the handles and boxes of `Shared` may cross
    /// threads.
    const IS_SHARED: bool;
}

pub(in crate::pool) enum Local {}
pub(in crate::pool) enum Shared {}

impl LockPolicy for Local {
    const IS_SHARED: bool = false;
}

impl LockPolicy for Shared {
    const IS_SHARED: bool = true;
}

/// Proof of holding a pool's lock. Code that has it may hold the pool's caches. It must not call the
/// source, the user's code or any other lock, so that it is brief and is never re-entered.
#[derive(Clone, Copy)]
pub(super) struct Inside<'a> {
    /// Whether this thread had to wait for the lock.
    #[cfg_attr(not(feature = "std"), expect(dead_code, reason = "threads have no caches then"))]
    pub(super) has_waited: bool,
    lock: PhantomData<&'a ()>,
}

pub(super) struct PoolLock<G>(Lock, PhantomData<G>);

impl<G: LockPolicy> PoolLock<G> {
    pub(super) fn new() -> Self {
        Self(Lock::new(), PhantomData)
    }

    #[inline]
    pub(super) fn begin(&self) -> (Option<Held<'_>>, Inside<'_>) {
        self.begin_with(|| false)
    }

    /// Takes the lock. If another thread has it, `is_taken_for_each_value` says whether that thread will keep taking
    /// it, in which case this one backs off for a while.
    #[inline]
    pub(super) fn begin_with(
        &self,
        is_taken_for_each_value: impl FnOnce() -> bool,
    ) -> (Option<Held<'_>>, Inside<'_>) {
        let mut has_waited = false;
        let wait = || {
            has_waited = true;
            if is_taken_for_each_value() { self.0.hold_backing_off() } else { self.0.hold() }
        };
        let held = G::IS_SHARED.then(|| self.0.try_hold().unwrap_or_else(wait));
        (held, Inside { has_waited, lock: PhantomData })
    }

    /// Runs `work` under the lock. The pool stays borrowed until after the unlock. So a caller that gives up its hold
    /// on the pool in `work`, after which another thread may free the pool, must use `begin`.
    #[inline]
    pub(super) fn enter<R>(&self, work: impl FnOnce(Inside<'_>) -> R) -> R {
        let (_held, inside) = self.begin();
        work(inside)
    }

    pub(super) fn set_frozen(&self, is_frozen: bool) {
        if G::IS_SHARED {
            self.0.set_frozen(is_frozen);
        }
    }
}
