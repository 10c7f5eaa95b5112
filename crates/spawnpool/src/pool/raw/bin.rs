//! The one fast path: a stack of free chunks, whose top is found from the counts.
//!
//! ```text
//! live = allocs - frees
//!
//!        taken - capacity         live                taken
//! origin + | . . . empty . . . | top . . . oldest |
//!          ^ floor, if open           ^ ceiling
//!
//! alloc:  if live <  ceiling  { chunk = origin[live];      allocs += 1 }
//! free:   if live >  floor    { origin[live - 1] = chunk;  frees  += 1 }
//! ```
//!
//! So exact counts cost nothing beyond the one store that moves the top. When a pool must learn of a call, it moves the
//! ceiling or the floor, and the call then takes the slow path. A stack is *closed* if both are set so that every call
//! does. Only the end of a frame moves them from another thread, and only to close the stack.
//!
//! A chunk may be allocated in one bin and freed in another, so all these numbers wrap.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use crate::sys::invariant;
use crate::sys::sync::{Counter, Gauge};

/// With 64 bits `live` never gets as far as a wrap, and plain comparisons are shorter.
const NEVER_WRAPS: bool = usize::BITS == 64;

/// A place for one free chunk.
pub(super) type Slot = MaybeUninit<NonNull<u8>>;

/// The fast path reads the first five words and nothing else, and `spawnpool/fast_paths.hpp` inlines it.
#[repr(C)]
pub(super) struct Bin {
    allocs: Counter,
    frees: Counter,
    ceiling: Gauge,
    floor: Gauge,
    origin: Cell<*mut NonNull<u8>>,
    /// `live`, plus the chunks on the stack.
    taken: Cell<usize>,
    capacity: Cell<usize>,
    /// The ceiling, as it was before any `disable`.
    booked_ceiling: Cell<usize>,
}

#[cfg(target_pointer_width = "64")]
const _: () = {
    use core::mem::offset_of;
    let offsets = [
        offset_of!(Bin, frees),
        offset_of!(Bin, ceiling),
        offset_of!(Bin, floor),
        offset_of!(Bin, origin),
    ];
    assert!(
        matches!(offsets, [8, 16, 24, 32]),
        "C++ has inlined this layout, so another needs a new number"
    );
};

impl Bin {
    /// Makes a bin that is closed, and has no slots.
    pub(super) fn new() -> Self {
        Self {
            allocs: Counter::new(),
            frees: Counter::new(),
            ceiling: Gauge::new(0),
            floor: Gauge::new(0),
            origin: Cell::new(NonNull::dangling().as_ptr()),
            taken: Cell::new(0),
            capacity: Cell::new(0),
            booked_ceiling: Cell::new(0),
        }
    }

    pub(super) fn allocs(&self) -> u64 {
        self.allocs.get()
    }

    pub(super) fn frees(&self) -> u64 {
        self.frees.get()
    }

    /// Returns `live`, from any thread. The counts are read a few times if need be, to get two from the same moment.
    pub(super) fn read_live(&self) -> usize {
        let (mut frees, mut allocs) = (self.frees(), self.allocs());
        for _ in 0..8 {
            let later = self.frees();
            if later == frees {
                break;
            }
            (frees, allocs) = (later, self.allocs());
        }
        allocs.wrapping_sub(frees) as usize
    }

    /// Makes every call take the slow path, from any thread, until the stack is next opened.
    pub(super) fn disable(&self) {
        self.ceiling.set(isize::MIN.cast_unsigned());
        if NEVER_WRAPS {
            self.floor.set(isize::MAX.cast_unsigned());
        }
    }

    #[inline(always)]
    fn is_disabled(&self) -> bool {
        cfg!(feature = "std") && self.ceiling.get() != self.booked_ceiling.get()
    }

    /// # Safety
    /// No other thread uses a `Stack` of this bin while the result is used.
    #[inline(always)]
    pub(super) unsafe fn stack(&self) -> Stack<'_> {
        Stack(self)
    }
}

/// A bin that one thread has to itself.
#[derive(Clone, Copy)]
pub(super) struct Stack<'a>(&'a Bin);

