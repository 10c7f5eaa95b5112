//! Stores a number for each block of a region: the number of the budget that the block is charged to.
//!
//! Each 64 KiB has a *summary* with its usual number, which is the first that was set there. A side table holds each
//! block's *difference*, the XOR of its number and the usual one, in two 16-bit *tags*. Until a block differs, which
//! makes the summary *mixed*, the table is neither read nor written, and that saves a cache miss. The table is mapped
//! on first use, and the second tag is touched only by a difference of more than 14 bits.
//!
//! The table has a *part* for each of a few sizes from 16 B up, with an entry for each stretch of that many bytes. A
//! block uses the part with the largest size that it fills, so that the tags of large blocks are as close together as
//! those of small ones.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::mapped::TAG_TABLES;
use super::region::{REGION_BYTES, Region};
use crate::checks;
use crate::heap::route::{CHUNK_UNIT, MAX_SMALL, PAGE_BYTES, SPAN_UNIT};
use crate::sys::{link, os};

/// Without virtual memory all of the table is resident, so it has only the finest part. With checks on there is only
/// that part too, since the guards move a block from where its size class would put it.
const PARTS: u32 = if os::HAS_VIRTUAL_MEMORY && !checks::ARE_ON { 5 } else { 1 };
const FINEST_TAGS: usize = REGION_BYTES / CHUNK_UNIT;
/// Added to an offset in the region before the shift, so that each part starts at an index equal to its own length and
/// no two overlap. A lone part starts at 0.
const FIRST_OFFSET: usize = if PARTS > 1 { REGION_BYTES } else { 0 };
const TAGS: usize = FINEST_TAGS + FIRST_OFFSET / CHUNK_UNIT;
const TABLE_BYTES: usize = 2 * TAGS * size_of::<u16>();

/// Whether this is the `malloc` replacement, which has one byte for each tag.
fn has_byte_tags() -> bool {
    link::is_host() && !checks::ARE_ON
}

/// No more is mapped than is used, since addresses count against `ulimit -v`.
fn table_bytes() -> usize {
    if has_byte_tags() { TAGS } else { TABLE_BYTES }
}

/// # Safety
/// `table` is a region's tag table, and is not used again.
unsafe fn unmap_table(table: NonNull<u8>) {
    TAG_TABLES.remove(table.addr().get()..table.addr().get() + table_bytes());
    // SAFETY: the mapping is ours, and has this size.
    unsafe { os::unmap(table, table_bytes()) };
}

/// A first tag has the low bits of the difference, and these two flags above them.
const HAS_SECOND: u16 = 1 << 14;
const FIRST_IS_SAMPLED: u16 = 1 << 15;
/// In a summary: some block differs, so the table is there, and each new block must write its entry.
const IS_MIXED: u32 = 1 << 31;
/// In a block's number: the recorder has the block's call stack. The other bits are the budget's number, which is not 0
/// and has at most 30 bits.
pub(crate) const IS_SAMPLED: u32 = 1 << 31;

/// A part of the table, as the logarithm of the bytes that each of its tags stands for.
#[derive(Clone, Copy)]
pub(crate) struct Part(u8);

impl Part {
    pub(crate) const FINEST: Self = Self(CHUNK_UNIT.ilog2() as u8);

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..PARTS as u8).map(|coarser| Self(Self::FINEST.0 + coarser))
    }

    /// The part for a block of at least this many bytes. Every call in this file for one block must use the same part.
    #[inline(always)]
    pub(crate) fn of(bytes: usize) -> Self {
        Self::among_first::<PARTS>(bytes)
    }

    #[inline(always)]
    fn among_first<const COUNT: u32>(bytes: usize) -> Self {
        // The lookup table covers every small size, so that the fast paths need no bounds check.
        const UNITS: usize = MAX_SMALL / CHUNK_UNIT;
        let by_units = &const {
            let (mut parts, mut units) = ([Part::FINEST.0; UNITS + 1], 1);
            while units <= UNITS {
                let coarser = if units.ilog2() < COUNT { units.ilog2() } else { COUNT - 1 };
                parts[units] += coarser as u8;
                units += 1;
            }
            parts
        };
        Self(by_units[(bytes / CHUNK_UNIT).min(UNITS)])
    }

    /// The index in the table of the entry for `offset`, which is within a region or at its end.
    #[inline(always)]
    fn index(self, offset: usize) -> usize {
        (FIRST_OFFSET + offset) >> self.0
    }
}

