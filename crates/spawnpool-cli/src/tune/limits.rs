//! What the limits of the recorded runs mean for a plan.

use std::collections::{BTreeMap, BTreeSet};

use crate::profile::{Kind, Profile};
use crate::units;

/// The pools or arenas of one name.
pub(super) type Key = (Kind, String);

#[derive(Default)]
pub(super) struct Limits {
    runs: Vec<Run>,
    refused: BTreeSet<Key>,
}

struct Run {
    /// The path and the limit of each budget that had one.
    limits: Vec<(String, u64)>,
    allocators: Vec<Allocators>,
}

struct Allocators {
    key: Key,
    count: u64,
    /// Positions in `limits`.
    limits_above: Vec<usize>,
}

impl Limits {
    pub(super) fn add(&mut self, profile: &Profile) {
        let (budgets, others): (Vec<_>, Vec<_>) =
            profile.owners.iter().partition(|owner| owner.kind == Kind::Budget);
        let (mut run, mut positions) =
            (Run { limits: Vec::new(), allocators: Vec::new() }, BTreeMap::new());
        for (path, limit) in
            budgets.into_iter().filter_map(|owner| Some((&owner.path[..], owner.row.limit?)))
        {
            positions.insert(path, run.limits.len());
            run.limits.push((units::text(&path.join("/")), limit));
        }
        for owner in others {
            let key = (owner.kind, owner.name().to_owned());
            self.refused.extend((owner.row.refused > 0).then(|| key.clone()));
            let above = (1..owner.path.len())
                .filter_map(|depth| positions.get(&owner.path[..depth]).copied());
            run.allocators.push(Allocators {
                key,
                count: owner.row.count.max(1),
                limits_above: above.collect(),
            });
        }
        self.runs.push(run);
    }

    /// A line for each reason not to trust a plan, given the bytes that each entry reserves.
    pub(super) fn warnings(&self, planned: &BTreeMap<Key, u64>) -> Vec<String> {
        let mut passed = BTreeMap::new();
        for Run { limits, allocators } in &self.runs {
            let mut totals = vec![0u64; limits.len()];
            for Allocators { key, count, limits_above } in allocators {
                let bytes = planned.get(key).map_or(0, |bytes| bytes.saturating_mul(*count));
                limits_above.iter().for_each(|&at| totals[at] = totals[at].saturating_add(bytes));
            }
            for ((path, limit), total) in
                limits.iter().zip(totals).filter(|((_, limit), total)| total > limit)
            {
                passed.entry(path).or_insert([total, *limit]);
            }
        }
        let over = passed.into_iter().map(|(path, bytes)| {
            let [total, limit] = bytes.map(units::bytes);
            format!("the plan reserves {total} in {path}, whose limit is {limit}, so pools there will be refused; lower --headroom, or raise the limit")
        });
        let refused =
            self.refused.iter().filter(|key| planned.contains_key(key)).map(|(kind, name)| {
                format!(
                    "{}{} had refusals, so it needed more than was recorded",
                    units::short_text(name),
                    kind.tag()
                )
            });
        over.chain(refused).collect()
    }
}
