//! Heap blocks that are charged to a given budget, and refused past its limit.
//!
//! A block that is within its thread's credit is within every limit. Any other is admitted as a pool's block is.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use super::label::Footprint;
use super::without_sizes::{UNSIZED, tracked_layout_of};
use crate::budget::{Budget, RecorderHook, count_heap_call, limits, thread_credits};
use crate::error::Result;
use crate::heap::tags::{self, Part};
use crate::heap::{self, block_bytes, small_bytes};
use crate::raw::with_block_provenance;
use crate::stats::Activity;
use crate::sys::Hooks;
use crate::sys::thread::{self, ThreadState};

/// It gets the chunk that was taken for the call, if any.
type Otherwise = unsafe extern "C" fn(&Budget, usize, Option<NonNull<u8>>) -> *mut u8;

const ALIGN: usize = 16;
/// A larger block is not allocated until it seems to fit.
const LARGEST_UNCHECKED: usize = 4096;

/// A small block that is aligned to 16, if it is within this thread's credit and nothing else is due. Otherwise
/// it gives what `otherwise` does. Every call in it is a last one, so that it needs no frame.
///
/// # Safety
/// `otherwise` asks for no more than that its chunk is fresh, for this size.
#[inline(always)]
pub unsafe fn alloc_on_credit(budget: &Budget, size: usize, otherwise: Otherwise) -> *mut u8 {
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn in_library(budget: &Budget, size: usize, otherwise: Otherwise) -> *mut u8 {
        // SAFETY: here and below, the contracts are the same.
        thread::peek(
            #[inline(always)]
            |state| unsafe { alloc_with(state, budget, size, otherwise) },
        )
    }
    // SAFETY: as above.
    unsafe {
        thread::try_peek(
            #[inline(always)]
            |state| Some(alloc_with(state, budget, size, otherwise)),
        )
        .unwrap_or_else(|| in_library(budget, size, otherwise))
    }
}

/// # Safety
/// As for `alloc_on_credit`.
#[inline(always)]
unsafe fn alloc_with(
    state: &ThreadState,
    budget: &Budget,
    size: usize,
    otherwise: Otherwise,
) -> *mut u8 {
    let (node, layout) =
        (budget.node(), Layout::from_size_align(size, ALIGN).ok().filter(|_| size > 0));
    let popped = layout.and_then(|layout| Some((small_bytes(layout)?, heap::pop(state, layout)?)));
    // SAFETY: a chunk that is popped is ours, and in a region.
    unsafe {
        let Some((bytes, memory)) = popped else { return otherwise(budget, size, None) };
        let number = node.number();
        if let Some(credit) = state.parts.credits.find(number)
            && node.is_refusing_heap()
            && tags::set_quickly(memory, Part::of(bytes), number)
            && credit.try_count_alloc(bytes)
        {
            return memory.as_ptr();
        }
        otherwise(budget, size, Some(memory))
    }
}

/// Moves a small block of this budget to one of another small size, if the difference is within this thread's credit.
/// Otherwise it returns `None`, and the block stays as it is.
///
/// # Safety
/// `memory` is a block of `UNSIZED` that is in use, and is not used again if this succeeds.
#[inline]
pub unsafe fn realloc_on_credit(
    budget: &Budget,
    memory: NonNull<u8>,
    size: usize,
) -> Option<*mut u8> {
    let (node, old) = (budget.node(), with_block_provenance(memory));
    let (number, to) =
        (node.number(), Layout::from_size_align(size, ALIGN).ok().filter(|_| size > 0)?);
    // SAFETY: a small chunk has been labelled, and its size is that of its class. A chunk that is popped is ours, in a
    // region, and apart from the old one.
    unsafe {
        let (old_bytes, new_bytes) = (heap::small_chunk_bytes(old.as_ptr())?, small_bytes(to)?);
        let from = Layout::from_size_align_unchecked(old_bytes, ALIGN);
        thread::peek(|state| {
            let credit = state.parts.credits.find(number)?;
            (node.is_refusing_heap() && tags::get(old, old_bytes) == number).then_some(())?;
            let new = heap::pop(state, to)?;
            if !(tags::set_quickly(new, Part::of(new_bytes), number)
                && credit.try_count_resize(old_bytes, new_bytes))
            {
                UNSIZED.0.dealloc(new.as_ptr(), to);
                return None;
            }
            Some(UNSIZED.0.finish_move(state, (old, from), new, old_bytes.min(new_bytes)))
        })
    }
}

