//! Serves any layout from the tier that `Route` chooses.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::cache::Cache;
use super::extents::note_span;
use super::heap::Heap;
use crate::checks::{self, heap::BareHeap};
use crate::heap::route::{CHUNK_UNIT, Route, SPAN_UNIT};

/// One thread's way to all the tiers. The cache belongs to the heap.
#[derive(Clone, Copy)]
pub(super) struct Tiers<'a> {
    pub(super) heap: &'a Heap,
    pub(super) cache: &'a Cache,
    pub(super) fallback: &'a dyn GlobalAlloc,
}

impl Tiers<'_> {
    /// If an attempt fails, returns all free memory to the OS and tries once more: what one tier
    /// holds idle may be what another needs.
    #[inline]
    fn persist<R>(self, mut attempt: impl FnMut() -> Option<R>) -> Option<R> {
        for is_last in [false, true] {
            match attempt() {
                None if is_last => _ = self.heap.refused.fetch_add(1, Relaxed),
                None => {
                    self.empty_quarantine();
                    self.heap.purge_all(self.cache);
                }
                success => return success,
            }
        }
        None
    }

    /// Also says how many of its first bytes may not be zero.
    ///
    /// # Safety
    /// The size is not zero.
    #[inline]
    unsafe fn try_alloc(self, layout: Layout, zeroed: bool) -> Option<(NonNull<u8>, usize)> {
        let Self { heap, cache, fallback } = self;
        let (memory, bytes, dirty_bytes) = match Route::of(layout) {
            Route::Cached(class) => {
                return Some((
                    cache.pop(class).or_else(|| cache.refill_and_pop(heap, class))?,
                    usize::MAX,
                ));
            }
            Route::Uncached(shape) => {
                (heap.alloc_chunk(cache.home(), shape)?, shape.units * CHUNK_UNIT, usize::MAX)
            }
            Route::Span(shape) => {
                let span = heap.alloc_span(cache.home(), shape, layout.align())?;
                // SAFETY: it was just allocated. A span in a page has its end marked instead.
                unsafe { note_span(span.memory, shape.units) };
                (span.memory, shape.units * SPAN_UNIT, span.zero_from)
            }
            Route::Fallback => {
                heap.make_way_for(layout.size());
                // SAFETY: the size is not zero.
                let memory = NonNull::new(unsafe {
                    if zeroed { fallback.alloc_zeroed(layout) } else { fallback.alloc(layout) }
                })?;
                memory.expose_provenance();
                heap.count_fallback(0, layout.size());
                (memory, layout.size(), 0)
            }
        };
        cache.count(heap, 1, 0, bytes.cast_signed());
        Some((memory, dirty_bytes))
    }

    /// On failure the old memory is untouched.
    ///
    /// # Safety
    /// As for `free`, unless it fails. `new` has the same alignment, and a size that is not zero.
    pub(super) unsafe fn realloc(
        self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the new memory is apart from the old.
        unsafe {
            self.resize(memory, old, new).or_else(|| {
                let moved = self.alloc(new, false)?;
                moved.copy_from_nonoverlapping(memory, old.size().min(new.size()));
                self.free(memory, old);
                Some(moved)
            })
        }
    }

    // These three put the checks in front of `BareHeap`'s calls, and have the same contracts.

    #[inline(always)]
    pub(super) unsafe fn alloc(self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        // SAFETY: the two contracts are the same.
        unsafe { checks::heap::alloc(self, layout, zeroed) }
    }

    #[inline(always)]
    pub(super) unsafe fn free(self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the two contracts are the same.
        unsafe { checks::heap::free(self, memory, layout) }
    }

    #[inline(always)]
    pub(super) unsafe fn resize(
        self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the two contracts are the same.
        unsafe { checks::heap::resize(self, memory, old, new) }
    }

    pub(super) fn empty_quarantine(self) {
        // SAFETY: with checks on there is one heap, since the tests that make others are left out.
        unsafe { checks::heap::empty_quarantine(self) };
    }
}

// SAFETY: each tier gives memory of the layout that nobody else has, and a layout leads to one tier.
unsafe impl BareHeap for Tiers<'_> {
    #[inline]
    unsafe fn alloc_bare(self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        // SAFETY: the size is not zero.
        let (memory, dirty_bytes) = self.persist(|| unsafe { self.try_alloc(layout, zeroed) })?;
        if zeroed {
            // SAFETY: the memory is fresh, and at least this large.
            unsafe { memory.write_bytes(0, dirty_bytes.min(layout.size())) };
        }
        Some(memory)
    }

    #[inline]
    unsafe fn free_bare(self, memory: NonNull<u8>, layout: Layout) {
        let Self { heap, cache, fallback } = self;
        // SAFETY: the layout leads to the tier that gave the memory.
        let bytes = unsafe {
            match Route::of(layout) {
                Route::Cached(class) if cache.push(class, memory) => return,
                Route::Cached(class) => return cache.flush_and_push(heap, class, memory),
                Route::Uncached(shape) => {
                    heap.free_chunks(&mut [memory], shape.units);
                    shape.units * CHUNK_UNIT
                }
                Route::Span(shape) => {
                    heap.free_span(memory, shape.units);
                    shape.units * SPAN_UNIT
                }
                Route::Fallback => {
                    fallback.dealloc(memory.as_ptr(), layout);
                    heap.count_fallback(layout.size(), 0);
                    layout.size()
                }
            }
        };
        cache.count(heap, 0, 1, -bytes.cast_signed());
    }

    /// Resizes in place, or has the fallback resize its own.
    unsafe fn resize_bare(
        self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        let Self { heap, cache, fallback } = self;
        match (Route::of(old), Route::of(new)) {
            (Route::Fallback, Route::Fallback) => {
                heap.make_way_for(new.size().saturating_sub(old.size()));
                // SAFETY: this fallback gave the block, with the old layout.
                let attempt = || unsafe { fallback.realloc(memory.as_ptr(), old, new.size()) };
                let moved = NonNull::new(attempt())?;
                moved.expose_provenance();
                heap.count_fallback(old.size(), new.size());
                cache.count(heap, 0, 0, new.size().cast_signed() - old.size().cast_signed());
                Some(moved)
            }
            (from, to) if from == to => Some(memory),
            (Route::Span(from), Route::Span(to))
                // SAFETY: the old layout leads to a span of this many units.
                if unsafe { heap.resize_span(memory, from.units, to.units) } =>
            {
                // SAFETY: it is the caller's, and has this length now.
                unsafe { note_span(memory, to.units) };
                cache.count(
                    heap,
                    0,
                    0,
                    (to.units.cast_signed() - from.units.cast_signed()) * SPAN_UNIT.cast_signed(),
                );
                Some(memory)
            }
            _ => None,
        }
    }

    fn counted_bytes(layout: Layout) -> usize {
        Route::of(layout).bytes().unwrap_or(layout.size())
    }

    fn correct_live_bytes(self, change: isize) {
        self.cache.count(self.heap, 0, 0, change);
    }

    fn count_refusal(self) {
        self.heap.refused.fetch_add(1, Relaxed);
    }

    fn shard(self) -> usize {
        self.cache.home()
    }
}
