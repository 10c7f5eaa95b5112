//! Memory that the game must not touch: free chunks, and the guards between values.
//!
//! Poisoned memory holds a pattern that is checked later. Under a sanitizer it is marked instead,
//! so that a bad access is reported as it happens.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::sanitizers::{Access, is_running, set_access};
use super::{ARE_ON, Blame, Fault};

/// Repeated, it is no likely number and no valid pointer.
const PATTERN: u8 = 0xDB;

/// # Safety
/// The range is ours, and nothing in it is needed.
#[inline(always)]
pub(crate) unsafe fn poison(memory: NonNull<u8>, bytes: usize) {
    if is_running() {
        set_access(memory, bytes, Access::None);
    } else if ARE_ON {
        // SAFETY: the caller has given up the range's contents.
        unsafe { memory.write_bytes(PATTERN, bytes) };
    }
}

/// Afterwards the range counts as uninitialised.
#[inline(always)]
pub(crate) fn unpoison(memory: NonNull<u8>, bytes: usize) {
    set_access(memory, bytes, Access::Uninitialised);
}

/// The same for a range whose contents count.
#[inline(always)]
pub(super) fn unpoison_as_is(memory: NonNull<u8>, bytes: usize) {
    set_access(memory, bytes, Access::Initialised);
}

/// The first address in the range that has been written.
///
/// # Safety
/// The range is ours, and has been poisoned.
#[inline]
pub(super) unsafe fn first_write(memory: NonNull<u8>, bytes: usize) -> Option<usize> {
    if !ARE_ON || is_running() {
        return None;
    }
    // SAFETY: without a sanitizer, poisoning has initialised the range.
    let range = unsafe { NonNull::slice_from_raw_parts(memory, bytes).as_ref() };
    let (words, rest) = range.as_chunks::<8>();
    let changed = words.iter().fold(0, |bits, word| {
        bits | (u64::from_ne_bytes(*word) ^ u64::from_ne_bytes([PATTERN; 8]))
    });
    if changed == 0 && rest.iter().all(|&byte| byte == PATTERN) {
        return None;
    }
    range.iter().position(|&byte| byte != PATTERN).map(|offset| memory.addr().get() + offset)
}

/// Stops the process if free memory has been written.
///
/// # Safety
/// The range is ours, and has been poisoned.
#[inline(always)]
pub(crate) unsafe fn check_unwritten(memory: NonNull<u8>, bytes: usize, owner: &impl Blame) {
    // SAFETY: the two contracts are the same.
    if let Some(written) = unsafe { first_write(memory, bytes) } {
        owner.stop(Fault::WriteAfterFree { written }, memory);
    }
}

/// Stops the process if the `bytes` at `guard`, which follow `value`, have been written.
///
/// # Safety
/// The guard is ours, and has been poisoned.
#[inline(always)]
pub(crate) unsafe fn check_guard(
    value: NonNull<u8>,
    guard: NonNull<u8>,
    bytes: usize,
    owner: &impl Blame,
) {
    // SAFETY: the two contracts are the same.
    if let Some(written) = unsafe { first_write(guard, bytes) } {
        owner.stop(Fault::Overrun { written }, value);
    }
}

/// Reads a note that we keep in poisoned memory.
///
/// # Safety
/// As for `read_unaligned`.
#[inline]
pub(crate) unsafe fn read_note<T>(note: NonNull<T>) -> T {
    unpoison_as_is(note.cast(), size_of::<T>());
    // SAFETY: the two contracts are the same.
    let value = unsafe { note.read_unaligned() };
    set_access(note.cast(), size_of::<T>(), Access::None);
    value
}

/// # Safety
/// As for `write_unaligned`.
#[inline]
pub(crate) unsafe fn write_note<T>(note: NonNull<T>, value: T) {
    unpoison_as_is(note.cast(), size_of::<T>());
    // SAFETY: the two contracts are the same.
    unsafe { note.write_unaligned(value) };
    set_access(note.cast(), size_of::<T>(), Access::None);
}
