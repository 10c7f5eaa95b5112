//! One shard's pages, cut into chunks in address order.
//!
//! Each class has a cursor that moves through one page at a time, and cuts chunks from its *holes*: the runs of free
//! 16 B units. A page that the cursor has passed goes through these states as its chunks are freed:
//!
//! 1. The page sleeps, in no list, until another eighth of it is free.
//! 2. It then waits in its class's list, since its holes are probably of that size.
//! 3. At three quarters free its holes have merged, so any class may take it.
//! 4. When it is all free it goes back to its region.
//!
//! If the cursor left many holes that were too short for it, the page sleeps in a list of fragmented
//! pages, by the length of its longest hole, for a smaller class to use up.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::chunk_ranges::ChunkRange;
use super::extents::ClassMarks;
use super::lists::Lists;
use super::region::{ChunkBits, Page, PageState};
use crate::heap::route::{CHUNK_CLASSES, CHUNK_UNIT, HeapClass, PAGE_BYTES, Shape};
use crate::sys::{invariant, os};

pub(super) const PAGE_UNITS: usize = ChunkBits::BITS;
const EIGHTH: usize = PAGE_UNITS / 8;
const SPACIOUS: usize = 6 * EIGHTH;

/// The one cursor for all classes that are little used, which would waste most of a page each. The list with this index
/// has the pages that any class may take.
pub(super) const SHARED: usize = CHUNK_CLASSES;
/// The cursor that finds holes for spans. This cursor has no list of its own.
pub(super) const SPANS_IN_PAGES: usize = SHARED + 1;
/// List `FRAGMENTED + n` has pages with a hole of at least `2^n` units.
const FRAGMENTED: usize = SHARED + 1;
pub(super) const LISTS: usize = FRAGMENTED + PAGE_UNITS.ilog2() as usize;
/// A class with more pages than this waiting is not using them, so others may.
const SURPLUS: usize = 8;
/// A class with its own cursor may add fresh pages, up to one in this many of the shard's, before it borrows holes from
/// other classes. A structure that is spread over such holes is several times slower to walk.
const GROWTH_ALLOWANCE: usize = 32;
/// The most holes that one call takes chunks from, and the most pages that it passes. Both limits bound the call's
/// time.
const MAX_HOLES: usize = 64;
const MAX_PASSES: usize = 12;

#[derive(Clone, Copy)]
pub(super) struct PageCursor {
    pub(super) page: Option<Page>,
    position: u16,
    /// The free units that the cursor has passed over in this page, and the most of them in one hole.
    skipped: u16,
    longest_skipped: u16,
}

impl PageCursor {
    const fn at_start_of(page: Option<Page>) -> Self {
        Self { page, position: 0, skipped: 0, longest_skipped: 0 }
    }
}

/// A request for chunks of one shape, with the slots that receive them. The slots are filled from the back, so that
/// popping them gives address order.
pub(super) struct Batch<'a> {
    slots: &'a mut [MaybeUninit<NonNull<u8>>],
    /// The slots before this one are still empty.
    missing: usize,
    /// How many more holes the batch may take chunks from.
    holes_left: usize,
    pub(super) shape: Shape,
    pub(super) cursor: usize,
    /// The batch's class, if that is little used. Such a class uses its own cursor only for pages that it already has,
    /// and otherwise the `SHARED` one.
    quiet_class: Option<usize>,
    /// The thread's own shard has been searched in vain, so any hole will do, even one in a page of another class.
    pub(super) is_last_resort: bool,
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub(super) fn new(
        slots: &'a mut [MaybeUninit<NonNull<u8>>],
        shape: Shape,
        cursor: usize,
    ) -> Self {
        Self {
            missing: slots.len(),
            holes_left: MAX_HOLES,
            slots,
            shape,
            cursor,
            quiet_class: None,
            is_last_resort: false,
        }
    }

    #[inline(always)]
    pub(super) fn of_class(
        slots: &'a mut [MaybeUninit<NonNull<u8>>],
        class: HeapClass,
        is_busy: bool,
    ) -> Self {
        let cursor = if is_busy { class.index() } else { SHARED };
        Self {
            quiet_class: (!is_busy).then_some(class.index()),
            ..Self::new(slots, class.shape(), cursor)
        }
    }

    #[inline(always)]
    pub(super) fn missing(&self) -> usize {
        self.missing
    }

    /// Whether the batch's class has its own cursor, and chunks so small that a new page will soon be touched all over.
    pub(super) fn will_use_a_page(&self) -> bool {
        self.cursor < SHARED && self.shape.units * CHUNK_UNIT <= 2048
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.missing == self.slots.len()
    }
}

