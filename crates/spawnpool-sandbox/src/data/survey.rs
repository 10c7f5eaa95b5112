//! A look at the running game, for a HUD.

use spawnpool::ClassStats;

use crate::data::map::Cell;

/// Something to draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sprite {
    /// An actor of the first squad of a pair.
    Red,
    /// An actor of the second.
    Blue,
    /// The leader of the first squad.
    RedHero,
    /// The leader of the second.
    BlueHero,
    /// A shot in flight.
    Projectile,
    /// Health to collect.
    Pickup,
    /// A burst or a flash.
    Effect,
}

/// One class, summed over every pool of tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClassUse {
    /// Bytes in each chunk.
    pub chunk_size: usize,
    /// Chunks in use.
    pub live: usize,
    /// Chunks reserved.
    pub capacity: usize,
}

/// A look at the running game.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// The centre of the view.
    pub camera: Cell,
    /// Everything on the map. A later one is drawn over an earlier one.
    pub sprites: Vec<(Cell, Sprite)>,
    /// How full each class of tasks is, smallest first.
    pub classes: Vec<ClassUse>,
}

impl Survey {
    pub(crate) fn add_pool(&mut self, classes: impl Iterator<Item = ClassStats>) {
        self.add_classes(classes.map(|ClassStats { chunk_size, live, capacity, .. }| ClassUse {
            chunk_size,
            live,
            capacity,
        }));
    }

    pub(crate) fn absorb(&mut self, other: Survey) {
        self.sprites.extend(other.sprites);
        self.add_classes(other.classes.into_iter());
    }

    /// Every pool has the same classes.
    fn add_classes(&mut self, classes: impl Iterator<Item = ClassUse>) {
        for (at, class) in classes.enumerate() {
            match self.classes.get_mut(at) {
                Some(sum) => {
                    (sum.live, sum.capacity) =
                        (sum.live + class.live, sum.capacity + class.capacity)
                }
                None => self.classes.push(class),
            }
        }
    }
}
