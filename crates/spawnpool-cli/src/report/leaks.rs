//! The suspects: owners, lines and parts of the resident size that grow steadily.

use std::collections::HashMap;

use serde::Serialize;
use spawnpool::__private::join_names;

use super::answers::site;
use crate::answers::growth::{Floors, Growth, LEAST_READINGS, play};
use crate::answers::{Analysis, LineCourse};
use crate::profile::{Kind, Origin, Owner, Part, Profile, Site};
use crate::units;

const LEAST_BYTES: f64 = 1024.0;
/// What is resident also moves by pages that are touched for the first time.
const LEAST_MAPPED_BYTES: f64 = (256 << 10) as f64;
const LEAST_PART_BYTES: f64 = (4 << 20) as f64;
/// Its tables grow with the stacks that it has seen, up to their bounds.
const LEAST_RECORDER_BYTES: f64 = (16 << 20) as f64;
/// They cost more than those of the owners, and so are fewer.
const LEAST_RESIDENT_READINGS: u64 = 8;
const MOST_SITES: usize = 3;
/// Each takes a pass over the lines.
const MOST_EXPLAINED: usize = 100;
const MOST_LONE_LINES: usize = 5;

#[derive(Serialize)]
pub(crate) struct Leak {
    pub(crate) path: String,
    pub(crate) budget: String,
    /// The part of the resident size that grows, if no owner has those bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) part: Option<Part>,
    pub(crate) growth_bytes: u64,
    pub(crate) bytes_per_frame: Option<f64>,
    pub(crate) bytes_per_second: f64,
    /// It grows in this many steps, and is flat between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) steps: Option<usize>,
    pub(crate) sites: Vec<Site>,
    /// The scope whose code makes a list of this owner grow, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) grown_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) too_few_samples: Option<bool>,
    /// What events call its owner.
    #[serde(skip)]
    owner: Option<usize>,
    /// Only its site's samples show it.
    #[serde(skip)]
    is_one_line: bool,
    #[serde(skip)]
    growth: Growth,
}

/// Those that the game's own counts show, fastest first.
pub(crate) fn suspects(profile: &Profile) -> Vec<Leak> {
    let mut leaks = growing_owners(profile);
    let parts = Part::ALL.into_iter().filter(|_| profile.resident.count >= LEAST_RESIDENT_READINGS);
    leaks.extend(parts.filter_map(|part| {
        let least = if part == Part::Recorder { LEAST_RECORDER_BYTES } else { LEAST_PART_BYTES };
        let growth =
            Floors::of(profile.resident_bytes(part), profile.end(), 0.0).steady_growth(least)?;
        Some(Leak::of_part(profile, part, growth))
    }));
    drop_explained_parts(&mut leaks);
    leaks.sort_by(|a, b| b.bytes_per_second.total_cmp(&a.bytes_per_second));
    leaks
}

/// An owner that grew steadily for most of the run, and then stopped. So does a long load, and a leak in a game that
/// waits in its menu.
#[derive(Serialize)]
pub(crate) struct StoppedGrowth {
    path: String,
    growth_bytes: u64,
    /// The part of the run that had passed by then.
    until: f64,
}

/// The largest, if there is one.
pub(crate) fn stopped_growth(profile: &Profile) -> Option<StoppedGrowth> {
    let owners = profile.tree().into_iter().filter(|_| profile.readings() >= 2 * LEAST_READINGS);
    let stopped = owners
        .filter(|owner| owner.row.peak_bytes as f64 >= LEAST_MAPPED_BYTES)
        .filter_map(|owner| {
            let series = profile.live_bytes(owner);
            let (percent, growth) = (30..=100).rev().step_by(5).find_map(|percent| {
                let floors = Floors::of(series, profile.end() / 100 * percent, 0.0);
                let growth = floors.steady_growth(LEAST_MAPPED_BYTES)?;
                Some((percent, growth)).filter(|(_, growth)| growth.part_of_run >= 0.5)
            })?;
            let is_kept = series.lowest_in(profile.end() / 100 * percent..play(profile.end())[1])
                as f64
                >= growth.bytes;
            let (path, until) = (join_names(&owner.path), percent as f64 / 100.0);
            (percent < 100 && is_kept).then_some(StoppedGrowth {
                path,
                growth_bytes: growth.bytes as u64,
                until,
            })
        });
    // Of a parent and a child with the same growth, the child comes last.
    stopped.max_by_key(|stopped| stopped.growth_bytes)
}

