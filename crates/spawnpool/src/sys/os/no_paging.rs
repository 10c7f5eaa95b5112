//! The calls of `linux_paging.rs` on other systems, where each declines. Windows has large pages, but only with a privilege.

#![allow(unsafe_code)]

use core::ptr::NonNull;

pub(crate) fn prefer_huge_pages(_memory: NonNull<u8>, _bytes: usize, _are_wanted: bool) {}

pub(crate) fn populate(_memory: NonNull<u8>, _bytes: usize) {}

/// # Safety
/// It needs nothing, and is `unsafe` only to match Linux.
pub(crate) unsafe fn remap(_memory: NonNull<u8>, _old: usize, _new: usize) -> Option<NonNull<u8>> {
    None
}

/// # Safety
/// It needs nothing, and is `unsafe` only to match Linux.
pub(crate) unsafe fn move_pages(
    _from: NonNull<u8>,
    _to: NonNull<u8>,
    _bytes: usize,
) -> super::Move {
    super::Move::Refused
}

pub(crate) fn time_of(work: impl FnOnce()) -> core::time::Duration {
    work();
    core::time::Duration::ZERO
}

pub(crate) fn is_mostly_resident(_addresses: core::ops::Range<usize>) -> Option<bool> {
    None
}
