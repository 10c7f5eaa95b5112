//! Allocates and frees chunks in whichever shard will do.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::chunk_ranges::{ChunkRange, MAX_RANGES, join};
use super::deferred::Piece;
use super::heap::Heap;
use super::pages::{Batch, Pages, SHARED};
use super::region::{Page, View};
use super::shard::Shard;
use super::spans::{PAGE, Span};
use crate::heap::route::{HeapClass, LINE, PAGE_BYTES, Shape};
use crate::sys::os;

/// A thread takes chunks from another shard only if that has this many partly used pages listed, since the two will
/// then share cache lines.
const WORTH_BORROWING: usize = 16;
/// From this size of heap on, a new page is faulted in at once. In a smaller heap, most classes never fill their first
/// page.
const POPULATES_FROM: usize = 2 << 20;

impl Heap {
    /// Fills at least one slot of the batch, unless memory has run out.
    #[inline]
    pub(super) fn alloc_chunks(&self, own_shard: usize, batch: &mut Batch<'_>) {
        let (index, mut pages) = self.lock_near(own_shard, |shard| &shard.pages);
        self.free_mail(self.shard(index), &mut pages);
        pages.fill(batch);
        drop(pages);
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
        // One system call is much cheaper than a fault for each OS page.
        let is_large = self.residency.bytes() >= POPULATES_FROM;
        if clean_bytes > 0 && is_large && batch.will_use_a_page() && !self.residency.is_reserved() {
            os::populate(memory, PAGE_BYTES);
        }
        // SAFETY: the span is a whole page that was just allocated, and `reset` gives it the index of the shard that
        // gets it.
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

    /// Allocates one block of a class, without a cache. Also returns how many of its first bytes may not be zero.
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

    /// Frees blocks of one class. `sender` is the calling thread's shard, if chunks of other shards may be left in
    /// their mailboxes. With `None`, no mailbox is used.
    ///
    /// # Safety
    /// Each block is of this heap and class, and is not used again.
    #[inline]
    pub(super) unsafe fn free_of_class(
        &self,
        blocks: &[NonNull<u8>],
        class: HeapClass,
        sender: Option<usize>,
    ) {
        let (units, mut left) = (class.shape().units, blocks);
        // SAFETY: the caller gives up blocks of this class, which says whether they are spans or chunks, and how long.
        unsafe {
            if class.is_span() {
                return self.free_spans(blocks, units);
            }
            let mut space = [MaybeUninit::uninit(); MAX_RANGES];
            while !left.is_empty() {
                let (ranges, rest) = join(left, units, &mut space);
                self.free_ranges(ranges, sender);
                left = rest;
            }
        }
    }

    /// Frees `units` from `start` on. Returns false if the lock was held, so that the free was deferred.
    ///
    /// # Safety
    /// These units are one or more chunks of this heap, and are not used again.
    pub(super) unsafe fn free_chunk(&self, start: NonNull<u8>, units: usize) -> bool {
        // SAFETY: the caller gives up these units, which are allocated chunks of this heap.
        unsafe { self.free_ranges(&mut [ChunkRange { start, units }], None) }
    }

    /// Frees the ranges, one shard at a time. Returns false if any had to be deferred.
    ///
    /// # Safety
    /// Each range consists of allocated chunks of this heap, which are not used again.
    unsafe fn free_ranges(&self, mut ranges: &mut [ChunkRange], sender: Option<usize>) -> bool {
        while let Some(last) = ranges.last() {
            // SAFETY: the chunks are still allocated, so their pages exist. Each range is freed once: it goes to its
            // shard's mailbox, to its page, or to the deferred list.
            let left = unsafe {
                let owner = Page::of(last.start).owner();
                let shard = self.shard(owner);
                let is_for_others =
                    sender.is_some_and(|sender| sender != owner) && shard.threads.load(Relaxed) > 0;
                if is_for_others
                    && let others = move_others_to_front(ranges, owner)
                    && shard.mailbox.post(&ranges[others..])
                {
                    others
                } else if let Some(mut pages) = self.lock_to_free(&shard.pages) {
                    // If the mailbox was full, the shard's own threads are asleep, and have no need of the lock.
                    pages.free(ranges, |page| self.retire(page))
                } else {
                    for &mut ChunkRange { start, units } in ranges {
                        self.defer(start, Piece::Chunk { units: units as u32 });
                    }
                    return false;
                }
            };
            ranges = ranges.get_mut(..left).unwrap_or_default();
        }
        true
    }

    /// # Safety
    /// The page is empty, and has left its shard.
    unsafe fn retire(&self, page: Page) {
        // SAFETY: the page is empty and in no shard, so we own all of it, and it was allocated as a span of shape
        // `PAGE`.
        unsafe {
            page.dissolve();
            self.free_units(page.start(), PAGE.units);
        }
    }

    /// Frees what is in a shard's mailbox. `pages` must be that shard's.
    #[inline]
    fn free_mail(&self, shard: &Shard, pages: &mut Pages) {
        if shard.mailbox.has_mail() {
            shard.mailbox.collect(|ranges| {
                // SAFETY: a mailbox holds only chunks of its shard that their users have given up.
                unsafe { pages.free(ranges, |page| self.retire(page)) };
            });
        }
    }

    /// Frees what is in a shard's mailbox. If the shard is locked and `waits` is false, the mail stays.
    pub(super) fn collect_mail(&self, index: usize, waits: bool) {
        let shard = self.shard(index);
        if shard.mailbox.has_mail()
            && let Some(mut pages) = shard.pages.lock_if(waits)
        {
            self.free_mail(shard, &mut pages);
        }
    }
}

/// Puts the ranges that are not of this shard first, and says how many they are.
///
/// # Safety
/// The chunks of every range are still allocated.
#[inline]
unsafe fn move_others_to_front(ranges: &mut [ChunkRange], owner: usize) -> usize {
    let mut others = 0;
    for at in 0..ranges.len() {
        // SAFETY: the chunk is still allocated, so its page exists.
        if unsafe { Page::of(ranges[at].start) }.owner() != owner {
            ranges.swap(others, at);
            others += 1;
        }
    }
    others
}

pub(super) fn one_chunk(
    shape: Shape,
    cursor: usize,
    fill: impl FnOnce(&mut Batch<'_>),
) -> Option<NonNull<u8>> {
    let mut slots = [MaybeUninit::uninit()];
    let mut batch = Batch::new(&mut slots, shape, cursor);
    fill(&mut batch);
    // SAFETY: the batch is not empty, so its one slot has been written.
    (!batch.is_empty()).then(|| unsafe { slots[0].assume_init() })
}
