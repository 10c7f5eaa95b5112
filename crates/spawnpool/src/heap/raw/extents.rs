//! Finds a block's size from its address, which C's `free` needs.
//!
//! ```text
//! in a region?   a bit for each 16 MiB of addresses
//! a chunk        a bit marks its last 16 B, so the next set bit gives its length
//! a span         a table has its length
//! neither        a header is in front of it
//! ```

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use super::headed::FallbackHeader;
use super::pages::PAGE_UNITS;
use super::region::{HEADER_BYTES, Page, REGION_BYTES, Region};
use crate::checks;
use crate::checks::live_blocks::{RegionMap, RegionsHook};
use crate::heap::route::{CHUNK_UNIT, Class, MAX_CHUNK, SPAN_UNIT, block_bytes};
use crate::raw::set_bits;
use crate::raw::with_block_provenance;
use crate::sys::Hooks;

/// Whether the tables are kept. If not, they have no entries, and noting something does nothing.
const ARE_KEPT: bool = cfg!(feature = "__unsized");

const ADDRESS_BITS: u32 = if usize::BITS < 48 { usize::BITS } else { 48 };
const REGION_WORDS: usize =
    if ARE_KEPT { 1 << (ADDRESS_BITS - REGION_BYTES.ilog2() - 6) } else { 2 };
const UNITS: usize = REGION_BYTES / CHUNK_UNIT;

static REGIONS: [AtomicU64; REGION_WORDS] = [const { AtomicU64::new(0) }; REGION_WORDS];

/// Part of a region's header. Frees read it without a lock; a block's own entries do not change
/// while it is out.
pub(super) struct Extents {
    /// All clear outside pages. The extra word lets a reader always take two.
    ends: [AtomicU64; if ARE_KEPT { UNITS / 64 + 1 } else { 0 }],
    span_units: [AtomicU16; if ARE_KEPT { REGION_BYTES / SPAN_UNIT } else { 0 }],
}

#[inline(always)]
fn region_bit(memory: NonNull<u8>) -> (&'static AtomicU64, usize) {
    let number = memory.addr().get() / REGION_BYTES;
    (&REGIONS[number / 64 % REGION_WORDS], number % 64)
}

#[inline(always)]
pub(crate) fn is_in_region(memory: NonNull<u8>) -> bool {
    let (word, bit) = region_bit(memory);
    word.load(Relaxed) >> bit & 1 != 0
}

/// An OS gives addresses beyond `ADDRESS_BITS` only to a program that asks for them.
pub(super) fn note_region(start: NonNull<u8>, is_mapped: bool) {
    if !ARE_KEPT {
        return;
    }
    let (word, bit) = region_bit(start);
    match is_mapped {
        true => word.fetch_or(1 << bit, Relaxed),
        false => word.fetch_and(!(1 << bit), Relaxed),
    };
}

/// The start of each region.
fn regions() -> impl Iterator<Item = NonNull<u8>> {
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
        // SAFETY: a span is in use within a region.
        unsafe { extents(memory) }.0.span_units[Region::unit_of(memory)]
            .store(units as u16, Relaxed);
    }
}

/// The class of a chunk of up to 1 KiB.
///
/// # Safety
/// `memory` is a block in use, or is in no region.
#[inline(always)]
pub(super) unsafe fn small_class(memory: NonNull<u8>) -> Option<Class> {
    if checks::ARE_ON || !is_in_region(memory) {
        return None;
    }
    // SAFETY: it is in a region, so it is a block in use.
    let (extents, unit) = unsafe { extents(memory) };
    let [low, high] = [0, 1].map(|next| u128::from(extents.ends[unit / 64 + next].load(Relaxed)));
    let ends = ((high << 64 | low) >> (unit % 64)) as u64;
    (ends != 0).then(|| Class::of_units(ends.trailing_zeros() as usize + 1))?
}

/// A layout that frees the block, and whose size is all usable. `None` if the block is not ours.
///
/// # Safety
/// `memory` is in use. It came from `Global` with a `Headed` fallback, or has 16 readable bytes before it.
#[inline]
pub unsafe fn layout_of(memory: NonNull<u8>) -> Option<Layout> {
    let memory = with_block_provenance(memory);
    if checks::ARE_ON {
        // SAFETY: the caller keeps the block in use.
        return Some(unsafe { checks::heap::verify(memory, None) });
    }
    // SAFETY: it is a block in use, or has readable bytes before it.
    let (size, align) = unsafe {
        if let Some(class) = small_class(memory) {
            (class.bytes(), CHUNK_UNIT)
        } else if is_in_region(memory) {
            longer_extent(memory)
        } else {
            return FallbackHeader::of(memory).read().layout(memory);
        }
    };
    // SAFETY: the alignment is a power of two, and the size that of a block.
    Some(unsafe { Layout::from_size_align_unchecked(size, align) })
}

/// The alignment is not the block's own, but one that leads to its tier.
///
/// # Safety
/// `memory` is a block in use within a region.
unsafe fn longer_extent(memory: NonNull<u8>) -> (usize, usize) {
    // SAFETY: it is a block in use within a region.
    let ((extents, unit), is_chunk) = unsafe { (extents(memory), Page::contains(memory)) };
    if !is_chunk {
        let size =
            usize::from(extents.span_units[Region::unit_of(memory)].load(Relaxed)) * SPAN_UNIT;
        return (size, if size > MAX_CHUNK { CHUNK_UNIT } else { 2 * SPAN_UNIT });
    }
    let (mut index, mut ends) =
        (unit / 64, extents.ends[unit / 64].load(Relaxed) & u64::MAX << (unit % 64));
    while ends == 0 && index < UNITS / 64 {
        index += 1;
        ends = extents.ends[index].load(Relaxed);
    }
    let size = (64 * index + ends.trailing_zeros() as usize + 1 - unit) * CHUNK_UNIT;
    let is_usual =
        Layout::from_size_align(size, CHUNK_UNIT).ok().and_then(block_bytes) == Some(size);
    (size, if is_usual { CHUNK_UNIT } else { SPAN_UNIT })
}

impl RegionsHook for Hooks {
    #[inline]
    unsafe fn with_map<R>(memory: NonNull<u8>, work: impl FnOnce(&RegionMap) -> R) -> Option<R> {
        // SAFETY: the address is in a region, which the caller keeps mapped.
        is_in_region(memory).then(|| work(unsafe { Region::of(memory).live_blocks() }))
    }

    unsafe fn each_map(mut visit: impl FnMut(NonNull<u8>, &RegionMap)) {
        // SAFETY: the caller keeps every region mapped.
        regions().for_each(|start| visit(start, unsafe { Region::of(start).live_blocks() }));
    }

    #[inline]
    fn is_in_region_body(memory: NonNull<u8>) -> bool {
        is_in_region(memory) && memory.addr().get() % REGION_BYTES > HEADER_BYTES
    }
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
