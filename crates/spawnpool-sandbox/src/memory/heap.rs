//! The game's memory on `Box`, `Vec` and the global allocator.

use spawnpool::{Budget, ClassStats, Config, Result, Stats};

use super::traits::{List, Memory, Objects, Scratch};
use crate::data::body::ObjectId;
use crate::data::node::{Entry, Node};

#[derive(Clone, Copy)]
pub(crate) struct Heap;

impl Memory for Heap {
    type Objects<T> = Boxes<T>;

    fn new(_config: Config) -> Result<Self> {
        Ok(Self)
    }

    fn for_budget(&self, _budget: &Budget) -> Result<Self> {
        Ok(Self)
    }

    fn trim(&self) {}

    fn stats(&self) -> Stats {
        Stats::default()
    }

    fn class_stats(&self) -> impl Iterator<Item = ClassStats> {
        std::iter::empty()
    }

    fn run_stats(&self) -> impl Iterator<Item = ClassStats> {
        std::iter::empty()
    }
}

/// Each object in its own `Box`, which gives it a stable address as a pool does.
pub(crate) struct Boxes<T> {
    objects: Vec<(u64, Box<T>)>,
    spawned: u64,
}

impl<T> Objects<T> for Boxes<T> {
    fn new(_config: Config) -> Result<Self> {
        Ok(Self { objects: Vec::new(), spawned: 0 })
    }

    fn spawn(&mut self, object: T) {
        self.spawned += 1;
        self.objects.push((self.spawned, Box::new(object)));
    }

    fn despawn(&mut self, id: ObjectId) -> Option<T> {
        let at = self.objects.binary_search_by_key(&id.0, |&(id, _)| id).ok()?;
        Some(*self.objects.remove(at).1)
    }

    fn iter<'a>(&'a self) -> impl Iterator<Item = (ObjectId, &'a T)>
    where
        T: 'a,
    {
        self.objects.iter().map(|(id, object)| (ObjectId(*id), &**object))
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        self.objects.retain_mut(|(_, object)| keep(object));
    }

    fn stats(&self) -> Stats {
        Stats::default()
    }
}

impl Scratch for Heap {
    type Node = Box<Node>;
    type List = Vec<Entry<Box<Node>>>;

    fn node(&self, node: Node) -> Option<Box<Node>> {
        Some(Box::new(node))
    }

    fn list(&self) -> Self::List {
        Vec::with_capacity(32)
    }
}

impl<T> List<T> for Vec<T> {
    #[inline]
    fn push(&mut self, item: T) -> Option<()> {
        Vec::push(self, item);
        Some(())
    }

    #[inline]
    fn pop(&mut self) -> Option<T> {
        Vec::pop(self)
    }
}
