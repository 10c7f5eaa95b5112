//! The squads of one thread. Rivals are always on the same thread, so workers share nothing but
//! the map, the budgets and perhaps a pool.

use std::ops::Range;
use std::sync::Arc;

use spawnpool::Result;

use super::squad::Squad;
use super::world::World;
use crate::behaviour::search::Pathfinder;
use crate::behaviour::task::TaskMemory;
use crate::data::map::Cell;
use crate::data::rng::Rng;
use crate::data::settings::Pools;
use crate::data::survey::{Sprite, Survey};
use crate::memory::{Heap, SearchMemory};

#[derive(Clone, Copy)]
pub(crate) enum Order {
    /// Sets the limits for this camera.
    ShareOut {
        limit: usize,
        camera: Cell,
        trims: bool,
    },
    Step,
    Survey,
    Tally,
}

/// What an order gives back. Each fills in its own part.
#[derive(Default)]
pub(crate) struct Reply {
    pub(crate) limits: usize,
    pub(crate) survey: Survey,
    pub(crate) digest: u64,
    pub(crate) peak_bytes: usize,
}

impl Reply {
    pub(crate) fn absorb(&mut self, other: Reply) {
        self.limits = self.limits.saturating_add(other.limits);
        self.survey.absorb(other.survey);
        self.digest = self.digest.wrapping_add(other.digest);
        self.peak_bytes += other.peak_bytes;
    }
}

pub(crate) struct Worker<M: TaskMemory> {
    world: Arc<World>,
    rivals: Vec<[Squad<M>; 2]>,
    /// The pool of tasks that this worker looks after. The first does that for a pool for all.
    pool: Option<M>,
    pathfinder: Pathfinder,
}

impl<M: TaskMemory> Worker<M> {
    /// Makes these pairs of squads.
    pub(crate) fn new(
        world: Arc<World>,
        pairs: Range<usize>,
        pool_for_all: Option<M>,
    ) -> Result<Self> {
        let looks_after_pool = pool_for_all.is_none() || pairs.start == 0;
        let pool = pool_for_all.map_or_else(|| world.tasks(None), Ok)?;
        let make_pair = |pair: usize| {
            let mut rng = Rng::new(!world.settings.seed, pair as u64);
            let red = world.open_cells[rng.below(world.open_cells.len() as u32) as usize];
            let blue = world.map.open_near(red, 18, &mut rng);
            let squad = |side, camp| Squad::new(&world, 2 * pair + side, camp, &pool);
            Ok([squad(0, red)?, squad(1, blue)?])
        };
        let rivals = pairs.map(make_pair).collect::<Result<_>>()?;
        let memory = match world.settings.pools {
            _ if world.settings.leak => SearchMemory::leaky(world.config(&world.paths, "nodes"))?,
            Pools::Heap => SearchMemory::Heap(Heap),
            _ => SearchMemory::arena(world.config(&world.paths, "search"))?,
        };
        Ok(Self {
            world,
            rivals,
            pool: looks_after_pool.then_some(pool),
            pathfinder: Pathfinder::on(memory),
        })
    }

    pub(crate) fn obey(&mut self, order: Order) -> Reply {
        let mut reply = Reply::default();
        match order {
            Order::Step => {
                for [red, blue] in &mut self.rivals {
                    red.step(blue, &self.world.map, &mut self.pathfinder);
                    blue.step(red, &self.world.map, &mut self.pathfinder);
                }
            }
            Order::ShareOut { limit, camera, trims } => {
                for squad in self.rivals.as_flattened() {
                    let limits = squad.share_out(limit, camera, self.world.settings.pools);
                    reply.limits = reply.limits.saturating_add(limits);
                }
                // Under a limit, this lets one class have the room that another no longer needs.
                self.pool.iter().filter(|_| trims).for_each(M::trim);
            }
            Order::Survey => {
                for [red, blue] in &self.rivals {
                    red.survey([Sprite::Red, Sprite::RedHero], &mut reply.survey);
                    blue.survey([Sprite::Blue, Sprite::BlueHero], &mut reply.survey);
                }
                if let Some(pool) = &self.pool {
                    reply.survey.add_pool(pool.class_stats(), false);
                    reply.survey.add_pool(pool.run_stats(), true);
                }
            }
            Order::Tally => {
                let squads = self.rivals.as_flattened();
                reply.digest = squads.iter().map(Squad::digest).fold(0, u64::wrapping_add);
                reply.peak_bytes = self.pathfinder.stats().peak_bytes
                    + self.pool.as_ref().map_or(0, |pool| pool.stats().peak_bytes)
                    + squads.iter().map(Squad::peak_bytes).sum::<usize>();
            }
        }
        reply
    }
}
