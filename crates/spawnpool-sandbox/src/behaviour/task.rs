//! Tasks: how one is put in a pool as a trait object, and what it sees during its actor's turn.

use std::ops::DerefMut;

use spawnpool::{Budget, Pool, PoolBox, SyncBox, SyncPool, unsize};

use super::objects::Spawned;
use super::search::Pathfinder;
use crate::data::body::Body;
use crate::data::map::Map;
use crate::memory::{Heap, Memory};

/// Memory that can hold tasks.
pub(crate) trait TaskMemory: Memory {
    type Task: DerefMut<Target = dyn Task<Self>>;

    /// `None` if the task was refused. Each is inlined, so that the box stays in registers: one of three
    /// words that is returned through memory and then moved stalls the processor.
    fn spawn(&self, task: impl Task<Self> + 'static) -> Option<Self::Task>;
}

impl TaskMemory for Pool {
    type Task = PoolBox<dyn Task<Self>>;

    #[inline(always)]
    fn spawn(&self, task: impl Task<Self> + 'static) -> Option<Self::Task> {
        Some(unsize!(self.try_alloc(task).ok()?))
    }
}

impl TaskMemory for SyncPool {
    type Task = SyncBox<dyn Task<Self>>;

    #[inline(always)]
    fn spawn(&self, task: impl Task<Self> + 'static) -> Option<Self::Task> {
        Some(unsize!(self.try_alloc(task).ok()?))
    }
}

impl TaskMemory for Heap {
    type Task = Box<dyn Task<Self>>;

    #[inline(always)]
    fn spawn(&self, task: impl Task<Self> + 'static) -> Option<Self::Task> {
        Some(Box::new(task))
    }
}

/// One soldier.
pub(crate) struct Actor<M: TaskMemory> {
    pub(crate) body: Body,
    /// The root of its running behaviour tree.
    pub(crate) task: Option<M::Task>,
    /// Its own share of the pool, or a handle to its squad's share or to the whole.
    pub(crate) tasks: M,
    /// Only if it has a share of its own.
    pub(crate) budget: Option<Budget>,
}

impl<M: TaskMemory> AsMut<Body> for Actor<M> {
    fn as_mut(&mut self) -> &mut Body {
        &mut self.body
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Running,
    Success,
    Failure,
}

pub(crate) trait Task<M: TaskMemory> {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status;
}

/// What a task can see and do during its actor's turn.
pub(crate) struct Turn<'a, M: TaskMemory> {
    pub(crate) body: &'a mut Body,
    pub(crate) tasks: &'a M,
    pub(crate) enemies: &'a [Actor<M>],
    pub(crate) spawned: &'a mut Spawned<M>,
    pub(crate) map: &'a Map,
    pub(crate) pathfinder: &'a mut Pathfinder,
}

impl<M: TaskMemory> Turn<'_, M> {
    pub(super) fn target(&self) -> Option<&Body> {
        Some(&self.enemies.get(usize::from(self.body.target?))?.body)
    }
}
