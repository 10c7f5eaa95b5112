//! A lock for short sections.

use crate::os;
use crate::sync::atomic::{AtomicBool, Ordering};

/// Spins, then yields, then sleeps. It holds no data: each user says what it guards.
pub(crate) struct Lock(AtomicBool);

/// Proof that a [`Lock`] is held. Dropping it unlocks.
pub(crate) struct Held<'a>(&'a Lock);

impl Lock {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline]
    pub(crate) fn hold(&self) -> Held<'_> {
        self.hold_from(0)
    }

    /// For a lock that is taken again and again for a few nanoseconds each time. Its holder works
    /// fastest while the cache lines are left alone, so a waiter stays away for longer.
    #[inline]
    pub(crate) fn hold_patiently(&self) -> Held<'_> {
        self.hold_from(6)
    }

    #[inline]
    fn hold_from(&self, first_round: u32) -> Held<'_> {
        if !self.try_take() {
            self.wait(first_round);
        }
        Held(self)
    }

    #[cfg(feature = "std")]
    pub(crate) fn try_hold(&self) -> Option<Held<'_>> {
        self.try_take().then(|| Held(self))
    }

    #[inline]
    fn try_take(&self) -> bool {
        self.0.compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    #[cold]
    fn wait(&self, mut round: u32) {
        loop {
            os::relax(round);
            if !self.0.load(Ordering::Relaxed) && self.try_take() {
                return;
            }
            round = round.saturating_add(1);
        }
    }

    /// Unlocks after a [`Held`] was forgotten.
    ///
    /// # Safety
    /// That `Held` was the caller's, which no longer relies on it.
    pub(crate) unsafe fn release_forgotten(&self) {
        drop(Held(self));
    }

    /// # Safety
    /// As for `release_forgotten`.
    pub(crate) unsafe fn reclaim_forgotten(&self) -> Held<'_> {
        Held(self)
    }
}

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.store(false, Ordering::Release);
    }
}
