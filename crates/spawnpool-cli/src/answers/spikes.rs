//! Which frames spiked, and what allocated in them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::entry::Sums;
use super::{Analysis, Entry};
use crate::profile::{Column, Kind, Most, Profile, Sample};

/// Those that get their lines named.
const MOST_EXPLAINED: usize = 1000;
/// Those that are listed.
const MOST_GROUPS: usize = 10;
const MOST_IN_A_GROUP: usize = 10;
const MOST_LINES: usize = 5;
/// What is usual is the median of this many columns on each side.
const NEIGHBOURS: usize = 30;
/// A spike has this many times the usual calls or bytes: in all, and for one budget.
const FACTORS: [f64; 2] = [2.0, 10.0];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Measure {
    Calls,
    Bytes,
}

impl Measure {
    /// A smaller excess is no spike.
    fn least(self) -> f64 {
        if self == Self::Calls { 50.0 } else { 65536.0 }
    }

    fn of(self, column: &Column) -> (Most, f64) {
        let (most, sum) = match self {
            Self::Calls => (column.most_allocs, column.allocs),
            Self::Bytes => (column.most_bytes, column.bytes),
        };
        (most, sum as f64 / (column.end - column.start) as f64)
    }
}

#[derive(Serialize)]
pub(crate) struct Spike {
    pub(crate) frame: u64,
    pub(crate) measure: Measure,
    pub(crate) amount: u64,
    pub(crate) usual: u64,
    /// If only this budget's figures show it.
    pub(crate) budget: Option<String>,
    pub(crate) stacks: Vec<InSpike>,
    /// Those with the same first line have the same number, from 0.
    pub(crate) group: usize,
    /// How many there are of those, listed or not.
    pub(crate) spikes_in_group: usize,
    #[serde(skip)]
    first_line: Option<u32>,
    #[serde(skip)]
    path: usize,
}

#[derive(Serialize)]
pub(crate) struct InSpike {
    pub(crate) calls: u64,
    pub(crate) bytes: u64,
    #[serde(flatten)]
    pub(crate) entry: Entry,
}

/// What one site did in a frame.
#[derive(Clone, Copy, Default)]
pub(super) struct InFrame {
    pub(super) calls: f64,
    /// As a frame counts them: all that it took from the heap, but only the most that it had in a pool or arena.
    pub(super) bytes: f64,
    rise: f64,
}

impl InFrame {
    pub(super) fn add(&mut self, sample: &Sample, is_new: bool, source: Kind) {
        if is_new {
            self.calls += sample.calls();
            self.rise += sample.bytes();
        } else if source != Kind::Heap {
            self.rise -= sample.bytes();
        }
        self.bytes = self.bytes.max(self.rise);
    }
}

#[derive(Serialize)]
pub(crate) struct Spikes {
    /// By group, and in each the sharpest first.
    #[serde(rename = "spikes")]
    pub(crate) listed: Vec<Spike>,
    #[serde(rename = "spikes_left_out")]
    pub(crate) left_out: usize,
}

/// The sharpest within `range`, as yet with no stacks. The first frame holds the start-up, and is none.
pub(crate) fn find(profile: &Profile, range: &std::ops::Range<u64>) -> Spikes {
    let mut found = BTreeMap::<u64, (f64, Spike)>::new();
    let mut consider = |Most { amount, frame }, usual: f64, measure: Measure, path: usize| {
        let excess = amount as f64 - usual;
        let is_spike = amount as f64 >= FACTORS[path.min(1)] * usual && excess >= measure.least();
        // Those of the whole game come first.
        let sharpness = excess / (usual + measure.least()) * if path == 0 { 1.0 } else { 1e-9 };
        if is_spike
            && range.contains(&frame)
            && found.get(&frame).is_none_or(|other| sharpness >= other.0)
        {
            let budget = (path != 0).then(|| profile.paths.name(path));
            let spike = Spike {
                frame,
                measure,
                amount,
                usual: usual.round() as u64,
                budget,
                stacks: Vec::new(),
                group: 0,
                spikes_in_group: 1,
                first_line: None,
                path,
            };
            found.insert(frame, (sharpness, spike));
        }
    };
    let columns = profile.by_frame.columns.get(1..).unwrap_or_default();
    for measure in [Measure::Calls, Measure::Bytes] {
        for (at, column) in columns.iter().enumerate().filter(|_| columns.len() > 2) {
            let around =
                &columns[at.saturating_sub(NEIGHBOURS)..columns.len().min(at + NEIGHBOURS + 1)];
            let mut means = Vec::from_iter(around.iter().map(|column| measure.of(column).1));
            let median = *means.select_nth_unstable_by((around.len() - 1) / 2, f64::total_cmp).1;
            consider(measure.of(column).0, median, measure, 0);
        }
    }
    // Children come after their parents, and so take their place.
    for (id, path) in profile.paths.all.iter().enumerate().skip(1).filter(|_| columns.len() > 2) {
        let others = path
            .allocs
            .saturating_sub(path.start_up_allocs)
            .saturating_sub(path.most_allocs.amount);
        consider(
            path.most_allocs,
            others as f64 / columns[columns.len() - 1].end as f64,
            Measure::Calls,
            id,
        );
    }
    let mut found = Vec::from_iter(found.into_values());
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    let left_out = found.len().saturating_sub(MOST_EXPLAINED);
    Spikes {
        listed: found.into_iter().take(MOST_EXPLAINED).map(|(_, spike)| spike).collect(),
        left_out,
    }
}

