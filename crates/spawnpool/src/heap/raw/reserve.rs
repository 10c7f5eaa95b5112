//! Faults memory in ahead of its use.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::cache::Cache;
use super::heap::Heap;
use super::region::{Page, View};
use super::shard::SHARDS;
use super::spans::PAGE;
use super::tags::{Part, Tags};
use crate::heap::quota::Quota;
use crate::heap::route::PAGE_BYTES;
use crate::sys::os;

impl Heap {
    /// Makes `bytes` of free memory resident, and keeps the heap at least that large until a trim.
    pub(in crate::heap) fn reserve(&self, own_shard: usize, bytes: usize, has_tags: bool) -> bool {
        // The memory is allocated as pages, so that each page's bookkeeping is touched as well. The pages are chained
        // through their first word, and all freed at the end.
        let (mut chain, mut next_shard) = (None::<NonNull<u8>>, own_shard);
        let was_reserved = self.reserved_bytes();
        let is_complete = os_could_hold(bytes)
            && (0..bytes.div_ceil(PAGE_BYTES)).all(|_| {
                let existing = [View::Dirty, View::Free]
                    .into_iter()
                    .find_map(|view| self.alloc_from_any(own_shard, PAGE, view, || true));
                let Some(span) = existing.or_else(|| {
                    // New regions are spread over the shards, so that the threads that use them do not share a lock.
                    next_shard = (next_shard + 1) % SHARDS;
                    self.alloc_from_new_region(next_shard, PAGE)
                }) else {
                    return false;
                };
                // SAFETY: the page was just allocated, so it and its tags are ours alone. The writes are volatile since
                // their page faults are the purpose.
                unsafe {
                    let page = Page::of(span.memory);
                    page.reset(own_shard);
                    page.dissolve();
                    for offset in (0..PAGE_BYTES).step_by(PAGE_BYTES / 2).filter(|_| has_tags) {
                        Part::all()
                            .filter_map(|part| Tags::make(span.memory.add(offset), part))
                            .for_each(|tags| tags.set(false, 0));
                    }
                    (0..PAGE_BYTES)
                        .step_by(4096)
                        .for_each(|offset| span.memory.add(offset).write_volatile(0));
                    span.memory.cast().write(chain.replace(span.memory));
                }
                true
            });
        while let Some(page) = chain {
            // SAFETY: the page holds the link that was written above, and is not used again.
            unsafe {
                chain = page.cast().read();
                self.free_units(page, PAGE.units);
            }
        }
        match is_complete {
            true => {
                self.residency.keep_all();
                self.shards_from(0).for_each(|(_, shard)| shard.spans.lock().populate());
                self.caches.iter().for_each(Cache::populate);
                // The first reading of the clock faults too.
                os::milliseconds();
            }
            false => {
                let added = self.reserved_bytes().saturating_sub(was_reserved);
                let large = self.large.dirty_bytes.load(core::sync::atomic::Ordering::Relaxed);
                // The reserve has failed, so what it added goes back. A purge takes freed large blocks first, so the
                // quota has to cover those too.
                self.purge(&mut Quota::untimed(added + large, self.residency.window()), 0);
            }
        }
        is_complete
    }
}

/// Whether the machine has this much memory at all. For an absurd size, touching pages until one fails would get the
/// process killed.
fn os_could_hold(bytes: usize) -> bool {
    os::physical_bytes().is_none_or(|physical| bytes <= physical)
}
