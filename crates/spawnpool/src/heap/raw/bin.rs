//! One class's stack of chunks in a thread's cache.
//!
//! The fast paths count nothing by themselves. A pop is counted in the same word as the stack's
//! length, and the pushes follow from how that length has changed.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::sys::sync::{Alerts, StackState};
use crate::sys::{invariant, prefetch};

/// A pop adds this to the state.
const POP: u32 = 1 << 23;
/// The 256th pop sets this bit. It is the heap's only clock while the cache serves everything.
const TICK: u32 = 1 << 31;
/// Popping an empty bin borrows from this bit, so one test finds both reasons for the slow path.
const EMPTY: u32 = 1 << 8;

/// Only its owner changes it, but for `taken`.
#[repr(C)]
pub(super) struct Bin {
    /// The pops since the last tick, above the length.
    state: StackState,
    capacity: Cell<u8>,
    /// The length and the pops when they were last added to the tally.
    settled_len: AtomicU8,
    settled_pops: AtomicU8,
    /// A scavenger has freed the chunks below this.
    taken: AtomicU8,
    /// Set once, before the capacity is first raised.
    slots: Cell<*mut NonNull<u8>>,
}

impl Bin {
    pub(super) const fn new() -> Self {
        Self {
            state: StackState::new(),
            capacity: Cell::new(0),
            settled_len: AtomicU8::new(0),
            settled_pops: AtomicU8::new(0),
            taken: AtomicU8::new(0),
            slots: Cell::new(core::ptr::null_mut()),
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        usize::from(self.state.get() as u8)
    }

    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        self.capacity.get().into()
    }

    pub(super) fn has_slots(&self) -> bool {
        !self.slots.get().is_null()
    }

    /// # Safety
    /// From `front` on there is room for one more than any capacity that it will have, for good.
    pub(super) unsafe fn set_slots(&self, front: NonNull<NonNull<u8>>) {
        // SAFETY: there is room for a slot in front, which a pop reads only to prefetch.
        unsafe {
            front.write(front.cast());
            self.slots.set(front.add(1).as_ptr());
        }
    }

    /// # Safety
    /// It has that many slots, and no more chunks.
    pub(super) unsafe fn set_capacity(&self, capacity: usize) {
        invariant!(self.len() <= capacity, "a bin's chunks fit its slots");
        self.capacity.set(capacity as u8);
    }

    /// `None` if it is empty, a tick is due, or there is an alert. `stride` is about a chunk's size.
    #[inline(always)]
    pub(super) fn pop(&self, alerts: &Alerts, stride: usize) -> Option<NonNull<u8>> {
        let old = self.state.get();
        let new = old.wrapping_add(POP - 1);
        if new & (TICK | EMPTY) != 0 || !alerts.try_pop(&self.state, old, new) {
            return None;
        }
        // SAFETY: the slots below the old length hold chunks, and there is one more in front.
        let (chunk, next) = unsafe {
            let top = self.slots.get().add(usize::from(new as u8));
            (top.read(), top.sub(1).read().as_ptr())
        };
        // Stores to memory that is not in the cache wait one after another, so fetch it early.
        prefetch(next);
        prefetch(next.wrapping_add(stride));
        Some(chunk)
    }

    /// Returns false, having done nothing, if there is no room.
    ///
    /// # Safety
    /// `chunk` is of this bin's class and heap, has its block's provenance, and is not used again.
    #[inline(always)]
    pub(super) unsafe fn push(&self, chunk: NonNull<u8>) -> bool {
        let state = self.state.get();
        let has_room = (state as u8) < self.capacity.get();
        if has_room {
            // SAFETY: there are slots up to the capacity.
            unsafe { self.slots.get().add(usize::from(state as u8)).write(chunk) };
            self.state.set(state + 1);
        }
        has_room
    }

