//! Carves a caller's buffer: first fit, from a list of holes in address order.
//!
//! Positions and lengths are in units of 8 bytes. A hole keeps its link in its own first unit, so
//! memory in use has no header and a buffer can be used to its last unit.

use core::alloc::Layout;
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use crate::sync::{Held, Lock};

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
    /// Guards `first` and the holes.
    pub(super) lock: Lock,
    first: Cell<u32>,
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
        let buffer = Self { base, units, lock: Lock::new(), first: Cell::new(END) };
        // SAFETY: the whole buffer is free, and nobody else has it yet.
        buffer.first.set(unsafe { buffer.make_hole(0, units, END) });
        buffer
    }

    pub(super) fn room(&self, align: usize) -> usize {
        (self.units as usize * UNIT).saturating_sub(self.base.addr().get().wrapping_neg() % align)
    }

    #[cfg(feature = "checks")]
    pub(super) fn contains(&self, memory: NonNull<u8>) -> bool {
        memory.addr().get().wrapping_sub(self.base.addr().get()) < self.room(1)
    }

    pub(super) fn take(&self, layout: Layout) -> Option<NonNull<u8>> {
        let wanted = layout.size().div_ceil(UNIT);
        let held = self.lock.hold();
        let mut before = END;
        for (at, hole) in self.holes(&held) {
            let address = self.base.addr().get() + at as usize * UNIT;
            let padding = (address.wrapping_neg() & (layout.align() - 1)) / UNIT;
            if padding + wanted <= hole.len as usize {
                let (start, used) = (at + padding as u32, (padding + wanted) as u32);
                // SAFETY: the pieces before and after the taken run lie within this hole.
                unsafe {
                    let after = self.make_hole(at + used, hole.len - used, hole.next);
                    self.link(before, self.make_hole(at, padding as u32, after));
                    return Some(self.base.add(start as usize).cast());
                }
            }
            before = at;
        }
        None
    }

    /// # Safety
    /// `memory` came from `take` on this buffer with this size, and is not used again.
    pub(super) unsafe fn give_back(&self, memory: NonNull<u8>, size: usize) {
        let mut at = ((memory.addr().get() - self.base.addr().get()) / UNIT) as u32;
        let mut len = size.div_ceil(UNIT) as u32;
        let held = self.lock.hold();
        let (mut before, mut after) = (END, END);
        for (other, hole) in self.holes(&held) {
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
        unsafe { self.link(before, self.make_hole(at, len, after)) };
    }

    fn holes<'a>(&'a self, _held: &'a Held<'_>) -> impl Iterator<Item = (u32, Hole)> + 'a {
        // SAFETY: every link but `END` names a hole, and the lock is held.
        let read =
            |at: u32| (at != END).then(|| (at, unsafe { self.base.add(at as usize).read() }));
        core::iter::successors(read(self.first.get()), move |(_, hole)| read(hole.next))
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
    unsafe fn link(&self, before: u32, next: u32) {
        match before {
            END => self.first.set(next),
            // SAFETY: passed on from the caller.
            _ => unsafe { (*self.base.add(before as usize).as_ptr()).next = next },
        }
    }
}
