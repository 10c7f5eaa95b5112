//! All the shards, and where a thread looks when its own has nothing.
//!
//! Memory that is resident anywhere is used before any more is touched, so what one thread frees
//! serves the others.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::pages::{Batch, SHARED, SPANS_IN_PAGES};
use super::region::{Page, REGION_BYTES, Region, View};
use super::residency::Residency;
use super::shard::{SHARDS, Shard, hinted_ranks};
use super::spans::{PAGE, Span, ranks_for};
use crate::heap::route::{CHUNK_UNIT, SPAN_UNIT, Shape};
use crate::heap::totals::{Tally, Totals};
use crate::stats::Stats;
use crate::sys::os;

/// Another shard's part-used pages are worth sharing cache lines for, if it has this many.
const WORTH_BORROWING: usize = 16;
/// Huge pages add up to 2 MiB to a heap, so a small one goes without.
const HUGE_PAGES_FROM: usize = 12 << 20;
/// Longer spans would seldom find a hole in a page.
const MAX_UNITS_IN_A_PAGE: usize = 48;
pub(super) const CHUNK_UNITS_IN_A_SPAN_UNIT: usize = SPAN_UNIT / CHUNK_UNIT;

pub(in crate::heap) struct Heap {
    shards: [Shard; SHARDS],
    /// No shard from this one on has ever been used.
    used_shards: AtomicUsize,
    pub(super) totals: Totals,
    pub(super) residency: Residency,
    pub(super) refused: AtomicUsize,
    pub(super) refuses_huge_pages: AtomicBool,
}