/// Sets a block's number, which must not have `IS_SAMPLED`. Returns false, having done nothing, if the summary has to
/// change.
///
/// # Safety
/// `memory` is the caller's block in a region.
#[inline(always)]
pub(crate) unsafe fn set_quickly(memory: NonNull<u8>, part: Part, number: u32) -> bool {
    // SAFETY: the caller's block keeps its region mapped, and a summary is marked as mixed only after the table is
    // made.
    unsafe {
        let summary = Region::summary(memory).get();
        if summary == number {
            return true;
        }
        if summary & IS_MIXED == 0 {
            return false;
        }
        Tags::of(memory, part).unwrap_unchecked().set_difference(number ^ summary ^ IS_MIXED);
        true
    }
}

/// Sets a block's number. Returns false if there is no memory for the table.
///
/// # Safety
/// `memory` is the caller's block in a region.
pub(crate) unsafe fn set(memory: NonNull<u8>, part: Part, number: u32) -> bool {
    // SAFETY: the block keeps its region mapped.
    let summary = unsafe { Region::summary(memory) };
    let usual = summary.get_or(number & !IS_SAMPLED);
    if usual == number & !IS_SAMPLED && number & IS_SAMPLED == 0 {
        return true;
    }
    // SAFETY: the block, and so its entries, are the caller's.
    let Some(tags) = (unsafe { Tags::make(memory, part) }) else { return false };
    if usual & IS_MIXED == 0 {
        summary.add(IS_MIXED);
    }
    tags.set_difference((number & !IS_SAMPLED) ^ (usual & !IS_MIXED));
    if number & IS_SAMPLED != 0 {
        tags.set(false, tags.get(false) | FIRST_IS_SAMPLED);
    }
    true
}

/// # Safety
/// `memory` is the caller's block in a region, and has been given a number in the part for these bytes.
#[inline(always)]
pub(crate) unsafe fn get(memory: NonNull<u8>, bytes: usize) -> u32 {
    // SAFETY: the block keeps its region mapped, and a mixed summary has a table.
    unsafe {
        let summary = Region::summary(memory).get();
        if summary & IS_MIXED == 0 {
            return summary;
        }
        summary ^ IS_MIXED ^ Tags::of(memory, Part::of(bytes)).unwrap_unchecked().difference()
    }
}

/// # Safety
/// The caller has all of the 64 KiB from `start` to itself.
pub(super) unsafe fn forget_page(start: NonNull<u8>) {
    // SAFETY: the page is ours alone, so these entries are ours too.
    unsafe {
        let summary = Region::summary(start);
        match summary.get() {
            0 => return,
            IS_MIXED.. => Part::all().for_each(|part| {
                let tags = Tags::of(start, part).unwrap_unchecked().0;
                let tags = NonNull::slice_from_raw_parts(tags, PAGE_BYTES >> part.0).as_mut();
                // Writing to a part that has not been used would make it resident.
                if tags.iter().fold(0, |all, tag| all | tag) != 0 {
                    tags.fill(0);
                }
            }),
            _ => {}
        }
        summary.clear();
    }
}

/// The two tags of one block. Only the thread that owns the block may use them.
#[derive(Clone, Copy)]
pub(crate) struct Tags(NonNull<u16>);

impl Tags {
    /// `None` if the region has no table yet.
    ///
    /// # Safety
    /// `memory` is a block in a region, and is the caller's for as long as the result is used.
    #[inline(always)]
    pub(crate) unsafe fn of(memory: NonNull<u8>, part: Part) -> Option<Self> {
        crate::sys::invariant!(!has_byte_tags(), "only a table of 16-bit tags is indexed so");
        // SAFETY: the caller's block keeps its region mapped, and each part has an entry for every offset in the
        // region.
        unsafe {
            let table = Region::of(memory).tags().get()?;
            Some(Self(table.add(part.index(memory.addr().get() % REGION_BYTES))))
        }
    }

    /// # Safety
    /// As for `of`.
    pub(crate) unsafe fn make(memory: NonNull<u8>, part: Part) -> Option<Self> {
        // SAFETY: `memory` is the caller's block in a region.
        unsafe { Self::make_table(memory).and_then(|()| Self::of(memory, part)) }
    }

