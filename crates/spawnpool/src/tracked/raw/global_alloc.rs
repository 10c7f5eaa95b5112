//! The calls of `GlobalAlloc` for `Tracked`: those of `Global`, with a label and a count for each block.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use super::label::{Label, Place};
use crate::budget::{BUILT_IN_OWNER, RecorderHook};
use crate::checks;
use crate::heap::tags::{self, Part, Tag};
use crate::heap::{self, Global, small_bytes};
use crate::raw::with_block_provenance;
use crate::sys::Hooks;
use crate::sys::thread::{self, ThreadState};
use crate::tracked::charging::{self, Block, SamplerHook};
use crate::tracked::counters::Raised;
use crate::tracked::forbid::count_heap_call;
use crate::tracked::heap::Tracked;
use crate::tracked::slots::NOBODY;
use crate::tracked::thread::{own_counters, with_current};

#[inline]
fn block_at(memory: NonNull<u8>, asked: Layout, place: Place, owner: u32) -> Block {
    let size_number = Hooks::size_number(asked);
    let (address, size, bytes) = (memory.addr().get(), asked.size(), place.bytes);
    Block { address, size, bytes, owner, size_number, resized_in: None }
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
        charging::keep_clear_of_credit(owner);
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
            let Some((bytes, memory)) = small_bytes(layout).zip(heap::pop(state, layout)) else {
                return Self::alloc_slow(layout.size(), layout.align(), self, None, false);
            };
            if tags::set_quickly(memory, Part::of(bytes), &state.tracker.tags)
                && let Some(count) = state.tracker.for_allocs.get().with_alloc(bytes)
            {
                count.store();
                return memory.as_ptr();
            }
            Self::alloc_slow(layout.size(), layout.align(), self, Some(memory), false)
        }
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`, and `memory` has its block's provenance.
    #[inline(always)]
    unsafe fn free_with(&self, state: &ThreadState, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: a small block has been labelled, so it has tags.
        unsafe {
            let Some(bytes) = small_bytes(layout) else {
                return Self::free_slow(memory, layout.size(), layout.align(), self);
            };
            let (counters, tag) = (state.tracker.for_frees.get(), Tag::of(memory, Part::of(bytes)));
            let count = match tag.is_usual(&state.tracker.tags) {
                true => counters.with_free(bytes).map(Raised::store),
                false => match tag.number() {
                    (owner, false) => counters.with_free_of(owner, bytes).map(Raised::store),
                    (_, true) => None,
                },
            };
            match count {
                Some(()) => self.free_counted(state, memory, layout),
                None => Self::free_slow(memory, layout.size(), layout.align(), self),
            }
        }
    }

    /// # Safety
    /// As for `free_with`.
    #[inline(always)]
    pub(super) unsafe fn free_counted(
        &self,
        state: &ThreadState,
        memory: NonNull<u8>,
        layout: Layout,
    ) {
        // SAFETY: the block is from `Global` with this layout, which is small.
        unsafe {
            if !heap::push(state, memory, layout) {
                Global::free_slow(memory, layout.size(), 1, &self.0);
            }
        }
    }

    /// Moves a small block of the current owner to another small class, if nothing else is due.
    ///
    /// # Safety
    /// As for `GlobalAlloc::realloc`, and `old` has its block's provenance.
    #[inline(always)]
    unsafe fn realloc_with(
        &self,
        state: &ThreadState,
        old: NonNull<u8>,
        (from, to): (Layout, Layout),
    ) -> Option<*mut u8> {
        let (old_bytes, new_bytes) = (small_bytes(from)?, small_bytes(to)?);
        let (counters, tags) = (state.tracker.for_allocs.get(), &state.tracker.tags);
        // SAFETY: a small block has tags, and the new one is apart from it.
        unsafe {
            Tag::of(old, Part::of(old_bytes)).is(tags).then_some(())?;
            let allocated = counters.with_alloc(new_bytes)?;
            if old_bytes == new_bytes {
                return Some(old.as_ptr());
            }
            let freed = counters.with_free(old_bytes)?;
            let new = heap::pop(state, to)?;
            if !tags::set_quickly(new, Part::of(new_bytes), tags) {
                self.free_counted(state, new, to);
                return None;
            }
            allocated.store();
            freed.store();
            Some(self.0.finish_move(state, (old, from), new, old_bytes.min(new_bytes)))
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
    /// As for `realloc_with`, with the parts of its layouts.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn realloc_apart(
        block: NonNull<u8>,
        size: usize,
        align: usize,
        new_size: usize,
        this: &Self,
    ) -> *mut u8 {
        // SAFETY: a small block has tags, and the new one is apart from it.
        unsafe {
            let [old, new] =
                [size, new_size].map(|size| Layout::from_size_align_unchecked(size, align));
            let (current, is_forbidden) =
                with_current(|current| (current.owner.get(), current.forbidden.get().is_some()));
            // A small block of the current owner can go by the other two fast paths.
            if small_bytes(old).and(small_bytes(new)).is_none()
                || Hooks::is_watching()
                || Tag::of(block, Part::of(size.next_multiple_of(16))).number() != (current, false)
            {
                return this
                    .realloc_slow(block, (old, new), true)
                    .map_or(null_mut(), NonNull::as_ptr);
            }
            if small_bytes(old) == small_bytes(new) && !is_forbidden {
                return block.as_ptr();
            }
            let moved = this.alloc(new);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block.as_ptr(), size.min(new_size));
                this.dealloc(block.as_ptr(), old);
            }
            moved
        }
    }

    /// With `counts_both`, a block that moves is charged twice while it is copied.
    ///
    /// # Safety
    /// As for `GlobalAlloc::realloc`.
    #[inline(never)]
    pub(super) unsafe fn realloc_slow(
        &self,
        memory: NonNull<u8>,
        (old, new): (Layout, Layout),
        counts_both: bool,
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
            let before = block_at(memory, old, from, label.owner);
            let after =
                |moved| Block { resized_in: Some(current), ..block_at(moved, new, to, owner) };
            if label.is_sampled {
                // Now, since another thread may have the address as soon as the block has moved.
                charging::unsample(&Hooks, Block { size_number: None, ..before }, true);
                from.write(memory, Label { is_sampled: false, ..label });
            }
            if owner == label.owner
                && let Some(moved) = self.0.resize(memory, from.layout, to.layout)
            {
                // Its label needs no memory: it is the one that was there, or a trailer.
                charging::unsample(&Hooks, before, false);
                adopt(moved, to, after(moved), Some(before));
                return Some(moved);
            }
            let moved = NonNull::new(self.0.alloc(to.layout))?;
            let replaced = Some(before).filter(|_| !counts_both && owner == label.owner);
            if !adopt(moved, to, after(moved), replaced) {
                self.0.dealloc(moved.as_ptr(), to.layout);
                return None;
            }
            moved.copy_from_nonoverlapping(memory, old.size().min(new.size()));
            match replaced {
                Some(before) => {
                    charging::unsample(&Hooks, before, false);
                    self.0.dealloc(memory.as_ptr(), from.layout);
                }
                None => self.dealloc(memory.as_ptr(), old),
            }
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
        // SAFETY: the contracts are the same.
        unsafe {
            let block = with_block_provenance(NonNull::new_unchecked(memory));
            let new = Layout::from_size_align_unchecked(new_size, layout.align());
            thread::try_peek(
                #[inline(always)]
                |state| self.realloc_with(state, block, (layout, new)),
            )
            .unwrap_or_else(|| {
                Self::realloc_apart(block, layout.size(), layout.align(), new_size, self)
            })
        }
    }
}
