//! C++'s `operator new` and `operator delete`, which save the standard library's call to `malloc`.
//!
//! A program may replace some of them, and then expects the standard ones to lead to its own. So if it
//! has any, each of ours only calls the one that it hides. That one also deals with a lack of memory,
//! by calling the `new_handler` or throwing.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering::Relaxed};

use crate::blocks::{aligned, alloc, release, release_sized};
use crate::glibc::{hidden, keeping_errno};
use crate::tls;

const UNKNOWN: u8 = 0;
const DIRECT: u8 = 1;
const FORWARDING: u8 = 2;

static MODE: AtomicU8 = AtomicU8::new(UNKNOWN);

/// The start and the name of the file that an address is in.
fn module_of(address: *mut c_void) -> Option<(*mut c_void, &'static [u8])> {
    // SAFETY: zeroes are a valid `Dl_info`, and a name that is found is a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null())
            .then(|| (found.dli_fbase, CStr::from_ptr(found.dli_fname).to_bytes()))
    }
}

/// Whether ours is the one in use, and hides at most that of the standard library or of an allocator.
fn is_standard(name: &CStr) -> bool {
    let start = |address| module_of(address).map(|(start, _)| start);
    // SAFETY: the name is a C string.
    let first = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    let is_plain = |(module, path): (_, &[u8])| {
        let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        file.starts_with(b"libstdc++")
            || file.starts_with(b"libc++")
            || Some(module) == start(hidden(c"malloc"))
    };
    start(first) == start(MODE.as_ptr().cast()) && module_of(hidden(name)).is_none_or(is_plain)
}

fn is_direct() -> bool {
    if MODE.load(Relaxed) == UNKNOWN {
        let is_direct = keeping_errno(|| NAMES.iter().all(|name| is_standard(name)));
        MODE.store(if is_direct { DIRECT } else { FORWARDING }, Relaxed);
    }
    MODE.load(Relaxed) == DIRECT
}

/// The operator that ours hides. A C program may have loaded the C++ library for a plugin alone.
fn hidden_operator(name: &CStr, known: &AtomicPtr<c_void>) -> *mut c_void {
    // SAFETY: the names are C strings. The library is not loaded by this, only kept.
    let in_library = |library: &CStr| unsafe {
        let library =
            NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
        NonNull::new(libc::dlsym(library.as_ptr(), name.as_ptr()))
    };
    let found = NonNull::new(known.load(Relaxed))
        .or_else(|| NonNull::new(hidden(name)))
        .or_else(|| [c"libstdc++.so.6", c"libc++.so.1"].into_iter().find_map(in_library));
    let found = found.map_or(null_mut(), NonNull::as_ptr);
    if known.load(Relaxed) != found {
        known.store(found, Relaxed);
    }
    found
}

