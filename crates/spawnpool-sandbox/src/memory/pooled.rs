//! The game's memory on spawnpool: tasks in a pool, objects in object pools, searches in an arena.

use std::ops::{Deref, DerefMut};

use spawnpool::{
    Arena, Budget, ClassStats, Config, Handle, ObjectPool, Pool, Result, SizeClasses, Stats,
    SyncPool,
};

use super::traits::{List, Memory, Objects, Scratch};
use crate::data::body::ObjectId;
use crate::data::node::{Entry, Node};

/// The sizes that the tasks have. Powers of two would take a quarter more memory.
const TASK_CLASSES: SizeClasses = SizeClasses::new(&[8, 24, 48, 64, 104, 136]);

macro_rules! memory_for {
    ($Pool:ident) => {
        impl Memory for $Pool {
            type Objects<T> = ObjectPool<T>;

            fn new(config: Config) -> Result<Self> {
                $Pool::new(&TASK_CLASSES, config)
            }

            fn for_budget(&self, budget: &Budget) -> Result<Self> {
                $Pool::for_budget(self, budget)
            }

            fn trim(&self) {
                $Pool::trim(self);
            }

            fn stats(&self) -> Stats {
                $Pool::stats(self)
            }

            fn class_stats(&self) -> impl Iterator<Item = ClassStats> {
                $Pool::class_stats(self)
            }

            fn run_stats(&self) -> impl Iterator<Item = ClassStats> {
                $Pool::run_stats(self)
            }
        }
    };
}

memory_for!(Pool);
memory_for!(SyncPool);

impl<T> Objects<T> for ObjectPool<T> {
    fn new(config: Config) -> Result<Self> {
        ObjectPool::new(config)
    }

    fn spawn(&mut self, object: T) {
        // The pool has counted the refusal, and the game goes on without the object.
        self.try_insert(object).ok();
    }

    fn despawn(&mut self, id: ObjectId) -> Option<T> {
        self.remove(Handle::from_bits(id.0))
    }

    fn iter<'a>(&'a self) -> impl Iterator<Item = (ObjectId, &'a T)>
    where
        T: 'a,
    {
        ObjectPool::iter(self).map(|(handle, object)| (ObjectId(handle.to_bits()), object))
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        ObjectPool::retain(self, |_, object| keep(object));
    }

    fn stats(&self) -> Stats {
        ObjectPool::stats(self)
    }
}

impl<'a> Scratch for &'a Arena {
    type Node = &'a Node;
    type List = ArenaList<'a, Entry<&'a Node>>;

    fn node(&self, node: Node) -> Option<&'a Node> {
        Some(self.try_alloc(node).ok()?)
    }

    fn list(&self) -> Self::List {
        ArenaList { arena: self, items: &mut [], len: 0 }
    }
}

/// A growing list in an arena. It moves to a slice twice as long when full; the reset frees both.
pub(crate) struct ArenaList<'a, T> {
    arena: &'a Arena,
    items: &'a mut [T],
    len: usize,
}

impl<T: Copy> ArenaList<'_, T> {
    #[cold]
    fn grow(&mut self, filler: T) -> Option<()> {
        let longer = self.arena.try_alloc_slice_with((2 * self.len).max(32), |_| filler).ok()?;
        longer[..self.len].copy_from_slice(self.items);
        self.items = longer;
        Some(())
    }
}

impl<T: Copy> List<T> for ArenaList<'_, T> {
    #[inline]
    fn push(&mut self, item: T) -> Option<()> {
        match self.items.get_mut(self.len) {
            Some(slot) => *slot = item,
            None => self.grow(item)?,
        }
        self.len += 1;
        Some(())
    }

    #[inline]
    fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        Some(self.items[self.len])
    }
}

impl<T> Deref for ArenaList<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items[..self.len]
    }
}

impl<T> DerefMut for ArenaList<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items[..self.len]
    }
}
