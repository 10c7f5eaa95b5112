//! One thread's cache: for each class, a stack of chunks that it moves to and from the pages in
//! batches.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use super::bin::CacheBin;
use super::heap::Heap;
use super::pages::{Batch, SHARED};
use super::upkeep::Upkeep;
use crate::heap::capacities::{self, Capacities, Miss};
use crate::heap::route::{CHUNK_UNIT, CLASSES, HeapClass};
use crate::heap::totals::{CallCounts, Unpublished};
use crate::sys::sync::{Alerts, Chained, OncePointer, OwnerSection, ThreadRecords};
use crate::sys::thread::Locking;
use crate::sys::{invariant, lasting_memory, os};

/// Space for every stack at its usual size, and again at its largest. Only what is used becomes resident.
const SLOT_BYTES: usize = {
    let (mut count, mut index) = (0, 0);
    while let Some(class) = HeapClass::at(index) {
        (count, index) =
            (count + 2 + capacities::usual(class) + capacities::most(class), index + 1);
    }
    count * size_of::<usize>()
};

/// The most chunks that move to or from the pages at once, which bounds the time of a call.
const MAX_BATCH: usize = 128;

/// It starts as all zeroes. One that is not open is both empty and full, and is only read.
#[repr(C)]
pub(crate) struct Cache {
    bins: [CacheBin; CLASSES],
    pub(super) alerts: Alerts,
    pub(super) unpublished: Unpublished,
    is_open: Cell<bool>,
    own_shard: Cell<usize>,
    /// The slots of all bins, from its first opening on, and how many of them bins have taken.
    slots: OncePointer<NonNull<u8>>,
    used_slots: Cell<usize>,
    capacities: Capacities,
    pub(super) upkeep: Upkeep,
    rest: ThreadRecords<Self>,
}

// SAFETY: other threads find a cache only in its heap's list. They use its atomics, and `scavenge`.
unsafe impl Sync for Cache {}

impl Chained for Cache {
    fn rest(&self) -> &ThreadRecords<Self> {
        &self.rest
    }
}

impl Cache {
    pub(crate) const fn new() -> Self {
        Self {
            bins: [const { CacheBin::new() }; CLASSES],
            alerts: Alerts::new(),
            unpublished: Unpublished::new(),
            is_open: Cell::new(false),
            own_shard: Cell::new(0),
            slots: OncePointer::new(),
            used_slots: Cell::new(0),
            capacities: Capacities::new(),
            upkeep: Upkeep::new(),
            rest: ThreadRecords::empty(),
        }
    }

    #[inline(always)]
    fn bin(&self, class: HeapClass) -> &CacheBin {
        // SAFETY: there is a bin for each class.
        unsafe { self.bins.get_unchecked(class.index()) }
    }

    #[inline(always)]
    pub(super) fn pop(&self, class: HeapClass) -> Option<NonNull<u8>> {
        self.bin(class).pop(&self.alerts, class.index() * CHUNK_UNIT)
    }

    /// Returns false, having done nothing, if there is no space.
    ///
    /// # Safety
    /// `chunk` is of this class and of this cache's heap, has its block's provenance, and is not
    /// used again.
    #[inline(always)]
    pub(super) unsafe fn push(&self, class: HeapClass, chunk: NonNull<u8>) -> bool {
        // SAFETY: the two contracts are the same.
        unsafe { self.bin(class).push(chunk) }
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open.get()
    }

    /// It stays closed if there is no memory for its slots.
    ///
    /// # Safety
    /// Every call on it, ever, names the same heap.
    pub(super) unsafe fn open(&'static self, heap: &Heap) {
        invariant!(!self.is_open(), "a cache is opened once");
        if self.slots.get().is_none() {
            let Some(slots) = lasting_memory::map(SLOT_BYTES) else { return };
            self.slots.set(slots.cast());
            heap.caches.add(self);
            if heap.residency.is_reserved() {
                self.populate();
            }
        }
        self.own_shard.set(heap.join());
        self.upkeep.restart();
        self.is_open.set(true);
    }

    /// Takes the page faults of its slots now. Any thread may ask.
    pub(super) fn populate(&self) {
        self.slots.get().inspect(|slots| os::populate(slots.cast(), SLOT_BYTES));
    }

    pub(super) fn close(&self, heap: &Heap) {
        if self.is_open() {
            self.enter_blocking(heap).empty();
            self.is_open.set(false);
            heap.leave(self.own_shard.get());
        }
    }

    /// Starts a slow path. While a scavenger is at work, the slow path goes without the cache.
    #[inline(always)]
    pub(super) fn enter<'a>(&'a self, heap: &'a Heap) -> SlowPath<'a> {
        let section = self.is_open().then(|| self.alerts.enter()).flatten();
        let was_wanted = section.as_ref().is_some_and(|section| section.was_wanted);
        let _locking = section.is_none().then(Locking::begin);
        let own = section.map(|section| (self, section));
        let slow_path = SlowPath { heap, own_shard: self.own_shard.get(), own, _locking };
        if was_wanted {
            slow_path.empty();
            self.upkeep.restart();
        }
        heap.catch_up();
        slow_path
    }

