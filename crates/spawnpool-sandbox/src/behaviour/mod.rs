//! What actors and objects do in a frame.
//!
//! A behaviour tree is constant data. A task is the state of one of its nodes, and has memory only
//! while that node runs. Dropping a task interrupts everything below it.

mod combat;
mod composites;
mod movement;
pub(crate) mod objects;
pub(crate) mod search;
pub(crate) mod task;
pub(crate) mod tree;
