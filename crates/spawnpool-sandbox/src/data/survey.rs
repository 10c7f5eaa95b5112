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

/// One class of chunks or one size of run, summed over every pool of tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClassUse {
    /// Whether these are the runs of shares, each of which holds several tasks.
    pub is_run: bool,
    /// Bytes in each chunk.
    pub chunk_size: usize,
    /// Chunks in use.
    pub live: usize,
    /// The chunks that it has, in use or not.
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
    /// How full each class of tasks that has memory is, and then each size of run. Smallest first.
    pub classes: Vec<ClassUse>,
}

impl Survey {
    pub(crate) fn add_pool(&mut self, classes: impl Iterator<Item = ClassStats>, is_run: bool) {
        let with_memory = classes.filter(|class| class.capacity > 0);
        self.add_classes(with_memory.map(|ClassStats { chunk_size, live, capacity, .. }| {
            ClassUse { is_run, chunk_size, live, capacity }
        }));
    }

    pub(crate) fn absorb(&mut self, other: Survey) {
        self.sprites.extend(other.sprites);
        self.add_classes(other.classes.into_iter());
    }

    fn add_classes(&mut self, classes: impl Iterator<Item = ClassUse>) {
        let key = |class: &ClassUse| (class.is_run, class.chunk_size);
        for class in classes {
            match self.classes.binary_search_by_key(&key(&class), key) {
                Ok(at) => {
                    self.classes[at].live += class.live;
                    self.classes[at].capacity += class.capacity;
                }
                Err(at) => self.classes.insert(at, class),
            }
        }
    }
}
