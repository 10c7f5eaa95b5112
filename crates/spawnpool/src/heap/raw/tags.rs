//! A number for each block of a region: that of its budget.
//!
//! Each 64 KiB has a summary with its usual number, and a side table holds how each block differs from that, in
//! two 16-bit tags. While none does, the table is neither read nor written, which saves a cache miss. It is
//! mapped on first use, and the second tags are touched only by numbers that are far apart.
//!
//! The table has a part for each of a few sizes, with a tag for each run of that many bytes. A block uses the
//! largest that it fills, so that the tags of large blocks are as close together as those of small ones.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::mapped::TAG_TABLES;
use super::region::{REGION_BYTES, Region};
use crate::checks;
use crate::heap::route::{CHUNK_UNIT, MAX_SMALL, PAGE_BYTES, SPAN_UNIT};
use crate::sys::{link, os};

/// Without virtual memory all of the table is resident, so it has only the finest part. The same
/// goes for checks, under which a block is not where its size class says.
const PARTS: u32 = if os::HAS_VIRTUAL_MEMORY && !checks::ARE_ON { 5 } else { 1 };
const FINEST_TAGS: usize = REGION_BYTES / CHUNK_UNIT;
/// Each part starts at an index that is its own length. A lone one starts at 0.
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
/// It is a table that nothing uses again.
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
/// In a block's number: the recorder has its stack. The rest is not 0, and has at most 30 bits.
pub(crate) const IS_SAMPLED: u32 = 1 << 31;

/// A part of the table, as the logarithm of the bytes that each of its tags stands for.
#[derive(Clone, Copy)]
pub(crate) struct Part(u8);

impl Part {
    pub(crate) const FINEST: Self = Self(CHUNK_UNIT.ilog2() as u8);

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..PARTS as u8).map(|coarser| Self(Self::FINEST.0 + coarser))
    }

    /// For a block that takes at least this many bytes. Here and below, every call for one block has the
    /// same part.
    #[inline(always)]
    pub(crate) fn of(bytes: usize) -> Self {
        Self::among_first::<PARTS>(bytes)
    }

    #[inline(always)]
    fn among_first<const COUNT: u32>(bytes: usize) -> Self {
        // It covers every small size, so that the fast paths need no bound.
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

    /// `offset` is within a region, or at its end.
    #[inline(always)]
    fn index(self, offset: usize) -> usize {
        (FIRST_OFFSET + offset) >> self.0
    }
}

/// For a number that is not sampled. Returns false, having done nothing, if the summary has to change.
///
/// # Safety
/// `memory` is the caller's block in a region.
#[inline(always)]
pub(crate) unsafe fn set_quickly(memory: NonNull<u8>, part: Part, number: u32) -> bool {
    // SAFETY: a mixed summary has a table.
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

/// Returns false if there is no memory for the table.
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

/// The entries of one block. They belong to whoever has the block.
#[derive(Clone, Copy)]
pub(crate) struct Tags(NonNull<u16>);

impl Tags {
    /// `None` if the region has no table yet.
    ///
    /// # Safety
    /// `memory` is a block in a region, and is the caller's for as long as the result is used.
    #[inline(always)]
    pub(crate) unsafe fn of(memory: NonNull<u8>, part: Part) -> Option<Self> {
        // SAFETY: each part has a tag for each of its runs in the region.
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
        // SAFETY: a table that lost the race has been seen by nobody.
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

    /// One byte for a block of this many, in a heap that uses no other tags. It is half of an entry for
    /// a block twice as large. `None` if the region has no table yet.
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
        // SAFETY: both are within the table, and ours.
        unsafe { self.0.add(usize::from(is_second) * TAGS).read() }
    }

    #[inline(always)]
    pub(super) fn set(self, is_second: bool, tag: u16) {
        // SAFETY: as above.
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