    /// The pops and pushes since it was last settled. Any thread may ask, and gets the truth unless
    /// the owner is in a call.
    #[inline]
    pub(super) fn unsettled(&self) -> (usize, usize) {
        let state = self.state.get();
        let pops =
            usize::from(((state / POP) as u8).saturating_sub(self.settled_pops.load(Relaxed)));
        (
            pops,
            (pops + usize::from(state as u8)).saturating_sub(self.settled_len.load(Relaxed).into()),
        )
    }

    /// Gives those pops and pushes, and whether a tick is due, and counts afresh.
    #[inline]
    pub(super) fn settle(&self) -> (usize, usize, bool) {
        let ((pops, pushes), mut state) = (self.unsettled(), self.state.get());
        let is_tick = (state + POP) & TICK != 0;
        if is_tick {
            state %= POP;
            self.state.set(state);
        }
        self.settled_len.store(state as u8, Relaxed);
        self.settled_pops.store((state / POP) as u8, Relaxed);
        (pops, pushes, is_tick)
    }

    // The next four are for the owner, within its section, on a bin that is settled.

    /// # Safety
    /// The slots below `len` hold free chunks.
    #[inline]
    unsafe fn set_len(&self, len: usize) {
        invariant!(self.unsettled() == (0, 0), "a bin is settled before it is resized");
        invariant!(len <= self.capacity(), "a bin's chunks fit its slots");
        self.state.set(self.state.get() / POP * POP + len as u32);
        self.settled_len.store(len as u8, Relaxed);
    }

    /// Takes the top chunk, whatever the alerts, and does not count it.
    #[inline]
    pub(super) fn take(&self) -> Option<NonNull<u8>> {
        let len = self.len().checked_sub(1)?;
        // SAFETY: the slots below the old length hold chunks.
        unsafe {
            self.set_len(len);
            Some(self.slots.get().add(len).read())
        }
    }

    /// Lets `fill` put chunks at the end of `wanted` slots. It says how many are missing before those.
    ///
    /// # Safety
    /// The bin is empty, `wanted` is from 1 to its capacity, and `fill` gives chunks of its class.
    #[inline]
    pub(super) unsafe fn refill(
        &self,
        wanted: usize,
        fill: impl FnOnce(&mut [MaybeUninit<NonNull<u8>>]) -> usize,
    ) {
        let slots = self.slots.get();
        // SAFETY: there are slots up to the capacity, and `fill` has filled those that are kept.
        unsafe {
            let missing = fill(core::slice::from_raw_parts_mut(slots.cast(), wanted));
            if missing > 0 {
                slots.copy_from(slots.add(missing), wanted - missing);
            }
            self.set_len(wanted - missing);
        }
    }

    /// Hands all but the newest `kept` chunks to `free`, but for those that a scavenger has taken.
    #[inline]
    pub(super) fn flush(&self, kept: usize, free: impl FnOnce(&mut [NonNull<u8>])) {
        let (slots, taken) = (self.slots.get(), usize::from(self.taken.load(Relaxed)));
        let count = self.len().saturating_sub(kept).max(taken);
        if count > 0 {
            let kept = self.len() - count;
            self.taken.store(0, Relaxed);
            // SAFETY: the slots from `taken` to the length hold free chunks.
            unsafe {
                free(core::slice::from_raw_parts_mut(slots.add(taken), count - taken));
                slots.copy_from(slots.add(count), kept);
                self.set_len(kept);
            }
        }
    }

    /// The chunks that it holds.
    ///
    /// # Safety
    /// The caller is the owner, or a scavenger to whom the alerts have given the cache.
    pub(super) unsafe fn chunks(&self) -> &[NonNull<u8>] {
        let (taken, len) = (usize::from(self.taken.load(Relaxed)), self.state.observe() as u8);
        match usize::from(len).checked_sub(taken) {
            // SAFETY: these slots hold chunks, and the owner only writes those above.
            Some(count @ 1..) => unsafe {
                core::slice::from_raw_parts(self.slots.get().add(taken), count)
            },
            _ => &[],
        }
    }

    /// Takes the first `count` of `chunks` from the owner.
    pub(super) fn mark_taken(&self, count: usize) {
        self.taken.store(self.taken.load(Relaxed) + count as u8, Relaxed);
    }
}
