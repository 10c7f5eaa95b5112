//! What a report adds for a profile with events. Its JSON form is this, and is part of the API.

use std::cmp::Reverse;

use serde::Serialize;

use super::leaks;
use super::summary::{Padding, Summary};
use crate::answers::change::Change;
use crate::answers::churn::{self, Churn};
use crate::answers::holders::{self, Unfreed};
use crate::answers::peak::Peak;
use crate::answers::remedies::{self, Advice};
use crate::answers::spikes::Spikes;
use crate::answers::totals::{self, Total};
use crate::answers::{Analysis, Tally};
use crate::profile::{Kind, Process, Site, Unnamed};

const MOST_PROCESSES: usize = 1000;
/// By each of live, highest and allocated bytes.
const MOST_SITES: usize = 32;

#[derive(Serialize)]
pub(crate) struct Answers {
    /// The one that the report is about.
    pub(crate) process: Option<Process>,
    pub(crate) processes: Vec<Process>,
    pub(crate) sampling: Sampling,
    pub(crate) peak: Peak,
    pub(crate) unnamed: Vec<Unnamed>,
    pub(crate) modules: Vec<Total>,
    pub(crate) threads: Vec<Total>,
    pub(crate) unfreed: Option<Unfreed>,
    #[serde(flatten)]
    pub(crate) spikes: Spikes,
    pub(crate) churn: Vec<Churn>,
    pub(crate) remedies: Vec<Advice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) change: Option<Change>,
    /// The modules and threads that were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) only: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Sampling {
    pub(crate) samples: u64,
    pub(crate) exact: bool,
    /// Samples and frees that found no room in the game's queue.
    pub(crate) lost_events: u64,
}

impl Summary {
    /// Adds what the samples show to its sites, padding and leaks. The analysis has no filter.
    pub(crate) fn explain(&mut self, analysis: &Analysis<'_>) {
        self.sites.extend(largest_sites(analysis));
        self.padding
            .iter_mut()
            .filter(|padding| padding.kind == Kind::Heap)
            .for_each(|heap| count_from_asked(heap, analysis));
        leaks::explain(&mut self.leaks, analysis);
        if self.leaks.is_empty() {
            self.stopped_growth = leaks::stopped_growth(analysis.profile);
        }
        if let Some(resident) = &mut self.resident {
            (resident.mappings, resident.pins) =
                (holders::mappings(analysis), holders::pins(analysis));
        }
    }
}

impl Answers {
    pub(crate) fn of(analysis: &Analysis<'_>, spikes: Spikes, unnamed: Vec<Unnamed>) -> Self {
        let (profile, filter) = (analysis.profile, &analysis.selection.filter);
        Self {
            process: profile.processes.chosen().cloned(),
            processes: profile
                .processes
                .heaviest()
                .into_iter()
                .take(MOST_PROCESSES)
                .cloned()
                .collect(),
            sampling: Sampling {
                samples: analysis.samples,
                exact: analysis.is_exact,
                lost_events: profile.lost_events,
            },
            peak: Peak::of(analysis),
            unnamed,
            modules: totals::by_module(analysis),
            threads: totals::by_thread(analysis),
            unfreed: holders::unfreed(analysis),
            spikes: spikes.explained(analysis),
            churn: churn::of(analysis),
            remedies: remedies::of(analysis),
            change: analysis.selection.is_chosen.then(|| Change::of(analysis)),
            only: [filter.modules.clone(), filter.threads.clone()].concat(),
        }
    }
}

pub(super) fn site(analysis: &Analysis<'_>, number: u32) -> Site {
    let (origin, tally) =
        (analysis.sites.all[number as usize].origin, &analysis.tallies[number as usize]);
    let line = analysis.sites.all[number as usize].line;
    Site {
        budget: match origin.source.unowned_part() {
            Some(part) => part.as_owner(),
            None => analysis.profile.paths.budget_name(origin.path as usize),
        },
        live_bytes: tally.held().rounded(),
        peak_bytes: tally
            .highest
            .rounded()
            .max(tally.mapped.max(tally.mapped_at_resident_peak) as u64),
        allocated_bytes: tally.allocated_bytes.round() as u64,
        stack: analysis.sites.tree.texts(origin.node),
        grown_bytes: None,
        line: Some((line, analysis.sites.lines[line as usize].0.len())),
    }
}

fn largest_sites(analysis: &Analysis<'_>) -> Vec<Site> {
    let mut sites =
        Vec::from_iter(analysis.each_tally().filter(|(_, tally)| tally.highest.value > 0.0));
    let measures: [fn(&Tally) -> f64; 3] = [
        |tally| tally.live.bytes.value,
        |tally| tally.highest.value,
        |tally| tally.allocated_bytes,
    ];
    for (at, measure) in measures.into_iter().enumerate() {
        let rest = sites.get_mut(at * MOST_SITES..).unwrap_or_default();
        rest.sort_by_key(|(_, tally)| {
            Reverse((measure(tally) as u64, tally.allocated_bytes as u64))
        });
    }
    sites.iter().take(3 * MOST_SITES).map(|&(number, _)| site(analysis, number)).collect()
}

/// The game counts sizes in steps of 8 B, and the C library's in steps of 16. The samples have what was asked.
fn count_from_asked(heap: &mut Padding, analysis: &Analysis<'_>) {
    let has_size = |size| heap.sizes.iter().any(|line| line.size == size);
    let rounding = heap.sizes.iter().map(|line| {
        let below =
            line.size.checked_sub(8).filter(|&below| line.size % 16 == 0 && !has_size(below));
        let asked =
            [Some(line.size), below].into_iter().filter_map(|size| analysis.asked.get(&size?));
        let [calls, bytes] = asked.fold([0.0; 2], |sum, more| [sum[0] + more[0], sum[1] + more[1]]);
        if calls > 0.0 { (line.size as f64 - bytes / calls) * line.peak as f64 } else { 0.0 }
    });
    let rounding = (rounding.sum::<f64>().round() as u64).min(heap.requested_bytes);
    (heap.requested_bytes, heap.padding_bytes) =
        (heap.requested_bytes - rounding, heap.padding_bytes.saturating_add(rounding));
}
