//! Leaves that look, shoot and heal.

use super::objects::{Effect, Projectile};
use super::task::{Status, Task, TaskMemory, Turn};
use crate::data::body::{Body, ObjectId, SQUAD_SIZE};
use crate::data::map::Cell;
use crate::memory::Objects;

pub(super) const SIGHT: u16 = 20;
pub(super) const RANGE: u16 = 7;

/// Rates each enemy in sight, and makes the most inviting one the target.
#[derive(Default)]
pub(super) struct Scan {
    ratings: [u32; SQUAD_SIZE],
}

impl<M: TaskMemory> Task<M> for Scan {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        for (index, (rating, enemy)) in self.ratings.iter_mut().zip(turn.enemies).enumerate() {
            let nearness = SIGHT.saturating_sub(enemy.body.cell.distance(turn.body.cell));
            *rating = u32::from(nearness) << 8 | index as u32;
        }
        let best = self.ratings.into_iter().fold(0, u32::max);
        turn.body.target = (best >> 8 > 0).then_some(best as u8);
        if turn.body.target.is_some() { Status::Success } else { Status::Failure }
    }
}

/// Watches the target for a frame, to aim where it will be.
#[derive(Default)]
pub(super) struct Aim {
    last_seen: Option<Cell>,
}

impl<M: TaskMemory> Task<M> for Aim {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        let Some(now) = turn.target().map(|target| target.cell) else { return Status::Failure };
        let Some(before) = self.last_seen.replace(now) else { return Status::Running };
        let lead = |now: u16, before: u16| (i32::from(now) - i32::from(before)).signum();
        turn.body.aim = now.offset(lead(now.x, before.x), lead(now.y, before.y));
        Status::Success
    }
}

/// Fires a burst, a shot each frame.
pub(super) struct Shoot {
    marks: [Cell; 4],
    shots_left: u8,
}

impl Shoot {
    pub(super) fn new(body: &mut Body) -> Self {
        let shots_left = if body.is_hero { 4 } else { 1 };
        let miss = body.rng.spread(1);
        Self {
            marks: [(miss, 0), (0, miss), (0, 0), (miss, miss)].map(|(x, y)| body.aim.offset(x, y)),
            shots_left,
        }
    }
}

impl<M: TaskMemory> Task<M> for Shoot {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        let Some(target) = turn.body.target else { return Status::Failure };
        self.shots_left -= 1;
        let (cell, mark) = (turn.body.cell, self.marks[usize::from(self.shots_left)]);
        turn.spawned.projectiles.spawn(Projectile { cell, mark, target });
        if self.shots_left == 0 { Status::Success } else { Status::Running }
    }
}

/// Chooses the nearest pickup.
pub(super) struct SpotPickup {
    pub(super) reach: u16,
}

impl<M: TaskMemory> Task<M> for SpotPickup {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        let here = turn.body.cell;
        let nearest = turn
            .spawned
            .pickups
            .iter()
            .min_by_key(|(_, pickup)| (pickup.cell.distance(here), pickup.serial));
        turn.body.wanted_pickup = nearest
            .map(|(id, pickup)| (id, pickup.cell))
            .filter(|(_, cell)| cell.distance(here) <= self.reach);
        if turn.body.wanted_pickup.is_some() { Status::Success } else { Status::Failure }
    }
}

/// Takes a pickup, unless it has expired or somebody was quicker.
pub(super) struct Collect {
    pub(super) pickup: ObjectId,
    pub(super) frames: u16,
}

impl<M: TaskMemory> Task<M> for Collect {
    fn tick(&mut self, turn: &mut Turn<'_, M>) -> Status {
        self.frames -= 1;
        if self.frames > 0 {
            return Status::Running;
        }
        let Some(pickup) = turn.spawned.pickups.despawn(self.pickup) else {
            return Status::Failure;
        };
        turn.body.heal();
        turn.spawned.effects.spawn(Effect::at(pickup.cell));
        Status::Success
    }
}
