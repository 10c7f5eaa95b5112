//! One thread's cache: for each class, a bin of chunks that it moves to and from the pages in batches.
//!
//! The *owner* is the cache's thread. A *scavenger* is another thread that empties the cache while the owner sleeps.
//! The two meet by the handshake of `Alerts`: the scavenger raises an *alert*, and stays out while the owner is in a
//! *section*. The fast paths leave their calls uncounted, and to *settle* a bin is to add those calls to the counts.
//!
//! The heap has no background thread. Instead, every few hundred calls a thread *ticks*: it reads the clock, and does
//! the chores that are due. One chore is to *sweep* its cache, which empties the bins that have gone unused.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use super::bin::{CacheBin, ChunkStack};
use super::chunk_ranges::{MAX_RANGES, looks_in_order};
use super::heap::Heap;
use super::pages::Batch;
use super::residency::WINDOW_MS;
use crate::heap::capacities::{Capacities, Miss, limits};
use crate::heap::route::{CLASSES, HeapClass};
use crate::heap::totals::{CallCounts, Unpublished};
use crate::sys::sync::{Alerts, Chained, Gauge, OncePointer, OwnerSection, ThreadRecords};
use crate::sys::thread::Locking;
use crate::sys::{invariant, lasting_memory, os};

/// The sizes through which a bin's stacks move as they grow, in slots of one pointer, so that a small bin touches
/// little memory.
const SLOT_STEPS: [usize; 3] = [8, 64, 512];

/// Space for both stacks of every bin at each step. Only what is used becomes resident.
const SLOT_BYTES: usize = {
    let (mut count, mut index) = (1, 0);
    while let Some(class) = HeapClass::at(index / SLOT_STEPS.len()) {
        let (step, most) = (index % SLOT_STEPS.len(), limits(class).most as usize);
        if step == 0 || SLOT_STEPS[step - 1] < most {
            count += 2 * if SLOT_STEPS[step] < most { SLOT_STEPS[step] } else { most };
        }
        index += 1;
    }
    count * size_of::<usize>()
};

/// The calls between two *ticks*, at which a thread reads the clock and does its chores. While the
/// cache serves every call, nothing else prompts them.
const TICK_CALLS: usize = 500;

/// A thread's cache, which starts as all zeroes. In a cache that is not open every stack is both empty and full, so the
/// fast paths fail without writing to it.
#[repr(C)]
pub(crate) struct Cache {
    bins: [CacheBin; CLASSES],
    pub(super) alerts: Alerts,
    pub(super) unpublished: Unpublished,
    /// The allocations and frees that have been settled, and how many those were at the last tick.
    calls: Cell<usize>,
    calls_at_tick: Cell<usize>,
    is_open: Cell<bool>,
    own_shard: Cell<usize>,
    /// The memory for all bins' stacks, which is mapped when the cache first opens, and how many of its slots are
    /// taken.
    slots: OncePointer<NonNull<u8>>,
    used_slots: Cell<usize>,
    capacities: Capacities,
    pub(super) upkeep: Upkeep,
    rest: ThreadRecords<Self>,
}

