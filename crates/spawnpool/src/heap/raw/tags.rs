//! A side table with two 16-bit tags for each block of a region. It is mapped on first use, so a
//! program without `Tracked` has none, and the second tags are touched only by large numbers.
//!
//! It has a part for each of a few sizes, with a tag for each run of that many bytes. A block uses the
//! largest that it fills, so that the tags of large blocks are as close together as those of small ones.
//!
//! Each 64 KiB also has a summary with its usual tag, and the table holds how each block differs
//! from that. While none does, the table is neither read nor written, which saves a cache miss.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

use super::region::{REGION_BYTES, Region};
use crate::checks;
use crate::heap::route::{CHUNK_UNIT, PAGE_BYTES, SPAN_UNIT};
use crate::sys::os;

/// Without virtual memory all of the table is resident, so it has only the finest part. The same
/// goes for checks, under which a block is not where its size class says.
const PARTS: u32 = if os::HAS_VIRTUAL_MEMORY && !checks::ARE_ON { 5 } else { 1 };
const FINEST_TAGS: usize = REGION_BYTES / CHUNK_UNIT;
/// Each part starts at an index that is its own length. A lone one starts at 0.
const FIRST_OFFSET: usize = if PARTS > 1 { REGION_BYTES } else { 0 };
const TAGS: usize = FINEST_TAGS + FIRST_OFFSET / CHUNK_UNIT;
const TABLE_BYTES: usize = 2 * TAGS * size_of::<u16>();

/// A usual tag is below this.
const SHORT: u16 = 1 << 14;
const HAS_USUAL: u16 = 1 << 14;
/// Some block differs, so the table is there, and each new block must write its entry.
const IS_MIXED: u16 = 1 << 15;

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
        const BY_UNITS: [u8; 1 << (PARTS - 1)] = {
            let (mut parts, mut at) = ([0; _], 0);
            while at < parts.len() {
                parts[at] = Part::FINEST.0 + (at + 1).ilog2() as u8;
                at += 1;
            }
            parts
        };
        Self(BY_UNITS[(bytes.saturating_sub(CHUNK_UNIT) / CHUNK_UNIT).min(BY_UNITS.len() - 1)])
    }

    /// `offset` is within a region, or at its end.
    #[inline(always)]
    fn index(self, offset: usize) -> usize {
        (FIRST_OFFSET + offset) >> self.0
    }
}

/// A number of up to 30 bits, as the two tags of a block. The first has `SHORT` if there is a second.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct NumberTags {
    /// That of a page in which every block has this number, or one that no page has.
    summary: u16,
    pub(crate) first: u16,
    pub(crate) second: u16,
}

impl NumberTags {
    const NO_SUMMARY: u16 = 1;
    pub(crate) const NONE: Self = Self { summary: Self::NO_SUMMARY, first: 0, second: 0 };

    #[inline]
    pub(crate) fn of(number: u32) -> Self {
        match ((number / u32::from(SHORT)) as u16, number as u16 % SHORT) {
            (0, low) => Self { summary: low | HAS_USUAL, first: low, second: 0 },
            (high, low) => Self { summary: Self::NO_SUMMARY, first: low | SHORT, second: high },
        }
    }
}

/// Returns false, having done nothing, if the summary has to change.
///
/// # Safety
/// `memory` is the caller's block in a region.
#[inline(always)]
pub(crate) unsafe fn set_quickly(
    memory: NonNull<u8>,
    part: Part,
    number: &Cell<NumberTags>,
) -> bool {
    // SAFETY: a mixed summary has a table.
    unsafe {
        let summary = Region::summary(memory).get();
        if summary == number.get().summary {
            return true;
        }
        if summary & IS_MIXED == 0 {
            return false;
        }
        let (tags, NumberTags { first, second, .. }) =
            (Tags::of(memory, part).unwrap_unchecked(), number.get());
        tags.set(false, first ^ (summary % SHORT));
        if second != 0 {
            crate::sys::unlikely();
            tags.set(true, second);
        }
        true
    }
}

/// Returns false if there is no memory for the table. `second` is stored unless it is 0.
///
/// # Safety
/// `memory` is the caller's block in a region.
pub(crate) unsafe fn set(memory: NonNull<u8>, part: Part, first: u16, second: u16) -> bool {
    // SAFETY: the block keeps its region mapped.
    let summary = unsafe { Region::summary(memory) };
    let usual = (first % SHORT) | HAS_USUAL;
    let now = summary.get_or(usual);
    if now == usual && first < SHORT && second == 0 {
        return true;
    }
    // SAFETY: the block, and so its entries, are the caller's.
    let Some(tags) = (unsafe { Tags::make(memory, part) }) else { return false };
    if now & IS_MIXED == 0 {
        summary.add(IS_MIXED);
    }
    tags.set(false, first ^ (now % SHORT));
    if second != 0 {
        tags.set(true, second);
    }
    true
}

