//! One class's chunks in a thread's cache.
//!
//! ```text
//! ready   | c c c c . . . . |     allocations pop here, and Rust's frees push here
//! freed   | c c . . . . . . |     C's frees push here; when `ready` runs out, the two change places
//! ```
//!
//! C's `free` must look its class up, and with one stack the next allocation would have to wait for that. Rust
//! gives the size, so it does better to have the chunk used again at once, while that is in the processor's cache.
//!
//! Only the pushes to `ready` are counted one by one. All other calls follow from how the lengths have changed since
//! the bin was last *settled*, which is when its calls were added to the thread's counts. `cache.rs` says what the
//! owner, a scavenger, an alert, a section and a tick are.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU16, Ordering::Relaxed};

use crate::sys::sync::{Alerts, PublishedPointer};
use crate::sys::{invariant, prefetch};

/// A stack of free chunks. Only the owner writes to it, except that a scavenger writes `taken`.
#[repr(C)]
pub(super) struct ChunkStack {
    /// One past the last slot in use.
    top: PublishedPointer<NonNull<u8>>,
    bottom: AtomicPtr<NonNull<u8>>,
    /// One past the last slot within the capacity.
    limit: Cell<*mut NonNull<u8>>,
    /// The stack's length when it was last settled.
    settled_len: AtomicU16,
    /// How many chunks at the bottom of the stack a scavenger has freed.
    taken: AtomicU16,
    slot_count: AtomicU16,
    /// The pushes to `ready`, and how many of them have been settled. The 256th push fails, so that the slow path gets
    /// a chance to tick.
    pushes: AtomicU8,
    settled_pushes: AtomicU8,
}

impl ChunkStack {
    const fn new() -> Self {
        Self {
            top: PublishedPointer::new(),
            limit: Cell::new(null_mut()),
            bottom: AtomicPtr::new(null_mut()),
            settled_len: AtomicU16::new(0),
            taken: AtomicU16::new(0),
            slot_count: AtomicU16::new(0),
            pushes: AtomicU8::new(0),
            settled_pushes: AtomicU8::new(0),
        }
    }

    #[inline(always)]
    fn bottom(&self) -> *mut NonNull<u8> {
        self.bottom.load(Relaxed)
    }

    #[inline(always)]
    fn slots_below(&self, slot: *mut NonNull<u8>) -> usize {
        slot.addr().wrapping_sub(self.bottom().addr()) / size_of::<NonNull<u8>>()
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.slots_below(self.top.get())
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.top.get() == self.limit.get()
    }

    /// The stack's length when it was last settled, and its length now. Any thread may ask.
    fn lengths(&self) -> (usize, usize) {
        let (settled, len) = (self.settled_len.load(Relaxed).into(), self.len());
        // Another thread can read one stack's top and the other's bottom while they change places.
        (settled, if len <= self.slot_count.load(Relaxed).into() { len } else { settled })
    }

    /// Like `lengths`, for the owner, and records the present length as the settled one.
    #[inline(always)]
    fn settle_length(&self) -> (usize, usize) {
        let lengths = (self.settled_len.load(Relaxed).into(), self.len());
        self.settled_len.store(lengths.1 as u16, Relaxed);
        lengths
    }

    /// # Safety
    /// As for `CacheBin::push`.
    #[inline(always)]
    unsafe fn push_if(&self, chunk: NonNull<u8>, is_allowed: impl FnOnce() -> bool) -> bool {
        let top = self.top.get();
        let is_pushed = top != self.limit.get() && is_allowed();
        if is_pushed {
            // SAFETY: `top` is below `limit`, and every slot below `limit` belongs to this stack.
            unsafe {
                top.write(chunk);
                self.top.set(top.add(1));
            }
        }
        is_pushed
    }

    /// Points the stack at `len` chunks from `bottom` on. Only the owner calls this, on a stack that is settled.
    #[inline(always)]
    fn set(&self, bottom: *mut NonNull<u8>, len: usize) {
        self.bottom.store(bottom, Relaxed);
        self.top.set(bottom.wrapping_add(len));
        self.settled_len.store(len as u16, Relaxed);
    }

