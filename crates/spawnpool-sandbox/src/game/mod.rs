//! The game loop and its budgets.
//!
//! ```text
//! game ─┬─ ai ── squad ── hero, actor     tasks; the limits are here
//!       ├─ objects                        projectiles, pickups and effects
//!       └─ paths                          search nodes
//! ```

mod crew;
mod error;
mod squad;
mod worker;
mod world;

use std::sync::Arc;

use spawnpool::{Budget, Stats};

use crate::data::map::{Cell, Map};
use crate::data::settings::{Pools, Settings};
use crate::data::survey::Survey;
use crew::Crew;
pub use error::StartError;
use worker::Order;
use world::World;

const FRAMES_BETWEEN_TRIMS: u64 = 32;
const FRAMES_FOR_A_CAMERA_STEP: u64 = 4;

/// A running game.
pub struct Game {
    crew: Crew,
    world: Arc<World>,
    budget: Budget,
    frames: u64,
}

/// What is left when a game has shut down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// A hash of every actor and object after the last frame.
    pub digest: u64,
    /// The game's budget, read after the shutdown. Its `peak_bytes` is the most that was reserved.
    pub stats: Stats,
    /// The sum of each pool's and arena's own peak of live bytes.
    pub peak_live_bytes: usize,
}

impl Game {
    /// Puts the actors on the map.
    pub fn new(map: Map, settings: &Settings) -> Result<Self, StartError> {
        let open_cells: Vec<Cell> = map.cells().filter(|&cell| map.is_open(cell)).collect();
        if open_cells.is_empty() {
            return Err(StartError::NoOpenCell);
        }
        let budget = Budget::new("game");
        let [ai, objects, paths] = ["ai", "objects", "paths"].map(|name| budget.child(name));
        let world =
            Arc::new(World { settings: settings.clone(), map, open_cells, ai, objects, paths });
        Ok(Self { crew: crew::muster(&world)?, world, budget, frames: 0 })
    }

    /// Plays one frame.
    pub fn step(&mut self) {
        if let Some(limit) = self.world.settings.limit {
            // A trim would give back what a plan has reserved.
            let trims = self.frames.is_multiple_of(FRAMES_BETWEEN_TRIMS)
                && !self.world.settings.plan.contains("tasks");
            let order = Order::ShareOut { limit, camera: self.camera(), trims };
            let limits = (self.crew)(order).limits;
            if self.world.settings.pools == Pools::All {
                self.world.ai.set_limit(Some(limits));
            }
        }
        (self.crew)(Order::Step);
        self.frames += 1;
    }

    /// It drifts across the map from the centre, and bounces off the edges.
    fn camera(&self) -> Cell {
        let bounce = |side: u16| {
            let side = u64::from(side);
            let along = (side / 2 + self.frames / FRAMES_FOR_A_CAMERA_STEP) % (2 * side);
            along.min(2 * side - 1 - along) as u16
        };
        Cell { x: bounce(self.map().width()), y: bounce(self.map().height()) }
    }

    /// The budget that all its memory is under.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// The frames played so far.
    pub fn frames(&self) -> u64 {
        self.frames
    }

    /// The map that it is played on.
    pub fn map(&self) -> &Map {
        &self.world.map
    }

    /// What there is to draw, and how full the pools are.
    pub fn survey(&mut self) -> Survey {
        let mut survey = (self.crew)(Order::Survey).survey;
        survey.camera = self.camera();
        survey
    }

    /// Shuts the game down, freeing everything that it has not leaked.
    pub fn finish(mut self) -> Outcome {
        let tally = (self.crew)(Order::Tally);
        drop(self.crew);
        Outcome {
            digest: tally.digest,
            stats: self.budget.stats(),
            peak_live_bytes: tally.peak_bytes,
        }
    }
}
