//! The kinds of memory that a search can run on.

use spawnpool::{Arena, Config, Pool, Result, Stats};

use super::heap::Heap;
use super::leaky;

pub(crate) enum SearchMemory {
    Arena(Arena),
    Leaky(Pool),
    Heap(Heap),
}

impl SearchMemory {
    pub(crate) fn arena(config: Config) -> Result<Self> {
        Arena::new(config).map(Self::Arena)
    }

    pub(crate) fn leaky(config: Config) -> Result<Self> {
        leaky::node_pool(config).map(Self::Leaky)
    }

    pub(crate) fn stats(&self) -> Stats {
        match self {
            Self::Arena(arena) => arena.stats(),
            Self::Leaky(pool) => pool.stats(),
            Self::Heap(_) => Stats::default(),
        }
    }
}
