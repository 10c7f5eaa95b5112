//! How a budget or an allocator notifies frames that it has been used. `deltas.rs` has the other end.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use crate::stats::Activity;

/// The set that the next frame must read. A budget's member is twice its number, and allocators have the odd members.
#[cfg(feature = "std")]
pub(super) static DIRTY: crate::raw::MarkedSet = crate::raw::MarkedSet::new();

#[derive(Default)]
pub(crate) struct DirtyFlag {
    /// The owner's member of `DIRTY`, or 0 while frames do not know of the owner.
    pub(super) member: AtomicU32,
    /// While this is set, frames do not read the owner until it is marked again.
    is_clean: AtomicBool,
    /// Keeps `is_clean` set, so that every call goes through `notify_frames`. An object pool has no slow path, so a
    /// recorded one uses this to reach the recorder by the test that it makes for frames anyway.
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

    /// Tells frames that the counts have changed. Every change must be followed by this call, except on a fast path
    /// that frames can disable.
    #[inline(always)]
    pub(crate) fn mark(&self) {
        if self.is_clean() {
            self.notify_frames();
        }
    }

    /// Marks the owner as dirty. The function is `extern "C"` so that callers know that it cannot unwind.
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
    /// For how many more frames without a change the owner is still read.
    pub(super) idle_frames_left: Cell<u8>,
}

impl Seen {
    pub(super) const fn new() -> Self {
        let counts = Cell::new(Activity { allocs: 0, frees: 0, heap_bytes: 0, live_bytes: 0 });
        Self { counts, last_used: Cell::new(0), idle_frames_left: Cell::new(0) }
    }

    /// Returns the counts, and resets this record for its next owner.
    pub(super) fn take(&self) -> Activity {
        self.idle_frames_left.take();
        self.counts.take()
    }
}
