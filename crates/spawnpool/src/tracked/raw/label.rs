//! Where a block's owner is kept: in the side table of its region, or after a fallback block.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::checks;
use crate::heap::block_bytes;
use crate::heap::tags::{self, NumberTags, Part, Tag};

/// Marks a sampled block in its first tag.
const IS_SAMPLED: u16 = 1 << 15;

#[derive(Clone, Copy)]
pub(super) struct Label {
    pub(super) owner: u32,
    pub(super) is_sampled: bool,
}

/// What a layout takes from `Global`.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) layout: Layout,
    /// What its owner is charged.
    pub(super) bytes: usize,
    has_trailer: bool,
}

impl Place {
    #[inline]
    pub(super) fn of(layout: Layout) -> Option<Self> {
        if let Some(bytes) = block_bytes(layout) {
            return Some(Self { layout, bytes, has_trailer: false });
        }
        let longer =
            Layout::from_size_align(layout.size() + size_of::<Label>(), layout.align()).ok()?;
        Some(Self { layout: longer, bytes: layout.size(), has_trailer: true })
    }

    /// Returns false if there is no memory for it.
    ///
    /// # Safety
    /// `memory` is the caller's, and came from `Global` with this place's layout.
    #[inline]
    pub(super) unsafe fn write(self, memory: NonNull<u8>, label: Label) -> bool {
        if self.has_trailer {
            // SAFETY: the layout has room for it after the user's bytes.
            unsafe { memory.add(self.bytes).cast::<Label>().write_unaligned(label) };
            return true;
        }
        let NumberTags { first, second, .. } = NumberTags::of(label.owner);
        // SAFETY: a block without a trailer is in a region.
        unsafe {
            tags::set(
                memory,
                Part::of(self.bytes),
                first | (u16::from(label.is_sampled) * IS_SAMPLED),
                second,
            )
        }
    }

    /// # Safety
    /// As for `write`, which has been called on it.
    #[inline]
    pub(super) unsafe fn read(self, memory: NonNull<u8>) -> Label {
        if checks::ARE_ON {
            // SAFETY: the block is the caller's.
            unsafe { checks::heap::verify(memory, Some(self.layout.size())) };
        }
        // SAFETY: `write` has been called, so the trailer or the table is there.
        let (owner, is_sampled) = unsafe {
            if self.has_trailer {
                return memory.add(self.bytes).cast::<Label>().read_unaligned();
            }
            Tag::of(memory, Part::of(self.bytes)).number()
        };
        Label { owner, is_sampled }
    }
}
