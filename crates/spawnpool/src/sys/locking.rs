//! Which threads are in a call that takes locks, for a signal handler that forks there.
//!
//! A thread's cache and its counters say so by themselves. This is for the rarer calls, which may come
//! when it has neither. Blocking signals would not do: a collector that stops the world by a signal would wait for ever
//! for a thread that waits for a stopped one's lock.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::os;
use super::sync::signal_fence;

const PLACES: usize = 256;
const VACANT: usize = 0;

/// Each has a thread's id. A thread that finds none vacant goes unlisted.
static THREADS: [AtomicUsize; PLACES] = [const { AtomicUsize::new(VACANT) }; _];

/// Its thread is listed while it lives. They nest.
pub(crate) struct Locking(&'static AtomicUsize);

impl Locking {
    #[cold]
    #[inline(never)]
    pub(crate) fn begin() -> Option<Self> {
        let thread = Some(os::thread_id()).filter(|&thread| thread != VACANT)?;
        // Ids are addresses on different stacks. Threads start apart, so that they seldom share a cache line.
        let (before, after) = THREADS.split_at(thread / 4096 % 31 * 8);
        let mut places = after.iter().chain(before);
        let own =
            places.find(|place| place.compare_exchange(VACANT, thread, Relaxed, Relaxed).is_ok());
        signal_fence();
        own.map(Self)
    }

    pub(super) fn has_this_thread() -> bool {
        let thread = os::thread_id();
        thread != VACANT && THREADS.iter().any(|place| place.load(Relaxed) == thread)
    }

    /// In the child of a `fork`.
    pub(super) fn forget_other_threads() {
        let others = THREADS
            .iter()
            .filter(|place| ![VACANT, os::thread_id()].contains(&place.load(Relaxed)));
        others.for_each(|place| place.store(VACANT, Relaxed));
    }
}

impl Drop for Locking {
    #[inline]
    fn drop(&mut self) {
        signal_fence();
        self.0.store(VACANT, Relaxed);
    }
}