// SAFETY: other threads find a cache only in its heap's list. They use only its atomics, or call `scavenge`, which the
// handshake keeps apart from the owner's sections.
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
            calls: Cell::new(0),
            calls_at_tick: Cell::new(0),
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
        // SAFETY: a class's index is below `CLASSES`, the number of bins.
        unsafe { self.bins.get_unchecked(class.index()) }
    }

    #[inline(always)]
    pub(super) fn pop(&self, class: HeapClass) -> Option<NonNull<u8>> {
        self.bin(class).pop(&self.alerts)
    }

    /// Like `pop`, but if no chunk is ready and enough have been freed, the bin's two stacks change places first.
    #[inline(always)]
    pub(super) fn pop_or_swap(&self, class: HeapClass) -> Option<NonNull<u8>> {
        match self.pop(class) {
            None => self.swap_and_pop(class),
            chunk => chunk,
        }
    }

    /// The out-of-line part of `pop_or_swap`. It is `extern "C"` so that callers know that it cannot unwind.
    #[inline(never)]
    extern "C" fn swap_and_pop(&self, class: HeapClass) -> Option<NonNull<u8>> {
        let bin = self.bin(class);
        if !self.is_worth_swapping(class) || self.is_tick_due() {
            return None;
        }
        let _section = self.alerts.try_enter()?;
        // Chunks may be ready after all, if the pop failed because of an alert that has since been cleared.
        if self.settle(class).ready.len() == 0 {
            // SAFETY: no chunk is ready. A scavenger's alert stays until the owner empties the cache, and `try_enter`
            // found none, so no chunk has been taken.
            unsafe { bin.swap() };
        }
        bin.take()
    }

    /// Whether enough chunks have been freed for the stacks to change places. With few, they would soon have to change
    /// again. Spans seldom come in batches, so one is enough.
    #[inline(always)]
    fn is_worth_swapping(&self, class: HeapClass) -> bool {
        let bin = self.bin(class);
        bin.freed.len() > if class.is_span() { 0 } else { bin.capacity() / 4 }
    }

    #[inline(always)]
    fn is_tick_due(&self) -> bool {
        self.calls.get().wrapping_sub(self.calls_at_tick.get()) >= TICK_CALLS
    }

    /// Returns false, having done nothing, if the slow path is needed.
    ///
    /// # Safety
    /// `chunk` is of this class and of this cache's heap, has its block's provenance, and is not
    /// used again.
    #[inline(always)]
    pub(super) unsafe fn push(&self, class: HeapClass, chunk: NonNull<u8>) -> bool {
        // SAFETY: the bin is that of the chunk's class.
        unsafe { self.bin(class).push(chunk) }
    }

    /// Like `push`, for a free that has had to look its class up. The chunk goes on the bin's `freed` stack.
    ///
    /// # Safety
    /// As for `push`.
    #[cfg(feature = "__unsized")]
    #[inline(always)]
    pub(super) unsafe fn push_for_later(&self, class: HeapClass, chunk: NonNull<u8>) -> bool {
        // SAFETY: the bin is that of the chunk's class.
        unsafe { self.bin(class).push_for_later(chunk) }
    }

    /// Whether the stack of `push_for_later` is full. The slow path then makes space there, and not for `push`.
    #[inline(always)]
    pub(super) fn is_full_for_later(&self, class: HeapClass) -> bool {
        self.bin(class).freed.is_full() && self.bin(class).capacity() > 0
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open.get()
    }

    /// Opens the cache, and gives it a shard. The cache stays closed if there is no memory for its slots.
    ///
    /// # Safety
    /// Every call on this cache, ever, passes the same heap.
    pub(super) unsafe fn open(&'static self, heap: &Heap) {
        invariant!(!self.is_open(), "a cache is opened once");
        if self.slots.get().is_none() {
            let Some(slots) = lasting_memory::map(SLOT_BYTES) else { return };
            self.slots.set(slots.cast());
            // A pop reads the slot in front of its stack to prefetch from it, so the first slot belongs to no stack.
            self.used_slots.set(1);
            heap.caches.add(self);
            if heap.residency.is_reserved() {
                self.populate();
            }
        }
        self.own_shard.set(heap.join());
        self.upkeep.restart();
        self.age(usize::MAX);
        self.is_open.set(true);
    }

    /// Takes the page faults of the cache's slots now. Any thread may call this.
    pub(super) fn populate(&self) {
        self.slots.get().inspect(|slots| os::populate(slots.cast(), SLOT_BYTES));
    }

    pub(super) fn close(&self, heap: &Heap) {
        if self.is_open() {
            let slow_path = self.enter_blocking(heap);
            slow_path.empty();
            heap.leave(slow_path.own_shard);
            heap.collect_mail(slow_path.own_shard, false);
            self.is_open.set(false);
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

    /// Like `enter`, but waits until any scavenger has finished, so that the slow path has the cache if that is open.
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

    /// The cache's calls that the heap's totals do not include yet. Any thread may ask.
    pub(super) fn pending(&self) -> CallCounts {
        let add = |counts: CallCounts, (class, bin): (HeapClass, &CacheBin)| {
            let (pops, pushes) = bin.unsettled();
            counts + CallCounts::of_calls(pops, pushes, class.bytes())
        };
        HeapClass::all().zip(&self.bins).fold(self.unpublished.get(), add)
    }

    /// Whether the owner is in a slow path.
    pub(crate) fn is_busy(&self) -> bool {
        self.alerts.is_busy()
    }

    /// Whether the cache holds chunks, or has borrowed capacity that other threads could use. Any thread may ask.
    pub(super) fn is_worth_scavenging(&self) -> bool {
        self.capacities.has_borrowed() || self.bins.iter().any(CacheBin::has_chunks)
    }

    fn stacks(&self) -> impl Iterator<Item = (HeapClass, &ChunkStack)> {
        HeapClass::all().flat_map(|class| self.bin(class).stacks().map(|stack| (class, stack)))
    }

    /// Frees the cache's chunks from another thread, unless the owner is awake.
    ///
    /// # Safety
    /// The caller is the only scavenger, and has fenced all threads since the last `Alerts::ask`. The cache belongs to
    /// `heap`.
    pub(super) unsafe fn scavenge(&self, heap: &Heap) {
        self.alerts.scavenge(|| {
            for (class, stack) in self.stacks() {
                // SAFETY: `Alerts::scavenge` runs this only while the owner can neither pop nor enter a section, so the
                // chunks are ours to free.
                unsafe {
                    let chunks = stack.chunks();
                    heap.free_of_class(chunks, class, None);
                    stack.mark_taken(chunks.len());
                }
            }
            self.capacities.repay_all(&heap.cache_allowance);
        });
    }

    /// Each chunk that the cache holds, with its class.
    #[cfg(all(test, not(feature = "checks")))]
    pub(super) fn holdings(&self) -> std::vec::Vec<(NonNull<u8>, HeapClass)> {
        let mut holdings = std::vec::Vec::new();
        for (class, stack) in self.stacks() {
            let capacity = self.bin(class).capacity();
            assert!(stack.len() <= capacity && capacity <= limits(class).most.into());
            // SAFETY: a test's one thread stands for the owner.
            holdings.extend(unsafe { stack.chunks() }.iter().map(|&chunk| (chunk, class)));
        }
        holdings
    }
}

/// One thread's access to the heap, and to its own cache if it can have that, during one slow call. No code of the
/// user's may run while this lives.
pub(super) struct SlowPath<'a> {
    pub(super) heap: &'a Heap,
    pub(super) own_shard: usize,
    own: Option<(&'a Cache, OwnerSection<'a>)>,
    /// Tells a `fork` from a signal handler that this thread may hold locks. Where there is a section, that does so
    /// instead.
    _locking: Option<Locking>,
}