impl Spikes {
    pub(crate) fn explained(self, analysis: &Analysis<'_>) -> Self {
        let (mut count, mut groups) = (self.listed.len() + self.left_out, Vec::<Vec<Spike>>::new());
        for mut spike in self.listed {
            spike.explain(analysis);
            if spike.stacks.is_empty() && !analysis.selection.filter.is_empty() {
                // It is another module's or thread's.
                count -= 1;
                continue;
            }
            let is_alike = |group: &&mut Vec<Spike>| group[0].first_line == spike.first_line;
            match groups.iter_mut().find(is_alike) {
                Some(group) => group.push(spike),
                None => groups.push(vec![spike]),
            }
        }
        let listed =
            groups.into_iter().take(MOST_GROUPS).enumerate().flat_map(|(group, spikes)| {
                let spikes_in_group = spikes.len();
                let sharpest = spikes.into_iter().take(MOST_IN_A_GROUP);
                sharpest.map(move |spike| Spike { group, spikes_in_group, ..spike })
            });
        let listed = Vec::from_iter(listed);
        Self { left_out: count - listed.len(), listed }
    }
}

impl Spike {
    /// Names the lines that did most in its frame beyond what they usually do.
    fn explain(&mut self, analysis: &Analysis<'_>) {
        let (frames, by) = (analysis.frame_count().unwrap_or(1.0), self.measure as usize);
        let is_within = |site: u32| {
            let path = analysis.sites.all[site as usize].origin.path as usize;
            self.path == 0 || analysis.profile.paths.is_within(path, self.path)
        };
        let with_excess = |(&site, did): (&u32, &InFrame)| {
            let (tally, sums) = (&analysis.tallies[site as usize], [did.calls, did.bytes]);
            let elsewhere = [tally.calls.value, tally.bytes][by] - sums[by];
            (site, Sums([sums[0], sums[1], sums[by] - elsewhere / (frames - 1.0).max(1.0)]))
        };
        let sites = analysis.in_frames.get(&self.frame).into_iter().flatten();
        let mut sites =
            Vec::from_iter(sites.filter(|(site, _)| is_within(**site)).map(with_excess));
        sites.sort_by_key(|&(site, _)| site);
        // A busy line is sampled in some frames by chance, and such a sample stands for many frames.
        let least = (self.amount - self.usual.min(self.amount)) as f64 / 10.0;
        let mut lines = analysis.by_line(sites.into_iter(), |sums| sums.0[2]);
        lines.truncate(MOST_LINES);
        lines.retain(|line| line.sum.0[2] >= least);
        // The frame was counted, and its lines are estimates, which must not come to more.
        let scale =
            (self.amount as f64 / lines.iter().map(|line| line.sum.0[by]).sum::<f64>()).min(1.0);
        let named = lines.iter().map(|line| {
            let [calls, bytes, _] = line.sum.0.map(|sum| ((sum * scale).round() as u64).max(1));
            InSpike { calls, bytes, entry: analysis.entry(line) }
        });
        (self.stacks, self.first_line) = (named.collect(), lines.first().map(|line| line.line));
    }
}
