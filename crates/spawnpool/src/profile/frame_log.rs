//! What a recording keeps of frames and marks, until the writer takes it.
//!
//! Every frame has its totals. A budget has one row for a window of frames, with its extremes in that
//! window, so no leak or spike is lost however many budgets there are. Windows get longer as the run
//! goes on, which keeps their number near the logarithm of its length.

use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use std::io::Write;
use std::time::Instant;

use super::json::Text;
use super::packed::Packed;
use super::peak::Period;
use super::state::is_recording;
use super::totals::{as_guest, frames, live_bytes, totals};
use super::{paths, sampler, stacks};
use crate::budget::PathNumber;
use crate::budget::uncharged;
use crate::report::frames::{self, Lines};
use crate::report::{Changes, Report, report};
use crate::stats::{Activity, OwnerKind, Stats};
use crate::sys::sync::Mutex;
use crate::sys::thread::Locking;

/// A window lasts for the frames so far, divided by a number between these two: the first if few budgets are active,
/// and the second if many are.
const WINDOWS: [u64; 2] = [150, 20];
const ROWS_IN_ALL_WINDOWS: u64 = 100_000;
const MAX_MARKS: usize = 100_000;

static LOG: Mutex<Option<Log>> = Mutex::new(None);

/// The figures of one budget over one window of frames.
#[derive(Clone, Copy, Default)]
struct Extremes {
    is_active: bool,
    lowest_bytes: u64,
    live_bytes: u64,
    allocs: u64,
    /// The highest counts in one frame, each with that frame's number. The first frame holds all of the start-up, so it
    /// is left out.
    most_allocs: (u64, u64),
    most_heap_bytes: (u64, u64),
}

/// What has yet to be written.
#[derive(Default)]
pub(super) struct Unwritten {
    totals: Vec<[u64; 6]>,
    /// Each row has the number of frames that had ended when its window closed, its path's index, and its figures.
    windows: Vec<(u64, usize, Extremes)>,
    /// The report that was taken as the first frame ended.
    start_up: Option<Report>,
    marks: Vec<NamedMoment>,
}

struct NamedMoment {
    name: String,
    frame: usize,
    ms: u128,
    live_bytes: usize,
}

struct Log {
    unwritten: Unwritten,
    /// The open window's figures for each budget, indexed by path.
    window: Vec<Extremes>,
    active: Vec<usize>,
    window_start: u64,
    started: Instant,
    frame_start: Instant,
    /// The published live bytes at the start of the frame: those of the whole process, and the guests' part of them.
    total_at_start: usize,
    guest_bytes: isize,
    has_had_a_frame: bool,
}

/// Ends a frame, and gives what each budget did in it. A recording gets the same.
///
/// The result also lists [overruns](Changes::overruns). A call takes time for the budgets and pools that were used, and
/// none for idle ones. Once its buffers have grown, it does not allocate. The first call visits every budget, and gives
/// all that those which still live have done so far. So does the first call of a recording.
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
    close_frame(true)
}

/// Marks a frame if the run is recorded, and gives the counts and live bytes of all budgets so far.
pub fn end_frame() -> Stats {
    let _locking = Locking::begin();
    if is_recording() {
        close_frame(false);
    }
    frames::total()
}

/// Names this moment in the recording, if there is one, for `spawnpool report --from NAME --to NAME`.
///
/// A recording keeps its first 100,000 marks, and 400 characters of each name.
///
/// ```
/// spawnpool::mark("level 2 loaded");
/// ```
pub fn mark(name: &str) {
    super::hooks::start_once(true);
    let _locking = Locking::begin();
    if !is_recording() {
        return;
    }
    sampler::publish();
    if let Some((host, _)) = as_guest() {
        host.mark(name);
    } else {
        uncharged(|| {
            let name = crate::plan::as_recorded(name).into();
            if let Some(log) =
                LOG.lock().as_mut().filter(|_| totals().marks.load(Relaxed) < MAX_MARKS)
            {
                let ms = log.started.elapsed().as_millis();
                log.unwritten.marks.push(NamedMoment {
                    name,
                    frame: frames(),
                    ms,
                    live_bytes: live_bytes(),
                });
                totals().marks.fetch_add(1, Relaxed);
            }
        });
    }
    stacks::note_mark();
}

fn close_frame(takes_overruns: bool) -> Changes {
    let mut is_first = false;
    let changes = frames::end_frame(takes_overruns, |lines| {
        if is_recording() {
            sampler::publish();
            is_first = LOG.lock().as_mut().is_some_and(|log| log.add(lines));
        }
    });
    if is_first {
        let start_up = report();
        uncharged(|| LOG.lock().as_mut().map(|log| log.unwritten.start_up = Some(start_up)));
    }
    if let Some((host, number)) = as_guest().filter(|_| is_recording()) {
        (host.end_frame)(number);
    }
    changes
}

