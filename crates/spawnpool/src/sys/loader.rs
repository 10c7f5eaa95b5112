//! Walks the ELF loader's list of modules.

#![allow(unsafe_code)]
#![allow(dead_code, reason = "only some features read other modules")]

use core::ffi::{c_int, c_void};
use core::ops::ControlFlow;

type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> ControlFlow<()>;

/// No module is unloaded meanwhile, since this holds a lock of the loader.
pub(super) fn walk_modules(mut visit: Visit<'_>) {
    unsafe extern "C" fn each(
        record: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: these are the loader's record, and the closure below.
        unsafe { (*visit.cast::<Visit<'_>>())(&*record).is_break().into() }
    }
    // SAFETY: `each` gets the closure, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}
