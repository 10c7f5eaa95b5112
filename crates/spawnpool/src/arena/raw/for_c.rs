//! For C, whose scopes no closure can hold, and for C++, which inlines the fast path.

#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use crate::arena::Arena;
use crate::checks;

/// # Safety
/// Until the result has been closed, `arena` neither moves nor is reset. Once used, the result does not move.
#[inline]
pub unsafe fn open_scope(arena: &Arena) -> ManuallyDrop<Arena> {
    // SAFETY: the contracts are the same.
    ManuallyDrop::new(Arena(unsafe { arena.0.open_scope() }))
}

/// # Safety
/// It came from `open_scope`, its own scopes are closed, and neither it nor its values are used again.
#[inline]
pub unsafe fn close_scope(scratch: &Arena) {
    // SAFETY: the contracts are the same.
    unsafe { scratch.0.end_scope() }
}

/// The addresses of the cursor and the origin, which are good until it moves. `None` if there is no fast path.
#[inline]
pub fn arena_path(arena: &Arena) -> Option<[NonNull<()>; 2]> {
    (!checks::ARE_ON && usize::BITS == 64).then(|| arena.0.bump().fast_path())
}