    /// Removes all but the newest `kept` chunks, and hands them to `free`. Chunks that a scavenger has taken are
    /// removed too, but not handed over. Only the owner calls this, within a section, on a stack that is settled.
    #[inline]
    pub(super) fn flush(&self, kept: usize, free: impl FnOnce(&[NonNull<u8>])) {
        let (slots, taken) = (self.bottom(), usize::from(self.taken.load(Relaxed)));
        let count = self.len().saturating_sub(kept).max(taken);
        if count > 0 {
            let kept = self.len() - count;
            self.taken.store(0, Relaxed);
            // SAFETY: the slots from `taken` to the length hold free chunks.
            unsafe {
                free(core::slice::from_raw_parts(slots.add(taken), count - taken));
                slots.copy_from(slots.add(count), kept);
            }
            self.set(slots, kept);
        }
    }

    /// The chunks in the stack, without those that a scavenger has taken.
    ///
    /// # Safety
    /// The caller is the owner, or a scavenger within `Alerts::scavenge`.
    pub(super) unsafe fn chunks(&self) -> &[NonNull<u8>] {
        let (taken, len) = (self.taken.load(Relaxed).into(), self.slots_below(self.top.observe()));
        match len.checked_sub(taken) {
            // SAFETY: the slots from `taken` to the top hold chunks, and during a scavenge the owner writes only above
            // the top.
            Some(count @ 1..) => unsafe {
                core::slice::from_raw_parts(self.bottom().add(taken), count)
            },
            _ => &[],
        }
    }

    /// Records that a scavenger has freed the first `count` of the chunks that `chunks` gave.
    pub(super) fn mark_taken(&self, count: usize) {
        self.taken.store(self.taken.load(Relaxed) + count as u16, Relaxed);
    }
}

/// The two stacks of one class. All zeroes is a valid bin with no capacity.
#[repr(C, align(64))]
pub(super) struct CacheBin {
    pub(super) ready: ChunkStack,
    pub(super) freed: ChunkStack,
}

impl CacheBin {
    pub(super) const fn new() -> Self {
        Self { ready: ChunkStack::new(), freed: ChunkStack::new() }
    }

    pub(super) fn stacks(&self) -> [&ChunkStack; 2] {
        [&self.ready, &self.freed]
    }

    /// How many chunks each stack may hold.
    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        self.freed.slots_below(self.freed.limit.get())
    }

    /// Whether either stack holds a chunk. Any thread may ask.
    pub(super) fn has_chunks(&self) -> bool {
        self.stacks().iter().any(|stack| stack.len() > stack.taken.load(Relaxed).into())
    }

    /// How many slots each stack has.
    pub(super) fn slot_count(&self) -> usize {
        self.freed.slot_count.load(Relaxed).into()
    }

    /// `None` if no chunk is ready, or there is an alert.
    #[inline(always)]
    pub(super) fn pop(&self, alerts: &Alerts) -> Option<NonNull<u8>> {
        let top = self.ready.top.get();
        if top == self.ready.bottom() || !alerts.try_pop(&self.ready.top, top) {
            return None;
        }
        // SAFETY: the stack is not empty, so the slot below the top holds a chunk. The slot below that can be read,
        // since `move_to` requires one in front of the stack.
        unsafe {
            // Stores to memory that is not in the processor's cache wait one after another, so fetch the next chunk
            // early.
            prefetch(top.sub(2).cast::<*const u8>().read());
            Some(top.sub(1).read())
        }
    }

    /// Pushes on `ready`, for a free that knows its size. Returns false, having done nothing, if there is no space or a
    /// tick is due.
    ///
    /// # Safety
    /// `chunk` is of this bin's class and heap, has its block's provenance, and is not used again.
    #[inline(always)]
    pub(super) unsafe fn push(&self, chunk: NonNull<u8>) -> bool {
        let pushes = &self.ready.pushes;
        let count = || {
            pushes.load(Relaxed).checked_add(1).map(|count| pushes.store(count, Relaxed)).is_some()
        };
        // SAFETY: the caller gives up a chunk of this bin's class.
        unsafe { self.ready.push_if(chunk, count) }
    }

    /// Pushes on `freed`, for a free that has had to look its class up. Returns false, having done nothing, if there is
    /// no space.
    ///
    /// # Safety
    /// As for `push`.
    #[inline(always)]
    pub(super) unsafe fn push_for_later(&self, chunk: NonNull<u8>) -> bool {
        // SAFETY: the caller gives up a chunk of this bin's class.
        unsafe { self.freed.push_if(chunk, || true) }
    }

    #[inline(always)]
    fn unsettled_pushes(&self) -> u8 {
        self.ready.pushes.load(Relaxed).saturating_sub(self.ready.settled_pushes.load(Relaxed))
    }

    /// The pops and pushes since the bin was last settled. Any thread may ask, and the answer is exact unless the owner
    /// is in a call.
    pub(super) fn unsettled(&self) -> (usize, usize) {
        calls(self.unsettled_pushes(), self.ready.lengths(), self.freed.lengths())
    }
}