impl Log {
    /// Logs a frame that has ended, and returns whether it was this log's first. A guest leaves the count of frames and
    /// the frame's totals to its host.
    fn add(&mut self, lines: &mut Lines) -> bool {
        let frame = totals().frames.fetch_add(as_guest().is_none().into(), Relaxed) as u64;
        let mut total = Activity::default();
        let number = |parent, name: &str| paths::child(parent, OwnerKind::Budget, name);
        lines.visit_active(number, |line| {
            if line.is_top {
                total = total + line.sum;
            }
            if !line.path.is_folded() {
                self.add_budget(line.path, frame, line.sum, line.live_bytes as u64);
            }
        });
        let activity =
            [total.allocs, total.frees, total.heap_bytes].into_iter().zip(&totals().guest_activity);
        if as_guest().is_some() {
            activity.for_each(|(own, guests)| _ = guests.fetch_add(own as usize, Relaxed));
        } else {
            self.add_totals(total, lines.total().stats().live_bytes);
        }

        let windows = ROWS_IN_ALL_WINDOWS / (1 + self.active.len() as u64);
        if frame.saturating_sub(self.window_start) >= frame / windows.clamp(WINDOWS[1], WINDOWS[0])
        {
            self.close_window(frame + 1);
        }
        !core::mem::replace(&mut self.has_had_a_frame, true)
    }

    fn add_totals(&mut self, own: Activity, own_bytes: usize) {
        let (now, guest_bytes) = (Instant::now(), totals().guest_bytes.load(Relaxed));
        let micros = (now - core::mem::replace(&mut self.frame_start, now)).as_micros() as u64;
        let [allocs, frees, heap_bytes] =
            totals().guest_activity.each_ref().map(|sum| sum.swap(0, Relaxed) as u64);
        let change =
            guest_bytes.wrapping_sub(core::mem::replace(&mut self.guest_bytes, guest_bytes));
        let all = own + Activity { allocs, frees, heap_bytes, live_bytes: change };
        let rise = Period::Frame.take_highest().saturating_sub(self.total_at_start);
        self.total_at_start = live_bytes();
        let above_end = rise.saturating_add_signed(all.live_bytes.wrapping_neg()) as u64;
        let live = own_bytes.saturating_add_signed(guest_bytes) as u64;
        self.unwritten.totals.push([
            micros,
            all.allocs,
            all.frees,
            all.heap_bytes,
            live,
            above_end,
        ]);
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
            if now > most.0 && self.has_had_a_frame {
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

/// Starts an empty log for a new recording.
pub(super) fn restart() {
    if as_guest().is_none() {
        totals().frames.store(0, Relaxed);
        totals().marks.store(0, Relaxed);
    }
    let (unwritten, window, active) = Default::default();
    let (frame_start, total_at_start) = (Instant::now(), live_bytes());
    *LOG.lock() = Some(Log {
        unwritten,
        window,
        active,
        window_start: 0,
        started: frame_start,
        frame_start,
        total_at_start,
        guest_bytes: totals().guest_bytes.load(Relaxed),
        has_had_a_frame: false,
    });
}

/// When the recording began.
pub(super) fn started() -> Instant {
    LOG.lock().as_ref().map_or_else(Instant::now, |log| log.started)
}

impl Unwritten {
    /// Swaps `self`, which must be empty, with what the log has gathered, so that the log reuses its buffers. Returns
    /// how many frames have ended.
    pub(super) fn take_over(&mut self, is_last: bool) -> usize {
        let mut slot = LOG.lock();
        if let Some(log) = &mut *slot {
            if is_last {
                log.close_window((frames() as u64).max(log.window_start));
            }
            core::mem::swap(self, &mut log.unwritten);
        }
        slot.take_if(|_| is_last);
        frames()
    }

    pub(super) fn move_to(&mut self, lines: &mut Vec<u8>) {
        let [mut totals, mut windows, mut start_up] =
            ["frames", "windows", "start_up"].map(Packed::new);
        for NamedMoment { name, frame, ms, live_bytes } in self.marks.drain(..) {
            let name = Text(&name);
            _ = writeln!(
                lines,
                r#"{{"type":"mark","name":{name},"frame":{frame},"ms":{ms},"live_bytes":{live_bytes}}}"#
            );
        }
        self.totals.drain(..).for_each(|row| totals.push(row));
        for (end, path, row) in self.windows.drain(..) {
            let [[allocs, allocs_age], [bytes, bytes_age]] = [row.most_allocs, row.most_heap_bytes]
                .map(|(most, frame)| [most, if most > 0 { end.saturating_sub(frame) } else { 0 }]);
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
