//! What `malloc`, `free` and their kin have in common.
//!
//! The slow paths are `extern "C"` so that callers know that they cannot unwind, and need no frame.

use std::alloc::Layout;
use std::ptr::{NonNull, null_mut};

use spawnpool::__private::{HAS_CHECKS, MallocTracker, ThreadCache, check_size, layout_of};

use crate::counting::{note_allocated, note_freeing, quick_tracker, slow_path};
use crate::glibc::{ALIGN, foreign, set_errno};
use crate::{recording, swaps, tls};

/// Which call releases a block. They differ only in where another allocator's block goes.
pub(crate) const FREE: bool = false;
pub(crate) const DELETE: bool = true;

/// What a profile says was asked for: a type's alignment divides its size.
#[inline(always)]
fn as_asked(layout: Layout) -> Layout {
    // A profile does not distinguish the alignments up to 8.
    let is_kept = layout.align() > ALIGN || layout.size().is_multiple_of(ALIGN);
    let align = if is_kept { layout.align() } else { ALIGN / 2 };
    // SAFETY: it is a power of two, and no higher than before.
    unsafe { Layout::from_size_align_unchecked(layout.size(), align) }
}

/// The end of each slow path that allocates.
fn finish_allocation(memory: Option<NonNull<u8>>) -> *mut u8 {
    if swaps::is_loading() {
        swaps::wrap_newly_loaded();
    }
    recording::after_allocation();
    if memory.is_none() {
        set_errno(libc::ENOMEM);
    }
    memory.map_or(null_mut(), NonNull::as_ptr)
}

/// `align` is a power of two.
#[inline(never)]
extern "C" fn alloc_slow(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    finish_allocation(slow_path(|| {
        let layout = Layout::from_size_align(size.max(1), align.max(ALIGN)).ok()?;
        // SAFETY: the size is not zero, and the block is fresh.
        unsafe {
            let memory = ThreadCache::alloc(layout, zeroed)?;
            note_allocated(memory, as_asked(layout), false);
            Some(memory)
        }
    }))
}

/// The next most common cases: a size that is not small, a bin with no chunk ready, and a run that is recorded.
#[inline(never)]
extern "C" fn alloc_other(size: usize) -> *mut u8 {
    tls::quick_cache().pop_any(size, ALIGN).map_or_else(|| alloc_recorded(size), NonNull::as_ptr)
}

#[inline(never)]
extern "C" fn alloc_recorded(size: usize) -> *mut u8 {
    let quick = if swaps::is_loading() { None } else { pop_recorded(size) };
    quick.map_or_else(|| alloc_slow(size, ALIGN, false), NonNull::as_ptr)
}

/// A small chunk that has been counted, if the run is recorded and the cache has one.
#[inline(always)]
pub(crate) fn pop_recorded(size: usize) -> Option<NonNull<u8>> {
    let tracker = quick_tracker()?;
    let chunk = tracker.cache().pop(size)?;
    // SAFETY: the chunk is fresh, for this size, which is small and not zero.
    unsafe {
        let asked = as_asked(Layout::from_size_align_unchecked(size, ALIGN));
        Some(tracker.allocated_quickly(chunk, asked, || count_chunk(tracker, chunk, size)))
    }
}

/// # Safety
/// `chunk` is fresh from the cache, for this size.
#[inline(never)]
unsafe extern "C" fn count_chunk(
    tracker: MallocTracker<'_>,
    chunk: NonNull<u8>,
    size: usize,
) -> NonNull<u8> {
    // SAFETY: the size is small and not zero.
    unsafe {
        tracker.allocated(chunk, as_asked(Layout::from_size_align_unchecked(size, ALIGN)), false)
    };
    // Otherwise the caller would keep it in a register across this call.
    std::hint::black_box(chunk)
}

#[inline(always)]
pub(crate) fn alloc(size: usize) -> *mut u8 {
    tls::quick_cache().pop(size).map_or_else(|| alloc_other(size), NonNull::as_ptr)
}

#[inline(always)]
pub(crate) fn alloc_zeroed(size: usize) -> *mut u8 {
    let Some(chunk) = tls::quick_cache().pop_any(size, ALIGN) else {
        return alloc_slow(size, ALIGN, true);
    };
    // SAFETY: it is fresh, and this large.
    unsafe { chunk.write_bytes(0, size) };
    chunk.as_ptr()
}

/// As glibc does, it rounds the alignment up to a power of two.
#[inline(always)]
pub(crate) fn aligned(align: usize, size: usize) -> *mut u8 {
    tls::quick_cache()
        .pop_any(size, align)
        .map_or_else(|| aligned_other(align, size), NonNull::as_ptr)
}

