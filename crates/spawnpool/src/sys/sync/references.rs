//! Counts the handles to something shared.

use crate::sys::sync::atomic::{AtomicU32, Ordering, fence};

/// So far from wrapping that racing threads cannot get there.
const MOST: u32 = 1 << 30;
/// One of the references is a keeper's, who wants to know when it has the only one.
const HAS_KEEPER: u32 = 1 << 31;

/// Who still has a reference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remaining {
    Nobody,
    Keeper,
    Others,
}

/// Whoever learns that the other handles are gone also sees all that was done through them.
pub(crate) struct References(AtomicU32);

impl References {
    pub(crate) const fn one() -> Self {
        Self(AtomicU32::new(1))
    }

    #[inline]
    pub(crate) fn add(&self) {
        if self.0.fetch_add(1, Ordering::Relaxed) & MOST != 0 {
            self.0.fetch_sub(1, Ordering::Relaxed);
            panic!("too many clones of one pool or budget");
        }
    }

    /// This and `remove_unshared` are for a count that only one thread at a time uses.
    #[inline]
    pub(crate) fn add_unshared(&self) {
        let count = self.0.load(Ordering::Relaxed);
        assert!(count & MOST == 0, "too many clones of one pool or budget");
        self.0.store(count + 1, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn remove_unshared(&self) -> Remaining {
        let left = self.0.load(Ordering::Relaxed) - 1;
        self.0.store(left, Ordering::Relaxed);
        if left == 0 { Remaining::Nobody } else { Remaining::Others }
    }

    /// Returns false if the last one has gone.
    #[cfg(feature = "std")]
    pub(crate) fn try_add(&self) -> bool {
        let add = |count: u32| (1..MOST).contains(&(count & !HAS_KEEPER)).then_some(count + 1);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
    }

    #[cfg(feature = "std")]
    pub(crate) fn note_keeper(&self) {
        self.0.fetch_or(HAS_KEEPER, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn remove(&self) -> Remaining {
        let left = self.0.fetch_sub(1, Ordering::Release) - 1;
        if left & !HAS_KEEPER == 0 {
            fence(Ordering::Acquire);
            return Remaining::Nobody;
        }
        if left == HAS_KEEPER | 1 { Remaining::Keeper } else { Remaining::Others }
    }

    #[cfg(feature = "std")]
    pub(crate) fn is_one(&self) -> bool {
        self.0.load(Ordering::Acquire) & !HAS_KEEPER == 1
    }
}
