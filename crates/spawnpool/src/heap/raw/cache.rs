//! One thread's cache: for each class, a stack of chunks that it moves to and from the pages in
//! batches.
//!
//! The fast paths count nothing by themselves. A pop is counted in the same word as the stack's
//! length, and the pushes follow from how that length has changed.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::heap::Heap;
use super::pages::{Batch, SHARED};
use super::residency::WINDOW_MS;
use crate::heap::route::{CHUNK_UNIT, CLASSES, Class, Shape};
use crate::heap::totals::Tally;
use crate::sys::{invariant, os, prefetch};

const MAX_CHUNKS: usize = 127;
const MAX_BYTES: usize = 32 * 1024;
/// A stack starts at this fraction of its full size, and doubles whenever that is not enough.
const SLOW_START: usize = 8;
/// A pop adds this to its bin's state.
const POP: u32 = 1 << 21;
/// The 1,024th pop sets this bit. It is the heap's only clock while the cache serves everything.
const TICK: u32 = 1 << 31;
/// Popping an empty bin borrows from this bit, so one test finds both reasons for the slow path.
const EMPTY: u32 = 1 << 8;
/// A thread publishes its counts when its live bytes have changed by this much.
const PUBLISH_BYTES: usize = 64 * 1024;
/// Or after this many calls.
const PUBLISH_CALLS: u64 = 4096;
/// A cache is swept each second, and whenever the heap has grown by this much or by a 32nd.
const SWEEP_GROWTH: usize = 1 << 20;

#[repr(C)]
struct Bin {
    /// The pops since the last tick, above the length.
    state: Cell<u32>,
    /// 0 while there are no slots.
    capacity: Cell<u8>,
    /// The length and the pops when they were last added to the tally.
    settled_len: Cell<u8>,
    settled_pops: Cell<u16>,
    slots: Cell<*mut NonNull<u8>>,
}

impl Bin {
    #[inline(always)]
    fn len(&self) -> usize {
        usize::from(self.state.get() as u8)
    }

    fn pops(&self) -> u16 {
        (self.state.get() / POP) as u16
    }

    /// Changes the length without counting pushes or pops. All those so far must have been added to
    /// the tally by `settle`, which finds the pushes from the length.
    ///
    /// # Safety
    /// The slots below `len` hold free chunks.
    unsafe fn set_len(&self, len: usize) {
        invariant!(
            self.len() == usize::from(self.settled_len.get()),
            "a bin is settled before it is resized"
        );
        invariant!(len <= usize::from(self.capacity.get()), "a bin's chunks fit its slots");
        self.state.set(u32::from(self.pops()) * POP + len as u32);
        self.settled_len.set(len as u8);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Unused,
    Open,
    /// The thread is ending, and each call goes straight to the pages.
    Closed,
}

/// It starts as all zeroes, so that a thread costs nothing until it allocates.
#[repr(C)]
pub(in crate::heap) struct Cache {
    bins: [Bin; CLASSES],
    /// A bit for each bin that has been used since the last sweep.
    used_bins: Cell<u128>,
    tally: Cell<Tally>,
    pub(super) phase: Cell<Phase>,
    home: Cell<usize>,
    last_tick: Cell<usize>,
    last_sweep: Cell<usize>,
    sweeps_at_bytes: Cell<usize>,
    seen_trims: Cell<usize>,
}

fn full_capacity(class: Class) -> usize {
    (MAX_BYTES / class.bytes()).min(MAX_CHUNKS)
}

fn shape_of_slots(class: Class) -> Shape {
    Shape {
        units: ((1 + full_capacity(class)) * size_of::<usize>()).div_ceil(CHUNK_UNIT),
        align: 1,
    }
}

impl Cache {
    pub(super) const fn new() -> Self {
        Self::in_phase(Phase::Unused)
    }

