//! The calls of `GlobalAlloc` for `Tracked`: those of `Global`, with a label and a count for each block.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use super::label::Footprint;
use crate::budget::{HeapBlock, RecorderHook, count_heap_call, thread_credits};
use crate::heap::tags::{self, Part};
use crate::heap::{self, small_bytes};
use crate::raw::with_block_provenance;
use crate::sys::thread::{self, ThreadState};
use crate::sys::{BUILT_IN, Hooks, NOBODY};
use crate::tracked::heap::Tracked;

#[inline]
fn current_scope() -> u32 {
    thread::with(|state| state.scope.get())
}

/// The fast path of a free. Returns false, having done nothing, if the slow one is needed.
///
/// # Safety
/// `memory` is a small chunk of `Tracked` with this size and its block's provenance, and is not used again.
#[inline(always)]
pub(super) unsafe fn try_free(
    state: &ThreadState,
    memory: NonNull<u8>,
    layout: Layout,
    bytes: usize,
) -> bool {
    // SAFETY: a small chunk is in a region, and has been labelled. A sampled one's label matches no credit.
    unsafe {
        let Some(credit) = state.parts.credits.find(tags::get(memory, bytes)) else {
            return false;
        };
        if !heap::push(state, memory, layout) {
            return false;
        }
        credit.count_free(bytes);
        true
    }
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
            let popped = heap::pop(state, layout);
            if let Some((bytes, memory)) = small_bytes(layout).zip(popped)
                && let scope = state.scope.get()
                && let Some(credit) = state.parts.credits.find(scope)
                && tags::set_quickly(memory, Part::of(bytes), scope)
            {
                return credit.count_alloc(bytes, memory.as_ptr());
            }
            Self::alloc_slow(layout.size(), layout.align(), self, popped, false)
        }
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`, and `memory` has its block's provenance.
    #[inline(always)]
    unsafe fn free_with(&self, state: &ThreadState, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe {
            match small_bytes(layout) {
                Some(bytes) if try_free(state, memory, layout, bytes) => {}
                _ => Self::free_slow(memory, layout.size(), layout.align(), self),
            }
        }
    }

    /// Moves a small block to another small class, if nothing else is due.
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
        // SAFETY: a small block has been labelled, and the new one is apart from it.
        unsafe {
            let owner = tags::get(old, old_bytes);
            (owner != BUILT_IN || state.scope.get() == BUILT_IN).then_some(())?;
            let credit = state.parts.credits.find(owner)?;
            if old_bytes == new_bytes {
                return Some(old.as_ptr());
            }
            let new = heap::pop(state, to)?;
            if !tags::set_quickly(new, Part::of(new_bytes), owner) {
                self.0.dealloc(new.as_ptr(), to);
                return None;
            }
            credit.count_alloc(new_bytes, new.as_ptr());
            credit.count_free(old_bytes);
            Some(self.0.finish_move(state, (old, from), new, old_bytes.min(new_bytes)))
        }
    }

    /// Gives a block that has its label, and has yet to be charged.
    ///
    /// # Safety
    /// The size is not zero. `fresh`, if any, is from `Global` with the footprint's layout.
    #[inline]
    pub(super) unsafe fn alloc_labelled(
        &self,
        footprint: Footprint,
        owner: u32,
        fresh: Option<NonNull<u8>>,
        zeroed: bool,
    ) -> Option<NonNull<u8>> {
        // SAFETY: a block that could not be labelled goes back unused.
        unsafe {
            let call = || match zeroed {
                true => NonNull::new(self.0.alloc_zeroed(footprint.layout)),
                false => NonNull::new(self.0.alloc(footprint.layout)),
            };
            let memory = fresh.or_else(|| counted_once(footprint.layout, call))?;
            if !footprint.write(memory, owner) {
                self.0.dealloc(memory.as_ptr(), footprint.layout);
                return None;
            }
            Some(memory)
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
        let Some(footprint) = Footprint::of(layout) else { return null_mut() };
        Hooks::start_once();
        count_heap_call(size);
        let owner = current_scope();
        // SAFETY: the block is ours, and has that footprint.
        unsafe {
            let Some(memory) = this.alloc_labelled(footprint, owner, memory, zeroed) else {
                return null_mut();
            };
            thread_credits::count_alloc(owner, footprint.bytes);
            footprint.announce(memory, owner, None);
            memory.as_ptr()
        }
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn free_slow(memory: NonNull<u8>, size: usize, align: usize, this: &Self) {
        // SAFETY: the block was allocated, so its layout has a footprint and it has a label.
        unsafe {
            let layout = Layout::from_size_align_unchecked(size, align);
            let footprint = Footprint::of(layout).unwrap_unchecked();
            let (owner, is_sampled) = footprint.read(memory);
            Hooks::block_freed(footprint.block(memory, owner), is_sampled);
            thread_credits::count_free(owner, footprint.bytes);
            this.0.dealloc(memory.as_ptr(), footprint.layout);
        }
    }

    /// # Safety
    /// As for `realloc_with`, with the parts of its layouts.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn realloc_slow(
        memory: NonNull<u8>,
        size: usize,
        align: usize,
        new_size: usize,
        this: &Self,
    ) -> *mut u8 {
        // SAFETY: the block is the caller's, and has the layout `old`.
        unsafe {
            let [old, new] =
                [size, new_size].map(|size| Layout::from_size_align_unchecked(size, align));
            if let Some(moved) = thread::peek(|state| this.realloc_with(state, memory, (old, new)))
            {
                return moved;
            }
            let Some((from, to)) = Footprint::of(old).zip(Footprint::of(new)) else {
                return null_mut();
            };
            let ((before, _), scope) = (from.read(memory), current_scope());
            let is_adopted = before == BUILT_IN && scope != NOBODY && new_size > size;
            let owner = if is_adopted { scope } else { before };
            let charge = |is_in_place| {
                match is_in_place {
                    true => thread_credits::count_resize(owner, from.bytes, to.bytes),
                    false => thread_credits::count_alloc(owner, to.bytes),
                }
                is_in_place
            };
            this.move_block(memory, (from, to), owner, charge).map_or(null_mut(), NonNull::as_ptr)
        }
    }

    /// Resizes a block, and makes it `owner`'s. Unless that fails, `charge` is called once for the new block. It
    /// learns whether there was never a copy, and returns whether it has also uncharged the old one.
    ///
    /// # Safety
    /// As for `GlobalAlloc::realloc`.
    pub(super) unsafe fn move_block(
        &self,
        memory: NonNull<u8>,
        (from, to): (Footprint, Footprint),
        owner: u32,
        charge: impl FnOnce(bool) -> bool,
    ) -> Option<NonNull<u8>> {
        count_heap_call(to.asked.size());
        // SAFETY: the block is the caller's, and has the footprint `from`. Its budget is charged for the
        // new block before it is uncharged for the old, so it cannot end in between.
        unsafe {
            let (before, is_sampled) = from.read(memory);
            let old = from.block(memory, before);
            if is_sampled {
                // Now, since another thread may have the address as soon as the block has moved.
                Hooks::block_freed(HeapBlock { size_number: None, ..old }, true);
                from.write(memory, before);
            }
            let resized = (owner == before)
                .then(|| counted_once(to.layout, || self.0.resize(memory, from.layout, to.layout)))
                .flatten();
            // A resized block's label needs no memory: it is the one that was there, or a trailer.
            let moved = self.alloc_labelled(to, owner, resized, false)?;
            let is_uncharged = charge(resized.is_some());
            Hooks::block_freed(old, false);
            to.announce(moved, owner, Some(current_scope()));
            if resized.is_none() {
                moved.copy_from_nonoverlapping(memory, from.asked.size().min(to.asked.size()));
                self.0.dealloc(memory.as_ptr(), from.layout);
            }
            if !is_uncharged {
                thread_credits::count_free(before, from.bytes);
            }
            Some(moved)
        }
    }
}

/// A large block may come from a fallback that calls `malloc`, which `spawnpool run` would count again.
#[inline]
fn counted_once<R>(layout: Layout, call: impl FnOnce() -> R) -> R {
    match crate::heap::block_bytes(layout) {
        Some(_) => call(),
        None => crate::sys::link::uncounted_by(crate::sys::link::host(), call),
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
                Self::realloc_slow(block, layout.size(), layout.align(), new_size, self)
            })
        }
    }
}
