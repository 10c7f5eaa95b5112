//! Compares a run with a baseline.

use std::collections::BTreeMap;

use serde::Serialize;

use super::summary::{OwnerLine, Summary};
use crate::units;

#[derive(Serialize)]
pub(crate) struct Regression {
    path: String,
    measure: &'static str,
    baseline: f64,
    value: f64,
}

/// Its key, how to read it, and the growth that is too little to matter.
type Measure = (&'static str, fn(&OwnerLine) -> Option<f64>, f64);

const MEASURES: [Measure; 6] = [
    ("peak_bytes", |owner| Some(owner.peak_bytes as f64), 1024.0),
    ("live_bytes", |owner| Some(owner.live_bytes as f64), 1024.0),
    ("allocs_per_frame", |owner| owner.allocs_per_frame, 0.5),
    ("refused", |owner| Some(owner.refused as f64), 0.0),
    ("overflows", |owner| Some(owner.overflows as f64), 0.0),
    ("count_ever_over_limit", |owner| Some(owner.count_ever_over_limit as f64), 0.0),
];

/// An owner that the baseline lacks is compared with nothing.
pub(super) fn regressions(
    run: &Summary,
    baseline: &Summary,
    tolerance_percent: f64,
) -> Vec<Regression> {
    let earlier: BTreeMap<_, _> =
        baseline.owners.iter().map(|owner| ((&owner.path, owner.kind), owner)).collect();
    // A run that was killed has not freed what a finished one has.
    let is_comparable =
        |(key, ..): &Measure| *key != "live_bytes" || run.complete == baseline.complete;
    let mut found = Vec::new();
    for owner in &run.owners {
        for (measure, read, slack) in MEASURES.into_iter().filter(is_comparable) {
            let before =
                earlier.get(&(&owner.path, owner.kind)).map_or(Some(0.0), |owner| read(owner));
            if let Some((baseline, value)) = before.zip(read(owner))
                && value - baseline > slack.max(baseline * tolerance_percent / 100.0)
            {
                found.push(Regression { path: owner.path.clone(), measure, baseline, value });
            }
        }
    }
    found
}

impl Regression {
    pub(crate) fn sentence(&self) -> String {
        let show = |value: f64| match self.measure {
            "allocs_per_frame" => format!("{value:.1}"),
            bytes if bytes.ends_with("_bytes") => units::bytes(value as u64),
            _ => value.to_string(),
        };
        let (path, measure) = (units::text(&self.path), self.measure.replace('_', " "));
        format!("{path}: {measure} grew from {} to {}", show(self.baseline), show(self.value))
    }
}
