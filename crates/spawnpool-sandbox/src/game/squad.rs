//! A squad: its actors, their pools and their budgets.

use spawnpool::{Budget, Result};

use super::world::World;
use crate::behaviour::objects::Spawned;
use crate::behaviour::search::Pathfinder;
use crate::behaviour::task::{Actor, Status, TaskMemory, Turn};
use crate::behaviour::tree::SOLDIER;
use crate::data::body::{Body, SQUAD_SIZE};
use crate::data::map::{Cell, Map};
use crate::data::rng::{Rng, hash};
use crate::data::settings::Pools;
use crate::data::survey::{Sprite, Survey};

/// How far the view reaches from the camera, in columns and rows.
const VIEW: (u16, u16) = (24, 12);
/// Heroes and actors in view have this many times the limit of the others.
const PROMINENCE: usize = 4;

pub(crate) struct Squad<M: TaskMemory> {
    pub(crate) actors: Vec<Actor<M>>,
    spawned: Spawned<M>,
    budget: Budget,
}

impl<M: TaskMemory> Squad<M> {
    /// A squad past the last actor is empty. `pool` has the blocks for its tasks.
    pub(crate) fn new(world: &World, number: usize, camp: Cell, pool: &M) -> Result<Self> {
        let budget = world.ai.child("squad");
        let first = number * SQUAD_SIZE;
        let serials = first..world.settings.actors.min(first + SQUAD_SIZE);
        let is_by_actor = world.settings.pools == Pools::Actor;
        let pool = match world.settings.pools {
            Pools::Group => pool.for_budget(&budget)?,
            _ => pool.clone(),
        };

        let mut actors = Vec::with_capacity(SQUAD_SIZE);
        for serial in serials {
            let is_hero = serial == first;
            let body =
                Body::new(&world.map, camp, is_hero, Rng::new(world.settings.seed, serial as u64));
            let budget = is_by_actor.then(|| budget.child(if is_hero { "hero" } else { "actor" }));
            let tasks =
                budget.as_ref().map_or_else(|| Ok(pool.clone()), |own| pool.for_budget(own))?;
            actors.push(Actor { body, task: None, tasks, budget });
        }
        Ok(Self {
            actors,
            spawned: Spawned::new(|name| world.config(&world.objects, name))?,
            budget,
        })
    }

    pub(crate) fn step(&mut self, rival: &mut Self, map: &Map, pathfinder: &mut Pathfinder) {
        for Actor { body, task, tasks, .. } in &mut self.actors {
            if std::mem::take(&mut body.was_hit) {
                // Dropping the root interrupts the whole tree, and frees every task in it.
                *task = None;
            }
            if body.health == 0 {
                self.spawned.drop_pickup(body.cell);
                body.respawn(map);
            }
            let mut turn = Turn {
                body,
                tasks,
                enemies: &rival.actors,
                spawned: &mut self.spawned,
                map,
                pathfinder,
            };
            if SOLDIER.run(task, &mut turn) == Status::Failure {
                body.stumble(map);
            }
        }
        self.spawned.step(map, &mut rival.actors);
    }

    /// Moves the limits with the camera, and returns their sum.
    pub(crate) fn share_out(&self, limit: usize, camera: Cell, pools: Pools) -> usize {
        let mut sum = 0usize;
        for Actor { body, budget, .. } in &self.actors {
            let is_in_view = body.cell.x.abs_diff(camera.x) <= VIEW.0
                && body.cell.y.abs_diff(camera.y) <= VIEW.1;
            let share =
                if body.is_hero || is_in_view { limit.saturating_mul(PROMINENCE) } else { limit };
            if let Some(budget) = budget {
                change_limit(budget, share);
            }
            sum = sum.saturating_add(share);
        }
        if pools == Pools::Group {
            change_limit(&self.budget, sum);
        }
        sum
    }

    pub(crate) fn survey(&self, [soldier, hero]: [Sprite; 2], survey: &mut Survey) {
        survey.sprites.extend(self.spawned.sprites());
        let sprite = |body: &Body| (body.cell, if body.is_hero { hero } else { soldier });
        survey.sprites.extend(self.actors.iter().map(|actor| sprite(&actor.body)));
    }

    pub(crate) fn digest(&self) -> u64 {
        hash(self.actors.iter().map(|actor| actor.body.digest()).chain([self.spawned.digest()]))
    }

    pub(crate) fn peak_bytes(&self) -> usize {
        self.spawned.peak_bytes()
    }
}

/// How many times the limit this many actors have together, with none in view.
pub(crate) fn least_shares(actors: usize) -> usize {
    actors + (PROMINENCE - 1) * actors.div_ceil(SQUAD_SIZE)
}

/// Reading a limit is cheaper than setting it, which takes a lock.
fn change_limit(budget: &Budget, limit: usize) {
    if budget.limit() != Some(limit) {
        budget.set_limit(Some(limit));
    }
}
