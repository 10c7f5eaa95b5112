//! Finds a block's size from its address, which C's `free` needs.
//!
//! ```text
//! in a region?   a bit for each 16 MiB of addresses
//! a short chunk  a bit marks its last 16 B, so the next set bit gives its length
//! a long block   a table has its class or its length
//! neither        a header is in front of it
//! ```

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use super::headed::headed_layout;
use super::pages::PAGE_UNITS;
use super::region::{Page, REGION_BYTES, Region};
use crate::checks;
use crate::heap::route::{CHUNK_UNIT, CLASSES, HeapClass, MAX_CHUNK, SPAN_UNIT};
use crate::raw::set_bits;
use crate::raw::with_block_provenance;
use crate::sys::{read_unaligned_word, unlikely};

/// Whether the tables are kept. If not, they have no entries, and noting something does nothing.
const ARE_KEPT: bool = cfg!(feature = "__unsized");

const ADDRESS_BITS: u32 = if usize::BITS < 48 { usize::BITS } else { 48 };
const REGION_WORDS: usize =
    if ARE_KEPT { 1 << (ADDRESS_BITS - REGION_BYTES.ilog2() - 6) } else { 2 };
const UNITS: usize = REGION_BYTES / CHUNK_UNIT;
/// One read of the end marks shows at least this many. A longer block has an entry in the table.
const SHORT_UNITS: usize = 57;
/// No two long blocks start within this many bytes.
const ENTRY_BYTES: usize = 512;
/// An entry is a class's index, or one of these plus a number of units.
const ODD_CHUNK: usize = CLASSES;
const ODD_SPAN: usize = ODD_CHUNK + MAX_CHUNK / CHUNK_UNIT + 1;

static REGIONS: [AtomicU64; REGION_WORDS] = [const { AtomicU64::new(0) }; REGION_WORDS];

/// Part of a region's header. Frees read it without a lock; a block's own entries do not change
/// while it is out.
pub(super) struct Extents {
    /// All clear outside pages. The extra word lets a reader always take two.
    ends: [AtomicU64; if ARE_KEPT { UNITS / 64 + 1 } else { 0 }],
    long: [AtomicU16; if ARE_KEPT { REGION_BYTES / ENTRY_BYTES } else { 0 }],
}

impl Extents {
    #[inline(always)]
    fn entry(&self, unit: usize) -> &AtomicU16 {
        &self.long[unit % UNITS * CHUNK_UNIT / ENTRY_BYTES]
    }

    /// At least `SHORT_UNITS` end marks, from this unit on.
    #[inline(always)]
    fn ends_from(&self, unit: usize) -> u64 {
        // SAFETY: the extra word keeps eight bytes within the marks.
        let word = unsafe { read_unaligned_word(&self.ends, unit % UNITS / 8) };
        word >> (unit % 8)
    }
}

#[inline(always)]
fn region_bit(address: usize) -> (&'static AtomicU64, usize) {
    let number = address / REGION_BYTES;
    (&REGIONS[number / 64 % REGION_WORDS], number % 64)
}

#[inline(always)]
fn is_address_in_region(address: usize) -> bool {
    let (word, bit) = region_bit(address);
    word.load(Relaxed) >> bit & 1 != 0
}

#[inline(always)]
pub(crate) fn is_in_region(memory: NonNull<u8>) -> bool {
    is_address_in_region(memory.addr().get())
}

/// An OS gives addresses beyond `ADDRESS_BITS` only to a program that asks for them.
pub(super) fn note_region(start: NonNull<u8>, is_mapped: bool) {
    if !ARE_KEPT {
        return;
    }
    let (word, bit) = region_bit(start.addr().get());
    match is_mapped {
        true => word.fetch_or(1 << bit, Relaxed),
        false => word.fetch_and(!(1 << bit), Relaxed),
    };
}

/// The start of each region.
pub(super) fn regions() -> impl Iterator<Item = NonNull<u8>> {
    let words =
        REGIONS.iter().map(|word| word.load(Relaxed)).enumerate().filter(|&(_, bits)| bits != 0);
    let numbers = words.flat_map(|(index, bits)| set_bits(bits).map(move |bit| 64 * index + bit));
    numbers.filter_map(|number| {
        NonNull::new(core::ptr::with_exposed_provenance_mut(number * REGION_BYTES))
    })
}

/// # Safety
/// `memory` is in use within a region, for as long as the result is used.
#[inline(always)]
unsafe fn extents<'a>(memory: NonNull<u8>) -> (&'a Extents, usize) {
    // SAFETY: memory in use keeps its region mapped.
    (unsafe { Region::of(memory).extents() }, memory.addr().get() % REGION_BYTES / CHUNK_UNIT)
}

/// These units have been cut into chunks of `each`. The page's lock is held.
#[inline]
pub(super) fn note_chunks(page: Page, units: Range<usize>, each: usize) {
    if !ARE_KEPT {
        return;
    }
    // SAFETY: a page is in use within its region.
    let (extents, first) = unsafe { extents(page.start()) };
    if (SHORT_UNITS + 1..=MAX_CHUNK / CHUNK_UNIT).contains(&each) {
        let entry =
            HeapClass::of_bytes(each * CHUNK_UNIT).map_or(ODD_CHUNK + each, HeapClass::index);
        for unit in units.clone().step_by(each) {
            extents.entry(first + unit).store(entry as u16, Relaxed);
        }
    }
    let mut last = units.start + each - 1;
    super::region::ChunkBits::each_word(units.clone(), |index, mask| {
        let word = &extents.ends[(first / 64 + index) % (UNITS / 64)];
        let mut bits = word.load(Relaxed) & !mask;
        while last < units.end.min(64 * index + 64) {
            bits |= 1 << (last % 64);
            last += each;
        }
        word.store(bits, Relaxed);
    });
}

