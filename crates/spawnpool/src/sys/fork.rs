//! The one handler of `fork`.
//!
//! The child has only the thread that forked, so it must not inherit a lock from any other. The handler takes
//! every lock of the library, the C library and the `malloc` replacement before the fork, and releases them
//! after it. The exception is those of the recorder that a child has no use for, since it stops recording.
//!
//! Handlers that were registered before ours run while those locks are frozen. They may still call us, since the
//! forking thread passes through a frozen lock.
//!
//! A signal handler that forks in the middle of one of our calls would wait for its own thread. So a
//! lone thread takes no lock, and in its child the call just goes on. Nor does a handler that has
//! interrupted the heap, a frame or the recorder: with other threads about, POSIX does not let its child allocate.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::sync::Lock;
use super::{Hooks, ProcessHook, os};

/// Each has a cache line of its own.
#[repr(align(64))]
struct OuterLock(Lock);

static OUTER_LOCKS: [OuterLock; 64] = [const { OuterLock(Lock::new()) }; _];

/// The thread that has frozen every lock, or 0.
static FORKING_THREAD: AtomicUsize = AtomicUsize::new(0);

/// A lock that guards nothing, if the caller is the thread that has frozen all others.
#[cold]
pub(crate) fn stand_in() -> Option<&'static Lock> {
    static STAND_IN: Lock = Lock::new();
    #[cfg(feature = "std")]
    let is_caller = |thread| thread != 0 && thread == os::thread_id();
    #[cfg(not(feature = "std"))]
    let is_caller = |_| false;
    is_caller(FORKING_THREAD.load(Relaxed)).then_some(&STAND_IN)
}

/// Registers the handler, unless that has been done. It must be called before any lock is taken.
#[inline]
pub fn guard_forks() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.load(Relaxed) && !IS_REGISTERED.swap(true, Relaxed) {
        os::at_fork(prepare, resume, resume_in_child);
    }
}

/// Runs `work` under a lock that `fork` takes, for our other crates. Calls with the same key exclude each other.
/// `work` may allocate, but must not call this again.
pub fn with_outer_lock<R>(key: usize, work: impl FnOnce() -> R) -> R {
    guard_forks();
    #[cfg(feature = "std")]
    let _locking = super::thread::Locking::begin();
    let spread = (key as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
    let _held = OUTER_LOCKS[spread as usize % OUTER_LOCKS.len()].0.hold();
    work()
}

/// Whether the caller is a signal handler that has interrupted the heap, its counting or a `Locking`.
pub(crate) fn is_interrupted() -> bool {
    #[cfg(feature = "std")]
    if super::thread::Locking::is_on_this_thread() {
        return true;
    }
    Hooks::is_in_heap()
}

extern "C" fn prepare() {
    if !is_interrupted() && !os::is_lone_thread() {
        OUTER_LOCKS.iter().for_each(|lock| lock.0.set_frozen(true));
        Hooks::set_frozen(true);
        #[cfg(feature = "std")]
        FORKING_THREAD.store(os::thread_id(), Relaxed);
    }
}

extern "C" fn resume() {
    if !is_interrupted() {
        FORKING_THREAD.store(0, Relaxed);
        Hooks::set_frozen(false);
        OUTER_LOCKS.iter().for_each(|lock| lock.0.set_frozen(false));
    }
}

extern "C" fn resume_in_child() {
    Hooks::in_child();
    #[cfg(feature = "std")]
    super::thread::forget_other_threads();
    resume();
}