    pub(super) const fn in_phase(phase: Phase) -> Self {
        Self {
            bins: [const {
                Bin {
                    state: Cell::new(0),
                    capacity: Cell::new(0),
                    settled_len: Cell::new(0),
                    settled_pops: Cell::new(0),
                    slots: Cell::new(core::ptr::null_mut()),
                }
            }; CLASSES],
            used_bins: Cell::new(0),
            tally: Cell::new(Tally::ZERO),
            phase: Cell::new(phase),
            home: Cell::new(0),
            last_tick: Cell::new(0),
            last_sweep: Cell::new(0),
            sweeps_at_bytes: Cell::new(0),
            seen_trims: Cell::new(0),
        }
    }

    #[inline(always)]
    fn bin(&self, class: Class) -> &Bin {
        // SAFETY: there is a bin for each class.
        unsafe { self.bins.get_unchecked(class.index()) }
    }

    #[inline(always)]
    pub(super) fn pop(&self, class: Class) -> Option<NonNull<u8>> {
        let bin = self.bin(class);
        let state = bin.state.get().wrapping_add(POP - 1);
        if state & (TICK | EMPTY) != 0 {
            return None;
        }
        bin.state.set(state);
        // SAFETY: the slots below the old length hold chunks, and there is one more in front.
        let (chunk, next) = unsafe {
            let top = bin.slots.get().add(usize::from(state as u8));
            (top.read(), top.sub(1).read().as_ptr())
        };
        // Stores to memory that is not in the cache wait one after another, so fetch it early.
        prefetch(next);
        prefetch(next.wrapping_add(class.index() * CHUNK_UNIT));
        Some(chunk)
    }

    /// Returns false, having done nothing, if there is no room.
    ///
    /// # Safety
    /// `chunk` is of this class and of this cache's heap, has its block's provenance, and is not
    /// used again.
    #[inline(always)]
    pub(super) unsafe fn push(&self, class: Class, chunk: NonNull<u8>) -> bool {
        let bin = self.bin(class);
        let state = bin.state.get();
        let has_room = (state as u8) < bin.capacity.get();
        if has_room {
            // SAFETY: there are slots up to the capacity.
            unsafe { bin.slots.get().add(usize::from(state as u8)).write(chunk) };
            bin.state.set(state + 1);
        }
        has_room
    }

    /// # Safety
    /// Every later call names the same heap.
    pub(super) unsafe fn open(&self, heap: &Heap) {
        invariant!(self.phase.get() != Phase::Open, "a cache is opened once");
        self.home.set(heap.join());
        self.phase.set(Phase::Open);
    }

    pub(super) fn close(&self, heap: &Heap) {
        if self.phase.replace(Phase::Closed) == Phase::Open {
            self.empty(heap);
            heap.leave(self.home());
        }
    }

    pub(in crate::heap) fn home(&self) -> usize {
        self.home.get()
    }

    /// For when `pop` fails.
    pub(super) fn refill_and_pop(&self, heap: &Heap, class: Class) -> Option<NonNull<u8>> {
        let bin = self.settle(class);
        if (bin.state.get() + POP) & TICK != 0 {
            bin.state.set(bin.len() as u32);
            bin.settled_pops.set(0);
            self.tick(heap);
        }
        if bin.len() == 0 {
            let was_full_size = usize::from(bin.capacity.get()) == full_capacity(class);
            if !self.widen(heap, class) {
                let chunk = heap.alloc_chunk(self.home(), class.shape())?;
                self.count(heap, 1, 0, class.bytes().cast_signed());
                return Some(chunk);
            }
            let wanted = usize::from(bin.capacity.get()).div_ceil(2);
            // SAFETY: there are slots up to the capacity, and none holds a chunk.
            let slots = unsafe { core::slice::from_raw_parts_mut(bin.slots.get().cast(), wanted) };
            let cursor = if was_full_size { class.index() } else { SHARED };
            let mut batch = Batch::new(slots, class.shape(), cursor);
            heap.alloc_chunks(self.home(), &mut batch);
            let missing = batch.missing();
            // SAFETY: both ranges are within the slots, and the batch has filled the second.
            unsafe {
                if missing > 0 {
                    bin.slots.get().copy_from(bin.slots.get().add(missing), wanted - missing);
                }
                bin.set_len(wanted - missing);
            }
        }
        let chunk = self.pop(class);
        self.publish_if_due(heap);
        chunk
    }

