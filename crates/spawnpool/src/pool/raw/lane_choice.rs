//! Which lane a thread uses. All start in the same one, and a thread that meets another moves on.

#[cfg(feature = "std")]
pub(super) use with_threads::*;
#[cfg(not(feature = "std"))]
pub(super) use without_threads::*;

#[cfg(feature = "std")]
mod with_threads {
    use core::cell::Cell;
    use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use crate::sys::os;
    use crate::sys::thread::per_thread;

    const MAX_LANES: usize = 64;

    per_thread! {
        static CHOICE: Cell<usize> = Cell::new(0);
    }

    /// A class takes this modulo its number of lanes.
    #[inline(always)]
    pub(in crate::pool) fn current() -> usize {
        CHOICE.with(Cell::get)
    }

    pub(in crate::pool) fn move_on() {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        CHOICE.with(|choice| choice.set(NEXT.fetch_add(1, Relaxed)));
    }

    /// A power of two. Twice the processors, so that a thread soon finds a lane of its own.
    pub(in crate::pool) fn most_lanes() -> usize {
        (2 * os::processor_count().min(MAX_LANES / 2)).next_power_of_two()
    }
}

#[cfg(not(feature = "std"))]
mod without_threads {
    #[inline(always)]
    pub(in crate::pool) fn current() -> usize {
        0
    }

    pub(in crate::pool) fn move_on() {}

    pub(in crate::pool) fn most_lanes() -> usize {
        1
    }
}
