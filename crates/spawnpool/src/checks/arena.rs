//! Guards between the values of an arena.
//!
//! A guard takes none of the arena's counted space. Each block is longer than it says, and the arena
//! shifts its origin past each guard. The guards form a list, which a reset checks.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use super::poison::{check_guard, check_unwritten, read_note, unpoison, write_note};
use super::{Blame, IfOn};

/// Half has the pattern, and half links to the guard before. It keeps the origin aligned.
pub(crate) const GUARD_BYTES: usize = 16;
const LINK_OFFSET: usize = GUARD_BYTES / 2;
/// Guards leave this much of their space for aligning values.
const ALIGNING_BYTES: usize = 256;

/// The space for guards in a block of `bytes`: enough for values of 4 B, or of 16 B in a long one.
pub(crate) fn space_for_guards(bytes: usize) -> usize {
    bytes.saturating_add(512 + 3 * bytes.min(1 << 20))
}

#[derive(Default)]
pub(crate) struct ArenaGuards(IfOn<GuardState>);

#[derive(Default)]
struct GuardState {
    newest: Cell<Option<NonNull<u8>>>,
    /// The bytes of the current block that are left for guards.
    space: Cell<usize>,
    /// How far the guards in the current block have moved the origin.
    shift: Cell<usize>,
    /// The value that ends at the cursor, if it has no guard yet.
    unguarded: Cell<Option<NonNull<u8>>>,
}

impl GuardState {
    fn spend(&self, bytes: usize) -> usize {
        self.space.update(|space| space - bytes);
        self.shift.update(|shift| shift + bytes);
        bytes
    }
}

impl ArenaGuards {
    #[inline(always)]
    pub(crate) fn begin_block(&self, space_for_guards: usize) {
        if let Some(state) = self.0.first() {
            state.space.set(space_for_guards);
            state.shift.set(0);
            state.unguarded.set(None);
        }
    }

    /// Puts a guard after the last value, and gives the bytes by which the origin must move on.
    /// The padding that is then counted for `align` is the same as with no guards.
    ///
    /// # Safety
    /// `cursor` is the next free address of the block that was begun last.
    #[inline(always)]
    pub(crate) unsafe fn before_alloc(
        &self,
        cursor: *mut u8,
        align: usize,
        arena: &impl Blame,
    ) -> usize {
        let Some(state) = self.0.first() else { return 0 };
        let has_space = state.space.get() >= GUARD_BYTES + ALIGNING_BYTES;
        let mut shift = 0;
        if let Some(value) = state.unguarded.take().filter(|_| has_space) {
            // SAFETY: the block has space for a guard after the cursor, and that space is poisoned.
            unsafe {
                let guard = NonNull::new_unchecked(cursor);
                check_guard(value, guard, GUARD_BYTES, arena);
                write_note(guard.add(LINK_OFFSET).cast(), state.newest.replace(Some(guard)));
            }
            shift = state.spend(GUARD_BYTES);
        }
        let missing = state.shift.get().wrapping_neg() & (align - 1);
        shift + if missing <= state.space.get() { state.spend(missing) } else { 0 }
    }

    /// # Safety
    /// The `bytes` at `memory` were poisoned space of a block, and are now part of `value`.
    #[inline(always)]
    pub(crate) unsafe fn after_alloc(
        &self,
        value: NonNull<u8>,
        (memory, bytes): (NonNull<u8>, usize),
        cursor: *mut u8,
        arena: &impl Blame,
    ) {
        if let Some(state) = self.0.first().filter(|_| bytes > 0) {
            // SAFETY: the caller vouches that they are poisoned.
            unsafe { check_unwritten(memory, bytes, arena) };
            unpoison(memory, bytes);
            if memory.as_ptr().wrapping_add(bytes) == cursor {
                state.unguarded.set(Some(value));
            }
        }
    }

    /// The value that ended at the cursor has been freed.
    #[inline(always)]
    pub(crate) fn forget_last_value(&self) {
        self.0.first().inspect(|state| state.unguarded.set(None));
    }

    /// Checks every guard, and forgets them.
    ///
    /// # Safety
    /// No block with a guard in it has been freed or poisoned anew.
    pub(crate) unsafe fn check_all(&self, arena: &impl Blame) {
        let mut next = self.0.first().and_then(|state| state.newest.take());
        while let Some(guard) = next {
            // SAFETY: the guard is still there, and its link is good unless its pattern is broken.
            unsafe {
                check_guard(guard.sub(1), guard, LINK_OFFSET, arena);
                next = read_note(guard.add(LINK_OFFSET).cast());
            }
        }
    }
}
