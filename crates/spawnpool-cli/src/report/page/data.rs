//! All that the page's script explores. `page/run.js` describes the same shape.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use spawnpool::__private::join_names;

use super::clock::Clock;
use super::slices::Slices;
use super::stacks::Stacks;
use crate::answers::{Analysis, growth};
use crate::failure::Failure;
use crate::profile::{Column, Kind, Part, Profile, Reading, Source};
use crate::report::answers::Answers;
use crate::units;

/// Any further ones are left out.
const MOST_MARKS: usize = 5000;
const MOST_UNSAMPLED: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::report) struct PageData {
    has_frames: bool,
    pub(super) end: u64,
    is_exact: bool,
    /// Only some modules or threads are shown, so the game's own counts are of more.
    is_filtered: bool,
    counted: Counted,
    /// The name, position and live bytes of each.
    marks: Vec<(String, f64, u64)>,
    /// The name of each part of the resident size, and its bytes at each of the `readings`.
    parts: Vec<(&'static str, Vec<u64>)>,
    readings: Vec<u64>,
    /// Budgets that no sample shows, each with its live bytes from some ticks on.
    unsampled: Vec<(String, Vec<(u64, u64)>)>,
    /// The most that each owner held, as the game counted it.
    owner_peaks: Vec<(String, u64)>,
    /// The stretch that `--from` and `--to` gave.
    chosen: Option<[f64; 2]>,
    /// The stretch that the report's churn and remedies are of.
    pub(super) reported: [f64; 2],
    peak: ReportedPeak,
    stacks: Stacks,
    slices: Slices,
    pub(super) baseline: Option<Stacks>,
    /// The stretch in which leaks are looked for, and the tick at which most was resident.
    #[serde(skip)]
    pub(super) play: [f64; 2],
    #[serde(skip)]
    pub(super) resident_peak: f64,
}

/// What the game counted, for each frame or stretch.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Counted {
    lengths: Vec<u64>,
    /// Since the one before, which takes fewer digits.
    live_changes: Vec<i64>,
    peaks_above_live: Vec<u64>,
    calls: Vec<u64>,
    /// In one frame, or in a second. It is left out where it is the same as `calls`.
    most_calls: Option<Vec<u64>>,
    /// The live bytes after the last of them.
    last: u64,
}

#[derive(Serialize)]
struct ReportedPeak {
    bytes: u64,
    frame: Option<u64>,
    budgets: Vec<(String, u64)>,
}

impl Counted {
    fn of(columns: &[Column], last: u64) -> Self {
        let each = |read: fn(&Column) -> u64| Vec::from_iter(columns.iter().map(read));
        let before = [0].into_iter().chain(columns.iter().map(|it| it.live_bytes));
        let changes =
            columns.iter().zip(before).map(|(it, before)| it.live_bytes.wrapping_sub(before));
        let calls = each(|it| it.allocs);
        Self {
            lengths: each(|it| it.end.saturating_sub(it.start)),
            live_changes: changes.map(u64::cast_signed).collect(),
            peaks_above_live: each(|it| it.peak_bytes.saturating_sub(it.live_bytes)),
            most_calls: Some(each(|it| it.most_allocs.amount)).filter(|most| *most != calls),
            calls,
            last,
        }
    }
}

