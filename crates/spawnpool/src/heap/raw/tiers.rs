//! Serves any layout from the tier that `Route` chooses.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::cache::{Cache, SlowPath};
use super::heap::Heap;
use super::large::MappedBlocks;
use crate::checks::{self, heap::BareHeap};
use crate::heap::global::Role;
use crate::heap::route::{CHUNK_UNIT, Route, SPAN_UNIT};
use crate::heap::totals::CallCounts;
use crate::stats::Stats;

/// Finds the calling thread's cache. The cache is looked up anew after each call to a fallback, since that is the
/// user's code, in which a fiber may change threads.
pub(super) trait Caches: Copy {
    fn cache(&self) -> &Cache;
}

impl Caches for &Cache {
    #[inline(always)]
    fn cache(&self) -> &Cache {
        self
    }
}

/// What one thread needs to reach all the tiers. The caches that `caches` finds must belong to `heap`.
#[derive(Clone, Copy)]
pub(super) struct Tiers<'a, C> {
    pub(super) heap: &'a Heap,
    pub(super) caches: C,
    pub(super) fallback: &'a dyn GlobalAlloc,
    pub(super) role: Role,
}

impl<C: Caches> Tiers<'_, C> {
    #[inline(always)]
    fn slow_path(&self) -> SlowPath<'_> {
        self.caches.cache().enter(self.heap)
    }

    /// Calls whatever serves the blocks outside regions, which are about to grow by `more`.
    fn outside<R>(self, more: usize, call: impl FnOnce(&dyn GlobalAlloc) -> R) -> R {
        let slow_path = self.slow_path();
        match self.role {
            Role::Unused => call(&MappedBlocks(self.heap)),
            #[cfg(feature = "__unsized")]
            Role::Own => call(self.fallback),
            Role::Foreign => {
                self.heap.make_way_for(more);
                drop(slow_path);
                call(self.fallback)
            }
        }
    }

    /// Counts a large block that is new or resized. At a peak this also reads every thread's counts, to make the peak
    /// exact: large blocks make the peaks that people look for, and are rare enough to afford that.
    fn count_growth_outside(self, counts: CallCounts) {
        self.slow_path().count(counts);
        if self.heap.totals.is_at_peak() {
            self.heap.stats();
        }
    }

    /// Gives all free memory back to the OS, and returns whether there was any.
    pub(super) fn trim(self) -> bool {
        self.empty_quarantine();
        self.caches.cache().enter_blocking(self.heap).trim()
    }

    pub(super) fn stats(self) -> Stats {
        self.empty_quarantine();
        self.slow_path().publish_all();
        self.heap.stats()
    }

    /// If an attempt fails, returns all free memory to the OS and tries once more: what one tier
    /// holds idle may be what another needs.
    #[inline]
    fn persist<R>(self, mut attempt: impl FnMut() -> Option<R>) -> Option<R> {
        for is_last in [false, true] {
            match attempt() {
                None if is_last => _ = self.heap.refused.fetch_add(1, Relaxed),
                None => {
                    self.empty_quarantine();
                    self.caches.cache().enter_blocking(self.heap).purge_all();
                }
                success => return success,
            }
        }
        None
    }

    /// Makes one attempt to allocate. Also returns how many of the block's first bytes may not be zero.
    ///
    /// # Safety
    /// The size is not zero.
    #[inline]
    unsafe fn try_alloc(self, layout: Layout, zeroed: bool) -> Option<(NonNull<u8>, usize)> {
        let heap = self.heap;
        let (slow_path, memory, bytes, dirty_bytes) = match Route::of(layout) {
            Route::Cached(class) => {
                let cached =
                    self.caches.cache().pop_or_swap(class).map(|chunk| (chunk, usize::MAX));
                return cached.or_else(|| self.slow_path().alloc(class));
            }
            Route::Uncached(shape) => {
                let slow_path = self.slow_path();
                let chunk = heap.alloc_chunk(slow_path.own_shard, shape)?;
                (slow_path, chunk, shape.units * CHUNK_UNIT, usize::MAX)
            }
            Route::Span(shape) => {
                let slow_path = self.slow_path();
                let span = heap.alloc_span(slow_path.own_shard, shape, layout.align())?;
                (slow_path, span.memory, shape.units * SPAN_UNIT, span.zero_from)
            }
            Route::Outside => {
                // SAFETY: the size is not zero.
                let memory = NonNull::new(self.outside(layout.size(), |outside| unsafe {
                    if zeroed { outside.alloc_zeroed(layout) } else { outside.alloc(layout) }
                }))?;
                memory.expose_provenance();
                heap.count_outside(0, layout.size());
                self.count_growth_outside(CallCounts::of_calls(1, 0, layout.size()));
                return Some((memory, 0));
            }
        };
        slow_path.count(CallCounts::of_calls(1, 0, bytes));
        Some((memory, dirty_bytes))
    }

    /// Resizes a block in place, or else moves it. On failure the old block is untouched.
    ///
    /// # Safety
    /// `memory` is a live block with the layout `old`, and is not used again unless the call fails. `new` has a size
    /// that is not zero, and the same alignment, except where `ThreadCache::realloc` shows that another is harmless.
    pub(super) unsafe fn realloc(
        self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: `memory` is the caller's block with the layout `old`. A new block does not overlap it, and the copy
        // fits both.
        unsafe {
            self.resize(memory, old, new).or_else(|| {
                let moved = self.alloc(new, false)?;
                moved.copy_from_nonoverlapping(memory, old.size().min(new.size()));
                self.free(memory, old);
                Some(moved)
            })
        }
    }

    // `alloc`, `free` and `resize` run the debug checks, if those are on, around the `BareHeap` calls below. Each has
    // the contract of its counterpart in `GlobalAlloc`.

    #[inline(always)]
    pub(super) unsafe fn alloc(self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        // SAFETY: the caller passes a layout whose size is not zero.
        unsafe { checks::heap::alloc(self, layout, zeroed) }
    }

    #[inline(always)]
    pub(super) unsafe fn free(self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller gives up a live block of this heap, and passes its layout.
        unsafe { checks::heap::free(self, memory, layout) }
    }

    #[inline(always)]
    pub(super) unsafe fn resize(
        self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the caller passes a live block of this heap with the layout `old`, and a `new` whose size is not
        // zero.
        unsafe { checks::heap::resize(self, memory, old, new) }
    }

    pub(super) fn empty_quarantine(self) {
        // SAFETY: every block in quarantine is of this heap: with checks on there is no other, since the tests that
        // make others are left out.
        unsafe { checks::heap::empty_quarantine(self) };
    }
}

