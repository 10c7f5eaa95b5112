//! The calls of `GlobalAlloc` for `Tracked`: those of `Global`, with a label and a count for each block.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use super::label::{Label, Place};
use crate::budget::{BUILT_IN_OWNER, RecorderHook};
use crate::checks;
use crate::heap::{self, small_bytes, tags};
use crate::raw::with_block_provenance;
use crate::sys::Hooks;
use crate::sys::thread::{self, ThreadState};
use crate::tracked::charging::{self, Block, SamplerHook};
use crate::tracked::forbid::count_heap_call;
use crate::tracked::heap::Tracked;
use crate::tracked::slots::NOBODY;
use crate::tracked::thread::{own_counters, with_current};

fn block_at(memory: NonNull<u8>, asked: Layout, place: Place, owner: u32) -> Block {
    let size_number = Hooks::size_number(asked);
    Block { address: memory.addr().get(), bytes: place.bytes, owner, size_number }
}

/// Labels a block, and charges its owner in place of the block that it `replaces`, if any. Returns
/// false, having counted nothing, if there is no memory for that.
///
/// # Safety
/// `memory` is the caller's, from `Global` with the place's layout.
unsafe fn adopt(memory: NonNull<u8>, place: Place, block: Block, replaces: Option<Block>) -> bool {
    let owner = block.owner;
    // SAFETY: the caller vouches for the block and its place.
    unsafe {
        if !place.write(memory, Label { owner, is_sampled: false }) {
            return false;
        }
        match replaces {
            Some(old) => charging::recharge(own_counters(false), old, block),
            None => charging::charge(own_counters(true), block),
        }
        checks::heap::set_owner(memory, owner);
        if charging::sample(&Hooks, block) {
            place.write(memory, Label { owner, is_sampled: true });
        }
    }
    true
}