    /// For when `push` fails.
    ///
    /// # Safety
    /// As for `push`.
    pub(super) unsafe fn flush_and_push(&self, heap: &Heap, class: Class, chunk: NonNull<u8>) {
        let bin = self.settle(class);
        if self.widen(heap, class) && bin.len() == usize::from(bin.capacity.get()) {
            // SAFETY: it has slots, and that many chunks.
            unsafe { self.flush(heap, class, bin.len().div_ceil(2)) };
        }
        // SAFETY: the chunk is of this class and heap, and goes to one place or the other.
        unsafe {
            if !self.push(class, chunk) {
                heap.free_chunks(&mut [chunk], class.shape().units);
                self.count(heap, 0, 1, -class.bytes().cast_signed());
            }
        }
        self.publish_if_due(heap);
    }

    /// Doubles a bin's capacity, up to its full size. Returns whether it has slots.
    #[inline]
    fn widen(&self, heap: &Heap, class: Class) -> bool {
        let (bin, full) = (self.bin(class), full_capacity(class));
        if bin.capacity.get() > 0 {
            bin.capacity.set((2 * usize::from(bin.capacity.get())).min(full) as u8);
        } else if self.phase.get() == Phase::Open
            && let Some(slots) = heap.alloc_chunk(self.home(), shape_of_slots(class))
        {
            let front = slots.cast::<NonNull<u8>>();
            // SAFETY: the shape has room for a slot in front, which `pop` reads only to prefetch.
            unsafe {
                front.write(slots);
                bin.slots.set(front.add(1).as_ptr());
            }
            bin.capacity.set(full.div_ceil(SLOW_START) as u8);
        }
        bin.capacity.get() > 0
    }

    /// Frees the `count` oldest chunks of a bin that is settled.
    ///
    /// # Safety
    /// The bin has slots, and at least `count` chunks.
    #[inline]
    unsafe fn flush(&self, heap: &Heap, class: Class, count: usize) {
        let bin = self.bin(class);
        let (slots, kept) = (bin.slots.get(), bin.len() - count);
        // SAFETY: the slots below the length hold free chunks of this class.
        unsafe {
            heap.free_chunks(core::slice::from_raw_parts_mut(slots, count), class.shape().units);
            slots.copy_from(slots.add(count), kept);
            bin.set_len(kept);
        }
    }

    /// Frees all that a bin has, its slots included.
    fn dissolve(&self, heap: &Heap, class: Class) {
        let bin = self.settle(class);
        if let Some(slots) = NonNull::new(bin.slots.get()) {
            // SAFETY: it has slots, and that many chunks.
            unsafe { self.flush(heap, class, bin.len()) };
            bin.capacity.set(0);
            bin.slots.set(core::ptr::null_mut());
            // SAFETY: `widen` allocated them with this shape, and the bin no longer has them.
            unsafe { heap.free_chunks(&mut [slots.sub(1).cast()], shape_of_slots(class).units) };
        }
    }

    pub(super) fn empty(&self, heap: &Heap) {
        Class::all().for_each(|class| self.dissolve(heap, class));
        self.publish(heap);
    }

    /// Moves what the fast paths have done in a bin into the tally.
    #[inline]
    fn settle(&self, class: Class) -> &Bin {
        let bin = self.bin(class);
        let pops = usize::from(bin.pops() - bin.settled_pops.replace(bin.pops()));
        let pushes = pops + bin.len() - usize::from(bin.settled_len.get());
        bin.settled_len.set(bin.len() as u8);
        self.used_bins.set(self.used_bins.get() | u128::from(pops + pushes > 0) << class.index());
        self.add(
            pops as u64,
            pushes as u64,
            (pops.cast_signed() - pushes.cast_signed()) * class.bytes().cast_signed(),
        );
        bin
    }

