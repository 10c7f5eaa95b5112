//! What changed between two frames, or between two runs.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use spawnpool::__private::join_names;

use super::entry::LineSum;
use super::{Analysis, Entry, Estimate, Tally};
use crate::profile::{Kind, Origin};

const MOST_LINES: usize = 20;
/// Between two runs, a line must have grown by this many standard errors.
const ERRORS: f64 = 3.0;

#[derive(Serialize)]
pub(crate) struct Change {
    pub(crate) from: u64,
    pub(crate) to: u64,
    /// The names of the marks at its ends.
    pub(crate) from_mark: Option<String>,
    pub(crate) to_mark: Option<String>,
    /// The live bytes before the first frame, and after the last.
    pub(crate) bytes_before: u64,
    pub(crate) bytes_after: u64,
    pub(crate) budgets: Vec<BudgetChange>,
    pub(crate) stacks: Vec<StackChange>,
}

#[derive(Serialize)]
pub(crate) struct BudgetChange {
    pub(crate) path: String,
    pub(crate) change_bytes: i64,
}

#[derive(Serialize)]
pub(crate) struct StackChange {
    pub(crate) change_bytes: i64,
    #[serde(flatten)]
    pub(crate) entry: Entry,
}

impl Change {
    /// Over the range of the analysis.
    pub(crate) fn of(analysis: &Analysis<'_>) -> Self {
        let (profile, range) = (analysis.profile, &analysis.selection.frames);
        let changes = || analysis.each_tally().map(|(site, tally)| (site, tally.growth.value));
        let mut by_owner = BTreeMap::<_, (Origin, f64)>::new();
        for (site, change) in changes() {
            let origin = analysis.sites.all[site as usize].origin;
            let owner = (origin.path, origin.source == Kind::Stack);
            by_owner.entry(owner).or_insert((origin, 0.0)).1 += change;
        }
        let budget = |(origin, change): (Origin, f64)| BudgetChange {
            path: profile.owner_name(origin),
            change_bytes: change.round() as i64,
        };
        let mut budgets = Vec::from_iter(
            by_owner.into_values().map(budget).filter(|budget| budget.change_bytes != 0),
        );
        budgets.sort_by_key(|budget| std::cmp::Reverse(budget.change_bytes.unsigned_abs()));
        budgets.truncate(MOST_LINES);
        let lines = analysis.by_line(changes(), |change| change.abs());
        let stack = |line: &LineSum<f64>| StackChange {
            change_bytes: line.sum.round() as i64,
            entry: analysis.entry(line),
        };
        let end = range.end.min(profile.frames);
        let [first, last] = analysis.selection.marks.map(|mark| mark.map(|at| &profile.marks[at]));
        let [bytes_before, bytes_after] = analysis.selection.live_bytes(profile);
        Self {
            from: range.start,
            to: end.saturating_sub(1).max(range.start),
            from_mark: first.map(|mark| mark.name.clone()),
            to_mark: last.map(|mark| mark.name.clone()),
            bytes_before,
            bytes_after,
            budgets,
            stacks: lines
                .iter()
                .take(MOST_LINES)
                .filter(|line| line.sum.abs() >= 0.5)
                .map(stack)
                .collect(),
        }
    }
}

/// A line that has more in this run than in the baseline.
#[derive(Serialize)]
pub(crate) struct Grown {
    pub(crate) baseline: f64,
    pub(crate) value: f64,
    #[serde(flatten)]
    pub(crate) entry: Entry,
}

/// The lines within an owner that explain at least a tenth of its `growth` in a measure of `--against`. An empty path
/// is the whole process.
///
/// Two builds have other addresses and other line numbers, so lines are matched by their functions.
pub(crate) fn grown(
    runs: [&Analysis<'_>; 2],
    path: &str,
    measure: &str,
    growth: f64,
) -> Vec<Grown> {
    let [baseline, run] = runs.map(|analysis| {
        let read = |tally: &Tally| match measure {
            "peak_bytes" => tally.highest,
            "live_bytes" => tally.live.bytes,
            "resident_bytes" => {
                analysis.at_peak(tally).bytes
                    + Estimate { value: tally.mapped_at_resident_peak, variance: 0.0 }
            }
            "allocs_per_frame" => tally.calls * (1.0 / analysis.frame_count().unwrap_or(1.0)),
            "allocs" => tally.calls,
            _ => Estimate::default(),
        };
        let paths = &analysis.profile.paths;
        let mut is_within = Vec::new();
        for (id, own) in paths.all.iter().enumerate() {
            let is_it = || path.ends_with(&join_names([&own.name])) && paths.name(id) == path;
            is_within.push(if id == 0 {
                path.is_empty()
            } else {
                is_within[own.parent] || is_it()
            });
        }
        let within = analysis
            .each_tally()
            .filter(|&(site, _)| is_within[analysis.sites.all[site as usize].origin.path as usize]);
        let mut by_functions = HashMap::<Vec<String>, LineSum<Estimate>>::new();
        for line in
            analysis.by_line(within.map(|(site, tally)| (site, read(tally))), |sum| sum.value)
        {
            let function =
                |&place: &u32| analysis.sites.tree.places[place as usize].function.clone();
            let key = analysis.sites.lines[line.line as usize].0.iter().map(function).collect();
            let sum = line.sum;
            by_functions.entry(key).and_modify(|first| first.sum += sum).or_insert(line);
        }
        by_functions
    });
    let mut lines = Vec::from_iter(run.iter().filter_map(|(key, line)| {
        let before = baseline.get(key).map(|line| line.sum).unwrap_or_default();
        let change = line.sum - before;
        (change.is_above_noise(ERRORS) && change.value >= growth / 10.0)
            .then_some((line, before.value))
    }));
    lines.sort_by(|a, b| {
        (b.0.sum.value - b.1).total_cmp(&(a.0.sum.value - a.1)).then(a.0.line.cmp(&b.0.line))
    });
    let describe = |(line, baseline): (&LineSum<Estimate>, f64)| Grown {
        baseline,
        value: line.sum.value,
        entry: runs[1].entry(line),
    };
    lines.into_iter().take(3).map(describe).collect()
}
