//! One thread's sums that it has yet to publish, for the owners that it met last.
//!
//! A change is added to its owner and to each one above it, and each of those is published on its own
//! once it has moved far enough. So what a budget has not been told is bounded for each thread, however
//! many budgets are below it.

use core::mem;
use core::sync::atomic::Ordering::Relaxed;

use super::slots::{self, NOBODY};
use crate::raw::leak_on_system_heap;
use crate::stats::Activity;

/// An owner's bytes are published once they have moved this far.
pub(super) const PUBLISH_BYTES: usize = 8 * 1024;
const FIRST_LEN: usize = 64;
/// It grows towards this while owners keep displacing each other.
const MAX_LEN: usize = 4096;
const VACANT: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Entry {
    owner: u32,
    parent: u32,
    allocs: u64,
    frees: u64,
    heap_bytes: u64,
    heap_bytes_below: u64,
    /// The change in the live bytes here and below, and the part of it that is below.
    bytes: isize,
    bytes_below: isize,
}

impl Default for Entry {
    fn default() -> Self {
        Self::of(VACANT, NOBODY)
    }
}

impl Entry {
    #[inline(always)]
    fn of(owner: u32, parent: u32) -> Self {
        let (allocs, frees, heap_bytes, heap_bytes_below, bytes, bytes_below) = Default::default();
        Self { owner, parent, allocs, frees, heap_bytes, heap_bytes_below, bytes, bytes_below }
    }

    #[inline(never)]
    fn publish(&mut self) {
        let Self { owner, allocs, frees, heap_bytes, heap_bytes_below, bytes, bytes_below, .. } =
            mem::replace(self, Self::of(self.owner, self.parent));
        let own =
            Activity { allocs, frees, heap_bytes, live_bytes: bytes.wrapping_sub(bytes_below) };
        let below = Activity {
            heap_bytes: heap_bytes_below,
            live_bytes: bytes_below,
            ..Activity::default()
        };
        slots::get(owner).inspect(|slot| slot.add(owner, own, below));
    }

    #[inline(always)]
    fn add_free(&mut self, bytes: usize) {
        self.frees += 1;
        self.bytes -= bytes.cast_signed();
    }

    #[inline(always)]
    fn add_below(&mut self, bytes: isize) {
        self.bytes = self.bytes.wrapping_add(bytes);
        self.bytes_below = self.bytes_below.wrapping_add(bytes);
    }

    /// Whether it would be due after a free of this size.
    #[inline(always)]
    fn would_fall(&self, bytes: usize) -> bool {
        self.bytes - bytes.cast_signed() <= -PUBLISH_BYTES.cast_signed()
    }

    #[inline(always)]
    fn publish_if_fallen(&mut self) {
        if self.would_fall(0) {
            self.publish();
        }
    }
}

/// Each owner has one place in it, and displaces whichever is there.
pub(super) struct Pending {
    /// Their number is a power of two.
    entries: &'static mut [Entry],
    /// The places that are not vacant.
    used: &'static mut [u16],
    used_count: usize,
    displaced: usize,
    /// It is never freed, and a game's leak checker would report it if nothing pointed to it.
    _outgrown: &'static mut [Option<Self>],
}

impl Pending {
    /// `None` if there is no memory.
    pub(super) fn new() -> Option<Self> {
        Self::with_len(FIRST_LEN)
    }

    fn with_len(len: usize) -> Option<Self> {
        let (entries, used) = (leak_on_system_heap(len)?, leak_on_system_heap(len)?);
        Some(Self { entries, used, used_count: 0, displaced: 0, _outgrown: &mut [] })
    }

    #[inline(always)]
    fn place_of(&self, owner: u32) -> usize {
        owner as usize & (self.entries.len() - 1)
    }

    #[inline(always)]
    fn find(&mut self, owner: u32) -> Option<&mut Entry> {
        let place = self.place_of(owner);
        self.entries.get_mut(place).filter(|entry| entry.owner == owner)
    }