    /// The same, but it waits for a scavenger.
    pub(super) fn enter_blocking<'a>(&'a self, heap: &'a Heap) -> SlowPath<'a> {
        let mut round = 0u32;
        loop {
            match self.enter(heap) {
                slow_path if slow_path.own.is_some() || !self.is_open() => return slow_path,
                _ => crate::sys::relax(round),
            }
            round = round.saturating_add(1);
        }
    }

    /// What it has done that the heap's totals lack. Any thread may ask.
    pub(super) fn pending(&self) -> CallCounts {
        let add = |counts: CallCounts, (class, bin): (HeapClass, &CacheBin)| {
            let (pops, pushes) = bin.unsettled();
            counts + CallCounts::of_calls(pops, pushes, class.bytes())
        };
        HeapClass::all().zip(&self.bins).fold(self.unpublished.get(), add)
    }

    /// Whether its thread is in a slow path.
    pub(crate) fn is_busy(&self) -> bool {
        self.alerts.is_busy()
    }

    /// Any thread may ask.
    pub(super) fn has_chunks(&self) -> bool {
        self.bins.iter().any(CacheBin::has_chunks)
    }

    /// Frees its chunks from another thread, unless its own is awake.
    ///
    /// # Safety
    /// As `Alerts::scavenge` requires, and it is a cache of this heap.
    pub(super) unsafe fn scavenge(&self, heap: &Heap) {
        self.alerts.scavenge(|| {
            for (class, bin) in HeapClass::all().zip(&self.bins) {
                // SAFETY: the chunks are ours now. They are copied, since the owner may be reading one
                // to prefetch it, and freeing reorders them.
                unsafe {
                    let chunks = bin.chunks();
                    for part in chunks.chunks(32) {
                        let mut copy = [NonNull::dangling(); 32];
                        copy[..part.len()].copy_from_slice(part);
                        heap.free_of_class(&mut copy[..part.len()], class);
                    }
                    bin.mark_taken(chunks.len());
                }
            }
        });
    }

    /// Each chunk that it holds, with its class.
    #[cfg(all(test, not(feature = "checks")))]
    pub(super) fn holdings(&self) -> std::vec::Vec<(NonNull<u8>, HeapClass)> {
        let mut holdings = std::vec::Vec::new();
        for (class, bin) in HeapClass::all().zip(&self.bins) {
            assert!(bin.len() <= bin.capacity() && bin.capacity() <= capacities::most(class));
            // SAFETY: a test's one thread stands for the owner.
            holdings.extend(unsafe { bin.chunks() }.iter().map(|&chunk| (chunk, class)));
        }
        holdings
    }
}

/// A slow path of one thread. No code of the user's may run while it lives.
pub(super) struct SlowPath<'a> {
    pub(super) heap: &'a Heap,
    pub(super) own_shard: usize,
    own: Option<(&'a Cache, OwnerSection<'a>)>,
    /// With no section, this notifies a `fork` of the slow path.
    _locking: Option<Locking>,
}

