//! What a report adds for a profile with events. Its JSON form is this, and is part of the API.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use super::summary::{Leak, Padding, Summary};
use crate::answers::change::Change;
use crate::answers::churn::{self, Churn};
use crate::answers::growth::{self, Course};
use crate::answers::peak::Peak;
use crate::answers::remedies::{self, Advice};
use crate::answers::spikes::Spike;
use crate::answers::{Analysis, Tally};
use crate::profile::{Kind, Process, Site};

const MOST_PROCESSES: usize = 1000;
/// By each of live, highest and allocated bytes.
const MOST_SITES: usize = 32;
const MOST_LINES_IN_A_LEAK: usize = 3;
const MOST_LEAKS: usize = 100;

#[derive(Serialize)]
pub(crate) struct Answers {
    /// The one that the report is about.
    pub(crate) process: Option<Process>,
    pub(crate) processes: Vec<Process>,
    pub(crate) sampling: Sampling,
    pub(crate) peak: Peak,
    pub(crate) spikes: Vec<Spike>,
    pub(crate) churn: Vec<Churn>,
    pub(crate) remedies: Vec<Advice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) change: Option<Change>,
}

#[derive(Serialize)]
pub(crate) struct Sampling {
    pub(crate) samples: u64,
    pub(crate) exact: bool,
    /// Samples and frees that found no room in the game's queue.
    pub(crate) lost_events: u64,
}

impl Summary {
    /// Adds what the samples show to its sites, padding and leaks, and gives the rest of that.
    pub(crate) fn explain(&mut self, analysis: &Analysis<'_>, mut spikes: Vec<Spike>) -> Answers {
        let profile = analysis.profile;
        spikes.iter_mut().for_each(|spike| spike.explain(analysis));
        self.sites.extend(largest_sites(analysis));
        self.padding
            .iter_mut()
            .filter(|padding| padding.kind == Kind::Heap)
            .for_each(|heap| count_from_asked(heap, analysis));
        self.explain_leaks(analysis);
        Answers {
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
            spikes,
            churn: churn::of(analysis),
            remedies: remedies::of(analysis),
            change: analysis.frames.is_chosen.then(|| Change::of(analysis)),
        }
    }

    fn explain_leaks(&mut self, analysis: &Analysis<'_>) {
        let paths = &analysis.profile.paths;
        let suspects: HashMap<_, _> = self
            .leaks
            .iter()
            .enumerate()
            .filter_map(|(at, leak)| Some((leak.owner?, at)))
            .collect();
        // Each path belongs to the nearest suspect at or above it.
        let suspect_of = |id| paths.ancestry(id).find_map(|above| suspects.get(&above).copied());
        let suspect_of = Vec::from_iter((0..paths.all.len()).map(suspect_of));
        for (at, leak) in self.leaks.iter_mut().enumerate().take(MOST_LEAKS) {
            let mut lines = analysis.courses(|path| suspect_of[path] == Some(at));
            lines.retain(|line| {
                line.sum.growth() >= leak.growth_bytes as f64 / 20.0 && line.sum.shares_in_growth()
            });
            lines.truncate(MOST_LINES_IN_A_LEAK);
            leak.sites
                .extend(lines.iter().map(|line| grown_site(analysis, line.best.0, &line.sum)));
            leak.too_few_samples = Some(leak.sites.is_empty());
            // An owner's rate is that of its usual step, which leaves out a list's doublings.
            let (grown, span) = (
                lines.iter().map(|line| line.sum.growth()).sum::<f64>(),
                growth::span(analysis.profile),
            );
            if grown > 1.25 * leak.growth_bytes as f64 {
                let (names, rate) = (
                    (leak.path.clone(), leak.budget.clone()),
                    grown / (span.end - span.start).max(1) as f64,
                );
                let Leak { growth_bytes, bytes_per_frame, bytes_per_second, .. } =
                    Leak::new(analysis.profile, names, rate, grown);
                leak.growth_bytes = growth_bytes;
                if bytes_per_second > leak.bytes_per_second {
                    (leak.bytes_per_frame, leak.bytes_per_second) =
                        (bytes_per_frame, bytes_per_second);
                }
            }
            let Some(first) =
                lines.first().filter(|line| line.sum.growth() >= leak.growth_bytes as f64 / 3.0)
            else {
                continue;
            };
            let origin = analysis.sites.all[first.best.0 as usize].origin;
            leak.grown_by =
                (origin.scope != origin.path).then(|| paths.name(origin.scope as usize));
            // Frames do not follow a pool apart from its budget, but the samples do.
            if paths.all[origin.path as usize].kind != Kind::Budget
                && paths.budget_name(origin.path as usize) == leak.budget
            {
                leak.path = paths.name(origin.path as usize);
            }
        }
        if self.can_judge_leaks {
            self.leaks.extend(leaking_lines(analysis, |path| suspect_of[path].is_none()));
        }
    }
}

/// Lines that leak where loading and churn hide that in their owner's figures.
fn leaking_lines(analysis: &Analysis<'_>, is_unexplained: impl Fn(usize) -> bool) -> Vec<Leak> {
    let (profile, lines) = (analysis.profile, analysis.courses(is_unexplained));
    let span = growth::span(profile);
    // One line's objects may only be taking the place of another's.
    let is_falling = |course: &Course| course.negated().leaks();
    let fallen: f64 =
        lines.iter().filter(|line| is_falling(&line.sum)).map(|line| -line.sum.growth()).sum();
    let leaking = lines.iter().filter(|line| line.sum.leaks() && line.sum.growth() > 2.0 * fallen);
    let leak = |(site, course): (u32, &Course)| {
        let path = analysis.sites.all[site as usize].origin.path as usize;
        let rate = course.growth() / (span.end - span.start).max(1) as f64;
        let leak = Leak::new(
            profile,
            (profile.paths.name(path), profile.paths.budget_name(path)),
            rate,
            course.growth(),
        );
        Leak {
            sites: vec![grown_site(analysis, site, course)],
            too_few_samples: Some(false),
            is_one_line: true,
            ..leak
        }
    };
    leaking.take(5).map(|line| leak((line.best.0, &line.sum))).collect()
}

fn site(analysis: &Analysis<'_>, number: u32) -> Site {
    let (origin, tally) =
        (analysis.sites.all[number as usize].origin, &analysis.tallies[number as usize]);
    Site {
        budget: analysis.profile.paths.budget_name(origin.path as usize),
        live_bytes: tally.live.bytes.rounded(),
        peak_bytes: tally.highest.rounded(),
        allocated_bytes: tally.allocated_bytes.round() as u64,
        stack: analysis.sites.tree.texts(origin.node),
        grown_bytes: None,
    }
}

fn grown_site(analysis: &Analysis<'_>, number: u32, course: &Course) -> Site {
    Site { grown_bytes: Some(course.growth().round() as u64), ..site(analysis, number) }
}

fn largest_sites(analysis: &Analysis<'_>) -> Vec<Site> {
    let mut sites = Vec::from_iter(analysis.each_tally());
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
