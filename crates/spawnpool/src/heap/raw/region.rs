//! The layout of what we map from the OS.
//!
//! ```text
//! region, 16 MiB (2 MiB without virtual memory), aligned to its size
//! | header | page | span . . . | free | page | page | span | free . . .
//!   ├ the region's state and bitmaps, a bit for each 1 KiB     guarded by a shard's `spans` lock
//!   └ each page's state and bitmap, a bit for each 16 B        guarded by a shard's `pages` lock
//! ```
//!
//! Any address thus finds its bookkeeping by masking, and no free memory holds a link. A region is counted in *units*
//! of 1 KiB, and a page in units of 16 B.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::extents;
use super::lists::{Listing, Member};
use super::mapped::BLOCKS;
use crate::checks::live_blocks::RegionMap;
use crate::checks::sanitizers;
use crate::heap::bitmap::Bitmap;
use crate::heap::route::{CHUNK_UNIT, PAGE_BYTES, SPAN_UNIT};
use crate::heap::runs::Runs;
use crate::raw::with_block_provenance;
use crate::sys::os;
use crate::sys::sync::{OncePointer, Summary};

pub(super) const REGION_BYTES: usize = os::REGION_BYTES;
const PAGES: usize = REGION_BYTES / PAGE_BYTES;
pub(super) const HEADER_BYTES: usize = size_of::<RegionHeader>().next_multiple_of(PAGE_BYTES);

const SPAN_WORDS: usize = REGION_BYTES / SPAN_UNIT / 64;
pub(super) type SpanBits = Bitmap<SPAN_WORDS>;
pub(super) type ChunkBits = Bitmap<{ PAGE_BYTES / CHUNK_UNIT / 64 }>;

/// The bookkeeping at the start of a region. Zeroed memory, as the OS gives it, is a valid header.
#[repr(C)]
struct RegionHeader {
    /// The shard whose lock guards `state`. The owner never changes.
    owner: usize,
    /// The side table with each block's budget, once it is mapped. See `tags.rs`.
    tags: OncePointer<u16>,
    /// For each 64 KiB, the budget that its blocks usually have. See `tags.rs`.
    summaries: Summaries,
    /// The region's places in its shard's lists: one for each `View`, and one for the list of regions to purge.
    listings: [Listing; 3],
    state: RegionState,
    pages: [PageHeader; PAGES],
    chunks: [ChunkBits; PAGES],
    extents: extents::Extents,
    live_blocks: RegionMap,
}

/// The summaries are seldom written, so they get cache lines of their own.
#[repr(align(64))]
struct Summaries([Summary; PAGES]);

/// Which of a region's free units a bitmap or a search covers: only the dirty ones, or all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    /// Units that are free and have been used since the OS last zeroed them, so are probably resident. The other free
    /// units are *clean*.
    Dirty,
    Free,
}

#[repr(C)]
pub(super) struct RegionState {
    /// How many units each view has.
    pub(super) counts: [usize; 2],
    /// No unit from this one on has ever been allocated.
    pub(super) untouched_from: usize,
    /// A bit for each 2 MiB frame in which something has been allocated, and one for each that may be a huge page.
    pub(super) entered_frames: u8,
    pub(super) huge_frames: u8,
    /// The one-second window up to which `recent` has been brought.
    pub(super) window: usize,
    pub(super) units: [Runs<SPAN_WORDS>; 2],
    /// The units that were freed in `window` and in the window before, indexed by the parity of the window's number.
    pub(super) recent: [SpanBits; 2],
}

#[repr(C)]
struct PageHeader {
    state: PageState,
    /// The shard whose lock guards the page's state. The owner does not change while any chunk of the page is
    /// allocated.
    owner: u8,
    /// False if these 64 KiB are free or in spans. The flag changes only while one thread owns all 64 KiB.
    is_page: bool,
    listing: Listing,
}

#[repr(C)]
pub(super) struct PageState {
    /// When this many of the page's units are free, `Pages::wake` moves it to another list or back to its region.
    pub(super) wake_at: i16,
    /// `wake_at` less the free units, so that a free has one number to change and test.
    pub(super) until_wake: i16,
    /// The index of the cursor that last cut chunks from the page.
    pub(super) cursor: u8,
}

