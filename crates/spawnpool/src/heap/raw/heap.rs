//! All the shards, and where a thread looks when its own has nothing.
//!
//! Memory that is resident anywhere is used before any more is touched, so what one thread frees
//! serves the others.
//!
//! No call waits for a lock for more than a moment, as long as it has another way: an allocation goes
//! to the next shard, and a free is deferred.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::cache::Cache;
use super::deferred::Piece;
use super::extents::note_span;
use super::large::Large;
use super::pages::{Batch, SHARED, SPANS_IN_PAGES};
use super::region::{Page, Region, View};
use super::residency::Residency;
use super::shard::{Guard, Hinted, HintedMutex, SHARDS, Shard, hinted_ranks};
use super::spans::{PAGE, Span, Spans, ranks_for};
use crate::heap::route::{CHUNK_UNIT, Class, LINE, PAGE_BYTES, SPAN_UNIT, Shape};
use crate::heap::totals::{Tally, Totals};
use crate::stats::Stats;
use crate::sys::os;
use crate::sys::sync::{AtomicBlock, ThreadRecords};

/// Another shard's part-used pages are worth sharing cache lines for, if it has this many.
const WORTH_BORROWING: usize = 16;
/// Huge pages add up to 2 MiB to a heap, so a small one goes without.
const HUGE_PAGES_FROM: usize = 3 << 20;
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
    refuses_huge_pages: AtomicBool,
    /// Every cache that has ever been open.
    pub(super) caches: ThreadRecords<Cache>,
    /// The first of the deferred frees.
    pub(super) deferred: AtomicBlock,
    pub(super) large: Large,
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
            caches: ThreadRecords::empty(),
            deferred: AtomicBlock::new(),
            large: Large::new(),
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

    pub(super) fn allows_huge_pages(&self) -> bool {
        !self.refuses_huge_pages.load(Relaxed) && self.reserved_bytes() >= HUGE_PAGES_FROM
    }

    /// Locks a part of the thread's own shard, or else that of the next one that is not busy.
    #[inline]
    fn lock_near<T: Hinted>(
        &self,
        home: usize,
        part: fn(&Shard) -> &HintedMutex<T>,
    ) -> (usize, Guard<'_, T>) {
        match part(self.shard(home)).lock_soon() {
            Some(guard) => (home, guard),
            None => self.lock_another(home, part),
        }
    }

    #[cold]
    fn lock_another<T: Hinted>(
        &self,
        home: usize,
        part: fn(&Shard) -> &HintedMutex<T>,
    ) -> (usize, Guard<'_, T>) {
        let mut others = (1..SHARDS).map(|step| (home + step) % SHARDS);
        let found = others.find_map(|index| Some((index, part(self.shard(index)).try_lock()?)));
        // All are busy only during a `fork`.
        let (index, guard) = found.unwrap_or_else(|| (home, part(self.shard(home)).lock()));
        self.used_shards.fetch_max(index + 1, Relaxed);
        (index, guard)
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
        self.lock_near(home, |shard| &shard.pages).1.fill(batch);
        if batch.is_empty() {
            self.alloc_chunks_elsewhere(home, batch);
        }
    }

    #[cold]
    fn alloc_chunks_elsewhere(&self, home: usize, batch: &mut Batch<'_>) {
        batch.is_last_resort = true;
        let mut span = self.alloc_in_view(home, PAGE, View::Dirty);
        if span.is_none() && self.catch_up() {
            span = self.alloc_in_view(home, PAGE, View::Dirty);
        }
        if span.is_none() {
            let is_rich = |(_, shard): &(usize, &Shard)| shard.pages.hint.get() >= WORTH_BORROWING;
            for (_, shard) in self.shards_from(home).skip(1).filter(is_rich) {
                if let Some(mut pages) = shard.pages.lock_soon() {
                    pages.fill(batch);
                }
                if !batch.is_empty() {
                    return;
                }
            }
            self.make_way_for(PAGE_BYTES);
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
            let (page, (index, mut pages)) =
                (Page::of(memory), self.lock_near(home, |shard| &shard.pages));
            page.reset(index);
            pages.fill_from_new(page, batch);
        }
    }

    pub(super) fn alloc_chunk(&self, home: usize, shape: Shape) -> Option<NonNull<u8>> {
        one_chunk(shape, SHARED, |batch| self.alloc_chunks(home, batch))
    }

    /// Also says how many of its first bytes may not be zero.
    pub(super) fn alloc_of_class(&self, home: usize, class: Class) -> Option<(NonNull<u8>, usize)> {
        match class.is_span() {
            true => {
                self.alloc_span(home, class.shape(), LINE).map(|span| (span.memory, span.zero_from))
            }
            false => Some((self.alloc_chunk(home, class.shape())?, usize::MAX)),
        }
    }

    /// # Safety
    /// Each block is of this heap and class, and is not used again.
    #[inline]
    pub(super) unsafe fn free_of_class(&self, blocks: &mut [NonNull<u8>], class: Class) {
        let units = class.shape().units;
        // SAFETY: the class gives their tier and units.
        unsafe {
            match class.is_span() {
                true => blocks.iter().for_each(|&span| self.free_span(span, units)),
                false => _ = self.free_chunks(blocks, units),
            }
        }
    }

    /// Returns false if any had to be deferred.
    ///
    /// # Safety
    /// Each chunk came from this heap with this many units, and is not used again.
    #[inline]
    pub(super) unsafe fn free_chunks(&self, mut chunks: &mut [NonNull<u8>], units: usize) -> bool {
        while let Some(&first) = chunks.first() {
            // SAFETY: a page that is retired is empty and has left its shard.
            let foreign = unsafe {
                let Some(mut pages) = self.shard(Page::of(first).owner()).pages.lock_soon() else {
                    chunks
                        .iter()
                        .for_each(|&chunk| self.defer(chunk, Piece::Chunk { units: units as u32 }));
                    return false;
                };
                let retire = |page: Page| {
                    page.dissolve();
                    self.free_units(page.start(), PAGE.units);
                };
                pages.free(chunks, units, retire)
            };
            chunks = chunks.get_mut(..foreign).unwrap_or_default();
        }
        true
    }

    /// `align` is in bytes, which is finer than the shape can say.
    pub(super) fn alloc_span(&self, home: usize, shape: Shape, align: usize) -> Option<Span> {
        let span = self
            .alloc_in_view(home, shape, View::Dirty)
            .or_else(|| self.catch_up().then(|| self.alloc_in_view(home, shape, View::Dirty))?)
            .or_else(|| self.alloc_span_in_page(home, shape, align))
            .or_else(|| {
                self.make_way_for(shape.units * SPAN_UNIT);
                self.alloc_clean(home, shape)
            })?;
        // SAFETY: it was just allocated.
        unsafe { note_span(span.memory, shape.units) };
        Some(span)
    }

    /// Puts a span in a hole of a page. Without this, a few small survivors would keep whole pages
    /// from serving larger sizes.
    fn alloc_span_in_page(&self, home: usize, span: Shape, align: usize) -> Option<Span> {
        if span.units > MAX_UNITS_IN_A_PAGE || span.align > 1 {
            return None;
        }
        let shape = Shape {
            units: span.units * CHUNK_UNITS_IN_A_SPAN_UNIT,
            // Any span of a class's size may come to serve that class.
            align: align.max(LINE) / CHUNK_UNIT,
        };
        let memory = one_chunk(shape, SPANS_IN_PAGES, |batch| {
            _ = self.lock_near(home, |shard| &shard.pages).1.fill(batch)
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
            };
        }
    }

    /// A thread that finds the locks busy goes on to get a region of its own, and so stops meeting the
    /// others. After a `reserve` there should be no system call, so an ordinary thread waits instead.
    #[inline]
    fn alloc_in_view(&self, home: usize, shape: Shape, view: View) -> Option<Span> {
        let waits = || self.residency.is_reserved() && !os::is_real_time();
        self.alloc_from_any(home, shape, view, waits)
    }

    /// `waits` is asked when a lock stays busy.
    #[inline]
    pub(super) fn alloc_from_any(
        &self,
        home: usize,
        shape: Shape,
        view: View,
        waits: impl Fn() -> bool,
    ) -> Option<Span> {
        let ranks = ranks_for(shape);
        let mut stocked = self
            .shards_from(home)
            .filter(|(_, shard)| hinted_ranks(shard.spans.hint.get(), view) & ranks != 0);
        stocked.find_map(|(index, shard)| {
            let is_patient = index == home || self.residency.is_reserved();
            let spans = if is_patient { shard.spans.lock_soon() } else { shard.spans.try_lock() };
            let mut spans = spans.or_else(|| waits().then(|| shard.spans.lock()))?;
            let span = spans.alloc(shape, view)?;
            self.admit(&mut spans, &span, shape.units);
            Some(span)
        })
    }

    /// Accounts for the clean part of a span that has just been allocated from `spans`.
    #[inline]
    fn admit(&self, spans: &mut Spans, span: &Span, units: usize) {
        if span.clean_bytes > 0 {
            self.gain(span.clean_bytes);
            let start = Region::unit_of(span.memory);
            // SAFETY: the span is in use within a region.
            let region = unsafe { Region::of(span.memory) };
            spans.enter_frames(region, start..start + units, self.allows_huge_pages());
        }
    }

    #[cold]
    fn alloc_clean(&self, home: usize, shape: Shape) -> Option<Span> {
        self.alloc_in_view(home, shape, View::Free)
            .or_else(|| self.alloc_from_new_region(home, shape))
            .or_else(|| self.alloc_from_any(home, shape, View::Free, || true))
    }

    pub(super) fn alloc_from_new_region(&self, home: usize, shape: Shape) -> Option<Span> {
        let region = Region::map()?;
        let (index, mut spans) = self.lock_near(home, |shard| &shard.spans);
        self.used_shards.fetch_max(index + 1, Relaxed);
        // SAFETY: it has just been mapped, and these are that shard's regions.
        let span = unsafe { spans.add(index, region, shape, self.allows_huge_pages()) };
        self.admit(&mut spans, &span, shape.units);
        Some(span)
    }

    /// Returns false if it had to be deferred.
    ///
    /// # Safety
    /// These units from `memory` on were allocated from a region of this heap, and are not used again.
    pub(super) unsafe fn free_units(&self, memory: NonNull<u8>, units: usize) -> bool {
        let start = Region::unit_of(memory);
        // SAFETY: the units keep their region mapped, and go back to its shard.
        unsafe {
            let region = Region::of(memory);
            let Some(mut spans) = self.shard(region.owner()).spans.lock_soon() else {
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
            self.admit(&mut spans, &added, new - old);
        }
        // SAFETY: it is the caller's, and has this length now.
        unsafe { note_span(memory, new) };
        true
    }

    pub(super) fn stats(&self) -> Stats {
        let pending = || self.caches.iter().fold(Tally::ZERO, |sum, cache| sum + cache.pending());
        let (Tally { allocs, frees, live_bytes }, peak_bytes) = self.totals.read(pending);
        Stats {
            allocs,
            frees,
            refused: self.refused.load(Relaxed) as u64,
            overflows: 0,
            live_bytes: live_bytes.cast_unsigned(),
            peak_bytes,
            reserved_bytes: self.reserved_bytes(),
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
        self.residency.schedule.set_frozen(is_frozen);
        self.large.state.set_frozen(is_frozen);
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