    /// Gives the block's region a table, unless it has one. `None` if there is no memory.
    ///
    /// # Safety
    /// As for `of`.
    pub(crate) unsafe fn make_table(memory: NonNull<u8>) -> Option<()> {
        // SAFETY: the caller's block keeps its region mapped. A table is unmapped here only if another thread installed
        // its own first, so nobody has seen it.
        unsafe {
            let region = Region::of(memory);
            if region.tags().get().is_none() {
                let table = os::map_aligned(table_bytes())?;
                os::prefer_huge_pages(table, table_bytes(), false);
                TAG_TABLES.add(table.addr().get()..table.addr().get() + table_bytes());
                if !region.tags().set(table.cast()) {
                    unmap_table(table);
                }
            }
        }
        Some(())
    }

    /// The one-byte tag of a block of this many bytes, in a heap that uses no 16-bit tags. The byte lies in what would
    /// be the 16-bit entry of a block twice as large. `None` if the region has no table yet.
    ///
    /// # Safety
    /// As for `of`, and checks are off.
    #[cfg(all(feature = "__unsized", feature = "sites"))]
    #[inline(always)]
    pub(crate) unsafe fn byte_of(memory: NonNull<u8>, bytes: usize) -> Option<NonNull<u8>> {
        let part = Part::among_first::<{ if PARTS > 1 { PARTS - 1 } else { 1 } }>(bytes);
        // SAFETY: the table has at least a byte for each index.
        unsafe {
            let table = Region::of(memory).tags().get()?;
            Some(table.cast::<u8>().add(part.index(memory.addr().get() % REGION_BYTES)))
        }
    }

    #[inline(always)]
    fn difference(self) -> u32 {
        let first = self.get(false);
        if first < HAS_SECOND {
            return first.into();
        }
        crate::sys::unlikely();
        let high = if first & HAS_SECOND != 0 { self.get(true) } else { 0 };
        let sampled = if first & FIRST_IS_SAMPLED != 0 { IS_SAMPLED } else { 0 };
        sampled | (u32::from(high) * u32::from(HAS_SECOND) + u32::from(first % HAS_SECOND))
    }

    /// `difference` does not have the bit `IS_SAMPLED`.
    #[inline(always)]
    fn set_difference(self, difference: u32) {
        let mut first = difference as u16;
        if difference >= HAS_SECOND.into() {
            crate::sys::unlikely();
            self.set(true, (difference / u32::from(HAS_SECOND)) as u16);
            first = (first % HAS_SECOND) | HAS_SECOND;
        }
        self.set(false, first);
    }

    #[inline(always)]
    fn get(self, is_second: bool) -> u16 {
        // SAFETY: the first tag, and the second at `TAGS` entries further on, are within the table, and belong to our
        // block.
        unsafe { self.0.add(usize::from(is_second) * TAGS).read() }
    }

    #[inline(always)]
    pub(super) fn set(self, is_second: bool, tag: u16) {
        // SAFETY: the first tag, and the second at `TAGS` entries further on, are within the table, and belong to our
        // block.
        unsafe { self.0.add(usize::from(is_second) * TAGS).write(tag) }
    }
}

impl Region {
    /// # Safety
    /// The region is being unmapped.
    pub(super) unsafe fn unmap_tags(self) {
        if let Some(table) = self.tags().get() {
            // SAFETY: no block is left to have tags.
            unsafe { unmap_table(table.cast()) };
        }
    }

    /// # Safety
    /// These units are free, and stay so during the call.
    pub(super) unsafe fn discard_tags(self, units: core::ops::Range<usize>) {
        let Some(table) = self.tags().get() else { return };
        let (halves, tag_bytes) = if has_byte_tags() { (1, 1) } else { (2, size_of::<u16>()) };
        let halves = [0, TABLE_BYTES / 2].into_iter().take(halves);
        for (part, half) in halves.flat_map(|half| Part::all().map(move |part| (part, half))) {
            let [start, end] =
                [units.start, units.end].map(|unit| part.index(unit * SPAN_UNIT) * tag_bytes);
            let (start, end) =
                (start.next_multiple_of(os::page_bytes()), end - end % os::page_bytes());
            if start < end {
                // SAFETY: these are whole OS pages of tags that no block has.
                unsafe { os::discard(table.cast::<u8>().add(half + start), end - start) };
            }
        }
    }
}
