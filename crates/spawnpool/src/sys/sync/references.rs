//! Counts the handles to something shared.

use crate::sys::sync::atomic::{AtomicU32, Ordering, fence};

/// So far from wrapping that racing threads cannot get there.
const MOST: u32 = 1 << 30;

/// Whoever learns that the other handles are gone also sees all that was done through them.
pub(crate) struct References(AtomicU32);

impl References {
    pub(crate) const fn new(count: u32) -> Self {
        Self(AtomicU32::new(count))
    }

    #[inline]
    pub(crate) fn add(&self) {
        if self.0.fetch_add(1, Ordering::Relaxed) >= MOST {
            self.0.fetch_sub(1, Ordering::Relaxed);
            panic!("too many clones of one pool or budget");
        }
    }

    /// Returns whether it was the last, here and below.
    #[inline]
    pub(crate) fn remove(&self) -> bool {
        let is_last = self.0.fetch_sub(1, Ordering::Release) == 1;
        if is_last {
            fence(Ordering::Acquire);
        }
        is_last
    }

    /// This and `remove_unshared` are for a count that only one thread at a time uses.
    #[inline]
    pub(crate) fn add_unshared(&self) {
        let count = self.0.load(Ordering::Relaxed);
        assert!(count < MOST, "too many clones of one pool or budget");
        self.0.store(count + 1, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn remove_unshared(&self) -> bool {
        let left = self.0.load(Ordering::Relaxed) - 1;
        self.0.store(left, Ordering::Relaxed);
        left == 0
    }

    #[inline]
    pub(crate) fn is_zero(&self) -> bool {
        self.0.load(Ordering::Acquire) == 0
    }
}
