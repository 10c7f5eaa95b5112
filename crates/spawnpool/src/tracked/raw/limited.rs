//! Heap blocks that are charged to a given budget, and refused past its limit.
//!
//! Far from every limit, a thread is admitted until its counters next drain, and checks nothing meanwhile.
//! Near one, each call holds room as a pool's block does.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::without_sizes::UNSIZED;
use crate::budget::{Budget, limits};
use crate::error::Result;
use crate::heap::tags::{self, Part, Tag};
use crate::heap::{self, block_bytes, small_bytes};
use crate::sys::Hooks;
use crate::sys::thread::{self, ThreadState};
use crate::tracked::charging::SamplerHook;
use crate::tracked::thread::with_current;

const ALIGN: usize = 16;
/// What racing threads take in blocks of up to this much is within the doubt that a limit allows for.
const UNHELD_BYTES: usize = 1024;

/// A small block that is aligned to 16, if this thread is admitted and nothing else is due. Otherwise it gives
/// what `otherwise` does. Every call in it is a last one, so that it needs no frame.
#[inline(always)]
pub fn alloc_if_admitted(
    budget: &Budget,
    size: usize,
    otherwise: extern "C" fn(&Budget, usize) -> *mut u8,
) -> *mut u8 {
    thread::try_peek(
        #[inline(always)]
        |state| Some(alloc_with(state, budget, size, otherwise)),
    )
    .unwrap_or_else(|| alloc_in_library(budget, size, otherwise))
}

#[cold]
#[inline(never)]
extern "C" fn alloc_in_library(
    budget: &Budget,
    size: usize,
    otherwise: extern "C" fn(&Budget, usize) -> *mut u8,
) -> *mut u8 {
    thread::peek(
        #[inline(always)]
        |state| alloc_with(state, budget, size, otherwise),
    )
}

#[inline(always)]
fn alloc_with(
    state: &ThreadState,
    budget: &Budget,
    size: usize,
    otherwise: extern "C" fn(&Budget, usize) -> *mut u8,
) -> *mut u8 {
    let counters = state.tracker.for_frees.get();
    // SAFETY: the size is small. A chunk that is popped is ours, and has this layout.
    unsafe {
        if let Some(layout) = (size.wrapping_sub(1) < UNHELD_BYTES)
            .then(|| Layout::from_size_align_unchecked(size, ALIGN))
            && let Some(bytes) = small_bytes(layout)
            && budget.node().owner.is(counters.admitted.load(Relaxed))
        {
            let Some(memory) = heap::pop(state, layout) else {
                return refill(budget, size, otherwise);
            };
            let count = counters.with_block(bytes, false);
            return match count
                .filter(|_| Tag::of(memory, Part::FINEST).is_usual(&state.tracker.tags))
            {
                Some(count) => (count.store(), memory.as_ptr()).1,
                None => label_and_count(memory, bytes, state),
            };
        }
    }
    otherwise(budget, size)
}

/// For an admitted thread whose cache needs attention.
#[cold]
#[inline(never)]
extern "C" fn refill(
    budget: &Budget,
    size: usize,
    otherwise: extern "C" fn(&Budget, usize) -> *mut u8,
) -> *mut u8 {
    let bytes = size.next_multiple_of(ALIGN);
    // SAFETY: the size is small and not zero, and the chunk is fresh.
    let memory =
        unsafe { NonNull::new(UNSIZED.0.alloc(Layout::from_size_align_unchecked(bytes, ALIGN))) };
    // SAFETY: as above.
    let label = |memory| {
        NonNull::new(thread::peek(|state| unsafe { label_and_count(memory, bytes, state) }))
    };
    memory.and_then(label).map_or_else(|| otherwise(budget, size), NonNull::as_ptr)
}

/// For the admitted owner. If there is no memory for the label, the chunk goes back.
///
/// # Safety
/// It is fresh from the cache, and has this size.
#[inline(never)]
unsafe extern "C" fn label_and_count(
    memory: NonNull<u8>,
    bytes: usize,
    state: &ThreadState,
) -> *mut u8 {
    let (part, number, counters) =
        (Part::of(bytes), &state.tracker.tags, state.tracker.for_frees.get());
    // SAFETY: the chunk is the caller's.
    unsafe {
        if tags::set_quickly(memory, part, number)
            || tags::set(memory, part, number.get().first, number.get().second)
        {
            counters.count_alloc(counters.owner(), bytes);
            return memory.as_ptr();
        }
        UNSIZED.free_counted(state, memory, Layout::from_size_align_unchecked(bytes, ALIGN));
        core::ptr::null_mut()
    }
}

/// Runs `allocate` in the budget's scope, unless a limit refuses. It takes a block of this layout, in
/// place of one of `replaced` bytes.
pub fn within_limits<R>(
    budget: &Budget,
    layout: Layout,
    replaced: usize,
    allocate: impl FnOnce() -> R,
) -> Result<R> {
    let node = budget.node();
    let bytes = block_bytes(layout).unwrap_or(layout.size()).saturating_sub(replaced);
    let refuse = |refusal| limits::refuse(node, refusal);
    let is_held = bytes > 0
        && !limits::has_ample_room(node, if bytes > UNHELD_BYTES { usize::MAX } else { bytes });
    if bytes > 0 {
        limits::count_down(node).map_err(refuse)?;
    }
    if is_held {
        limits::admit(node, bytes, true).map_err(refuse)?;
    }
    let result = budget.scope(allocate);
    if is_held {
        limits::cancel(node, bytes);
    }
    admit(budget);
    Ok(result)
}

/// Admits this thread, if it counts for the budget already and every limit is far.
#[inline]
pub fn admit(budget: &Budget) {
    with_current(|current| {
        let is_counting = budget.node().owner.get().is_some_and(|owner| current.counts_for(owner));
        if let Some(counters) =
            current.counters().filter(|_| is_counting && current.forbidden.get().is_none())
        {
            counters.admit_if(|| {
                !Hooks::is_watching() && limits::has_ample_room(budget.node(), UNHELD_BYTES)
            });
        }
    });
}
