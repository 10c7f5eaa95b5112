//! The addresses of large blocks that have been freed, and are still mapped.

use core::ops::Range;

use super::quota::{Age, Quota};

/// The most ranges in the table. Neighbours that were freed in the same second merge, so this is enough for gibibytes.
const CAPACITY: usize = 1024;

#[derive(Clone, Copy)]
struct RangeEntry {
    start: usize,
    end: usize,
    /// The number of the one-second window in which the range was freed.
    window: usize,
}

/// A table of the free ranges, in order of address.
pub(super) struct FreeRanges {
    entries: [RangeEntry; CAPACITY],
    len: usize,
}

impl FreeRanges {
    pub(super) const fn new() -> Self {
        Self { entries: [RangeEntry { start: 0, end: 0, window: 0 }; CAPACITY], len: 0 }
    }

    fn entries(&self) -> &[RangeEntry] {
        &self.entries[..self.len.min(CAPACITY)]
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.entries().iter().map(|entry| entry.start..entry.end)
    }

    /// Adds a range that was freed in `window`. A full table first evicts its shortest range, which is returned for the
    /// caller to unmap.
    pub(super) fn add(
        &mut self,
        Range { start, end }: Range<usize>,
        window: usize,
    ) -> Option<Range<usize>> {
        let evicted = (self.len == CAPACITY).then(|| self.take_shortest()).flatten();
        let at = self.entries().partition_point(|entry| entry.start < start);
        let merges = |index: usize, touches: &dyn Fn(&RangeEntry) -> bool| {
            self.entries().get(index).is_some_and(|entry| touches(entry) && entry.window == window)
        };
        let before = merges(at.wrapping_sub(1), &|entry| entry.end == start);
        match (before, merges(at, &|entry| entry.start == end)) {
            (true, true) => {
                self.entries[at - 1].end = self.entries[at].end;
                self.remove(at..at + 1);
            }
            (true, false) => self.entries[at - 1].end = end,
            (false, true) => self.entries[at].start = start,
            (false, false) => self.insert(at, RangeEntry { start, end, window }),
        }
        evicted
    }

    fn take_shortest(&mut self) -> Option<Range<usize>> {
        let ranges = self.entries().iter().map(|entry| entry.start..entry.end);
        let (at, shortest) = ranges.enumerate().min_by_key(|(_, range)| range.len())?;
        self.remove(at..at + 1);
        Some(shortest)
    }

    fn insert(&mut self, at: usize, entry: RangeEntry) {
        self.entries.copy_within(at..self.len, at + 1);
        self.entries[at] = entry;
        self.len += 1;
    }

    fn remove(&mut self, entries: Range<usize>) {
        self.entries.copy_within(entries.end..self.len, entries.start);
        self.len -= entries.len();
    }

