//! Counts the handles to something shared.

use crate::sys::sync::atomic::{AtomicU32, Ordering, fence};

/// So far from wrapping that racing threads cannot get there.
const MOST: u32 = i32::MAX as u32;

/// Whoever learns that the other handles are gone also sees all that was done through them.
pub(crate) struct References(AtomicU32);

impl References {
    pub(crate) const fn one() -> Self {
        Self(AtomicU32::new(1))
    }

    #[inline]
    pub(crate) fn add(&self) {
        if self.0.fetch_add(1, Ordering::Relaxed) >= MOST {
            self.0.fetch_sub(1, Ordering::Relaxed);
            panic!("too many clones of one pool or budget");
        }
    }

    /// Returns whether it was the last.
    #[inline]
    pub(crate) fn remove(&self) -> bool {
        let is_last = self.0.fetch_sub(1, Ordering::Release) == 1;
        if is_last {
            fence(Ordering::Acquire);
        }
        is_last
    }

    #[cfg(feature = "std")]
    pub(crate) fn is_one(&self) -> bool {
        self.0.load(Ordering::Acquire) == 1
    }
}