/// A block's tags, for reading.
#[derive(Clone, Copy)]
pub(crate) struct Tag {
    memory: NonNull<u8>,
    part: Part,
    summary: u16,
}

impl Tag {
    /// # Safety
    /// `memory` is a block in a region that has been given tags, and is the caller's for as long as the
    /// result is used.
    #[inline(always)]
    pub(crate) unsafe fn of(memory: NonNull<u8>, part: Part) -> Self {
        // SAFETY: the block keeps its region mapped.
        Self { memory, part, summary: unsafe { Region::summary(memory) }.get() }
    }

    #[inline(always)]
    fn first(self) -> u16 {
        // SAFETY: a mixed summary has a table.
        let entry = || unsafe { Tags::of(self.memory, self.part).unwrap_unchecked() }.get(false);
        (self.summary % SHORT) ^ if self.summary & IS_MIXED != 0 { entry() } else { 0 }
    }

    #[inline(always)]
    fn second(self) -> u16 {
        // SAFETY: `of` was promised a block of the caller's.
        unsafe { Tags::of(self.memory, self.part) }.map_or(0, |tags| tags.get(true))
    }

    /// Whether every block in its page has this number.
    #[inline(always)]
    pub(crate) fn is_usual(self, number: &Cell<NumberTags>) -> bool {
        self.summary == number.get().summary
    }

    /// Whether it has this number, and no other bit.
    #[inline(always)]
    pub(crate) fn is(self, number: &Cell<NumberTags>) -> bool {
        let NumberTags { first, second, .. } = number.get();
        self.is_usual(number) || self.first() == first && (second == 0 || self.second() == second)
    }

    /// Its number, and whether its first tag has the bit above `SHORT`.
    #[inline(always)]
    pub(crate) fn number(self) -> (u32, bool) {
        let first = self.first();
        if first < SHORT {
            return (first.into(), false);
        }
        crate::sys::unlikely();
        let second = if first & SHORT != 0 { self.second() } else { 0 };
        (u32::from(second) * u32::from(SHORT) + u32::from(first % SHORT), first >= 2 * SHORT)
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
        // SAFETY: a table that lost the race has been seen by nobody.
        unsafe {
            Self::of(memory, part).or_else(|| {
                let (region, table) = (Region::of(memory), os::map_aligned(TABLE_BYTES)?);
                os::prefer_huge_pages(table, TABLE_BYTES, false);
                if !region.tags().set(table.cast()) {
                    os::unmap(table, TABLE_BYTES);
                }
                Self::of(memory, part)
            })
        }
    }

    /// One byte for a block of this many, in a heap that uses no other tags. It is half of an entry for
    /// a block twice as large. `None` if the region has no table yet.
    ///
    /// # Safety
    /// As for `of`, and checks are off.
    #[cfg(all(feature = "__unsized", feature = "sites"))]
    #[inline(always)]
    pub(crate) unsafe fn byte_of(memory: NonNull<u8>, bytes: usize) -> Option<NonNull<u8>> {
        let part = Part::of(bytes.min(CHUNK_UNIT << PARTS.saturating_sub(2)));
        // SAFETY: the table has two bytes for each index.
        unsafe {
            let table = Region::of(memory).tags().get()?;
            Some(table.cast::<u8>().add(part.index(memory.addr().get() % REGION_BYTES)))
        }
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
            unsafe { os::unmap(table.cast(), TABLE_BYTES) };
        }
    }

    /// # Safety
    /// These units are free, and stay so during the call.
    pub(super) unsafe fn discard_tags(self, units: core::ops::Range<usize>) {
        let Some(table) = self.tags().get() else { return };
        for (part, half) in Part::all().flat_map(|part| [(part, 0), (part, TABLE_BYTES / 2)]) {
            let [start, end] = [units.start, units.end]
                .map(|unit| part.index(unit * SPAN_UNIT) * size_of::<u16>());
            let (start, end) =
                (start.next_multiple_of(os::page_bytes()), end - end % os::page_bytes());
            if start < end {
                // SAFETY: these are whole OS pages of tags that no block has.
                unsafe { os::discard(table.cast::<u8>().add(half + start), end - start) };
            }
        }
    }
}
