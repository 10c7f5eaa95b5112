//! How a game is set up.

use std::num::NonZeroUsize;

use spawnpool::Plan;

/// Who shares a pool of tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pools {
    /// Each actor has a share of its thread's pool, with its own budget.
    Actor,
    /// Each squad has such a share.
    Group,
    /// There is one for everybody.
    All,
    /// There are none: tasks, objects and search nodes are on the global allocator.
    Heap,
}

/// How a game is set up. Only `actors`, `seed` and `limit` (with `pools` and `plan`) change what happens in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// They form squads of 16, and squads fight in pairs.
    pub actors: usize,
    /// Decides every random choice.
    pub seed: u64,
    /// Who shares a pool of tasks.
    pub pools: Pools,
    /// Each owns its squads and their pools. One means the caller's own thread.
    pub threads: NonZeroUsize,
    /// The bytes of tasks that an actor may have; a hero or an actor in view has four times as
    /// much. A shared pool has the sum of its actors'. The heap has no limit.
    pub limit: Option<usize>,
    /// Plants a fault: searches take their nodes from a pool and lose some of them.
    pub leak: bool,
    /// Sizes the pools `tasks`, `projectiles`, `pickups` and `effects`, and the arena `search`.
    pub plan: Plan,
}

impl Settings {
    /// A pool for each squad, one thread, no limit, no leak and no plan.
    pub fn new(actors: usize, seed: u64) -> Self {
        Self {
            actors,
            seed,
            pools: Pools::Group,
            threads: NonZeroUsize::MIN,
            limit: None,
            leak: false,
            plan: Plan::default(),
        }
    }
}
