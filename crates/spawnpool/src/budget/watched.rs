//! How a budget or an allocator tells frames that it has been used. `watches.rs` has the other end.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::sys::sync::OnceNumber;

pub(crate) struct Watched {
    /// Its watch, once frames know of it.
    pub(super) number: OnceNumber,
    /// Frames will not look at it again until it says so.
    pub(super) is_asleep: AtomicBool,
}

impl Watched {
    pub(crate) const fn new() -> Self {
        Self { number: OnceNumber::new(None), is_asleep: AtomicBool::new(false) }
    }

    #[inline(always)]
    pub(super) fn is_asleep(&self) -> bool {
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
        self.is_asleep.store(false, Relaxed);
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