impl<'a> SlowPath<'a> {
    #[inline(always)]
    pub(super) fn cache(&self) -> Option<&'a Cache> {
        self.own.as_ref().map(|(cache, _)| *cache)
    }

    /// For when `pop` fails. Also says how many of the first bytes may not be zero.
    pub(super) fn alloc(&self, class: HeapClass) -> Option<(NonNull<u8>, usize)> {
        let (chunk, is_tick) = match self.cache() {
            Some(cache) => {
                let bin = cache.settle(class);
                // With a chunk at hand, only a tick or an alert leads here.
                let (is_tick, is_hit) = (bin.take_tick(), bin.len() > 0);
                if !is_hit {
                    self.refill(cache, class);
                }
                (bin.take(), is_tick || is_hit)
            }
            None => (None, false),
        };
        let block = match chunk {
            Some(chunk) => (chunk, usize::MAX),
            None => self.heap.alloc_of_class(self.own_shard, class)?,
        };
        self.count(CallCounts::of_calls(1, 0, class.bytes()));
        if is_tick {
            self.tick();
        }
        Some(block)
    }

    /// Spans come one at a time, since a batch of them would save nothing.
    #[inline]
    fn refill(&self, cache: &Cache, class: HeapClass) {
        let bin = cache.bin(class);
        let is_busy = bin.capacity() >= capacities::usual(class);
        cache.resize(self.heap, class, cache.capacity_after(self.heap, class, Miss::Empty));
        if class.is_span() {
            return;
        }
        let fill = |slots: &mut [_]| {
            let cursor = if is_busy { class.index() } else { SHARED };
            let mut batch = Batch::new(slots, class.shape(), cursor);
            self.heap.alloc_chunks(self.own_shard, &mut batch);
            batch.missing()
        };
        // SAFETY: it is empty, a class of chunks has a capacity after a miss, and the shape is its own.
        unsafe { bin.refill(bin.capacity().div_ceil(2).min(MAX_BATCH), fill) };
    }

    /// For when `push` fails.
    ///
    /// # Safety
    /// As for `push`.
    pub(super) unsafe fn free(&self, class: HeapClass, chunk: NonNull<u8>) {
        // SAFETY: the chunk is of this class and heap, and goes to one place or the other.
        unsafe {
            if let Some(cache) = self.cache() {
                let bin = cache.settle(class);
                let capacity = cache.capacity_after(self.heap, class, Miss::Full);
                if bin.len() >= capacity {
                    // Spans go one at a time too, or each would be allocated again one at a time.
                    let kept = if class.is_span() {
                        capacity.saturating_sub(1)
                    } else {
                        capacity - capacity.div_ceil(2).min(MAX_BATCH)
                    };
                    cache.flush(self.heap, class, kept);
                }
                cache.resize(self.heap, class, capacity);
                if bin.push(chunk) {
                    return self.count(CallCounts::ZERO);
                }
            }
            self.heap.free_of_class(&mut [chunk], class);
        }
        self.count(CallCounts::of_calls(0, 1, class.bytes()));
    }

    /// Counts calls that no bin has counted.
    #[inline]
    pub(super) fn count(&self, counts: CallCounts) {
        match self.cache() {
            Some(cache) if cache.unpublished.add(counts) => {
                self.heap.totals.publish(cache.unpublished.take());
                self.tick();
            }
            Some(_) => {}
            None => self.heap.totals.publish(counts),
        }
    }

    /// Frees all that the cache holds, and publishes its counts.
    pub(super) fn empty(&self) {
        let Some(cache) = self.cache() else { return };
        self.publish_all();
        HeapClass::all().for_each(|class| cache.forget(self.heap, class));
    }

    /// Makes the heap's totals exact as far as this thread goes.
    pub(super) fn publish_all(&self) {
        if let Some(cache) = self.cache() {
            HeapClass::all().for_each(|class| _ = cache.settle(class));
            self.heap.totals.publish(cache.unpublished.take());
        }
    }

    /// Empties the bins that have not been used since the last sweep. One cached chunk is enough to
    /// keep a whole page from other uses.
    #[cold]
    pub(super) fn sweep(&self) {
        let Some(cache) = self.cache() else { return };
        self.publish_all();
        HeapClass::all()
            .filter(|&class| !cache.capacities.take_use(class))
            .for_each(|class| cache.forget(self.heap, class));
    }
}

/// These are for the owner, within its section.
impl Cache {
    /// Moves what the fast paths have done in a bin into the counts.
    #[inline]
    fn settle(&self, class: HeapClass) -> &CacheBin {
        let (pops, pushes) = self.bin(class).settle();
        if pops + pushes > 0 {
            self.capacities.note_use(class);
            self.unpublished.add(CallCounts::of_calls(pops, pushes, class.bytes()));
        }
        self.bin(class)
    }

    /// Frees the oldest chunks of a bin that is settled.
    #[inline]
    fn flush(&self, heap: &Heap, class: HeapClass, kept: usize) {
        // SAFETY: a bin holds free chunks of its class and heap.
        self.bin(class).flush(kept, |chunks| unsafe { heap.free_of_class(chunks, class) });
    }

    /// The capacity that a class should have after a miss. Another class may have to give way.
    #[inline]
    fn capacity_after(&self, heap: &Heap, class: HeapClass, miss: Miss) -> usize {
        if let Some((other, capacity)) =
            self.capacities.make_space(|class| self.bin(class).capacity())
        {
            self.settle(other);
            self.resize(heap, other, capacity);
        }
        self.capacities.after_miss(class, self.bin(class).capacity(), miss)
    }

    /// Empties a bin that is settled, and lets it start small again.
    fn forget(&self, heap: &Heap, class: HeapClass) {
        self.resize(heap, class, self.capacities.forget(class, self.bin(class).capacity()));
    }

    /// For a bin that is settled.
    #[inline]
    fn resize(&self, heap: &Heap, class: HeapClass, capacity: usize) {
        let bin = self.bin(class);
        if capacity == bin.capacity() {
            return;
        }
        self.flush(heap, class, capacity);
        let (usual, most) = (capacities::usual(class), capacities::most(class));
        let capacity = capacity.min(most);
        // SAFETY: an open cache has slots enough for each bin to take each of these lengths once.
        unsafe {
            if capacity > bin.slot_count() {
                let space = if capacity > usual { most } else { usual };
                let used = self.used_slots.replace(self.used_slots.get() + 1 + space);
                bin.move_to(self.slots.get().unwrap_unchecked().add(used), space);
            }
            bin.set_capacity(capacity);
        }
    }
}
