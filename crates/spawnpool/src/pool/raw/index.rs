//! Finds a chunk's group from its address, for callers that keep no `Home`.
//!
//! A block has an entry for each granule of addresses that it touches, in an open hash table that
//! is at most half full. A pool has no index until it is first used by address.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use super::block::{Block, GROUP_CHUNKS, Group};
use super::class::{Class, SHIFT};
use crate::backing::Source;

const GRANULE_BITS: u32 = 14;

/// All zeroes is an empty one.
#[derive(Clone, Copy)]
struct Entry {
    start: usize,
    bytes: usize,
    first_group: *mut Group,
    /// The group has it too, but is less likely to be in the cache.
    class: *const Class,
}

/// Its entries follow it.
#[repr(align(32))]
struct IndexHeader {
    /// One less than their number, a power of two.
    mask: usize,
    /// Leaves as many top bits of a hash.
    shift: u32,
    used: usize,
}

/// Points to a table. Whoever is holding the pool's lock may use the pool's.
#[derive(Clone, Copy)]
pub(in crate::pool) struct Index(NonNull<IndexHeader>);

pub(in crate::pool) fn granules(block: &Block, class: &Class) -> Range<usize> {
    let start = block.start().addr().get();
    start >> GRANULE_BITS..((start + block.chunks() * class.stride() - 1) >> GRANULE_BITS) + 1
}

fn layout(slots: usize) -> Option<Layout> {
    Some(Layout::new::<IndexHeader>().extend(Layout::array::<Entry>(slots).ok()?).ok()?.0)
}

impl Index {
    pub(in crate::pool) fn with_room(entries: usize, metadata: &Source) -> Option<Self> {
        let slots = (2 * entries).max(2).checked_next_power_of_two()?;
        let header = metadata.alloc(layout(slots)?)?.cast::<IndexHeader>();
        // SAFETY: the memory is fresh, with room for the header and the slots.
        unsafe {
            header.write(IndexHeader { mask: slots - 1, shift: 64 - slots.ilog2(), used: 0 })
        };
        Self(header).clear();
        Some(Self(header))
    }

    /// # Safety
    /// It came from `metadata`, and no copy of this handle is used again.
    pub(in crate::pool) unsafe fn free(self, metadata: &Source) {
        // SAFETY: passed on from the caller; `with_room` checked the layout.
        unsafe { metadata.free(self.0.cast(), layout(self.mask() + 1).unwrap_unchecked()) };
    }

    #[inline(always)]
    fn mask(self) -> usize {
        // SAFETY: the table is live, and ours.
        unsafe { self.0.as_ref() }.mask
    }

    pub(in crate::pool) fn used(self) -> usize {
        // SAFETY: as above.
        unsafe { self.0.as_ref() }.used
    }

    pub(in crate::pool) fn has_room_for(self, entries: usize) -> bool {
        2 * entries <= self.mask() + 1
    }

    #[inline(always)]
    fn slot(self, position: usize) -> NonNull<Entry> {
        // SAFETY: the masked position is within the table.
        unsafe { self.0.add(1).cast::<Entry>().add(position & self.mask()) }
    }

    /// Multiplying by the golden ratio spreads neighbours evenly.
    #[inline(always)]
    fn first_position(self, granule: usize) -> usize {
        let fraction = (granule as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        // SAFETY: the table is live, and ours.
        (fraction >> unsafe { self.0.as_ref() }.shift) as usize
    }

    pub(in crate::pool) fn clear(self) {
        // SAFETY: the table is ours, and has this many slots.
        unsafe {
            self.slot(0).write_bytes(0, self.mask() + 1);
            (*self.0.as_ptr()).used = 0;
        }
    }

    /// There must be room for its granules.
    pub(in crate::pool) fn insert(self, block: &Block, class: &Class) {
        let entry = Entry {
            start: block.start().addr().get(),
            bytes: block.chunks() * class.stride(),
            first_group: block.first_group().as_ptr(),
            class,
        };
        for granule in granules(block, class) {
            let mut position = self.first_position(granule);
            // SAFETY: the table is ours, and every slot is initialised.
            unsafe {
                while self.slot(position).as_ref().bytes != 0 {
                    position += 1;
                }
                self.slot(position).write(entry);
                (*self.0.as_ptr()).used += 1;
            }
        }
    }

    /// # Safety
    /// The result is used only while the pool lives, and its group only while the block does.
    #[inline(always)]
    pub(in crate::pool) unsafe fn find<'a>(
        self,
        chunk: NonNull<u8>,
    ) -> Option<(NonNull<Group>, &'a Class)> {
        let mut position = self.first_position(chunk.addr().get() >> GRANULE_BITS);
        loop {
            // SAFETY: the table is ours, and every slot is initialised.
            let entry = unsafe { self.slot(position).as_ref() };
            let offset = chunk.addr().get().wrapping_sub(entry.start);
            if offset < entry.bytes {
                // SAFETY: a listed block's class is live, and it has a group for each of its chunks.
                return Some(unsafe {
                    let class = &*entry.class;
                    let number =
                        ((offset as u128 * u128::from(class.reciprocal)) >> SHIFT) as usize;
                    (NonNull::new_unchecked(entry.first_group.add(number / GROUP_CHUNKS)), class)
                });
            } else if entry.bytes == 0 {
                return None;
            }
            position += 1;
        }
    }
}
