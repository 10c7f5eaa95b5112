//! What a recording keeps of frames, until the writer takes it.
//!
//! Every frame has its totals. A budget has one row for a window of frames, with its extremes in that
//! window, so no leak or spike is lost however many budgets there are. Windows get longer as the run
//! goes on, which keeps their number near the logarithm of its length.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use super::packed::Packed;
use super::state::is_recording;
use super::{paths, peak, sampler};
use crate::budget::PathNumber;
use crate::budget::uncharged;
use crate::report::frames::{self, Lines};
use crate::report::{Changes, Report, report};
use crate::stats::{Activity, OwnerKind, Stats};
use crate::sys::sync::Mutex;
use crate::sys::thread::Locking;

/// A window is this part of the run so far: the first for few budgets, and the second for a crowd.
const WINDOWS: [u64; 2] = [150, 20];
const ROWS_IN_ALL_WINDOWS: u64 = 100_000;

static LOG: Mutex<Option<Log>> = Mutex::new(None);
/// Those that have ended in this recording, which is also the number of the current one.
static FRAMES: AtomicUsize = AtomicUsize::new(0);

/// One budget in one window.
#[derive(Clone, Copy, Default)]
struct Extremes {
    is_active: bool,
    lowest_bytes: u64,
    live_bytes: u64,
    allocs: u64,
    /// Each with its frame. The first frame holds all of the start-up, and is left out.
    most_allocs: (u64, u64),
    most_heap_bytes: (u64, u64),
}

/// What has yet to be written.
#[derive(Default)]
pub(super) struct Unwritten {
    totals: Vec<[u64; 6]>,
    /// Each row has the frames that had ended with its window, and its path.
    windows: Vec<(u64, usize, Extremes)>,
    /// As the first frame ended.
    start_up: Option<Report>,
}

struct Log {
    unwritten: Unwritten,
    /// By path.
    window: Vec<Extremes>,
    active: Vec<usize>,
    window_start: u64,
    started: Instant,
    frame_start: Instant,
    /// What `peak` had as its total then.
    total_at_start: usize,
}

/// Ends a frame, and gives what each budget did in it. A recording gets the same.
///
/// It also lists [overruns](Changes::overruns). It takes time for the budgets and pools that were
/// used, and none for the idle. Once warm it does not allocate. The first call visits every budget, and
/// gives all that those which still live have done so far. So does the first call of a recording.
///
/// ```
/// let ai = spawnpool::Budget::new("ai");
/// spawnpool::mark_frame();
/// let _plan = ai.charge(100);
/// let frame = spawnpool::mark_frame();
/// let change = frame.active().find(|change| change.path == "ai").unwrap();
/// assert_eq!((change.allocs, change.live_bytes), (1, 100));
/// ```
pub fn mark_frame() -> Changes {
    let _locking = Locking::begin();
    mark(true)
}

/// Marks a frame if the run is recorded, and gives the counts and live bytes of all budgets so far.
pub fn end_frame() -> Stats {
    let _locking = Locking::begin();
    if is_recording() {
        mark(false);
    }
    frames::total()
}

fn mark(takes_overruns: bool) -> Changes {
    let mut is_first = false;
    let changes = frames::end_frame(takes_overruns, |lines| {
        if is_recording() {
            sampler::publish();
            is_first = LOG.lock().as_mut().is_some_and(|log| log.add(lines) == 0);
        }
    });
    if is_first {
        let start_up = report();
        uncharged(|| LOG.lock().as_mut().map(|log| log.unwritten.start_up = Some(start_up)));
    }
    changes
}

#[inline]
pub(super) fn frames() -> usize {
    FRAMES.load(Relaxed)
}