impl PageData {
    pub(in crate::report) fn of(
        source: &Source,
        analysis: &mut Analysis<'_>,
        answers: &Answers,
        baseline: Option<&Analysis<'_>>,
    ) -> Result<Self, Failure> {
        let (profile, spikes) = (analysis.profile, &answers.spikes.listed);
        let (clock, stacks) = (Clock::of(profile), Stacks::of(analysis, spikes));
        let (has_frames, reported) = (clock.has_frames, clock.range_of(&analysis.selection));
        let marks = profile.marks.iter().zip(&clock.marks).take(MOST_MARKS);
        let marks =
            Vec::from_iter(marks.map(|(it, &at)| (units::short_text(&it.name), at, it.live_bytes)));
        let frames = spikes
            .iter()
            .map(|spike| spike.frame)
            .chain(answers.peak.frame)
            .chain([0, clock.end - 1]);
        let borders = frames.flat_map(|frame| [frame as f64, frame as f64 + 1.0]);
        let borders = borders.chain(reported).chain(marks.iter().map(|mark| mark.1)).collect();
        let (readings, shares) = (&profile.resident.kept, answers.peak.budgets.iter());
        let part = |part: Part| {
            (part.title(), readings.iter().map(|it| it.parts[part as usize]).collect())
        };
        let tick = |reading: &Reading| if has_frames { reading.frame } else { reading.ms };
        let timeline = if has_frames { &profile.by_frame } else { &profile.by_time };
        // In a run that was cut short, the owners' last figures may be older than the last frame.
        let last_frame = timeline.columns.last().filter(|_| has_frames && !profile.is_complete);
        let last = last_frame.map_or(profile.last_live_bytes(), |frame| frame.live_bytes);
        Ok(Self {
            has_frames,
            end: clock.end,
            is_exact: analysis.is_exact,
            is_filtered: !analysis.selection.filter.is_empty(),
            counted: Counted::of(&timeline.columns, last),
            marks,
            parts: Part::ALL.map(part).into(),
            readings: readings.iter().map(tick).collect(),
            unsampled: unsampled_budgets(analysis, has_frames),
            owner_peaks: if profile.is_complete { owner_peaks(profile) } else { Vec::new() },
            chosen: analysis.selection.is_chosen.then_some(reported),
            reported,
            peak: ReportedPeak {
                bytes: answers.peak.bytes,
                frame: answers.peak.frame,
                budgets: shares.map(|share| (units::text(&share.path), share.bytes)).collect(),
            },
            slices: Slices::of(source, analysis, (&stacks, &clock), borders)?,
            stacks,
            play: growth::play(clock.end - 1).map(|tick| tick as f64),
            resident_peak: tick(&profile.resident.peak.nearest) as f64,
            baseline: baseline.map(|baseline| Stacks::of(baseline, &[])),
        })
    }
}

/// A budget and a pool of one name are one owner on the page.
fn owner_peaks(profile: &Profile) -> Vec<(String, u64)> {
    let mut peaks = BTreeMap::<_, u64>::new();
    for owner in &profile.owners {
        let peak = peaks.entry(units::text(&join_names(&owner.path))).or_default();
        *peak = peak.saturating_add(owner.row.peak_bytes);
    }
    peaks.into_iter().collect()
}

/// The largest of those with no budget below them. They were charged by hand, or the run has no stacks.
fn unsampled_budgets(analysis: &Analysis<'_>, has_frames: bool) -> Vec<(String, Vec<(u64, u64)>)> {
    let profile: &Profile = analysis.profile;
    let mut is_sampled = vec![false; profile.paths.all.len()];
    for site in &analysis.sites.all {
        profile.paths.ancestry(site.origin.path as usize).for_each(|path| is_sampled[path] = true);
    }
    let budgets = Vec::from_iter(profile.tree().into_iter().filter(|it| it.kind == Kind::Budget));
    // The values of a share are sampled as its pool's, which is in a budget above.
    let pools = profile
        .paths
        .all
        .iter()
        .zip(&is_sampled)
        .filter(|&(it, &is)| is && it.kind != Kind::Budget);
    let with_pools = HashSet::<usize>::from_iter(pools.map(|(pool, _)| pool.parent));
    let is_shown = |path| {
        is_sampled[path] || profile.paths.ancestry(path).any(|above| with_pools.contains(&above))
    };
    let is_leaf = |at: usize| {
        budgets.get(at + 1).is_none_or(|next| !next.path.starts_with(&budgets[at].path))
    };
    let mut leaves =
        Vec::from_iter((0..budgets.len()).filter(|&at| is_leaf(at)).map(|at| budgets[at]));
    leaves.retain(|owner| {
        owner.row.peak_bytes > 0 && profile.path_of(owner).is_none_or(|path| !is_shown(path))
    });
    leaves.sort_by_key(|owner| Reverse(owner.row.peak_bytes));
    let series = leaves.into_iter().take(MOST_UNSAMPLED).map(|owner| {
        let series = if has_frames { profile.live_by_frame(owner) } else { &owner.live_by_time };
        (units::text(&join_names(&owner.path)), series.points().collect())
    });
    series.collect()
}
