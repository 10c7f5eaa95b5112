//! Compares a run with a baseline.

use std::collections::BTreeMap;

use clap::builder::PossibleValuesParser;
use serde::Serialize;

use super::leaks::Leak;
use super::summary::{OwnerLine, Summary};
use crate::answers::Analysis;
use crate::answers::change::{self, Grown};
use crate::profile::Part;
use crate::units;

/// Each takes a pass over the sites of both runs.
const MOST_EXPLAINED: usize = 50;
/// The measures that are not an owner's figures. The last cannot be left out.
const LEAKS: &str = "leaks";
const RESIDENT: &str = "resident_bytes";
const ENDING: &str = "ending";
/// Two runs of one build can differ by a few huge pages, and by what the OS had cached of its files.
const RESIDENT_SLACK: f64 = (8 << 20) as f64;

#[derive(clap::Args)]
pub(super) struct Narrowing {
    /// Compare only this budget, pool or arena and those below it, such as game/ai
    #[arg(long, value_name = "PATH", requires = "against")]
    owner: Vec<String>,
    /// Compare only this [default: all but allocs]
    #[arg(long, requires = "against", value_parser = PossibleValuesParser::new(MEASURES.map(|measure| measure.0).into_iter().chain([LEAKS, RESIDENT])))]
    measure: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Regression {
    path: String,
    pub(super) measure: &'static str,
    baseline: f64,
    value: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) stacks: Vec<Grown>,
    /// For a measure that is no figure.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
}

