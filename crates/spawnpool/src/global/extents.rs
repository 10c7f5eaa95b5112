//! Finds a block's size from its address, which C's `free` needs.
//!
//! ```text
//! in a region?   a bit for each 16 MiB of addresses
//! a chunk        a bit marks its last 16 B, so the next set bit gives its length
//! a span         a table has its length
//! neither        a header is in front of it
//! ```

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use super::pages::PAGE_UNITS;
use super::region::{Page, REGION_BYTES, Region};
use super::route::{CHUNK_UNIT, Class, MAX_CHUNK, SPAN_UNIT};

const ADDRESS_BITS: u32 = if usize::BITS < 48 { usize::BITS } else { 48 };
const REGION_WORDS: usize = 1 << (ADDRESS_BITS - REGION_BYTES.ilog2() - 6);
const UNITS: usize = REGION_BYTES / CHUNK_UNIT;

static REGIONS: [AtomicU64; REGION_WORDS] = [const { AtomicU64::new(0) }; REGION_WORDS];

/// Part of a region's header. Frees read it without a lock; a block's own entries do not change
/// while it is out.
pub(super) struct Extents {
    /// All clear outside pages. The extra word lets a reader always take two.
    ends: [AtomicU64; UNITS / 64 + 1],
    span_units: [AtomicU16; REGION_BYTES / SPAN_UNIT],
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
    start.expose_provenance();
    let (word, bit) = region_bit(start);
    match is_mapped {
        true => word.fetch_or(1 << bit, Relaxed),
        false => word.fetch_and(!(1 << bit), Relaxed),
    };
}

/// The start of each region.
#[cfg(feature = "checks")]
pub(super) fn regions() -> impl Iterator<Item = NonNull<u8>> {
    let words =
        REGIONS.iter().map(|word| word.load(Relaxed)).enumerate().filter(|&(_, bits)| bits != 0);
    let numbers = words.flat_map(|(index, bits)| {
        (0..64).filter(move |bit| bits >> bit & 1 != 0).map(move |bit| 64 * index + bit)
    });
    numbers.filter_map(|number| {
        NonNull::new(core::ptr::with_exposed_provenance_mut(number * REGION_BYTES))
    })
}

/// # Safety
/// `memory` is in use within a region, for as long as the result is used.
#[inline(always)]
unsafe fn extents<'a>(memory: NonNull<u8>) -> (&'a Extents, usize) {
    // SAFETY: passed on from the caller.
    (unsafe { Region::of(memory).extents() }, memory.addr().get() % REGION_BYTES / CHUNK_UNIT)
}

/// These units have been cut into chunks of `each`. The page's lock is held.
#[inline]
pub(super) fn note_chunks(page: Page, units: Range<usize>, each: usize) {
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
    // SAFETY: passed on from the caller.
    unsafe { extents(memory) }.0.span_units[Region::unit_of(memory)].store(units as u16, Relaxed);
}

