//! Whether the run is being recorded or sampled.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::sys::fork;
use crate::tracked::roster;

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
/// The mean bytes between sampled stacks, or 0 for none.
static INTERVAL: AtomicUsize = AtomicUsize::new(0);
/// Either of the above, in one load for the fast paths.
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static HAS_EVER_WATCHED: AtomicBool = AtomicBool::new(false);
static IS_FORK_CHILD: AtomicBool = AtomicBool::new(false);

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It is false in the child of a `fork`.
#[inline(always)]
pub fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

pub(super) fn set_recording(is_recording: bool) {
    IS_RECORDING.store(is_recording, Relaxed);
    update_watching();
}

#[inline(always)]
pub(super) fn interval() -> usize {
    INTERVAL.load(Relaxed)
}

#[cfg(feature = "sites")]
pub(super) fn set_interval(bytes: usize) {
    INTERVAL.store(bytes, Relaxed);
    update_watching();
}

#[inline(always)]
pub(super) fn is_watching() -> bool {
    IS_WATCHING.load(Relaxed)
}

fn update_watching() {
    let is_watching = is_recording() || interval() > 0;
    HAS_EVER_WATCHED.fetch_or(is_watching, Relaxed);
    fork::register();
    IS_WATCHING.store(is_watching && !is_fork_child(), Relaxed);
    roster::shut_fast_paths();
}

/// Whether this is the child of a process that watched. A thread that the child does not have may
/// hold the recorder's locks, so the child leaves them alone.
pub(super) fn is_fork_child() -> bool {
    IS_FORK_CHILD.load(Relaxed)
}

pub(super) fn stop_in_fork_child() {
    IS_FORK_CHILD.store(HAS_EVER_WATCHED.load(Relaxed), Relaxed);
    IS_RECORDING.store(false, Relaxed);
    IS_WATCHING.store(false, Relaxed);
}
