//! Finds the systems that have no budget yet, and gives them one.

use std::collections::HashMap;

use bevy_app::Main;
use bevy_ecs::prelude::*;
use bevy_ecs::schedule::{
    InternedScheduleLabel, NodeId, ScheduleLabel, SystemKey, SystemWithAccess,
};
use bevy_ecs::system::SystemAccess;
use spawnpool::Budget;

use crate::limits::Limits;
use crate::scoped::Scoped;

/// Reports cut a longer name.
const MAX_NAME_CHARS: usize = 48;

struct Known {
    budget: Budget,
    /// Its fingerprint, if it was last seen changed.
    seen: Option<usize>,
    /// Kept only while there are limits to watch.
    systems: HashMap<SystemKey, Budget>,
}

#[derive(Resource, Default)]
struct ScheduleBudgets(HashMap<InternedScheduleLabel, Known>);

pub(crate) fn give_budgets(world: &mut World) {
    world.init_resource::<ScheduleBudgets>();
    world.resource_scope(|world, mut budgets: Mut<'_, ScheduleBudgets>| {
        let (limits, id) = (world.get_resource::<Limits>().cloned(), world.id());
        let Some(mut schedules) = world.get_resource_mut::<Schedules>() else { return };
        for (_, schedule) in schedules.bypass_change_detection().iter_mut() {
            let (label, systems) = (schedule.label(), schedule.graph().systems.len());
            if label == Main.intern() || systems == 0 {
                continue;
            }
            let Known { budget, seen, systems } = budgets.0.entry(label).or_insert_with(|| Known {
                budget: Budget::new(&format!("{label:?}")),
                seen: None,
                systems: HashMap::new(),
            });
            // A schedule counts as changed until it runs, which may be never.
            if schedule.is_changed() && *seen != Some(fingerprint(schedule)) {
                wrap_new_systems(schedule, budget, systems);
                systems.retain(|&key, _| {
                    schedule.graph().hierarchy().contains_node(NodeId::System(key))
                });
                match limits.as_ref().filter(|limits| !limits.is_empty()) {
                    Some(limits) => limits.find_members(id, schedule, systems),
                    None => systems.clear(),
                }
            }
            *seen = schedule.is_changed().then(|| fingerprint(schedule));
        }
    });
}

/// Changes with its systems and sets, and takes no allocation to make.
fn fingerprint(schedule: &Schedule) -> usize {
    let addresses =
        schedule.graph().systems.iter().map(|(_, system, _)| std::ptr::from_ref(&**system).addr());
    addresses.fold(schedule.graph().hierarchy().edge_count(), |hash, address| {
        hash.rotate_left(7) ^ address
    })
}

fn wrap_new_systems(
    schedule: &mut Schedule,
    budget: &Budget,
    budgets: &mut HashMap<SystemKey, Budget>,
) {
    let systems = &mut schedule.graph_mut().systems;
    for key in systems.iter().map(|(key, ..)| key).collect::<Vec<_>>() {
        // A replacement starts with no access, and gets its own only when Bevy initialises it. In
        // place of a system that has access already, it would be run beside those it conflicts with.
        let is_new = |slot: &&mut SystemWithAccess| {
            matches!(slot.access(), SystemAccess::None) && Scoped::suits(&**slot)
        };
        if let Some(slot) = systems.get_mut(key).filter(is_new) {
            let (name, system) = (
                slot.name(),
                std::mem::replace(slot, SystemWithAccess::new(Box::new(ApplyDeferred))),
            );
            let name = Some(name.to_string())
                .filter(|name| name.len() <= MAX_NAME_CHARS)
                .unwrap_or_else(|| name.shortname().to_string());
            let budget = budget.child(&name);
            budgets.insert(key, budget.clone());
            *slot = SystemWithAccess::new(Box::new(Scoped { system, budget }));
        }
    }
}
