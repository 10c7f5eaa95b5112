//! Advises the OS whether each frame of a region should be a huge page. A *frame* is an aligned 2 MiB, and the advice
//! is given when the first allocation *enters* it.

#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::heap::Heap;
use super::region::{REGION_BYTES, Region, RegionState, View};
use super::spans::{PAGE, Spans, USABLE};
use crate::heap::density::FRAME_BYTES;
use crate::heap::route::SPAN_UNIT;
use crate::heap::stalls::STALL;
use crate::sys::os;

const FRAME_UNITS: usize = FRAME_BYTES / SPAN_UNIT;
/// Huge pages add up to 2 MiB to a heap, so a heap smaller than this gets none.
const HUGE_PAGES_FROM: usize = 7 << 20;

fn frames_of(units: &Range<usize>) -> Range<usize> {
    const { assert!(REGION_BYTES / FRAME_BYTES <= u8::BITS as usize) };
    units.start / FRAME_UNITS..units.end.div_ceil(FRAME_UNITS)
}

fn usable_units(frame: usize) -> Range<usize> {
    (frame * FRAME_UNITS).max(USABLE.start)..((frame + 1) * FRAME_UNITS).min(USABLE.end)
}

fn advise(region: Region, frame: usize, is_huge: bool) {
    os::prefer_huge_pages(region.address(frame * FRAME_UNITS), FRAME_BYTES, is_huge);
}

impl Heap {
    pub(in crate::heap) fn allow_huge_pages(&self, are_allowed: bool) {
        self.refuses_huge_pages.store(!are_allowed, Relaxed);
    }

    /// Whether the calling thread may ask for huge pages now. A real-time thread never does, since it cannot afford
    /// even one stall.
    pub(super) fn allows_huge_pages(&self) -> bool {
        os::HAS_MOVABLE_PAGES
            && !self.refuses_huge_pages.load(Relaxed)
            && self.reserved_bytes() >= HUGE_PAGES_FROM
            && !self.stalls.is_paused(os::milliseconds)
            && !os::is_real_time()
    }

    /// Takes the fault of a frame that has just been advised to be huge, and returns whether that stalled.
    ///
    /// # Safety
    /// The byte is the caller's, and may become zero.
    #[cold]
    pub(super) unsafe fn touch_huge_page(&self, byte: NonNull<u8>) -> bool {
        // SAFETY: the caller allows the write.
        let time = os::time_of(|| unsafe { byte.write_volatile(0) });
        // The unit tests stage their own stalls, and a real one would change what they see.
        let time = if cfg!(test) { core::time::Duration::ZERO } else { time };
        self.stalls.note_fault(time, os::milliseconds());
        time >= STALL
    }

    /// Touches the first frame of these units. If that stalls, the other frames get no huge pages after all.
    ///
    /// # Safety
    /// The units are the caller's, and may become zero.
    pub(super) unsafe fn touch_huge_frames(&self, region: Region, units: Range<usize>) {
        // SAFETY: the byte is the first of the caller's units, which may become zero.
        if unsafe { self.touch_huge_page(region.address(units.start)) } {
            frames_of(&units).skip(1).for_each(|frame| advise(region, frame, false));
        }
    }

    /// Advises the first frame of a new region whose first allocation will be a page. This must come before the header
    /// is written. Returns whether the frame has become huge.
    ///
    /// # Safety
    /// The region has just been mapped, and no other thread knows of it.
    pub(super) unsafe fn enter_first_frame(&self, own_shard: usize, region: Region) -> bool {
        let is_dense = self.lock_near(own_shard, |shard| &shard.spans).1.density.enter_by_page();
        let is_huge = is_dense && self.allows_huge_pages();
        if is_huge {
            advise(region, 0, true);
            // SAFETY: no other thread knows of the region, and its header is still all zeroes, so writing a zero
            // changes nothing.
            unsafe { self.touch_huge_page(region.address(0)) };
        }
        is_huge
    }
}

impl Spans {
    /// Advises each frame that these newly allocated units are the first to enter. Returns the first of the units that
    /// is in a frame which has now been advised to be huge.
    pub(super) fn enter_frames(
        &mut self,
        region: Region,
        units: Range<usize>,
        allows_huge: impl Fn() -> bool,
    ) -> Option<usize> {
        let address = |unit: usize| region.address(0).addr().get() + unit * SPAN_UNIT;
        let mut first_huge = None;
        for frame in frames_of(&units) {
            if self.state(region).entered_frames >> frame & 1 == 1 {
                continue;
            }
            // The header has been written, so the first frame has small pages by now.
            let (can_be_huge, usable) = (frame > 0, usable_units(frame));
            let is_huge = if units.len() == PAGE.units && units.start.is_multiple_of(PAGE.align) {
                self.density.enter_by_page() && can_be_huge && allows_huge()
            } else if USABLE.end - units.end < units.len()
                && usable.end > units.end + FRAME_UNITS / 4
            {
                // The region has no room for another span like it, so much of the frame may never be used.
                false
            } else {
                let usable = address(usable.start)..address(usable.end);
                allows_huge()
                    && self.density.enter_by_span(address(units.start), usable, can_be_huge)
            };
            let state = self.state(region);
            state.entered_frames |= 1 << frame;
            if is_huge {
                state.huge_frames |= 1 << frame;
                advise(region, frame, true);
                first_huge.get_or_insert(units.start.max(frame * FRAME_UNITS));
            }
        }
        first_huge
    }
}

impl RegionState {
    /// Turns huge pages off in the frames of units that have just been purged. A frame that is now all free and clean
    /// no longer counts as entered.
    pub(super) fn leave_frames(&mut self, region: Region, units: Range<usize>) {
        for frame in frames_of(&units) {
            if self.huge_frames >> frame & 1 == 1 {
                // Otherwise the OS would fill the gaps again, to make a huge page of what is left.
                self.huge_frames ^= 1 << frame;
                advise(region, frame, false);
            }
            let ([dirty, free], usable) = (&self.units, usable_units(frame));
            const { assert!(View::Dirty as usize == 0) };
            if free.first_clear(usable.clone()) == usable.end && dirty.last_set(usable).is_none() {
                self.entered_frames &= !(1 << frame);
            }
        }
    }
}
