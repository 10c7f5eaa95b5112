//! Allocates, resizes and frees spans and pages in whichever shard will do.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::chunk_calls::one_chunk;
use super::deferred::Piece;
use super::extents::note_span;
use super::heap::Heap;
use super::pages::SPANS_IN_PAGES;
use super::region::{Page, Region, View};
use super::shard::{HintedGuard, hinted_ranks};
use super::spans::{PAGE, Span, Spans, ranks_for};
use crate::heap::route::{CHUNK_UNIT, LINE, SPAN_UNIT, Shape};
use crate::sys::os;

/// Longer spans would seldom find a hole in a page.
const MAX_UNITS_IN_A_PAGE: usize = 48;
pub(super) const CHUNK_UNITS_IN_A_SPAN_UNIT: usize = SPAN_UNIT / CHUNK_UNIT;

impl Heap {
    /// Allocates a span from dirty memory, or else in a hole of a page, or else from clean memory. `align` is in bytes,
    /// since a shape cannot express an alignment below 1 KiB.
    pub(super) fn alloc_span(&self, own_shard: usize, shape: Shape, align: usize) -> Option<Span> {
        let span = self
            .alloc_in_view(own_shard, shape, View::Dirty)
            .or_else(|| self.alloc_span_in_page(own_shard, shape, align))
            .or_else(|| {
                self.make_way_for(shape.units * SPAN_UNIT);
                self.alloc_clean(own_shard, shape)
            })?;
        // SAFETY: the span was just allocated with this many units.
        unsafe { note_span(span.memory, shape.units) };
        Some(span)
    }

    /// Fills the slots with adjacent spans, the lowest in the last slot. Returns false unless dirty memory has room for
    /// them all.
    pub(super) fn alloc_spans(
        &self,
        own_shard: usize,
        each: Shape,
        slots: &mut [MaybeUninit<NonNull<u8>>],
    ) -> bool {
        let shape = Shape { units: each.units * slots.len(), ..each };
        let Some(row) = self.alloc_in_view(own_shard, shape, View::Dirty) else { return false };
        for (index, slot) in slots.iter_mut().rev().enumerate() {
            // SAFETY: each span lies within `row`, which was just allocated.
            unsafe {
                note_span(*slot.write(row.memory.add(index * each.units * SPAN_UNIT)), each.units)
            };
        }
        true
    }

    /// Puts a span in a hole of a page. Without this, a few small survivors would keep whole pages
    /// from serving larger sizes.
    fn alloc_span_in_page(&self, own_shard: usize, span: Shape, align: usize) -> Option<Span> {
        if span.units > MAX_UNITS_IN_A_PAGE || span.align > 1 {
            return None;
        }
        let shape = Shape {
            units: span.units * CHUNK_UNITS_IN_A_SPAN_UNIT,
            // A span of a class's size may be cached when it is freed, and those classes promise an alignment of
            // `LINE`.
            align: align.max(LINE) / CHUNK_UNIT,
        };
        let memory = one_chunk(shape, SPANS_IN_PAGES, |batch| {
            _ = self.lock_near(own_shard, |shard| &shard.pages).1.fill(batch)
        })?;
        Some(Span { memory, clean_bytes: 0, zero_from: usize::MAX })
    }

    /// # Safety
    /// `memory` came from `alloc_span` with this many units, and is not used again.
    pub(super) unsafe fn free_span(&self, memory: NonNull<u8>, units: usize) {
        // SAFETY: the span is in use, and goes back to the page or region that it is in.
        unsafe {
            match Page::contains(memory) {
                true => self.free_chunk(memory, units * CHUNK_UNITS_IN_A_SPAN_UNIT),
                false => self.free_units(memory, units),
            };
        }
    }

    /// Spans that follow one another in a region are freed as one.
    ///
    /// # Safety
    /// As for `free_span`, for each.
    pub(super) unsafe fn free_spans(&self, spans: &[NonNull<u8>], units: usize) {
        // SAFETY: each span stays allocated until its row is freed. A row is adjacent spans of one region, so it can be
        // freed as one span of their total length.
        unsafe {
            let follows = |&first: &NonNull<u8>, &second: &NonNull<u8>| {
                first.addr().get() + units * SPAN_UNIT == second.addr().get()
                    && !Page::contains(first)
                    && !Page::contains(second)
            };
            spans.chunk_by(follows).for_each(|row| self.free_span(row[0], row.len() * units));
        }
    }

    /// Allocates from the regions of any shard. A thread that finds the locks held gets `None` and goes on to map a
    /// region of its own, and so stops meeting the others. After a `reserve` there should be no system call, so a
    /// thread that is not real-time waits instead. Threads also wait during a `fork`, and when too many frees are
    /// deferred.
    #[inline]
    pub(super) fn alloc_in_view(&self, own_shard: usize, shape: Shape, view: View) -> Option<Span> {
        let is_reserved = || self.residency.is_reserved() && !os::is_real_time();
        let waits = || self.is_freezing() || is_reserved() || self.has_deferred_too_much();
        self.alloc_from_any(own_shard, shape, view, waits)
    }