/// Points to a mapped region. Whoever makes one with `of` or calls `unmap` sees to that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Region(NonNull<RegionHeader>);

impl Region {
    /// Maps a region, with huge pages turned off whatever the system's default.
    pub(super) fn map() -> Option<Self> {
        let header = os::map_aligned(REGION_BYTES)?.cast::<RegionHeader>();
        os::prefer_huge_pages(header.cast(), REGION_BYTES, false);
        // The provenance is exposed for `of`, which starts from an address that the user gave back.
        let start = header.expose_provenance().get();
        BLOCKS.add(start..start + REGION_BYTES);
        extents::note_region(header.cast(), true);
        sanitizers::note_mapping(header.cast(), REGION_BYTES, true);
        Some(Self(header))
    }

    /// # Safety
    /// Nothing in the region is in use, no list holds it, and no copy of this handle is used again.
    pub(super) unsafe fn unmap(self) {
        sanitizers::note_mapping(self.0.cast(), REGION_BYTES, false);
        extents::note_region(self.0.cast(), false);
        BLOCKS.remove(self.0.addr().get()..self.0.addr().get() + REGION_BYTES);
        // SAFETY: the region and its tag table are our own mappings, and the caller says that neither is used again.
        unsafe {
            self.unmap_tags();
            os::unmap(self.0.cast(), REGION_BYTES);
        }
    }

    /// # Safety
    /// `memory` is in use within a region. The result is valid as long as that lasts, or the lock
    /// of the region's owner is held.
    #[inline(always)]
    pub(super) unsafe fn of(memory: NonNull<u8>) -> Self {
        let memory = with_block_provenance(memory);
        // SAFETY: the start of the region is in the same mapping.
        Self(unsafe { memory.sub(memory.addr().get() % REGION_BYTES) }.cast())
    }

    /// # Safety
    /// The region has just been mapped, and no other thread knows of it.
    pub(super) unsafe fn set_owner(self, owner: usize) {
        // SAFETY: no other thread knows of the region, so nothing else reads or writes the field.
        unsafe { (*self.0.as_ptr()).owner = owner };
    }

    pub(super) fn owner(self) -> usize {
        // SAFETY: the region is mapped, and the field never changes.
        unsafe { (*self.0.as_ptr()).owner }
    }

    #[inline(always)]
    pub(super) fn tags(&self) -> &OncePointer<u16> {
        // SAFETY: the region is mapped, and the field is atomic.
        unsafe { &(*self.0.as_ptr()).tags }
    }

    #[inline(always)]
    pub(super) fn extents(self) -> *mut extents::Extents {
        // SAFETY: the region is mapped.
        unsafe { &raw mut (*self.0.as_ptr()).extents }
    }

    /// # Safety
    /// As for `of`, for as long as the result is used.
    #[inline(always)]
    pub(super) unsafe fn summary<'a>(memory: NonNull<u8>) -> &'a Summary {
        // SAFETY: the caller keeps the region mapped, and the field is atomic.
        unsafe {
            &(*Self::of(memory).0.as_ptr()).summaries.0[memory.addr().get() / PAGE_BYTES % PAGES]
        }
    }

    /// # Safety
    /// The region stays mapped while the result is used.
    pub(super) unsafe fn live_blocks<'a>(self) -> &'a RegionMap {
        // SAFETY: the caller keeps the region mapped, and the field is all atomics.
        unsafe { &(*self.0.as_ptr()).live_blocks }
    }

    pub(super) fn address(self, unit: usize) -> NonNull<u8> {
        // SAFETY: the offset is within the region.
        unsafe { self.0.cast::<u8>().add(unit * SPAN_UNIT % REGION_BYTES) }
    }

    pub(super) fn unit_of(memory: NonNull<u8>) -> usize {
        memory.addr().get() % REGION_BYTES / SPAN_UNIT
    }

    /// # Safety
    /// The owner's `spans` lock is held, and no other reference to this state is in use.
    pub(super) unsafe fn state<'a>(self) -> &'a mut RegionState {
        // SAFETY: the caller holds the lock, and makes this the only reference.
        unsafe { &mut (*self.0.as_ptr()).state }
    }
}

