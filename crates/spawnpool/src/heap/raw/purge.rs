//! Purges the dirty memory of one shard's regions, and faults it in for a `reserve`.
//!
//! Free memory is dirty if it has been used, and so is probably resident. Purging gives it to the OS.

#![allow(unsafe_code)]

use super::region::{HEADER_BYTES, REGION_BYTES, Region, RegionState, SpanBits, View};
use super::spans::{Spans, USABLE, VIEWS};
use crate::heap::route::{PAGE_BYTES, SPAN_UNIT, Shape};
use crate::sys::os;

/// Which dirty memory may go back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    Any,
    /// Free since before the last window began.
    Idle,
}

impl RegionState {
    fn dirty_units(&self, age: Age) -> SpanBits {
        let mut units = self.units[View::Dirty as usize].clone();
        if age == Age::Idle {
            self.recent.iter().for_each(|recent| units.subtract(recent));
        }
        units
    }
}

fn os_page() -> Shape {
    Shape { units: 0, align: (os::page_bytes() / SPAN_UNIT).max(1) }
}

impl Spans {
    /// Returns the bytes that are now idle.
    pub(super) fn begin_window(&mut self) -> usize {
        let mut idle_units = 0;
        self.each_region(View::Dirty, |spans, region| {
            let state = spans.state(region);
            state.recent.swap(0, 1);
            state.recent[0].clear(USABLE);
            idle_units += state.dirty_units(Age::Idle).count(USABLE);
            true
        });
        idle_units * SPAN_UNIT
    }

    /// Gives about `bytes` to the OS, from the emptiest regions. Returns how much went.
    pub(super) fn purge(&mut self, bytes: usize, age: Age) -> usize {
        let mut purged = 0;
        self.each_region(View::Dirty, |spans, region| {
            purged += spans.purge_region(region, bytes - purged, age);
            purged < bytes
        });
        purged
    }

    fn purge_region(&mut self, region: Region, bytes: usize, age: Age) -> usize {
        let state = self.state(region);
        let ([dirty_count, free_count], eligible) = (state.counts, state.dirty_units(age));
        let (eligible_count, mut units_left) = (eligible.count(USABLE), bytes.div_ceil(SPAN_UNIT));
        if free_count == USABLE.len()
            && dirty_count <= eligible_count.min(units_left + PAGE_BYTES / SPAN_UNIT)
        {
            VIEWS.into_iter().for_each(|view| self.place(region, view, None));
            // SAFETY: all of it is free, and it has left both lists.
            unsafe { region.unmap() };
            return dirty_count * SPAN_UNIT;
        }
        if eligible_count > 0 && core::mem::take(&mut state.has_huge_pages) {
            // Or the OS would fill the gaps again to make huge pages of what is left.
            os::prefer_huge_pages(region.address(0), REGION_BYTES, false);
        }
        let (os_page, mut purged) = (os_page(), 0);
        let (mut kept, mut spare) =
            (state.units[View::Dirty as usize].clone(), state.units[View::Free as usize].clone());
        kept.subtract(&eligible);
        spare.subtract(&kept);
        for run in eligible.runs() {
            // The rest of its first and last OS page may be free too, having never been used.
            let around = spare.run_around(run.start);
            let run = around.start.max(run.start & !(os_page.align - 1))
                ..around.end.min(os_page.align_up(run.end));
            // From the top, since first fit comes there last.
            let end = run.end & !(os_page.align - 1);
            let start =
                os_page.align_up(run.start).max(end.saturating_sub(os_page.align_up(units_left)));
            let length = end.saturating_sub(start);
            // SAFETY: these are whole OS pages of free memory.
            if length > 0 && unsafe { os::discard(region.address(start), length * SPAN_UNIT) } {
                // SAFETY: they are free, and we hold the lock.
                unsafe { region.discard_tags(start..end) };
                let dirty = &mut state.units[View::Dirty as usize];
                let count = dirty.count(start..end);
                dirty.clear(start..end);
                (purged, units_left) = (purged + count, units_left.saturating_sub(count));
            }
        }
        state.counts[View::Dirty as usize] -= purged;
        purged * SPAN_UNIT
    }

    /// Makes resident what we count as such, though its user may never have touched it.
    pub(super) fn populate(&mut self) {
        let os_page = os_page();
        self.each_region(View::Free, |spans, region| {
            os::populate(region.address(0), HEADER_BYTES);
            let [dirty, free] = &spans.state(region).units;
            let (mut clean, mut from) = (free.clone(), USABLE.start);
            clean.subtract(dirty);
            for gap in clean.runs().chain(core::iter::once(USABLE.end..USABLE.end)) {
                let start = from & !(os_page.align - 1);
                os::populate(
                    region.address(start),
                    (os_page.align_up(gap.start) - start) * SPAN_UNIT,
                );
                from = gap.end;
            }
            true
        });
    }
}
