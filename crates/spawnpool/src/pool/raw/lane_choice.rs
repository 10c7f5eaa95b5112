//! Which lane a thread uses. All start in the same one, and a thread that meets another moves on.

#[cfg(feature = "std")]
pub(super) use with_threads::*;
#[cfg(not(feature = "std"))]
pub(super) use without_threads::*;

/// From one lane of a table to the next.
pub(super) const LANE_BYTES: usize = 128;

#[cfg(feature = "std")]
mod with_threads {
    use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::LANE_BYTES;
    use crate::sys::{os, thread};

    const MAX_LANES: usize = 64;

    pub(in crate::pool) fn move_on() {
        static NEXT: AtomicUsize = AtomicUsize::new(LANE_BYTES);
        thread::with(|state| state.pools.lane.set(NEXT.fetch_add(LANE_BYTES, Relaxed)));
    }

    /// A power of two. Twice the processors, so that a thread soon finds a lane of its own.
    pub(in crate::pool) fn most_lanes() -> usize {
        (2 * os::processor_count().min(MAX_LANES / 2)).next_power_of_two()
    }
}

#[cfg(not(feature = "std"))]
mod without_threads {
    pub(in crate::pool) fn move_on() {}

    pub(in crate::pool) fn most_lanes() -> usize {
        1
    }
}
