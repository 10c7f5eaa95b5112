//! Ticks task trees in a game that has run for long, and prints a Markdown table.
//!
//! The game's other objects are on the heap in every case, and have left holes all over it. Tasks on
//! that heap land in those holes. Tasks in a pool stay together.

use std::ops::DerefMut;
use std::time::Instant;

use measure::{Comparison, Limits, OURS, Rng, print_header, print_row};
use pools::{Glibc, Heap, HeapBox, Mimalloc, Ours};
use spawnpool::{Config, Pool, PoolBox, SizeClasses};

const ACTORS: [usize; 2] = [2_000, 20_000];
/// The game's other objects.
const OTHERS: usize = 2_000_000;
/// This many more have come and gone, and left holes.
const HOLES: usize = OTHERS / 2;
/// In each frame, one actor in this many makes a new plan, and as many other objects are replaced.
const REPLAN_ONE_IN: usize = 20;
/// Every plan is replaced about ten times.
const AGEING_FRAMES: usize = 200;
const TIMED_TICKS: usize = 100_000;

/// Where tasks live.
trait Memory: Sized {
    type Task: DerefMut<Target = Task<Self>>;

    fn task(&self, task: Task<Self>) -> Self::Task;
}

impl Memory for Pool {
    type Task = PoolBox<Task<Self>>;

    fn task(&self, task: Task<Self>) -> Self::Task {
        self.alloc(task)
    }
}

struct OnHeap<H>(H);

impl<H: Heap> Memory for OnHeap<H> {
    type Task = HeapBox<Task<Self>, H>;

    fn task(&self, task: Task<Self>) -> Self::Task {
        HeapBox::new(task)
    }
}

struct Task<M: Memory> {
    progress: [u64; 4],
    children: [Option<M::Task>; 2],
}

impl<M: Memory> Task<M> {
    fn plan(memory: &M, depth: usize, rng: &mut Rng) -> M::Task {
        let mut child =
            || (depth > 0 && rng.below(8) > 0).then(|| Self::plan(memory, depth - 1, rng));
        memory.task(Self { progress: [0; 4], children: [child(), child()] })
    }

    fn tick(&mut self) -> u64 {
        self.progress[0] += 1;
        self.progress[0] + self.children.iter_mut().flatten().map(|child| child.tick()).sum::<u64>()
    }
}

/// Any other object of the game. Only its size matters.
#[expect(dead_code, reason = "they are only held")]
enum Other<H: Heap> {
    Tiny(HeapBox<[u64; 3], H>),
    Small(HeapBox<[u64; 6], H>),
    Medium(HeapBox<[u64; 8], H>),
    Large(HeapBox<[u64; 20], H>),
}

impl<H: Heap> Other<H> {
    fn new(rng: &mut Rng) -> Self {
        match rng.below(4) {
            0 => Self::Tiny(HeapBox::new([1; _])),
            1 => Self::Small(HeapBox::new([1; _])),
            2 => Self::Medium(HeapBox::new([1; _])),
            _ => Self::Large(HeapBox::new([1; _])),
        }
    }
}

/// Nanoseconds for an actor's frame, and a checksum.
fn play<H: Heap, M: Memory>(memory: M, actors: usize) -> (f64, u64) {
    let rng = &mut Rng::new(1);
    let mut others = Vec::from_iter((0..OTHERS + HOLES).map(|_| Other::<H>::new(rng)));
    for _ in 0..HOLES {
        others.swap_remove(rng.below(others.len()));
    }
    let mut plans = Vec::from_iter((0..actors).map(|_| Task::plan(&memory, 3, rng)));
    let mut change = |plans: &mut [M::Task]| {
        for _ in 0..actors / REPLAN_ONE_IN {
            plans[rng.below(actors)] = Task::plan(&memory, 3, rng);
            let at = rng.below(others.len());
            others[at] = Other::new(rng);
        }
    };
    (0..AGEING_FRAMES).for_each(|_| change(&mut plans));
    let (start, mut checksum) = (Instant::now(), 0);
    for _ in 0..TIMED_TICKS / actors {
        change(&mut plans);
        checksum += plans.iter_mut().map(|plan| plan.tick()).sum::<u64>();
    }
    (start.elapsed().as_nanos() as f64 / TIMED_TICKS as f64, checksum)
}

fn compare<H: Heap>(name: &str) {
    let time = |run: &(f64, u64)| run.0;
    let comparison = Comparison::run(
        (2, ACTORS.len()),
        Limits::seconds(30).with_least_rounds(6),
        time,
        |who, case| match who {
            OURS => play::<H, _>(
                Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap(),
                ACTORS[case],
            ),
            _ => play::<H, _>(OnHeap(H::default()), ACTORS[case]),
        },
    );
    assert!((0..ACTORS.len()).all(|case| comparison.agree(case, |run| run.1)));
    print_row(name, (0..ACTORS.len()).map(|case| comparison.ratio(1, case, time)));
}

fn main() {
    let columns = ACTORS.map(|actors| format!("{actors} actors"));
    print_header(
        "Tasks on the heap, over tasks in a `Pool`",
        &columns.each_ref().map(String::as_str),
    );
    compare::<Ours>("`Global`");
    compare::<Mimalloc>("mimalloc");
    compare::<Glibc>("glibc");
}