    #[inline]
    fn add(&self, allocs: u64, frees: u64, bytes: isize) {
        let tally = self.tally.get();
        let live_bytes = tally.live_bytes.wrapping_add(bytes);
        self.tally.set(Tally {
            allocs: tally.allocs + allocs,
            frees: tally.frees + frees,
            live_bytes,
        });
    }

    /// Counts calls that did not go through a bin.
    pub(super) fn count(&self, heap: &Heap, allocs: u64, frees: u64, bytes: isize) {
        self.add(allocs, frees, bytes);
        match self.phase.get() {
            Phase::Open => self.publish_if_due(heap),
            _ => self.publish(heap),
        }
    }

    #[inline]
    fn publish_if_due(&self, heap: &Heap) {
        let tally = self.tally.get();
        if tally.live_bytes.unsigned_abs() >= PUBLISH_BYTES
            || tally.allocs + tally.frees >= PUBLISH_CALLS
        {
            self.publish(heap);
            self.tick(heap);
        }
    }

    fn publish(&self, heap: &Heap) {
        heap.totals.publish(self.tally.replace(Tally::ZERO));
    }

    /// Makes the heap's totals exact as far as this thread goes.
    pub(in crate::heap) fn publish_all(&self, heap: &Heap) {
        Class::all().for_each(|class| _ = self.settle(class));
        self.publish(heap);
    }

    /// Does the work that a background thread would.
    #[inline(never)]
    fn tick(&self, heap: &Heap) {
        if heap.residency.bytes() >= self.sweeps_at_bytes.get() {
            self.sweep(heap);
        }
        let now = os::milliseconds();
        if self.last_tick.replace(now) != now {
            self.tick_at(heap, now);
        }
    }

    pub(super) fn tick_at(&self, heap: &Heap, now: usize) {
        let trims = heap.residency.trims.load(Relaxed);
        if self.seen_trims.replace(trims) != trims {
            self.empty(heap);
        }
        if now.wrapping_sub(self.last_sweep.get()) >= WINDOW_MS {
            self.last_sweep.set(now);
            self.sweep(heap);
        }
        heap.purge_idle(now);
    }

    /// Empties the bins that have not been used since the last sweep. One cached chunk is enough to
    /// keep a whole page from other uses.
    #[cold]
    fn sweep(&self, heap: &Heap) {
        let resident = heap.residency.bytes();
        self.sweeps_at_bytes.set(resident + SWEEP_GROWTH.max(resident / 32));
        self.publish_all(heap);
        let used = self.used_bins.take();
        Class::all()
            .filter(|class| used >> class.index() & 1 == 0)
            .for_each(|class| self.dissolve(heap, class));
    }

    /// Each piece of the heap that this cache holds, with its units.
    #[cfg(all(test, not(feature = "checks")))]
    pub(super) fn holdings(&self) -> std::vec::Vec<(NonNull<u8>, usize)> {
        let mut holdings = std::vec::Vec::new();
        for (class, bin) in Class::all().zip(&self.bins) {
            assert!(
                bin.len() <= bin.capacity.get().into()
                    && usize::from(bin.capacity.get()) <= full_capacity(class)
            );
            let front = (bin.capacity.get() > 0).then(|| bin.slots.get().wrapping_sub(1).cast());
            holdings.extend(
                front.and_then(NonNull::new).map(|front| (front, shape_of_slots(class).units)),
            );
            // SAFETY: the slots below the length hold chunks.
            holdings.extend(
                (0..bin.len())
                    .map(|at| (unsafe { bin.slots.get().add(at).read() }, class.shape().units)),
            );
        }
        holdings
    }
}
