//! A count of bytes that its owner moves between two bounds, with no atomic read-modify-write.
//!
//! Another thread can take the bounds away and learn the count:
//!
//! ```text
//! the owner                        another thread
//! live = the new count             close the bounds
//! compiler fence                   fence on every thread (a system call)
//! if live is out of bounds         read live
//!     take the slow path
//! ```
//!
//! Either the owner sees that the window is closed, or the other thread sees the new count.

use crate::sys::sync::atomic::{AtomicUsize, Ordering, compiler_fence, fence};

/// Whether another thread can impose a fence on the owner. If not, the owner runs its own.
pub(crate) const HAS_PROCESS_FENCE: bool =
    cfg!(all(feature = "std", any(target_os = "linux", windows), not(miri)));

/// `spawnpool/share_paths.h` inlines `try_raise` and `lower` on this layout.
#[repr(C)]
pub(crate) struct Window {
    live: AtomicUsize,
    floor: AtomicUsize,
    ceiling: AtomicUsize,
}

/// Orders a store before a load, for a thread that calls `os::fence_other_threads`.
#[inline(always)]
pub(crate) fn light_fence() {
    order_store_before_load(false);
}

/// `is_locked` says that no fence is needed, as when the owner holds a lock that the other thread takes.
#[inline(always)]
fn order_store_before_load(is_locked: bool) {
    if HAS_PROCESS_FENCE || is_locked {
        compiler_fence(Ordering::SeqCst);
    } else {
        full_fence();
    }
}

#[inline(always)]
pub(crate) fn full_fence() {
    fence(Ordering::SeqCst);
}

impl Window {
    /// One that is closed, with nothing live.
    pub(crate) const fn new() -> Self {
        Self {
            live: AtomicUsize::new(0),
            floor: AtomicUsize::new(usize::MAX),
            ceiling: AtomicUsize::new(0),
        }
    }

    /// Another thread may see bytes that `try_raise` is about to take off again.
    #[inline(always)]
    pub(crate) fn live(&self) -> usize {
        self.live.load(Ordering::Relaxed)
    }

    /// For the owner's slow path.
    #[inline(always)]
    pub(crate) fn set_live(&self, live: usize) {
        self.live.store(live, Ordering::Relaxed);
    }

    /// Raises the count in any case. Gives it, and whether it is still at or below the ceiling.
    #[inline(always)]
    pub(crate) fn raise(&self, bytes: usize, is_locked: bool) -> (usize, bool) {
        let live = self.live().wrapping_add(bytes);
        self.set_live(live);
        order_store_before_load(is_locked);
        (live, live <= self.ceiling.load(Ordering::Relaxed))
    }

    /// Gives the new count, or leaves the old one if that would pass the ceiling. `bytes` is at most `isize::MAX`.
    #[inline(always)]
    pub(crate) fn try_raise(&self, bytes: usize, is_locked: bool) -> Option<usize> {
        let (live, is_within) = self.raise(bytes, is_locked);
        if is_within {
            return Some(live);
        }
        self.set_live(live.wrapping_sub(bytes));
        None
    }

    /// For the owner. Whether `try_raise` would succeed, unless the window is closed meanwhile.
    #[cfg(feature = "std")]
    #[inline(always)]
    pub(crate) fn fits(&self, bytes: usize) -> bool {
        self.live().wrapping_add(bytes) <= self.ceiling.load(Ordering::Relaxed)
    }

    /// Lowers the count in any case, and returns whether it is still at or above the floor.
    #[inline(always)]
    pub(crate) fn lower(&self, bytes: usize, is_locked: bool) -> bool {
        let live = self.live().wrapping_sub(bytes);
        self.set_live(live);
        order_store_before_load(is_locked);
        live >= self.floor.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn floor(&self) -> usize {
        self.floor.load(Ordering::Relaxed)
    }

    /// For the owner.
    #[inline]
    pub(crate) fn is_below_floor(&self) -> bool {
        self.live() < self.floor()
    }

    /// For the owner's slow path.
    #[inline]
    pub(crate) fn open(&self, floor: usize, ceiling: usize) {
        self.floor.store(floor, Ordering::Relaxed);
        self.ceiling.store(ceiling, Ordering::Relaxed);
    }

    /// For the owner: sends a free that leaves nothing live down the slow path.
    #[inline]
    pub(crate) fn stop_above_zero(&self) {
        // One step, so that it cannot undo another thread's `close`.
        self.floor.fetch_max(1, Ordering::Relaxed);
    }

    /// Sends the owner's next call down the slow path. Any thread may call it.
    #[inline]
    pub(crate) fn close(&self) {
        self.ceiling.store(0, Ordering::Release);
        self.floor.store(usize::MAX, Ordering::Release);
    }

    /// If the owner has closed it, the caller sees all that the owner did before.
    pub(crate) fn is_closed(&self) -> bool {
        self.floor.load(Ordering::Acquire) == usize::MAX
            && self.ceiling.load(Ordering::Acquire) == 0
    }
}
