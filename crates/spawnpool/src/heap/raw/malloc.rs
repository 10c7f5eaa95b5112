//! The process's heap for a `malloc` replacement, which keeps each thread's cache itself.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;

use super::cache::{Cache, Phase};
use super::extents::small_class;
use super::process::HEAP;
use super::tiers::Tiers;
use crate::heap::route::{CHUNK_UNIT, Class};
use crate::raw::with_block_provenance;

/// One thread at a time may use it. One that is not open is both empty and full, and `pop` and
/// `push` then only read it. Every call must get the same fallback, a `Headed` one.
pub struct ThreadCache(Cache);

impl ThreadCache {
    /// With it, each call goes straight to the pages.
    pub const fn closed() -> Self {
        Self(Cache::in_phase(Phase::Closed))
    }

    /// It must be closed.
    pub fn open(&self) {
        // SAFETY: every method here names this heap.
        unsafe { self.0.open(&HEAP) };
    }

    /// Frees all that it holds.
    pub fn close(&self) {
        self.0.close(&HEAP);
    }

    /// A chunk that is aligned to 16, if there is one at hand.
    #[inline(always)]
    pub fn pop(&self, size: usize) -> Option<NonNull<u8>> {
        self.0.pop(Class::small(size, CHUNK_UNIT)?)
    }

    /// Returns false, having done nothing, unless it is a small chunk that there is room for.
    ///
    /// # Safety
    /// `memory` is a block that is not used again, or is in none of our regions.
    #[inline(always)]
    pub unsafe fn push(&self, memory: NonNull<u8>) -> bool {
        // SAFETY: a block in a region is in use, and its extent gives its class.
        unsafe {
            small_class(memory)
                .is_some_and(|class| self.0.push(class, with_block_provenance(memory)))
        }
    }

    fn tiers<'a>(&'a self, fallback: &'a dyn GlobalAlloc) -> Tiers<'a> {
        Tiers { heap: &HEAP, cache: &self.0, fallback }
    }

    /// # Safety
    /// The size is not zero.
    #[inline]
    pub unsafe fn alloc(
        &self,
        layout: Layout,
        zeroed: bool,
        fallback: &dyn GlobalAlloc,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the size is not zero.
        unsafe { self.tiers(fallback).alloc(layout, zeroed) }
    }

    /// # Safety
    /// `layout` is what `layout_of` gives for `memory`, which is not used again.
    #[inline]
    pub unsafe fn free(&self, memory: NonNull<u8>, layout: Layout, fallback: &dyn GlobalAlloc) {
        // SAFETY: the layout leads to the tier that gave the block.
        unsafe { self.tiers(fallback).free(with_block_provenance(memory), layout) }
    }

    /// # Safety
    /// As for `free`, unless it fails. `new` is aligned to 16, and its size is not zero.
    #[inline]
    pub unsafe fn realloc(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
        fallback: &dyn GlobalAlloc,
    ) -> Option<NonNull<u8>> {
        // SAFETY: only a fallback block stays in its tier with another
        // alignment, and its header keeps the true one.
        unsafe { self.tiers(fallback).realloc(with_block_provenance(memory), old, new) }
    }

    /// Returns every free page to the OS.
    pub fn trim(&self) {
        self.tiers(&std::alloc::System).empty_quarantine();
        HEAP.trim(&self.0);
    }
}