impl StoppedGrowth {
    pub(crate) fn sentence(&self) -> String {
        format!(
            "But {} grew by at least {} over the first {} of the run, and kept that. If the game was loading, all is well. If it was playing, that is a leak: `--folded growth` has the lines.",
            units::text(&self.path),
            units::bytes(self.growth_bytes),
            units::percent(self.until)
        )
    }
}

/// But for those that the growth below them explains.
fn growing_owners(profile: &Profile) -> Vec<Leak> {
    let tree = profile.tree().into_iter().filter(|_| profile.readings() >= LEAST_READINGS);
    // From the leaves up, so that those below an owner are the last that were found.
    let mut found: Vec<(&Owner, Growth)> = Vec::new();
    for owner in tree.rev() {
        let floors = Floors::of(profile.live_bytes(owner), profile.end(), 0.0);
        let Some(growth) = floors.steady_growth(LEAST_BYTES) else { continue };
        let below =
            found.iter().rev().take_while(|other| other.0.budget().starts_with(&owner.path));
        if below.map(|other| other.1.rate(1)).sum::<f64>() < growth.rate(1) / 2.0 {
            found.push((owner, growth));
        }
    }
    found.into_iter().map(|(owner, growth)| Leak::of_owner(profile, owner, growth)).collect()
}

/// What an owner leaks is also in the heap or in pools, and need not be told twice.
fn drop_explained_parts(leaks: &mut Vec<Leak>) {
    let owned: u64 =
        leaks.iter().filter(|leak| leak.part.is_none()).map(|leak| leak.growth_bytes).sum();
    let is_explained = |leak: &Leak| {
        !matches!(leak.part, None | Some(Part::Stacks | Part::Recorder))
            && leak.sites.is_empty()
            && owned >= leak.growth_bytes / 2
    };
    leaks.retain(|leak| !is_explained(leak));
}

/// Names the lines of each suspect, and adds those that leak where loading and churn hide that in their owner's figures.
pub(super) fn explain(leaks: &mut Vec<Leak>, analysis: &Analysis<'_>) {
    let paths = &analysis.profile.paths;
    let by_owner: HashMap<_, _> =
        leaks.iter().enumerate().filter_map(|(at, leak)| Some((leak.owner?, at))).collect();
    // Each path belongs to the nearest suspect at or above it.
    let nearest = |id| paths.ancestry(id).find_map(|above| by_owner.get(&above).copied());
    let nearest = Vec::from_iter((0..paths.all.len()).map(nearest));
    let (mut at, mut named) = (0, Vec::new());
    leaks.retain_mut(|leak| {
        let (position, part) = (at, leak.part);
        at += 1;
        let is_within = |origin: Origin| match part {
            Some(part) => origin.source.is_in(part),
            None => nearest[origin.path as usize] == Some(position),
        };
        let lines = if position < MOST_EXPLAINED {
            leak.explain(analysis, is_within)
        } else {
            Some(Vec::new())
        };
        lines.map(|lines| named.extend(lines)).is_some()
    });
    if analysis.profile.readings() >= LEAST_READINGS {
        leaks.extend(leaking_lines(analysis, &named));
    }
    drop_explained_parts(leaks);
}

