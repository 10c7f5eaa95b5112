//! One shard's regions, cut into spans and pages by first fit.
//!
//! A *run* is a stretch of free 1 KiB units, and its *rank* grows with the logarithm of its length. In each `View`, a
//! region is listed by the rank of its longest run. That rank may be too high, since only a search that fails corrects
//! it. It is never too low.
//!
//! Free memory is dirty if it has been used, and so is probably resident. Purging gives it to the OS.
//! The regions that may have some are in a list, and each call goes on where the last one stopped.

#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr::NonNull;

use super::lists::Lists;
use super::region::{HEADER_BYTES, Region, RegionState, SpanBits, View};
use crate::heap::density::FrameDensity;
use crate::heap::quota::{Age, Quota};
use crate::heap::route::{MAX_CHUNK, MAX_SPAN, PAGE_BYTES, SPAN_UNIT, Shape};
use crate::sys::{invariant, os};

const PAGE_UNITS: usize = PAGE_BYTES / SPAN_UNIT;
pub(super) const PAGE: Shape = Shape { units: PAGE_UNITS, align: PAGE_UNITS };
pub(super) const USABLE: Range<usize> =
    HEADER_BYTES / SPAN_UNIT..SpanBits::BITS - os::MISSING_TAIL_BYTES.div_ceil(SPAN_UNIT);
pub(super) const VIEWS: [View; 2] = [View::Dirty, View::Free];

/// The lowest rank whose runs hold a whole, aligned page.
const PAGE_RANK: usize = 5;
const TOP_RANK: usize = rank_of_length(MAX_SPAN / SPAN_UNIT + PAGE_UNITS);
/// How many regions of one rank are searched in vain before a higher rank is tried.
const MOST_TRIES: usize = 6;
/// The index of the listing that links a region into the list of those to purge.
const PURGE_LISTING: usize = VIEWS.len();

/// The rank of a run by its length alone. Rank 0 is too short for an ordinary span, and each doubling adds one.
/// `PAGE_RANK` is skipped: `rank_of` gives it to shorter runs that hold an aligned page.
const fn rank_of_length(units: usize) -> usize {
    match units / (MAX_CHUNK / SPAN_UNIT) {
        0 => 0,
        eighths if units < 2 * PAGE_UNITS => eighths.ilog2() as usize + 1,
        eighths => eighths.ilog2() as usize + 2,
    }
}

pub(super) fn rank_of(run: Range<usize>) -> usize {
    let holds_page = PAGE.align_up(run.start) + PAGE_UNITS <= run.end;
    rank_of_length(run.len()).clamp(usize::from(holds_page) * PAGE_RANK, TOP_RANK)
}

/// A bit for each rank at which `shape` may fit.
pub(super) fn ranks_for(shape: Shape) -> usize {
    usize::MAX << if shape == PAGE { PAGE_RANK } else { rank_of_length(shape.sure_fit()) }
}

/// A span that has just been allocated.
pub(super) struct Span {
    pub(super) memory: NonNull<u8>,
    /// How many of the span's bytes were not resident.
    pub(super) clean_bytes: usize,
    /// The span is all zeroes from this offset on.
    pub(super) zero_from: usize,
}

pub(super) struct Spans {
    pub(super) regions: [Lists<Region, { TOP_RANK + 1 }>; 2],
    /// The regions that may have dirty memory to purge, and the one with which the next purge starts.
    pub(super) purgeable: Lists<Region, 1>,
    pub(super) next_to_purge: Option<Region>,
    pub(super) dirty_units: usize,
    pub(super) density: FrameDensity,
    /// The index of the shard whose regions these are. `None` until the shard gets its first region.
    shard: Option<u8>,
}

// SAFETY: the regions belong to this shard, not to a thread.
unsafe impl Send for Spans {}

impl Spans {
    pub(super) const fn new() -> Self {
        Self {
            regions: [Lists::new(), Lists::new()],
            purgeable: Lists::new(),
            next_to_purge: None,
            dirty_units: 0,
            density: FrameDensity::new(),
            shard: None,
        }
    }

    /// Our lock guards only our own regions, so this aborts at any other.
    fn require_own(&self, region: Region) {
        if self.shard != Some(region.owner() as u8) {
            os::abort("a region was used under another shard's lock");
        }
    }

    pub(super) fn state(&mut self, region: Region) -> &mut RegionState {
        self.require_own(region);
        // SAFETY: `&mut self` shows that the region's lock is held, and allows one such reference.
        unsafe { region.state() }
    }

    pub(super) fn listed_rank(&self, region: Region, view: View) -> Option<usize> {
        self.require_own(region);
        // SAFETY: only its shard lists a region, with one set of lists for each view.
        unsafe { self.regions[view as usize].list_of(region, view as usize) }
    }

    fn next(&self, region: Region, view: View) -> Option<Region> {
        self.require_own(region);
        // SAFETY: the region is this shard's, so only this set lists it in this view.
        unsafe { self.regions[view as usize].next(region, view as usize) }
    }

    pub(super) fn place(&mut self, region: Region, view: View, rank: Option<usize>) {
        self.require_own(region);
        // SAFETY: the region is this shard's, so only this set lists it in this view. It is unlisted before it is
        // unmapped.
        unsafe { self.regions[view as usize].place(region, view as usize, rank) };
    }

    pub(super) fn after_in_purge_list(&self, region: Region) -> Option<Region> {
        self.require_own(region);
        // SAFETY: only its shard lists a region, and only this list uses that listing.
        unsafe { self.purgeable.next(region, PURGE_LISTING) }
    }

