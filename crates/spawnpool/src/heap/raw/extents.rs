//! Finds a block's size from its address, which C's `free` needs.
//!
//! ```text
//! in a region?   a bit for each 16 MiB of addresses
//! if so          a byte for each 64 B has the class of the blocks that start there
//! no class       the byte says which kind of block it is, and the next two have its length
//! no region      a header is in front of it
//! ```
//!
//! Each 64 B is a *line*, and its byte is its *mark*. Two chunks may start in the same line only if they have the same
//! class, and `ClassMarks` sees to that.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::headed::headed_layout;
use super::region::{ChunkBits, Page, REGION_BYTES, Region};
use crate::checks;
use crate::heap::route::{
    CHUNK_UNIT, CLASSES, HeapClass, LINE, MAX_CHUNK, MAX_SMALL, SPAN_UNIT, Shape,
};
use crate::raw::{set_bits, with_block_provenance};

/// Whether the tables are kept, which only builds for C need. If not, they have no entries, and the `note_` functions
/// do nothing.
const ARE_KEPT: bool = cfg!(feature = "__unsized");

const ADDRESS_BITS: u32 = if usize::BITS < 48 { usize::BITS } else { 48 };
const REGION_WORDS: usize =
    if ARE_KEPT { 1 << (ADDRESS_BITS - REGION_BYTES.ilog2() - 6) } else { 2 };
const LINE_UNITS: usize = LINE / CHUNK_UNIT;
/// Chunks of this length or more are marked one by one.
const LONG_UNITS: usize = 32;
/// The marks of blocks that have no class.
const ODD_CHUNK: u8 = CLASSES as u8;
const ODD_SPAN: u8 = ODD_CHUNK + 1;

static REGIONS: [AtomicU64; REGION_WORDS] = [const { AtomicU64::new(0) }; REGION_WORDS];

/// The marks of a region, which are part of its header. Frees read them without a lock, since a block's own marks are
/// not written while it is allocated.
pub(super) type Extents = [u8; if ARE_KEPT { REGION_BYTES / LINE } else { 0 }];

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

/// Records that a region has been mapped or unmapped. The table covers only `ADDRESS_BITS`, since an OS gives higher
/// addresses only to a program that asks for them.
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

/// The mark of the 64 B that `memory` is in.
///
/// # Safety
/// The tables are kept, and `memory` is in use within a region for as long as the result is used.
#[inline(always)]
unsafe fn mark_of(memory: NonNull<u8>) -> *mut u8 {
    // SAFETY: memory in use keeps its region mapped, and the table covers all of that.
    unsafe {
        Region::of(memory).extents().cast::<u8>().add(memory.addr().get() % REGION_BYTES / LINE)
    }
}

/// # Safety
/// The mark is that of a block of the caller's, which has this many units and at least 1 KiB.
unsafe fn write_length(mark: *mut u8, units: usize) {
    // SAFETY: a block of 1 KiB covers the next two lines as well, so their marks are its own.
    unsafe { mark.add(1).cast::<u16>().write_unaligned(units as u16) };
}

/// The marks of one page, for cutting chunks of one shape from it. Units count from the page's start.
pub(super) struct ClassMarks {
    first: *mut u8,
    mark: u8,
    units: usize,
}

impl ClassMarks {
    /// # Safety
    /// The page's lock is held while the result lives.
    #[inline(always)]
    pub(super) unsafe fn of(page: Page, shape: Shape) -> Self {
        if !ARE_KEPT {
            return Self { first: core::ptr::null_mut(), mark: 0, units: 0 };
        }
        let class = HeapClass::of_chunks(shape);
        // SAFETY: the tables are kept, and the page stays in use within its region while its lock is held.
        let first = unsafe { mark_of(page.start()) };
        Self {
            first,
            mark: class.map_or(ODD_CHUNK, |class| class.index() as u8),
            units: shape.units,
        }
    }

    #[inline(always)]
    fn is_free(free: &ChunkBits, line: usize) -> bool {
        (free.word(line * LINE_UNITS / 64) >> (line * LINE_UNITS % 64)).trailing_ones() as usize
            >= LINE_UNITS
    }

    /// Whether a chunk of our class may start in `line`, which has a free unit. It may if the line is all free, or
    /// already has our mark.
    #[inline(always)]
    fn may_start_in(&self, free: &ChunkBits, line: usize) -> bool {
        // SAFETY: the line is in the page, whose lock is held. Only a span's marks are written without that lock, and a
        // span covers whole lines, so none has a line with a free unit.
        Self::is_free(free, line) || unsafe { self.first.add(line).read() } == self.mark
    }

    /// The first unit of a hole at which a chunk may start.
    #[inline(always)]
    pub(super) fn first_start(&self, free: &ChunkBits, hole: usize) -> usize {
        let line = hole / LINE_UNITS;
        if !ARE_KEPT || self.may_start_in(free, line) { hole } else { (line + 1) * LINE_UNITS }
    }

