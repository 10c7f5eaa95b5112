//! Limits on systems and sets. Sets can overlap and span schedules, so they have no budget in the tree.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bevy_ecs::prelude::*;
use bevy_ecs::schedule::graph::Direction;
use bevy_ecs::schedule::{InternedScheduleLabel, InternedSystemSet, NodeId, SystemKey};
use bevy_ecs::world::WorldId;
use spawnpool::__private::peak_error;
use spawnpool::Budget;

struct Limit {
    set: InternedSystemSet,
    bytes: usize,
    members: HashMap<(WorldId, InternedScheduleLabel), Vec<Budget>>,
}

/// Those that have not been passed. Every world of an app has the same.
#[derive(Resource, Clone, Default)]
pub(crate) struct Limits(Arc<Mutex<Vec<Limit>>>);

impl Limits {
    pub(crate) fn new(limits: &[(InternedSystemSet, usize)]) -> Self {
        let limit = |&(set, bytes)| Limit { set, bytes, members: HashMap::new() };
        Self(Arc::new(Mutex::new(limits.iter().map(limit).collect())))
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Limit>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    /// Finds the members of each set in a schedule that has changed.
    pub(crate) fn find_members(
        &self,
        world: WorldId,
        schedule: &Schedule,
        budgets: &HashMap<SystemKey, Budget>,
    ) {
        let graph = schedule.graph();
        for limit in self.lock().iter_mut() {
            let mut nodes = Vec::from_iter(graph.system_sets.get_key(limit.set).map(NodeId::Set));
            for at in 0.. {
                let Some(&node) = nodes.get(at) else { break };
                for below in graph.hierarchy().neighbors_directed(node, Direction::Outgoing) {
                    if !nodes.contains(&below) {
                        nodes.push(below);
                    }
                }
            }
            let members = nodes.iter().filter_map(|node| budgets.get(&node.as_system()?).cloned());
            limit.members.insert((world, schedule.label()), members.collect());
        }
    }

    /// Warns of each limit that has been passed, and forgets it.
    pub(crate) fn check(&self) {
        self.lock().retain(|Limit { set, bytes, members }| {
            let (mut sum, mut highest) = (0usize, None);
            for (budget, stats) in members.values().flatten().map(|budget| (budget, budget.stats())) {
                sum = sum.saturating_add(stats.reserved_bytes);
                highest = highest.max(Some((stats.peak_bytes, budget.name())));
            }
            let has_passed = |&(peak, _): &(usize, _)| sum.max(peak.saturating_sub(peak_error())) > *bytes;
            let Some((peak, name)) = highest.filter(has_passed) else {
                return true;
            };
            crate::warn(match set.system_type() {
                Some(_) => format!("system {name} has held {} B, over its limit of {bytes} B", sum.max(peak)),
                None => format!(
                    "set {set:?} has held {} B, over its limit of {bytes} B; {name} has held the most, {peak} B",
                    sum.max(peak)
                ),
            });
            false
        });
    }
}