/// Each row has a symbol, its parameters, a quick way that may decline, and a way that does not.
macro_rules! operators {
    (
        new { $($new:literal ($($new_argument:ident),*) $quick:expr, $full:expr, $on_failure:expr;)* }
        delete { $($delete:literal ($memory:ident $(, $delete_argument:ident)*) $free:expr;)* }
    ) => {
        const NAMES: &[&CStr] = &[$(c_string(concat!($new, "\0")),)* $(c_string(concat!($delete, "\0")),)*];

        $(const _: () = {
            type Operator = unsafe extern "C-unwind" fn($($new_argument: usize),*) -> *mut u8;

            #[inline(never)]
            extern "C-unwind" fn slow($($new_argument: usize),*) -> *mut u8 {
                static HIDDEN: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
                if let Some(memory) = is_direct().then(|| $full).and_then(NonNull::new) {
                    return memory.as_ptr();
                }
                let hidden = hidden_operator(c_string(concat!($new, "\0")), &HIDDEN);
                // SAFETY: a function of this name has this type.
                match unsafe { std::mem::transmute::<*mut c_void, Option<Operator>>(hidden) } {
                    // SAFETY: it takes any arguments.
                    Some(hidden) => unsafe { hidden($($new_argument),*) },
                    None => NonNull::new($full).map_or_else($on_failure, NonNull::as_ptr),
                }
            }

            #[unsafe(export_name = $new)]
            extern "C-unwind" fn new($($new_argument: usize),*) -> *mut u8 {
                let quick: Option<NonNull<u8>> = if MODE.load(Relaxed) == DIRECT { $quick } else { None };
                quick.map_or_else(|| slow($($new_argument),*), NonNull::as_ptr)
            }
        };)*

        $(const _: () = {
            type Operator = unsafe extern "C" fn(*mut u8 $(, $delete_argument: usize)*);

            #[inline(never)]
            unsafe extern "C" fn slow($memory: *mut u8 $(, $delete_argument: usize)*) {
                static HIDDEN: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
                let find = || hidden_operator(c_string(concat!($delete, "\0")), &HIDDEN);
                let hidden = if is_direct() { null_mut() } else { find() };
                // SAFETY: a function of this name has this type, and the caller keeps its contract.
                unsafe {
                    match std::mem::transmute::<*mut c_void, Option<Operator>>(hidden) {
                        Some(hidden) => hidden($memory $(, $delete_argument)*),
                        None => $free,
                    }
                }
            }

            #[unsafe(export_name = $delete)]
            unsafe extern "C" fn delete($memory: *mut u8 $(, $delete_argument: usize)*) {
                // SAFETY: the caller keeps the operator's contract.
                unsafe { if MODE.load(Relaxed) == DIRECT { $free } else { slow($memory $(, $delete_argument)*) } }
            }
        };)*
    };
}

const fn c_string(text: &str) -> &CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(string) => string,
        Err(_) => c"",
    }
}

/// With no C++ library there is nothing to throw.
fn abort() -> *mut u8 {
    std::process::abort()
}

// `nothrow_t` is passed by reference, and `align_val_t` is a `size_t`.
operators! {
    new {
        "_Znwm" (size) tls::quick_cache().pop(size), alloc(size), abort;
        "_Znam" (size) tls::quick_cache().pop(size), alloc(size), abort;
        "_ZnwmRKSt9nothrow_t" (size, nothrow) tls::quick_cache().pop(size), alloc(size), null_mut;
        "_ZnamRKSt9nothrow_t" (size, nothrow) tls::quick_cache().pop(size), alloc(size), null_mut;
        "_ZnwmSt11align_val_t" (size, align) None, aligned(align, size), abort;
        "_ZnamSt11align_val_t" (size, align) None, aligned(align, size), abort;
        "_ZnwmSt11align_val_tRKSt9nothrow_t" (size, align, nothrow) None, aligned(align, size), null_mut;
        "_ZnamSt11align_val_tRKSt9nothrow_t" (size, align, nothrow) None, aligned(align, size), null_mut;
    }
    delete {
        "_ZdlPv" (memory) release(memory);
        "_ZdaPv" (memory) release(memory);
        "_ZdlPvm" (memory, size) release_sized(memory, size);
        "_ZdaPvm" (memory, size) release_sized(memory, size);
        "_ZdlPvRKSt9nothrow_t" (memory, nothrow) release(memory);
        "_ZdaPvRKSt9nothrow_t" (memory, nothrow) release(memory);
        "_ZdlPvSt11align_val_t" (memory, align) release(memory);
        "_ZdaPvSt11align_val_t" (memory, align) release(memory);
        "_ZdlPvmSt11align_val_t" (memory, size, align) release(memory);
        "_ZdaPvmSt11align_val_t" (memory, size, align) release(memory);
        "_ZdlPvSt11align_val_tRKSt9nothrow_t" (memory, align, nothrow) release(memory);
        "_ZdaPvSt11align_val_tRKSt9nothrow_t" (memory, align, nothrow) release(memory);
    }
}
