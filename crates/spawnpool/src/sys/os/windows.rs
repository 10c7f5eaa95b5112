//! Threads and clocks on Windows.

#![allow(unsafe_code)]

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN,
    GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleHandleA, GetModuleHandleExW,
    GetProcAddress,
};
use windows_sys::Win32::System::SystemInformation::GetTickCount64;
use windows_sys::Win32::System::Threading::{
    FlushProcessWriteBuffers, GetCurrentThread, GetThreadPriority, THREAD_PRIORITY_TIME_CRITICAL,
};

use crate::sys::sync::OnceNumber;

#[link(name = "ntdll")]
unsafe extern "system" {
    safe fn RtlDllShutdownInProgress() -> u8;
}

unsafe extern "C" {
    safe fn atexit(last: extern "C" fn()) -> core::ffi::c_int;
}

/// Whether `try_fence_all_threads` works. Wine has the call, but in Wine 8 it does nothing.
pub(crate) fn has_process_fence() -> bool {
    static IS_WINE: OnceNumber = OnceNumber::new(None);
    if IS_WINE.get().is_none() {
        // SAFETY: both names end in a zero, and every process has this module for good.
        let version = unsafe {
            GetProcAddress(
                GetModuleHandleA(c"ntdll.dll".as_ptr().cast()),
                c"wine_get_version".as_ptr().cast(),
            )
        };
        IS_WINE.set(version.is_some().into());
    }
    IS_WINE.get() == Some(0)
}

/// Acts as a full memory fence on every running thread of the process.
pub(crate) fn try_fence_all_threads() -> bool {
    // SAFETY: the call takes no arguments.
    unsafe { FlushProcessWriteBuffers() };
    has_process_fence()
}

/// Threads that are ending call into this module.
pub(super) fn stay_loaded() {
    static IS_PINNED: AtomicBool = AtomicBool::new(false);
    if !IS_PINNED.swap(true, Relaxed) {
        let pin = GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
        // SAFETY: the pointers are to our own data.
        unsafe { GetModuleHandleExW(pin, IS_PINNED.as_ptr().cast(), &mut core::ptr::null_mut()) };
    }
}

/// The start of the program or library that an address is in, or 0.
pub(crate) fn module_start(address: usize) -> usize {
    let flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = core::ptr::null_mut();
    // SAFETY: the address is only compared, and the result goes to our own variable.
    unsafe { GetModuleHandleExW(flags, core::ptr::without_provenance(address), &mut module) };
    module.addr()
}

/// The other threads have then been killed, perhaps with our locks held.
pub(crate) fn is_process_ending() -> bool {
    RtlDllShutdownInProgress() != 0
}

/// Whether the calling thread is scheduled ahead of all ordinary ones.
pub(crate) fn is_real_time() -> bool {
    // SAFETY: the handle stands for the calling thread.
    unsafe { GetThreadPriority(GetCurrentThread()) >= THREAD_PRIORITY_TIME_CRITICAL }
}

/// The calling thread's, in UTF-8 and padded with zeroes. It does not use the global allocator.
#[cfg(feature = "sites")]
pub(crate) fn thread_name() -> [u8; 32] {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetThreadDescription(thread: *mut core::ffi::c_void, text: *mut *mut u16) -> i32;
        fn LocalFree(memory: *mut u16) -> *mut u16;
    }
    let (mut name, mut length, mut text) = ([0; 32], 0, core::ptr::null_mut());
    // SAFETY: on success the text ends in a zero, and is ours to free.
    unsafe {
        if GetThreadDescription(GetCurrentThread(), &mut text) >= 0 {
            let units = (0..).map(|at| text.add(at).read()).take_while(|&unit| unit != 0);
            for character in char::decode_utf16(units).flatten() {
                let Some(space) = name.get_mut(length..length + character.len_utf8()) else {
                    break;
                };
                length += character.encode_utf8(space).len();
            }
            LocalFree(text);
        }
    }
    name
}

/// A cheap clock that may be 16 ms coarse, and wraps.
pub(crate) fn milliseconds() -> usize {
    // SAFETY: the call takes no arguments.
    unsafe { GetTickCount64() as usize }
}

/// Runs `last` at `exit`, perhaps more than once. `process::exit` does not run it here, which `sys/exits` makes up for.
///
/// A DLL's own `atexit` runs only once the other threads have been killed, so it also asks each shared C
/// runtime, one of which is the program's.
pub(crate) fn at_exit(last: extern "C" fn()) {
    type Register = unsafe extern "C" fn(extern "C" fn()) -> usize;
    stay_loaded();
    atexit(last);
    for (runtime, name) in [(c"ucrtbase.dll", c"_crt_atexit"), (c"msvcrt.dll", c"_onexit")] {
        // SAFETY: the names end in a zero, and both functions take one with no arguments.
        unsafe {
            let runtime = GetModuleHandleA(runtime.as_ptr().cast());
            if let Some(register) =
                GetProcAddress(runtime, name.as_ptr().cast()).filter(|_| !runtime.is_null())
            {
                core::mem::transmute::<unsafe extern "system" fn() -> isize, Register>(register)(
                    last,
                );
            }
        }
    }
}

/// Standard error without its lock, which a thread of the game may hold for good.
pub(crate) fn with_stderr<R>(write: impl FnOnce(&mut dyn std::io::Write) -> R) -> R {
    use std::os::windows::io::{AsRawHandle, FromRawHandle};
    let Some(handle) = core::ptr::NonNull::new(std::io::stderr().as_raw_handle()) else {
        return write(&mut std::io::sink());
    };
    // SAFETY: the handle is only written to, and never closed.
    write(&mut *core::mem::ManuallyDrop::new(unsafe {
        std::fs::File::from_raw_handle(handle.as_ptr())
    }))
}