impl<F: GlobalAlloc> Tracked<F> {
    /// The fast path, which ends in the slow one if it must.
    ///
    /// # Safety
    /// As for `GlobalAlloc::alloc`.
    #[inline(always)]
    unsafe fn alloc_with(&self, state: &ThreadState, layout: Layout) -> *mut u8 {
        // SAFETY: a chunk that is popped is ours.
        unsafe {
            let slow =
                |memory| Self::alloc_slow(layout.size(), layout.align(), self, memory, false);
            if let Some(bytes) = small_bytes(layout)
                && let Some(count) = state.tracker.for_allocs.get().with_alloc(bytes)
                && let Some(memory) = heap::pop(state, layout)
            {
                if !tags::set_quickly(memory, &state.tracker.tags) {
                    return slow(Some(memory));
                }
                count.store();
                return memory.as_ptr();
            }
            slow(None)
        }
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`, and `memory` has its block's provenance.
    #[inline(always)]
    unsafe fn free_with(&self, state: &ThreadState, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: a small block has been labelled, so it has tags.
        unsafe {
            if let Some(bytes) = small_bytes(layout) {
                let counters = state.tracker.for_frees.get();
                let count = match tags::is_usual(memory, &state.tracker.tags) {
                    true => counters.with_free(bytes),
                    false => match tags::number(memory) {
                        (owner, false) => counters.with_free_of(owner, bytes),
                        (_, true) => None,
                    },
                };
                if let Some(count) = count
                    && heap::push(state, memory, layout)
                {
                    return count.store();
                }
            }
            Self::free_slow(memory, layout.size(), layout.align(), self);
        }
    }

    // The rest are `extern "C"` so that callers know that they cannot unwind, and need no frame.

    /// The fast path where finding the thread's state takes a call.
    ///
    /// # Safety
    /// As for `alloc_with`, with the parts of its layout.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn alloc_in_library(size: usize, align: usize, this: &Self) -> *mut u8 {
        // SAFETY: the two contracts are the same.
        thread::peek(
            #[inline(always)]
            |state| unsafe {
                this.alloc_with(state, Layout::from_size_align_unchecked(size, align))
            },
        )
    }

    /// # Safety
    /// As for `free_with`, with the parts of its layout.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn free_in_library(
        memory: NonNull<u8>,
        size: usize,
        align: usize,
        this: &Self,
    ) {
        // SAFETY: the two contracts are the same.
        thread::peek(
            #[inline(always)]
            |state| unsafe {
                this.free_with(state, memory, Layout::from_size_align_unchecked(size, align))
            },
        );
    }

    /// # Safety
    /// The size is not zero. `memory`, if any, is fresh from `Global` with this layout.
    #[cold]
    #[inline(never)]
    pub(super) unsafe extern "C" fn alloc_slow(
        size: usize,
        align: usize,
        this: &Self,
        memory: Option<NonNull<u8>>,
        zeroed: bool,
    ) -> *mut u8 {
        // SAFETY: they are the parts of a layout.
        let layout = unsafe { Layout::from_size_align_unchecked(size, align) };
        let Some(place) = Place::of(layout) else { return null_mut() };
        Hooks::start_once();
        count_heap_call(size);
        let owner = with_current(|current| current.owner.get());
        // SAFETY: a block that could not be charged goes back unused.
        unsafe {
            let alloc = || {
                NonNull::new(if zeroed {
                    this.0.alloc_zeroed(place.layout)
                } else {
                    this.0.alloc(place.layout)
                })
            };
            let Some(memory) = memory.or_else(alloc) else { return null_mut() };
            if !adopt(memory, place, block_at(memory, layout, place, owner), None) {
                this.0.dealloc(memory.as_ptr(), place.layout);
                return null_mut();
            }
            memory.as_ptr()
        }
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn free_slow(memory: NonNull<u8>, size: usize, align: usize, this: &Self) {
        // SAFETY: the block was allocated, so its layout has a place and it has a label.
        unsafe {
            let layout = Layout::from_size_align_unchecked(size, align);
            let place = Place::of(layout).unwrap_unchecked();
            let label = place.read(memory);
            let block = block_at(memory, layout, place, label.owner);
            charging::unsample(&Hooks, block, label.is_sampled);
            charging::credit(own_counters(false), block);
            this.0.dealloc(memory.as_ptr(), place.layout);
        }
    }

    /// # Safety
    /// As for `GlobalAlloc::realloc`.
    #[inline(never)]
    unsafe fn realloc_slow(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        let (from, to) = (Place::of(old)?, Place::of(new)?);
        count_heap_call(new.size());
        // SAFETY: the block is the caller's, and has the layout `old`. Its owner is charged for the
        // new block before it is credited for the old, so the owner cannot end in between.
        unsafe {
            let label = from.read(memory);
            let current = with_current(|current| current.owner.get());
            let is_adopted =
                label.owner == BUILT_IN_OWNER && current != NOBODY && new.size() > old.size();
            let owner = if is_adopted { current } else { label.owner };
            if !label.is_sampled
                && owner == label.owner
                && let Some(moved) = self.0.resize(memory, from.layout, to.layout)
            {
                // Its label needs no memory: it is the one that was there, or a trailer.
                let before = block_at(memory, old, from, owner);
                charging::unsample(&Hooks, before, false);
                adopt(moved, to, block_at(moved, new, to, owner), Some(before));
                return Some(moved);
            }
            let moved = NonNull::new(self.0.alloc(to.layout))?;
            if !adopt(moved, to, block_at(moved, new, to, owner), None) {
                self.0.dealloc(moved.as_ptr(), to.layout);
                return None;
            }
            moved.copy_from_nonoverlapping(memory, old.size().min(new.size()));
            self.dealloc(memory.as_ptr(), old);
            Some(moved)
        }
    }
}

// SAFETY: every block comes from `Global` with a layout that holds the one asked for, and goes back
// with the same. Labels are outside the user's bytes.
unsafe impl<F: GlobalAlloc> GlobalAlloc for Tracked<F> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the two contracts are the same.
        unsafe {
            thread::try_peek(
                #[inline(always)]
                |state| Some(self.alloc_with(state, layout)),
            )
            .unwrap_or_else(|| Self::alloc_in_library(layout.size(), layout.align(), self))
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the two contracts are the same.
        unsafe {
            let memory = with_block_provenance(NonNull::new_unchecked(memory));
            thread::try_peek(
                #[inline(always)]
                |state| {
                    self.free_with(state, memory, layout);
                    Some(())
                },
            )
            .unwrap_or_else(|| Self::free_in_library(memory, layout.size(), layout.align(), self));
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the block is at least the layout's size.
        unsafe {
            match small_bytes(layout) {
                Some(_) => NonNull::new(self.alloc(layout))
                    .inspect(|memory| memory.write_bytes(0, layout.size()))
                    .map_or(null_mut(), NonNull::as_ptr),
                None => Self::alloc_slow(layout.size(), layout.align(), self, None, true),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: a small block has tags, and the new one is apart from it.
        unsafe {
            let (block, new) = (
                with_block_provenance(NonNull::new_unchecked(memory)),
                Layout::from_size_align_unchecked(new_size, layout.align()),
            );
            // A small block of the current owner can go by the fast paths.
            if small_bytes(layout).and(small_bytes(new)).is_some()
                && let (current, is_forbidden) =
                    with_current(|current| (current.owner.get(), current.forbidden.get().is_some()))
                && tags::number(block) == (current, false)
            {
                if small_bytes(layout) == small_bytes(new) && !is_forbidden && !Hooks::is_watching()
                {
                    return block.as_ptr();
                }
                let moved = self.alloc(new);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(memory, layout.size().min(new_size));
                    self.dealloc(memory, layout);
                }
                return moved;
            }
            self.realloc_slow(block, layout, new).map_or(null_mut(), NonNull::as_ptr)
        }
    }
}
