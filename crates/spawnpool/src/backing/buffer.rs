//! Carves a caller's buffer: first fit, from a list of holes in address order.
//!
//! Positions and lengths are in units of 8 bytes. A hole keeps its link in its own first unit, so
//! memory in use has no header and a buffer can be used to its last unit.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use crate::sys::invariant;
use crate::sys::sync::Mutex;

const UNIT: usize = size_of::<Hole>();
const END: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Hole {
    len: u32,
    next: u32,
}

pub(crate) struct Buffer {
    base: NonNull<Hole>,
    units: u32,
    /// The first hole, or `END`. Its lock guards all the holes.
    first: Mutex<u32>,
}

// SAFETY: the buffer was given to us for good.
unsafe impl Send for Buffer {}
// SAFETY: all that changes is behind the lock.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(super) fn new(memory: &'static mut [MaybeUninit<u8>]) -> Self {
        let skip = (memory.as_ptr().addr().wrapping_neg() % UNIT).min(memory.len());
        let memory = &mut memory[skip..];
        let units = (memory.len() / UNIT).min(END as usize - 1) as u32;
        let base = NonNull::from(memory).cast();
        let buffer = Self { base, units, first: Mutex::new(END) };
        // SAFETY: the whole buffer is free, and nobody else has it yet.
        *buffer.first.lock() = unsafe { buffer.make_hole(0, units, END) };
        buffer
    }

    pub(super) fn space(&self, align: usize) -> usize {
        (self.units as usize * UNIT).saturating_sub(self.base.addr().get().wrapping_neg() % align)
    }

    pub(super) fn set_frozen(&self, is_frozen: bool) {
        self.first.set_frozen(is_frozen);
    }

    pub(super) fn contains(&self, memory: NonNull<u8>) -> bool {
        memory.addr().get().wrapping_sub(self.base.addr().get()) < self.space(1)
    }

    pub(super) fn alloc(&self, layout: Layout) -> Option<NonNull<u8>> {
        let wanted = layout.size().div_ceil(UNIT);
        let mut first = self.first.lock();
        let mut before = END;
        // SAFETY: the lock is held.
        for (at, hole) in unsafe { self.holes(*first) } {
            let address = self.base.addr().get() + at as usize * UNIT;
            let padding = (address.wrapping_neg() & (layout.align() - 1)) / UNIT;
            if padding + wanted <= hole.len as usize {
                let (start, used) = (at + padding as u32, (padding + wanted) as u32);
                // SAFETY: the pieces before and after the allocated run lie within this hole.
                unsafe {
                    let after = self.make_hole(at + used, hole.len - used, hole.next);
                    self.link(&mut first, before, self.make_hole(at, padding as u32, after));
                    return Some(self.base.add(start as usize).cast());
                }
            }
            before = at;
        }
        None
    }

    /// # Safety
    /// `memory` came from `alloc` on this buffer with this size, and is not used again.
    pub(super) unsafe fn free(&self, memory: NonNull<u8>, size: usize) {
        let mut at = ((memory.addr().get() - self.base.addr().get()) / UNIT) as u32;
        let mut len = size.div_ceil(UNIT) as u32;
        let mut first = self.first.lock();
        let (mut before, mut after) = (END, END);
        // SAFETY: the lock is held.
        for (other, hole) in unsafe { self.holes(*first) } {
            invariant!(other + hole.len <= at || other >= at + len, "no unit is freed twice");
            if other + hole.len == at {
                (at, len) = (other, len + hole.len);
            } else if other < at {
                before = other;
            } else if other == at + len {
                len += hole.len;
            } else {
                after = other;
                break;
            }
        }
        // SAFETY: the run is the caller's memory and the holes that touch it, and `before` is a hole.
        unsafe { self.link(&mut first, before, self.make_hole(at, len, after)) };
    }

    /// # Safety
    /// `memory` came from `alloc` on this buffer with the size `old`, and only `new` of it is used again.
    pub(super) unsafe fn shrink(&self, memory: NonNull<u8>, old: usize, new: usize) {
        let kept = new.next_multiple_of(UNIT);
        if kept < old {
            // SAFETY: memory in use has no header, so its last units can be freed by themselves.
            unsafe { self.free(memory.add(kept), old - kept) };
        }
    }

    /// # Safety
    /// `first` is the first hole, and the lock is held while the result is used.
    unsafe fn holes(&self, first: u32) -> impl Iterator<Item = (u32, Hole)> {
        // SAFETY: every link but `END` names a hole.
        let read =
            |at: u32| (at != END).then(|| (at, unsafe { self.base.add(at as usize).read() }));
        core::iter::successors(read(first), move |(_, hole)| read(hole.next))
    }

    /// Returns the link to the new hole, or `next` if it would be empty.
    ///
    /// # Safety
    /// The run is free and within the buffer, and the caller has the list to itself.
    unsafe fn make_hole(&self, at: u32, len: u32, next: u32) -> u32 {
        if len == 0 {
            return next;
        }
        // SAFETY: the run is ours, and its first unit is aligned.
        unsafe { self.base.add(at as usize).write(Hole { len, next }) };
        at
    }

    /// # Safety
    /// `before` is a hole or `END`, and the lock is held.
    unsafe fn link(&self, first: &mut u32, before: u32, next: u32) {
        match before {
            END => *first = next,
            // SAFETY: a hole keeps its link in its first unit.
            _ => unsafe { (*self.base.add(before as usize).as_ptr()).next = next },
        }
    }
}