    #[inline(always)]
    fn entry(&mut self, owner: u32) -> &mut Entry {
        let mut place = self.place_of(owner);
        if self.entries[place].owner != owner {
            place = self.make_entry(owner);
        }
        &mut self.entries[place]
    }

    #[inline(never)]
    fn make_entry(&mut self, owner: u32) -> usize {
        if self.displaced > self.entries.len() && self.entries.len() < MAX_LEN {
            self.grow();
        }
        let place = self.place_of(owner);
        if self.entries[place].owner == VACANT {
            self.used[self.used_count] = place as u16;
            self.used_count += 1;
        } else {
            self.entries[place].publish();
            self.displaced = self.displaced.saturating_add(1);
        }
        let parent = slots::get(owner).map_or(NOBODY, |slot| slot.parent.load(Relaxed));
        (self.entries[place].owner, self.entries[place].parent) = (owner, parent);
        place
    }

    #[cold]
    fn grow(&mut self) {
        self.displaced = 0;
        if let Some(larger) = Self::with_len(4 * self.entries.len())
            && let Some(outgrown) = leak_on_system_heap(1)
        {
            self.publish_all();
            outgrown[0] = Some(core::mem::replace(self, larger));
            self._outgrown = outgrown;
        }
    }

    /// `publish_if_due` must follow.
    #[inline]
    pub(super) fn add(&mut self, owner: u32, more: Activity) {
        let mut entry = self.entry(owner);
        entry.allocs += more.allocs;
        entry.frees += more.frees;
        entry.heap_bytes += more.heap_bytes;
        entry.bytes = entry.bytes.wrapping_add(more.live_bytes);
        while entry.parent != NOBODY {
            let parent = entry.parent;
            entry = self.entry(parent);
            entry.add_below(more.live_bytes);
            entry.heap_bytes_below += more.heap_bytes;
        }
    }

    /// Each is an owner and a size.
    #[inline]
    pub(super) fn add_frees(&mut self, mut frees: impl Iterator<Item = (u32, usize)>) {
        let mut next = frees.next();
        while let Some((owner, bytes)) = next {
            let entry = self.entry(owner);
            entry.add_free(bytes);
            entry.publish_if_fallen();
            // Siblings often follow each other, and then their parent hears of them all at once.
            let (parent, mut sum) = (entry.parent, bytes);
            loop {
                next = frees.next();
                let Some((owner, bytes)) = next else { break };
                let Some(entry) = self.find(owner).filter(|entry| entry.parent == parent) else {
                    break;
                };
                if entry.would_fall(bytes) {
                    break;
                }
                entry.add_free(bytes);
                sum += bytes;
            }
            self.lower(parent, sum);
        }
    }

    #[inline]
    fn lower(&mut self, mut owner: u32, bytes: usize) {
        while owner != NOBODY {
            let entry = self.entry(owner);
            entry.add_below(-bytes.cast_signed());
            entry.publish_if_fallen();
            owner = entry.parent;
        }
    }

    /// For an owner and those above it.
    #[inline]
    pub(super) fn publish_if_due(&mut self, mut owner: u32) {
        while owner != NOBODY {
            let entry = self.entry(owner);
            if entry.bytes.unsigned_abs() >= PUBLISH_BYTES {
                entry.publish();
            }
            owner = entry.parent;
        }
    }

    pub(super) fn publish(&mut self, owner: u32) {
        self.find(owner).into_iter().for_each(Entry::publish);
    }

    /// Publishes the owners whose bytes have fallen.
    pub(super) fn publish_falls(&mut self) {
        for &place in &self.used[..self.used_count] {
            if let entry @ Entry { bytes: ..0, .. } = &mut self.entries[usize::from(place)] {
                entry.publish();
            }
        }
    }

    /// Also forgets the owners, whose numbers may then go to other budgets.
    pub(super) fn publish_all(&mut self) {
        for &place in &self.used[..mem::take(&mut self.used_count)] {
            let entry = &mut self.entries[usize::from(place)];
            entry.publish();
            entry.owner = VACANT;
        }
    }
}
