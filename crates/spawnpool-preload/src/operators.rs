//! C++'s `operator new` and `operator delete`, which save the standard library's call to `malloc`.
//!
//! Ours take the place of those in the C++ library that the program starts with. They are not exported, so a program
//! or a plugin that has its own keeps them, and those end in our `malloc`.

use std::ffi::CStr;
use std::mem::transmute;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spawnpool::__private::{LoadedModule, for_each_module, rebind};

use crate::blocks::{DELETE, aligned, alloc, pop_recorded, release, release_sized};
use crate::glibc::ALIGN;
use crate::glibc::foreign;
use crate::tls;

/// For each of `NAMES`, the operator that ours has replaced. A `new` that fails goes on to it, for the
/// `new_handler` and the exception.
static REPLACED: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; _];

/// Whether ours can take the place of its operators: it is a C++ library, or an allocator whose `malloc` we replace.
fn has_plain_operators(module: &LoadedModule) -> bool {
    [&b"libstdc++"[..], b"libc++"].iter().any(|name| module.file_name().starts_with(name))
        || module.definition(c"malloc").is_some()
}

/// For the constructor. A program that has replaced any operator expects the standard ones to lead to its own, so
/// then all stay.
pub(crate) fn replace() {
    let (mut changes, mut are_plain, mut is_malloc_ours) = (Vec::new(), true, None);
    for_each_module(|module| {
        if module.definition(c"malloc").is_some() {
            is_malloc_ours.get_or_insert(module.contains(REPLACED.as_ptr().addr()));
        }
        for ((name, ours), replaced) in NAMES.iter().zip(OURS).zip(&REPLACED) {
            if let Some(definition) = module.definition(name) {
                are_plain &= has_plain_operators(module);
                _ = replaced.compare_exchange(0, definition.address, Relaxed, Relaxed);
                changes.push((*name, definition.address, ours.expose_provenance()));
            }
        }
    });
    let delete = REPLACED[const { position(c"_ZdlPv") }].load(Relaxed);
    if delete == 0 || !are_plain || is_malloc_ours != Some(true) {
        return;
    }
    foreign::DELETE.store(std::ptr::with_exposed_provenance_mut(delete), Relaxed);
    // SAFETY: ours have the same types and contracts, and take any block of the others. We are never unloaded.
    unsafe { rebind(&changes) };
}

/// An operator's place in `NAMES`, `OURS` and `REPLACED`.
const fn position(name: &CStr) -> usize {
    let mut at = 0;
    while !NAMES[at].to_bytes().eq_ignore_ascii_case(name.to_bytes()) {
        at += 1;
    }
    at
}

/// Each row has a symbol and its parameters. A `new` then has its size if it asks for no alignment, and the way to
/// allocate.
macro_rules! operators {
    (
        new { $($new:literal ($($new_argument:ident),*) $unaligned:expr, $full:expr;)* }
        delete { $($delete:literal ($memory:ident $(, $delete_argument:ident)*) $free:expr;)* }
    ) => {
        const NAMES: &[&CStr] = &[$($new,)* $($delete,)*];

        const OURS: &[*const ()] = &[
            $({
                type Operator = unsafe extern "C-unwind" fn($($new_argument: usize),*) -> *mut u8;

                #[inline(never)]
                extern "C-unwind" fn slow($($new_argument: usize),*) -> *mut u8 {
                    if let Some(memory) = NonNull::new($full) {
                        return memory.as_ptr();
                    }
                    let replaced = REPLACED[const { position($new) }].load(Relaxed);
                    // SAFETY: it was stored before ours could be called, has this type, and takes any arguments.
                    unsafe { transmute::<usize, Operator>(replaced)($($new_argument),*) }
                }

                #[inline(never)]
                extern "C-unwind" fn other($($new_argument: usize),*) -> *mut u8 {
                    let pop = |size| tls::quick_cache().pop_any(size, ALIGN).or_else(|| pop_recorded(size));
                    $unaligned.and_then(pop).map_or_else(|| slow($($new_argument),*), NonNull::as_ptr)
                }

                extern "C-unwind" fn new($($new_argument: usize),*) -> *mut u8 {
                    let quick = $unaligned.and_then(|size| tls::quick_cache().pop(size));
                    quick.map_or_else(|| other($($new_argument),*), NonNull::as_ptr)
                }
                new as *const ()
            },)*
            $({
                unsafe extern "C" fn delete($memory: *mut u8 $(, $delete_argument: usize)*) {
                    // SAFETY: the caller keeps the operator's contract.
                    unsafe { $free }
                }
                delete as *const ()
            },)*
        ];
    };
}

// `nothrow_t` is passed by reference, and `align_val_t` is a `size_t`.
operators! {
    new {
        c"_Znwm" (size) Some(size), alloc(size);
        c"_Znam" (size) Some(size), alloc(size);
        c"_ZnwmRKSt9nothrow_t" (size, nothrow) Some(size), alloc(size);
        c"_ZnamRKSt9nothrow_t" (size, nothrow) Some(size), alloc(size);
        c"_ZnwmSt11align_val_t" (size, align) None, aligned(align, size);
        c"_ZnamSt11align_val_t" (size, align) None, aligned(align, size);
        c"_ZnwmSt11align_val_tRKSt9nothrow_t" (size, align, nothrow) None, aligned(align, size);
        c"_ZnamSt11align_val_tRKSt9nothrow_t" (size, align, nothrow) None, aligned(align, size);
    }
    delete {
        c"_ZdlPv" (memory) release::<DELETE>(memory);
        c"_ZdaPv" (memory) release::<DELETE>(memory);
        c"_ZdlPvm" (memory, size) release_sized::<DELETE>(memory, size);
        c"_ZdaPvm" (memory, size) release_sized::<DELETE>(memory, size);
        c"_ZdlPvRKSt9nothrow_t" (memory, _nothrow) release::<DELETE>(memory);
        c"_ZdaPvRKSt9nothrow_t" (memory, _nothrow) release::<DELETE>(memory);
        c"_ZdlPvSt11align_val_t" (memory, _align) release::<DELETE>(memory);
        c"_ZdaPvSt11align_val_t" (memory, _align) release::<DELETE>(memory);
        c"_ZdlPvmSt11align_val_t" (memory, _size, _align) release::<DELETE>(memory);
        c"_ZdaPvmSt11align_val_t" (memory, _size, _align) release::<DELETE>(memory);
        c"_ZdlPvSt11align_val_tRKSt9nothrow_t" (memory, _align, _nothrow) release::<DELETE>(memory);
        c"_ZdaPvSt11align_val_tRKSt9nothrow_t" (memory, _align, _nothrow) release::<DELETE>(memory);
    }
}