// SAFETY: each tier gives memory of the layout that nobody else has, and a layout leads to one tier.
unsafe impl<C: Caches> BareHeap for Tiers<'_, C> {
    #[inline]
    unsafe fn alloc_bare(self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        // SAFETY: the size is not zero.
        let (memory, dirty_bytes) = self.persist(|| unsafe { self.try_alloc(layout, zeroed) })?;
        if zeroed {
            // SAFETY: the block was just allocated, and has at least `layout.size()` bytes.
            unsafe { memory.write_bytes(0, dirty_bytes.min(layout.size())) };
        }
        Some(memory)
    }

    #[inline]
    unsafe fn free_bare(self, memory: NonNull<u8>, layout: Layout) {
        let heap = self.heap;
        // SAFETY: the layout leads to the tier that gave the memory.
        let (slow_path, bytes) = unsafe {
            match Route::of(layout) {
                Route::Cached(class) => {
                    let cache = self.caches.cache();
                    if cache.is_full_for_later(class) || !cache.push(class, memory) {
                        cache.enter(heap).free(class, memory);
                    }
                    return;
                }
                Route::Uncached(shape) => {
                    let slow_path = self.slow_path();
                    heap.free_chunk(memory, shape.units);
                    (slow_path, shape.units * CHUNK_UNIT)
                }
                Route::Span(shape) => {
                    let slow_path = self.slow_path();
                    heap.free_span(memory, shape.units);
                    (slow_path, shape.units * SPAN_UNIT)
                }
                Route::Outside => {
                    heap.count_outside(layout.size(), 0);
                    self.outside(0, |outside| outside.dealloc(memory.as_ptr(), layout));
                    (self.slow_path(), layout.size())
                }
            }
        };
        slow_path.count(CallCounts::of_calls(0, 1, bytes));
    }

    /// Resizes a block in place. A block outside the regions is resized by the allocator that gave it, which may move
    /// it.
    unsafe fn resize_bare(
        self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        match (Route::of(old), Route::of(new)) {
            (Route::Outside, Route::Outside) => {
                let more = new.size().saturating_sub(old.size());
                let attempt = || {
                    // SAFETY: this fallback gave the block, with the old layout.
                    NonNull::new(self.outside(more, |outside| unsafe {
                        outside.realloc(memory.as_ptr(), old, new.size())
                    }))
                };
                // Our own dirty memory may be in the way, and a copy would need space for both sizes.
                let moved = attempt().or_else(|| {
                    let is_own = !matches!(self.role, Role::Foreign);
                    (is_own && self.caches.cache().enter_blocking(self.heap).purge_all())
                        .then(attempt)?
                })?;
                moved.expose_provenance();
                self.heap.count_outside(old.size(), new.size());
                self.count_growth_outside(CallCounts::of_resize(old.size(), new.size()));
                Some(moved)
            }
            (from, to) if from == to => Some(memory),
            (from, to) => {
                let (from, to, slow_path) =
                    (from.span()?.units, to.span()?.units, self.slow_path());
                // SAFETY: the old layout leads to a span of this many units.
                unsafe { self.heap.resize_span(memory, from, to) }.then(|| {
                    slow_path.count(CallCounts::of_resize(from * SPAN_UNIT, to * SPAN_UNIT));
                    memory
                })
            }
        }
    }

    fn counted_bytes(layout: Layout) -> usize {
        Route::of(layout).bytes().unwrap_or(layout.size())
    }

    fn correct_live_bytes(self, change: isize) {
        self.slow_path().count(CallCounts { live_bytes: change, ..CallCounts::ZERO });
    }

    fn count_refusal(self) {
        self.heap.refused.fetch_add(1, Relaxed);
    }

    fn shard(self) -> usize {
        self.slow_path().own_shard
    }
}