pub(super) struct Pages {
    pub(super) cursors: [PageCursor; SPANS_IN_PAGES + 1],
    pub(super) lists: Lists<Page, LISTS>,
    /// The index of the shard whose pages these are. `None` until the shard gets its first page.
    shard: Option<u8>,
    page_count: usize,
    /// How many of the pages were added while another class had pages to spare.
    allowance_used: usize,
}

// SAFETY: the pages belong to this shard, not to a thread.
unsafe impl Send for Pages {}

impl PageState {
    pub(super) fn free_units(&self) -> usize {
        (self.wake_at - self.until_wake) as usize
    }

    fn sleep(&mut self, free: usize, wake_at: usize) {
        invariant!(free <= wake_at && wake_at <= PAGE_UNITS, "a page wakes before it is overfull");
        (self.wake_at, self.until_wake) = (wake_at as i16, wake_at as i16 - free as i16);
    }
}

impl Pages {
    pub(super) const fn new() -> Self {
        Self {
            cursors: [PageCursor::at_start_of(None); SPANS_IN_PAGES + 1],
            lists: Lists::new(),
            shard: None,
            page_count: 0,
            allowance_used: 0,
        }
    }

    #[inline(always)]
    fn owns(&self, page: Page) -> bool {
        self.shard == Some(page.owner() as u8)
    }

    /// Our lock guards only our own pages, so this aborts at any other.
    #[inline(always)]
    fn require_own(&self, page: Page) {
        if !self.owns(page) {
            os::abort("a page was used under another shard's lock");
        }
    }

    #[inline(always)]
    pub(super) fn state(&mut self, page: Page) -> (&mut PageState, &mut ChunkBits) {
        self.require_own(page);
        // SAFETY: `&mut self` shows that the page's lock is held, and allows one such reference.
        unsafe { page.state() }
    }

    fn place(&mut self, page: Page, list: Option<usize>) {
        self.require_own(page);
        // SAFETY: the page is this shard's, so no other set lists it, and `wake` unlists it before it goes back to its
        // region.
        unsafe { self.lists.place(page, 0, list) };
    }

    /// Fills as much of the batch as this shard's pages give within `MAX_HOLES` and `MAX_PASSES`. Returns false if no
    /// page was left to try.
    pub(super) fn fill(&mut self, batch: &mut Batch<'_>) -> bool {
        for _ in 0..MAX_PASSES {
            let has_page = |&class: &usize| {
                self.cursors[class % SHARED].page.is_some() || self.lists.len(class) > 0
            };
            let cursor =
                batch.quiet_class.filter(has_page).unwrap_or(batch.cursor).min(SPANS_IN_PAGES);
            if self.cursors[cursor].page.is_none() {
                let Some(page) = self.choose(cursor, batch) else { return false };
                self.place(page, None);
                self.begin(cursor, page);
            }
            self.cut(cursor, batch);
            if batch.missing == 0 || batch.holes_left == 0 {
                break;
            }
            self.pass(cursor);
        }
        true
    }

    /// Makes a new page the cursor's, and fills the batch from it.
    ///
    /// # Safety
    /// The page has just been reset, with the number of the shard that these pages belong to.
    pub(super) unsafe fn fill_from_new(&mut self, page: Page, batch: &mut Batch<'_>) {
        self.shard = Some(page.owner() as u8);
        self.state(page).0.sleep(PAGE_UNITS, PAGE_UNITS);
        self.page_count += 1;
        self.allowance_used += 1;
        let cursor = batch.cursor.min(SPANS_IN_PAGES);
        // Another thread of the shard may have given the cursor a page meanwhile.
        if let Some(earlier) = self.cursors[cursor].page.take() {
            self.list_by_space(earlier);
        }
        self.begin(cursor, page);
        self.cut(cursor, batch);
    }