impl Member for Region {
    fn listing(self, view: usize) -> NonNull<Listing> {
        // SAFETY: the region is mapped.
        unsafe { NonNull::new_unchecked(&raw mut (*self.0.as_ptr()).listings[view % 3]) }
    }

    unsafe fn of_listing(listing: NonNull<Listing>) -> Self {
        // SAFETY: the listing is in the header of a region that is still mapped.
        unsafe { Self::of(listing.cast()) }
    }
}

/// Points to the start of a page in a mapped region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Page(NonNull<u8>);

impl Page {
    /// # Safety
    /// `memory` is in use within a region. The result is valid while that lasts, and is a page
    /// only if `contains` says so.
    #[inline(always)]
    pub(super) unsafe fn of(memory: NonNull<u8>) -> Self {
        let memory = with_block_provenance(memory);
        // SAFETY: the start of the page is in the same mapping.
        Self(unsafe { memory.sub(memory.addr().get() % PAGE_BYTES) })
    }

    #[inline(always)]
    pub(super) fn start(self) -> NonNull<u8> {
        self.0
    }

    #[inline(always)]
    fn parts(self) -> (*mut PageHeader, *mut ChunkBits) {
        let index = self.0.addr().get() / PAGE_BYTES % PAGES;
        // SAFETY: a `Page` points into a mapped region, and `index` is below `PAGES`.
        unsafe {
            let header = Region::of(self.0).0.as_ptr();
            (&raw mut (*header).pages[index], &raw mut (*header).chunks[index])
        }
    }

    #[inline(always)]
    pub(super) fn owner(self) -> usize {
        // SAFETY: the field does not change while the page is in use.
        usize::from(unsafe { (*self.parts().0).owner })
    }

    /// Whether `memory` is in a page, and not a span of its region.
    ///
    /// # Safety
    /// `memory` is in use within a region.
    pub(super) unsafe fn contains(memory: NonNull<u8>) -> bool {
        // SAFETY: `is_page` is written only by a thread that owns all 64 KiB, which no other can while `memory` is in
        // use.
        unsafe { (*Self::of(memory).parts().0).is_page }
    }

    /// # Safety
    /// The caller has the whole page to itself.
    pub(super) unsafe fn dissolve(self) {
        // SAFETY: the caller owns the whole page, so no other thread reads its header.
        unsafe { (*self.parts().0).is_page = false };
    }

    /// Makes these 64 KiB an empty page of the shard `owner`.
    ///
    /// # Safety
    /// The caller has the whole page to itself.
    pub(super) unsafe fn reset(self, owner: usize) {
        let (header, bits) = self.parts();
        // SAFETY: the caller owns the whole page, so no other thread uses its header, its bitmap or its tags.
        unsafe {
            header.write_bytes(0, 1);
            ((*header).owner, (*header).is_page) = (owner as u8, true);
            bits.write_bytes(0xFF, 1);
            super::tags::forget_page(self.0);
        }
    }

    /// # Safety
    /// The owner's `pages` lock is held, and no other reference to this state is in use.
    #[inline(always)]
    pub(super) unsafe fn state<'a>(self) -> (&'a mut PageState, &'a mut ChunkBits) {
        let (header, bits) = self.parts();
        // SAFETY: the caller holds the lock, and makes these the only references.
        unsafe { (&mut (*header).state, &mut *bits) }
    }
}

impl Member for Page {
    fn listing(self, _view: usize) -> NonNull<Listing> {
        // SAFETY: the region is mapped.
        unsafe { NonNull::new_unchecked(&raw mut (*self.parts().0).listing) }
    }

    unsafe fn of_listing(listing: NonNull<Listing>) -> Self {
        let offset =
            listing.addr().get() % REGION_BYTES - core::mem::offset_of!(RegionHeader, pages);
        let index = offset / size_of::<PageHeader>();
        // SAFETY: the listing is in the header of the page's region.
        Self(unsafe { Region::of(listing.cast()) }.address(index * PAGE_BYTES / SPAN_UNIT))
    }
}
