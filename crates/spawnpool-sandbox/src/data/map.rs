//! The grid that actors walk on.

use crate::data::rng::Rng;

/// A place on a map. (0, 0) is top left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    /// The column.
    pub x: u16,
    /// The row.
    pub y: u16,
}

impl Cell {
    /// The number of steps to `other` with nothing in the way.
    pub(crate) fn distance(self, other: Cell) -> u16 {
        self.x.abs_diff(other.x).max(self.y.abs_diff(other.y))
    }

    /// Wraps to a cell that is off every map.
    pub(crate) fn offset(self, dx: i32, dy: i32) -> Cell {
        let shift = |at: u16, by| u16::try_from(i32::from(at) + by).unwrap_or(u16::MAX);
        Cell { x: shift(self.x, dx), y: shift(self.y, dy) }
    }

    pub(crate) fn step(self, direction: Direction) -> Cell {
        let (dx, dy) = STEPS[usize::from(direction.0 % 8)];
        Cell { x: self.x.wrapping_add_signed(dx), y: self.y.wrapping_add_signed(dy) }
    }

    pub(crate) fn bits(self) -> u64 {
        u64::from(self.x) << 16 | u64::from(self.y)
    }
}

/// An index into `STEPS`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Direction(pub(crate) u8);

const STEPS: [(i16, i16); 8] =
    [(1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)];

impl Direction {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        Self(rng.below(8) as u8)
    }

    pub(crate) fn is_diagonal(self) -> bool {
        self.0 >= 4
    }
}

/// A set of directions, a bit for each.
pub(crate) struct Directions(pub(crate) u8);

impl Iterator for Directions {
    type Item = Direction;

    fn next(&mut self) -> Option<Direction> {
        let direction = (self.0 != 0).then(|| Direction(self.0.trailing_zeros() as u8))?;
        self.0 &= self.0 - 1;
        Some(direction)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Terrain {
    Land,
    /// Can be crossed and left, but not entered from land.
    Water,
    Wall,
}

/// A grid of land, water and walls.
#[derive(Debug, PartialEq, Eq)]
pub struct Map {
    width: u16,
    height: u16,
    terrain: Vec<Terrain>,
    /// For each cell, a bit for each direction in which it can be left.
    exits: Vec<u8>,
}

impl Map {
    pub(crate) fn new(width: u16, height: u16, terrain: Vec<Terrain>) -> Self {
        let mut map = Self { width, height, terrain, exits: Vec::new() };
        map.exits = map.cells().map(|cell| map.find_exits(cell)).collect();
        map
    }

    /// An open field with ruined walls.
    pub fn generate(seed: u64) -> Self {
        const WIDTH: u16 = 192;
        const HEIGHT: u16 = 120;
        const WALLS: usize = 400;
        let mut rng = Rng::new(seed, u64::MAX);
        let mut terrain = vec![Terrain::Land; usize::from(WIDTH) * usize::from(HEIGHT)];
        for _ in 0..WALLS {
            let mut cell =
                Cell { x: rng.below(WIDTH.into()) as u16, y: rng.below(HEIGHT.into()) as u16 };
            let direction = Direction(rng.below(2) as u8);
            for _ in 0..3 + rng.below(10) {
                if cell.x < WIDTH && cell.y < HEIGHT {
                    terrain[usize::from(cell.y) * usize::from(WIDTH) + usize::from(cell.x)] =
                        Terrain::Wall;
                }
                cell = cell.step(direction);
            }
        }
        Self::new(WIDTH, HEIGHT, terrain)
    }

    /// The number of columns.
    pub fn width(&self) -> u16 {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> u16 {
        self.height
    }

    /// Whether the cell is on the map and is not a wall.
    pub fn is_open(&self, cell: Cell) -> bool {
        self.terrain_at(cell) != Terrain::Wall
    }

    pub(crate) fn cells(&self) -> impl Iterator<Item = Cell> + use<> {
        let width = self.width;
        (0..self.height).flat_map(move |y| (0..width).map(move |x| Cell { x, y }))
    }

    pub(crate) fn area(&self) -> usize {
        self.terrain.len()
    }

    pub(crate) fn index(&self, cell: Cell) -> usize {
        usize::from(cell.y) * usize::from(self.width) + usize::from(cell.x)
    }

    /// The directions in which one can step from a cell of the map.
    pub(crate) fn exits(&self, cell: Cell) -> Directions {
        Directions(self.exits[self.index(cell)])
    }

    pub(crate) fn has_exit(&self, cell: Cell, direction: Direction) -> bool {
        self.exits(cell).0 >> direction.0 & 1 == 1
    }

    /// The index one step away. It means nothing unless that step is an exit.
    pub(crate) fn neighbour(&self, index: usize, direction: Direction) -> usize {
        let (dx, dy) = STEPS[usize::from(direction.0 % 8)];
        index.wrapping_add_signed(isize::from(dy) * self.width as isize + isize::from(dx))
    }

    /// An open cell within `reach` of `centre`, or `centre` if a few tries find none.
    pub(crate) fn open_near(&self, centre: Cell, reach: u32, rng: &mut Rng) -> Cell {
        let mut tries = (0..8).map(|_| centre.offset(rng.spread(reach), rng.spread(reach)));
        tries.find(|&cell| self.is_open(cell)).unwrap_or(centre)
    }

    fn terrain_at(&self, cell: Cell) -> Terrain {
        let is_on_map = cell.x < self.width && cell.y < self.height;
        if is_on_map { self.terrain[self.index(cell)] } else { Terrain::Wall }
    }

    fn find_exits(&self, from: Cell) -> u8 {
        let here = self.terrain_at(from);
        let can_enter = |cell| match self.terrain_at(cell) {
            Terrain::Land => here != Terrain::Wall,
            Terrain::Water => here == Terrain::Water,
            Terrain::Wall => false,
        };
        (0..8).fold(0, |bits, direction| {
            let to = from.step(Direction(direction));
            // A diagonal step cuts no corner.
            let corners = [to, Cell { x: to.x, ..from }, Cell { y: to.y, ..from }];
            bits | u8::from(corners.into_iter().all(can_enter)) << direction
        })
    }
}
