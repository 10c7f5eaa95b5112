//! How much of the heap is resident, and which pages are mostly free. Only the recorder and `resident` ask.

#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ops::Range;

use super::large;
use super::mapped::{BLOCKS, TAG_TABLES};
use super::pages::PAGE_UNITS;
use super::process::HEAP;
use super::region::View;
use crate::heap::route::{CHUNK_UNIT, PAGE_BYTES, SPAN_UNIT};
use crate::sys::resident::PageTable;

/// The OS is asked about at most this many free ranges, of at least `SHORTEST_RANGE` bytes. The others are taken to be
/// resident.
const MOST_RANGES: usize = 256;
const SHORTEST_RANGE: usize = 128 * 1024;
/// Of the free room in pages, about this much may never have been touched: the rest of each class's newest page.
const UNTOUCHED_ROOM: usize = 2 << 20;

/// What the heap has resident, in bytes.
pub(crate) struct HeapResidency {
    /// `in_use` is the size of the blocks in use, and `live` the part of that which is resident.
    pub(crate) in_use: usize,
    pub(crate) live: usize,
    /// All else that is resident: free chunks and spans, caches, and bookkeeping.
    pub(crate) free: usize,
    pub(crate) tags: usize,
}

/// Asks the OS how much of the heap is resident. This function does not allocate.
pub(crate) fn residency(table: &PageTable) -> HeapResidency {
    let resident_in = |range| table.resident_in(range);
    let (stats, mut ranges) = (HEAP.stats(), [const { 0..0 }; MOST_RANGES]);
    copy_free_ranges(&mut ranges);
    let in_ranges: usize = ranges.iter().cloned().map(resident_in).sum();
    let from_system = if large::IS_POSSIBLE { 0 } else { HEAP.residency.outside_bytes() };
    let all = BLOCKS.ranges().map(resident_in).sum::<usize>() + from_system;
    // The OS cannot say which chunks of a page are in use. The free ones were once in use, so they are taken to be
    // resident.
    let room = stats.reserved_bytes.saturating_sub(stats.live_bytes);
    let room = room.saturating_sub(ranges.iter().map(Range::len).sum::<usize>() + UNTOUCHED_ROOM);
    let live = stats.live_bytes.min(all.saturating_sub(in_ranges + room));
    let tags = TAG_TABLES.ranges().map(resident_in).sum();
    HeapResidency { in_use: stats.live_bytes, live, free: all - live, tags }
}

/// Copies the addresses of long free ranges that were once allocated. The heap counts them as resident, but the program
/// may never have written them.
fn copy_free_ranges(ranges: &mut [Range<usize>]) {
    let mut places = ranges.iter_mut();
    let mut keep = |range: Range<usize>| {
        if range.len() >= SHORTEST_RANGE
            && let Some(place) = places.next()
        {
            *place = range;
        }
    };
    if let Some(state) = HEAP.large.state.lock_soon() {
        state.free.ranges().for_each(&mut keep);
    }
    for mut spans in HEAP.shards_from(0).filter_map(|(_, shard)| shard.spans.lock_soon()) {
        // SAFETY: the shard's lock is held, and this is its set of lists for that view.
        let mut next =
            unsafe { spans.regions[View::Dirty as usize].after(None, View::Dirty as usize) };
        while let Some(region) = next {
            let start = region.address(0).addr().get();
            for units in spans.state(region).units[View::Dirty as usize].runs() {
                keep(start + units.start * SPAN_UNIT..start + units.end * SPAN_UNIT);
            }
            // SAFETY: the shard's lock is still held, and `next` is listed in this set.
            next = unsafe { spans.regions[View::Dirty as usize].after(next, View::Dirty as usize) };
        }
    }
}

pub(crate) fn is_on_heap(address: usize) -> bool {
    BLOCKS.contains(address)
}

/// About how much is free in pages that also have blocks in use, and so cannot go back to the OS.
#[cfg_attr(not(feature = "sites"), allow(dead_code, reason = "only stacks can say who pins it"))]
pub(crate) fn pinned_bytes() -> usize {
    let stats = HEAP.stats();
    stats.reserved_bytes.saturating_sub(stats.live_bytes + HEAP.dirty_bytes())
}

/// The pages that are at least half free, by address, each with its free bytes.
#[cfg_attr(not(feature = "sites"), allow(dead_code, reason = "only stacks can say who pins it"))]
pub(crate) struct SparsePages(Vec<(usize, usize)>);

#[cfg_attr(not(feature = "sites"), allow(dead_code, reason = "only stacks can say who pins it"))]
impl SparsePages {
    pub(crate) fn find() -> Self {
        // Nothing may allocate under a shard's lock.
        let mut found = Vec::with_capacity(HEAP.reserved_bytes() / PAGE_BYTES + 1);
        for pages in HEAP.shards_from(0).filter_map(|(_, shard)| shard.pages.lock_soon()) {
            // SAFETY: the shard's lock is held, these are its lists, and no other reference to a page's state is in
            // use.
            unsafe {
                let mut next = pages.lists.after(None, 0);
                while let Some(page) = next.filter(|_| found.len() < found.capacity()) {
                    let state = page.state().0;
                    let free = (state.wake_at - state.until_wake) as usize;
                    if (PAGE_UNITS / 2..PAGE_UNITS).contains(&free) {
                        found.push((page.start().addr().get(), free * CHUNK_UNIT));
                    }
                    next = pages.lists.after(next, 0);
                }
            }
        }
        found.sort_unstable();
        Self(found)
    }

    /// How many free bytes each byte in use at this address keeps resident.
    pub(crate) fn pinned_by(&self, address: usize) -> Option<f32> {
        let at = self.0.binary_search_by_key(&(address / PAGE_BYTES * PAGE_BYTES), |page| page.0);
        let free = self.0[at.ok()?].1;
        Some(free as f32 / (PAGE_BYTES - free) as f32)
    }
}