impl Heap {
    pub(super) const fn new() -> Self {
        Self {
            shards: [const { Shard::new() }; SHARDS],
            used_shards: AtomicUsize::new(0),
            totals: Totals::new(),
            residency: Residency::new(),
            refused: AtomicUsize::new(0),
            refuses_huge_pages: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn shard(&self, index: usize) -> &Shard {
        &self.shards[index % SHARDS]
    }

    /// The shards in use, from `first` round to the one before it.
    pub(super) fn shards_from(&self, first: usize) -> impl Iterator<Item = (usize, &Shard)> {
        (first..self.used_shards.load(Relaxed))
            .chain(0..first)
            .map(|index| (index, self.shard(index)))
    }

    pub(in crate::heap) fn allow_huge_pages(&self, are_allowed: bool) {
        self.refuses_huge_pages.store(!are_allowed, Relaxed);
    }

    /// Gives a new thread the first of the least busy shards, so that it inherits what an ended
    /// thread left there.
    pub(super) fn join(&self) -> usize {
        let unused = |&index: &usize| {
            self.shard(index).threads.compare_exchange(0, 1, Relaxed, Relaxed).is_ok()
        };
        let index = (0..SHARDS).find(unused).unwrap_or_else(|| {
            let index = (0..SHARDS)
                .min_by_key(|&index| self.shard(index).threads.load(Relaxed))
                .unwrap_or(0);
            self.shard(index).threads.fetch_add(1, Relaxed);
            index
        });
        self.used_shards.fetch_max(index + 1, Relaxed);
        index
    }

    pub(super) fn leave(&self, home: usize) {
        self.shard(home).threads.fetch_sub(1, Relaxed);
    }

    /// Fills at least one slot of the batch, unless memory has run out.
    #[inline]
    pub(super) fn alloc_chunks(&self, home: usize, batch: &mut Batch<'_>) {
        self.shard(home).pages.lock().fill(batch);
        if batch.is_empty() {
            self.alloc_chunks_elsewhere(home, batch);
        }
    }

    #[cold]
    fn alloc_chunks_elsewhere(&self, home: usize, batch: &mut Batch<'_>) {
        batch.is_last_resort = true;
        let mut span = self.alloc_in_view(home, PAGE, View::Dirty);
        if span.is_none() {
            let is_rich = |(_, shard): &(usize, &Shard)| shard.pages.hint.get() >= WORTH_BORROWING;
            for (_, shard) in self.shards_from(home).skip(1).filter(is_rich) {
                shard.pages.lock().fill(batch);
                if !batch.is_empty() {
                    return;
                }
            }
            span = self.alloc_clean(home, PAGE);
        }
        let Some(Span { memory, .. }) = span else {
            // Before giving up, look at every page that might do, whichever class it waits for.
            for (_, shard) in self.shards_from(home) {
                let mut pages = shard.pages.lock();
                for cursor in core::iter::once(batch.cursor).chain(0..=SHARED) {
                    batch.cursor = cursor;
                    while batch.is_empty() && pages.fill(batch) {}
                }
            }
            return;
        };
        // SAFETY: it is a whole page that is ours alone, and it goes to the shard that it is reset for.
        unsafe {
            let page = Page::of(memory);
            page.reset(home);
            self.shard(home).pages.lock().fill_from_new(page, batch);
        }
    }

    pub(super) fn alloc_chunk(&self, home: usize, shape: Shape) -> Option<NonNull<u8>> {
        one_chunk(shape, SHARED, |batch| self.alloc_chunks(home, batch))
    }

    /// # Safety
    /// Each chunk came from this heap with this many units, and is not used again.
    #[inline]
    pub(super) unsafe fn free_chunks(&self, mut chunks: &mut [NonNull<u8>], units: usize) {
        while let Some(&first) = chunks.first() {
            // SAFETY: a page that is retired is empty and has left its shard.
            let foreign = unsafe {
                let retire = |page: Page| {
                    page.dissolve();
                    self.free_units(page.start(), PAGE.units);
                };
                self.shard(Page::of(first).owner()).pages.lock().free(chunks, units, retire)
            };
            chunks = chunks.get_mut(..foreign).unwrap_or_default();
        }
    }

    /// `align` is in bytes, which is finer than the shape can say.
    pub(super) fn alloc_span(&self, home: usize, shape: Shape, align: usize) -> Option<Span> {
        self.alloc_in_view(home, shape, View::Dirty)
            .or_else(|| self.alloc_span_in_page(home, shape, align))
            .or_else(|| {
                self.make_way_for(shape.units * SPAN_UNIT);
                self.alloc_clean(home, shape)
            })
    }

    /// Puts a span in a hole of a page. Without this, a few small survivors would keep whole pages
    /// from serving larger sizes.
    fn alloc_span_in_page(&self, home: usize, span: Shape, align: usize) -> Option<Span> {
        if span.units > MAX_UNITS_IN_A_PAGE || span.align > 1 {
            return None;
        }
        let shape = Shape {
            units: span.units * CHUNK_UNITS_IN_A_SPAN_UNIT,
            align: align.div_ceil(CHUNK_UNIT),
        };
        let memory = one_chunk(shape, SPANS_IN_PAGES, |batch| {
            _ = self.shard(home).pages.lock().fill(batch)
        })?;
        Some(Span { memory, clean_bytes: 0, zero_from: usize::MAX })
    }

    /// # Safety
    /// `memory` came from `alloc_span` with this many units, and is not used again.
    pub(super) unsafe fn free_span(&self, memory: NonNull<u8>, units: usize) {
        // SAFETY: the span is in use, and goes back to the page or region that it is in.
        unsafe {
            match Page::contains(memory) {
                true => self.free_chunks(&mut [memory], units * CHUNK_UNITS_IN_A_SPAN_UNIT),
                false => self.free_units(memory, units),
            }
        }
    }

    /// A thread that finds the others' locks busy goes on to get a region of its own, and so stops
    /// meeting them. After a `reserve` it waits instead, since there must be no system call.
    fn alloc_in_view(&self, home: usize, shape: Shape, view: View) -> Option<Span> {
        self.alloc_from_any(home, shape, view, self.residency.is_reserved())
    }

    pub(super) fn alloc_from_any(
        &self,
        home: usize,
        shape: Shape,
        view: View,
        waits: bool,
    ) -> Option<Span> {
        let ranks = ranks_for(shape);
        let mut stocked = self
            .shards_from(home)
            .filter(|(_, shard)| hinted_ranks(shard.spans.hint.get(), view) & ranks != 0);
        let span = stocked.find_map(|(index, shard)| {
            let mut spans =
                if waits || index == home { shard.spans.lock() } else { shard.spans.try_lock()? };
            spans.alloc(shape, view)
        })?;
        self.residency.gain(span.clean_bytes);
        Some(span)
    }

    #[cold]
    fn alloc_clean(&self, home: usize, shape: Shape) -> Option<Span> {
        self.alloc_in_view(home, shape, View::Free)
            .or_else(|| self.alloc_from_new_region(home, shape))
            .or_else(|| self.alloc_from_any(home, shape, View::Free, true))
    }

    pub(super) fn alloc_from_new_region(&self, home: usize, shape: Shape) -> Option<Span> {
        let region = Region::map(home)?;
        self.used_shards.fetch_max(home + 1, Relaxed);
        let has_huge_pages =
            self.residency.bytes() >= HUGE_PAGES_FROM && !self.refuses_huge_pages.load(Relaxed);
        os::prefer_huge_pages(region.address(0), REGION_BYTES, has_huge_pages);
        // SAFETY: it was mapped for this shard above.
        let span = unsafe { self.shard(home).spans.lock().add(region, has_huge_pages, shape) };
        self.residency.gain(span.clean_bytes);
        Some(span)
    }

    /// # Safety
    /// These units from `memory` on were allocated from a region of this heap, and are not used again.
    pub(super) unsafe fn free_units(&self, memory: NonNull<u8>, units: usize) {
        let start = Region::unit_of(memory);
        // SAFETY: the units keep their region mapped, and go back to its shard.
        unsafe {
            let region = Region::of(memory);
            self.shard(region.owner()).spans.lock().free(region, start..start + units);
        }
    }

    /// Changes a span's length without moving it, if what follows is free.
    ///
    /// # Safety
    /// `memory` is a span of this heap with `old` units. On success it has `new`, which differs.
    pub(super) unsafe fn resize_span(&self, memory: NonNull<u8>, old: usize, new: usize) -> bool {
        // SAFETY: the span is in use within a region.
        let (region, is_in_page) = unsafe { (Region::of(memory), Page::contains(memory)) };
        let start = Region::unit_of(memory);
        if is_in_page {
            return false;
        } else if new < old {
            // SAFETY: this is the end of the span, which the caller no longer has.
            unsafe { self.free_units(region.address(start + new), old - new) };
            return true;
        }
        let span =
            self.shard(region.owner()).spans.lock().alloc_at(region, start + old..start + new);
        span.map(|span| self.residency.gain(span.clean_bytes)).is_some()
    }

    pub(in crate::heap) fn stats(&self) -> Stats {
        let (Tally { allocs, frees, live_bytes }, peak_bytes) = self.totals.read();
        let (refused, reserved_bytes) =
            (self.refused.load(Relaxed) as u64, self.residency.with_fallback());
        Stats {
            allocs,
            frees,
            refused,
            overflows: 0,
            live_bytes: live_bytes.cast_unsigned(),
            peak_bytes,
            reserved_bytes,
        }
    }

    pub(in crate::heap) fn lock_acquisitions(&self) -> u64 {
        self.shards
            .iter()
            .map(|shard| shard.pages.acquisitions.get() + shard.spans.acquisitions.get())
            .sum()
    }

    /// Takes every lock, in the order in which they may be taken, or releases them all.
    pub(super) fn set_frozen(&self, is_frozen: bool) {
        self.residency.lock.set_frozen(is_frozen);
        self.shards.iter().for_each(|shard| shard.pages.set_frozen(is_frozen));
        self.shards.iter().for_each(|shard| shard.spans.set_frozen(is_frozen));
    }
}

fn one_chunk(
    shape: Shape,
    cursor: usize,
    fill: impl FnOnce(&mut Batch<'_>),
) -> Option<NonNull<u8>> {
    let mut slots = [MaybeUninit::uninit()];
    let mut batch = Batch::new(&mut slots, shape, cursor);
    fill(&mut batch);
    // SAFETY: the one slot is filled if none is missing.
    (!batch.is_empty()).then(|| unsafe { slots[0].assume_init() })
}
