//! An arena with the `checks` feature.
//!
//! A guard goes after each value by moving the origin, so it takes none of the counted room: a block
//! is longer than it says. The guards form a list, which the reset checks.

use core::cell::Cell;
use core::ptr::NonNull;

use super::blocks::{BLOCK_ALIGN, Block};
use super::bump::Bump;
use crate::checks::{self, Fault, off_limits};

/// Half has the pattern, and half links to the guard before.
const GUARD_BYTES: usize = BLOCK_ALIGN;
/// Guards leave this much of their room for `prepare_for`.
const ALIGNING_BYTES: usize = 256;
const LINK_OFFSET: usize = GUARD_BYTES / 2;

#[derive(Default)]
pub(super) struct Guards {
    newest: Cell<Option<NonNull<u8>>>,
    /// The bytes of the current block that are left for guards.
    room: Cell<usize>,
    /// How far they have moved the origin.
    shift: Cell<usize>,
    /// The value that ends at the cursor, if it has no guard yet.
    unguarded: Cell<Option<NonNull<u8>>>,
}

impl Bump {
    fn stop(&self, fault: Fault, memory: NonNull<u8>) -> ! {
        checks::stop(fault, memory, &self.counts.account().budget_path())
    }

    /// Its room, and that for guards. Guards push values into both.
    fn length_of(&self, block: &Block) -> usize {
        block.room() + Block::extra_bytes(block.bytes(), self.counts.account())
    }

    pub(super) fn begin_guards(&self, block: &Block) {
        self.guards.room.set(Block::extra_bytes(block.bytes(), self.counts.account()));
        self.guards.shift.set(0);
        self.guards.unguarded.set(None);
    }

    fn shift_origin(&self, bytes: usize) {
        self.guards.room.update(|room| room - bytes);
        self.guards.shift.update(|shift| shift + bytes);
        self.origin.set(self.origin.get().wrapping_add(bytes));
    }

    /// Before the cursor moves on. The padding that is then counted is the same as with no guards.
    #[inline]
    pub(super) fn prepare_for(&self, align: usize) {
        self.guard_last_value();
        let missing = self.guards.shift.get().wrapping_neg() & (align - 1);
        if missing <= self.guards.room.get() {
            self.shift_origin(missing);
        }
    }

    #[inline]
    fn guard_last_value(&self) {
        let has_room = self.guards.room.get() >= GUARD_BYTES + ALIGNING_BYTES;
        let Some(value) = self.guards.unguarded.take().filter(|_| has_room) else {
            return;
        };
        // SAFETY: the cursor is in the current block, which has room for a guard beyond its end.
        unsafe {
            let guard = NonNull::new_unchecked(self.cursor());
            if let Some(written) = off_limits::first_write(guard, GUARD_BYTES) {
                self.stop(Fault::Overrun { written }, value);
            }
            off_limits::write(
                guard.add(LINK_OFFSET).cast(),
                self.guards.newest.replace(Some(guard)),
            );
        }
        self.shift_origin(GUARD_BYTES);
    }

    /// # Safety
    /// These bytes of a block have just been given to the value at `value`.
    #[inline]
    pub(super) unsafe fn check_taken(&self, value: NonNull<u8>, memory: NonNull<u8>, bytes: usize) {
        // SAFETY: passed on from the caller.
        if let Some(written) = unsafe { off_limits::first_write(memory, bytes) } {
            self.stop(Fault::WriteAfterFree { written }, memory);
        }
        off_limits::open(memory, bytes);
        if memory.as_ptr().wrapping_add(bytes) == self.cursor() {
            self.guards.unguarded.set(Some(value));
        }
    }

    /// Every value has ended.
    pub(super) fn check_and_close(&mut self) {
        self.guard_last_value();
        let mut next = self.guards.newest.take();
        while let Some(guard) = next {
            // SAFETY: a guard lasts until now, and its link is good unless the pattern before it is broken.
            unsafe {
                if let Some(written) = off_limits::first_write(guard, LINK_OFFSET) {
                    self.stop(Fault::Overrun { written }, guard.sub(1));
                }
                next = off_limits::read(guard.add(LINK_OFFSET).cast());
            }
        }
        self.spills.remove_first(|block| {
            let guard = GUARD_BYTES.min(Block::extra_bytes(block.bytes(), self.counts.account()));
            // SAFETY: the extra bytes follow the room, and have been closed since the block was made.
            let written =
                unsafe { off_limits::first_write(block.start().add(block.room()), guard) };
            if let Some(written) = written {
                self.stop(Fault::Overrun { written }, block.start());
            }
            false
        });
        let mut cursor = Some(self.cursor().addr());
        self.filled.remove_first(|block| {
            let whole = self.length_of(block);
            // SAFETY: the block is ours, and the first is the one with the cursor.
            unsafe {
                off_limits::close(
                    block.start(),
                    cursor.take().map_or(whole, |cursor| cursor - block.start().addr().get()),
                )
            };
            false
        });
    }

    /// The block is a spare one.
    pub(super) fn check_unwritten(&self, block: &Block) {
        // SAFETY: it has been closed since its last value.
        let written = unsafe { off_limits::first_write(block.start(), self.length_of(block)) };
        if let Some(written) = written {
            self.stop(Fault::WriteAfterFree { written }, block.start());
        }
    }
}
