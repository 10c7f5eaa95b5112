//! The behaviour tree that every actor runs, and the task that each kind of node starts.

use super::movement::Goal;
use super::task::{Status, TaskMemory, Turn};
use super::{combat, composites, movement};
use Behaviour::*;

/// What every actor does: the first of these that works.
pub(crate) static SOLDIER: Behaviour = Selector(&[
    While(Condition::Hurt, &Sequence(&[SpotPickup, Timeout(30, &Travel(Goal::Pickup)), Collect])),
    Sequence(&[
        Scan,
        Selector(&[
            While(
                Condition::TargetInRange,
                &Parallel(&Repeat(2, &Sequence(&[Aim, Shoot])), &Dodge),
            ),
            Timeout(10, &Travel(Goal::Target)),
        ]),
    ]),
    Timeout(40, &Patrol),
    Sequence(&[Dodge, Wait(3)]),
]);

pub(crate) enum Behaviour {
    /// Each child in turn, until one fails.
    Sequence(&'static [Behaviour]),
    /// Each child in turn, until one succeeds.
    Selector(&'static [Behaviour]),
    /// The first, with the second running over and over beside it.
    Parallel(&'static Behaviour, &'static Behaviour),
    /// Fails, interrupting its child, as soon as the condition does not hold.
    While(Condition, &'static Behaviour),
    /// Succeeds, interrupting its child, after this many frames.
    Timeout(u16, &'static Behaviour),
    Repeat(u16, &'static Behaviour),
    Wait(u16),
    Scan,
    Aim,
    Shoot,
    Dodge,
    SpotPickup,
    Collect,
    Travel(Goal),
    Patrol,
}

#[derive(Clone, Copy)]
pub(crate) enum Condition {
    Hurt,
    TargetInRange,
}

impl Behaviour {
    /// Ticks the task in `slot`, which starts if there is none and is freed when it ends.
    ///
    /// A task that is refused its memory fails, so the selector above it tries something simpler.
    pub(crate) fn run<M: TaskMemory>(
        &'static self,
        slot: &mut Option<M::Task>,
        turn: &mut Turn<'_, M>,
    ) -> Status {
        if slot.is_none() {
            *slot = self.start(turn);
        }
        let status = slot.as_mut().map_or(Status::Failure, |task| task.tick(turn));
        if status != Status::Running {
            *slot = None;
        }
        status
    }

    fn start<M: TaskMemory>(&'static self, turn: &mut Turn<'_, M>) -> Option<M::Task> {
        let tasks = turn.tasks;
        match *self {
            Sequence(rest) => {
                tasks.spawn(composites::InOrder { rest, moves_on: Status::Success, child: None })
            }
            Selector(rest) => {
                tasks.spawn(composites::InOrder { rest, moves_on: Status::Failure, child: None })
            }
            Parallel(main, side) => {
                tasks.spawn(composites::Parallel { main, side, children: [None, None] })
            }
            While(condition, body) => {
                tasks.spawn(composites::While { condition, body, child: None })
            }
            Timeout(frames, body) => tasks.spawn(composites::Timeout { frames, body, child: None }),
            Repeat(times, body) => tasks.spawn(composites::Repeat { times, body, child: None }),
            Wait(frames) => tasks.spawn(movement::Wait { frames }),
            Scan => tasks.spawn(combat::Scan::default()),
            Aim => tasks.spawn(combat::Aim::default()),
            Shoot => tasks.spawn(combat::Shoot::new(turn.body)),
            Dodge => tasks.spawn(movement::Dodge::new(turn.body)),
            SpotPickup => tasks.spawn(combat::SpotPickup { reach: combat::SIGHT }),
            Collect => {
                tasks.spawn(combat::Collect { pickup: turn.body.wanted_pickup?.0, frames: 2 })
            }
            Travel(goal) => tasks.spawn(movement::Travel::new(goal.cell(turn)?)),
            Patrol => tasks.spawn(movement::Patrol::new(turn)),
        }
    }
}

impl<M: TaskMemory> Turn<'_, M> {
    pub(super) fn holds(&self, condition: Condition) -> bool {
        match condition {
            Condition::Hurt => self.body.is_hurt(),
            Condition::TargetInRange => self
                .target()
                .is_some_and(|target| target.cell.distance(self.body.cell) <= combat::RANGE),
        }
    }
}