/// But for the lines of the sites that are `named` already.
fn leaking_lines(analysis: &Analysis<'_>, named: &[u32]) -> Vec<Leak> {
    let (profile, sites) = (analysis.profile, &analysis.sites);
    let origin = |site: u32| sites.all[site as usize].origin;
    let judge = |floors: &Floors, site| match origin(site).source.unowned_part() {
        Some(_) => floors.steady_growth(LEAST_MAPPED_BYTES),
        None => floors.steady_growth(LEAST_BYTES),
    };
    // One line's objects may only be taking the place of another's.
    let falling = analysis.judge_courses(|_| true, |line| judge(&-line.floors.clone(), line.site));
    let fallen: f64 = falling.iter().map(|(_, fall)| fall.bytes).sum();
    let mut lines = analysis.judge_courses(|_| true, |line| judge(&line.floors, line.site));
    let line_of = |site: u32| sites.all[site as usize].line;
    lines.retain(|(line, growth)| {
        growth.bytes > 2.0 * fallen && named.iter().all(|&site| line_of(site) != line_of(line.site))
    });
    lines.sort_by(|a, b| b.1.bytes.total_cmp(&a.1.bytes));
    let leak = |(line, growth): (LineCourse, Growth)| {
        let (Origin { path, source, .. }, paths) = (origin(line.site), &profile.paths);
        let sites = vec![grown_site(analysis, line.site, growth.bytes)];
        let leak = match source.unowned_part() {
            Some(part) => Leak::of_part(profile, part, growth),
            None => Leak::new(
                profile,
                (paths.name(path as usize), paths.budget_name(path as usize)),
                growth,
            ),
        };
        Leak { sites, too_few_samples: Some(false), is_one_line: true, ..leak }
    };
    lines.into_iter().take(MOST_LONE_LINES).map(leak).collect()
}

fn grown_site(analysis: &Analysis<'_>, number: u32, bytes: f64) -> Site {
    Site { grown_bytes: Some(bytes.round() as u64), ..site(analysis, number) }
}

impl Leak {
    fn new(profile: &Profile, (path, budget): (String, String), growth: Growth) -> Self {
        let (part, bytes_per_frame, sites, grown_by, too_few_samples, owner) = Default::default();
        let mut leak = Self {
            path,
            budget,
            part,
            growth_bytes: 0,
            bytes_per_frame,
            bytes_per_second: 0.0,
            steps: growth.steps,
            sites,
            grown_by,
            too_few_samples,
            owner,
            is_one_line: false,
            growth,
        };
        leak.set_figures(profile);
        leak
    }

    fn set_figures(&mut self, profile: &Profile) {
        self.growth_bytes = self.growth.bytes as u64;
        self.bytes_per_frame = profile.runs_by_frames().then(|| self.growth.rate(profile.frames));
        self.bytes_per_second = 1e3 * self.growth.rate(profile.milliseconds.max(1));
    }

    fn of_part(profile: &Profile, part: Part, growth: Growth) -> Self {
        // Each reading is a step, and those say nothing of the game.
        let steps = growth.steps.filter(|&steps| 2 * (steps as u64) < profile.resident.count);
        Self {
            part: Some(part),
            steps,
            ..Self::new(profile, (part.as_owner(), part.as_owner()), growth)
        }
    }

    fn of_owner(profile: &Profile, owner: &Owner, growth: Growth) -> Self {
        let (budget, bytes) = (join_names(owner.budget()), growth.bytes);
        let is_gone = (profile.live_bytes(owner).before(u64::MAX) as f64) < bytes / 2.0;
        // Version 1, which alone has these sites, did not escape the names in their paths.
        let sites = profile.sites.grown(&owner.budget().join("/"), is_gone).into_iter();
        let matters = |site: &Site| site.grown_bytes > Some((bytes / 50.0) as u64);
        Self {
            sites: sites.take_while(matters).take(MOST_SITES).collect(),
            owner: profile.path_of(owner),
            ..Self::new(profile, (join_names(&owner.path), budget), growth)
        }
    }

