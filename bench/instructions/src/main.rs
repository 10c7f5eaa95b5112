//! Runs the fast path that is named 100,000 times, for `scripts/fast-paths.sh` to count its instructions.

#[cfg(windows)]
mod stepping;

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::ptr::NonNull;

use spawnpool::__private::ByAddress;
use spawnpool::{Arena, Budget, Config, Global, ObjectPool, Pool, SizeClasses, SyncPool, Tracked};

/// Windows counts each instruction by an exception, which is slow.
const CALLS: usize = if cfg!(windows) { 2000 } else { 100_000 };
/// Fewer than any stack of free chunks holds.
const BATCH: usize = 8;

type Value = [u64; 4];
const VALUE: Value = [1; 4];
const LAYOUT: Layout = Layout::new::<Value>();

#[inline(never)]
fn measured(batch: &mut dyn FnMut()) {
    (0..CALLS / BATCH).for_each(|_| black_box(&mut *batch)());
}

fn run(mut batch: impl FnMut()) {
    (0..1000).for_each(|_| batch());
    #[cfg(windows)]
    println!("{:.1}", stepping::count(|| measured(&mut batch)) as f64 / CALLS as f64);
    #[cfg(not(windows))]
    measured(&mut batch);
}

#[inline(always)]
fn batch<T>(mut make: impl FnMut() -> T) -> [T; BATCH] {
    black_box([make(), make(), make(), make(), make(), make(), make(), make()])
}

fn heap(heap: impl GlobalAlloc, grows: bool) {
    let last = if grows { Layout::new::<[Value; 2]>() } else { LAYOUT };
    // SAFETY: each block is freed once, with the layout that it has by then.
    run(|| unsafe {
        let grow = |block| if grows { heap.realloc(block, LAYOUT, last.size()) } else { block };
        let blocks = batch(|| NonNull::new(heap.alloc(LAYOUT)).expect("there is memory").as_ptr());
        blocks.into_iter().for_each(|block| heap.dealloc(black_box(grow(block)), last));
    });
}

/// Each block of a batch is for the next of three budgets, which includes entering its scope.
fn by_turns() {
    let (heap, budgets) = (Tracked::new(), ["ai", "audio", "physics"].map(Budget::new));
    let mut turns = budgets.iter().cycle();
    // SAFETY: each block is freed once, with its layout.
    run(|| unsafe {
        let blocks = batch(|| turns.next().expect("they go round").scope(|| heap.alloc(LAYOUT)));
        blocks.into_iter().for_each(|block| heap.dealloc(black_box(block), LAYOUT));
    });
}

fn main() -> spawnpool::Result<()> {
    let (classes, name) = (&SizeClasses::POWERS_OF_TWO, std::env::args().nth(1));
    let (fixed, growing) = (Pool::fixed(32, 1000)?, Pool::new(classes, Config::new())?);
    let (shared, mut objects) = (SyncPool::fixed(32, 1000)?, ObjectPool::fixed(1000)?);
    let ai = Budget::new("ai");
    let share = Pool::new(classes, Config::new().budget(&ai))?.for_budget(&ai.child("actor"))?;
    let mut arena = Arena::new(Config::new())?;
    match name.unwrap_or_default().as_str() {
        "global" => heap(Global::new(), false),
        "global-realloc" => heap(Global::new(), true),
        "tracked" => Budget::new("actor").scope(|| heap(Tracked::new(), false)),
        "tracked-by-turns" => by_turns(),
        "pool" => run(|| drop(batch(|| fixed.alloc(VALUE)))),
        "pool-of-classes" => run(|| drop(batch(|| growing.alloc(VALUE)))),
        "pool-for-budget" => run(|| drop(batch(|| share.alloc(VALUE)))),
        "arena-scope" => {
            run(|| _ = batch(|| arena.scope(|scratch| black_box(scratch.alloc(VALUE))[0])))
        }
        "sync-pool" => run(|| drop(batch(|| shared.alloc(VALUE)))),
        "object-pool" => run(|| {
            for handle in batch(|| objects.insert(VALUE)) {
                black_box(objects.remove(handle));
            }
        }),
        "arena" => run(|| {
            batch(|| arena.alloc(VALUE));
            arena.reset();
        }),
        "by-address" => run(|| {
            for chunk in batch(|| {
                fixed
                    .alloc_chunk(LAYOUT)
                    .unwrap_or_else(|| fixed.alloc_any(LAYOUT).expect("there is room").0)
            }) {
                // SAFETY: it has just been taken from this pool.
                assert!(unsafe { fixed.free_chunk(chunk) || fixed.free_chunk_slowly(chunk) });
            }
        }),
        other => panic!("no fast path is named {other:?}"),
    }
    Ok(())
}
