//! Pools, arenas and memory budgets for games and simulations.
//!
//! | You have | Use |
//! |---|---|
//! | ordinary `Box`, `Vec` and `String` code | [`Global`], as the global allocator |
//! | the same, to be charged to budgets | [`Tracked`] and [`Budget::scope`] |
//! | values of any type, freed one by one | [`Pool`], or [`SyncPool`] across threads |
//! | the same for each actor, kept together and limited | [`Pool::for_budget`] |
//! | many objects of one type that refer to each other | [`ObjectPool`] |
//! | values that all die together | [`Arena`], or [`SyncArena`] across threads |
//! | results that live for a few frames | [`RingArena`] |
//! | an actor or subsystem to limit and watch | [`Budget`] and [`report()`] |
//! | a process that is larger than it should be | [`resident()`], or [`record`] |
//!
//! ```
//! use spawnpool::{Budget, Config, Pool, SizeClasses};
//!
//! let ai = Budget::new("ai");
//! ai.set_limit(Some(64 * 1024));
//! let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai))?;
//! let route = pool.try_alloc([(3, 4), (5, 9)])?;
//! assert_eq!(ai.stats().live_bytes, 16);
//! drop(route);
//! assert_eq!(ai.stats().frees, 1);
//! # Ok::<(), spawnpool::Error>(())
//! ```
//!
//! # Words
//!
//! | Word | Meaning |
//! |---|---|
//! | chunk | the storage for one value |
//! | class | a chunk size; a value takes the smallest class that fits its size and alignment |
//! | block | what a pool or arena takes from its source at once |
//! | share | a pool from [`Pool::for_budget`], which draws on another's blocks |
//! | run | a piece of a block that holds one share's values alone |
//! | page, span, region | the 64 KiB that `Global` cuts into chunks, its medium blocks, and what it maps from the OS |
//! | fallback | the general heap, which serves what no class can |
//! | live, reserved | the bytes of values in use, and all the bytes that their owner holds, in use or spare |
//! | budget | a named account in a tree; each block and fallback value is charged to exactly one |
//! | credit | space under a budget's limits that a share may spend without asking |
//!
//! Without the default `std` feature the crate needs only `core` and `alloc`, and has no `Global`,
//! `Tracked` or recording.
//!
//! | Feature | Adds |
//! |---|---|
//! | `allocator-api` | the standard `Allocator` for `Pool`, `SyncPool`, `&Arena` and `&SyncArena`, from Rust 1.100 or on a nightly |
//! | `allocator-api2` | that crate's `Allocator`, version 0.2, for the same |
//! | `checks` | stops at double frees, overruns and their kin; `Budget::fail_allocation` |
//! | `plan` | `Plan::parse` |
//! | `rayon` | `par_iter` and `par_iter_mut` on an `ObjectPool` |
//! | `serde` | saving and loading an `ObjectPool`, a `Handle` and a `HandleMap`; saving a box |
//! | `sites` | call stacks in a recording, and `sites()` |

#![no_std]
#![cfg_attr(std_allocator_is_unstable, feature(allocator_api), allow(stable_features))]
#![deny(unsafe_code)]

extern crate alloc;
#[cfg(any(feature = "std", test))]
extern crate std;

mod arena;
mod backing;
mod budget;
mod checks;
mod classes;
mod error;
#[cfg(feature = "std")]
mod heap;
#[cfg(feature = "std")]
#[cfg_attr(
    not(feature = "sites"),
    allow(dead_code, unreachable_pub, reason = "few stacks are named")
)]
mod hidden;
mod object_pool;
mod path;
mod plan;
mod pool;
#[cfg(feature = "std")]
mod profile;
mod raw;
mod report;
mod stats;
mod sys;
#[cfg(feature = "std")]
mod tracked;

#[doc(hidden)]
#[path = "internal/mod.rs"]
pub mod __private;

pub use arena::{Arena, Kept, RingArena, SyncArena};
pub use backing::Config;
pub use budget::{Budget, Charge};
pub use classes::SizeClasses;
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "std")]
pub use heap::Global;
pub use object_pool::{
    DrainObjects, Handle, HandleMap, IntoMapEntries, IntoObjects, MapEntries, MapEntriesMut,
    MapEntry, ObjectPool, Objects, ObjectsMut, OccupiedMapEntry, VacantMapEntry,
};
#[cfg(feature = "rayon")]
pub use object_pool::{ParObjects, ParObjectsMut};
pub use plan::Plan;
pub use pool::{CallOnce, Pool, PoolBox, PoolRc, PoolWeak, SyncArc, SyncBox, SyncPool, SyncWeak};
#[cfg(feature = "std")]
pub use profile::{Resident, mark, mark_frame, record, resident, stop_recording};
#[cfg(feature = "sites")]
pub use profile::{Site, sample_sites, sites};
pub use report::{
    Change, Changes, Checkpoint, Overrun, Report, ReportEntry, Sibling, checkpoint, report,
};
pub use stats::{ClassStats, OwnerKind, Stats};
#[cfg(feature = "std")]
pub use {
    budget::{ScopeGuard, assert_no_alloc},
    tracked::Tracked,
};
