//! A call at a thread's end, by a pthread key.
//!
//! A key can still be set from any destructor but those of the last round. Their order is not
//! promised, so the thread may go on allocating after the call.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::ptr::NonNull;

use crate::sys::sync::{OnceNumber, OncePointer, Turnstile};

static KEY: OnceNumber = OnceNumber::new(None);
static CALLBACK: OncePointer<()> = OncePointer::new();
/// Threads pass it to use the key, and it closes when this code is about to be unloaded.
static WHILE_LOADED: Turnstile = Turnstile::new();

/// Returns whether the call will be made.
///
/// # Safety
/// `callback` is always the same, and may be called with `argument` on this thread.
pub(crate) unsafe fn call_at_thread_exit(
    callback: unsafe fn(NonNull<()>),
    argument: NonNull<()>,
) -> bool {
    unsafe extern "C" fn run(argument: *mut c_void) {
        let Some(_pass) = WHILE_LOADED.enter() else { return };
        if let Some((callback, argument)) = CALLBACK.get().zip(NonNull::new(argument.cast())) {
            // SAFETY: both were stored below.
            unsafe {
                core::mem::transmute::<NonNull<()>, unsafe fn(NonNull<()>)>(callback)(argument)
            };
        }
    }
    let Some(_pass) = WHILE_LOADED.enter() else { return false };
    // SAFETY: the calls get a valid pointer, and only keys that were created and not deleted.
    unsafe {
        if KEY.get().is_none() {
            CALLBACK.set(NonNull::new_unchecked(callback as *mut ()));
            let mut fresh = 0;
            // A key is a small index, whatever its type.
            if libc::pthread_key_create(&mut fresh, Some(run)) == 0 && !KEY.set(fresh as _) {
                libc::pthread_key_delete(fresh);
            }
        }
        let set = |key| libc::pthread_setspecific(key as _, argument.as_ptr().cast()) == 0;
        KEY.get().is_some_and(set)
    }
}

pub(crate) use unload::prepare_for_unload;

/// A plugin that links us can be unloaded while threads that called it live on.
///
/// Its destructors also run when the process exits, while other threads may still be in it. The order tells the
/// two apart: `exit` runs our `atexit` handler before any destructor, and `dlclose` runs it from the compiler's
/// own destructor, which comes after `FIRST` and before `LAST`.
#[cfg(any(target_os = "linux", target_os = "android", target_os = "freebsd"))]
mod unload {
    use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::{KEY, WHILE_LOADED};
    use crate::sys::{Hooks, ProcessHook, lasting_memory, os};

    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    static HAS_HANDLER_RUN: AtomicBool = AtomicBool::new(false);
    static IS_UNLOADING: AtomicBool = AtomicBool::new(false);

    #[used]
    #[unsafe(link_section = ".fini_array")]
    static FIRST: extern "C" fn() = decide;

    /// The number puts it after the plugin's own destructors.
    #[used]
    #[unsafe(link_section = ".fini_array.00099")]
    static LAST: extern "C" fn() = unload;

    /// For each new thread of what may be a plugin, since a handler from before `main` runs too late to tell.
    pub(crate) fn prepare_for_unload() {
        extern "C" fn note_handler() {
            HAS_HANDLER_RUN.store(true, Relaxed);
        }
        // A linker takes from a static library only what something refers to.
        core::hint::black_box([&FIRST, &LAST]);
        os::at_exit(note_handler);
        IS_PREPARED.store(true, Relaxed);
    }

    extern "C" fn decide() {
        std::thread_local!(static LOCAL: u8 = const { 0 });
        let came_with_program = || {
            LOCAL
                .with(|local| os::early_library_offset(core::ptr::from_ref(local).addr()))
                .is_some()
        };
        let is_unloading =
            IS_PREPARED.load(Relaxed) && !HAS_HANDLER_RUN.load(Relaxed) && !came_with_program();
        IS_UNLOADING.store(is_unloading, Relaxed);
    }

    extern "C" fn unload() {
        if IS_UNLOADING.load(Relaxed) {
            Hooks::before_unload();
            if let Some(key) = KEY.get().filter(|_| WHILE_LOADED.close()) {
                // SAFETY: the key was created, no thread is in its destructor, and our code is about to go.
                unsafe {
                    libc::pthread_key_delete(key as _);
                    lasting_memory::free_all();
                }
            }
        }
    }
}

/// Apple's loader never unloads a library that has thread-locals.
#[cfg(not(any(target_os = "linux", target_os = "android", target_os = "freebsd")))]
mod unload {
    pub(crate) fn prepare_for_unload() {}
}
