//! What in a recorded run would make a plan too large: a leak, or a spike that came once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use spawnpool::__private::join_names;

use super::limits::Key;
use crate::profile::{Kind, Profile};
use crate::report::leaks;
use crate::units;

/// A smaller one costs too little to mention.
const LEAST_SPIKE_BYTES: u64 = 64 << 10;

struct Doubt {
    /// The entries that it may have raised.
    keys: BTreeSet<Key>,
    bytes: u64,
    cause: String,
    remedy: &'static str,
}

#[derive(Default)]
pub(super) struct Doubts(Vec<Doubt>);

impl Doubts {
    pub(super) fn add(&mut self, path: &Path, profile: &Profile) {
        let file = units::text(&path.to_string_lossy());
        let heaps = || profile.sizes.keys().filter(|key| key.0 == Kind::Heap).cloned();
        let allocators = || profile.owners.iter().filter(|owner| owner.kind != Kind::Budget);
        for leak in leaks::suspects(profile).into_iter().filter(|leak| leak.part.is_none()) {
            // What is still in a pool, or was at its peak, is at least what has leaked there.
            let holders = allocators().filter(|owner| {
                (join_names(&owner.path) == leak.path || join_names(owner.budget()) == leak.path)
                    && owner.row.peak_bytes >= leak.growth_bytes / 2
            });
            let mut keys =
                BTreeSet::from_iter(holders.map(|owner| (owner.kind, owner.name().into())));
            if keys.is_empty() {
                keys.extend(heaps());
            }
            let cause = format!("in {file}, {}", leak.sentence());
            self.0.push(Doubt {
                keys,
                bytes: leak.growth_bytes,
                cause,
                remedy: "mend the leak and record again",
            });
        }
        if let Some((when, bytes)) = lone_spike(profile) {
            let shares =
                profile.peak.shares.iter().map(|(&path, &share)| (&profile.paths.all[path], share));
            let holders =
                shares.filter(|(path, share)| path.kind != Kind::Budget && *share >= bytes / 4);
            let keys =
                holders.map(|(path, _)| (path.kind, path.name.clone())).chain(heaps()).collect();
            let cause = format!(
                "in {file}, {when} needed {} more than any other part of the run",
                units::bytes(bytes)
            );
            self.0.push(Doubt {
                keys,
                bytes,
                cause,
                remedy: "if that may overflow to the heap, record a run without it",
            });
        }
    }

    /// Given the bytes that each entry reserves. An entry that is far smaller cannot have the bytes in it, and one
    /// that is far larger hardly feels them.
    pub(super) fn warnings(&self, planned: &BTreeMap<Key, u64>) -> Vec<String> {
        let warning = |Doubt { keys, bytes, cause, remedy }: &Doubt| {
            let is_raised = |key: &&Key| {
                planned
                    .get(key)
                    .is_some_and(|planned| (bytes / 4..bytes.saturating_mul(20)).contains(planned))
            };
            let names = keys
                .iter()
                .filter(is_raised)
                .map(|(kind, name)| units::short_text(name) + kind.tag());
            let names = Vec::from_iter(names).join(", ");
            (!names.is_empty())
                .then(|| format!("{cause}, and the plan for {names} has room for that; {remedy}"))
        };
        self.0.iter().filter_map(warning).collect()
    }
}

/// When it was, and how far it stood above all that is not near it. It must have doubled what varies.
fn lone_spike(profile: &Profile) -> Option<(String, u64)> {
    let columns =
        &if profile.runs_by_frames() { &profile.by_frame } else { &profile.by_time }.columns;
    let (at, top) = columns.iter().enumerate().max_by_key(|(_, column)| column.peak_bytes)?;
    let others =
        columns.iter().enumerate().filter(|(other, _)| other.abs_diff(at) > 1 + columns.len() / 50);
    let mut peaks = Vec::from_iter(others.map(|(_, column)| column.peak_bytes));
    peaks.sort_unstable();
    let (usual, next) = (*peaks.get(peaks.len() / 2)?, *peaks.last()?);
    let excess = top.peak_bytes - next;
    let when = match profile.runs_by_frames() {
        true => format!("frame {}", top.start),
        false => format!("a moment at {:.1} s", top.start as f64 / 1e3),
    };
    (peaks.len() >= 10 && excess >= LEAST_SPIKE_BYTES.max(next - usual)).then_some((when, excess))
}
