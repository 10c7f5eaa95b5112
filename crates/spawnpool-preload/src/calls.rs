//! The functions that glibc lets a library replace. Each has the contract of its manual page.
//!
//! The slow paths are `extern "C"` so that callers know that they cannot unwind, and need no frame.

use std::alloc::Layout;
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

use spawnpool::__private::{HAS_CHECKS, Headed, layout_of};

use crate::glibc::{__libc_free, __libc_realloc, ALIGN, Glibc, set_errno, usable_size};
use crate::thread::with_state;
use crate::{recording, tls};

const FALLBACK: Headed<Glibc> = Headed(Glibc);

/// What a profile says was asked for: a type's alignment divides its size.
#[inline(always)]
fn as_asked(layout: Layout) -> Layout {
    let align = if layout.align() > ALIGN {
        layout.align()
    } else {
        1 << (layout.size() | ALIGN).trailing_zeros()
    };
    // SAFETY: it is a power of two, and no higher than before.
    unsafe { Layout::from_size_align_unchecked(layout.size(), align) }
}

fn or_out_of_memory(memory: Option<NonNull<u8>>) -> *mut u8 {
    if memory.is_none() {
        set_errno(libc::ENOMEM);
    }
    memory.map_or(null_mut(), NonNull::as_ptr)
}

/// `align` is a power of two.
#[inline(never)]
extern "C" fn alloc_slow(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    or_out_of_memory(with_state(|state| {
        let layout = Layout::from_size_align(size.max(1), align.max(ALIGN)).ok()?;
        // SAFETY: the size is not zero, and the block is fresh.
        unsafe {
            let memory = state.cache.alloc(layout, zeroed, &FALLBACK)?;
            state.tracker().inspect(|tracker| tracker.allocated(memory, as_asked(layout)));
            Some(memory)
        }
    }))
}

#[inline(never)]
extern "C" fn malloc_recorded(size: usize) -> *mut u8 {
    let state = tls::get();
    if let Some(tracker) = state.open_tracker()
        && let Some(chunk) = state.cache.pop(size)
    {
        // SAFETY: the chunk is fresh, for this size, which is small and not zero.
        unsafe {
            tracker.allocated(chunk, as_asked(Layout::from_size_align_unchecked(size, ALIGN)))
        };
        return chunk.as_ptr();
    }
    alloc_slow(size, ALIGN, false)
}

#[inline(always)]
fn alloc(size: usize) -> *mut u8 {
    if recording::is_on() {
        return malloc_recorded(size);
    }
    tls::get().cache.pop(size).map_or_else(|| alloc_slow(size, ALIGN, false), NonNull::as_ptr)
}

/// # Safety
/// As for `free`.
#[inline(never)]
unsafe extern "C" fn free_slow(memory: NonNull<u8>) {
    // SAFETY: passed on from the caller. A library that is bound to glibc's own `malloc` can hand
    // the program a block of glibc's.
    with_state(|state| unsafe {
        let Some(layout) = layout_of(memory) else { return __libc_free(memory.as_ptr()) };
        state.tracker().inspect(|tracker| tracker.freeing(memory, layout.size()));
        state.cache.free(memory, layout, &FALLBACK);
    });
}

/// # Safety
/// As for `free`.
#[inline(never)]
unsafe extern "C" fn free_recorded(memory: NonNull<u8>) {
    let state = tls::get();
    // SAFETY: passed on from the caller. If the tracker is told again below, it counts once.
    unsafe {
        if let Some((tracker, layout)) = state.open_tracker().zip(layout_of(memory)) {
            tracker.freeing(memory, layout.size());
            if state.cache.push(memory) {
                return;
            }
        }
        free_slow(memory);
    }
}

/// # Safety
/// As for `free`.
#[inline(always)]
unsafe fn release(memory: NonNull<u8>) {
    // SAFETY: passed on from the caller.
    unsafe {
        if recording::is_on() {
            free_recorded(memory);
        } else if !tls::get().cache.push(memory) {
            free_slow(memory);
        }
    }
}

/// # Safety
/// As for `realloc`, with a size that is not zero.
#[inline(never)]
unsafe extern "C" fn resize(memory: NonNull<u8>, size: usize) -> *mut u8 {
    const SMALL: usize = 1024;
    // SAFETY: passed on from the caller; a new block is apart from the old.
    unsafe {
        let Some(old) = layout_of(memory) else { return __libc_realloc(memory.as_ptr(), size) };
        if old.size() <= SMALL {
            if size <= old.size()
                && size.next_multiple_of(ALIGN) == old.size()
                && !recording::is_on()
                && !HAS_CHECKS
            {
                return memory.as_ptr();
            }
            let Some(moved) = NonNull::new(alloc(size)) else { return null_mut() };
            moved.copy_from_nonoverlapping(memory, old.size().min(size));
            release(memory);
            return moved.as_ptr();
        }
        or_out_of_memory(with_state(|state| {
            let (new, tracker) = (Layout::from_size_align(size, ALIGN).ok()?, state.tracker());
            tracker.inspect(|tracker| tracker.freeing(memory, old.size()));
            let moved = state.cache.realloc(memory, old, new, &FALLBACK);
            let (block, layout) = moved.map_or((memory, old), |moved| (moved, new));
            tracker.inspect(|tracker| tracker.allocated(block, as_asked(layout)));
            moved
        }))
    }
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut u8 {
    alloc(size)
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn free(memory: Option<NonNull<u8>>) {
    // SAFETY: passed on from the caller.
    memory.inspect(|&memory| unsafe { release(memory) });
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    let bytes = count.saturating_mul(size);
    if !recording::is_on()
        && let Some(chunk) = tls::get().cache.pop(bytes)
    {
        // SAFETY: it is fresh, and this large.
        unsafe { chunk.write_bytes(0, bytes) };
        return chunk.as_ptr();
    }
    alloc_slow(bytes, ALIGN, true)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(memory: Option<NonNull<u8>>, size: usize) -> *mut u8 {
    let Some(memory) = memory else { return alloc(size) };
    // SAFETY: passed on from the caller.
    unsafe {
        if size == 0 {
            release(memory);
            return null_mut();
        }
        resize(memory, size)
    }
}

/// As glibc does, it rounds the alignment up to a power of two.
fn aligned(align: usize, size: usize) -> *mut u8 {
    match align.checked_next_power_of_two() {
        Some(..=ALIGN) => alloc(size),
        Some(align) => alloc_slow(size, align, false),
        None => {
            set_errno(libc::EINVAL);
            null_mut()
        }
    }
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
    // SAFETY: passed on from the caller.
    memory.map_or(0, |memory| unsafe {
        layout_of(memory).map_or_else(|| usable_size(memory.as_ptr()), |layout| layout.size())
    })
}

#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_padding: usize) -> c_int {
    with_state(|state| state.cache.trim());
    1
}
