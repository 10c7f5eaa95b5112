//! What a soldier is, apart from what it is doing.

use crate::data::map::{Cell, Direction, Map};
use crate::data::rng::{Rng, hash};

pub(crate) const SQUAD_SIZE: usize = 16;
const FULL_HEALTH: u8 = 6;

/// Names an object until it despawns, and nothing after that.
#[derive(Clone, Copy)]
pub(crate) struct ObjectId(pub(crate) u64);

/// What tasks know and change about their actor.
pub(crate) struct Body {
    pub(crate) cell: Cell,
    pub(crate) camp: Cell,
    pub(crate) aim: Cell,
    pub(crate) health: u8,
    pub(crate) is_hero: bool,
    pub(crate) was_hit: bool,
    /// A position in the rival squad.
    pub(crate) target: Option<u8>,
    pub(crate) wanted_pickup: Option<(ObjectId, Cell)>,
    pub(crate) rng: Rng,
}

impl Body {
    pub(crate) fn new(map: &Map, camp: Cell, is_hero: bool, mut rng: Rng) -> Self {
        let cell = map.open_near(camp, 4, &mut rng);
        let health = FULL_HEALTH;
        Self {
            cell,
            camp,
            aim: cell,
            health,
            is_hero,
            was_hit: false,
            target: None,
            wanted_pickup: None,
            rng,
        }
    }

    pub(crate) fn respawn(&mut self, map: &Map) {
        *self = Self::new(map, self.camp, self.is_hero, self.rng.clone());
    }

    pub(crate) fn is_hurt(&self) -> bool {
        self.health <= FULL_HEALTH / 2
    }

    pub(crate) fn heal(&mut self) {
        self.health = FULL_HEALTH;
    }

    pub(crate) fn take_hit(&mut self) {
        self.health = self.health.saturating_sub(1);
        self.was_hit = true;
    }

    /// Stays put if the way is blocked.
    pub(crate) fn walk(&mut self, map: &Map, direction: Direction) {
        if map.has_exit(self.cell, direction) {
            self.cell = self.cell.step(direction);
        }
    }

    /// The simplest thing an actor can do. It needs no memory.
    pub(crate) fn stumble(&mut self, map: &Map) {
        let direction = Direction::random(&mut self.rng);
        self.walk(map, direction);
    }

    pub(crate) fn digest(&self) -> u64 {
        hash([self.cell.bits(), self.aim.bits(), self.health.into(), self.rng.state()])
    }
}
