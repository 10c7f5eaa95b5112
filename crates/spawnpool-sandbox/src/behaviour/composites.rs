//! Tasks that run other tasks. Each owns its running children.

use super::task::{Status, Task, TaskMemory, Turn};
use super::tree::{Behaviour, Condition};

/// A sequence or a selector.
pub(super) struct InOrder<M: TaskMemory> {
    pub(super) rest: &'static [Behaviour],
    pub(super) moves_on: Status,
    pub(super) child: Option<M::Task>,
}

impl<M: TaskMemory> Task<M> for InOrder<M> {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        while let [current, rest @ ..] = self.rest {
            let status = current.run(&mut self.child, turn);
            if status != self.moves_on {
                return status;
            }
            self.rest = rest;
        }
        self.moves_on
    }
}

pub(super) struct Parallel<M: TaskMemory> {
    pub(super) main: &'static Behaviour,
    pub(super) side: &'static Behaviour,
    pub(super) children: [Option<M::Task>; 2],
}

impl<M: TaskMemory> Task<M> for Parallel<M> {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        self.side.run(&mut self.children[1], turn);
        self.main.run(&mut self.children[0], turn)
    }
}

pub(super) struct While<M: TaskMemory> {
    pub(super) condition: Condition,
    pub(super) body: &'static Behaviour,
    pub(super) child: Option<M::Task>,
}

impl<M: TaskMemory> Task<M> for While<M> {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        if turn.holds(self.condition) {
            self.body.run(&mut self.child, turn)
        } else {
            Status::Failure
        }
    }
}

pub(super) struct Timeout<M: TaskMemory> {
    pub(super) frames: u16,
    pub(super) body: &'static Behaviour,
    pub(super) child: Option<M::Task>,
}

impl<M: TaskMemory> Task<M> for Timeout<M> {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        if self.frames == 0 {
            return Status::Success;
        }
        self.frames -= 1;
        self.body.run(&mut self.child, turn)
    }
}

pub(super) struct Repeat<M: TaskMemory> {
    pub(super) times: u16,
    pub(super) body: &'static Behaviour,
    pub(super) child: Option<M::Task>,
}

impl<M: TaskMemory> Task<M> for Repeat<M> {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        match self.body.run(&mut self.child, turn) {
            Status::Success if self.times > 1 => {
                self.times -= 1;
                Status::Running
            }
            status => status,
        }
    }
}
