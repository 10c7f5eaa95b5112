//! Purges the dirty memory of one shard's regions, and faults it in for a `reserve`.
//!
//! Free memory is dirty if it has been used, and so is probably resident. Purging gives it to the OS.
//! The regions that may have some are in a list, and each call goes on where the last one stopped.

#![allow(unsafe_code)]

use core::ops::Range;

use super::region::{HEADER_BYTES, Region, RegionState, SpanBits, View};
use super::spans::{Spans, USABLE, VIEWS};
use crate::heap::quota::{Age, Quota};
use crate::heap::route::{PAGE_BYTES, SPAN_UNIT, Shape};
use crate::sys::os;

/// The most regions that one timed call looks at. Many may have nothing old enough to purge, and looking takes time
/// too.
const MAX_LOOKS: usize = 32;
const DIRTY: usize = View::Dirty as usize;
const FREE: usize = View::Free as usize;

impl RegionState {
    /// Brings `recent` up to date for `window`. This is done only when the region is used, so starting a new window
    /// costs nothing.
    pub(super) fn advance_to(&mut self, window: usize) {
        // `window` can be earlier than one that another thread has stored, and then nothing changes.
        let passed = window.wrapping_sub(self.window).cast_signed();
        if passed > 0 {
            self.window = window;
            self.recent[window % 2].clear(USABLE);
        }
        if passed > 1 {
            self.recent[1 - window % 2].clear(USABLE);
        }
    }

    /// One word of a bitmap of the units that may be purged: those that are free, and were not freed too recently for
    /// `age`.
    fn spare(&self, word: usize, age: Age) -> u64 {
        let recent = self.recent[0].word(word) | self.recent[1].word(word);
        let young = if age == Age::Idle { recent & self.units[DIRTY].word(word) } else { 0 };
        self.units[FREE].word(word) & !young
    }
}

fn os_page() -> Shape {
    Shape { units: 0, align: (os::page_bytes() / SPAN_UNIT).max(1) }
}

impl Spans {
    /// Gives the OS what the quota allows. Returns how much went.
    pub(super) fn purge(&mut self, quota: &mut Quota) -> usize {
        let before = self.dirty_units;
        let looks = if quota.is_timed() { MAX_LOOKS } else { usize::MAX };
        for _ in 0..self.purgeable.total().min(looks) {
            let region = self.next_to_purge.or(self.purgeable.first(0));
            let Some(region) = region.filter(|_| !quota.is_spent()) else { break };
            let next = self.after_in_purge_list(region);
            self.next_to_purge = if self.purge_region(region, quota) { next } else { Some(region) };
        }
        (before - self.dirty_units) * SPAN_UNIT
    }

    /// Purges one region. Returns false if the quota ran out first. Otherwise the region may have been unmapped.
    fn purge_region(&mut self, region: Region, quota: &mut Quota) -> bool {
        let state = self.state(region);
        state.advance_to(quota.window);
        let spare = SpanBits::from_fn(|word| state.spare(word, quota.age));
        let is_all_spare = spare.first_clear(USABLE) == USABLE.end;
        let has_young =
            (0..SpanBits::BITS / 64).any(|at| spare.word(at) != state.units[FREE].word(at));
        let os_page = os_page();
        for run in spare.runs() {
            let mut run = os_page.align_up(run.start)..run.end & !(os_page.align - 1);
            loop {
                let dirty_bytes = self.state(region).counts[DIRTY] * SPAN_UNIT;
                if quota.is_spent() {
                    return false;
                } else if is_all_spare && dirty_bytes <= quota.piece().saturating_add(PAGE_BYTES) {
                    // SAFETY: `is_all_spare` shows that every unit of the region is free, and we return without using
                    // it again.
                    unsafe { self.unmap(region) };
                    quota.spend(dirty_bytes);
                    return true;
                }
                // A run is purged from its end, since first fit reuses those units last.
                let dirty = &self.state(region).units[DIRTY];
                let Some(last) = dirty.last_set(run.clone()) else { break };
                let end = os_page.align_up(last + 1);
                let most = os_page.align_up(quota.piece().div_ceil(SPAN_UNIT));
                let first = dirty.first_set(run.start.max(end.saturating_sub(most))..end);
                run.end = first & !(os_page.align - 1);
                // SAFETY: the range is within a run of free units, and both its ends are aligned to OS pages.
                quota.spend(unsafe { self.discard(region, run.end..end) } * SPAN_UNIT);
            }
        }
        quota.spend(0);
        if !has_young {
            // What is left shares its OS pages with blocks in use.
            self.set_purgeable(region, false);
        }
        true
    }

    /// Gives these units back to the OS, and returns how many of them were dirty.
    ///
    /// # Safety
    /// The units are free, and make up whole OS pages.
    unsafe fn discard(&mut self, region: Region, units: Range<usize>) -> usize {
        // SAFETY: the units are whole OS pages of free memory, and stay free since `&mut self` shows that the lock is
        // held.
        unsafe {
            if !os::discard(region.address(units.start), units.len() * SPAN_UNIT) {
                return 0;
            }
            region.discard_tags(units.clone());
        }
        let state = self.state(region);
        let count = state.units[DIRTY].count(units.clone());
        state.units[DIRTY].clear(units.clone());
        state.counts[DIRTY] -= count;
        state.leave_frames(region, units);
        self.dirty_units -= count;
        count
    }

    /// # Safety
    /// All of the region is free, and the caller does not use it again.
    unsafe fn unmap(&mut self, region: Region) {
        self.dirty_units -= self.state(region).counts[DIRTY];
        VIEWS.into_iter().for_each(|view| self.place(region, view, None));
        self.set_purgeable(region, false);
        // SAFETY: all of the region is free, it has just left every list, and the caller does not use it again.
        unsafe { region.unmap() };
    }

    /// Faults in each region's header and all its units that are in use or dirty. We count those as resident, but their
    /// users may never have touched them.
    pub(super) fn populate(&mut self) {
        let os_page = os_page();
        self.each_region(View::Free, |spans, region| {
            os::populate(region.address(0), HEADER_BYTES);
            let [dirty, free] = &spans.state(region).units;
            let clean = SpanBits::from_fn(|word| free.word(word) & !dirty.word(word));
            let mut from = USABLE.start;
            for gap in clean.runs().chain(core::iter::once(USABLE.end..USABLE.end)) {
                let start = from & !(os_page.align - 1);
                os::populate(
                    region.address(start),
                    (os_page.align_up(gap.start) - start) * SPAN_UNIT,
                );
                from = gap.end;
            }
        });
    }
}