    fn choose(&mut self, cursor: usize, batch: &Batch<'_>) -> Option<Page> {
        let fragmented = || {
            let least =
                FRAGMENTED + batch.shape.sure_fit().next_power_of_two().trailing_zeros() as usize;
            self.lists.first(
                least + self.lists.occupied().unbounded_shr(least as u32).trailing_zeros() as usize,
            )
        };
        let surplus = || {
            // Holes of a smaller class are too short or too far apart; the largest are the best.
            let waiting = |&list: &usize| self.lists.len(list) > SURPLUS;
            let mut lists = self.lists.occupied() & ((1 << SHARED) - 1);
            let mut largest_first = core::iter::from_fn(|| {
                lists.checked_ilog2().map(|list| list as usize).inspect(|list| lists ^= 1 << list)
            });
            self.lists.first(
                largest_first.find(waiting).filter(|&list| list > cursor || cursor == SHARED)?,
            )
        };
        let own = self.lists.first(cursor).filter(|_| cursor < SHARED);
        if let Some(page) = own.or_else(fragmented).or_else(|| self.lists.first(SHARED)) {
            return Some(page);
        }
        let borrowed = surplus();
        if borrowed.is_none() && cursor < SHARED {
            self.allowance_used = 0;
        }
        let may_grow = cursor < SHARED && self.allowance_used < self.page_count / GROWTH_ALLOWANCE;
        borrowed.filter(|_| batch.is_last_resort || !may_grow)
    }

    fn begin(&mut self, cursor: usize, page: Page) {
        self.cursors[cursor] = PageCursor::at_start_of(Some(page));
        let state = self.state(page).0;
        state.cursor = cursor as u8;
        state.sleep(state.free_units(), PAGE_UNITS);
    }

    /// Cuts chunks until the batch is full or the page ends.
    #[inline]
    fn cut(&mut self, cursor: usize, batch: &mut Batch<'_>) {
        let PageCursor { page: Some(page), position, mut skipped, mut longest_skipped } =
            self.cursors[cursor]
        else {
            return;
        };
        let (state, bits) = self.state(page);
        let (shape, mut position, mut missing) =
            (batch.shape, usize::from(position), batch.missing);
        // SAFETY: the page is ours, and `&mut self` shows that its lock is held.
        let marks = unsafe { ClassMarks::of(page, shape) };
        while missing > 0 && batch.holes_left > 0 {
            let hole = bits.first_set(position..PAGE_UNITS);
            if hole == PAGE_UNITS {
                break;
            }
            let start = shape.align_up(marks.first_start(bits, hole));
            let end = bits.first_clear(hole..(start + missing * shape.units).min(PAGE_UNITS));
            let usable_end = marks.usable_end(bits, end);
            // Dividing is slow, and most holes hold either one chunk or all that are missing.
            let count = match usable_end.saturating_sub(start) {
                room if room >= missing * shape.units => missing,
                room if room < 2 * shape.units => usize::from(room >= shape.units),
                room => (room as u32 / shape.units as u32) as usize,
            };
            (position, missing) = (start + count * shape.units, missing - count);
            // SAFETY: `count` is at most the number of empty slots, and every chunk lies in a hole of this page.
            unsafe {
                let slots = batch.slots.get_unchecked_mut(missing..missing + count);
                let mut chunk = page.start().add(position.min(PAGE_UNITS) * CHUNK_UNIT);
                for slot in slots {
                    chunk = chunk.sub(shape.units * CHUNK_UNIT);
                    slot.write(chunk);
                }
            }
            if position > start {
                // SAFETY: these units are free, and within the bounds that the marks gave.
                unsafe { marks.note_chunks(bits, start..position) };
                bits.clear(start..position);
                batch.holes_left -= 1;
            }
            skipped += (end - hole - (position - start)) as u16;
            // Units where the class marks (see `extents.rs`) allow no chunk of this class do not count, or the class
            // would be sent to the same hole again.
            longest_skipped = longest_skipped.max(usable_end.saturating_sub(position) as u16);
            position = end;
        }
        state.until_wake += ((batch.missing - missing) * shape.units) as i16;
        batch.missing = missing;
        self.cursors[cursor] =
            PageCursor { page: Some(page), position: position as u16, skipped, longest_skipped };
    }

