//! Marks frames in which 200 of any number of actors act, for `scripts/constant-time.sh` to count the
//! instructions. Before that, as many budgets and a thousandth as many threads have come and gone.

use std::hint::black_box;
use std::sync::Barrier;

use spawnpool::{Arena, Budget, Config, ObjectPool, Pool, mark_frame};

#[global_allocator]
static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();

fn main() {
    let count: usize = std::env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(1000);
    let ai = Budget::new("ai");
    let tasks = Pool::fixed_with(8, 1, Config::new().budget(&ai)).unwrap();
    let make = |number: usize| {
        let budget = ai.child(&format!("actor {number}"));
        let config = || Config::new().budget(&budget);
        let allocators = (Arena::new(config()).unwrap(), ObjectPool::new(config()).unwrap());
        (tasks.for_budget(&budget).unwrap(), allocators, budget.scope(|| Box::new(1)), budget)
    };
    let mut actors = Vec::from_iter((0..count).map(make));
    mark_frame();
    (count..2 * count).for_each(|number| drop(ai.child(&number.to_string()).scope(|| Box::new(1))));
    let all_there = Barrier::new(count / 1000);
    std::thread::scope(|scope| {
        for _ in 0..count / 1000 {
            scope.spawn(|| (ai.scope(|| black_box(Box::new(1))), all_there.wait()));
        }
    });

    for frame in 0..20 {
        for (share, (arena, objects), held, budget) in actors.iter_mut().step_by(count / 200) {
            drop((share.alloc(frame), arena.alloc(frame), objects.insert(frame)));
            drop(std::mem::replace(held, budget.scope(|| Box::new(frame))));
        }
        let mark = &mut || assert!(mark_frame().active().count() > 200);
        if frame < 10 { mark() } else { measured(mark) }
    }
}

#[inline(never)]
fn measured(work: &mut dyn FnMut()) {
    black_box(work)();
    black_box(());
}
