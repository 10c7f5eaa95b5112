//! Heap blocks that are charged to a given budget, and refused past its limit.
//!
//! Far from every limit, a thread is admitted until its counters next drain, and checks nothing meanwhile.
//! Any other call holds room as a pool's block does.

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

type Otherwise = extern "C" fn(&Budget, usize) -> *mut u8;

const ALIGN: usize = 16;
/// An admitted thread takes blocks of up to this much.
const LARGEST: usize = 1024;

/// A small block that is aligned to 16, if this thread is admitted and nothing else is due. Otherwise it gives
/// what `otherwise` does. Every call in it is a last one, so that it needs no frame.
#[inline(always)]
pub fn alloc_if_admitted(budget: &Budget, size: usize, otherwise: Otherwise) -> *mut u8 {
    thread::try_peek(
        #[inline(always)]
        |state| Some(alloc_with(state, budget, size, otherwise)),
    )
    .unwrap_or_else(|| alloc_in_library(budget, size, otherwise))
}

#[cold]
#[inline(never)]
extern "C" fn alloc_in_library(budget: &Budget, size: usize, otherwise: Otherwise) -> *mut u8 {
    thread::peek(
        #[inline(always)]
        |state| alloc_with(state, budget, size, otherwise),
    )
}

#[inline(always)]
fn alloc_with(state: &ThreadState, budget: &Budget, size: usize, otherwise: Otherwise) -> *mut u8 {
    let counters = state.tracker.for_frees.get();
    // SAFETY: the size is small. A chunk that is popped is ours, and has this layout.
    unsafe {
        if let Some(layout) =
            (size.wrapping_sub(1) < LARGEST).then(|| Layout::from_size_align_unchecked(size, ALIGN))
            && let Some(bytes) = small_bytes(layout)
            && budget.node().owner.is(counters.admitted.load(Relaxed))
        {
            let Some(memory) = heap::pop(state, layout) else {
                return label_and_count(budget, size, otherwise, None);
            };
            let count = counters.with_block(bytes, false);
            return match count
                .filter(|_| Tag::of(memory, Part::FINEST).is_usual(&state.tracker.tags))
            {
                Some(count) => (count.store(), memory.as_ptr()).1,
                None => label_and_count(budget, size, otherwise, Some(memory)),
            };
        }
    }
    otherwise(budget, size)
}

/// The rest of an admitted thread's call. Getting and labelling a chunk may wait for the OS, so it then looks
/// again whether it is admitted.
///
/// # Safety
/// The size is small and not zero. `chunk`, if any, is fresh from the cache for it.
#[inline(never)]
unsafe extern "C" fn label_and_count(
    budget: &Budget,
    size: usize,
    otherwise: Otherwise,
    chunk: Option<NonNull<u8>>,
) -> *mut u8 {
    // SAFETY: the chunk is ours, has this layout, and is not used once it has gone back.
    unsafe {
        let layout = Layout::from_size_align_unchecked(size.next_multiple_of(ALIGN), ALIGN);
        let Some(memory) = chunk.or_else(|| NonNull::new(UNSIZED.0.alloc(layout))) else {
            return otherwise(budget, size);
        };
        let is_counted = thread::peek(|state| {
            let (part, number, counters) =
                (Part::of(layout.size()), &state.tracker.tags, state.tracker.for_frees.get());
            let is_ready = (tags::set_quickly(memory, part, number)
                || tags::set(memory, part, number.get().first, number.get().second))
                && budget.node().owner.is(counters.admitted.load(Relaxed));
            is_ready.then(|| counters.count_alloc(counters.owner(), layout.size())).is_some()
        });
        if is_counted {
            return memory.as_ptr();
        }
        UNSIZED.0.dealloc(memory.as_ptr(), layout);
    }
    otherwise(budget, size)
}

/// Resizes a block so that no peak, and so no limit, sees both of its places.
///
/// # Safety
/// As for `GlobalAlloc::realloc` on `UNSIZED`.
pub unsafe fn realloc_at_once(memory: NonNull<u8>, old: Layout, new: Layout) -> *mut u8 {
    // SAFETY: the contracts are the same.
    let moved = unsafe {
        UNSIZED.realloc_slow(crate::raw::with_block_provenance(memory), (old, new), false)
    };
    moved.map_or(core::ptr::null_mut(), NonNull::as_ptr)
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
    let is_held = bytes > 0 && node.ancestry().any(|above| above.limit().is_some());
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
                !Hooks::is_watching() && limits::has_ample_room(budget.node(), LARGEST)
            });
        }
    });
}
