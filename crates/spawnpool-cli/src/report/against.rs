//! Compares a run with a baseline.

use std::collections::BTreeMap;

use clap::builder::PossibleValuesParser;
use serde::Serialize;

use super::summary::{OwnerLine, Summary};
use crate::answers::Analysis;
use crate::answers::change::{self, Grown};
use crate::units;

/// Each takes a pass over the sites of both runs.
const MOST_EXPLAINED: usize = 50;

#[derive(clap::Args)]
pub(super) struct Narrowing {
    /// Compare only this budget, pool or arena and those below it, such as game/ai
    #[arg(long, value_name = "PATH", requires = "against")]
    owner: Vec<String>,
    /// Compare only this [default: all but allocs]
    #[arg(long, requires = "against", value_parser = PossibleValuesParser::new(MEASURES.map(|measure| measure.0)))]
    measure: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Regression {
    path: String,
    measure: &'static str,
    baseline: f64,
    value: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) stacks: Vec<Grown>,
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
    let is_compared = |(key, ..): &GatedFigure| match *key {
        _ if !keys.is_empty() => keys.iter().any(|wanted| wanted == key),
        // A run that was killed has not freed what a finished one has.
        "live_bytes" => run.complete == baseline.complete,
        // A longer run has more.
        other => other != "allocs",
    };
    let mut found = Vec::new();
    for owner in run
        .owners
        .iter()
        .filter(|owner| tops.is_empty() || tops.iter().any(|top| is_within(&owner.path, top)))
    {
        for (measure, read, slack) in MEASURES.into_iter().filter(is_compared) {
            let before =
                earlier.get(&(&owner.path, owner.kind)).map_or(Some(0.0), |owner| read(owner));
            if let Some((baseline, value)) = before.zip(read(owner))
                && value - baseline > slack.max(baseline * tolerance_percent / 100.0)
            {
                found.push(Regression {
                    path: owner.path.clone(),
                    measure,
                    baseline,
                    value,
                    stacks: Vec::new(),
                });
            }
        }
    }
    Ok(found)
}

/// `runs` has the baseline first.
pub(super) fn name_stacks(regressions: &mut [Regression], runs: [&Analysis<'_>; 2]) {
    for Regression { path, measure, baseline, value, stacks } in
        regressions.iter_mut().take(MOST_EXPLAINED)
    {
        *stacks = change::grown(runs, path, measure, *value - *baseline);
    }
}

impl Regression {
    pub(super) fn show(&self, value: f64) -> String {
        match self.measure {
            "allocs_per_frame" => format!("{value:.1}"),
            bytes if bytes.ends_with("_bytes") => units::bytes(value as u64),
            _ => value.round().to_string(),
        }
    }

    pub(crate) fn sentence(&self) -> String {
        let (path, measure) = (units::text(&self.path), self.measure.replace('_', " "));
        format!(
            "{path}: {measure} grew from {} to {}",
            self.show(self.baseline),
            self.show(self.value)
        )
    }
}
