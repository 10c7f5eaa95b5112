//! C++'s `operator new` and `operator delete`, which save the standard library's call to `malloc`.
//!
//! A program may replace some of them, and then expects the standard ones to lead to its own. So if it
//! has any, each of ours only calls the one that it hides. That one also deals with a lack of memory,
//! by calling the `new_handler` or throwing.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering::Relaxed};

use crate::blocks::{aligned, alloc, pop_recorded, release, release_sized};
use crate::glibc::{hidden, keeping_errno};
use crate::tls;

const UNKNOWN: u8 = 0;
const DIRECT: u8 = 1;
const FORWARDING: u8 = 2;

static MODE: AtomicU8 = AtomicU8::new(UNKNOWN);
/// For each of `NAMES`, the operator that ours hides, or null.
static HIDDEN: [AtomicPtr<c_void>; NAMES.len()] = [const { AtomicPtr::new(null_mut()) }; _];

/// The start and the name of the file that an address is in. `dladdr` would also search its symbols.
fn module_of(address: *mut c_void) -> Option<(u64, &'static [u8])> {
    type Search = (u64, Option<(u64, &'static [u8])>);
    unsafe extern "C" fn look(
        module: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a module that was there at the start, and so stays.
        unsafe {
            let (module, (address, found)) = (&*module, &mut *search.cast::<Search>());
            let holds = |part: &libc::Elf64_Phdr| {
                part.p_type == libc::PT_LOAD
                    && address.wrapping_sub(module.dlpi_addr + part.p_vaddr) < part.p_memsz
            };
            if std::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into())
                .iter()
                .any(holds)
            {
                *found = Some((module.dlpi_addr, CStr::from_ptr(module.dlpi_name).to_bytes()));
            }
            found.is_some().into()
        }
    }
    let mut search: Search = (address.addr() as u64, None);
    // SAFETY: `look` gets the type that it expects.
    unsafe { libc::dl_iterate_phdr(Some(look), (&raw mut search).cast()) };
    search.1
}

/// Whether ours is the one in use, and hides at most that of the standard library or of an allocator.
fn is_standard(name: &CStr, next: *mut c_void) -> bool {
    let start = |address| module_of(address).map(|(start, _)| start);
    // SAFETY: the name is a C string.
    let first = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    let is_plain = |(module, path): (_, &[u8])| {
        let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        file.starts_with(b"libstdc++")
            || file.starts_with(b"libc++")
            || Some(module) == start(hidden(c"malloc"))
    };
    start(first) == start(MODE.as_ptr().cast()) && module_of(next).is_none_or(is_plain)
}

/// Finds all that the operators will need. The constructor calls it, since a later look could wait for
/// the loader's lock, or wipe the program's `dlerror`. A library's constructor may come even earlier.
pub(crate) fn is_direct() -> bool {
    if MODE.load(Relaxed) == UNKNOWN {
        keeping_errno(|| {
            NAMES.iter().zip(&HIDDEN).for_each(|(name, known)| known.store(hidden(name), Relaxed));
            let is_direct = NAMES
                .iter()
                .zip(&HIDDEN)
                .all(|(name, known)| is_standard(name, known.load(Relaxed)));
            MODE.store(if is_direct { DIRECT } else { FORWARDING }, Relaxed);
        });
    }
    MODE.load(Relaxed) == DIRECT
}

/// An operator's place in `NAMES` and `HIDDEN`.
const fn position(name: &str) -> usize {
    let mut at = 0;
    while !NAMES[at].to_bytes().eq_ignore_ascii_case(name.as_bytes()) {
        at += 1;
    }
    at
}

/// For a `new` that has failed in the C++ plugin of a C program, and so hides nothing that could throw.
fn standard_operator(name: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings.
    let find = |(library, only_if_loaded): (&CStr, _)| unsafe {
        let library =
            NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | only_if_loaded))?;
        NonNull::new(libc::dlsym(library.as_ptr(), name.as_ptr()))
    };
    let libraries = [(c"libc++.so.1", libc::RTLD_NOLOAD), (c"libstdc++.so.6", 0)];
    libraries.into_iter().find_map(find).map_or(null_mut(), NonNull::as_ptr)
}

/// The size, if the fast paths may serve it.
#[inline(always)]
fn direct_size(unaligned: Option<usize>) -> Option<usize> {
    unaligned.filter(|_| MODE.load(Relaxed) == DIRECT)
}

/// Each row has a symbol and its parameters. A `new` then has its size if it asks for no alignment, the way to
/// allocate, and what to do if that fails and nothing can throw.
macro_rules! operators {
    (
        new { $($new:literal ($($new_argument:ident),*) $unaligned:expr, $full:expr, $on_failure:expr;)* }
        delete { $($delete:literal ($memory:ident $(, $delete_argument:ident)*) $free:expr;)* }
    ) => {
        const NAMES: &[&CStr] = &[$(c_string(concat!($new, "\0")),)* $(c_string(concat!($delete, "\0")),)*];

        $(const _: () = {
            type Operator = unsafe extern "C-unwind" fn($($new_argument: usize),*) -> *mut u8;

            #[inline(never)]
            extern "C-unwind" fn slow($($new_argument: usize),*) -> *mut u8 {
                let (is_direct, mut hidden) = (is_direct(), HIDDEN[const { position($new) }].load(Relaxed));
                if (is_direct || hidden.is_null()) && let Some(memory) = NonNull::new($full) {
                    return memory.as_ptr();
                } else if hidden.is_null() {
                    hidden = standard_operator(NAMES[const { position($new) }]);
                }
                // SAFETY: a function of this name has this type.
                match unsafe { std::mem::transmute::<*mut c_void, Option<Operator>>(hidden) } {
                    // SAFETY: it takes any arguments.
                    Some(hidden) => unsafe { hidden($($new_argument),*) },
                    None => $on_failure(),
                }
            }

            #[inline(never)]
            extern "C-unwind" fn recorded($($new_argument: usize),*) -> *mut u8 {
                direct_size($unaligned).and_then(pop_recorded).map_or_else(|| slow($($new_argument),*), NonNull::as_ptr)
            }

            #[unsafe(export_name = $new)]
            extern "C-unwind" fn new($($new_argument: usize),*) -> *mut u8 {
                let quick = direct_size($unaligned).and_then(|size| tls::quick_cache().pop(size));
                quick.map_or_else(|| recorded($($new_argument),*), NonNull::as_ptr)
            }
        };)*

        $(const _: () = {
            type Operator = unsafe extern "C" fn(*mut u8 $(, $delete_argument: usize)*);

            #[inline(never)]
            unsafe extern "C" fn slow($memory: *mut u8 $(, $delete_argument: usize)*) {
                let hidden = if is_direct() { null_mut() } else { HIDDEN[const { position($delete) }].load(Relaxed) };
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
        "_Znwm" (size) Some(size), alloc(size), abort;
        "_Znam" (size) Some(size), alloc(size), abort;
        "_ZnwmRKSt9nothrow_t" (size, nothrow) Some(size), alloc(size), null_mut;
        "_ZnamRKSt9nothrow_t" (size, nothrow) Some(size), alloc(size), null_mut;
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
