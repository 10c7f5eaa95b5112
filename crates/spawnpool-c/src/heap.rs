//! The tracked heap, behind calls like `malloc`'s.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::Relaxed;

use spawnpool::__private::{
    HAS_CHECKS, UNSIZED, Unsized, alloc_aligned, alloc_on_credit, alloc_within_limits, check_size,
    free_small_or_else, is_profiling, is_tracked_block, realloc_on_credit, realloc_within_limits,
    tracked_layout_of, with_rounding,
};

use spawnpool::Budget;

use crate::config::layout;
use crate::failure::{Status, guarded, note, status};
use crate::modules::HAS_SANITIZER;
use crate::stats::Stats;

const ALIGN: usize = 16;
/// A larger block may come as zeroes already.
const SMALL: usize = 1024;

static HEAP: Unsized = UNSIZED;

/// A handler of `fork` that is registered before ours could wait for a thread that our locks have stopped, so ours go first.
/// It is in this module so that a static link keeps it with `spawnpool_malloc`.
#[cfg(any(target_os = "linux", target_os = "android", target_os = "freebsd"))]
#[used]
#[unsafe(link_section = ".init_array.00101")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        spawnpool::__private::guard_forks();
        spawnpool::__private::speed_up_thread_locals();
    }
    start
};

/// `attempt` gets a layout whose size is not zero.
#[inline(always)]
fn take(asked: usize, align: usize, attempt: impl FnOnce(Layout) -> *mut u8) -> *mut u8 {
    let size = rounded(asked);
    let Ok(layout) = layout(size, align) else { return null_mut() };
    let memory = match is_profiling() {
        true => with_rounding((size - asked.max(1)) as u8, move || attempt(layout)),
        false => attempt(layout),
    };
    if memory.is_null() { out_of_memory(size) } else { memory }
}

