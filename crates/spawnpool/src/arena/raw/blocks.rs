//! An arena's blocks. Each starts with its header, and the rest is space for values.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use crate::backing::Account;
use crate::checks::{arena::spread, poison};
use crate::error::{Cause, Result};
use crate::raw::OwnedHeader;

/// The unit of an arena's space, in bytes. Every extent's address and length are multiples of it.
pub(super) const GRANULE: usize = 16;
pub(super) const HEADER_BYTES: usize = GRANULE;

/// A range of a block's space. An extent covers `spread` times as many addresses as it counts bytes. The *spread* is 1,
/// unless the debug checks need room for guards between the values.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) start: *mut u8,
    pub(super) bytes: usize,
}

impl Extent {
    #[inline(always)]
    pub(super) fn end(self, spread: usize) -> *mut u8 {
        self.start.wrapping_add(self.bytes * spread)
    }

    /// Splits the extent into its first `bytes` and the rest.
    #[inline(always)]
    pub(super) fn split_at(self, bytes: usize, spread: usize) -> (Self, Self) {
        let low = Self { start: self.start, bytes };
        (low, Self { start: low.end(spread), bytes: self.bytes - bytes })
    }

    /// # Safety
    /// The extent is ours, and nothing in it is needed.
    #[inline(always)]
    pub(super) unsafe fn poison(self, spread: usize) {
        // SAFETY: an extent lies in a block, and the caller has given up its contents.
        unsafe { poison::poison(NonNull::new_unchecked(self.start), self.bytes * spread) }
    }
}

/// Rounds up to whole granules. On overflow the result saturates at a size that no block can hold.
#[inline(always)]
pub(super) fn round_up(bytes: usize) -> usize {
    bytes.saturating_add(GRANULE - 1) & !(GRANULE - 1)
}

/// A block's header. Both fields count granules, so that the header fits in one granule. That limits a block to 64 GiB.
pub(super) struct ArenaHeader {
    granules: u32,
    /// The distance from the start of the block's space to the end of its lowest hole, or 0 if it has no hole. See
    /// `free_space.rs`.
    first_hole: Cell<u32>,
}

impl ArenaHeader {
    fn new(space: usize) -> Self {
        Self { granules: (space / GRANULE) as u32, first_hole: Cell::new(0) }
    }
}

/// An owned block. Dropping the value leaks the block, and `free` returns it to the source.
pub(super) type ArenaBlock = OwnedHeader<ArenaHeader>;

fn layout(space: usize, account: &Account) -> Option<Layout> {
    let whole = space.checked_mul(spread(account.has_guards()))?.checked_add(HEADER_BYTES)?;
    u32::try_from(whole / GRANULE).ok()?;
    Layout::from_size_align(whole, GRANULE).ok()
}

impl ArenaBlock {
    /// Allocates a block with `space` bytes for values, which are poisoned. `space` is a multiple of `GRANULE`.
    pub(super) fn new(space: usize, account: &Account) -> Result<Self> {
        const { assert!(Self::BYTES <= HEADER_BYTES) };
        let asked = space.saturating_add(HEADER_BYTES);
        let layout =
            layout(space, account).ok_or_else(|| account.error(Cause::OutOfMemory { asked }))?;
        let memory = account.alloc(layout, asked)?;
        // SAFETY: the memory is fresh, aligned and large enough.
        unsafe {
            poison::poison(memory.add(HEADER_BYTES), layout.size() - HEADER_BYTES);
            Ok(Self::write(memory, ArenaHeader::new(space)))
        }
    }

    /// # Safety
    /// `extent` is all the space of a block whose `ArenaBlock` was dropped, so that the block has no other owner.
    pub(super) unsafe fn around(extent: Extent) -> Self {
        let header = ArenaHeader::new(extent.bytes);
        // SAFETY: the header precedes the space in one allocation.
        unsafe { Self::write(NonNull::new_unchecked(extent.start.sub(HEADER_BYTES)), header) }
    }

    /// # Safety
    /// `account` allocated the block, and no value in the block is used again.
    pub(super) unsafe fn free(self, account: &Account) {
        // SAFETY: `new` found this layout to be valid, and allocated the block with it.
        unsafe {
            account.free(
                self.memory(),
                layout(self.extent().bytes, account).unwrap_unchecked(),
                self.bytes(),
            )
        };
    }

    /// The bytes that the budget is charged for the block, header included.
    pub(super) fn bytes(&self) -> usize {
        self.extent().bytes + HEADER_BYTES
    }

    #[inline(always)]
    pub(super) fn extent(&self) -> Extent {
        Extent {
            start: self.memory().as_ptr().wrapping_add(HEADER_BYTES),
            bytes: self.granules as usize * GRANULE,
        }
    }

    /// The end of the block's lowest hole, or null.
    #[inline(always)]
    pub(super) fn first_hole(&self) -> *mut u8 {
        match self.first_hole.get() {
            0 => core::ptr::null_mut(),
            granules => self.extent().start.wrapping_add(granules as usize * GRANULE),
        }
    }

    #[inline(always)]
    pub(super) fn set_first_hole(&self, end: *mut u8) {
        self.first_hole
            .set((end.addr().saturating_sub(self.extent().start.addr()) / GRANULE) as u32);
    }
}
