//! Where a block's label is kept: in the side table of its region, or after a fallback block.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::budget::{HeapBlock, RecorderHook};
use crate::checks;
use crate::heap::block_bytes;
use crate::heap::tags::{self, IS_SAMPLED, Part};
use crate::sys::{Hooks, NOBODY};

/// A label is its budget's number, perhaps with `IS_SAMPLED`.
pub(super) const TRAILER_BYTES: usize = size_of::<u32>();

/// What a layout takes from `Global`.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    pub(super) asked: Layout,
    pub(super) layout: Layout,
    /// What its budget is charged.
    pub(super) bytes: usize,
    has_trailer: bool,
}

impl Footprint {
    #[inline]
    pub(super) fn of(asked: Layout) -> Option<Self> {
        if let Some(bytes) = block_bytes(asked) {
            return Some(Self { asked, layout: asked, bytes, has_trailer: false });
        }
        let layout = Layout::from_size_align(asked.size() + TRAILER_BYTES, asked.align()).ok()?;
        Some(Self { asked, layout, bytes: asked.size(), has_trailer: true })
    }

    #[inline]
    pub(super) fn block(self, memory: NonNull<u8>, owner: u32) -> HeapBlock {
        let size_number = Hooks::size_number(self.asked).filter(|_| owner != NOBODY);
        let (address, size, bytes) = (memory.addr().get(), self.asked.size(), self.bytes);
        HeapBlock { address, size, bytes, owner, size_number, resized_in: None }
    }

    /// Returns false if there is no memory for it.
    ///
    /// # Safety
    /// `memory` is the caller's, and came from `Global` with this footprint's layout.
    #[inline]
    pub(super) unsafe fn write(self, memory: NonNull<u8>, label: u32) -> bool {
        // SAFETY: the layout has space for a trailer after the user's bytes. Any other block is in a region.
        unsafe {
            if self.has_trailer {
                memory.add(self.bytes).cast().write_unaligned(label);
                return true;
            }
            tags::set(memory, Part::of(self.bytes), label)
        }
    }

    /// Shows the checks and the recorder a block that has been charged.
    ///
    /// # Safety
    /// As for `write`, which has been called on it.
    #[inline]
    pub(super) unsafe fn announce(self, memory: NonNull<u8>, owner: u32, resized_in: Option<u32>) {
        // SAFETY: the block is the caller's.
        unsafe {
            checks::heap::set_owner(memory, owner);
            if owner != NOBODY
                && Hooks::is_profiling()
                && Hooks::block_allocated(HeapBlock { resized_in, ..self.block(memory, owner) })
            {
                self.write(memory, owner | IS_SAMPLED);
            }
        }
    }

    /// Its budget's number, and whether it is sampled.
    ///
    /// # Safety
    /// As for `announce`.
    #[inline]
    pub(super) unsafe fn read(self, memory: NonNull<u8>) -> (u32, bool) {
        // SAFETY: the block is the caller's. `write` has been called, so the trailer or the summary is there.
        let label = unsafe {
            if checks::ARE_ON {
                checks::heap::verify(memory, Some(self.layout.size()));
            }
            match self.has_trailer {
                true => memory.add(self.bytes).cast().read_unaligned(),
                false => tags::get(memory, self.bytes),
            }
        };
        (label & !IS_SAMPLED, label & IS_SAMPLED != 0)
    }
}
