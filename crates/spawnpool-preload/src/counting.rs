//! What the slow paths do around the heap's call: for the recorder, and for the checks' history.

use std::alloc::Layout;
use std::ptr::NonNull;

use spawnpool::__private::{HAS_CHECKS, MallocTracker, disown, is_recording, note_unrecorded};

use crate::{history, recording, tls};

/// Runs a slow path. It keeps `errno`.
#[inline]
pub(crate) fn slow_path<R>(work: impl FnOnce() -> R) -> R {
    tls::in_library(|| {
        recording::before_call();
        if recording::is_unrecorded() && !tls::has_quick_cache() {
            note_unrecorded();
        }
        work()
    })
}

/// For the fast paths of a recorded run.
#[inline(always)]
pub(crate) fn quick_tracker() -> Option<MallocTracker<'static>> {
    (!HAS_CHECKS && recording::is_steady()).then(tls::tracker)?
}

/// # Safety
/// As for `MallocTracker::allocated`, but checks may be on.
#[inline(always)]
pub(crate) unsafe fn note_allocated(memory: NonNull<u8>, asked: Layout, is_resized: bool) {
    if !HAS_CHECKS && !is_recording() {
        return;
    }
    MallocTracker::with(|tracker| {
        if tracker.is_at_own_work() {
            // SAFETY: the block is the caller's, from a cache.
            unsafe { disown(memory) };
        } else if HAS_CHECKS {
            let count = || tracker.count(memory.addr().get(), asked, asked.size(), is_resized);
            history::note_allocated(tracker, memory, is_recording().then(count).unwrap_or(0));
        } else {
            // SAFETY: the two contracts are the same, and checks are off.
            unsafe { tracker.allocated(memory, asked, is_resized) };
        }
    });
}

/// # Safety
/// As for `MallocTracker::freeing`, but checks may be on.
#[inline(always)]
pub(crate) unsafe fn note_freeing(memory: NonNull<u8>, bytes: usize) {
    if HAS_CHECKS {
        MallocTracker::with(|tracker| {
            let tag = history::note_freed(tracker, memory);
            is_recording().then(|| tracker.count_free(memory.addr().get(), bytes, tag));
        });
    } else if is_recording() {
        // SAFETY: the two contracts are the same, and checks are off.
        MallocTracker::with(|tracker| unsafe { tracker.freeing(memory, bytes) });
    }
}