/// Null if there is no memory.
///
/// # Safety
/// The size is not zero. `chunk`, if any, is from `alloc_on_credit` for this layout, and is not used again.
pub unsafe fn alloc_within_limits(
    budget: &Budget,
    layout: Layout,
    chunk: Option<NonNull<u8>>,
    zeroed: bool,
) -> Result<*mut u8> {
    let node = budget.node();
    let refuse = |refusal| limits::refuse(node, refusal);
    // There are no chunks with checks, which alone count down.
    limits::count_down(node).map_err(refuse)?;
    if layout.size() > LARGEST_UNCHECKED {
        limits::check(node, block_bytes(layout).unwrap_or(layout.size())).map_err(refuse)?;
    }
    Hooks::start_once();
    count_heap_call(layout.size());
    // SAFETY: an over-aligned block is counted under the layout that its free will find. One that is refused goes
    // back unused.
    unsafe {
        let is_found_larger = layout.align() > ALIGN && block_bytes(layout).is_some();
        let aligned = is_found_larger.then(|| NonNull::new(UNSIZED.0.alloc(layout))).flatten();
        let Some(footprint) =
            Footprint::of(aligned.map_or(layout, |memory| tracked_layout_of(memory)))
        else {
            return Ok(null_mut());
        };
        let Some(memory) =
            UNSIZED.alloc_labelled(footprint, node.number(), chunk.or(aligned), zeroed)
        else {
            return Ok(null_mut());
        };
        let bytes = footprint.bytes;
        if !node.credit_within_limits(bytes).is_some_and(|credit| credit.try_count_alloc(bytes)) {
            let give_back = |_: &_| UNSIZED.0.dealloc(memory.as_ptr(), footprint.layout);
            limits::admit(node, bytes, true).inspect_err(give_back).map_err(refuse)?;
            thread_credits::charge_at_once(node, Activity::of_alloc(bytes), bytes);
        }
        footprint.announce(memory, node.number(), None);
        Ok(memory.as_ptr())
    }
}

/// Resizes a block and makes it the budget's, so that no peak, and so no limit, sees both of its places. Null if
/// there is no memory.
///
/// # Safety
/// As for `GlobalAlloc::realloc` on `UNSIZED`.
pub unsafe fn realloc_within_limits(
    budget: &Budget,
    memory: NonNull<u8>,
    (old, new): (Layout, Layout),
) -> Result<*mut u8> {
    let (node, memory) = (budget.node(), with_block_provenance(memory));
    let Some((from, to)) = Footprint::of(old).zip(Footprint::of(new)) else {
        return Ok(null_mut());
    };
    // SAFETY: the block is the caller's, and has that footprint.
    let is_own = unsafe { from.read(memory) }.0 == node.number();
    let freed = if is_own { Activity::of_free(from.bytes) } else { Activity::default() };
    let change = freed + Activity::of_alloc(to.bytes);
    let more = to.bytes.saturating_sub(freed.live_bytes.unsigned_abs());
    if more > 0 {
        let admitted = limits::count_down(node).and_then(|()| limits::admit(node, more, true));
        admitted.map_err(|refusal| limits::refuse(node, refusal))?;
    }
    let charge = |_| (thread_credits::charge_at_once(node, change, more), is_own).1;
    // SAFETY: the contracts are the same.
    let moved = unsafe { UNSIZED.move_block(memory, (from, to), node.number(), charge) };
    if moved.is_none() {
        limits::cancel(node, more);
    }
    Ok(moved.map_or(null_mut(), NonNull::as_ptr))
}