impl Stack<'_> {
    #[inline(always)]
    pub(super) fn pop(self) -> Option<NonNull<u8>> {
        let (bin, allocs) = (self.0, self.0.allocs.low());
        let live = allocs.wrapping_sub(bin.frees.low());
        let may_pop = match NEVER_WRAPS {
            true => live.cast_signed() < bin.ceiling.get().cast_signed(),
            false => live != bin.booked_ceiling.get() && !bin.is_disabled(),
        };
        // SAFETY: the slots from `live` up to the ceiling hold chunks.
        may_pop.then(|| unsafe { self.pop_at(live, allocs) })
    }

    /// # Safety
    /// The stack has a chunk, and these are the bin's counts.
    #[inline(always)]
    unsafe fn pop_at(self, live: usize, allocs: usize) -> NonNull<u8> {
        // SAFETY: the caller guarantees a chunk on the stack, and `origin + live` is the top slot.
        let chunk = unsafe { self.0.origin.get().wrapping_add(live).read() };
        self.0.allocs.increment_from(allocs);
        chunk
    }

    /// Pops a chunk regardless of the ceiling, and closes the stack.
    ///
    /// # Safety
    /// The stack has a chunk.
    #[inline]
    pub(super) unsafe fn force_pop(self) -> NonNull<u8> {
        // SAFETY: the caller guarantees a chunk on the stack, and the counts are read from the bin right here.
        let chunk = unsafe { self.pop_at(self.live(), self.0.allocs.low()) };
        self.open(0, false);
        chunk
    }

    /// Returns false, having done nothing, if the slow path is needed.
    ///
    /// # Safety
    /// `chunk` was allocated from this bin's class, has its block's provenance, and is not used again.
    #[inline(always)]
    pub(super) unsafe fn push(self, chunk: NonNull<u8>) -> bool {
        let (bin, frees) = (self.0, self.0.frees.low());
        let live = bin.allocs.low().wrapping_sub(frees);
        let (signed, floor) = (live.cast_signed(), bin.floor.get().cast_signed());
        let may_push = match NEVER_WRAPS {
            true => signed > floor,
            false => signed.wrapping_sub(floor) > 0 && !bin.is_disabled(),
        };
        if may_push {
            // SAFETY: `live` is above the floor, and `open` never puts the floor below the first slot.
            unsafe { self.push_at(chunk, live, frees) };
        }
        may_push
    }

    /// # Safety
    /// As for `push`. The stack has space, and these are the bin's counts.
    #[inline(always)]
    unsafe fn push_at(self, chunk: NonNull<u8>, live: usize, frees: usize) {
        // SAFETY: the caller guarantees space on the stack, so the slot before the top one exists and is empty.
        unsafe { self.0.origin.get().wrapping_add(live).wrapping_sub(1).write(chunk) };
        self.0.frees.increment_from(frees);
    }

    /// Pushes a chunk regardless of the floor, and closes the stack.
    ///
    /// # Safety
    /// As for `push`, and the stack has space.
    #[inline]
    pub(super) unsafe fn force_push(self, chunk: NonNull<u8>) {
        // SAFETY: the caller guarantees a chunk of this class and space for it, and the counts are read from the bin
        // right here.
        unsafe { self.push_at(chunk, self.live(), self.0.frees.low()) };
        self.open(0, false);
    }

    #[inline(always)]
    fn live(self) -> usize {
        self.0.allocs.low().wrapping_sub(self.0.frees.low())
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.0.taken.get().wrapping_sub(self.live())
    }

    #[inline]
    pub(super) fn capacity(self) -> usize {
        self.0.capacity.get()
    }

    /// Lets `credit` chunks be popped, and if `takes_frees`, as many be pushed as there is space for.
    #[inline]
    pub(super) fn open(self, credit: usize, takes_frees: bool) {
        invariant!(credit <= self.len(), "a credit is of chunks on the stack");
        self.0.booked_ceiling.set(self.live().wrapping_add(credit.min(self.len())));
        self.0.ceiling.set(self.0.booked_ceiling.get());
        let depth = if takes_frees { self.capacity() } else { 0 };
        self.0.floor.set(self.0.taken.get().wrapping_sub(depth));
    }

    /// Makes every call take the slow path. Returns how many chunks could still have been popped.
    #[inline]
    pub(super) fn close(self) -> usize {
        let unused = self.0.booked_ceiling.get().wrapping_sub(self.live());
        self.open(0, false);
        unused
    }

    #[inline]
    fn slots(self) -> *mut NonNull<u8> {
        self.0.origin.get().wrapping_add(self.0.taken.get()).wrapping_sub(self.capacity())
    }

    /// Makes the last `len` slots the stack, and closes it.
    #[inline]
    fn lay_out(self, slots: *mut NonNull<u8>, len: usize) {
        let taken = self.live().wrapping_add(len);
        self.0.taken.set(taken);
        self.0.origin.set(slots.wrapping_add(self.capacity()).wrapping_sub(taken));
        self.open(0, false);
    }

    /// Fills an empty stack with `count` chunks, and closes it. The first is popped first.
    ///
    /// # Safety
    /// `count` is at most the capacity. `fill` writes a free chunk of this class into each slot.
    #[inline]
    pub(super) unsafe fn refill(self, count: usize, fill: impl FnOnce(&mut [Slot])) {
        invariant!(self.len() == 0 && count <= self.capacity(), "a refill fits an empty stack");
        let slots = self.slots();
        // SAFETY: `count` is at most the capacity, so the last `count` slots exist, and this thread has the bin to
        // itself.
        fill(unsafe {
            core::slice::from_raw_parts_mut(slots.add(self.capacity() - count).cast(), count)
        });
        self.lay_out(slots, count);
    }

    /// Hands up to `count` of the oldest chunks to `free`, and closes the stack.
    #[inline]
    pub(super) fn flush(self, count: usize, free: impl FnOnce(&[NonNull<u8>])) {
        let (slots, len) = (self.slots(), self.len());
        let count = count.min(len);
        // SAFETY: the last `len` slots hold chunks.
        unsafe {
            free(core::slice::from_raw_parts(slots.add(self.capacity() - count), count));
            let top = slots.add(self.capacity() - len);
            top.copy_to(top.add(count), len - count);
        }
        self.lay_out(slots, len - count);
    }

    /// Counts chunks that went to or from the bitmaps directly, and closes the stack.
    pub(super) fn count(self, allocs: usize, frees: usize) {
        let (slots, len) = (self.slots(), self.len());
        self.0.allocs.advance_to(self.0.allocs() + allocs as u64);
        self.0.frees.advance_to(self.0.frees() + frees as u64);
        self.lay_out(slots, len);
    }

    /// Gives an empty stack other slots, and returns those that it had.
    ///
    /// # Safety
    /// The slots are the bin's alone until they are replaced.
    pub(super) unsafe fn replace_slots(self, slots: NonNull<[Slot]>) -> NonNull<[Slot]> {
        invariant!(self.len() == 0, "a stack is emptied before it moves");
        let old = NonNull::new(self.slots().cast()).unwrap_or(NonNull::dangling());
        let old_capacity = self.0.capacity.replace(slots.len());
        self.lay_out(slots.cast().as_ptr(), 0);
        NonNull::slice_from_raw_parts(old, old_capacity)
    }
}
