//! A small game on spawnpool's public API, written to be copied from.
//!
//! Squads fight on a grid. Each actor runs a behaviour tree whose tasks live in a pool, searches
//! for paths in an arena, and spawns projectiles, pickups and effects from object pools. A game depends on its settings alone: every kind of memory and
//! any number of threads give the same digest.
//!
//! Imports point one way: `game` uses `behaviour`, which uses `memory`, which uses `data`. The calls
//! to spawnpool are in `behaviour/task.rs`, `memory/pooled.rs` and `game/squad.rs`.
//!
//! It has no API of its own. Its items are for the `spawnpool` command, and may change in any release.
//!
//! ```
//! use spawnpool_sandbox::{Game, Map, Settings};
//!
//! let mut game = Game::new(Map::generate(7), &Settings::new(64, 7))?;
//! (0..100).for_each(|_| game.step());
//! let outcome = game.finish();
//! assert_eq!(outcome.stats.allocs, outcome.stats.frees);
//! # Ok::<(), spawnpool_sandbox::StartError>(())
//! ```

#![forbid(unsafe_code)]

mod behaviour;
mod data;
mod game;
mod memory;

#[doc(hidden)]
pub use {
    behaviour::search::{OutOfMemory, Pathfinder},
    data::files::{FileError, Route, read_map, read_scenario},
    data::map::{Cell, Map},
    data::settings::{Pools, Settings},
    data::survey::{ClassUse, Sprite, Survey},
    game::{Game, Outcome, StartError},
};

/// Runs the examples in the README and the manual as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/tutorial.md")]
#[doc = include_str!("../../../docs/budgets.md")]
#[doc = include_str!("../../../docs/global.md")]
#[doc = include_str!("../../../docs/recipes.md")]
#[doc = include_str!("../../../docs/objects.md")]
#[doc = include_str!("../../../docs/saves.md")]
#[doc = include_str!("../../../docs/find-a-leak.md")]
#[doc = include_str!("../../../docs/size-your-pools.md")]
struct Manual;
