//! A lock for short sections. Unlike `std`'s, it never allocates and can be held across a `fork`.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

use crate::sys::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use crate::sys::{fork, relax};

const FREE: u8 = 0;
const HELD: u8 = 1;
/// Locked, with no guard in existence.
#[cfg(feature = "std")]
const KEPT: u8 = 2;
/// Locked for a `fork`. Only the thread that is forking may use what it guards.
const FROZEN: u8 = 3;
#[cfg(feature = "std")]
const BRIEF_ROUNDS: u32 = 7;

/// A waiter spins, then yields, then sleeps. It holds no data: each user says what it guards.
pub(crate) struct Lock(AtomicU8);

/// Proof that a [`Lock`] is held. Dropping it unlocks.
pub(crate) struct Held<'a>(&'a Lock);

impl Lock {
    pub(crate) const fn new() -> Self {
        Self(AtomicU8::new(FREE))
    }

    #[inline]
    pub(crate) fn hold(&self) -> Held<'_> {
        self.hold_from(0)
    }

    /// For a lock that is taken again and again for a few nanoseconds each time. Its holder works
    /// fastest while the cache lines are left alone, so a waiter stays away for longer.
    #[inline]
    pub(crate) fn hold_backing_off(&self) -> Held<'_> {
        self.hold_from(6)
    }

    #[inline]
    fn hold_from(&self, first_round: u32) -> Held<'_> {
        self.try_hold().unwrap_or_else(|| self.wait_for_ever(first_round))
    }

    #[cold]
    fn wait_for_ever(&self, first_round: u32) -> Held<'_> {
        loop {
            if let Some(held) = self.pass_if_frozen().or_else(|| self.wait(first_round..u32::MAX)) {
                return held;
            }
        }
    }

    /// Another handler of `fork` may call us while its own thread has frozen our locks. It gets the guard of a
    /// stand-in, so this lock stays closed to all other threads.
    #[inline]
    fn pass_if_frozen(&self) -> Option<Held<'_>> {
        (self.0.load(Ordering::Relaxed) == FROZEN).then(fork::stand_in)?.map(Held)
    }

    #[inline]
    pub(crate) fn try_hold(&self) -> Option<Held<'_>> {
        self.acquire_if(FREE)
    }

    /// Waits for a few microseconds at most. A holder who takes longer has lost its processor, perhaps
    /// to the caller, or is in a system call.
    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn hold_soon(&self) -> Option<Held<'_>> {
        self.try_hold().or_else(|| self.wait(0..BRIEF_ROUNDS))
    }

    #[inline]
    fn acquire_if(&self, state: u8) -> Option<Held<'_>> {
        let before = self.0.compare_exchange(state, HELD, Ordering::Acquire, Ordering::Relaxed);
        before.ok().map(|_| Held(self))
    }

    #[cold]
    fn wait(&self, mut rounds: core::ops::Range<u32>) -> Option<Held<'_>> {
        rounds.find_map(|round| {
            relax(round);
            (self.0.load(Ordering::Relaxed) == FREE).then(|| self.try_hold())?
        })
    }

    /// Gives a guard for a lock that [`Held::keep_locked`] left without one.
    #[cfg(feature = "std")]
    pub(crate) fn resume(&self) -> Option<Held<'_>> {
        self.acquire_if(KEPT)
    }

    /// Gives a guard in place of one that was forgotten.
    ///
    /// # Safety
    /// The caller has forgotten a guard of this lock that came from [`Lock::try_hold`].
    #[inline]
    pub(crate) unsafe fn assume_claimed(&self) -> Held<'_> {
        Held(self)
    }

    /// Gives a guard in place of one that was forgotten.
    ///
    /// # Safety
    /// The caller has forgotten a guard of this lock that came from [`Lock::hold`].
    #[inline]
    pub(crate) unsafe fn assume_held(&self) -> Held<'_> {
        self.pass_if_frozen().unwrap_or_else(|| Held(self))
    }

    /// Locks it until a later call unlocks it, as the two halves of a `fork` handler must.
    pub(crate) fn set_frozen(&self, is_frozen: bool) {
        if is_frozen {
            self.hold().freeze();
        } else {
            drop(self.acquire_if(FROZEN));
        }
    }
}

