//! A*, with its nodes and lists in whatever memory it is given.

use spawnpool::{Budget, Stats};

use crate::data::map::{Cell, Direction, Directions, Map};
use crate::data::node::{Entry, Node};
use crate::memory::{List, Scratch, SearchMemory};

/// Whole-number costs whose ratio is the square root of 2 to nine digits.
const STRAIGHT: u64 = 47_321;
const DIAGONAL: u64 = 66_922;
/// The cost of any path on any map fits in this many bits.
const COST_BITS: u32 = 44;

/// Finds shortest paths. Once warm, a search never calls the heap.
pub struct Pathfinder {
    memory: SearchMemory,
    best: BestCosts,
    /// The last path found, from its goal back to its start.
    steps: Vec<Direction>,
}

impl Pathfinder {
    /// Its nodes and lists are in an arena that is charged to `budget`.
    pub fn new(budget: &Budget) -> spawnpool::Result<Self> {
        SearchMemory::arena(spawnpool::Config::new().budget(budget).name("search")).map(Self::on)
    }

    pub(crate) fn on(memory: SearchMemory) -> Self {
        Self { memory, best: BestCosts::default(), steps: Vec::new() }
    }

    /// The length of the shortest path. A straight step is 1, and a diagonal the square root of 2.
    ///
    /// It is `None` if there is no path, or if finding one takes more than `max_nodes` nodes. An
    /// error means that the arena was refused memory. Either way, all that the search took is freed.
    pub fn shortest_length(
        &mut self,
        map: &Map,
        start: Cell,
        goal: Cell,
        max_nodes: Option<usize>,
    ) -> Result<Option<f64>, OutOfMemory> {
        let refused = self.stats().refused;
        let length = self.find(map, start, goal, max_nodes.unwrap_or(usize::MAX)).map(|steps| {
            let diagonals = steps.iter().filter(|step| step.is_diagonal()).count();
            (steps.len() - diagonals) as f64 + diagonals as f64 * std::f64::consts::SQRT_2
        });
        if self.stats().refused == refused { Ok(length) } else { Err(OutOfMemory) }
    }

    /// The steps of the shortest path, last first.
    pub(crate) fn find(
        &mut self,
        map: &Map,
        start: Cell,
        goal: Cell,
        max_nodes: usize,
    ) -> Option<&[Direction]> {
        if !map.is_open(start) || !map.is_open(goal) {
            return None;
        }
        self.best.forget(map);
        self.steps.clear();
        let mut search = Search {
            map,
            goal,
            nodes_left: max_nodes,
            best: &mut self.best,
            steps: &mut self.steps,
        };
        let found = match &mut self.memory {
            SearchMemory::Arena(arena) => {
                let found = search.run(start, &*arena);
                arena.reset();
                found
            }
            SearchMemory::Leaky(pool) => search.run(start, &*pool),
            SearchMemory::Heap(heap) => search.run(start, *heap),
        };
        found.map(|()| &self.steps[..])
    }

    pub(crate) fn stats(&self) -> Stats {
        self.memory.stats()
    }
}

/// A search was refused the memory that it needed.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfMemory;

impl std::fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the search ran out of memory")
    }
}

impl std::error::Error for OutOfMemory {}

/// The lowest cost so far to each cell. A mark is the search's number above the inverted cost, so
/// a higher mark is a better one and a new search needs no clearing.
#[derive(Default)]
struct BestCosts {
    marks: Vec<u64>,
    search: u64,
}

impl BestCosts {
    fn forget(&mut self, map: &Map) {
        self.search += 1;
        if self.marks.len() != map.area() {
            self.marks = vec![0; map.area()];
        }
        if self.search == 1 << (u64::BITS - COST_BITS) {
            self.marks.fill(0);
            self.search = 1;
        }
    }

    fn mark(&self, cost: u64) -> u64 {
        self.search << COST_BITS | ((1 << COST_BITS) - 1 - cost)
    }
}

struct Search<'a> {
    map: &'a Map,
    goal: Cell,
    nodes_left: usize,
    best: &'a mut BestCosts,
    steps: &'a mut Vec<Direction>,
}

