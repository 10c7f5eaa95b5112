//! Our own tables and thread states. Any thread may read them without a lock, so they stay until our code is
//! unloaded.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use std::alloc::System;

use super::sync::AtomicBlock;
use super::{link, os};

/// It comes before each piece, and gives that its alignment.
#[repr(align(128))]
struct PieceHeader {
    earlier: Option<NonNull<u8>>,
    layout: Layout,
    is_mapped: bool,
}

static NEWEST: AtomicBlock = AtomicBlock::new();

fn take(bytes: usize, is_mapped: bool) -> Option<NonNull<u8>> {
    let layout = Layout::from_size_align(
        size_of::<PieceHeader>().checked_add(bytes)?,
        align_of::<PieceHeader>(),
    )
    .ok()?;
    // SAFETY: the size is not zero, and the memory is fresh and starts with space for the header.
    unsafe {
        let start = match is_mapped {
            true => os::map(layout.size(), layout.align())?,
            false => NonNull::new(link::uncounted_by(link::known_host(), || System.alloc(layout)))?,
        };
        if is_mapped {
            os::prefer_huge_pages(start, layout.size(), false);
            link::disown(start.addr().get()..start.addr().get() + layout.size());
        }
        start.cast().write(PieceHeader { earlier: NEWEST.swap(Some(start)), layout, is_mapped });
        Some(start.add(size_of::<PieceHeader>()))
    }
}

/// Zeroes straight from the OS, for where `malloc` may be ourselves. Only what is used becomes resident.
pub(crate) fn map(bytes: usize) -> Option<NonNull<u8>> {
    take(bytes, true)
}

fn defaults<T: Default>(len: usize, is_mapped: bool) -> Option<&'static mut [T]> {
    const { assert!(align_of::<T>() <= align_of::<PieceHeader>()) };
    let first = take(size_of::<T>().checked_mul(len)?, is_mapped)?.cast::<T>();
    // SAFETY: every item is written before the reference is made. One by one, a long array needs no long stack.
    unsafe {
        (0..len).for_each(|index| first.add(index).write(T::default()));
        Some(NonNull::slice_from_raw_parts(first, len).as_mut())
    }
}

/// Default values on the system's heap, where a game's leak checker can follow the pointers in them. It
/// bypasses the global allocator.
pub(crate) fn on_system_heap<T: Default>(len: usize) -> Option<&'static mut [T]> {
    defaults(len, false)
}

/// Default values in memory from `map`.
#[cfg(feature = "sites")]
#[inline(never)]
pub(crate) fn on_own_pages<T: Default>(len: usize) -> Option<&'static mut [T]> {
    defaults(len, true)
}

/// # Safety
/// None of our code runs again.
#[allow(dead_code, reason = "only some systems unload us")]
pub(super) unsafe fn free_all() {
    let mut next = NEWEST.swap(None);
    while let Some(start) = next {
        // SAFETY: `take` wrote this header, and got the memory in the way that it says.
        unsafe {
            let PieceHeader { earlier, layout, is_mapped } = start.cast().read();
            match is_mapped {
                true => os::unmap(start, layout.size()),
                false => System.dealloc(start.as_ptr(), layout),
            }
            next = earlier;
        }
    }
}
