//! Finds a chunk's block from its address, in constant time.
//!
//! A block has an entry for each granule of addresses that it touches, in an open hash table that
//! is at most half full. A pool of a few blocks has no index, and searches its blocks instead.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ops::Range;
use core::ptr::NonNull;

use super::block::{BlockRef, PoolHeader};
use crate::backing::Source;
use crate::sys::sync::OncePointer;

/// A granule is about the mean block's size divided by this. With smaller granules, fewer hold the ends of two blocks,
/// but the table is larger.
const GRANULES_IN_A_BLOCK: usize = 8;
const GRANULE_BYTES: Range<usize> = 256..16 * 1024;

/// An entry of the table, which is empty if it is all zeroes.
type IndexEntry = OncePointer<PoolHeader>;

/// The header of a table, whose entries follow it in memory.
#[repr(align(8))]
struct IndexHeader {
    /// One less than the number of entries, which is a power of two.
    mask: usize,
    /// The shift that turns a 64-bit hash into a position in the table.
    hash_shift: u32,
    granule_shift: u32,
    /// How many entries are in use. Only the holder of the pool's lock may use this.
    used: Cell<usize>,
}

/// Points to a table. Whoever calls `free` sees to it that no copy is used again.
#[derive(Clone, Copy)]
pub(super) struct Index(NonNull<IndexHeader>);

fn layout(slots: usize) -> Option<Layout> {
    Some(Layout::new::<IndexHeader>().extend(Layout::array::<IndexEntry>(slots).ok()?).ok()?.0)
}

impl Index {
    /// Makes an empty index, with space for this many blocks of this many bytes in all, and a quarter more.
    pub(super) fn with_space(blocks: usize, bytes: usize, metadata: &Source) -> Option<Self> {
        let granule = bytes / blocks.max(1) / GRANULES_IN_A_BLOCK;
        let granule_shift = granule.clamp(GRANULE_BYTES.start, GRANULE_BYTES.end).ilog2();
        let entries = (bytes >> granule_shift) + 2 * blocks;
        let slots = (2 * entries + entries / 2).max(2).checked_next_power_of_two()?;
        let header = metadata.alloc(layout(slots)?)?.cast::<IndexHeader>();
        let (mask, hash_shift) = (slots - 1, u64::BITS - slots.ilog2());
        // SAFETY: the memory is fresh, with space for the header and the slots.
        unsafe {
            header.write(IndexHeader { mask, hash_shift, granule_shift, used: Cell::new(0) });
            Self(header).clear();
        }
        Some(Self(header))
    }

    /// # Safety
    /// `with_space` allocated the table from `metadata`, and no copy of this handle is used again.
    pub(super) unsafe fn free(self, metadata: &Source) {
        // SAFETY: `with_space` checked the layout, and allocated the table with it.
        unsafe { metadata.free(self.0.cast(), layout(self.header().mask + 1).unwrap_unchecked()) };
    }

    #[inline(always)]
    fn header(&self) -> &IndexHeader {
        // SAFETY: the table is live, since no copy of an `Index` is used after `free`.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn entry(&self, position: usize) -> &IndexEntry {
        // SAFETY: the masked position is within the table.
        unsafe { self.0.add(1).cast::<IndexEntry>().add(position & self.header().mask).as_ref() }
    }

    /// Multiplying by the golden ratio spreads neighbours evenly.
    #[inline(always)]
    fn first_position(self, granule: usize) -> usize {
        ((granule as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> self.header().hash_shift) as usize
    }

    /// # Safety
    /// No other thread uses the table meanwhile.
    pub(super) unsafe fn clear(self) {
        // SAFETY: the table is ours, and has this many slots.
        unsafe { self.0.add(1).cast::<IndexEntry>().write_bytes(0, self.header().mask + 1) };
        self.header().used.set(0);
    }

    /// Returns false, having done nothing, if there is no space. Other threads may `find` meanwhile.
    ///
    /// # Safety
    /// No other thread inserts meanwhile. The block is not freed before the table is cleared or freed.
    pub(super) unsafe fn insert(self, block: BlockRef<'_>) -> bool {
        let IndexHeader { mask, granule_shift, used, .. } = self.header();
        let last = block.start() + block.bytes() - 1;
        let granules = block.start() >> granule_shift..(last >> granule_shift) + 1;
        if 2 * (used.get() + granules.len()) > mask + 1 {
            return false;
        }
        used.set(used.get() + granules.len());
        for granule in granules {
            let mut position = self.first_position(granule);
            while self.entry(position).get().is_some() {
                position += 1;
            }
            self.entry(position).set(block.as_raw());
        }
        true
    }

    #[inline(always)]
    pub(super) fn find(&self, address: NonNull<u8>) -> Option<BlockRef<'_>> {
        let mut position = self.first_position(address.addr().get() >> self.header().granule_shift);
        loop {
            // SAFETY: the contract of `insert` keeps a listed block allocated until the table is cleared or freed.
            let block = unsafe { BlockRef::from_raw(self.entry(position).get()?) };
            if block.contains(address) {
                return Some(block);
            }
            position += 1;
        }
    }
}
