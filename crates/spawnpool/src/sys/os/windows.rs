//! Threads and clocks on Windows.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ffi::c_void;

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleA,
    GetModuleHandleExW, GetProcAddress,
};
use windows_sys::Win32::System::SystemInformation::GetTickCount64;
use windows_sys::Win32::System::Threading::{
    FLS_OUT_OF_INDEXES, FlsAlloc, FlsFree, FlsSetValue, FlushProcessWriteBuffers,
};

use crate::sys::sync::OnceNumber;

#[link(name = "ntdll")]
unsafe extern "system" {
    safe fn RtlDllShutdownInProgress() -> u8;
}

unsafe extern "C" {
    safe fn atexit(last: extern "C" fn()) -> core::ffi::c_int;
}

/// Proof that [`fence_all_threads`](Self::fence_all_threads) works.
#[derive(Clone, Copy)]
pub(crate) struct ProcessFence(());

impl ProcessFence {
    pub(crate) fn get() -> Option<Self> {
        static IS_WINE: OnceNumber = OnceNumber::new(None);
        let is_wine = IS_WINE.get().unwrap_or_else(|| {
            // Wine has the call, but in Wine 8 it does nothing.
            // SAFETY: both names end in a zero, and every process has this module for good.
            let version = unsafe {
                GetProcAddress(
                    GetModuleHandleA(c"ntdll.dll".as_ptr().cast()),
                    c"wine_get_version".as_ptr().cast(),
                )
            };
            IS_WINE.set(version.is_some().into());
            version.is_some().into()
        });
        (is_wine == 0).then_some(Self(()))
    }

    /// Acts as a full memory fence on every running thread of the process.
    pub(crate) fn fence_all_threads(self) {
        // SAFETY: the call takes no arguments.
        unsafe { FlushProcessWriteBuffers() };
    }
}

/// Calls a function when each thread that has armed it ends.
///
/// It uses fiber-local storage, whose callbacks run before any thread-local is destroyed.
pub(crate) struct ThreadExit {
    callback: fn(),
    index: OnceNumber,
}

/// The heap, the tracker and the pools have one each.
const MAX_THREAD_EXITS: usize = 3;

type Armed = [Cell<Option<fn()>>; MAX_THREAD_EXITS];

std::thread_local! {
    /// What this thread has armed. An entry's address is the value that the OS hands back.
    static ARMED: Armed = const { [const { Cell::new(None) }; MAX_THREAD_EXITS] };
}

impl ThreadExit {
    pub(crate) const fn new(callback: fn()) -> Self {
        Self { callback, index: OnceNumber::new(None) }
    }

    /// Returns whether the callback will be called.
    pub(crate) fn arm(&'static self) -> bool {
        unsafe extern "system" fn run(entry: *const c_void) {
            // Another thread may be deleting a fiber. And when the process ends, its other threads
            // have been killed, perhaps with our locks held.
            let own =
                |armed: &Armed| armed.iter().find(|own| core::ptr::addr_eq(*own, entry))?.take();
            if RtlDllShutdownInProgress() == 0 {
                ARMED.try_with(own).ok().flatten().inspect(|callback| callback());
            }
        }
        let Some(index) = self.index(run) else { return false };
        ARMED.with(|armed| {
            let Some(entry) = armed.iter().find(|entry| entry.get().is_none()) else {
                return false;
            };
            entry.set(Some(self.callback));
            // SAFETY: the index was allocated and is never freed; the value is only compared.
            unsafe { FlsSetValue(index, core::ptr::from_ref(entry).cast()) != 0 }
        })
    }

    fn index(&self, run: unsafe extern "system" fn(*const c_void)) -> Option<u32> {
        if self.index.get().is_none() {
            // SAFETY: the pointers are to our own code and data, and an index that lost the race has no values.
            unsafe {
                // Threads that are ending call into this module, so it must stay loaded.
                let pin = GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
                GetModuleHandleExW(
                    pin,
                    core::ptr::from_ref(self).cast(),
                    &mut core::ptr::null_mut(),
                );
                let fresh =
                    Some(FlsAlloc(Some(run))).filter(|&index| index != FLS_OUT_OF_INDEXES)?;
                if !self.index.set(fresh) {
                    FlsFree(fresh);
                }
            }
        }
        self.index.get()
    }
}

/// A cheap clock that may be 16 ms coarse, and wraps.
pub(crate) fn milliseconds() -> usize {
    // SAFETY: the call takes no arguments.
    unsafe { GetTickCount64() as usize }
}

/// Runs `last` when `main` returns. `process::exit` does not run it here.
pub(crate) fn at_exit(last: extern "C" fn()) {
    atexit(last);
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