    /// Takes the cursor off the page whose end it has reached, and lists that page or lets it sleep.
    fn pass(&mut self, cursor: usize) {
        let PageCursor { page: Some(page), skipped, longest_skipped, .. } = self.cursors[cursor]
        else {
            return;
        };
        self.cursors[cursor].page = None;
        let state = self.state(page).0;
        let (free, skipped) = (state.free_units(), usize::from(skipped));
        // The last few frees of a page merge the most holes, so it wakes sooner when nearly empty.
        let wake_at = skipped + EIGHTH.min((PAGE_UNITS - skipped).div_ceil(2));
        if free >= wake_at {
            return self.list_by_space(page);
        }
        state.sleep(free, wake_at);
        if let Some(length) = longest_skipped.checked_ilog2().filter(|_| skipped >= EIGHTH / 2) {
            self.place(page, Some((FRAGMENTED + length as usize).min(LISTS - 1)));
        }
    }

    fn list_by_space(&mut self, page: Page) {
        let state = self.state(page).0;
        let free = state.free_units();
        let (list, wake_at) = if free >= SPACIOUS {
            (SHARED, PAGE_UNITS)
        } else {
            (SHARED.min(state.cursor.into()), SPACIOUS)
        };
        state.sleep(free, wake_at);
        self.place(page, Some(list));
    }

    /// Frees the ranges that belong to this shard, and moves the others to the front. Returns how many those
    /// are. `retire` gets each page that becomes empty.
    ///
    /// # Safety
    /// Each range consists of allocated chunks, which are not used again.
    #[inline]
    pub(super) unsafe fn free(
        &mut self,
        ranges: &mut [ChunkRange],
        mut retire: impl FnMut(Page),
    ) -> usize {
        // If most of the first ranges share a word of the bitmap, as the nodes of a tree do, their bits are gathered in
        // a register and written once. For scattered chunks that loop would often be mispredicted, so it is skipped.
        let word_of = |range: &ChunkRange| range.start.addr().get() / CHUNK_UNIT / 64;
        let near_pairs =
            ranges.windows(2).take(8).filter(|pair| word_of(&pair[0]) == word_of(&pair[1]));
        let (are_near, mut at, mut foreign) = (near_pairs.count() >= 6, 0, 0);
        while let Some(&first) = ranges.get(at) {
            at += 1;
            // SAFETY: the chunk is still allocated, so its page exists.
            let page = unsafe { Page::of(first.start) };
            if !self.owns(page) {
                ranges[foreign.min(at - 1)] = first;
                foreign += 1;
                continue;
            }
            let (state, bits) = self.state(page);
            let (start, mut units) =
                (first.start.addr().get() % PAGE_BYTES / CHUNK_UNIT, first.units);
            invariant!(bits.count(start..start + units) == 0, "a chunk is freed once");
            if units <= 64 {
                bits.set_short(start, ones(units));
            } else {
                bits.set(start..start + units);
            }
            if are_near {
                let mut word = 0;
                while let Some(next) = ranges.get(at)
                    && let offset = next.start.addr().get() / CHUNK_UNIT % 64
                    && word_of(next) == word_of(&first)
                    && offset + next.units <= 64
                {
                    (word, units, at) =
                        (word | ones(next.units) << offset, units + next.units, at + 1);
                }
                invariant!(bits.word(start / 64) & word == 0, "a chunk is freed once");
                *bits.word_mut(start / 64) |= word;
            }
            state.until_wake -= units as i16;
            if state.until_wake <= 0 && self.wake(page) {
                retire(page);
            }
        }
        foreign
    }

    /// Moves on a page whose free units have reached `wake_at`. Returns true if the page is empty and has left this
    /// shard, so that the caller must return it to its region.
    #[cold]
    fn wake(&mut self, page: Page) -> bool {
        let state = self.state(page).0;
        if state.free_units() < PAGE_UNITS {
            self.list_by_space(page);
            return false;
        }
        let cursor = usize::from(state.cursor).min(SPANS_IN_PAGES);
        self.cursors[cursor].page.take_if(|current| *current == page);
        self.place(page, None);
        self.page_count -= 1;
        self.allowance_used = self.allowance_used.saturating_sub(1);
        true
    }
}

/// A word whose lowest `count` bits are set. `count` is from 1 to 64.
#[inline(always)]
fn ones(count: usize) -> u64 {
    u64::MAX >> (count.wrapping_neg() % 64)
}
