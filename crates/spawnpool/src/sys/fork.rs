//! The one handler of `fork`.
//!
//! The child has only the thread that forked, so it must not inherit a lock from any other. The
//! handler takes every lock of the library before the fork, and releases them after it. The
//! exception is those of the recorder that a child has no use for, since it stops recording.
//!
//! A signal handler that forks in the middle of one of our calls would wait for its own thread. So a
//! lone thread takes no lock, and in its child the call just goes on. Nor does a handler that has
//! interrupted the heap, a frame or the recorder: with other threads about, POSIX does not let its child allocate.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Hooks, os};

/// Installed by `report`.
pub(crate) trait FrameForkHook {
    /// Takes or releases the locks whose holders may go on to use the tree, or to allocate.
    fn set_frozen(_is_frozen: bool) {}
}

/// Installed by `tracked`.
pub(crate) trait TrackerForkHook {
    /// Takes or releases the locks of its threads and its owners.
    fn set_frozen(_is_frozen: bool) {}

    /// As for the heap, here and below.
    fn is_interrupted() -> bool {
        false
    }

    fn forget_other_threads() {}
}

/// Installed by `budget`.
pub(crate) trait TreeForkHook {
    /// Takes or releases the locks of the budget tree and of every allocator in it.
    fn set_frozen(is_frozen: bool);
}

/// Installed by `heap`.
pub(crate) trait HeapForkHook {
    /// Takes or releases every lock of the heap.
    fn set_frozen(_is_frozen: bool) {}

    /// Whether the calling thread is in a signal handler that has interrupted its own call to the heap.
    fn is_interrupted() -> bool {
        false
    }

    /// In the child, whose new threads may get the ids of those that were left behind.
    fn forget_other_threads() {}
}

/// Installed by `profile`.
pub(crate) trait RecorderForkHook {
    /// Takes or releases the locks of what has been noted and not yet written.
    fn set_frozen(_is_frozen: bool) {}

    fn in_child() {}
}

#[cfg(not(feature = "std"))]
impl FrameForkHook for Hooks {}
#[cfg(not(feature = "std"))]
impl TrackerForkHook for Hooks {}
#[cfg(not(feature = "std"))]
impl HeapForkHook for Hooks {}
#[cfg(not(feature = "std"))]
impl RecorderForkHook for Hooks {}

/// Registers the handler, unless that has been done. It must be called before any lock is taken.
#[inline]
pub(crate) fn register() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.load(Relaxed) && !IS_REGISTERED.swap(true, Relaxed) {
        os::at_fork(prepare, resume, resume_in_child);
    }
}

/// Whether the caller is a signal handler that has interrupted the heap, its counting or a `Locking`.
pub(crate) fn is_interrupted() -> bool {
    #[cfg(feature = "std")]
    if super::Locking::has_this_thread() {
        return true;
    }
    <Hooks as HeapForkHook>::is_interrupted() || <Hooks as TrackerForkHook>::is_interrupted()
}

extern "C" fn prepare() {
    if is_interrupted() || os::is_lone_thread() {
        return;
    }
    // The heap comes last, since the holder of any other lock may call `malloc`, and that may be ours.
    <Hooks as FrameForkHook>::set_frozen(true);
    <Hooks as RecorderForkHook>::set_frozen(true);
    <Hooks as TreeForkHook>::set_frozen(true);
    <Hooks as TrackerForkHook>::set_frozen(true);
    <Hooks as HeapForkHook>::set_frozen(true);
}

extern "C" fn resume() {
    if is_interrupted() {
        return;
    }
    <Hooks as HeapForkHook>::set_frozen(false);
    <Hooks as TrackerForkHook>::set_frozen(false);
    <Hooks as TreeForkHook>::set_frozen(false);
    <Hooks as RecorderForkHook>::set_frozen(false);
    <Hooks as FrameForkHook>::set_frozen(false);
}

extern "C" fn resume_in_child() {
    Hooks::in_child();
    #[cfg(feature = "std")]
    super::Locking::forget_other_threads();
    <Hooks as HeapForkHook>::forget_other_threads();
    <Hooks as TrackerForkHook>::forget_other_threads();
    resume();
}
