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
//! Only the pushes to `ready` are counted one by one. All other calls follow from how the lengths have changed.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU16, Ordering::Relaxed};

use crate::sys::sync::{Alerts, PublishedPointer};
use crate::sys::{invariant, prefetch};

/// Only its owner changes it, but for `taken`.
#[repr(C)]
pub(super) struct ChunkStack {
    /// One past the last slot in use.
    top: PublishedPointer<NonNull<u8>>,
    bottom: AtomicPtr<NonNull<u8>>,
    /// One past the last slot within the capacity.
    limit: Cell<*mut NonNull<u8>>,
    /// Its length when its calls were last added to the counts.
    settled_len: AtomicU16,
    /// A scavenger has freed the chunks below this.
    taken: AtomicU16,
    slot_count: AtomicU16,
    /// The pushes to `ready`, and how many of them have been settled. The 256th takes the slow path, for its tick.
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

    /// Its length when it was settled, and now. Any thread may ask.
    fn lengths(&self) -> (usize, usize) {
        let (settled, len) = (self.settled_len.load(Relaxed).into(), self.len());
        // Another thread can read one stack's top and the other's bottom while they change places.
        (settled, if len <= self.slot_count.load(Relaxed).into() { len } else { settled })
    }

    /// The same for the owner, and the length counts as settled from now on.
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
            // SAFETY: there are slots up to the limit.
            unsafe {
                top.write(chunk);
                self.top.set(top.add(1));
            }
        }
        is_pushed
    }

    /// For the owner, on a stack that is settled.
    #[inline(always)]
    fn set(&self, bottom: *mut NonNull<u8>, len: usize) {
        self.bottom.store(bottom, Relaxed);
        self.top.set(bottom.wrapping_add(len));
        self.settled_len.store(len as u16, Relaxed);
    }

    /// Hands all but the newest `kept` chunks to `free`, but for those that a scavenger has taken. For the owner,
    /// within its section, on a stack that is settled.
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

    /// The chunks that it holds.
    ///
    /// # Safety
    /// The caller is the owner, or a scavenger to whom the alerts have given the cache.
    pub(super) unsafe fn chunks(&self) -> &[NonNull<u8>] {
        let (taken, len) = (self.taken.load(Relaxed).into(), self.slots_below(self.top.observe()));
        match len.checked_sub(taken) {
            // SAFETY: these slots hold chunks, and the owner only writes those above.
            Some(count @ 1..) => unsafe {
                core::slice::from_raw_parts(self.bottom().add(taken), count)
            },
            _ => &[],
        }
    }

    /// Takes the first `count` of `chunks` from the owner.
    pub(super) fn mark_taken(&self, count: usize) {
        self.taken.store(self.taken.load(Relaxed) + count as u16, Relaxed);
    }
}

/// All zeroes is one with no capacity.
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

    /// Any thread may ask.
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
        // SAFETY: the slots below the top hold chunks, and there is one more in front of them.
        unsafe {
            // Stores to memory that is not in the cache wait one after another, so fetch the next chunk early.
            prefetch(top.sub(2).cast::<*const u8>().read());
            Some(top.sub(1).read())
        }
    }

    /// For a free that knows its size. Returns false, having done nothing, if there is no space or a tick is due.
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

    /// For a free that has had to look its class up. Returns false, having done nothing, if there is no space.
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

    /// The pops and pushes since it was last settled. Any thread may ask, and gets the truth unless
    /// the owner is in a call.
    pub(super) fn unsettled(&self) -> (usize, usize) {
        calls(self.unsettled_pushes(), self.ready.lengths(), self.freed.lengths())
    }
}

/// The pops and pushes, from the pushes to `ready` and each stack's lengths before and after.
#[inline(always)]
fn calls(pushes: u8, ready: (usize, usize), freed: (usize, usize)) -> (usize, usize) {
    let pushes = usize::from(pushes);
    ((ready.0 + pushes).saturating_sub(ready.1), pushes + freed.1.saturating_sub(freed.0))
}

/// These are for the owner, within its section. All but `settle` need a bin that is settled.
impl CacheBin {
    /// Gives the pops and pushes since the last such call.
    #[inline(always)]
    pub(super) fn settle(&self) -> (usize, usize) {
        let pushes = self.unsettled_pushes();
        self.ready.settled_pushes.store(self.ready.pushes.load(Relaxed), Relaxed);
        calls(pushes, self.ready.settle_length(), self.freed.settle_length())
    }

    /// Lets `push` go on. The caller then sees to any tick that is due.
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

    /// Takes the next ready chunk, whatever the alerts. It counts as a pop.
    #[inline(always)]
    pub(super) fn take(&self) -> Option<NonNull<u8>> {
        let top = self.ready.top.get();
        // SAFETY: the slots below the top hold chunks.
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
        // SAFETY: there are slots up to the capacity, and `fill` has filled those that are kept.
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
    /// From `slots` on there are twice that many for good, and one in front that can be read. They are more
    /// than it has now.
    pub(super) unsafe fn move_to(&self, slots: NonNull<NonNull<u8>>, slot_count: usize) {
        for (stack, offset) in self.stacks().into_iter().zip([0, slot_count]) {
            let (bottom, len) = (slots.as_ptr().wrapping_add(offset), stack.len());
            if len > 0 {
                // SAFETY: the new slots are apart from the old, and no fewer.
                unsafe { bottom.copy_from_nonoverlapping(stack.bottom(), len) };
            }
            stack.slot_count.store(slot_count as u16, Relaxed);
            stack.set(bottom, len);
        }
    }

    /// # Safety
    /// Each stack has that many slots, and no more chunks.
    pub(super) unsafe fn set_capacity(&self, capacity: usize) {
        for stack in self.stacks() {
            invariant!(stack.len() <= capacity, "a bin's chunks fit its capacity");
            stack.limit.set(stack.bottom().wrapping_add(capacity));
        }
    }
}
