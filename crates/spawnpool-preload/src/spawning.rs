//! Starts the recorder's threads.
//!
//! A thread from `std` calls `calloc` before any code of ours, and that would count as the game's.

use std::ffi::c_void;
use std::io;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::tls::uncounted;

const OWN_STACK: usize = 2 << 20;

static DEFAULT_STACK: AtomicUsize = AtomicUsize::new(0);

type Work = Box<dyn FnOnce() + Send>;

/// What the thread allocates is counted only if it `is_games`.
pub(crate) fn spawn(work: Work, is_games: bool) -> io::Result<()> {
    extern "C" fn run(work: *mut c_void) -> *mut c_void {
        // SAFETY: the box was leaked for this thread, and the name is short enough.
        let work = unsafe {
            libc::pthread_setname_np(libc::pthread_self(), c"spawnpool".as_ptr());
            Box::from_raw(work.cast::<Work>())
        };
        // A panic must not end the game.
        _ = catch_unwind(AssertUnwindSafe(work));
        null_mut()
    }

    let work: Work = if is_games { work } else { Box::new(|| uncounted(work)) };
    let work = Box::into_raw(Box::new(work));
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), 0);
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the pointers are to our own variables, and `work` is still ours if no thread started.
    unsafe {
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        // The game's thread-locals come out of the stack, and may take nearly all of the default.
        libc::pthread_attr_setstacksize(attributes, DEFAULT_STACK.load(Relaxed) + OWN_STACK);
        let status = libc::pthread_create(&mut thread, attributes, run, work.cast());
        libc::pthread_attr_destroy(attributes);
        if status != 0 {
            drop(Box::from_raw(work));
            return Err(io::Error::from_raw_os_error(status));
        }
    }
    Ok(())
}

/// For the constructor, since glibc may later allocate under the lock that guards the default.
pub(crate) fn prepare() {
    let (mut attributes, mut bytes) = (MaybeUninit::uninit(), 0);
    // SAFETY: the pointers are to our own variables.
    unsafe {
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_getstacksize(attributes.as_ptr(), &mut bytes);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    DEFAULT_STACK.store(bytes, Relaxed);
}