impl Log {
    /// Gives the frame's number.
    fn add(&mut self, lines: &mut Lines) -> u64 {
        let (frame, mut total) = (FRAMES.fetch_add(1, Relaxed) as u64, Activity::default());
        let number = |parent, name: &str| paths::child(parent, OwnerKind::Budget, name);
        lines.visit_active(number, |line| {
            if line.is_top {
                total = total + line.sum;
            }
            if !line.path.is_folded() {
                self.add_budget(line.path, frame, line.sum, line.live_bytes as u64);
            }
        });
        let (now, live) = (Instant::now(), lines.total().stats().live_bytes);
        let time = now - core::mem::replace(&mut self.frame_start, now);
        let rise = peak::IN_FRAME.take().saturating_sub(self.total_at_start);
        self.total_at_start = peak::total();
        let above_end = rise.saturating_add_signed(total.live_bytes.wrapping_neg());
        let Activity { allocs, frees, heap_bytes, .. } = total;
        let (micros, [live, above_end]) =
            (time.as_micros() as u64, [live, above_end].map(|n| n as u64));
        self.unwritten.totals.push([micros, allocs, frees, heap_bytes, live, above_end]);

        let windows = ROWS_IN_ALL_WINDOWS / (1 + self.active.len() as u64);
        if frame - self.window_start >= frame / windows.clamp(WINDOWS[1], WINDOWS[0]) {
            self.close_window(frame + 1);
        }
        frame
    }

    #[inline]
    fn add_budget(&mut self, path: PathNumber, frame: u64, sum: Activity, live_bytes: u64) {
        if path.index() >= self.window.len() {
            self.window.resize(path.index() + 1, Extremes::default());
        }
        let row = &mut self.window[path.index()];
        if !row.is_active {
            *row = Extremes { is_active: true, lowest_bytes: live_bytes, ..Extremes::default() };
            self.active.push(path.index());
        }
        (row.lowest_bytes, row.live_bytes) = (row.lowest_bytes.min(live_bytes), live_bytes);
        row.allocs = row.allocs.wrapping_add(sum.allocs);
        for (most, now) in
            [(&mut row.most_allocs, sum.allocs), (&mut row.most_heap_bytes, sum.heap_bytes)]
        {
            if now > most.0 && frame > 0 {
                *most = (now, frame);
            }
        }
    }

    fn close_window(&mut self, frames: u64) {
        let row = |path: usize| (frames, path, core::mem::take(&mut self.window[path]));
        self.unwritten.windows.extend(self.active.drain(..).map(row));
        self.window_start = frames;
    }
}

/// Starts the frames of a new recording.
pub(super) fn restart() {
    FRAMES.store(0, Relaxed);
    let (unwritten, window, active) = Default::default();
    let (frame_start, total_at_start) = (Instant::now(), peak::total());
    *LOG.lock() = Some(Log {
        unwritten,
        window,
        active,
        window_start: 0,
        started: frame_start,
        frame_start,
        total_at_start,
    });
}

/// When the recording began.
pub(super) fn started() -> Instant {
    LOG.lock().as_ref().map_or_else(Instant::now, |log| log.started)
}

impl Unwritten {
    /// It is empty, and leaves its memory to the log. Gives how many frames have ended.
    pub(super) fn take_over(&mut self, is_last: bool) -> usize {
        let mut slot = LOG.lock();
        if let Some(log) = &mut *slot {
            if is_last {
                log.close_window(frames() as u64);
            }
            core::mem::swap(self, &mut log.unwritten);
        }
        slot.take_if(|_| is_last);
        frames()
    }

    pub(super) fn move_to(&mut self, lines: &mut Vec<u8>) {
        let [mut totals, mut windows, mut start_up] =
            ["frames", "windows", "start_up"].map(Packed::new);
        self.totals.drain(..).for_each(|row| totals.push(row));
        for (end, path, row) in self.windows.drain(..) {
            let [[allocs, allocs_age], [bytes, bytes_age]] = [row.most_allocs, row.most_heap_bytes]
                .map(|(most, frame)| [most, if most > 0 { end - frame } else { 0 }]);
            let Extremes { lowest_bytes: lowest, live_bytes: live, allocs: all, .. } = row;
            windows.push([
                end,
                path as u64,
                lowest,
                live - lowest,
                all,
                allocs,
                allocs_age,
                bytes,
                bytes_age,
            ]);
        }
        let mut above = Vec::from([PathNumber::ROOT]);
        for entry in self.start_up.take().iter().flat_map(Report::entries) {
            above.truncate(entry.depth + 1);
            let path = paths::child(above[entry.depth], entry.kind, &entry.name);
            above.push(path);
            if !path.is_folded() {
                start_up.push([path.index() as u64, entry.stats.allocs]);
            }
        }
        [totals, windows, start_up].iter_mut().for_each(|packed| packed.move_to(lines));
    }
}

pub(super) fn set_frozen(is_frozen: bool) {
    LOG.set_frozen(is_frozen);
}
