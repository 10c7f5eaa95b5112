//! Asks the ELF loader for its modules.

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

/// glibc's `dl_find_object`.
#[repr(C)]
pub(super) struct FoundModule {
    flags: u64,
    /// For a program with gaps, these are the borders of one segment.
    pub(super) start: *const u8,
    pub(super) end: *const u8,
    pub(super) link_map: *const LinkMap,
    rest: [u64; 8],
}

#[repr(C)]
pub(super) struct LinkMap {
    pub(super) bias: usize,
    pub(super) name: *const core::ffi::c_char,
    pub(super) dynamic_section: usize,
}

type Find = unsafe extern "C" fn(usize, *mut FoundModule) -> c_int;

/// `_dl_find_object`, which takes no lock. glibc has it from 2.35, so the reference is a weak one.
#[cfg(all(
    target_os = "linux",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(miri)
))]
#[inline(always)]
pub(super) fn lock_free_search() -> Option<Find> {
    let function;
    // SAFETY: it reads the symbol's entry in our own table of addresses.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!(
            ".weak _dl_find_object",
            "mov {function}, qword ptr [rip + _dl_find_object@GOTPCREL]",
            function = out(reg) function,
            options(pure, nomem, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!(
            ".weak _dl_find_object",
            "adrp {function}, :got:_dl_find_object",
            "ldr {function}, [{function}, :got_lo12:_dl_find_object]",
            function = out(reg) function,
            options(pure, nomem, nostack, preserves_flags),
        );
        core::mem::transmute::<*const (), Option<Find>>(function)
    }
}

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(miri)
)))]
pub(super) fn lock_free_search() -> Option<Find> {
    None
}

/// The pointers in the result are good only while that module stays loaded.
#[inline]
pub(super) fn find_module(find: Find, address: usize) -> Option<FoundModule> {
    // SAFETY: zeroes are a valid `FoundModule`, and the address is only compared.
    unsafe {
        let mut found: FoundModule = core::mem::zeroed();
        (find(address, &mut found) == 0).then_some(found)
    }
}

/// `None` where that would take the loader's lock.
pub(super) fn end_of_module_at(address: usize) -> Option<usize> {
    Some(find_module(lock_free_search()?, address)?.end.addr())
}

/// From the notes of a module.
pub(super) fn build_id(mut notes: &[u8]) -> Option<&[u8]> {
    const BUILD_ID: usize = 3;
    loop {
        let word =
            |at: usize| Some(u32::from_ne_bytes(*notes.get(4 * at..)?.first_chunk()?) as usize);
        let (name_len, len, kind) = (word(0)?, word(1)?, word(2)?);
        let (name, rest) = notes[12..].split_at_checked(name_len.next_multiple_of(4))?;
        if kind == BUILD_ID && name == b"GNU\0" {
            return rest.get(..len);
        }
        notes = rest.get(len.next_multiple_of(4)..)?;
    }
}
