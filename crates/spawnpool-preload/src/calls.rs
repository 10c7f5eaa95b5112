//! The functions that glibc lets a library replace. Each has the contract of its manual page.

use std::ffi::c_int;
use std::ptr::NonNull;

use crate::blocks::{
    FREE, aligned, alloc, alloc_zeroed, release, release_sized, resize, usable_size,
};

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut u8 {
    alloc(size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(memory: *mut u8) {
    // SAFETY: here and below, the caller keeps the function's contract.
    unsafe { release::<FREE>(memory) }
}

/// Programs from before glibc 2.26 may call it.
#[unsafe(no_mangle)]
unsafe extern "C" fn cfree(memory: *mut u8) {
    // SAFETY: as above.
    unsafe { release::<FREE>(memory) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(memory: *mut u8, size: usize) {
    // SAFETY: as above.
    unsafe { release_sized::<FREE>(memory, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_aligned_sized(memory: *mut u8, _align: usize, size: usize) {
    // SAFETY: as above.
    unsafe { release_sized::<FREE>(memory, size) }
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    alloc_zeroed(count.saturating_mul(size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(memory: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: as above.
    unsafe { resize(memory, size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(memory: *mut u8, count: usize, size: usize) -> *mut u8 {
    // SAFETY: as above.
    unsafe { resize(memory, count.saturating_mul(size)) }
}

#[unsafe(no_mangle)]
extern "C" fn memalign(align: usize, size: usize) -> *mut u8 {
    aligned(align, size)
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut u8 {
    aligned(align, size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut *mut u8, align: usize, size: usize) -> c_int {
    if !align.is_power_of_two() || align < size_of::<usize>() {
        return libc::EINVAL;
    }
    let Some(memory) = NonNull::new(aligned(align, size)) else { return libc::ENOMEM };
    // SAFETY: passed on from the caller.
    unsafe { out.write(memory.as_ptr()) };
    0
}

fn page_bytes() -> usize {
    // SAFETY: the call takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

#[unsafe(no_mangle)]
extern "C" fn valloc(size: usize) -> *mut u8 {
    aligned(page_bytes(), size)
}

#[unsafe(no_mangle)]
extern "C" fn pvalloc(size: usize) -> *mut u8 {
    aligned(page_bytes(), size.checked_next_multiple_of(page_bytes()).unwrap_or(usize::MAX))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(memory: Option<NonNull<u8>>) -> usize {
    // SAFETY: the caller gives a block in use.
    memory.map_or(0, |memory| unsafe { usable_size(memory) })
}
