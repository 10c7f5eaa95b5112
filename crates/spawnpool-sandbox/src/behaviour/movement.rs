//! Leaves that wait and walk.

use super::task::{Status, Task, TaskMemory, Turn};
use crate::data::body::Body;
use crate::data::map::{Cell, Direction};

/// A search that needs more is given up, and the actor does something else.
const MAX_NODES: usize = 400;

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    Target,
    Pickup,
}

impl Goal {
    pub(super) fn cell<M: TaskMemory>(self, turn: &Turn<'_, M>) -> Option<Cell> {
        match self {
            Self::Target => turn.target().map(|target| target.cell),
            Self::Pickup => turn.body.wanted_pickup.map(|(_, cell)| cell),
        }
    }
}

pub(super) struct Wait {
    pub(super) frames: u16,
}

impl<M: TaskMemory> Task<M> for Wait {
    fn tick(&mut self, _turn: &mut Turn<'_, M>) -> Status {
        self.frames = self.frames.saturating_sub(1);
        if self.frames == 0 { Status::Success } else { Status::Running }
    }
}

/// Steps aside, then stands for a frame.
pub(super) struct Dodge {
    direction: Option<Direction>,
}

impl Dodge {
    pub(super) fn new(body: &mut Body) -> Self {
        Self { direction: Some(Direction::random(&mut body.rng)) }
    }
}

impl<M: TaskMemory> Task<M> for Dodge {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        let Some(direction) = self.direction.take() else { return Status::Success };
        turn.body.walk(turn.map, direction);
        Status::Running
    }
}

/// Walks a shortest path. It remembers only the next steps, and searches again when they run out.
pub(super) struct Travel {
    goal: Cell,
    /// Last first.
    steps: [Direction; 96],
    steps_left: u8,
}

impl Travel {
    pub(super) fn new(goal: Cell) -> Self {
        Self { goal, steps: [Direction::default(); 96], steps_left: 0 }
    }
}

impl<M: TaskMemory> Task<M> for Travel {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        if turn.body.cell == self.goal {
            return Status::Success;
        }
        if self.steps_left == 0 {
            let Some(path) = turn.pathfinder.find(turn.map, turn.body.cell, self.goal, MAX_NODES)
            else {
                return Status::Failure;
            };
            let next = &path[path.len().saturating_sub(self.steps.len())..];
            self.steps[..next.len()].copy_from_slice(next);
            self.steps_left = next.len() as u8;
        }
        self.steps_left -= 1;
        turn.body.walk(turn.map, self.steps[usize::from(self.steps_left)]);
        Status::Running
    }
}

/// Visits a few places around the squad's camp.
pub(super) struct Patrol {
    waypoints: [Cell; 8],
    visited: u8,
    leg: Travel,
}

impl Patrol {
    pub(super) fn new<M: TaskMemory>(turn: &mut Turn<'_, M>) -> Self {
        let Body { camp, rng, .. } = turn.body;
        let waypoints = std::array::from_fn(|_| turn.map.open_near(*camp, 10, rng));
        Self { waypoints, visited: 0, leg: Travel::new(waypoints[0]) }
    }
}

impl<M: TaskMemory> Task<M> for Patrol {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        let status = self.leg.tick(turn);
        if status != Status::Success {
            return status;
        }
        self.visited += 1;
        let Some(&next) = self.waypoints.get(usize::from(self.visited)) else {
            return Status::Success;
        };
        self.leg = Travel::new(next);
        Status::Running
    }
}
