//! Gives one thread at a time the inside of a pool.

use core::cell::Cell;
use core::marker::PhantomData;

#[cfg(feature = "std")]
use super::bias::Bias;
use crate::sys::sync::{Held, Lock, References};

/// Proof of having a pool's cells to oneself. Code that has it must not call the source, the
/// user's code or another lock, so that it is brief and is never re-entered.
#[derive(Clone, Copy)]
pub(in crate::pool) struct Inside<'a>(PhantomData<&'a ()>);

/// The two below are the only ones. No two sections of one policy exist at once, and each sees what was done in the last.
/// `Handles::remove` is true exactly once, when no handle is left.
pub(in crate::pool) trait LockPolicy: 'static {
    /// A section that needed no lock, and one that may have. Dropping either ends it.
    type Unlocked;
    type Locked<'a>;
    type Handles: Handles;

    /// A policy with one handle.
    fn new() -> Self;

    fn try_begin(&self) -> Option<(Self::Unlocked, Inside<'_>)>;

    fn begin(&self) -> (Self::Locked<'_>, Inside<'_>);

    fn handles(&self) -> &Self::Handles;

    /// For a `fork`, from any thread.
    fn set_frozen(&self, _is_frozen: bool) {}

    /// Runs `work` if that needs no lock.
    ///
    /// This and `enter` borrow the pool until after the section has ended. So a caller that gives up
    /// its hold on the pool in the section, after which another thread may free it, must use `begin`.
    #[inline(always)]
    fn try_enter<R>(&self, work: impl FnOnce(Inside<'_>) -> R) -> Option<R> {
        let (_section, inside) = self.try_begin()?;
        Some(work(inside))
    }

    #[inline(always)]
    fn enter<R>(&self, work: impl FnOnce(Inside<'_>) -> R) -> R {
        let (_section, inside) = self.begin();
        work(inside)
    }
}

/// A count of handles.
pub(in crate::pool) trait Handles {
    fn add(&self);

    /// Returns whether it was the last.
    fn remove(&self) -> bool;
}

impl Handles for Cell<u32> {
    #[inline]
    fn add(&self) {
        assert!(self.get() < i32::MAX as u32, "too many clones of one pool");
        self.set(self.get() + 1);
    }

    #[inline]
    fn remove(&self) -> bool {
        self.replace(self.get() - 1) == 1
    }
}

impl Handles for References {
    fn add(&self) {
        References::add(self);
    }

    fn remove(&self) -> bool {
        References::remove(self)
    }
}

/// For a pool that stays on one thread.
pub(in crate::pool) struct Local {
    handles: Cell<u32>,
}

// The types built on it are neither `Send` nor `Sync`, and no section is begun in another.
impl LockPolicy for Local {
    type Unlocked = ();
    type Locked<'a> = ();
    type Handles = Cell<u32>;

    fn new() -> Self {
        Self { handles: Cell::new(1) }
    }

    #[inline(always)]
    fn try_begin(&self) -> Option<((), Inside<'_>)> {
        Some(self.begin())
    }

    #[inline(always)]
    fn begin(&self) -> ((), Inside<'_>) {
        ((), Inside(PhantomData))
    }

    #[inline(always)]
    fn handles(&self) -> &Cell<u32> {
        &self.handles
    }
}

/// A lock, which a thread that keeps having the pool to itself comes to skip.
pub(in crate::pool) struct Shared {
    #[cfg(feature = "std")]
    bias: Bias,
    lock: Lock,
    handles: References,
}

// A section is either the bias owner's, or holds the lock once `Bias::take_over` has made
// sure that no other thread owns the bias or is still in a section.
impl LockPolicy for Shared {
    #[cfg(feature = "std")]
    type Unlocked = crate::sys::sync::BiasedSection<'static>;
    #[cfg(not(feature = "std"))]
    type Unlocked = ();
    type Locked<'a> = Held<'a>;
    type Handles = References;

    fn new() -> Self {
        Self {
            #[cfg(feature = "std")]
            bias: Bias::new(),
            lock: Lock::new(),
            handles: References::one(),
        }
    }

    #[inline(always)]
    fn try_begin(&self) -> Option<(Self::Unlocked, Inside<'_>)> {
        #[cfg(feature = "std")]
        return Some((self.bias.enter()?, Inside(PhantomData)));
        #[cfg(not(feature = "std"))]
        None
    }

    #[inline]
    fn begin(&self) -> (Held<'_>, Inside<'_>) {
        let held = self.lock.hold_patiently();
        #[cfg(feature = "std")]
        self.bias.take_over(&held);
        (held, Inside(PhantomData))
    }

    fn handles(&self) -> &References {
        &self.handles
    }

    fn set_frozen(&self, is_frozen: bool) {
        if !is_frozen {
            return self.lock.set_frozen(false);
        }
        let held = self.lock.hold();
        #[cfg(feature = "std")]
        self.bias.cancel(&held);
        held.keep_locked();
    }
}
