//! `exit` with its status, `quick_exit`, `_exit` and `_Exit`.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::OnceLock;

use super::Finish;
use crate::sys::bindings::{for_each_module, rebind};

/// glibc has one function under both names.
const NAMES: [&CStr; 2] = [c"_exit", c"_Exit"];

static ABRUPT: OnceLock<Finish> = OnceLock::new();
/// glibc's function, once ours has taken its place.
static ORIGINAL: AtomicUsize = AtomicUsize::new(0);

/// glibc gives each handler its argument and the status.
type Handler = extern "C" fn(*mut c_void, c_int);

unsafe extern "C" {
    static __dso_handle: u8;
    fn __cxa_atexit(handler: Handler, argument: *mut c_void, module: *const u8) -> c_int;
    fn __cxa_at_quick_exit(handler: Handler, module: *const u8) -> c_int;
}

pub(crate) fn at_exit_with_status(finish: Finish) {
    extern "C" fn call(finish: *mut c_void, status: c_int) {
        // SAFETY: it is the function that was registered below.
        unsafe { core::mem::transmute::<*mut c_void, Finish>(finish)(status) }
    }
    // SAFETY: the handler is for our module, so it is called before that is unloaded.
    unsafe { __cxa_atexit(call, finish as *mut c_void, &raw const __dso_handle) };
}

extern "C" fn finish_abruptly(_: *mut c_void, status: c_int) {
    ABRUPT.get().inspect(|finish| finish(status));
}

extern "C" fn exit_abruptly(status: c_int) -> ! {
    finish_abruptly(core::ptr::null_mut(), status);
    // SAFETY: glibc's function was stored before this one could be found.
    unsafe {
        core::mem::transmute::<usize, extern "C" fn(c_int) -> !>(ORIGINAL.load(Relaxed))(status)
    }
}

/// It leaves `_exit` to any other library that has taken it, which may be unloaded first.
pub(crate) fn at_abrupt_exit(finish: Finish) {
    if ABRUPT.set(finish).is_err() {
        return;
    }
    for_each_module(|module| {
        if module.file_name() == b"libc.so.6"
            && let Some(theirs) = module.definition(NAMES[0])
            && module.contains(theirs.address)
        {
            ORIGINAL.store(theirs.address, Relaxed);
        }
    });
    // SAFETY: the handler is for our module, and ours ends in glibc's function. `forget_abrupt_exit` comes before
    // our module is unloaded.
    unsafe {
        __cxa_at_quick_exit(finish_abruptly, &raw const __dso_handle);
        if let original @ 1.. = ORIGINAL.load(Relaxed) {
            rebind(&NAMES.map(|name| (name, original, exit_abruptly as *const () as usize)));
        }
    }
}

/// For a plugin that is being unloaded.
pub(crate) fn forget_abrupt_exit() {
    if let original @ 1.. = ORIGINAL.load(Relaxed) {
        // SAFETY: it is glibc's own function.
        unsafe { rebind(&NAMES.map(|name| (name, exit_abruptly as *const () as usize, original))) };
    }
}
