//! Pools, arenas and budgets, through the public API.

mod arena;
mod boxes;
mod budgets;
mod by_address;
#[cfg(feature = "allocator-api2")]
mod collections;
mod copies;
mod credit;
mod detached;
mod handle_maps;
mod hazards;
mod jobs;
mod messages;
mod models;
mod objects;
#[cfg(feature = "plan")]
mod plans;
mod pool;
mod report;
mod rings;
mod room;
#[cfg(not(feature = "checks"))]
mod runs;
#[cfg(feature = "serde")]
mod saves;
mod scopes;
mod shares;
mod sharing;
#[path = "../support/mod.rs"]
mod support;
mod sync_arena;
mod threads;
mod walks;