/// Works out the pops and pushes from the pushes to `ready`, and from each stack's settled and present length.
#[inline(always)]
fn calls(pushes: u8, ready: (usize, usize), freed: (usize, usize)) -> (usize, usize) {
    let pushes = usize::from(pushes);
    ((ready.0 + pushes).saturating_sub(ready.1), pushes + freed.1.saturating_sub(freed.0))
}

/// Only the owner calls these methods, and only within a section. All but `settle` need a bin that is settled.
impl CacheBin {
    /// Settles the bin, and returns the pops and pushes since it was last settled.
    #[inline(always)]
    pub(super) fn settle(&self) -> (usize, usize) {
        let pushes = self.unsettled_pushes();
        self.ready.settled_pushes.store(self.ready.pushes.load(Relaxed), Relaxed);
        calls(pushes, self.ready.settle_length(), self.freed.settle_length())
    }

    /// Resets the count that makes every 256th `push` fail. The caller must then tick if that is due.
    #[inline(always)]
    pub(super) fn restart_pushes(&self) {
        self.ready.pushes.store(0, Relaxed);
        self.ready.settled_pushes.store(0, Relaxed);
    }

    /// Makes the freed chunks the ready ones.
    ///
    /// # Safety
    /// No chunk is ready, and no scavenger has taken any.
    #[inline(always)]
    pub(super) unsafe fn swap(&self) {
        invariant!(self.unsettled() == (0, 0), "a bin is settled before its stacks change places");
        let (empty, full) = (self.ready.bottom(), self.freed.bottom());
        self.ready.set(full, self.freed.len());
        self.ready.limit.swap(&self.freed.limit);
        self.freed.set(empty, 0);
    }

    /// Takes the next ready chunk, whatever the alerts. The next `settle` counts this as a pop.
    #[inline(always)]
    pub(super) fn take(&self) -> Option<NonNull<u8>> {
        let top = self.ready.top.get();
        // SAFETY: the stack is not empty, so the slot below the top holds a chunk.
        (top != self.ready.bottom()).then(|| unsafe {
            self.ready.top.set(top.sub(1));
            top.sub(1).read()
        })
    }

    /// Lets `fill` write chunks into `wanted` slots, from the last down. `fill` returns how many it left empty.
    ///
    /// # Safety
    /// No chunk is ready, `wanted` is from 1 to the capacity, and `fill` gives chunks of the bin's class.
    #[inline]
    pub(super) unsafe fn refill(
        &self,
        wanted: usize,
        fill: impl FnOnce(&mut [MaybeUninit<NonNull<u8>>]) -> usize,
    ) {
        let slots = self.ready.bottom();
        // SAFETY: `wanted` is within the capacity, so those slots exist, and `fill` has written all but the first
        // `missing`.
        unsafe {
            let missing = fill(core::slice::from_raw_parts_mut(slots.cast(), wanted));
            if missing > 0 {
                slots.copy_from(slots.add(missing), wanted - missing);
            }
            self.ready.set(slots, wanted - missing);
        }
    }

    /// Moves each stack to `slot_count` slots. The capacity must be set next.
    ///
    /// # Safety
    /// `slots` points to `2 * slot_count` slots that are this bin's for good, with one in front that can be read.
    /// `slot_count` is more than each stack has now.
    pub(super) unsafe fn move_to(&self, slots: NonNull<NonNull<u8>>, slot_count: usize) {
        for (stack, offset) in self.stacks().into_iter().zip([0, slot_count]) {
            let (bottom, len) = (slots.as_ptr().wrapping_add(offset), stack.len());
            if len > 0 {
                // SAFETY: the new slots do not overlap the old ones, and there are more of them.
                unsafe { bottom.copy_from_nonoverlapping(stack.bottom(), len) };
            }
            stack.slot_count.store(slot_count as u16, Relaxed);
            stack.set(bottom, len);
        }
    }

    /// # Safety
    /// Each stack has at least `capacity` slots, and holds at most `capacity` chunks.
    pub(super) unsafe fn set_capacity(&self, capacity: usize) {
        for stack in self.stacks() {
            invariant!(stack.len() <= capacity, "a bin's chunks fit its capacity");
            stack.limit.set(stack.bottom().wrapping_add(capacity));
        }
    }
}
