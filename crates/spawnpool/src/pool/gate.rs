//! Gives one thread at a time the inside of a pool.

use core::cell::Cell;
use core::marker::PhantomData;

#[cfg(feature = "std")]
use super::bias::Bias;
use crate::sync::{Held, Lock, References};

/// Proof of having a pool's cells to oneself. Code that has it must not call the source, the
/// user's code or another gate, so that it is brief and is never re-entered.
#[derive(Clone, Copy)]
pub(super) struct Inside<'a>(PhantomData<&'a ()>);

/// # Safety
/// No two calls of `enter` or `try_enter` on one gate run their `work` at once, and each sees what
/// the last one did. `drop_handle` is true exactly once, when no handle is left.
pub(super) unsafe trait Gate {
    /// A gate with one handle.
    fn new() -> Self;

    /// Runs `work` if that needs no lock.
    fn try_enter<R>(&self, work: impl FnOnce(Inside<'_>) -> R) -> Option<R>;

    fn enter<R>(&self, work: impl FnOnce(Inside<'_>) -> R) -> R;

    fn add_handle(&self);

    fn drop_handle(&self) -> bool;

    /// As for `Meter`, from any thread.
    fn freeze(&self) -> Option<Held<'_>> {
        None
    }

    fn lock(&self) -> Option<&Lock> {
        None
    }
}

const MAX_HANDLES: u32 = i32::MAX as u32;

/// For a pool that stays on one thread.
pub(super) struct Local {
    handles: Cell<u32>,
}

// SAFETY: the types built on it are neither `Send` nor `Sync`, and `work` never re-enters.
unsafe impl Gate for Local {
    fn new() -> Self {
        Self { handles: Cell::new(1) }
    }

    #[inline(always)]
    fn try_enter<R>(&self, work: impl FnOnce(Inside<'_>) -> R) -> Option<R> {
        Some(self.enter(work))
    }

    #[inline(always)]
    fn enter<R>(&self, work: impl FnOnce(Inside<'_>) -> R) -> R {
        work(Inside(PhantomData))
    }

    #[inline]
    fn add_handle(&self) {
        assert!(self.handles.get() < MAX_HANDLES, "too many clones of one pool");
        self.handles.set(self.handles.get() + 1);
    }

    #[inline]
    fn drop_handle(&self) -> bool {
        self.handles.replace(self.handles.get() - 1) == 1
    }
}

/// A lock, which a thread that keeps having the pool to itself comes to skip.
pub(super) struct Shared {
    #[cfg(feature = "std")]
    bias: Bias,
    lock: Lock,
    handles: References,
}

// SAFETY: `work` runs either on the favoured thread, or under the lock once `Bias::take_over` has
// made sure that no other thread is favoured or still inside.
unsafe impl Gate for Shared {
    fn new() -> Self {
        Self {
            #[cfg(feature = "std")]
            bias: Bias::new(),
            lock: Lock::new(),
            handles: References::one(),
        }
    }

    #[cfg(feature = "std")]
    #[inline(always)]
    fn try_enter<R>(&self, work: impl FnOnce(Inside<'_>) -> R) -> Option<R> {
        let _visit = self.bias.visit()?;
        Some(work(Inside(PhantomData)))
    }

    #[cfg(not(feature = "std"))]
    fn try_enter<R>(&self, _work: impl FnOnce(Inside<'_>) -> R) -> Option<R> {
        None
    }

    #[inline]
    fn enter<R>(&self, work: impl FnOnce(Inside<'_>) -> R) -> R {
        let _held = self.lock.hold_patiently();
        #[cfg(feature = "std")]
        self.bias.take_over(&_held);
        work(Inside(PhantomData))
    }

    fn add_handle(&self) {
        self.handles.add();
    }

    fn drop_handle(&self) -> bool {
        self.handles.remove()
    }

    fn freeze(&self) -> Option<Held<'_>> {
        let held = self.lock.hold();
        #[cfg(feature = "std")]
        self.bias.cancel(&held);
        Some(held)
    }

    fn lock(&self) -> Option<&Lock> {
        Some(&self.lock)
    }
}
