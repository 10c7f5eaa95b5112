//! Guards between the values of an arena.
//!
//! A guard takes none of the arena's counted space. Each extent covers more addresses than it counts bytes, and the
//! arena shifts its origin past each guard. The guards form a list, which a reset checks.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use super::poison::{check_guard, check_unwritten, read_note, unpoison, write_note};
use super::{Blame, IfOn};

/// Half has the pattern, and half links to the guard before. It keeps the origin aligned.
const GUARD_BYTES: usize = 16;
const LINK_OFFSET: usize = GUARD_BYTES / 2;

/// How many addresses an arena's block has for each byte that it counts. Five leave a guard for each value of 4 B.
#[inline(always)]
pub(crate) fn spread(has_guards: bool) -> usize {
    if has_guards { 5 } else { 1 }
}

#[derive(Default)]
pub(crate) struct ArenaGuards(IfOn<GuardState>);

#[derive(Default)]
struct GuardState {
    newest: Cell<Option<NonNull<u8>>>,
    /// How far the guards in the current space have moved the origin.
    shift: Cell<usize>,
    /// The value that ends at the cursor, if it has no guard yet.
    unguarded: Cell<Option<NonNull<u8>>>,
}

impl ArenaGuards {
    #[inline(always)]
    pub(crate) fn begin_space(&self, shift: usize) {
        if let Some(state) = self.0.first() {
            state.shift.set(shift);
            state.unguarded.set(None);
        }
    }

    #[inline(always)]
    pub(crate) fn shift(&self) -> usize {
        self.0.first().map_or(0, |state| state.shift.get())
    }

    /// The fewest bytes to which the current space can be cut, and still have room for its guards and the last value's.
    #[inline(always)]
    pub(crate) fn least_bytes(&self, spread: usize) -> usize {
        let Some(state) = self.0.first().filter(|_| spread > 1) else { return 0 };
        let pending = if state.unguarded.get().is_some() { GUARD_BYTES } else { 0 };
        (state.shift.get() + pending).div_ceil(spread - 1)
    }

    /// Puts a guard after the last value, and gives the bytes by which the origin must move on.
    /// The padding that is then counted for `align` is the same as with no guards.
    ///
    /// # Safety
    /// `cursor` is the next free address of the space that was begun last, which has `room` for guards in all.
    #[inline(always)]
    pub(crate) unsafe fn before_alloc(
        &self,
        cursor: *mut u8,
        room: usize,
        align: usize,
        arena: &impl Blame,
    ) -> usize {
        let Some(state) = self.0.first() else { return 0 };
        let before = state.shift.get();
        let mut shift = before;
        if let Some(value) = state.unguarded.take().filter(|_| shift + GUARD_BYTES <= room) {
            // SAFETY: the space has room for a guard after the cursor, and that is poisoned.
            unsafe {
                let guard = NonNull::new_unchecked(cursor);
                check_guard(value, guard, GUARD_BYTES, arena);
                write_note(guard.add(LINK_OFFSET).cast(), state.newest.replace(Some(guard)));
            }
            shift += GUARD_BYTES;
        }
        state
            .shift
            .set(shift.checked_next_multiple_of(align).filter(|&all| all <= room).unwrap_or(shift));
        state.shift.get() - before
    }

    /// # Safety
    /// The `bytes` at `memory` were poisoned space of a block, and are now the end of `value`, at the cursor.
    #[inline(always)]
    pub(crate) unsafe fn after_alloc(
        &self,
        value: NonNull<u8>,
        (memory, bytes): (NonNull<u8>, usize),
        arena: &impl Blame,
    ) {
        if let Some(state) = self.0.first().filter(|_| bytes > 0) {
            // SAFETY: the caller vouches that they are poisoned.
            unsafe { check_unwritten(memory, bytes, arena) };
            unpoison(memory, bytes);
            state.unguarded.set(Some(value));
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