impl<'a> SlowPath<'a> {
    #[inline(always)]
    pub(super) fn cache(&self) -> Option<&'a Cache> {
        self.own.as_ref().map(|(cache, _)| *cache)
    }

    /// Allocates after `pop` has failed. Also returns how many of the block's first bytes may not be zero.
    pub(super) fn alloc(&self, class: HeapClass) -> Option<(NonNull<u8>, usize)> {
        let chunk = self.cache().and_then(|cache| {
            let bin = cache.settle(class);
            if bin.ready.len() == 0 {
                cache.restock(self.heap, class);
            }
            bin.take()
        });
        let (block, counts) = match chunk {
            Some(chunk) => ((chunk, usize::MAX), CallCounts::ZERO),
            None => (
                self.heap.alloc_of_class(self.own_shard, class)?,
                CallCounts::of_calls(1, 0, class.bytes()),
            ),
        };
        self.count(counts);
        if self.cache().is_some_and(|cache| cache.alerts.is_eager()) {
            self.tick();
        }
        Some(block)
    }

    /// Frees a chunk after `push` or `push_for_later` has failed.
    ///
    /// # Safety
    /// As for `push`.
    pub(super) unsafe fn free(&self, class: HeapClass, chunk: NonNull<u8>) {
        // SAFETY: the caller gives up a chunk of this class and heap, and it goes either to the bin or to the heap,
        // never both.
        unsafe {
            if let Some(cache) = self.cache() {
                let (bin, is_for_later) = (cache.settle(class), cache.is_full_for_later(class));
                bin.restart_pushes();
                let stack = if is_for_later { &bin.freed } else { &bin.ready };
                if stack.is_full() {
                    cache.make_space(self.heap, class, stack);
                }
                let is_pushed =
                    if is_for_later { bin.push_for_later(chunk) } else { bin.push(chunk) };
                if is_pushed {
                    return self.count(CallCounts::ZERO);
                }
            }
            self.heap.free_of_class(&[chunk], class, None);
        }
        self.count(CallCounts::of_calls(0, 1, class.bytes()));
    }

    /// Adds calls that no bin has counted. Then publishes the thread's counts and ticks, if either is due.
    #[inline]
    pub(super) fn count(&self, counts: CallCounts) {
        let Some(cache) = self.cache() else { return self.heap.totals.publish(counts) };
        let has_much = cache.count(counts);
        if has_much {
            self.heap.totals.publish(cache.unpublished.take());
        }
        if has_much || cache.is_tick_due() {
            cache.calls_at_tick.set(cache.calls.get());
            self.tick();
        }
    }

    /// Frees all that the cache holds, and publishes its counts.
    pub(super) fn empty(&self) {
        let Some(cache) = self.cache() else { return };
        self.publish_all();
        HeapClass::all().for_each(|class| cache.forget(self.heap, class));
    }

    /// Adds all of this thread's calls to the heap's totals.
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

