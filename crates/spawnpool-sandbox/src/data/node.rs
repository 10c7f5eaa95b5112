//! The records of a path search.

use crate::data::map::{Cell, Direction};

pub(crate) struct Node {
    pub(crate) cost: u64,
    pub(crate) cell: Cell,
    /// Its position in the closed list.
    pub(crate) parent: u32,
    /// The step that led here.
    pub(crate) step: Direction,
}

#[derive(Clone, Copy)]
pub(crate) struct Entry<N> {
    /// The estimated total cost, then the estimated rest.
    pub(crate) rank: u64,
    pub(crate) node: N,
}