impl Held<'_> {
    /// Gives up the guard but not the lock, which stays locked until [`Lock::resume`].
    #[cfg(feature = "std")]
    pub(crate) fn keep_locked(self) {
        core::mem::ManuallyDrop::new(self).0.0.store(KEPT, Ordering::Release);
    }

    /// Gives up the guard, and leaves the lock frozen for a `fork`.
    pub(crate) fn freeze(self) {
        core::mem::ManuallyDrop::new(self).0.0.store(FROZEN, Ordering::Release);
    }
}

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.store(FREE, Ordering::Release);
    }
}

/// A signal handler of this thread sees what came before it no later than what comes after.
#[cfg(feature = "std")]
#[inline(always)]
pub(crate) fn signal_fence() {
    crate::sys::sync::atomic::compiler_fence(Ordering::SeqCst);
}

/// A lock whose holder can tell that another thread waits, and so can cut a long job into turns.
pub(crate) struct PoliteLock {
    lock: Lock,
    /// Each waiter keeps setting it, and clears it once it has the lock.
    is_wanted: AtomicBool,
}

impl PoliteLock {
    pub(crate) const fn new() -> Self {
        Self { lock: Lock::new(), is_wanted: AtomicBool::new(false) }
    }

    #[inline]
    pub(crate) fn hold(&self) -> Held<'_> {
        self.lock.try_hold().unwrap_or_else(|| self.wait())
    }

    /// Its turn comes soon, so it looks often.
    #[cold]
    fn wait(&self) -> Held<'_> {
        const QUICK_ROUNDS: u32 = 256;
        let mut round = 0u32;
        loop {
            self.is_wanted.store(true, Ordering::Relaxed);
            relax(round.checked_sub(QUICK_ROUNDS).map_or(1, |later| later.saturating_add(8)));
            if let Some(held) = self.lock.try_hold().or_else(|| self.lock.pass_if_frozen()) {
                self.is_wanted.store(false, Ordering::Relaxed);
                return held;
            }
            round = round.saturating_add(1);
        }
    }

    #[inline]
    pub(crate) fn is_wanted(&self) -> bool {
        self.is_wanted.load(Ordering::Relaxed)
    }

    /// Waits until a waiter has had the lock, but not for long: a `fork` may have left it behind.
    #[inline]
    pub(crate) fn give_way(&self) {
        const ROUNDS: u32 = 66;
        let waited = (0..ROUNDS).take_while(|_| self.is_wanted()).map(relax).count();
        if waited == ROUNDS as usize {
            self.is_wanted.store(false, Ordering::Relaxed);
        }
    }

    /// Gives a guard for a lock that is frozen.
    pub(crate) fn thaw(&self) -> Option<Held<'_>> {
        self.lock.acquire_if(FROZEN)
    }
}

/// A lock that is taken and released by two calls, for holding any number of them at once. It can
/// therefore guard only atomics, whose safety does not rest on it.
pub(crate) struct SpinLock(Lock);

impl SpinLock {
    pub(crate) const fn new() -> Self {
        Self(Lock::new())
    }

    #[inline]
    pub(crate) fn hold(&self) -> Held<'_> {
        self.0.hold()
    }

    #[inline]
    pub(crate) fn lock(&self) {
        core::mem::forget(self.hold());
    }

    #[inline]
    pub(crate) fn unlock(&self) {
        if self.0.0.load(Ordering::Relaxed) != FROZEN {
            drop(Held(&self.0));
        }
    }

    pub(crate) fn set_frozen(&self, is_frozen: bool) {
        self.0.set_frozen(is_frozen);
    }
}

/// A value behind a [`Lock`].
#[repr(C)]
pub(crate) struct Mutex<T> {
    lock: Lock,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a `MutexGuard`, of which there is one at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}

pub(crate) struct MutexGuard<'a, T> {
    value: &'a UnsafeCell<T>,
    _held: Held<'a>,
    borrows: PhantomData<&'a mut T>,
}

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { lock: Lock::new(), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard { _held: self.lock.hold(), value: &self.value, borrows: PhantomData }
    }

    #[cfg(feature = "std")]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        Some(MutexGuard { _held: self.lock.try_hold()?, value: &self.value, borrows: PhantomData })
    }

    /// As [`Lock::hold_soon`].
    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn lock_soon(&self) -> Option<MutexGuard<'_, T>> {
        Some(MutexGuard { _held: self.lock.hold_soon()?, value: &self.value, borrows: PhantomData })
    }

    pub(crate) fn set_frozen(&self, is_frozen: bool) {
        self.lock.set_frozen(is_frozen);
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock.
        unsafe { &mut *self.value.get() }
    }
}
