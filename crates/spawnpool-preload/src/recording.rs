//! Takes a process through the stages of its recording.
//!
//! Other libraries' constructors run before ours, so calls are noted from the first. The process that
//! `run` became then starts the writer's thread. Any other waits until it has done enough to matter, so
//! that a shell, a small tool or a sandbox's helper stays a process of one thread.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize, Ordering::Relaxed};

use spawnpool::__private::{
    Destination, at_abrupt_exit, become_host, begin_noting, begin_noting_in_child,
    is_first_process, is_recording, live_bytes,
};

use crate::spawning;
use crate::tls::uncounted;

/// A process matters once it has made this many allocations, holds or has mapped this much more, shows a frame, or
/// records budgets of its own.
const ENOUGH_ALLOCATIONS: u32 = 10_000;
const ENOUGH_BYTES: usize = 4 << 20;

const UNDECIDED: u8 = 0;
/// Between two others. Nothing is noted meanwhile.
const DECIDING: u8 = 1;
const UNRECORDED: u8 = 2;
const BEFORE_CONSTRUCTOR: u8 = 3;
const WITHOUT_THREAD: u8 = 4;
const WITH_THREAD: u8 = 5;

static STAGE: AtomicU8 = AtomicU8::new(UNDECIDED);
static DESTINATION: OnceLock<Option<Destination>> = OnceLock::new();
static ALLOCATIONS: AtomicU32 = AtomicU32::new(0);
static MAPPED_BYTES: AtomicUsize = AtomicUsize::new(0);
static HAS_GUEST: AtomicBool = AtomicBool::new(false);
/// In KiB, as the process began.
static INHERITED: AtomicU32 = AtomicU32::new(0);
/// The child of a `vfork` shares all of this with its parent, and has another id.
static PROCESS: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    static environ: *const *const c_char;
    fn __cxa_atexit(
        last: extern "C" fn(*mut c_void, c_int),
        argument: *mut c_void,
        module: *mut c_void,
    ) -> c_int;
}

fn advance(from: u8, to: u8) -> bool {
    STAGE.compare_exchange(from, to, Relaxed, Relaxed).is_ok()
}

/// Whether it is certain that nothing will be recorded from now on.
#[inline]
pub(crate) fn is_unrecorded() -> bool {
    STAGE.load(Relaxed) > DECIDING && !is_recording()
}

/// Whether calls may skip `before_call` and `after_allocation`.
#[inline(always)]
pub(crate) fn is_steady() -> bool {
    STAGE.load(Relaxed) == WITH_THREAD
}

#[inline(always)]
pub(crate) fn before_call() {
    if STAGE.load(Relaxed) == UNDECIDED {
        decide();
    }
}

#[cold]
fn decide() {
    become_host();
    // SAFETY: it is only compared. It is null until the C library has started.
    if !unsafe { environ }.is_null() && advance(UNDECIDED, DECIDING) {
        let is_asked = begin_noting();
        DESTINATION.get_or_init(Destination::from_environment);
        STAGE.store(if is_asked { BEFORE_CONSTRUCTOR } else { UNRECORDED }, Relaxed);
    }
}

/// A free must not start the thread: glibc frees while it holds a lock that `pthread_create` takes.
#[inline(always)]
pub(crate) fn after_allocation() {
    if STAGE.load(Relaxed) == WITHOUT_THREAD {
        let grown = live_bytes().saturating_sub(1024 * INHERITED.load(Relaxed) as usize);
        if ALLOCATIONS.fetch_add(1, Relaxed) >= ENOUGH_ALLOCATIONS || grown >= ENOUGH_BYTES {
            start_thread(false);
        }
    }
}

pub(crate) fn after_mapping(bytes: usize) {
    if STAGE.load(Relaxed) == WITHOUT_THREAD
        && MAPPED_BYTES.fetch_add(bytes, Relaxed).saturating_add(bytes) >= ENOUGH_BYTES
    {
        start_thread(false);
    }
}

/// For a guest, whose constructor may run before ours.
pub(crate) fn start_thread_soon() {
    HAS_GUEST.store(true, Relaxed);
    start_thread(false);
}

/// Does nothing if there is one.
#[cold]
pub(crate) fn start_thread(is_leader: bool) {
    if STAGE.load(Relaxed) == WITHOUT_THREAD
        && PROCESS.load(Relaxed) == std::process::id()
        && advance(WITHOUT_THREAD, WITH_THREAD)
    {
        destination().inspect(|destination| {
            uncounted(|| destination.start_writing(is_leader, spawning::spawn))
        });
    }
}

fn destination() -> Option<&'static Destination> {
    DESTINATION.get()?.as_ref()
}

/// For the constructor, until it calls `start`.
pub(crate) fn is_asked_for() -> bool {
    before_call();
    STAGE.load(Relaxed) == BEFORE_CONSTRUCTOR
}

/// For the constructor.
pub(crate) fn start() {
    if is_asked_for() {
        // SAFETY: both are plain functions. A handler of no module that is registered this early runs
        // after the destructors of all.
        unsafe {
            __cxa_atexit(finish_at_exit, null_mut(), null_mut());
            libc::pthread_atfork(None, None, Some(restart_in_child));
        }
        at_abrupt_exit(finish);
        spawning::prepare();
        PROCESS.store(std::process::id(), Relaxed);
        STAGE.store(WITHOUT_THREAD, Relaxed);
        if is_first_process() || HAS_GUEST.load(Relaxed) {
            start_thread(is_first_process());
        }
    }
}

extern "C" fn restart_in_child() {
    if STAGE.swap(DECIDING, Relaxed) >= WITHOUT_THREAD && begin_noting_in_child() {
        ALLOCATIONS.store(0, Relaxed);
        MAPPED_BYTES.store(0, Relaxed);
        INHERITED.store((live_bytes() / 1024) as u32, Relaxed);
        PROCESS.store(std::process::id(), Relaxed);
        STAGE.store(WITHOUT_THREAD, Relaxed);
    } else {
        STAGE.store(UNRECORDED, Relaxed);
    }
}

/// glibc gives each handler the status too.
extern "C" fn finish_at_exit(_: *mut c_void, status: c_int) {
    finish(status);
}

extern "C" fn finish(status: c_int) {
    if PROCESS.load(Relaxed) == std::process::id()
        && is_recording()
        && let (Some(destination), stage @ WITHOUT_THREAD..) =
            (destination(), STAGE.swap(UNRECORDED, Relaxed))
    {
        destination.finish(stage == WITH_THREAD, status);
    }
}
