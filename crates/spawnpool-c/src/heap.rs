//! The tracked heap, behind calls like `malloc`'s.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

use spawnpool::__private::{
    HAS_CHECKS, UNSIZED, Unsized, alloc_aligned, check_size, is_watching, tracked_layout_of,
    with_rounding,
};

use crate::config::layout;
use crate::failure::{Status, note, status};
use crate::stats::Stats;

const ALIGN: usize = 16;

static HEAP: Unsized = UNSIZED;

/// Handlers of `fork` that are registered before ours run while the heap is locked, so ours go first.
/// It is in this module so that a static link keeps it with `spawnpool_malloc`.
#[cfg(any(target_os = "linux", target_os = "android", target_os = "freebsd"))]
#[used]
#[unsafe(link_section = ".init_array.00101")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn guard_forks() {
        spawnpool::__private::guard_forks();
    }
    guard_forks
};

/// `attempt` gets a layout whose size is not zero.
#[inline(always)]
fn take(asked: usize, align: usize, attempt: impl FnOnce(Layout) -> *mut u8) -> *mut u8 {
    let size = rounded(asked);
    let Ok(layout) = layout(size, align) else { return null_mut() };
    let memory = match is_watching() {
        true => with_rounding((size - asked.max(1)) as u8, || attempt(layout)),
        false => attempt(layout),
    };
    if memory.is_null() {
        note(Status::OutOfMemory, format_args!("out of memory when asking for {size} B"));
    }
    memory
}

/// A free must find the same layout as the allocation had, and without checks it can find only
/// the rounded one.
#[inline(always)]
fn rounded(size: usize) -> usize {
    let step = if HAS_CHECKS { 1 } else { ALIGN };
    size.saturating_sub(1).min(isize::MAX as usize) / step * step + step
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_malloc(size: usize) -> *mut u8 {
    // SAFETY: the size is not zero.
    take(size, ALIGN, |layout| unsafe { HEAP.alloc(layout) })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_malloc_aligned(size: usize, align: usize) -> *mut u8 {
    let align = if align.is_power_of_two() { align.max(ALIGN) } else { align };
    // SAFETY: the size is not zero.
    take(size, align, |layout| unsafe { alloc_aligned(&HEAP, layout) })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_calloc(count: usize, size: usize) -> *mut u8 {
    // SAFETY: the size is not zero.
    take(count.saturating_mul(size), ALIGN, |layout| unsafe { HEAP.alloc_zeroed(layout) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_realloc(memory: Option<NonNull<u8>>, size: usize) -> *mut u8 {
    let Some(memory) = memory else { return spawnpool_malloc(size) };
    // SAFETY: it is a block of this heap.
    let old = unsafe { tracked_layout_of(memory) };
    // SAFETY: that layout frees it, and the new size is valid at its alignment.
    take(size, old.align(), |new| unsafe { HEAP.realloc(memory.as_ptr(), old, new.size()) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_free(memory: Option<NonNull<u8>>) {
    if let Some(memory) = memory {
        // SAFETY: it is a block of this heap that is not used again.
        unsafe { HEAP.dealloc(memory.as_ptr(), tracked_layout_of(memory)) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_free_sized(memory: Option<NonNull<u8>>, size: usize) {
    // SAFETY: passed on from the caller.
    unsafe { spawnpool_free(memory.inspect(|&memory| check_size(memory, rounded(size)))) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_heap_reserve(bytes: usize) -> c_int {
    status(|| Ok(HEAP.reserve(bytes)?))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_heap_trim() {
    HEAP.trim();
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_heap_set_huge_pages(allowed: c_int) {
    HEAP.set_huge_pages(allowed != 0);
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_heap_stats() -> Stats {
    HEAP.stats().into()
}