    /// The *runs*: the longest ranges that entries which touch each other make up, whatever their ages.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let runs = self.entries().chunk_by(|first, second| first.end == second.start);
        runs.filter_map(|run| Some(run.first()?.start..run.last()?.end))
    }

    /// Takes the start of the shortest run that is long enough, and aligned.
    pub(super) fn take_best_fit(&mut self, bytes: usize, align: usize) -> Option<usize> {
        let fits = |run: &Range<usize>| run.len() >= bytes && run.start.is_multiple_of(align);
        let start = self.runs().filter(fits).min_by_key(Range::len)?.start;
        self.take_at(start, bytes).then_some(start)
    }

    /// Takes these bytes, if a run that holds them begins at `start`.
    pub(super) fn take_at(&mut self, start: usize, bytes: usize) -> bool {
        if !self.runs().any(|run| run.start == start && run.len() >= bytes) {
            return false;
        }
        self.cut_out(start..start + bytes);
        true
    }

    /// Takes whole, aligned `unit`s, and at most `bytes`, from the shortest run that has any.
    pub(super) fn take_aligned(&mut self, bytes: usize, unit: usize) -> Option<Range<usize>> {
        let aligned = |run: &Range<usize>| run.start.next_multiple_of(unit)..run.end / unit * unit;
        let runs = self.runs().filter(|run| !aligned(run).is_empty() && self.len < CAPACITY);
        let Range { start, end } = aligned(&runs.min_by_key(Range::len)?);
        let taken = start..end.min(start + bytes);
        self.cut_out(taken.clone());
        Some(taken)
    }

    /// Removes a range that lies within one run. If the range is in the middle of an entry, the table must have space
    /// for another entry.
    fn cut_out(&mut self, Range { start, end }: Range<usize>) {
        let first = self.entries().partition_point(|entry| entry.end <= start);
        let after = self.entries().partition_point(|entry| entry.start < end);
        let (before, behind) = (self.entries[first], self.entries[after - 1]);
        self.remove(first..after);
        for rest in [RangeEntry { start: end, ..behind }, RangeEntry { end: start, ..before }] {
            if rest.start < rest.end {
                self.insert(first, rest);
            }
        }
    }

    /// Takes as much as the quota's next piece, in whole `unit`s, from the end of the shortest run
    /// with something old enough. That run is the least likely to serve another block.
    pub(super) fn take_to_purge(&mut self, quota: &Quota, unit: usize) -> Option<Range<usize>> {
        let is_old = |entry: &RangeEntry| {
            quota.age == Age::Any || quota.window.wrapping_sub(entry.window).cast_signed() >= 2
        };
        let runs = self.entries().chunk_by(|first, second| first.end == second.start);
        let candidates = runs.filter_map(|run| {
            Some((run.last()?.end - run.first()?.start, run.iter().rfind(|entry| is_old(entry))?))
        });
        let (_, &RangeEntry { start, end, .. }) = candidates.min_by_key(|&(bytes, _)| bytes)?;
        let from = end - quota.piece().min(end - start).next_multiple_of(unit);
        let at = self.entries().partition_point(|entry| entry.start < start);
        match from == start {
            true => self.remove(at..at + 1),
            false => self.entries[at].end = from,
        }
        Some(from..end)
    }
}

#[test]
fn neighbours_serve_one_block_and_keep_their_own_ages() {
    let mut ranges = std::boxed::Box::new(FreeRanges::new());
    let freed = [(10..20, 1), (30..40, 1), (20..30, 1), (40..50, 5), (60..75, 5), (90..200, 5)];
    assert!(freed.into_iter().all(|(range, window)| ranges.add(range, window).is_none()));
    assert_eq!((ranges.len, ranges.take_best_fit(111, 1)), (4, None));
    assert_eq!([ranges.take_best_fit(12, 1), ranges.take_best_fit(5, 45)], [Some(60), Some(90)]);

    let idle = Quota::brief(8, Age::Idle, 6);
    assert_eq!(ranges.take_to_purge(&idle, 5), Some(30..40));
    assert!(ranges.add(30..40, 6).is_none() && !ranges.take_at(10, 41) && ranges.take_at(10, 35));
    assert!(
        ranges.runs().eq([45..50, 72..75, 95..200]) && ranges.take_to_purge(&idle, 1).is_none()
    );

    let first_evicted =
        (0..).find_map(|at| Some((at, ranges.add(1000 + 9 * at..1008 + 9 * at, 0)?)));
    assert_eq!(first_evicted, Some((CAPACITY - 3, 72..75)));
}

#[test]
fn aligned_units_come_from_the_shortest_run_that_has_one_and_leave_its_ends() {
    let mut ranges = std::boxed::Box::new(FreeRanges::new());
    let freed = [(1..19, 1), (25..44, 1), (44..63, 2), (75..200, 1)];
    assert!(freed.into_iter().all(|(range, window)| ranges.add(range, window).is_none()));
    assert_eq!(
        [20, 20, 20].map(|most| ranges.take_aligned(most, 10)),
        [30..50, 50..60, 80..100].map(Some)
    );
    assert!(ranges.runs().eq([1..19, 25..30, 60..63, 75..80, 100..200]));
    assert_eq!([500; 2].map(|most| ranges.take_aligned(most, 10)), [Some(100..200), None]);
}