#[cold]
#[inline(never)]
extern "C" fn out_of_memory(size: usize) -> *mut u8 {
    note(Status::OutOfMemory, format_args!("out of memory when asking for {size} B"));
    null_mut()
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
    take(
        size,
        ALIGN,
        #[inline(always)]
        |layout| unsafe { HEAP.alloc(layout) },
    )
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

fn as_pointer(memory: Option<NonNull<u8>>) -> *mut u8 {
    memory.map_or(null_mut(), NonNull::as_ptr)
}

/// # Safety
/// It is null, or a block of this heap that is not used again.
#[inline(never)]
unsafe extern "C" fn free_any_block(memory: Option<NonNull<u8>>) {
    if let Some(block) = memory {
        // SAFETY: that layout frees it.
        unsafe { HEAP.dealloc(block.as_ptr(), tracked_layout_of(block)) };
    }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn spawnpool_free(memory: Option<NonNull<u8>>) {
    // SAFETY: it is null, or a block of this heap that is not used again.
    unsafe { free_small_or_else(as_pointer(memory), || free_any_block(memory)) }
}

/// # Safety
/// It is null, or a block of any allocator that is not used again.
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
#[inline(always)]
pub(crate) unsafe fn free_or_pass_on(memory: Option<NonNull<u8>>, pass_on: impl FnOnce()) {
    // SAFETY: only a block of this heap is freed here.
    unsafe {
        match spawnpool_heap_owns(memory) {
            0 => pass_on(),
            _ => spawnpool_free(memory),
        }
    }
}

/// For `operator delete`, which gives `usize::MAX` if it has no size.
#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_detail_delete(
    memory: Option<NonNull<u8>>,
    size: usize,
    free_foreign: unsafe extern "C" fn(Option<NonNull<u8>>),
) {
    #[inline(never)]
    unsafe extern "C" fn slowly(
        memory: Option<NonNull<u8>>,
        size: usize,
        free_foreign: unsafe extern "C" fn(Option<NonNull<u8>>),
    ) {
        // SAFETY: each block goes to its own allocator.
        unsafe {
            // To tell whose a block is, we may read the bytes before it, which valgrind would report.
            if HAS_SANITIZER.load(Relaxed) || spawnpool_heap_owns(memory) == 0 {
                free_foreign(memory);
            } else if size == usize::MAX {
                free_any_block(memory);
            } else {
                spawnpool_free_sized(memory, size);
            }
        }
    }
    // SAFETY: it is null, or a block of this heap or of that function, and is not used again.
    unsafe { free_small_or_else(as_pointer(memory), || slowly(memory, size, free_foreign)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_free_sized(memory: Option<NonNull<u8>>, size: usize) {
    // SAFETY: passed on from the caller.
    unsafe { spawnpool_free(memory.inspect(|&memory| check_size(memory, rounded(size)))) }
}

/// `take` for an attempt that a limit may refuse.
#[inline(always)]
fn take_in(
    size: usize,
    align: usize,
    attempt: impl FnOnce(Layout) -> spawnpool::Result<*mut u8>,
) -> *mut u8 {
    let mut refusal = None;
    let memory = take(size, align, |layout| {
        attempt(layout).unwrap_or_else(|error| (refusal = Some(error), null_mut()).1)
    });
    refusal.map_or(memory, |refusal| guarded(|| Err(refusal.into())).unwrap_or(null_mut()))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_malloc_in(budget: &Budget, size: usize) -> *mut u8 {
    // It is `extern "C"` so that the caller knows that it cannot unwind.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn slowly(
        budget: &Budget,
        size: usize,
        chunk: Option<NonNull<u8>>,
    ) -> *mut u8 {
        // SAFETY: the size is not zero, and the chunk is for it.
        take_in(size, ALIGN, |layout| unsafe { alloc_within_limits(budget, layout, chunk, false) })
    }
    // SAFETY: `slowly` asks for no more.
    unsafe { alloc_on_credit(budget, size, slowly) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_malloc_aligned_in(budget: &Budget, size: usize, align: usize) -> *mut u8 {
    if matches!(align, 1 | 2 | 4 | 8 | ALIGN) {
        return spawnpool_malloc_in(budget, size);
    }
    // The gap up to the next such block counts against the limit. Checks guard the exact size.
    let padded = size.max(1).checked_next_multiple_of(align).filter(|_| !HAS_CHECKS);
    // SAFETY: the size is not zero.
    take_in(padded.unwrap_or(size), align, |layout| unsafe {
        alloc_within_limits(budget, layout, None, false)
    })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_calloc_in(budget: &Budget, count: usize, size: usize) -> *mut u8 {
    let bytes = count.saturating_mul(size);
    // SAFETY: the size is not zero, and the memory is fresh and this large.
    unsafe {
        if bytes > SMALL {
            return take_in(bytes, ALIGN, |layout| alloc_within_limits(budget, layout, None, true));
        }
        let memory = spawnpool_malloc_in(budget, bytes);
        NonNull::new(memory).inspect(|memory| memory.write_bytes(0, bytes));
        memory
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_realloc_in(
    budget: &Budget,
    memory: Option<NonNull<u8>>,
    size: usize,
) -> *mut u8 {
    let Some(block) = memory else { return spawnpool_malloc_in(budget, size) };
    // SAFETY: it is a block of this heap, which the caller gives up if it is moved.
    unsafe {
        let old = tracked_layout_of(block);
        if rounded(size) == old.size() {
            return block.as_ptr();
        }
        realloc_on_credit(budget, block, size).unwrap_or_else(|| {
            take_in(size, old.align(), |new| realloc_within_limits(budget, block, (old, new)))
        })
    }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn spawnpool_usable_size(memory: Option<NonNull<u8>>) -> usize {
    // SAFETY: it is a block of this heap.
    memory.map_or(0, |memory| unsafe { tracked_layout_of(memory) }.size())
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn spawnpool_heap_owns(memory: Option<NonNull<u8>>) -> c_int {
    // SAFETY: it is a block in use.
    memory.is_some_and(|memory| unsafe { is_tracked_block(memory) }).into()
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
