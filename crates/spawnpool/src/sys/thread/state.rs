//! A thread's state, from its first use to the thread's end.

#![allow(unsafe_code)]

use core::ptr::{self, NonNull};

use super::slot;
use crate::sys::sync::{Chained, Lock, ThreadRecord, ThreadRecords};
use crate::sys::{Hooks, os};

/// What one layer keeps for each thread.
pub(crate) trait ThreadPart: 'static {
    /// The fast paths must find nothing to use in this, and so write nothing.
    const UNUSED: Self;

    /// A thread starts to use it.
    fn begin(&self) {}

    /// Gives up all that it holds, and leaves it fit for another thread.
    fn end(&self);
}

/// Installed by `heap`.
pub(crate) trait HeapThreadHook {
    type Part: ThreadPart;
}

/// Installed by `pool`.
pub(crate) trait PoolThreadHook {
    type Part: ThreadPart;
}

/// Installed by `tracked`.
pub(crate) trait TrackerThreadHook {
    type Part: ThreadPart;
}

/// Installed by `profile`.
pub(crate) trait RecorderThreadHook {
    type Part: ThreadPart;
}

#[repr(C)]
pub(crate) struct ThreadState {
    pub(crate) heap: <Hooks as HeapThreadHook>::Part,
    pub(crate) tracker: <Hooks as TrackerThreadHook>::Part,
    pub(crate) pools: <Hooks as PoolThreadHook>::Part,
    pub(crate) recorder: <Hooks as RecorderThreadHook>::Part,
    /// It is on the stack for one call, since the thread has ended or there was no memory.
    is_temporary: bool,
    /// Kept locked by its thread.
    claim: Lock,
    rest: ThreadRecords<Self>,
}

// SAFETY: a listed state is used by the holder of its claim alone, but for the heap's part, which is
// `Sync` itself. The two states below are only read, since only `peek` and `try_peek` hand them out.
unsafe impl Sync for ThreadState {}

pub(super) static NOT_STARTED: ThreadState = ThreadState::new(false);
static HAS_ENDED: ThreadState = ThreadState::new(true);
static STATES: ThreadRecords<ThreadState> = ThreadRecords::empty();

impl Chained for ThreadState {
    fn rest(&self) -> &ThreadRecords<Self> {
        &self.rest
    }
}

impl ThreadRecord for ThreadState {
    fn try_claim(&self) -> bool {
        self.claim.try_hold().map(|held| held.keep_locked()).is_some()
    }
}

impl ThreadState {
    const fn new(is_temporary: bool) -> Self {
        Self {
            tracker: ThreadPart::UNUSED,
            pools: ThreadPart::UNUSED,
            heap: ThreadPart::UNUSED,
            recorder: ThreadPart::UNUSED,
            is_temporary,
            claim: Lock::new(),
            rest: ThreadRecords::empty(),
        }
    }

    /// Its memory is straight from the OS, since `malloc` may be ourselves.
    fn leak() -> Option<&'static Self> {
        let memory = os::map(size_of::<Self>(), align_of::<Self>())?.cast::<Self>();
        // SAFETY: the memory is fresh, and is never unmapped.
        unsafe {
            memory.write(const { Self::new(false) });
            Some(memory.as_ref())
        }
    }

    fn begin(&self) {
        self.tracker.begin();
        slot::set(self);
    }

    fn end(&self) {
        slot::set(&HAS_ENDED);
        self.recorder.end();
        self.tracker.end();
        self.pools.end();
        self.heap.end();
    }
}

/// For the fast paths. A thread with no state gets a shared one whose parts are `UNUSED`.
#[inline(always)]
pub(crate) fn peek<R>(work: impl FnOnce(&ThreadState) -> R) -> R {
    // SAFETY: the slot always points to a state, and a temporary one outlasts the calls within it.
    work(unsafe { &*slot::get() })
}

/// The same for code that must call nothing. It declines where the slot takes a call, as in a library
/// on Linux, so the next thing to try is `peek`.
#[inline(always)]
pub(crate) fn try_peek<R>(work: impl FnOnce(&ThreadState) -> Option<R>) -> Option<R> {
    // SAFETY: as above.
    work(unsafe { &*slot::get_inline()? })
}

/// The thread's own state, if it has one that lasts or can get one.
#[inline(always)]
pub(crate) fn lasting() -> Option<&'static ThreadState> {
    let state = slot::get();
    if ptr::eq(state, &NOT_STARTED) {
        return start();
    }
    // SAFETY: the slot always points to a state, and only a temporary one is ever freed.
    unsafe { (!(*state).is_temporary).then(|| &*state) }
}

/// Runs `work` on a state that is this thread's alone.
#[inline(always)]
pub(crate) fn with<R>(work: impl FnOnce(&ThreadState) -> R) -> R {
    match lasting() {
        Some(state) => work(state),
        None => with_temporary(work),
    }
}

#[cold]
#[inline(never)]
fn with_temporary<R>(work: impl FnOnce(&ThreadState) -> R) -> R {
    let before = slot::get();
    if ptr::eq(before, &HAS_ENDED) || ptr::eq(before, &NOT_STARTED) {
        return with_new_temporary(before, work);
    }
    // SAFETY: it is the temporary state of a call further up this stack.
    work(unsafe { &*before })
}

/// It is apart so that a nested call does not need the stack for another state.
#[inline(never)]
fn with_new_temporary<R>(before: *const ThreadState, work: impl FnOnce(&ThreadState) -> R) -> R {
    struct Temporary<'a>(&'a ThreadState, *const ThreadState);
    impl Drop for Temporary<'_> {
        fn drop(&mut self) {
            self.0.end();
            slot::set(self.1);
        }
    }
    let state = const { ThreadState::new(true) };
    let _temporary = Temporary(&state, before);
    state.begin();
    work(&state)
}

#[cold]
fn start() -> Option<&'static ThreadState> {
    // The system has freed our slot, and has yet to make the exit call.
    if let Some(state) = os::exit_argument() {
        slot::set(state.cast().as_ptr());
        // SAFETY: the argument is the state that this thread claimed below.
        return Some(unsafe { state.cast().as_ref() });
    }
    let state = STATES.claim(ThreadState::leak)?;
    // First, since the call below may allocate.
    state.begin();
    // SAFETY: `finish` takes a state that the thread has claimed.
    unsafe {
        let argument = NonNull::from(state).cast();
        if !os::call_at_thread_exit(finish, argument) {
            finish(argument);
            return None;
        }
    }
    Some(state)
}

/// # Safety
/// `state` is the one that the calling thread has claimed.
unsafe fn finish(state: NonNull<()>) {
    // SAFETY: a listed state is never freed.
    let state = unsafe { state.cast::<ThreadState>().as_ref() };
    state.end();
    drop(state.claim.resume());
}

#[cfg(unix)]
#[test]
fn a_thread_whose_slot_was_freed_finds_its_state_again() {
    let address = || with(|state| ptr::from_ref(state).addr());
    let both = move || (address(), slot::set(&NOT_STARTED), address());
    let (before, (), after) = std::thread::spawn(both).join().unwrap();
    assert_eq!(before, after);
}
