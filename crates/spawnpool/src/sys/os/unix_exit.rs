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
            unload::keep_linked();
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

/// The argument of this thread's call, if that is still to come.
pub(crate) fn exit_argument() -> Option<NonNull<()>> {
    let _pass = WHILE_LOADED.enter()?;
    // SAFETY: the key was created, and is not deleted while we have a pass.
    NonNull::new(unsafe { libc::pthread_getspecific(KEY.get()? as _) }.cast())
}

/// A plugin that links us can be unloaded while threads that called it live on.
#[cfg(any(target_os = "linux", target_os = "android", target_os = "freebsd"))]
mod unload {
    use super::{KEY, WHILE_LOADED};
    use crate::sys::Hooks;
    use crate::sys::os::UnloadHook;

    /// The number puts it after the plugin's own destructors.
    #[used]
    #[unsafe(link_section = ".fini_array.00101")]
    static DESTRUCTOR: extern "C" fn() = forget_threads;

    /// A linker takes from a static library only what something refers to.
    pub(super) fn keep_linked() {
        core::hint::black_box(&DESTRUCTOR);
    }

    /// It also runs when the process exits, while other threads go on.
    extern "C" fn forget_threads() {
        if let Some(key) = KEY.get().filter(|_| !super::super::is_in_program())
            && WHILE_LOADED.close()
        {
            // SAFETY: the key was created, and nobody can use it any more.
            unsafe { libc::pthread_key_delete(key as _) };
            Hooks::before_unload();
        }
    }
}

/// Apple's loader never unloads a library that has thread-locals.
#[cfg(not(any(target_os = "linux", target_os = "android", target_os = "freebsd")))]
mod unload {
    pub(super) fn keep_linked() {}
}
