//! A call at a thread's end, by a callback in our module's TLS directory.
//!
//! Newer versions of `std` end their thread-locals through fiber-local storage, and so never do for a thread that
//! began or ends as a fiber, as a job system's workers do. The loader calls this callback for every thread.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::ptr::{NonNull, null};

use windows_sys::Win32::System::Threading::{
    TLS_OUT_OF_INDEXES, TlsAlloc, TlsFree, TlsGetValue, TlsSetValue,
};

use crate::sys::sync::{OnceNumber, OncePointer};

static SLOT: OnceNumber = OnceNumber::new(None);
static CALLBACK: OncePointer<()> = OncePointer::new();

/// The linker sorts these sections, so this comes after the destructors of thread-locals in Rust (`B`) and C++ (`D`).
#[used]
#[unsafe(link_section = ".CRT$XLY")]
static TLS_CALLBACK: unsafe extern "system" fn(*mut c_void, u32, *mut c_void) = on_event;

unsafe extern "C" {
    /// The module's TLS directory, which the C runtime gives it only if something names it.
    static _tls_used: u8;
}

unsafe extern "system" fn on_event(_module: *mut c_void, event: u32, _: *mut c_void) {
    const DLL_THREAD_DETACH: u32 = 3;
    if event == DLL_THREAD_DETACH
        && let Some((slot, callback)) = SLOT.get().zip(CALLBACK.get())
        // SAFETY: the slot is ours for good.
        && let Some(argument) = NonNull::new(unsafe { TlsGetValue(slot) })
    {
        // SAFETY: both were stored below, and the slot is emptied so that the call comes once.
        unsafe {
            TlsSetValue(slot, null());
            core::mem::transmute::<NonNull<()>, unsafe fn(NonNull<()>)>(callback)(argument.cast());
        }
    }
}

/// Returns whether the call will be made.
///
/// # Safety
/// `callback` is always the same, and may be called with `argument` on this thread.
#[inline(never)]
pub(crate) unsafe fn call_at_thread_exit(
    callback: unsafe fn(NonNull<()>),
    argument: NonNull<()>,
) -> bool {
    super::stay_loaded();
    // A linker takes from a static library only what something refers to.
    core::hint::black_box((&TLS_CALLBACK, &raw const _tls_used));
    // SAFETY: only a slot that we were given is set or freed.
    unsafe {
        if SLOT.get().is_none() {
            CALLBACK.set(NonNull::new_unchecked(callback as *mut ()));
            let fresh = TlsAlloc();
            if fresh != TLS_OUT_OF_INDEXES && !SLOT.set(fresh) {
                TlsFree(fresh);
            }
        }
        SLOT.get().is_some_and(|slot| TlsSetValue(slot, argument.as_ptr().cast()) != 0)
    }
}

/// Windows is asked to keep us loaded.
pub(crate) fn prepare_for_unload() {}