/// The class of a chunk of up to 1 KiB.
///
/// # Safety
/// `memory` is a block in use, or is in no region.
#[inline(always)]
pub(super) unsafe fn small_class(memory: NonNull<u8>) -> Option<Class> {
    if crate::checks::ARE_ON || !is_in_region(memory) {
        return None;
    }
    // SAFETY: passed on from the caller.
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
pub(crate) unsafe fn layout_of(memory: NonNull<u8>) -> Option<Layout> {
    #[cfg(feature = "checks")]
    if crate::checks::ARE_ON {
        return Some(super::checked::verify(memory, None));
    }
    // SAFETY: passed on from the caller.
    let (size, align) = unsafe {
        if let Some(class) = small_class(memory) {
            (class.bytes(), CHUNK_UNIT)
        } else if is_in_region(memory) {
            longer_extent(memory)
        } else {
            return Header::of(memory).read().layout(memory);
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
    // SAFETY: passed on from the caller.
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
        Layout::from_size_align(size, CHUNK_UNIT).ok().and_then(super::block_bytes) == Some(size);
    (size, if is_usual { CHUNK_UNIT } else { SPAN_UNIT })
}

#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(crate) struct Header {
    size: usize,
    /// Made from the address, to tell our blocks from another allocator's.
    seal: u32,
    /// What `Tags` are to a block in a region.
    pub(crate) tag: u16,
    align_log: u8,
}

impl Header {
    /// # Safety
    /// There are 16 bytes before `memory`.
    pub(crate) unsafe fn of(memory: NonNull<u8>) -> NonNull<Self> {
        // SAFETY: passed on from the caller.
        unsafe { memory.cast::<Self>().sub(1) }
    }

    fn seal(memory: NonNull<u8>) -> u32 {
        (memory.addr().get() >> 4) as u32 | 1 << 31
    }

    fn layout(self, memory: NonNull<u8>) -> Option<Layout> {
        let align = 1usize
            .checked_shl(self.align_log.into())
            .filter(|_| self.seal == Self::seal(memory))?;
        Layout::from_size_align(self.size, align).ok()
    }
}

/// A fallback that keeps each block's layout in front of it.
pub struct Headed<F>(pub F);

/// The whole allocation. The block starts one alignment into it.
fn with_header(layout: Layout) -> Option<Layout> {
    let align = layout.align().max(size_of::<Header>());
    Layout::from_size_align(layout.size().checked_add(align)?, align).ok()
}

/// # Safety
/// `take` gives null or memory with the layout that it is passed.
unsafe fn headed(layout: Layout, take: impl FnOnce(Layout) -> *mut u8) -> *mut u8 {
    let Some(whole) = with_header(layout) else { return null_mut() };
    let Some(start) = NonNull::new(take(whole)) else { return null_mut() };
    // SAFETY: there is room for the header before the block.
    unsafe {
        let (memory, align_log) = (start.add(whole.align()), layout.align().ilog2() as u8);
        Header::of(memory).write(Header {
            size: layout.size(),
            seal: Header::seal(memory),
            tag: 0,
            align_log,
        });
        memory.as_ptr()
    }
}

// SAFETY: each block lies within one of `F`'s, which goes back with the layout that it was taken with.
unsafe impl<F: GlobalAlloc> GlobalAlloc for Headed<F> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the whole has a size.
        unsafe { headed(layout, |whole| self.0.alloc(whole)) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { headed(layout, |whole| self.0.alloc_zeroed(whole)) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller, so the layout had a whole.
        unsafe {
            let whole = with_header(layout).unwrap_unchecked();
            self.0.dealloc(memory.sub(whole.align()), whole);
        }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Ok(new) = Layout::from_size_align(new_size, layout.align()) else { return null_mut() };
        // SAFETY: as above; the alignment, and so the block's offset, stays the same.
        unsafe {
            let old = with_header(layout).unwrap_unchecked();
            headed(new, |whole| self.0.realloc(memory.sub(old.align()), old, whole.size()))
        }
    }
}

#[cfg(target_pointer_width = "64")]
#[test]
fn each_region_has_a_bit_and_each_header_a_seal_of_its_own() {
    // Far from anything that an OS or a sanitizer hands out.
    let address =
        |offset| NonNull::new(core::ptr::without_provenance_mut((0x8123 << 32) + offset)).unwrap();
    let marked = || (0..1 << 14).filter(|region| is_in_region(address(region * REGION_BYTES + 16)));
    [5, 9].into_iter().for_each(|region| note_region(address(region * REGION_BYTES), true));
    note_region(address(9 * REGION_BYTES), false);
    assert!(marked().eq([5]));
    note_region(address(5 * REGION_BYTES), false);

    let header = Header { size: 100, seal: Header::seal(address(0)), tag: 0, align_log: 4 };
    assert_eq!([0, 16].map(|offset| header.layout(address(offset)).is_some()), [true, false]);
    assert!(header.seal >= 1 << 31, "a small number of another allocator is no seal");
}
