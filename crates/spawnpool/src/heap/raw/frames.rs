//! Advises each frame of a region to have huge pages or not, as allocations first enter it.

use core::ops::Range;

use super::region::{REGION_BYTES, Region, RegionState, View};
use super::spans::{PAGE, Spans, USABLE};
use crate::heap::density::FRAME_BYTES;
use crate::heap::route::SPAN_UNIT;
use crate::sys::os;

const FRAME_UNITS: usize = FRAME_BYTES / SPAN_UNIT;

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

impl Spans {
    /// A page is about to enter a region whose header is still untouched. Returns the region's huge frames.
    pub(super) fn enter_first_frame(&mut self, region: Region, allows_huge: bool) -> u8 {
        let is_huge = self.density.enter_by_page() && allows_huge;
        if is_huge {
            advise(region, 0, true);
        }
        is_huge.into()
    }

    /// These units have just been allocated, and some of them were clean.
    pub(super) fn enter_frames(&mut self, region: Region, units: Range<usize>, allows_huge: bool) {
        let address = |unit: usize| region.address(0).addr().get() + unit * SPAN_UNIT;
        for frame in frames_of(&units) {
            if self.state(region).entered_frames >> frame & 1 == 1 {
                continue;
            }
            // The header has been written, so the first frame has small pages by now.
            let (can_be_huge, usable) = (allows_huge && frame > 0, usable_units(frame));
            let is_huge = if units.len() == PAGE.units && units.start.is_multiple_of(PAGE.align) {
                self.density.enter_by_page() && can_be_huge
            } else {
                let usable = address(usable.start)..address(usable.end);
                allows_huge && self.density.enter_by_span(address(units.start), usable, can_be_huge)
            };
            let state = self.state(region);
            state.entered_frames |= 1 << frame;
            if is_huge {
                state.huge_frames |= 1 << frame;
                advise(region, frame, true);
            }
        }
    }
}

impl RegionState {
    /// These units have just been purged.
    pub(super) fn leave_frames(&mut self, region: Region, units: Range<usize>) {
        for frame in frames_of(&units) {
            if self.huge_frames >> frame & 1 == 1 {
                // Or the OS would fill the gaps again to make a huge page of what is left.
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
