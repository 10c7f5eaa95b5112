//! `ExitProcess`, which Rust's `process::exit` calls. It kills the writer's thread before any handler runs.

#![allow(unsafe_code)]

use core::ptr::{null, with_exposed_provenance, with_exposed_provenance_mut};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::OnceLock;

use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::Memory::{PAGE_EXECUTE_READWRITE, VirtualProtect};

use super::Finish;
use crate::sys::os;

static FINISH: OnceLock<Finish> = OnceLock::new();
static ORIGINAL: AtomicUsize = AtomicUsize::new(0);

/// The C runtime does not tell its handlers the status.
pub(crate) fn at_exit_with_status(finish: Finish) {
    extern "C" fn call() {
        FINISH.get().inspect(|finish| finish(0));
    }
    FINISH.get_or_init(|| finish);
    os::at_exit(call);
}

extern "system" fn exit_process(status: u32) -> ! {
    FINISH.get().inspect(|finish| finish(status.cast_signed()));
    // SAFETY: the system's function was stored before this one could be found.
    unsafe {
        core::mem::transmute::<usize, extern "system" fn(u32) -> !>(ORIGINAL.load(Relaxed))(status)
    }
}

/// For the calls in the program, in our own module, and in the C runtime's `_exit`. `at_exit_with_status` has kept our
/// module loaded.
pub(crate) fn at_abrupt_exit(finish: Finish) {
    FINISH.get_or_init(|| finish);
    // SAFETY: the names end in a zero, and each of these modules stays loaded.
    unsafe {
        let module = |name: &core::ffi::CStr| GetModuleHandleA(name.as_ptr().cast());
        let Some(original) =
            GetProcAddress(module(c"kernel32.dll"), c"ExitProcess".as_ptr().cast())
        else {
            return;
        };
        ORIGINAL.store(original as usize, Relaxed);
        let others = [GetModuleHandleA(null()), module(c"ucrtbase.dll"), module(c"msvcrt.dll")];
        let ours = os::module_start(ORIGINAL.as_ptr().addr());
        for base in
            others.map(|base| base.addr()).into_iter().chain([ours]).filter(|&base| base != 0)
        {
            replace_import(base, original as usize, exit_process as *const () as usize);
        }
    }
}

/// # Safety
/// A module is loaded at `base`, and `new` can stand in for `old`.
unsafe fn replace_import(base: usize, old: usize, new: usize) {
    const ADDRESS_TABLE: usize = 12;
    // SAFETY: the loader has mapped the headers, and the table that they name.
    unsafe {
        let word = |offset| with_exposed_provenance::<u32>(base + offset).read_unaligned() as usize;
        let entry = word(0x3C) + if usize::BITS == 64 { 136 } else { 120 } + 8 * ADDRESS_TABLE;
        let first = with_exposed_provenance_mut::<usize>(base + word(entry));
        for place in (0..word(entry + 4) / size_of::<usize>()).map(|at| first.add(at)) {
            // The table may share a page with code that another thread is running.
            let (bytes, mut rights) = (size_of::<usize>(), PAGE_EXECUTE_READWRITE);
            if place.read_volatile() == old
                && VirtualProtect(place.cast(), bytes, rights, &mut rights) != 0
            {
                place.write_volatile(new);
                VirtualProtect(place.cast(), bytes, rights, &mut rights);
            }
        }
    }
}

/// Windows is asked to keep us loaded.
pub(crate) fn forget_abrupt_exit() {}
