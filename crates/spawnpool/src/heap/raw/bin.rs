//! One class's stack of chunks in a thread's cache.
//!
//! The fast paths count nothing by themselves. A pop is counted in the same word as the stack's
//! length, and the pushes follow from how that length has changed.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU8, AtomicU16, Ordering::Relaxed};

use crate::sys::sync::{Alerts, PublishedWord};
use crate::sys::{invariant, prefetch};

/// A pop adds this to the state.
const POP: u32 = 1 << 23;
/// The 256th pop sets this bit. It is the heap's only clock while the cache serves everything.
const TICK: u32 = 1 << 31;
/// Popping an empty bin borrows from this bit, so one test finds both reasons for the slow path.
const EMPTY: u32 = 1 << 16;

/// Only its owner changes it, but for `taken`.
#[repr(C, align(32))]
pub(super) struct CacheBin {
    /// The pops since the last tick, above the length.
    state: PublishedWord,
    capacity: Cell<u16>,
    /// The length and the pops when they were last added to the counts.
    settled_len: AtomicU16,
    settled_pops: AtomicU8,
    /// How many slots it has.
    slot_count: Cell<u16>,
    /// A scavenger has freed the chunks below this.
    taken: AtomicU16,
    /// What the highest slot in use holds. A pop that reads it here need not wait for the length.
    top: Cell<*mut u8>,
    slots: Cell<*mut NonNull<u8>>,
}

impl CacheBin {
    pub(super) const fn new() -> Self {
        Self {
            state: PublishedWord::new(0),
            capacity: Cell::new(0),
            settled_len: AtomicU16::new(0),
            settled_pops: AtomicU8::new(0),
            slot_count: Cell::new(0),
            taken: AtomicU16::new(0),
            top: Cell::new(core::ptr::null_mut()),
            slots: Cell::new(core::ptr::null_mut()),
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        usize::from(self.state.get() as u16)
    }

    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        self.capacity.get().into()
    }

    /// Any thread may ask.
    pub(super) fn has_chunks(&self) -> bool {
        self.len() > self.taken.load(Relaxed).into()
    }

    pub(super) fn slot_count(&self) -> usize {
        self.slot_count.get().into()
    }

    /// Moves its chunks to a longer run of slots.
    ///
    /// # Safety
    /// From `front` on there are `slot_count` slots and one more, for good. No scavenger is at work.
    pub(super) unsafe fn move_to(&self, front: NonNull<NonNull<u8>>, slot_count: usize) {
        // SAFETY: the slot in front is what a pop of the last chunk takes for the next top.
        unsafe {
            front.write(front.cast());
            let (old, new) = (self.slots.replace(front.add(1).as_ptr()), front.add(1).as_ptr());
            if self.len() > 0 {
                new.copy_from_nonoverlapping(old, self.len());
            }
        }
        self.slot_count.set(slot_count as u16);
    }

    /// # Safety
    /// It has that many slots, and no more chunks.
    pub(super) unsafe fn set_capacity(&self, capacity: usize) {
        invariant!(self.len() <= capacity, "a bin's chunks fit its slots");
        self.capacity.set(capacity as u16);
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
            let next = self.slots.get().add(usize::from(new as u16)).sub(1).read().as_ptr();
            (NonNull::new_unchecked(self.top.replace(next)), next)
        };
        // Stores to memory that is not in the cache wait one after another, so fetch it early.
        prefetch(next);
        prefetch(next.wrapping_add(stride));
        Some(chunk)
    }

    /// Returns false, having done nothing, if there is no slot_count.
    ///
    /// # Safety
    /// `chunk` is of this bin's class and heap, has its block's provenance, and is not used again.
    #[inline(always)]
    pub(super) unsafe fn push(&self, chunk: NonNull<u8>) -> bool {
        let state = self.state.get();
        let has_space = (state as u16) < self.capacity.get();
        if has_space {
            // SAFETY: there are slots up to the capacity.
            unsafe { self.slots.get().add(usize::from(state as u16)).write(chunk) };
            self.top.set(chunk.as_ptr());
            self.state.set(state + 1);
        }
        has_space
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
            (pops + usize::from(state as u16))
                .saturating_sub(self.settled_len.load(Relaxed).into()),
        )
    }

    /// Gives those pops and pushes, and counts afresh.
    #[inline]
    pub(super) fn settle(&self) -> (usize, usize) {
        let (calls, state) = (self.unsettled(), self.state.get());
        self.settled_len.store(state as u16, Relaxed);
        self.settled_pops.store((state / POP) as u8, Relaxed);
        calls
    }

    // The next five are for the owner, within its section, on a bin that is settled.

    /// Whether a tick is due. If so, the pops start again from 0.
    #[inline]
    pub(super) fn take_tick(&self) -> bool {
        let is_due = (self.state.get() + POP) & TICK != 0;
        if is_due {
            self.state.set(self.state.get() % POP);
            self.settled_pops.store(0, Relaxed);
        }
        is_due
    }

    /// # Safety
    /// It has slots, and those below `len` hold free chunks.
    #[inline]
    unsafe fn set_len(&self, len: usize) {
        invariant!(self.unsettled() == (0, 0), "a bin is settled before it is resized");
        invariant!(len <= self.capacity(), "a bin's chunks fit its slots");
        self.state.set(self.state.get() / POP * POP + len as u32);
        self.settled_len.store(len as u16, Relaxed);
        // SAFETY: there is a slot in front of the first.
        self.top.set(unsafe { self.slots.get().add(len).sub(1).read() }.as_ptr());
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
        let (taken, len) = (usize::from(self.taken.load(Relaxed)), self.state.observe() as u16);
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
        self.taken.store(self.taken.load(Relaxed) + count as u16, Relaxed);
    }
}
