//! Counts the handles to a pool or a budget, and the strong and weak pointers to a value.
//!
//! Each call says whether other threads may have references too; if not, it needs no read-modify-write.

use crate::sys::relax;
use crate::sys::sync::atomic::{AtomicU32, Ordering, fence};

/// So far from wrapping that racing threads cannot get there.
const MOST: u32 = i32::MAX as u32;
/// In place of the weak count, while `is_unique` looks at the strong one.
const LOCKED: u32 = u32::MAX;

/// Whoever learns that the other references are gone also sees all that was done through them.
pub(crate) struct References(AtomicU32);

#[cold]
fn too_many() -> ! {
    panic!("too many clones of one pool, budget or pointer")
}

impl References {
    pub(crate) const fn new(count: u32) -> Self {
        Self(AtomicU32::new(count))
    }

    #[inline(always)]
    pub(crate) fn add(&self, is_shared: bool) {
        let before = match is_shared {
            true => self.0.fetch_add(1, Ordering::Relaxed),
            false => self.replace(|before| before + 1),
        };
        if before >= MOST {
            self.0.fetch_sub(1, Ordering::Relaxed);
            too_many();
        }
    }

    /// Returns whether it was the last.
    #[inline(always)]
    pub(crate) fn remove(&self, is_shared: bool) -> bool {
        if !is_shared {
            return self.replace(|before| before - 1) == 1;
        }
        let is_last = self.0.fetch_sub(1, Ordering::Release) == 1;
        if is_last {
            fence(Ordering::Acquire);
        }
        is_last
    }

    #[inline]
    pub(crate) fn is_zero(&self) -> bool {
        self.0.load(Ordering::Acquire) == 0
    }

    #[inline(always)]
    fn replace(&self, change: impl FnOnce(u32) -> u32) -> u32 {
        let before = self.0.load(Ordering::Relaxed);
        self.0.store(change(before), Ordering::Relaxed);
        before
    }

    /// Adds one unless the count is `refused`.
    #[inline(always)]
    fn add_unless(&self, refused: u32, is_shared: bool) -> bool {
        let next = |before| match before {
            _ if before == refused => None,
            MOST.. => too_many(),
            _ => Some(before + 1),
        };
        match is_shared {
            true => self.0.fetch_update(Ordering::Acquire, Ordering::Relaxed, next).is_ok(),
            false => self.replace(|before| next(before).unwrap_or(before)) != refused,
        }
    }
}

/// The strong pointers together count as one weak pointer.
pub(crate) struct OwnerCounts {
    strong: References,
    weak: References,
}

impl OwnerCounts {
    /// For one strong pointer.
    #[inline(always)]
    pub(crate) const fn new() -> Self {
        Self { strong: References::new(1), weak: References::new(1) }
    }

    /// The strong pointers and the weak ones.
    pub(crate) fn get(&self) -> (usize, usize) {
        let (weak, strong) =
            (self.weak.0.load(Ordering::Relaxed), self.strong.0.load(Ordering::Relaxed));
        (strong as usize, if weak == LOCKED || strong == 0 { 0 } else { weak as usize - 1 })
    }

    #[inline(always)]
    pub(crate) fn add_strong(&self, is_shared: bool) {
        self.strong.add(is_shared);
    }

    /// For the holder of a weak pointer.
    #[inline(always)]
    pub(crate) fn add_weak(&self, is_shared: bool) {
        self.weak.add(is_shared);
    }

    /// For the holder of a strong pointer.
    #[inline]
    pub(crate) fn downgrade(&self, is_shared: bool) {
        let mut round = 0u32;
        while !self.weak.add_unless(LOCKED, is_shared) {
            relax(round);
            round = round.saturating_add(1);
        }
    }

    /// Returns false if the value has ended.
    #[inline]
    pub(crate) fn upgrade(&self, is_shared: bool) -> bool {
        self.strong.add_unless(0, is_shared)
    }

    /// If it was the last, the caller ends the value and then calls `remove_weak`.
    #[inline(always)]
    pub(crate) fn remove_strong(&self, is_shared: bool) -> bool {
        self.strong.remove(is_shared)
    }

    /// The same, but only if it is the last.
    pub(crate) fn remove_only_strong(&self) -> bool {
        self.strong.0.compare_exchange(1, 0, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    /// If it was the last, the caller frees the memory.
    #[inline(always)]
    pub(crate) fn remove_weak(&self, is_shared: bool) -> bool {
        self.weak.remove(is_shared)
    }

    /// Whether the caller's strong pointer is the only pointer of either kind.
    #[inline]
    pub(crate) fn is_unique(&self, is_shared: bool) -> bool {
        // The lock below is then taken only by the one thread that has a strong pointer, so a forked
        // child never inherits it from another.
        if !is_shared || self.strong.0.load(Ordering::Relaxed) != 1 {
            return !is_shared && self.get() == (1, 0);
        }
        // Another thread could otherwise turn one kind into the other between our two looks.
        if self.weak.0.compare_exchange(1, LOCKED, Ordering::Acquire, Ordering::Relaxed).is_err() {
            return false;
        }
        let is_unique = self.strong.0.load(Ordering::Acquire) == 1;
        self.weak.0.store(1, Ordering::Release);
        is_unique
    }
}