    /// Tries each shard whose hint says that `shape` may fit. When a lock stays held, `waits` says whether to block on
    /// it.
    #[inline]
    pub(super) fn alloc_from_any(
        &self,
        own_shard: usize,
        shape: Shape,
        view: View,
        waits: impl Fn() -> bool,
    ) -> Option<Span> {
        let ranks = ranks_for(shape);
        let mut stocked = self
            .shards_from(own_shard)
            .filter(|(_, shard)| hinted_ranks(shard.spans.hint.get(), view) & ranks != 0);
        stocked.find_map(|(index, shard)| {
            let may_wait = index == own_shard || self.residency.is_reserved();
            let spans = if may_wait { shard.spans.lock_soon() } else { shard.spans.try_lock() };
            let mut spans = spans.or_else(|| waits().then(|| shard.spans.lock()))?;
            let span = spans.alloc(shape, view)?;
            self.admit(spans, &span, shape.units);
            Some(span)
        })
    }

    /// Counts the clean part of a span that has just been allocated from `spans` as resident, and decides on huge pages
    /// for it.
    #[inline]
    fn admit(&self, mut spans: HintedGuard<'_, Spans>, span: &Span, units: usize) {
        if span.clean_bytes > 0 {
            let start = Region::unit_of(span.memory);
            // SAFETY: the span is in use within a region.
            let region = unsafe { Region::of(span.memory) };
            let untouched = &mut spans.state(region).untouched_from;
            let fresh = (start + units).saturating_sub(start.max(*untouched));
            *untouched = (start + units).max(*untouched);
            self.gain(span.clean_bytes, span.clean_bytes.saturating_sub(fresh * SPAN_UNIT));
            let huge =
                spans.enter_frames(region, start..start + units, || self.allows_huge_pages());
            drop(spans);
            if let Some(unit) = huge {
                // SAFETY: these units are in the span, which nobody uses yet.
                unsafe { self.touch_huge_frames(region, unit..start + units) };
            }
        }
    }

    #[cold]
    pub(super) fn alloc_clean(&self, own_shard: usize, shape: Shape) -> Option<Span> {
        self.alloc_in_view(own_shard, shape, View::Free)
            .or_else(|| self.alloc_from_new_region(own_shard, shape))
            .or_else(|| self.alloc_from_any(own_shard, shape, View::Free, || true))
    }

    pub(super) fn alloc_from_new_region(&self, own_shard: usize, shape: Shape) -> Option<Span> {
        let region = Region::map()?;
        // SAFETY: the region has just been mapped, and no other thread knows of it.
        let is_huge = shape == PAGE && unsafe { self.enter_first_frame(own_shard, region) };
        let (index, mut spans) = self.lock_near(own_shard, |shard| &shard.spans);
        self.note_used(index);
        // SAFETY: the region has just been mapped, and `spans` belongs to the shard `index`.
        let span = unsafe { spans.add(index, region, shape, is_huge) };
        self.admit(spans, &span, shape.units);
        Some(span)
    }

    /// Returns units to their region. Returns false if the lock was held, so that the free was deferred.
    ///
    /// # Safety
    /// These units from `memory` on were allocated from a region of this heap, and are not used again.
    pub(super) unsafe fn free_units(&self, memory: NonNull<u8>, units: usize) -> bool {
        let start = Region::unit_of(memory);
        // SAFETY: the units keep their region mapped, and go back to its shard.
        unsafe {
            let region = Region::of(memory);
            let Some(mut spans) = self.lock_to_free(&self.shard(region.owner()).spans) else {
                self.defer(memory, Piece::OfRegion { units: units as u32 });
                return false;
            };
            spans.free(region, start..start + units, self.residency.window());
        }
        true
    }

    /// Changes a span's length without moving it, if what follows is free.
    ///
    /// # Safety
    /// `memory` is a span of this heap with `old` units. On success it has `new`.
    pub(super) unsafe fn resize_span(&self, memory: NonNull<u8>, old: usize, new: usize) -> bool {
        // SAFETY: the span is in use within a region.
        let (region, is_in_page) = unsafe { (Region::of(memory), Page::contains(memory)) };
        let start = Region::unit_of(memory);
        if is_in_page {
            return false;
        } else if new < old {
            // SAFETY: this is the end of the span, which the caller no longer has.
            unsafe { self.free_units(region.address(start + new), old - new) };
        } else if new > old {
            let Some(mut spans) = self.shard(region.owner()).spans.lock_soon() else {
                return false;
            };
            let Some(added) = spans.alloc_at(region, start + old..start + new) else {
                return false;
            };
            self.admit(spans, &added, new - old);
        }
        // SAFETY: the span is the caller's, and now has `new` units.
        unsafe { note_span(memory, new) };
        true
    }
}