/// Only the owner calls these methods, and only within a section.
impl Cache {
    /// Notes that `seconds` have passed, so that the thread's earlier calls count for less when it asks to overdraw the
    /// caches' allowance.
    pub(super) fn age(&self, seconds: usize) {
        self.capacities.age(seconds, self.calls.get());
    }

    /// Adds `counts` to the unpublished ones, and returns whether it is time to publish.
    #[inline(always)]
    fn count(&self, counts: CallCounts) -> bool {
        self.calls.update(|calls| calls.wrapping_add((counts.allocs + counts.frees) as usize));
        self.unpublished.add(counts)
    }

    /// Moves what the fast paths have done in a bin into the counts.
    #[inline(always)]
    fn settle(&self, class: HeapClass) -> &CacheBin {
        let (pops, pushes) = self.bin(class).settle();
        if pops + pushes > 0 {
            self.capacities.note_use(class);
            self.count(CallCounts::of_calls(pops, pushes, class.bytes()));
        }
        self.bin(class)
    }

    /// Makes chunks ready in a bin that is settled and has none. If the bin stays empty, the caller allocates straight
    /// from the heap.
    #[inline]
    fn restock(&self, heap: &Heap, class: HeapClass) {
        let (bin, freed) = (self.bin(class), self.bin(class).freed.len());
        // A class that swaps a few chunks again and again never misses, so it would never grow. It is likely to be
        // the one that is called when a tick is due, and that call counts as a miss.
        let is_scarce = self.is_tick_due() && freed < limits(class).circulating.into();
        if self.is_worth_swapping(class) && !is_scarce {
            // SAFETY: no chunk is ready, and `enter` has emptied the cache if a scavenger had taken any.
            return unsafe { bin.swap() };
        }
        let capacity = self.capacity_after(heap, class, Miss::Empty);
        self.resize(heap, class, capacity);
        let (wanted, own_shard) = (self.capacities.batch(class, capacity), self.own_shard.get());
        if wanted <= usize::from(class.is_span()) {
            return;
        }
        let fill = |slots: &mut [_]| {
            if class.is_span() {
                return if heap.alloc_spans(own_shard, class.shape(), slots) { 0 } else { wanted };
            }
            let mut batch = Batch::of_class(slots, class, self.capacities.is_busy(class));
            heap.alloc_chunks(own_shard, &mut batch);
            batch.missing()
        };
        // SAFETY: no chunk is ready, a batch is within the capacity, and the shape is the class's own.
        unsafe { bin.refill(wanted, fill) };
        self.capacities.note_taken(class, bin.ready.len() as i16);
    }

    /// Lets a stack that is settled and full take another chunk, if its class may have any.
    #[inline]
    fn make_space(&self, heap: &Heap, class: HeapClass, stack: &ChunkStack) {
        let capacity = self.capacity_after(heap, class, Miss::Full);
        if stack.len() >= capacity {
            // SAFETY: only the cache's owner calls `make_space`.
            let is_in_order = looks_in_order(unsafe { stack.chunks() }, class.bytes());
            let most = if is_in_order { usize::MAX } else { MAX_RANGES };
            let kept =
                capacity.saturating_sub(self.capacities.batch(class, capacity).clamp(1, most));
            self.flush(heap, class, stack, kept, Some(self.own_shard.get()));
        }
        self.resize(heap, class, capacity);
    }

    /// Frees all but the newest `kept` chunks of a stack that is settled. `sender` is as for `Heap::free_of_class`.
    #[inline]
    fn flush(
        &self,
        heap: &Heap,
        class: HeapClass,
        stack: &ChunkStack,
        kept: usize,
        sender: Option<usize>,
    ) {
        stack.flush(kept, |chunks| {
            self.capacities.note_taken(class, -(chunks.len() as i16));
            // SAFETY: a bin holds free chunks of its class and heap.
            unsafe { heap.free_of_class(chunks, class, sender) }
        });
    }