/// The caller has the whole page to itself, and it is to be a page no more.
pub(super) fn note_dissolved(page: Page) {
    note_chunks(page, 0..PAGE_UNITS, PAGE_UNITS + 1);
}

/// # Safety
/// `memory` is the caller's span, with this many units.
pub(super) unsafe fn note_span(memory: NonNull<u8>, units: usize) {
    if ARE_KEPT {
        let class = HeapClass::of_bytes(units * SPAN_UNIT).filter(|class| class.is_span());
        // SAFETY: a span is in use within a region.
        let (extents, unit) = unsafe { extents(memory) };
        extents.entry(unit).store(class.map_or(ODD_SPAN + units, HeapClass::index) as u16, Relaxed);
    }
}

/// A block's class, if it has one.
///
/// # Safety
/// `memory` is null, is a block in use, or is in no region.
#[inline(always)]
pub(super) unsafe fn class_of(memory: *mut u8) -> Option<HeapClass> {
    if checks::ARE_ON || !is_address_in_region(memory.addr()) {
        return None;
    }
    // SAFETY: it is in a region, so it is a block in use.
    let (extents, unit) = unsafe { extents(NonNull::new_unchecked(memory)) };
    match extents.ends_from(unit) {
        0 => {
            unlikely();
            HeapClass::at(extents.entry(unit).load(Relaxed).into())
        }
        ends => HeapClass::at(ends.trailing_zeros() as usize),
    }
}

/// The size of a chunk of up to 512 B, and of some larger ones.
///
/// # Safety
/// As for `class_of`.
#[inline(always)]
pub(crate) unsafe fn small_chunk_bytes(memory: *mut u8) -> Option<usize> {
    (!checks::ARE_ON && is_address_in_region(memory.addr())).then_some(())?;
    // SAFETY: it is in a region, so it is a block in use.
    let (extents, unit) = unsafe { extents(NonNull::new_unchecked(memory)) };
    let ends = extents.ends_from(unit);
    (ends != 0).then(|| (ends.trailing_zeros() as usize + 1) * CHUNK_UNIT)
}

/// It may miss a chunk of nearly 1 KiB.
///
/// # Safety
/// As for `class_of`, and `class` is that of a small size.
#[inline(always)]
pub(super) unsafe fn has_small_class(memory: *mut u8, class: HeapClass) -> bool {
    is_address_in_region(memory.addr()) && {
        // SAFETY: it is in a region, so it is a block in use.
        let (extents, unit) = unsafe { extents(NonNull::new_unchecked(memory)) };
        extents.ends_from(unit) << (!class.index() % 64) == 1 << 63
    }
}

/// A layout that frees the block, and whose size is all usable. `None` if the block is not ours.
///
/// Its alignment is not the block's own, but one that leads to its tier.
///
/// # Safety
/// `memory` is in use. It came from `Global` with a `Headed` fallback, or from another allocator.
#[inline]
pub unsafe fn layout_of(memory: NonNull<u8>) -> Option<Layout> {
    let memory = with_block_provenance(memory);
    if checks::ARE_ON {
        // SAFETY: the caller keeps the block in use.
        return Some(unsafe { checks::heap::verify(memory, None) });
    }
    // SAFETY: it is a block in use.
    let (size, align) = unsafe {
        if let Some(class) = class_of(memory.as_ptr()) {
            (class.bytes(), CHUNK_UNIT)
        } else if is_in_region(memory) {
            let (extents, unit) = extents(memory);
            match usize::from(extents.entry(unit).load(Relaxed)) {
                entry @ ..ODD_SPAN => ((entry - ODD_CHUNK) * CHUNK_UNIT, SPAN_UNIT),
                entry => {
                    let size = (entry - ODD_SPAN) * SPAN_UNIT;
                    (size, if size > MAX_CHUNK { CHUNK_UNIT } else { 2 * SPAN_UNIT })
                }
            }
        } else {
            return headed_layout(memory);
        }
    };
    // SAFETY: the alignment is a power of two, and the size that of a block.
    Some(unsafe { Layout::from_size_align_unchecked(size, align) })
}

#[cfg(all(target_pointer_width = "64", feature = "__unsized"))]
#[test]
fn each_region_has_a_bit_of_its_own() {
    // Far from anything that an OS or a sanitizer hands out.
    let address =
        |offset| NonNull::new(core::ptr::without_provenance_mut((0x8123 << 32) + offset)).unwrap();
    let marked = || (0..1 << 14).filter(|region| is_in_region(address(region * REGION_BYTES + 16)));
    [5, 9].into_iter().for_each(|region| note_region(address(region * REGION_BYTES), true));
    note_region(address(9 * REGION_BYTES), false);
    assert!(marked().eq([5]));
    note_region(address(5 * REGION_BYTES), false);
}
