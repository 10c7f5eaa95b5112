//! Counts the strong and weak pointers to one value.

use crate::sys::relax;
use crate::sys::sync::atomic::{AtomicU32, Ordering, fence};

/// So far from wrapping that racing threads cannot get there.
const MOST: u32 = i32::MAX as u32;
/// In place of the weak count, while `is_unique` looks at the strong one.
const LOCKED: u32 = u32::MAX;

/// The strong pointers together count as one weak pointer. Each call says whether other threads may
/// have pointers too; if not, it needs no read-modify-write.
pub(crate) struct OwnerCounts {
    strong: AtomicU32,
    weak: AtomicU32,
}

#[inline(always)]
fn add(count: &AtomicU32, is_shared: bool) {
    let before = match is_shared {
        true => count.fetch_add(1, Ordering::Relaxed),
        false => replace(count, |before| before + 1),
    };
    if before >= MOST {
        count.fetch_sub(1, Ordering::Relaxed);
        panic!("too many pointers to one value");
    }
}

/// Returns whether it was the last.
#[inline(always)]
fn remove(count: &AtomicU32, is_shared: bool) -> bool {
    if !is_shared {
        return replace(count, |before| before - 1) == 1;
    }
    let is_last = count.fetch_sub(1, Ordering::Release) == 1;
    if is_last {
        fence(Ordering::Acquire);
    }
    is_last
}

#[inline(always)]
fn replace(count: &AtomicU32, change: impl FnOnce(u32) -> u32) -> u32 {
    let before = count.load(Ordering::Relaxed);
    count.store(change(before), Ordering::Relaxed);
    before
}

/// Adds one unless the count is `refused`.
#[inline(always)]
fn add_unless(count: &AtomicU32, refused: u32, is_shared: bool) -> bool {
    let next = |before| {
        assert!(before == refused || before < MOST, "too many pointers to one value");
        (before != refused).then(|| before + 1)
    };
    match is_shared {
        true => count.fetch_update(Ordering::Acquire, Ordering::Relaxed, next).is_ok(),
        false => replace(count, |before| next(before).unwrap_or(before)) != refused,
    }
}

impl OwnerCounts {
    /// For one strong pointer.
    #[inline(always)]
    pub(crate) const fn new() -> Self {
        Self { strong: AtomicU32::new(1), weak: AtomicU32::new(1) }
    }

    /// The strong pointers and the weak ones.
    pub(crate) fn get(&self) -> (usize, usize) {
        let (weak, strong) =
            (self.weak.load(Ordering::Relaxed), self.strong.load(Ordering::Relaxed));
        (strong as usize, if weak == LOCKED || strong == 0 { 0 } else { weak as usize - 1 })
    }

    #[inline(always)]
    pub(crate) fn add_strong(&self, is_shared: bool) {
        add(&self.strong, is_shared);
    }

    /// For the holder of a weak pointer.
    #[inline(always)]
    pub(crate) fn add_weak(&self, is_shared: bool) {
        add(&self.weak, is_shared);
    }

    /// For the holder of a strong pointer.
    #[inline]
    pub(crate) fn downgrade(&self, is_shared: bool) {
        let mut round = 0u32;
        while !add_unless(&self.weak, LOCKED, is_shared) {
            relax(round);
            round = round.saturating_add(1);
        }
    }

    /// Returns false if the value has ended.
    #[inline]
    pub(crate) fn upgrade(&self, is_shared: bool) -> bool {
        add_unless(&self.strong, 0, is_shared)
    }

    /// If it was the last, the caller ends the value and then calls `remove_weak`.
    #[inline(always)]
    pub(crate) fn remove_strong(&self, is_shared: bool) -> bool {
        remove(&self.strong, is_shared)
    }

    /// The same, but only if it is the last.
    pub(crate) fn remove_only_strong(&self) -> bool {
        self.strong.compare_exchange(1, 0, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    /// If it was the last, the caller frees the memory.
    #[inline(always)]
    pub(crate) fn remove_weak(&self, is_shared: bool) -> bool {
        remove(&self.weak, is_shared)
    }

    /// Whether the caller's strong pointer is the only pointer of either kind.
    #[inline]
    pub(crate) fn is_unique(&self, is_shared: bool) -> bool {
        // The lock below is then taken only by the one thread that has a strong pointer, so a forked
        // child never inherits it from another.
        if !is_shared || self.strong.load(Ordering::Relaxed) != 1 {
            return !is_shared && self.get() == (1, 0);
        }
        // Another thread could otherwise turn one kind into the other between our two looks.
        if self.weak.compare_exchange(1, LOCKED, Ordering::Acquire, Ordering::Relaxed).is_err() {
            return false;
        }
        let is_unique = self.strong.load(Ordering::Acquire) == 1;
        self.weak.store(1, Ordering::Release);
        is_unique
    }
}