    /// How far chunks may reach in free units that go up to `end`.
    #[inline(always)]
    pub(super) fn usable_end(&self, free: &ChunkBits, end: usize) -> usize {
        let line = (end - 1) / LINE_UNITS;
        match !ARE_KEPT || self.units >= LINE_UNITS || self.may_start_in(free, line) {
            true => end,
            false => end.min(line * LINE_UNITS + self.units - 1),
        }
    }

    /// # Safety
    /// These units are still free, and are about to become chunks. They are within the bounds that `first_start` and
    /// `usable_end` gave.
    #[inline(always)]
    pub(super) unsafe fn note_chunks(&self, free: &ChunkBits, units: Range<usize>) {
        if !ARE_KEPT {
            return;
        }
        // A line that is partly in use keeps its mark. If a new chunk starts there, `may_start_in` has checked that the
        // mark is ours.
        let (first, last) = (units.start / LINE_UNITS, (units.end - 1) / LINE_UNITS);
        let has_last = Self::is_free(free, last);
        // SAFETY: only the marks of lines that are all free are written, and nobody reads those.
        unsafe {
            if self.units < LONG_UNITS && units.len() > 2 * self.units {
                let (start, end) = (
                    first + usize::from(!Self::is_free(free, first)),
                    last + usize::from(has_last),
                );
                return self.first.add(start).write_bytes(self.mark, end.saturating_sub(start));
            }
            // A hole that is used again often has the right marks already, and writing them would evict them from other
            // processors' caches.
            let mark_line = |line: usize| {
                if self.first.add(line).read() != self.mark {
                    self.first.add(line).write(self.mark);
                }
            };
            for unit in units.step_by(self.units) {
                mark_line(unit / LINE_UNITS);
                if self.mark == ODD_CHUNK {
                    write_length(self.first.add(unit / LINE_UNITS), self.units);
                }
            }
            // The next chunk may then start where these end.
            if has_last {
                mark_line(last);
            }
        }
    }
}

/// # Safety
/// `memory` is the caller's span, with this many units.
pub(super) unsafe fn note_span(memory: NonNull<u8>, units: usize) {
    if ARE_KEPT {
        let class = HeapClass::of_bytes(units * SPAN_UNIT).filter(|class| class.is_span());
        // SAFETY: a span is in use within a region, and covers whole lines.
        unsafe {
            mark_of(memory).write(class.map_or(ODD_SPAN, |class| class.index() as u8));
            write_length(mark_of(memory), units);
        }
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
    // SAFETY: `memory` is in a region, so by the caller's promise it is a block in use, and not null.
    HeapClass::at(unsafe { mark_of(NonNull::new_unchecked(memory)).read() }.into())
}

/// The size of the block at `memory`, if it is a chunk of up to 1 KiB with the usual alignment of 16.
///
/// # Safety
/// As for `class_of`.
#[inline(always)]
pub(crate) unsafe fn small_chunk_bytes(memory: *mut u8) -> Option<usize> {
    // SAFETY: the caller says that `memory` is null, a block in use, or in no region.
    let bytes = (unsafe { class_of(memory) }?.index() + 1) * CHUNK_UNIT;
    (bytes <= MAX_SMALL).then_some(bytes)
}

/// A layout that frees the block, and whose size is all usable. `None` if the block is not ours.
///
/// The layout's alignment is not the block's own, but one that makes `Route::of` choose the block's tier.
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
    // SAFETY: the caller keeps the block in use, so its marks, or the header in front of it, do not change.
    let (size, align) = unsafe {
        if let Some(class) = class_of(memory.as_ptr()) {
            (class.bytes(), class.shape().align * CHUNK_UNIT)
        } else if is_in_region(memory) {
            let mark = mark_of(memory);
            let units = usize::from(mark.add(1).cast::<u16>().read_unaligned());
            match (mark.read(), units * SPAN_UNIT) {
                (ODD_CHUNK, _) => (units * CHUNK_UNIT, SPAN_UNIT),
                (_, size @ ..=MAX_CHUNK) => (size, 2 * SPAN_UNIT),
                (_, size) => (size, CHUNK_UNIT),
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
    // These addresses are far from anything that an OS or a sanitizer hands out.
    let address =
        |offset| NonNull::new(core::ptr::without_provenance_mut((0x8123 << 32) + offset)).unwrap();
    let marked = || (0..1 << 14).filter(|region| is_in_region(address(region * REGION_BYTES + 16)));
    [5, 9].into_iter().for_each(|region| note_region(address(region * REGION_BYTES), true));
    note_region(address(9 * REGION_BYTES), false);
    assert!(marked().eq([5]));
    note_region(address(5 * REGION_BYTES), false);
}