#[inline(never)]
extern "C" fn aligned_other(align: usize, size: usize) -> *mut u8 {
    match align.checked_next_power_of_two() {
        Some(..=ALIGN) => alloc(size),
        Some(align) => alloc_slow(size, align, false),
        None => {
            set_errno(libc::EINVAL);
            null_mut()
        }
    }
}

/// # Safety
/// As for `free`.
#[inline(never)]
unsafe extern "C" fn release_recorded<const IS_DELETE: bool>(memory: *mut u8) {
    // SAFETY: it is null or a block in use. If the tracker is notified twice, it counts once.
    unsafe {
        match quick_tracker() {
            Some(tracker) => tracker.free_quickly(memory, release_slow::<IS_DELETE>),
            None => release_slow::<IS_DELETE>(memory),
        }
    }
}

/// # Safety
/// As for `free`.
#[inline(never)]
unsafe extern "C" fn release_slow<const IS_DELETE: bool>(memory: *mut u8) {
    let Some(memory) = NonNull::new(memory) else { return };
    // SAFETY: it is a block in use. If the tracker is notified twice, it counts once.
    unsafe {
        let Some(layout) = layout_of(memory) else {
            return if IS_DELETE { foreign::delete(memory) } else { foreign::free(memory) };
        };
        if let Some(tracker) = quick_tracker() {
            tracker.freeing(memory, layout.size());
            if tracker.cache().push(memory.as_ptr()) {
                return;
            }
        }
        slow_path(|| {
            note_freeing(memory, layout.size());
            ThreadCache::free(memory, layout);
        });
    }
}

/// # Safety
/// As for `free`.
#[inline(always)]
pub(crate) unsafe fn release<const IS_DELETE: bool>(memory: *mut u8) {
    // SAFETY: it is null or a block in use, which is not used again.
    unsafe {
        if !tls::quick_cache().push(memory) {
            release_recorded::<IS_DELETE>(memory);
        }
    }
}

/// A wrong size does no harm, as with glibc. With checks it is reported.
///
/// # Safety
/// As for `free`.
#[inline(always)]
pub(crate) unsafe fn release_sized<const IS_DELETE: bool>(memory: *mut u8, size: usize) {
    #[inline(never)]
    unsafe extern "C" fn without_size<const IS_DELETE: bool>(memory: *mut u8) {
        // SAFETY: as below.
        unsafe { release::<IS_DELETE>(memory) }
    }
    // SAFETY: it is null or a block in use, which is not used again.
    unsafe {
        if let Some(memory) = NonNull::new(memory).filter(|_| HAS_CHECKS) {
            check_size(memory, size.max(1));
        }
        if !tls::quick_cache().push_sized(memory, size) {
            without_size::<IS_DELETE>(memory);
        }
    }
}

/// # Safety
/// As for `realloc`.
#[inline(always)]
pub(crate) unsafe fn resize(memory: *mut u8, size: usize) -> *mut u8 {
    let Some(memory) = NonNull::new(memory) else { return alloc(size) };
    // SAFETY: it is a block in use.
    unsafe {
        let moved = tls::quick_cache().realloc_quickly(memory, size);
        moved.map_or_else(|| resize_slow(memory, size), NonNull::as_ptr)
    }
}

/// # Safety
/// As for `realloc`.
#[inline(never)]
unsafe extern "C" fn resize_slow(memory: NonNull<u8>, size: usize) -> *mut u8 {
    // SAFETY: it is a block in use, and the size that it gets is not zero.
    unsafe {
        if size == 0 {
            release::<FREE>(memory.as_ptr());
            return null_mut();
        }
        let Some(old) = layout_of(memory) else { return foreign::realloc(memory, size) };
        finish_allocation(slow_path(|| {
            let new = Layout::from_size_align(size, ALIGN).ok()?;
            note_freeing(memory, old.size());
            let moved = ThreadCache::realloc(memory, old, new);
            let (block, layout) = moved.map_or((memory, old), |moved| (moved, new));
            note_allocated(block, as_asked(layout), true);
            moved
        }))
    }
}

/// # Safety
/// `memory` is a block in use.
pub(crate) unsafe fn usable_size(memory: NonNull<u8>) -> usize {
    // SAFETY: it is ours or another allocator's.
    unsafe {
        layout_of(memory).map_or_else(|| foreign::usable_size(memory), |layout| layout.size())
    }
}
