//! What the limits of the recorded runs mean for a plan.

use std::collections::{BTreeMap, BTreeSet};

use spawnpool::__private::join_names;

use crate::profile::{Kind, Profile};
use crate::units;

/// The pools or arenas of one name.
pub(super) type Key = (Kind, String);

#[derive(Default)]
pub(super) struct Limits {
    runs: Vec<Run>,
    refused: BTreeSet<Key>,
    /// For a pool, a budget that had refusals and may have had a share of it.
    refused_shares: BTreeMap<Key, String>,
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
            run.limits.push((units::text(&join_names(path)), limit));
        }
        let refused_below = refused_below(profile);
        for owner in others {
            let key = (owner.kind, owner.name().to_owned());
            if owner.row.refused > 0 {
                self.refused.insert(key.clone());
            } else if let (Kind::Pool, Some(path)) = (owner.kind, refused_below.get(owner.budget()))
            {
                self.refused_shares.insert(key.clone(), units::text(&join_names(*path)));
            }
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
        let shares = self.refused_shares.iter().filter(|(key, _)| planned.contains_key(key)).map(
            |((kind, name), path)| {
                format!(
                    "{path} had refusals, so the plan may be too small for {}{}, if that budget draws on it",
                    units::short_text(name),
                    kind.tag()
                )
            },
        );
        over.chain(refused).chain(shares).collect()
    }
}

/// For each budget, one at or below it with refusals that no pool or child there accounts for. A share
/// has no row, so its refusals look like that.
fn refused_below(profile: &Profile) -> BTreeMap<&[String], &[String]> {
    let budgets = profile.owners.iter().filter(|owner| owner.kind == Kind::Budget);
    let mut own: BTreeMap<_, _> =
        budgets.map(|owner| (&owner.path[..], owner.row.refused)).collect();
    for owner in &profile.owners {
        if let Some(refused) = own.get_mut(&owner.path[..owner.path.len() - 1]) {
            *refused = refused.saturating_sub(owner.row.refused);
        }
    }
    let refused = own.into_iter().filter(|&(_, refused)| refused > 0);
    refused
        .flat_map(|(path, _)| (1..=path.len()).map(move |depth| (&path[..depth], path)))
        .collect()
}