/// Its key, how to read it, and the growth that is too little to matter.
type GatedFigure = (&'static str, fn(&OwnerLine) -> Option<f64>, f64);

const MEASURES: [GatedFigure; 7] = [
    ("peak_bytes", |owner| Some(owner.peak_bytes as f64), 1024.0),
    ("live_bytes", |owner| Some(owner.live_bytes as f64), 1024.0),
    ("allocs_per_frame", |owner| owner.allocs_per_frame, 0.5),
    ("allocs", |owner| Some(owner.allocs as f64), 0.0),
    ("refused", |owner| Some(owner.refused as f64), 0.0),
    ("overflows", |owner| Some(owner.overflows as f64), 0.0),
    ("count_ever_over_limit", |owner| Some(owner.count_ever_over_limit as f64), 0.0),
];

fn is_within(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// An owner that the baseline lacks is compared with nothing. A gate that could never fail is refused.
pub(super) fn regressions(
    run: &Summary,
    baseline: &Summary,
    tolerance_percent: f64,
    Narrowing { owner: tops, measure: keys }: &Narrowing,
) -> Result<Vec<Regression>, String> {
    let earlier: BTreeMap<_, _> =
        baseline.owners.iter().map(|owner| ((&owner.path, owner.kind), owner)).collect();
    let has =
        |top: &&String| run.owners.iter().chain(&baseline.owners).any(|owner| owner.path == **top);
    if let Some(top) = tops.iter().find(|top| !has(top)) {
        return Err(format!("neither run has an owner {top:?}"));
    } else if keys.iter().any(|key| key == "allocs_per_frame")
        && run.frames.min(baseline.frames) < 2
    {
        return Err("allocs_per_frame needs frames in both runs; compare allocs instead".into());
    }
    let is_asked = |key: &str| keys.is_empty() || keys.iter().any(|wanted| wanted == key);
    let residents = [baseline, run].map(|summary| {
        let peak = &summary.resident.as_ref()?.peak;
        Some(peak.bytes.saturating_sub(peak.parts.known[Part::Recorder as usize]) as f64)
    });
    if !keys.is_empty() && is_asked(RESIDENT) && (residents.contains(&None) || !tops.is_empty()) {
        return Err("resident_bytes needs readings in both runs, and has no --owner".into());
    } else if !keys.is_empty() && is_asked(LEAKS) && !run.can_judge_leaks {
        return Err("the run is too short to show leaks".into());
    }
    let is_compared = |(key, ..): &GatedFigure| match *key {
        _ if !keys.is_empty() => keys.iter().any(|wanted| wanted == key),
        // A run that was killed has not freed what a finished one has.
        "live_bytes" => run.complete == baseline.complete,
        // A longer run has more.
        other => other != "allocs",
    };
    let is_watched = |path: &str| tops.is_empty() || tops.iter().any(|top| is_within(path, top));
    let has_grown = |baseline: f64, value: f64, slack: f64| {
        value - baseline > slack.max(baseline * tolerance_percent / 100.0)
    };
    let mut found = Vec::from_iter(worse_ending(run, baseline));
    let is_new = |leak: &&Leak| {
        is_asked(LEAKS) && is_watched(&leak.path) && !was_known(leak, &baseline.leaks)
    };
    found.extend(run.leaks.iter().filter(is_new).map(|leak| Regression {
        cause: Some(format!("A new suspect: {}", leak.sentence())),
        ..Regression::new(&leak.path, LEAKS, 0.0, leak.growth_bytes as f64)
    }));
    if let [Some(baseline), Some(value)] = residents
        && is_asked(RESIDENT)
        && tops.is_empty()
        && has_grown(baseline, value, RESIDENT_SLACK)
    {
        found.push(Regression::new("", RESIDENT, baseline, value));
    }
    for owner in run.owners.iter().filter(|owner| is_watched(&owner.path)) {
        for (measure, read, slack) in MEASURES.into_iter().filter(is_compared) {
            let before =
                earlier.get(&(&owner.path, owner.kind)).map_or(Some(0.0), |owner| read(owner));
            if let Some((baseline, value)) = before.zip(read(owner))
                && has_grown(baseline, value, slack)
            {
                found.push(Regression::new(&owner.path, measure, baseline, value));
            }
        }
    }
    Ok(found)
}

/// A run that stopped early needs less, and so would pass by its figures.
fn worse_ending(run: &Summary, baseline: &Summary) -> Option<Regression> {
    let cause = match run.status {
        _ if !run.complete && baseline.complete => {
            "The run crashed, was killed or is going on, and the baseline ended normally".into()
        }
        Some(status) if run.status != baseline.status => {
            format!("The run ended with status {status}, and the baseline did not")
        }
        _ => return None,
    };
    Some(Regression { cause: Some(cause), ..Regression::new("", ENDING, 0.0, 1.0) })
}

/// Two builds have other line numbers, so lines are matched by their innermost functions.
fn was_known(leak: &Leak, earlier: &[Leak]) -> bool {
    let functions = |leak: &Leak| {
        let function = |call: &String| {
            call.split(" at ").next().and_then(|name| name.split("+0x").next()).map(String::from)
        };
        Vec::from_iter(
            leak.sites
                .iter()
                .map(|site| Vec::from_iter(site.stack.iter().take(2).filter_map(function))),
        )
    };
    let is_related =
        |other: &&Leak| is_within(&other.path, &leak.path) || is_within(&leak.path, &other.path);
    let known = Vec::from_iter(earlier.iter().filter(is_related).map(functions));
    let is_known =
        |line: &Vec<String>| known.iter().any(|lines| lines.is_empty() || lines.contains(line));
    !known.is_empty() && functions(leak).first().is_none_or(is_known)
}

/// `runs` has the baseline first.
pub(super) fn name_stacks(regressions: &mut [Regression], runs: [&Analysis<'_>; 2]) {
    for Regression { path, measure, baseline, value, stacks, .. } in
        regressions.iter_mut().take(MOST_EXPLAINED)
    {
        *stacks = change::grown(runs, path, measure, *value - *baseline);
    }
}

impl Regression {
    fn new(path: &str, measure: &'static str, baseline: f64, value: f64) -> Self {
        Self { path: path.into(), measure, baseline, value, stacks: Vec::new(), cause: None }
    }

    pub(super) fn show(&self, value: f64) -> String {
        match self.measure {
            "allocs_per_frame" => format!("{value:.1}"),
            bytes if bytes.ends_with("_bytes") => units::bytes(value as u64),
            _ => value.round().to_string(),
        }
    }

    pub(crate) fn sentence(&self) -> String {
        if let Some(cause) = &self.cause {
            return cause.clone();
        }
        let path =
            if self.measure == RESIDENT { "the process".into() } else { units::text(&self.path) };
        let measure = self.measure.replace('_', " ");
        format!(
            "{path}: {measure} grew from {} to {}",
            self.show(self.baseline),
            self.show(self.value)
        )
    }
}