    /// Names its lines, and gives their sites. `None` if its steps turn out to be the loads of different lines.
    fn explain(
        &mut self,
        analysis: &Analysis<'_>,
        is_within: impl Fn(Origin) -> bool,
    ) -> Option<Vec<u32>> {
        let (growth, paths) = (&self.growth, &analysis.profile.paths);
        let gain = |line: &LineCourse| {
            Some(growth.gain_of(&line.floors)).filter(|&gain| gain >= growth.bytes / 20.0)
        };
        let shared = |line: &LineCourse| {
            gain(line).filter(|_| growth.is_shared_by(&line.floors, line.is_a_list))
        };
        let mut lines = analysis.judge_courses(&is_within, shared);
        if lines.is_empty() && growth.steps.is_none() {
            lines = analysis.judge_courses(&is_within, |line| {
                gain(line).filter(|_| growth.is_sparsely_shared_by(&line.floors))
            });
        } else if lines.is_empty() {
            let sure =
                |line: &LineCourse| gain(line).filter(|&gain| line.floors.is_beyond_chance(gain));
            let loaded: f64 =
                analysis.judge_courses(&is_within, sure).iter().map(|line| line.1).sum();
            if loaded >= growth.bytes / 2.0 {
                return None;
            }
        }
        lines.sort_by(|a, b| b.1.total_cmp(&a.1));
        lines.truncate(MOST_SITES);
        // An owner's growth is that of its usual step, which leaves out a list's doublings. Otherwise it was counted,
        // and the lines' estimates must not come to more.
        let grown: f64 = lines.iter().map(|line| line.1).sum();
        if grown > 1.25 * growth.bytes && lines.iter().any(|line| line.0.is_a_list) {
            self.growth.bytes = grown;
            self.set_figures(analysis.profile);
        }
        let scale = (self.growth.bytes / grown).min(1.0);
        self.sites.extend(
            lines
                .iter()
                .map(|(line, gain)| grown_site(analysis, line.site, (gain * scale).floor())),
        );
        if let Some(part) = self.part.filter(|&part| part == Part::CodeAndFiles) {
            self.sites.iter_mut().for_each(|site| site.budget = part.as_owner());
        }
        self.too_few_samples = self.part.is_none().then_some(self.sites.is_empty());
        if let Some((first, _)) =
            lines.first().filter(|line| line.1 >= self.growth.bytes / 3.0 && self.part.is_none())
        {
            let Origin { path, scope, .. } = analysis.sites.all[first.site as usize].origin;
            self.grown_by = (scope != path).then(|| paths.name(scope as usize));
            // Frames do not follow a pool apart from its budget, but the samples do.
            if paths.all[path as usize].kind != Kind::Budget
                && paths.budget_name(path as usize) == self.budget
            {
                self.path = paths.name(path as usize);
            }
        }
        Some(lines.iter().map(|line| line.0.site).collect())
    }

    pub(crate) fn sentence(&self) -> String {
        let (path, growth) = (units::text(&self.path), units::bytes(self.growth_bytes));
        let what = match (&self.grown_by, self.part) {
            (Some(scope), _) => format!("{} makes a list in {path} grow", units::text(scope)),
            _ if self.is_one_line => format!("a line in {path} grows"),
            (_, Some(_)) => format!("the resident part {path} grows"),
            _ => format!("{path} grows"),
        };
        let (rate, unit) =
            self.bytes_per_frame.map_or((self.bytes_per_second, "second"), |rate| (rate, "frame"));
        let rate = if rate < 10.0 { format!("{rate:.2} B") } else { units::bytes(rate as u64) };
        let steps = self.steps.map_or(String::new(), |steps| format!(", in {steps} steps"));
        format!("{what} steadily, by {rate} a {unit} (at least {growth} so far{steps})")
    }
}
