//! With ELF, every lookup of `free` ends in one of a few modules. We lead those lookups to our function.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spawnpool::__private::{for_each_module, rebind};

use crate::heap::{free_or_pass_on, spawnpool_heap_owns, spawnpool_usable_size};

/// The functions that the process had, which may be those of another copy of us.
static HIDDEN_FREE: AtomicUsize = AtomicUsize::new(0);
static HIDDEN_USABLE_SIZE: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" fn free(memory: Option<NonNull<u8>>) {
    type Free = unsafe extern "C" fn(Option<NonNull<u8>>);
    // SAFETY: it is a block of ours or of that function, which was stored before this could be called.
    unsafe {
        free_or_pass_on(memory, || transmute::<usize, Free>(HIDDEN_FREE.load(Relaxed))(memory))
    }
}

/// Some libraries measure their objects with it, since the standard `new` is `malloc`.
unsafe extern "C" fn malloc_usable_size(memory: Option<NonNull<u8>>) -> usize {
    type UsableSize = unsafe extern "C" fn(Option<NonNull<u8>>) -> usize;
    // SAFETY: it is a block of ours or of that function, which was stored before this could be called.
    unsafe {
        match spawnpool_heap_owns(memory) {
            0 => transmute::<usize, UsableSize>(HIDDEN_USABLE_SIZE.load(Relaxed))(memory),
            _ => spawnpool_usable_size(memory),
        }
    }
}

/// What a lookup gives, if the function came with the program.
fn first_definition(name: &CStr) -> Option<usize> {
    let mut first = None;
    for_each_module(|module| first = first.or_else(|| Some(module.definition(name)?.address)));
    first
}

/// Keeps a plugin from being unloaded, since other modules are about to call into it.
fn stay_loaded() {
    type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    let (mut own_path, mut is_program) = (None, true);
    for_each_module(|module| {
        if !std::mem::take(&mut is_program) && module.contains(HIDDEN_FREE.as_ptr().addr()) {
            own_path = CString::new(module.path()).ok();
        }
    });
    // If we named `dlopen`, the linker would warn of it in every static program.
    if let Some((path, open)) = own_path.zip(first_definition(c"dlopen")) {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: that is the function's type, and the path is a C string.
        unsafe { transmute::<usize, Open>(open)(path.as_ptr(), flags) };
    }
}

pub(super) fn share() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        stay_loaded();
        let functions = [
            (c"free", &HIDDEN_FREE, free as *const ()),
            (c"malloc_usable_size", &HIDDEN_USABLE_SIZE, malloc_usable_size as _),
        ];
        let mut changes = Vec::new();
        for (name, kept, ours) in functions {
            // A static program has none, and no other modules.
            let Some(hidden) = first_definition(name) else { continue };
            kept.store(hidden, Relaxed);
            changes.push((name, hidden, ours.expose_provenance()));
        }
        // SAFETY: our functions pass on all that is not ours, and stay loaded.
        unsafe { rebind(&changes) };
    });
}

pub(super) fn has_sanitizer() -> bool {
    let mut has_valgrind = false;
    for_each_module(|module| has_valgrind |= module.file_name().starts_with(b"vgpreload_memcheck"));
    // Every sanitizer that watches the heap has this function.
    has_valgrind || first_definition(c"__sanitizer_get_allocated_size").is_some()
}
