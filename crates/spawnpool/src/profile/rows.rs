//! Chooses the rows of a sample, which is a periodic snapshot of the owners' counts.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::ended::{self, EndedOwners, Key};
use crate::plan::as_recorded;
use crate::report::{Report, Sibling, report};
use crate::stats::Stats;

/// The most rows in an ordinary sample, which has only the owners that changed most.
const MAX_ROWS: usize = 100;
/// Once the owners' names take this many bytes, further owners are left out. A reader accepts twice as many.
const MAX_NAME_BYTES: usize = 32 << 20;
/// Owners beyond this many show only in the sums above them.
pub(super) const MAX_OWNERS: usize = 20_000;
/// Until the last sample, this many of the `MAX_OWNERS` places are kept for top-level owners and for overruns.
const KEPT_OWNERS: usize = 1000;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Row {
    pub(super) stats: Stats,
    /// How many owners the row stands for, how many of those are over their limit, and how many are or have been.
    pub(super) counts: [usize; 3],
    pub(super) limit: Option<usize>,
    pub(super) largest: Largest,
    /// The largest of those that passed a limit or were refused.
    pub(super) at_limit: Option<Largest>,
}

/// The owner with the highest peak, of all that a row has stood for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Largest {
    pub(super) peak_bytes: usize,
    pub(super) user_data: usize,
    /// The owner's index among its siblings, or `None` if it ended before a sample saw it.
    pub(super) index: Option<usize>,
}

impl Largest {
    pub(super) fn raise(&mut self, other: Self) {
        if other.peak_bytes > self.peak_bytes {
            *self = other;
        }
    }

    /// Of two equal ones, it keeps the first.
    pub(super) fn higher(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        second.into_iter().chain(first).max_by_key(|it| it.peak_bytes)
    }

    fn of(Sibling { peak_bytes, user_data, index }: Sibling) -> Self {
        Self { peak_bytes, user_data, index: Some(index) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Thoroughness {
    LargestChanges,
    AllChanges,
    Last,
}

pub(super) struct Sample {
    pub(super) report: Report,
    /// The owners that appear for the first time, each with its new id.
    pub(super) new_owners: Vec<(usize, Key)>,
    pub(super) rows: Vec<(usize, Row)>,
    pub(super) is_newly_full: bool,
}

#[derive(Default)]
pub(super) struct Rows {
    name_bytes: usize,
    /// Each owner's number, and its row as last written.
    written: BTreeMap<Key, (usize, Row)>,
    ended: EndedOwners,
    /// Whether any owner has been left out for lack of space.
    pub(super) has_left_out: bool,
}

impl Rows {
    pub(super) fn sample(&mut self, thoroughness: Thoroughness) -> Sample {
        let (is_last, had_left_out) = (thoroughness == Thoroughness::Last, self.has_left_out);
        // The ended owners are taken before the living are read, so that no owner is counted as both.
        crate::budget::end_unused();
        let new = core::mem::take(&mut *ended::NEW.lock());
        new.remains.into_iter().for_each(|(key, remains)| self.ended.add(key, remains));
        self.has_left_out |= new.has_left_out || self.ended.has_left_out;
        let report = report();

        let current = self.current(&report);
        let written = |key: &_| self.written.get(key).map(|&(_, row)| row);
        let mut changed: Vec<_> =
            current.into_iter().filter(|(key, row)| written(key) != Some(*row)).collect();
        // Top-level owners come first, so that the totals are always there. New overruns follow, and then the largest
        // changes.
        changed.sort_by_cached_key(|(key, row)| {
            let old = written(key).unwrap_or_default();
            let change = row.stats.live_bytes.abs_diff(old.stats.live_bytes);
            (key.0.len() > 1, row.counts[2] <= old.counts[2], Reverse(change))
        });

        let (mut new_owners, mut rows) = (Vec::new(), Vec::new());
        for (key, row) in changed {
            let is_urgent = is_last || key.0.len() == 1 || row.counts[2] > 0;
            let (next, space) =
                (self.written.len(), MAX_OWNERS - usize::from(!is_urgent) * KEPT_OWNERS);
            let id = match self.written.get(&key) {
                _ if rows.len() == MAX_ROWS && thoroughness == Thoroughness::LargestChanges => {
                    break;
                }
                Some(&(id, _)) => id,
                None if next >= space || self.name_bytes > MAX_NAME_BYTES => {
                    self.has_left_out = true;
                    continue;
                }
                None => {
                    self.name_bytes += key.0.iter().map(|name| name.len()).sum::<usize>();
                    new_owners.push((next, key.clone()));
                    next
                }
            };
            self.written.insert(key, (id, row));
            rows.push((id, row));
        }
        Sample { report, new_owners, rows, is_newly_full: self.has_left_out && !had_left_out }
    }

    /// Estimates the bytes that these tables take.
    pub(super) fn own_bytes(&self) -> usize {
        self.name_bytes + 2 * self.written.len() * size_of::<(Key, usize, Row)>()
    }

    /// Returns a row for each path, which combines its living owners with those that have ended.
    fn current(&self, report: &Report) -> BTreeMap<Key, Row> {
        let mut rows = BTreeMap::<Key, Row>::new();
        for (path, entry) in report.with_paths() {
            let row = Row {
                stats: entry.stats,
                counts: [entry.count, entry.count_over_limit, entry.count_ever_over],
                limit: entry.limit,
                largest: Largest::of(entry.largest),
                at_limit: entry.at_limit.map(Largest::of),
            };
            rows.insert(
                (path.iter().map(|name| as_recorded(name).into()).collect(), entry.kind),
                row,
            );
        }
        for (key, remains) in &self.ended.remains {
            let row =
                rows.entry(key.clone()).or_insert(Row { limit: remains.limit, ..Row::default() });
            row.stats.add_activity(&remains.stats);
            row.stats.peak_bytes = row.stats.peak_bytes.max(remains.stats.peak_bytes);
            row.counts[2] += remains.count_ever_over;
            row.largest.raise(remains.largest);
            row.at_limit = Largest::higher(row.at_limit, remains.at_limit);
        }
        // An owner that is ending just now is in neither the report nor `ended`. Counts must never fall, so those that
        // were last written are a floor.
        for (key, (_, Row { stats: old, largest: before, at_limit: was_at_limit, .. })) in
            &self.written
        {
            let Row { stats, counts, largest, at_limit, .. } = rows.entry(key.clone()).or_default();
            *at_limit = Largest::higher(*was_at_limit, *at_limit);
            if before.peak_bytes >= largest.peak_bytes {
                *largest = *before;
            }
            (stats.allocs, stats.frees) =
                (stats.allocs.max(old.allocs), stats.frees.max(old.frees));
            stats.refused = stats.refused.max(old.refused);
            stats.overflows = stats.overflows.max(old.overflows);
            if counts[0] == 0 {
                (stats.frees, stats.peak_bytes) =
                    (stats.allocs, stats.peak_bytes.max(old.peak_bytes));
            }
        }
        rows
    }
}
