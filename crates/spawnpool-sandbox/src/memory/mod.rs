//! Where the game keeps its tasks, objects and search nodes.
//!
//! These traits exist so that one source can also run on the plain heap, for comparison. A real
//! game would name `Pool`, `ObjectPool` and `Arena` directly, as `pooled.rs` does.

mod heap;
mod leaky;
mod pooled;
mod search;
mod traits;

pub(crate) use heap::Heap;
pub(crate) use search::SearchMemory;
pub(crate) use traits::{List, Memory, Objects, Scratch};