    #[inline]
    pub(super) fn set_purgeable(&mut self, region: Region, is_purgeable: bool) {
        self.require_own(region);
        // SAFETY: the region is this shard's, so only `purgeable` uses that listing. It is unlisted before it is
        // unmapped.
        unsafe {
            if self.purgeable.list_of(region, PURGE_LISTING).is_some() != is_purgeable {
                self.purgeable.place(region, PURGE_LISTING, is_purgeable.then_some(0));
            }
        }
    }

    pub(super) fn each_region(&mut self, view: View, mut visit: impl FnMut(&mut Self, Region)) {
        for rank in 0..=TOP_RANK {
            let mut next = self.regions[view as usize].first(rank);
            while let Some(region) = next {
                next = self.next(region, view);
                visit(self, region);
            }
        }
    }

    /// A bit for each rank that has a region.
    pub(super) fn ranks(&self, view: View) -> usize {
        self.regions[view as usize].occupied() as usize
    }

    /// Adds a region, and allocates its first span. If that is a page, the caller has already decided by
    /// `Heap::enter_first_frame` whether the region's first 2 MiB are huge.
    ///
    /// # Safety
    /// The region has just been mapped, and `shard` is the index of the shard that `self` belongs to.
    pub(super) unsafe fn add(
        &mut self,
        shard: usize,
        region: Region,
        shape: Shape,
        is_first_frame_huge: bool,
    ) -> Span {
        self.shard = Some(shard as u8);
        // SAFETY: the region has just been mapped, so no other thread knows of it.
        unsafe { region.set_owner(shard) };
        let (state, free) = (self.state(region), View::Free as usize);
        (state.entered_frames, state.huge_frames) =
            ((shape == PAGE).into(), is_first_frame_huge.into());
        state.units[free].set(USABLE);
        state.counts[free] = USABLE.len();
        self.place(region, View::Free, Some(TOP_RANK));
        self.occupy(region, USABLE.start..USABLE.start + shape.units)
    }

    /// Looks in the regions with the shortest runs first, which keeps long runs whole.
    pub(super) fn alloc(&mut self, shape: Shape, view: View) -> Option<Span> {
        let mut ranks = self.ranks(view) & ranks_for(shape);
        while ranks != 0 {
            let rank = ranks.trailing_zeros() as usize;
            ranks &= ranks - 1;
            let (mut next, mut tries_left) = (self.regions[view as usize].first(rank), MOST_TRIES);
            while let Some(region) = next.filter(|_| tries_left > 0) {
                next = self.next(region, view);
                if let Some(start) = self.state(region).units[view as usize].first_fit(shape) {
                    return Some(self.occupy(region, start..start + shape.units));
                }
                tries_left -= usize::from(self.correct_rank(region, view, shape) == Some(rank));
            }
        }
        None
    }

    /// Lowers a region's rank after a search for `shape` has failed there, and returns the rank that it has now.
    fn correct_rank(&mut self, region: Region, view: View, shape: Shape) -> Option<usize> {
        let (listed, longest) =
            (self.listed_rank(region, view), self.state(region).units[view as usize].longest());
        // A run as long as a page holds one only if it starts at the right place. So only a failed search for a page
        // proves that the region has none.
        let may_hold_page = shape != PAGE;
        let rank = match longest {
            0 => None,
            _ if may_hold_page => Some(rank_of(0..longest)).min(listed),
            _ => Some(rank_of_length(longest).min(PAGE_RANK - 1)),
        };
        if listed != rank {
            self.place(region, view, rank);
        }
        rank
    }

    /// Allocates exactly these units of one of our regions, if they are free.
    pub(super) fn alloc_at(&mut self, region: Region, units: Range<usize>) -> Option<Span> {
        let free = &self.state(region).units[View::Free as usize];
        let is_free = units.end <= SpanBits::BITS && free.first_clear(units.clone()) == units.end;
        is_free.then(|| self.occupy(region, units))
    }

    fn occupy(&mut self, region: Region, units: Range<usize>) -> Span {
        let RegionState {
            counts: [dirty_count, free_count],
            units: [dirty, free],
            untouched_from,
            ..
        } = self.state(region);
        invariant!(free.count(units.clone()) == units.len(), "only free units are allocated");
        let first_run = dirty.first_clear(units.clone()) - units.start;
        let dirty_units =
            if first_run == units.len() { first_run } else { dirty.count(units.clone()) };
        let is_rest_zero = first_run == dirty_units
            && (os::DISCARD_ZEROES || units.start + dirty_units >= *untouched_from);
        let zero_from = if is_rest_zero { dirty_units } else { units.len() } * SPAN_UNIT;
        dirty.clear(units.clone());
        free.clear(units.clone());
        *dirty_count -= dirty_units;
        *free_count -= units.len();
        self.dirty_units -= dirty_units;
        Span {
            memory: region.address(units.start),
            clean_bytes: (units.len() - dirty_units) * SPAN_UNIT,
            zero_from,
        }
    }

    /// # Safety
    /// These units were allocated from this region of ours, and are not used again.
    pub(super) unsafe fn free(&mut self, region: Region, units: Range<usize>, window: usize) {
        let state = self.state(region);
        state.advance_to(window);
        state.recent[state.window % 2].set(units.clone());
        self.dirty_units += units.len();
        self.set_purgeable(region, true);
        for view in VIEWS {
            let listed = self.listed_rank(region, view);
            let (state, at) = (self.state(region), view as usize);
            invariant!(state.units[at].count(units.clone()) == 0, "a span is freed once");
            state.counts[at] += units.len();
            let rank = Some(rank_of(state.units[at].set(units.clone())));
            if rank > listed {
                self.place(region, view, rank);
            }
        }
    }
}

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