    /// The capacity that a class should have after a miss. Another class may have to shrink first.
    #[inline]
    fn capacity_after(&self, heap: &Heap, class: HeapClass, miss: Miss) -> usize {
        let (allowance, capacity) = (&heap.cache_allowance, |class| self.bin(class).capacity());
        if let Some((other, capacity)) = self.capacities.make_space(allowance, capacity) {
            self.settle(other);
            self.resize(heap, other, capacity);
        }
        self.capacities.after_miss(allowance, (class, capacity(class)), miss, self.calls.get())
    }

    /// Empties a bin that is settled, and lets it start small again.
    fn forget(&self, heap: &Heap, class: HeapClass) {
        let capacity = self.bin(class).capacity();
        if capacity > 0 {
            self.resize(heap, class, 0);
        }
        self.capacities.forget(&heap.cache_allowance, class, capacity);
    }

    /// Sets the capacity of a bin that is settled. Frees the chunks that no longer fit, or moves the stacks to more
    /// slots.
    #[inline]
    fn resize(&self, heap: &Heap, class: HeapClass, capacity: usize) {
        let (bin, most) = (self.bin(class), usize::from(limits(class).most));
        if capacity == bin.capacity() {
            return;
        }
        let capacity = capacity.min(most);
        for stack in bin.stacks() {
            self.flush(heap, class, stack, capacity, None);
        }
        // SAFETY: only an open cache is resized, and `SLOT_BYTES` has room for each bin to take each of `SLOT_STEPS`
        // once. The flush has left no more chunks than the capacity.
        unsafe {
            if capacity > bin.slot_count() {
                let step = SLOT_STEPS.into_iter().find(|&step| step >= capacity);
                let count = step.map_or(most, |step| step.min(most));
                let used = self.used_slots.replace(self.used_slots.get() + 2 * count);
                bin.move_to(self.slots.get().unwrap_unchecked().add(used), count);
            }
            bin.set_capacity(capacity);
        }
    }
}

/// A cache is swept each second, and whenever the heap has grown by this much or by a 32nd.
const SWEEP_GROWTH: usize = 1 << 20;
/// A thread that ticks this often within one reading of the clock calls often enough that it need not tick at every
/// call.
const BUSY_TICKS: usize = 8;

pub(super) struct Upkeep {
    /// The time of the last tick, in milliseconds. Other threads read it to see whether this thread sleeps.
    pub(super) last_tick: Gauge,
    ticks_since: Cell<usize>,
    last_sweep: Cell<usize>,
    sweeps_at_bytes: Cell<usize>,
}

impl Upkeep {
    pub(super) const fn new() -> Self {
        Self {
            last_tick: Gauge::new(0),
            ticks_since: Cell::new(0),
            last_sweep: Cell::new(0),
            sweeps_at_bytes: Cell::new(0),
        }
    }

    /// Starts afresh, for a cache that is empty and whose thread is awake.
    pub(super) fn restart(&self) {
        self.last_tick.set(os::milliseconds());
        self.sweeps_at_bytes.set(0);
    }
}

impl SlowPath<'_> {
    #[inline(never)]
    pub(super) fn tick(&self) {
        let Some(cache) = self.cache() else { return };
        let (upkeep, resident, now) =
            (&cache.upkeep, self.heap.residency.bytes(), os::milliseconds());
        if resident >= upkeep.sweeps_at_bytes.get() {
            self.sweep_and_plan();
        }
        if upkeep.last_tick.get() != now {
            self.tick_at(now);
        }
        // While there is memory to return, a thread that allocates seldom ticks at every call.
        upkeep.ticks_since.update(|ticks| ticks.saturating_add(1));
        cache
            .alerts
            .set_eager(upkeep.ticks_since.get() < BUSY_TICKS && self.heap.residency.has_work());
    }

    pub(super) fn tick_at(&self, now: usize) {
        let Some(cache) = self.cache() else { return };
        cache.upkeep.last_tick.set(now);
        cache.upkeep.ticks_since.set(0);
        let windows = now.wrapping_sub(cache.upkeep.last_sweep.get()) / WINDOW_MS;
        if windows > 0 {
            cache.upkeep.last_sweep.set(now);
            cache.age(windows);
            self.sweep_and_plan();
        }
        self.heap.step(now);
    }

    fn sweep_and_plan(&self) {
        let (Some(cache), resident) = (self.cache(), self.heap.residency.bytes()) else { return };
        cache.upkeep.sweeps_at_bytes.set(resident + SWEEP_GROWTH.max(resident / 32));
        self.sweep();
    }
}
