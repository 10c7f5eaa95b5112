//! Some systems free a thread's thread-locals before they tell us that it ends.

use std::hint::black_box;

use spawnpool::{Budget, SyncPool};

use crate::HEAP;

pub(crate) fn leave_nothing_behind() {
    let (jobs, pool) = (Budget::new("jobs"), SyncPool::fixed(8, 100).unwrap());
    let job = || {
        (0..300).for_each(|number| drop(pool.alloc(number)));
        jobs.scope(|| drop(black_box(Vec::from_iter((1..2000).map(|size| vec![1u8; size / 2])))));
    };
    let wave = |threads| {
        (0..threads).for_each(|_| std::thread::scope(|scope| scope.spawn(job).join().unwrap()));
        HEAP.stats()
    };
    // There is no trim, which would also take what the threads had left in their caches.
    let (before, mapped, after) = (wave(10), mapped_bytes(), wave(500));
    assert!(after.reserved_bytes < before.reserved_bytes + (1 << 20), "{before:?} {after:?}");
    assert!(mapped_bytes() < mapped + (20 << 20), "the threads' states were not reused");
    assert_eq!((after.live_bytes, jobs.stats().live_bytes), (before.live_bytes, 0));
}

/// 0 where it cannot be read.
fn mapped_bytes() -> usize {
    let sizes = cfg!(target_os = "linux").then(|| std::fs::read_to_string("/proc/self/statm"));
    sizes.map_or(0, |sizes| {
        4096 * sizes.unwrap().split(' ').next().unwrap().parse::<usize>().unwrap()
    })
}
