//! The live bytes of each path, and what they were at the run's peak.
//!
//! A peak can come and go within a microsecond, and there can be too many budgets to read at each. So a new peak only
//! increments a count of peaks. Before a path's bytes change, the path checks that count, and saves its bytes if there
//! has been a peak since their last change. The figures can lag by the few KiB that each thread has not published.
//!
//! A pool or arena that was made before the first recording does not report its values, so its blocks count as full.

use core::cell::Cell;
use core::sync::atomic::{AtomicIsize, AtomicU16, AtomicUsize, Ordering::Relaxed};

use super::totals::{add_live_bytes, as_guest, frames, totals};
use crate::budget::PathNumber;
use crate::raw::Table;

/// A thread publishes its change to the live bytes of a pool or arena once the change reaches this size.
const PUBLISH_BYTES: usize = 8 * 1024;

/// The live bytes of one path, including all paths below it.
#[derive(Default)]
struct PathBytes {
    bytes: AtomicIsize,
    /// The value of `bytes` at the peak whose number is `kept_at`.
    kept: AtomicIsize,
    kept_at: AtomicUsize,
    parent: AtomicU16,
}

static PATHS: Table<PathBytes, 128> = Table::new();

/// A stretch of the run whose highest live bytes are tracked. The discriminant indexes `ProcessTotals::highest`.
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

    /// Returns the highest live bytes in this period, and starts the next period.
    pub(super) fn take_highest(self) -> usize {
        let now = totals().live_bytes.load(Relaxed);
        totals().highest[self as usize].swap(now, Relaxed).max(0).cast_unsigned()
    }
}

/// Makes the entry for a new path number, which must be done before the number is used. Returns `None` if there is no
/// memory.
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

/// Adds `bytes` to this path alone, since the caller also adds them to the paths above. A top-level path also adds them
/// to the process's total.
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

/// Restarts the peak for a new recording. A guest shares its host's peak, so it only checks whether the bytes that it
/// has brought along make a new one.
pub(super) fn restart() {
    if as_guest().is_some() {
        return add_to_total(0);
    }
    [Period::Run, Period::Frame, Period::Sample]
        .into_iter()
        .for_each(|period| _ = period.take_highest());
    note_peak();
}

/// Returns the live bytes at the run's peak, and the frame in which that came.
pub(super) fn of_run() -> (usize, usize) {
    let bytes = totals().highest[Period::Run as usize].load(Relaxed);
    (bytes.max(0).cast_unsigned(), totals().peak_frame.load(Relaxed))
}

/// Returns the bytes that the path with this index held at the run's peak.
pub(super) fn share_of(index: usize) -> usize {
    let share = |held: &PathBytes| match held.kept_at.load(Relaxed) == totals().peaks.load(Relaxed)
    {
        true => held.kept.load(Relaxed),
        false => held.bytes.load(Relaxed),
    };
    PATHS.get(index as u32).map_or(0, share).max(0).cast_unsigned()
}

/// One thread's change to the live bytes of one pool or arena, which it has not yet added to the shared counts.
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
