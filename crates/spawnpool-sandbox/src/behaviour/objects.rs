//! The short-lived things of one squad.

use spawnpool::{Config, Result};

use crate::data::body::Body;
use crate::data::map::{Cell, Map};
use crate::data::rng::hash;
use crate::data::survey::Sprite;
use crate::memory::{Memory, Objects};

pub(crate) struct Projectile {
    pub(crate) cell: Cell,
    /// Where it bursts.
    pub(crate) mark: Cell,
    /// A position in the rival squad.
    pub(crate) target: u8,
}

pub(crate) struct Pickup {
    pub(crate) cell: Cell,
    /// Settles which of two equally near pickups is chosen.
    pub(crate) serial: u64,
    frames_left: u16,
}

pub(crate) struct Effect {
    cell: Cell,
    frames_left: u8,
}

impl Effect {
    pub(crate) fn at(cell: Cell) -> Self {
        Self { cell, frames_left: 3 }
    }
}

pub(crate) struct Spawned<M: Memory> {
    pub(crate) projectiles: M::Objects<Projectile>,
    pub(crate) pickups: M::Objects<Pickup>,
    pub(crate) effects: M::Objects<Effect>,
    pickups_dropped: u64,
}

impl<M: Memory> Spawned<M> {
    pub(crate) fn new(config: impl Fn(&str) -> Config) -> Result<Self> {
        Ok(Self {
            projectiles: Objects::new(config("projectiles"))?,
            pickups: Objects::new(config("pickups"))?,
            effects: Objects::new(config("effects"))?,
            pickups_dropped: 0,
        })
    }

    pub(crate) fn drop_pickup(&mut self, cell: Cell) {
        self.pickups_dropped += 1;
        self.pickups.spawn(Pickup { cell, serial: self.pickups_dropped, frames_left: 60 });
    }

    pub(crate) fn step(&mut self, map: &Map, enemies: &mut [impl AsMut<Body>]) {
        self.effects.retain(|effect| {
            effect.frames_left -= 1;
            effect.frames_left > 0
        });
        self.pickups.retain(|pickup| {
            pickup.frames_left -= 1;
            pickup.frames_left > 0
        });
        self.projectiles.retain(|Projectile { cell, mark, target }| {
            let towards = |from: u16, to: u16| (i32::from(to) - i32::from(from)).clamp(-2, 2);
            *cell = cell.offset(towards(cell.x, mark.x), towards(cell.y, mark.y));
            if cell != mark {
                return map.is_open(*cell);
            }
            let target = enemies[usize::from(*target)].as_mut();
            if target.cell.distance(*mark) <= 1 {
                target.take_hit();
            }
            self.effects.spawn(Effect::at(*mark));
            false
        });
    }

    pub(crate) fn sprites(&self) -> impl Iterator<Item = (Cell, Sprite)> {
        let pickups = self.pickups.iter().map(|(_, pickup)| (pickup.cell, Sprite::Pickup));
        let effects = self.effects.iter().map(|(_, effect)| (effect.cell, Sprite::Effect));
        let projectiles =
            self.projectiles.iter().map(|(_, projectile)| (projectile.cell, Sprite::Projectile));
        pickups.chain(effects).chain(projectiles)
    }

    /// A sum, so that it does not depend on the order of the objects.
    pub(crate) fn digest(&self) -> u64 {
        let each = self.sprites().map(|(cell, sprite)| hash([cell.bits(), sprite as u64]));
        each.fold(self.pickups_dropped, u64::wrapping_add)
    }

    pub(crate) fn peak_bytes(&self) -> usize {
        [self.projectiles.stats(), self.pickups.stats(), self.effects.stats()]
            .iter()
            .map(|stats| stats.peak_bytes)
            .sum()
    }
}
