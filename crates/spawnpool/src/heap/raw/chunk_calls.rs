//! Allocates and frees chunks in whichever shard will do.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::deferred::Piece;
use super::heap::Heap;
use super::pages::{Batch, SHARED};
use super::region::{Page, View};
use super::shard::Shard;
use super::spans::{PAGE, Span};
use crate::heap::density::FRAME_BYTES;
use crate::heap::route::{HeapClass, LINE, PAGE_BYTES, Shape};
use crate::sys::os;

/// Another shard's part-used pages are worth sharing cache lines for, if it has this many.
const WORTH_BORROWING: usize = 16;

impl Heap {
    /// Fills at least one slot of the batch, unless memory has run out.
    #[inline]
    pub(super) fn alloc_chunks(&self, own_shard: usize, batch: &mut Batch<'_>) {
        self.lock_near(own_shard, |shard| &shard.pages).1.fill(batch);
        if batch.is_empty() {
            self.alloc_chunks_elsewhere(own_shard, batch);
        }
    }

    #[cold]
    fn alloc_chunks_elsewhere(&self, own_shard: usize, batch: &mut Batch<'_>) {
        batch.is_last_resort = true;
        let mut span = self.alloc_in_view(own_shard, PAGE, View::Dirty);
        if span.is_none() {
            let is_rich = |(_, shard): &(usize, &Shard)| shard.pages.hint.get() >= WORTH_BORROWING;
            for (_, shard) in self.shards_from(own_shard).skip(1).filter(is_rich) {
                if let Some(mut pages) = shard.pages.lock_soon() {
                    pages.fill(batch);
                }
                if !batch.is_empty() {
                    return;
                }
            }
            self.make_way_for(PAGE_BYTES);
            span = self.alloc_clean(own_shard, PAGE);
        }
        let Some(Span { memory, clean_bytes, .. }) = span else {
            // Before giving up, look at every page that might do, whichever class it waits for.
            for (_, shard) in self.shards_from(own_shard) {
                let mut pages = shard.pages.lock();
                for cursor in core::iter::once(batch.cursor).chain(0..=SHARED) {
                    batch.cursor = cursor;
                    while batch.is_empty() && pages.fill(batch) {}
                }
            }
            return;
        };
        // One system call is much cheaper than a fault for each OS page. At the start of a frame it
        // could be the long fault of a huge page, so that is left to the program's first write.
        if clean_bytes > 0
            && batch.will_use_a_page()
            && !memory.addr().get().is_multiple_of(FRAME_BYTES)
            && !self.residency.is_reserved()
        {
            os::populate(memory, PAGE_BYTES);
        }
        // SAFETY: it is a whole page that is ours alone, and it goes to the shard that it is reset for.
        unsafe {
            let (page, (index, mut pages)) =
                (Page::of(memory), self.lock_near(own_shard, |shard| &shard.pages));
            page.reset(index);
            pages.fill_from_new(page, batch);
        }
    }

    pub(super) fn alloc_chunk(&self, own_shard: usize, shape: Shape) -> Option<NonNull<u8>> {
        one_chunk(shape, SHARED, |batch| self.alloc_chunks(own_shard, batch))
    }

    /// Also says how many of its first bytes may not be zero.
    pub(super) fn alloc_of_class(
        &self,
        own_shard: usize,
        class: HeapClass,
    ) -> Option<(NonNull<u8>, usize)> {
        match class.is_span() {
            true => self
                .alloc_span(own_shard, class.shape(), LINE)
                .map(|span| (span.memory, span.zero_from)),
            false => Some((self.alloc_chunk(own_shard, class.shape())?, usize::MAX)),
        }
    }

    /// # Safety
    /// Each block is of this heap and class, and is not used again.
    #[inline]
    pub(super) unsafe fn free_of_class(&self, blocks: &mut [NonNull<u8>], class: HeapClass) {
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
}

pub(super) fn one_chunk(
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
