//! The process's one heap, and each thread's cache of it, through thread exit and `fork`.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::cache::{Cache, Phase};
use super::heap::Heap;
use crate::os::{self, ThreadExit};

pub(super) static HEAP: Heap = Heap::new();

std::thread_local! {
    /// It has no destructor, so it can be used at any point in a thread's life, with no check.
    static CACHE: Cache = const { Cache::new() };
}

/// For the fast paths. A cache that is not open is both empty and full.
#[inline(always)]
pub(super) fn with_cache<R>(work: impl FnOnce(&Cache) -> R) -> R {
    // SAFETY: the cache lasts as long as this thread, and so longer than this call.
    work(unsafe { &*CACHE.with(core::ptr::from_ref) })
}

#[inline]
pub(super) fn with_open_cache<R>(work: impl FnOnce(&Cache) -> R) -> R {
    with_cache(|cache| {
        if cache.phase.get() == Phase::Unused {
            open(cache);
        }
        work(cache)
    })
}

#[cold]
fn open(cache: &Cache) {
    static EXIT: ThreadExit = ThreadExit::new(close);

    // First, since the two calls below may allocate.
    cache.open(&HEAP);
    guard_forks();
    if !EXIT.arm() {
        close();
    }
}

pub(crate) fn guard_forks() {
    static IS_GUARDED: AtomicBool = AtomicBool::new(false);
    if !IS_GUARDED.swap(true, Relaxed) {
        os::at_fork(hold_every_lock, release_every_lock);
    }
}

fn close() {
    with_cache(|cache| cache.close(&HEAP));
}

extern "C" fn hold_every_lock() {
    HEAP.locks().for_each(|lock| core::mem::forget(lock.hold()));
}

extern "C" fn release_every_lock() {
    // SAFETY: `hold_every_lock` forgot each on this thread.
    HEAP.locks().for_each(|lock| unsafe { lock.release_forgotten() });
}
