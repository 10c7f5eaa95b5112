//! What to pool: the lines on the heap, by the calls that a remedy would save.

use serde::Serialize;

use super::entry::{LineSum, Sums};
use super::sizes::Habits;
use super::{Analysis, Entry, churn};
use crate::profile::Kind;
use crate::units;

const MOST_REMEDIES: usize = 20;
/// Fewer are not worth anybody's time.
const LEAST_CALLS: f64 = 100.0;
/// A shorter run with no frames has no start-up to tell apart.
const SHORTEST_TIMED_MS: u64 = 100;
/// A pool with several classes serves sizes up to this.
const LARGEST_CLASS: u64 = 1024;

#[derive(Serialize)]
#[serde(tag = "remedy", rename_all = "snake_case")]
pub(crate) enum Remedy {
    /// With `scope_bytes`, its blocks die within their caller, so a scope of that size can hold them.
    FrameArena {
        bytes: u64,
        scope_bytes: Option<u64>,
    },
    /// With `smallest`, it needs several classes.
    Pool {
        size: u64,
        smallest: Option<u64>,
        capacity: u64,
    },
    Reserve {
        bytes: u64,
    },
    /// Only one or two of its blocks are ever live.
    Reuse {
        bytes: u64,
    },
}

#[derive(Serialize)]
pub(crate) struct Advice {
    pub(crate) calls_saved: u64,
    pub(crate) calls_saved_per_frame: Option<f64>,
    /// Its part of all calls to the heap.
    pub(crate) share: f64,
    #[serde(flatten)]
    pub(crate) remedy: Remedy,
    #[serde(flatten)]
    pub(crate) entry: Entry,
}

impl Remedy {
    pub(crate) fn sentence(&self) -> String {
        match *self {
            Self::FrameArena { bytes, scope_bytes: None } => {
                format!("use a frame arena of {}", units::bytes(bytes))
            }
            Self::FrameArena { scope_bytes: Some(bytes), .. } => {
                format!(
                    "open an arena's scope in the caller, for about {} at a time",
                    units::bytes(bytes)
                )
            }
            Self::Pool { size, smallest: None, capacity } => {
                format!("use a pool of {size} B, with a capacity of {capacity}")
            }
            Self::Pool { size, smallest: Some(smallest), capacity } => {
                format!(
                    "use a pool with classes from {smallest} to {size} B, with a capacity of {capacity}"
                )
            }
            Self::Reuse { bytes } => {
                format!("keep a buffer of {}, and use it again", units::bytes(bytes))
            }
            Self::Reserve { bytes } => {
                format!(
                    "a list keeps growing here: reserve {}, or keep it and clear it",
                    units::bytes(bytes)
                )
            }
        }
    }
}

pub(crate) fn of(analysis: &Analysis<'_>) -> Vec<Advice> {
    let mut lines = churn::lines(analysis);
    lines.retain(|line| analysis.sites.lines[line.line as usize].1 == Kind::Heap);
    let all: f64 = lines.iter().map(|line| line.sum.0[0]).sum();
    lines.retain(|line| can_be_changed(analysis, line));
    let is_timed = analysis.profile.frames > 0 || analysis.duration() >= SHORTEST_TIMED_MS;
    let steady = |line| {
        let (remedy, saved) = choose(analysis, line)?;
        let habits = &analysis.habits[line.line as usize];
        let part = if is_timed { habits.steady_part(analysis.duration()) } else { 1.0 };
        Some((line, (remedy, saved * part)))
    };
    let mut found = Vec::from_iter(lines.iter().filter_map(steady));
    found.retain(|(_, (_, saved))| *saved >= LEAST_CALLS);
    found.sort_by(|(_, (_, a)), (_, (_, b))| b.total_cmp(a));
    let advice = |(line, (remedy, saved)): (_, (Remedy, f64))| Advice {
        calls_saved: saved.round() as u64,
        calls_saved_per_frame: analysis.frame_count().map(|frames| saved / frames),
        share: saved / all,
        remedy,
        entry: analysis.entry(line),
    };
    found.into_iter().take(MOST_REMEDIES).map(advice).collect()
}

