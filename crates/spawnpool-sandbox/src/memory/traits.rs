//! What the game asks of its memory.

use std::ops::{Deref, DerefMut};

use spawnpool::{Budget, ClassStats, Config, Result, Stats};

use crate::data::body::ObjectId;
use crate::data::node::{Entry, Node};

/// A pool of tasks, and with it the kind of memory that the whole game runs on.
pub(crate) trait Memory: Clone + 'static {
    type Objects<T>: Objects<T>;

    fn new(config: Config) -> Result<Self>;

    /// A pool for one actor, which draws on this one's blocks.
    fn for_budget(&self, budget: &Budget) -> Result<Self>;

    fn trim(&self);

    fn stats(&self) -> Stats;

    fn class_stats(&self) -> impl Iterator<Item = ClassStats>;

    fn run_stats(&self) -> impl Iterator<Item = ClassStats>;
}

/// Objects of one type. The game never depends on the order in which they come up.
pub(crate) trait Objects<T>: Sized {
    fn new(config: Config) -> Result<Self>;

    /// A refusal is a failed spawn, and nothing worse.
    fn spawn(&mut self, object: T);

    fn despawn(&mut self, id: ObjectId) -> Option<T>;

    fn iter<'a>(&'a self) -> impl Iterator<Item = (ObjectId, &'a T)>
    where
        T: 'a;

    fn retain(&mut self, keep: impl FnMut(&mut T) -> bool);

    fn stats(&self) -> Stats;
}

/// The memory of one search. `None` means that it has run out.
pub(crate) trait Scratch {
    type Node: Deref<Target = Node>;
    type List: List<Entry<Self::Node>>;

    fn node(&self, node: Node) -> Option<Self::Node>;

    fn list(&self) -> Self::List;

    /// Disposes of the nodes that were never expanded.
    fn discard(&self, open: Self::List) {
        drop(open);
    }
}

pub(crate) trait List<T>: DerefMut<Target = [T]> {
    fn push(&mut self, item: T) -> Option<()>;
    fn pop(&mut self) -> Option<T>;
}
