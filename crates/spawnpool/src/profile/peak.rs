//! The live bytes of each path, and what they were at the run's peak.
//!
//! A peak can come and go within a microsecond, and there can be too many budgets to read at each. So
//! a new peak only raises a count. A path that is about to change, and finds that count new, first keeps
//! what it has. Each thread can be late by what it has not published, a few KiB.
//!
//! A pool or arena from before the first recording records no values, so its blocks count as full.

use core::cell::Cell;
use core::sync::atomic::{AtomicIsize, AtomicU16, AtomicUsize, Ordering::Relaxed};

use super::totals::{add_live_bytes, as_guest, frames, totals};
use crate::budget::PathNumber;
use crate::raw::Table;

/// A thread publishes what its pools and arenas have changed once that is this much.
const PUBLISH_BYTES: usize = 8 * 1024;

/// A path with all below it.
#[derive(Default)]
struct PathBytes {
    bytes: AtomicIsize,
    /// What it had at the peak of this number.
    kept: AtomicIsize,
    kept_at: AtomicUsize,
    parent: AtomicU16,
}

static PATHS: Table<PathBytes, 128> = Table::new();

/// A stretch of the run, as its place in `ProcessTotals::highest`.
#[derive(Clone, Copy)]
pub(super) enum Period {
    Run,
    Frame,
    Sample,
}

impl Period {
    fn raise(self, total: isize) -> bool {
        let highest = &totals().highest[self as usize];
        total > highest.load(Relaxed) && total > highest.fetch_max(total, Relaxed)
    }

    /// Gives the highest live bytes in it, and starts the next.
    pub(super) fn take_highest(self) -> usize {
        let now = totals().live_bytes.load(Relaxed);
        totals().highest[self as usize].swap(now, Relaxed).max(0).cast_unsigned()
    }
}

/// Must come before a number is used. `None` if there is no memory.
pub(super) fn prepare(path: PathNumber, parent: PathNumber) -> Option<()> {
    PATHS.get_or_make(path.index() as u32)?.parent.store(parent.index() as u16, Relaxed);
    Some(())
}

impl PathBytes {
    fn add(&self, bytes: isize) {
        let peaks = totals().peaks.load(Relaxed);
        if self.kept_at.load(Relaxed) != peaks {
            self.kept.store(self.bytes.load(Relaxed), Relaxed);
            self.kept_at.store(peaks, Relaxed);
        }
        self.bytes.fetch_add(bytes, Relaxed);
    }
}

/// For this path alone, since the caller also adds to those above it.
pub(super) fn add(path: PathNumber, bytes: isize, is_top: bool) {
    PATHS.get(path.index() as u32).filter(|_| !path.is_folded()).inspect(|held| held.add(bytes));
    if is_top {
        add_to_total(bytes);
    }
}

pub(super) fn add_upwards(path: PathNumber, bytes: isize) {
    let mut index = path.index() as u32;
    while let Some(held) = PATHS.get(index).filter(|_| index != 0) {
        held.add(bytes);
        index = held.parent.load(Relaxed).into();
    }
    add_to_total(bytes);
}

fn add_to_total(bytes: isize) {
    let total = add_live_bytes(bytes);
    Period::Frame.raise(total);
    Period::Sample.raise(total);
    if Period::Run.raise(total) {
        note_peak();
    }
}

fn note_peak() {
    totals().peaks.fetch_add(1, Relaxed);
    totals().peak_frame.store(frames(), Relaxed);
}

/// A new recording has a peak of its own. A guest's may add enough to make one for its host's.
pub(super) fn restart() {
    if as_guest().is_some() {
        return add_to_total(0);
    }
    [Period::Run, Period::Frame, Period::Sample]
        .into_iter()
        .for_each(|period| _ = period.take_highest());
    note_peak();
}

/// Its bytes, and its frame.
pub(super) fn of_run() -> (usize, usize) {
    let bytes = totals().highest[Period::Run as usize].load(Relaxed);
    (bytes.max(0).cast_unsigned(), totals().peak_frame.load(Relaxed))
}

/// What the path of this index had at the run's peak.
pub(super) fn share_of(index: usize) -> usize {
    let share = |held: &PathBytes| match held.kept_at.load(Relaxed) == totals().peaks.load(Relaxed)
    {
        true => held.kept.load(Relaxed),
        false => held.bytes.load(Relaxed),
    };
    PATHS.get(index as u32).map_or(0, share).max(0).cast_unsigned()
}

/// What one thread's values of one path have changed, and it has yet to publish.
pub(super) struct UnpublishedBytes(Cell<(PathNumber, isize)>);

impl UnpublishedBytes {
    pub(super) const fn new() -> Self {
        Self(Cell::new((PathNumber::ROOT, 0)))
    }

    #[inline]
    pub(super) fn add(&self, path: PathNumber, bytes: isize) {
        if self.0.get().0 != path {
            self.publish();
        }
        let sum = self.0.get().1.wrapping_add(bytes);
        self.0.set((path, sum));
        if sum.unsigned_abs() >= PUBLISH_BYTES {
            self.publish();
        }
    }

    pub(super) fn publish(&self) {
        let (path, bytes) = self.0.get();
        if bytes != 0 {
            self.0.set((path, 0));
            add_upwards(path, bytes);
        }
    }
}