/// Whether it is the game's own code, or in a module that the user has asked about.
fn can_be_changed(analysis: &Analysis<'_>, line: &LineSum<Sums<3>>) -> bool {
    !analysis.sites.all[line.best.0 as usize].inside.is_bookkeeping
        && (analysis.sites.module_of(line.line).is_the_games
            || !analysis.selection.filter.modules.is_empty())
}

/// The remedy, and the calls that it saves.
fn choose(analysis: &Analysis<'_>, line: &LineSum<Sums<3>>) -> Option<(Remedy, f64)> {
    let (habits, [calls, temporary, bytes]) = (&analysis.habits[line.line as usize], line.sum.0);
    let [smallest, usual, largest] = [0.05, 0.9, 0.97].map(|part| habits.size_for(part));
    if habits.resizes() >= 0.4 * calls {
        return Some((Remedy::Reserve { bytes: largest }, habits.resizes()));
    }
    if let Some(frames) = analysis.frame_count().filter(|_| temporary >= 0.75 * calls) {
        let bytes =
            habits.most_in_a_frame.value.max(bytes / frames).max(largest as f64).ceil() as u64;
        let scope_bytes = dies_within_its_caller(habits, calls / frames, frames)
            .then(|| ((habits.others_live() + 1.0) * largest as f64).ceil() as u64);
        return Some((Remedy::FrameArena { bytes, scope_bytes }, temporary));
    }
    let is_one_size = smallest as f64 >= 0.75 * usual as f64;
    let size = if is_one_size { usual } else { largest.min(LARGEST_CLASS) };
    let (smallest, saved) = ((!is_one_size).then_some(smallest), habits.calls_within(size));
    let capacity = capacity(analysis, habits);
    if capacity <= 2 {
        return Some((Remedy::Reuse { bytes: largest }, habits.calls_within(largest)));
    }
    // A pool helps only where its chunks are used again.
    (saved >= calls / 2.0 && saved >= 2.0 * capacity as f64)
        .then_some((Remedy::Pool { size, smallest, capacity }, saved))
}

/// A profile has no stack for a free. But if a line's blocks lasted to the end of their frame, each of its calls would
/// find half of a frame's others live, and it finds far fewer if each caller frees its own.
fn dies_within_its_caller(habits: &Habits, calls_in_a_frame: f64, frames: f64) -> bool {
    /// With fewer pairs of samples in one frame, finding none live together could be chance.
    const LEAST_PAIRS: f64 = 10.0;
    let pairs = habits.samples * habits.samples / (2.0 * frames);
    pairs >= LEAST_PAIRS && habits.others_live() + 1.0 <= calls_in_a_frame / 8.0
}

/// The most that were live at once. It is at least the mean, which the lifetimes give more surely.
fn capacity(analysis: &Analysis<'_>, habits: &Habits) -> u64 {
    let end = analysis.clock(analysis.now).max(1.0);
    let still_live = habits.live_count.value * end - habits.births;
    habits.highest_count.value.max((habits.lifetimes + still_live) / end).round().max(1.0) as u64
}

#[test]
fn a_scope_is_advised_only_where_blocks_do_not_pile_up_through_a_frame() {
    let is_advised = |live_at_once: usize, frames: usize| {
        let mut habits = Habits::default();
        let sample = crate::profile::Sample { size: 8, weight: 1.0, ..Default::default() };
        for call in 0..frames * 100 {
            habits.live_count.value = (call % live_at_once + 1) as f64;
            habits.add(&sample, false, 0);
        }
        dies_within_its_caller(&habits, 100.0, frames as f64)
    };
    assert_eq!([1, 5, 50, 100].map(|live| is_advised(live, 10)), [true, true, false, false]);
    // Too few samples show nothing.
    assert!(!dies_within_its_caller(&Habits::default(), 100.0, 10.0));
}
