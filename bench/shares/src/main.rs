//! Times the calls of a share beside `Box` on mimalloc, and prints a Markdown table.
//!
//! `shares [WORD]` runs only the rows whose title has that word.

use std::hint::black_box;
use std::time::Instant;

use measure::{Comparison, Limits, OURS, Rng, print_header, print_row};
use spawnpool::{Budget, Config, Pool, PoolBox, SizeClasses, SyncBox, SyncPool};

#[global_allocator]
static HEAP: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Value = [u64; 4];

const CALLS: usize = 400_000;
const ACTORS: usize = 2_000;
const MANY: usize = 100_000;

/// Where one actor's values are.
trait Memory: Sized {
    type Owner: std::ops::Deref<Target = Value>;

    fn for_all(ai: &Budget) -> Self;
    fn for_actor(&self, budget: &Budget) -> Self;
    fn alloc(&self, value: Value) -> Self::Owner;
}

struct Heap;

impl Memory for Heap {
    type Owner = Box<Value>;

    fn for_all(_ai: &Budget) -> Self {
        Self
    }

    fn for_actor(&self, _budget: &Budget) -> Self {
        Self
    }

    #[inline(always)]
    fn alloc(&self, value: Value) -> Box<Value> {
        Box::new(value)
    }
}

macro_rules! memory_for {
    ($Pool:ident, $Box:ident) => {
        impl Memory for $Pool {
            type Owner = $Box<Value>;

            fn for_all(ai: &Budget) -> Self {
                let config = Config::new().budget(ai);
                $Pool::new(&SizeClasses::POWERS_OF_TWO, config).expect("there is memory")
            }

            fn for_actor(&self, budget: &Budget) -> Self {
                self.for_budget(budget).expect("it is below the pool's")
            }

            #[inline(always)]
            fn alloc(&self, value: Value) -> $Box<Value> {
                $Pool::alloc(self, value)
            }
        }
    };
}

memory_for!(Pool, PoolBox);
memory_for!(SyncPool, SyncBox);

/// Actors with a limit each, and one more on their squad.
fn actors<M: Memory>(count: usize) -> Vec<M> {
    let ai = Budget::new("ai");
    let (pool, squad) = (M::for_all(&ai), ai.child("squad"));
    squad.set_limit(Some(64 << 20));
    let actor = |_| {
        let budget = squad.child("actor");
        budget.set_limit(Some(16 << 20));
        pool.for_actor(&budget)
    };
    (0..count).map(actor).collect()
}

/// Does the work once to warm up, and gives the nanoseconds for each of its `calls` the second time.
fn nanoseconds(calls: usize, mut work: impl FnMut()) -> f64 {
    work();
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e9 / calls as f64
}

fn pair<M: Memory>() -> f64 {
    let actor = &actors::<M>(1)[0];
    nanoseconds(CALLS, || {
        (0..CALLS as u64).for_each(|seed| drop(black_box(actor.alloc([seed; 4]))))
    })
}

fn burst<M: Memory>() -> f64 {
    let actor = &actors::<M>(1)[0];
    let burst = |seed| drop(black_box([(); 8].map(|()| actor.alloc([seed; 4]))));
    nanoseconds(CALLS, || (0..CALLS as u64 / 8).for_each(burst))
}

/// Each actor in turn replaces one of its four values.
fn by_turns<M: Memory>() -> f64 {
    let actors = actors::<M>(ACTORS);
    let mut held =
        Vec::from_iter(actors.iter().map(|actor| [0; 4].map(|seed| actor.alloc([seed; 4]))));
    nanoseconds(CALLS, || {
        for frame in 0..CALLS / ACTORS {
            for (actor, held) in actors.iter().zip(&mut held) {
                held[frame % 4] = actor.alloc([held[frame % 4][0] + 1; 4]);
            }
        }
    })
}

/// One share of 20 KB replaces a value at random.
fn churn<M: Memory>() -> f64 {
    let (squad, mut rng) = (&actors::<M>(1)[0], Rng::new(1));
    let mut held = Vec::from_iter((0..640).map(|seed| Some(squad.alloc([seed; 4]))));
    nanoseconds(CALLS, || {
        for _ in 0..CALLS {
            let slot = &mut held[rng.below(640)];
            let seed = slot.take().map_or(0, |value| value[0]);
            *slot = Some(squad.alloc([seed + 1; 4]));
        }
    })
}

fn fill_and_empty<M: Memory>() -> f64 {
    let (squad, mut held) = (&actors::<M>(1)[0], Vec::with_capacity(1000));
    nanoseconds(CALLS, || {
        for _ in 0..CALLS / 1000 {
            held.extend((0..1000).map(|seed| squad.alloc([seed; 4])));
            black_box(&mut held).clear();
        }
    })
}

fn short_lived<M: Memory>(make: impl Fn() -> M) -> f64 {
    let mut held = Vec::with_capacity(MANY);
    nanoseconds(4 * MANY, || {
        for _ in 0..4 {
            let memory = make();
            held.extend((0..MANY as u64).map(|seed| memory.alloc([seed; 4])));
            black_box(&mut held).clear();
        }
    })
}

fn new_pool<M: Memory>() -> f64 {
    short_lived(|| M::for_all(&Budget::new("level")))
}

fn new_share<M: Memory>() -> f64 {
    short_lived(|| actors::<M>(1).remove(0))
}

/// The heap's actor has a budget and a limit too.
fn life<M: Memory>() -> f64 {
    let ai = Budget::new("ai");
    let pool = M::for_all(&ai);
    nanoseconds(MANY, || {
        for seed in 0..MANY as u64 {
            let budget = ai.child("actor");
            budget.set_limit(Some(4096));
            let actor = pool.for_actor(&budget);
            drop(black_box([(); 4].map(|()| actor.alloc([seed; 4]))));
        }
    })
}

fn main() {
    macro_rules! rows {
        ($($title:literal: $work:ident),*) => {
            [$(($title, [$work::<Heap> as fn() -> f64, $work::<Pool>, $work::<SyncPool>])),*]
        };
    }
    let rows = rows! {
        "an allocation and its free": pair,
        "the same, eight at a time": burst,
        "2,000 actors by turns each replace a value": by_turns,
        "a share of 20 KB replaces one at random": churn,
        "a share takes 1,000 values and frees them": fill_and_empty,
        "a new pool takes 100,000 values and is dropped": new_pool,
        "the same in a share of it": new_share,
        "an actor's life: a budget, a limit, a share, four values, the end": life
    };
    let word = std::env::args().nth(1).unwrap_or_default();
    print_header("", &["mimalloc, ns", "`Pool`, ns", "Speed", "`SyncPool`, ns", "Speed"]);
    for (title, works) in rows.into_iter().filter(|(title, _)| title.contains(&word)) {
        let limits = Limits::seconds(4).with_least_rounds(10);
        let runs = Comparison::run((works.len(), 1), limits, |&time| time, |who, _| works[who]());
        let time = |who| format!("{:.1}", runs.median(who, 0, |&time| time));
        let speed = |who| runs.mean(who, |time| time.recip()).to_string();
        print_row(title, [time(OURS), time(1), speed(1), time(2), speed(2)]);
    }
}
