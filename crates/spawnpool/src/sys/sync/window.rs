//! A count of bytes that its owner moves between two bounds, with no atomic read-modify-write.
//!
//! Another thread can take the bounds away and learn the count:
//!
//! ```text
//! the owner                        another thread
//! live = the new count             shut the bounds
//! compiler fence                   fence on every thread (a system call)
//! if live is out of bounds         read live
//!     take the slow path
//! ```
//!
//! Either the owner sees that the window is shut, or the other thread sees the new count.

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

/// `is_locked` says that the owner holds a lock which the other thread takes in place of its fence.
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
    /// One that is shut, with nothing live.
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

    /// Gives the new count, or leaves the old one if that would pass the ceiling. `bytes` is at most
    /// `isize::MAX`.
    #[inline(always)]
    pub(crate) fn try_raise(&self, bytes: usize, is_locked: bool) -> Option<usize> {
        let live = self.live().wrapping_add(bytes);
        self.set_live(live);
        order_store_before_load(is_locked);
        if live <= self.ceiling.load(Ordering::Relaxed) {
            return Some(live);
        }
        self.set_live(live.wrapping_sub(bytes));
        None
    }

    /// Lowers the count in any case, and returns whether it is still at or above the floor.
    #[inline(always)]
    pub(crate) fn lower(&self, bytes: usize, is_locked: bool) -> bool {
        let live = self.live().wrapping_sub(bytes);
        self.set_live(live);
        order_store_before_load(is_locked);
        live >= self.floor.load(Ordering::Relaxed)
    }

    /// For the owner.
    #[inline]
    pub(crate) fn is_below_floor(&self) -> bool {
        self.live() < self.floor.load(Ordering::Relaxed)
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
        // One step, so that it cannot undo another thread's `shut`.
        self.floor.fetch_max(1, Ordering::Relaxed);
    }

    /// Sends the owner's next call down the slow path. Any thread may call it.
    #[inline]
    pub(crate) fn shut(&self) {
        self.ceiling.store(0, Ordering::Release);
        self.floor.store(usize::MAX, Ordering::Release);
    }

    /// If the owner has shut it, the caller sees all that the owner did before.
    pub(crate) fn is_shut(&self) -> bool {
        self.floor.load(Ordering::Acquire) == usize::MAX
            && self.ceiling.load(Ordering::Acquire) == 0
    }
}
