//! How a budget or an allocator notifies frames that it has been used. `deltas.rs` has the other end.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use crate::stats::Activity;

/// What the next frame must read. A budget has twice its own number here, and allocators have the odd ones.
#[cfg(feature = "std")]
pub(super) static DIRTY: crate::raw::MarkedSet = crate::raw::MarkedSet::new();

#[derive(Default)]
pub(crate) struct DirtyFlag {
    /// Its member of `DIRTY`, or 0 while frames do not know of it.
    pub(super) member: AtomicU32,
    /// Frames will not read it again until it is marked.
    is_clean: AtomicBool,
    /// It seems clean even when it is not. An object pool has no slow path, so one that is recorded finds that
    /// out by the test that it makes for frames anyway.
    seems_always_clean: bool,
}

impl DirtyFlag {
    pub(crate) const fn new(seems_always_clean: bool) -> Self {
        let is_clean = AtomicBool::new(seems_always_clean);
        Self { member: AtomicU32::new(0), is_clean, seems_always_clean }
    }

    #[inline(always)]
    pub(crate) fn is_clean(&self) -> bool {
        cfg!(feature = "std") && self.is_clean.load(Relaxed)
    }

    pub(super) fn set_clean(&self, is_clean: bool) {
        self.is_clean.store(is_clean || self.seems_always_clean, Relaxed);
    }

    /// Must follow each change in the counts, but for those on a fast path that can be disabled.
    #[inline(always)]
    pub(crate) fn mark(&self) {
        if self.is_clean() {
            self.notify_frames();
        }
    }

    /// It is `extern "C"` so that callers know that it cannot unwind.
    #[cold]
    #[inline(never)]
    pub(super) extern "C" fn notify_frames(&self) {
        self.set_clean(false);
        #[cfg(feature = "std")]
        if let member @ 1.. = self.member.load(Relaxed) {
            DIRTY.mark(member);
        }
    }
}

/// What frames remember of a budget or an allocator.
#[derive(Default)]
pub(super) struct Seen {
    pub(super) counts: Cell<Activity>,
    /// The frame that last found a change. It wraps.
    pub(super) last_used: Cell<u16>,
    /// The frames without a change for which it is still read.
    pub(super) idle_frames_left: Cell<u8>,
}

impl Seen {
    pub(super) const fn new() -> Self {
        let counts = Cell::new(Activity { allocs: 0, frees: 0, heap_bytes: 0, live_bytes: 0 });
        Self { counts, last_used: Cell::new(0), idle_frames_left: Cell::new(0) }
    }

    /// Gives the counts, and forgets all.
    pub(super) fn take(&self) -> Activity {
        self.idle_frames_left.take();
        self.counts.take()
    }
}
