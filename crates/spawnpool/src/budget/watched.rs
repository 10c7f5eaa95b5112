//! How a budget or an allocator tells frames that it has been used. `watches.rs` has the other end.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::path_number::{PathNumber, SharedPathNumber};
use crate::sys::sync::OnceNumber;

pub(crate) struct Watched {
    /// Its watch, once frames know of it.
    pub(super) number: OnceNumber,
    /// Frames will not look at it again until it says so.
    pub(super) is_asleep: AtomicBool,
    /// It never counts as awake, so each call of `is_asleep` says yes.
    pub(super) tells_of_each_use: bool,
    /// A budget's, once the recorder has started. An allocator has one if it tells of its values.
    pub(crate) path: SharedPathNumber,
}

impl Watched {
    pub(crate) const fn new() -> Self {
        Self {
            number: OnceNumber::new(None),
            is_asleep: AtomicBool::new(false),
            tells_of_each_use: false,
            path: SharedPathNumber::new(),
        }
    }

    /// For an allocator. An object pool has no slow path, so if it is recorded it finds that out by the
    /// test that it makes for frames anyway.
    pub(crate) fn with_path(path: Option<PathNumber>, has_slow_path: bool) -> Self {
        let tells_of_each_use = path.is_some() && !has_slow_path;
        let this = Self {
            is_asleep: AtomicBool::new(tells_of_each_use),
            tells_of_each_use,
            ..Self::new()
        };
        this.path.set(path);
        this
    }

    #[inline(always)]
    pub(crate) fn is_asleep(&self) -> bool {
        cfg!(feature = "std") && self.is_asleep.load(Relaxed)
    }

    /// Must follow each change in its counts, but for those on a fast path that can be shut.
    #[inline(always)]
    pub(crate) fn note_use(&self) {
        if self.is_asleep() {
            self.wake();
        }
    }

    /// It is `extern "C"` so that callers know that it cannot unwind.
    #[cold]
    #[inline(never)]
    pub(super) extern "C" fn wake(&self) {
        self.is_asleep.store(self.tells_of_each_use, Relaxed);
        #[cfg(feature = "std")]
        self.number.get().inspect(|&number| super::watches::AWAKE.mark(number));
    }

    pub(super) fn note_alarm(&self) {
        #[cfg(feature = "std")]
        self.number.get().inspect(|&number| super::watches::ALARMED.mark(number));
    }
}

impl Default for Watched {
    fn default() -> Self {
        Self::new()
    }
}