impl Search<'_> {
    fn run<S: Scratch>(&mut self, start: Cell, scratch: S) -> Option<()> {
        let mut open = scratch.list();
        let found = self.expand_to_goal(start, &scratch, &mut open);
        scratch.discard(open);
        found
    }

    fn expand_to_goal<S: Scratch>(
        &mut self,
        start: Cell,
        scratch: &S,
        open: &mut S::List,
    ) -> Option<()> {
        let mut closed = scratch.list();
        self.offer(Node { cost: 0, cell: start, parent: 0, step: Direction(0) }, scratch, open)?;
        loop {
            let entry = pop_lowest(open)?;
            let Node { cost, cell, .. } = *entry.node;
            if cell == self.goal {
                let mut node = &entry.node;
                while node.cost > 0 {
                    self.steps.push(node.step);
                    node = &closed[node.parent as usize].node;
                }
                return Some(());
            }
            // A cheaper way here may have turned up since this node was made.
            if self.best.mark(cost) == self.best.marks[self.map.index(cell)] {
                let parent = closed.len() as u32;
                closed.push(entry)?;
                let cost_by =
                    |step: Direction| cost + if step.is_diagonal() { DIAGONAL } else { STRAIGHT };
                for step in self.improving_steps(cell, cost_by) {
                    self.offer(
                        Node { cost: cost_by(step), cell: cell.step(step), parent, step },
                        scratch,
                        open,
                    )?;
                }
            }
        }
    }

    /// The steps that are the best way so far to where they lead. All eight are looked at, without
    /// a branch, since which of them qualify cannot be predicted.
    #[inline]
    fn improving_steps(&self, from: Cell, cost_by: impl Fn(Direction) -> u64) -> Directions {
        let (index, mut improving) = (self.map.index(from), 0);
        for step in (0..8).map(Direction) {
            let best = self.best.marks.get(self.map.neighbour(index, step)).unwrap_or(&u64::MAX);
            improving |= u8::from(self.best.mark(cost_by(step)) > *best) << step.0;
        }
        Directions(improving & self.map.exits(from).0)
    }

    #[inline]
    fn offer<S: Scratch>(&mut self, node: Node, scratch: &S, open: &mut S::List) -> Option<()> {
        self.best.marks[self.map.index(node.cell)] = self.best.mark(node.cost);
        self.nodes_left = self.nodes_left.checked_sub(1)?;
        let (dx, dy) = (node.cell.x.abs_diff(self.goal.x), node.cell.y.abs_diff(self.goal.y));
        let rest = u64::from(dx.min(dy)) * DIAGONAL + u64::from(dx.abs_diff(dy)) * STRAIGHT;
        let rank = (node.cost + rest) << (u64::BITS - COST_BITS) | rest >> 12;
        push_ranked(open, Entry { rank, node: scratch.node(node)? })
    }
}

/// `heap` is a binary heap with the lowest rank on top.
fn push_ranked<N>(heap: &mut impl List<Entry<N>>, entry: Entry<N>) -> Option<()> {
    let (mut at, rank) = (heap.len(), entry.rank);
    heap.push(entry)?;
    let heap = &mut heap[..];
    while at > 0 && rank < heap[(at - 1) / 2].rank {
        heap.swap(at, (at - 1) / 2);
        at = (at - 1) / 2;
    }
    Some(())
}

fn pop_lowest<N>(heap: &mut impl List<Entry<N>>) -> Option<Entry<N>> {
    let last = heap.pop()?;
    let (heap, mut at, rank) = (&mut heap[..], 0, last.rank);
    let Some(top) = heap.first_mut() else { return Some(last) };
    let lowest = std::mem::replace(top, last);
    while 2 * at + 1 < heap.len() {
        let (left, right) = (2 * at + 1, (2 * at + 2).min(heap.len() - 1));
        let child = left + usize::from(heap[right].rank < heap[left].rank);
        if rank <= heap[child].rank {
            break;
        }
        heap.swap(at, child);
        at = child;
    }
    Some(lowest)
}
