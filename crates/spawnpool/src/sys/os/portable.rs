//! Threads and clocks from `std` alone.

use core::cell::Cell;

/// Proof that [`fence_all_threads`](Self::fence_all_threads) works, which here it never does.
#[derive(Clone, Copy)]
pub(crate) enum ProcessFence {}

impl ProcessFence {
    pub(crate) fn get() -> Option<Self> {
        None
    }

    pub(crate) fn fence_all_threads(self) {
        match self {}
    }
}

/// There is no such hook here, so a recording ends with its last sample or at `stop_recording`.
pub(crate) fn at_exit(_last: extern "C" fn()) {}

/// A clock that wraps, and stands still where there is none.
pub(crate) fn milliseconds() -> usize {
    static START: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
    match cfg!(target_os = "unknown") {
        true => 0,
        false => START.get_or_init(std::time::Instant::now).elapsed().as_millis() as usize,
    }
}

/// The heap, the tracker and the pools have one each.
const MAX_THREAD_EXITS: usize = 3;

/// Calls a function when each thread that has armed it ends.
pub(crate) struct ThreadExit(fn());

impl ThreadExit {
    pub(crate) const fn new(callback: fn()) -> Self {
        Self(callback)
    }

    /// Returns whether the callback will be called.
    pub(crate) fn arm(&'static self) -> bool {
        struct Armed([Cell<Option<fn()>>; MAX_THREAD_EXITS]);
        impl Drop for Armed {
            fn drop(&mut self) {
                self.0.iter().filter_map(Cell::get).for_each(|callback| callback());
            }
        }
        std::thread_local!(static ARMED: Armed = const { Armed([const { Cell::new(None) }; MAX_THREAD_EXITS]) });
        let arm = |armed: &Armed| {
            armed.0.iter().any(|slot| slot.get().is_none() && slot.replace(Some(self.0)).is_none())
        };
        ARMED.try_with(arm).unwrap_or(false)
    }
}

pub(crate) fn with_stderr<R>(write: impl FnOnce(&mut dyn std::io::Write) -> R) -> R {
    write(&mut std::io::stderr())
}
