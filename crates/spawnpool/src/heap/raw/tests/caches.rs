//! What a thread keeps, and when the others learn of it.

use super::super::shard::SHARDS;
use super::*;

/// The chunks of this size that the first thread has cached.
fn cached(world: &World, size: usize) -> usize {
    world.caches[0].holdings().iter().filter(|&&(_, units)| units * CHUNK_UNIT == size).count()
}

#[test]
fn a_stack_starts_small_and_grows_to_127_chunks_or_32_kib() {
    for (size, first_batch, most) in [(16, 8, 127), (512, 4, 64), (8192, 1, 4)] {
        let mut world = World::new(1);
        world.alloc(0, size, 8);
        assert_eq!(cached(&world, size), first_batch - 1);
        (0..4 * most).for_each(|_| world.alloc(0, size, 8));
        let lengths =
            Vec::from_iter((0..4 * most).map(|_| (world.free(0, 1), cached(&world, size)).1));
        let later = &lengths[2 * most..];
        assert_eq!((later.iter().min(), later.iter().max()), (Some(&(most / 2 + 1)), Some(&most)));
        world.end();
    }
}

#[test]
fn a_stack_that_goes_unused_is_emptied_by_time_or_by_growth() {
    let now = crate::sys::os::milliseconds();
    for is_growing in [false, true] {
        let mut world = World::new(1);
        [16, 32].into_iter().for_each(|size| world.alloc(0, size, 8));
        for sweep in 1..=3 {
            world.alloc(0, 32, 8);
            match is_growing {
                true => (0..5).for_each(|_| world.alloc(0, 300_000, 8)),
                false => world.caches[0].tick_at(&world.heap, now + sweep * WINDOW_MS),
            }
            assert!(sweep == 3 || is_growing || cached(&world, 32) > 0);
        }
        assert_eq!(cached(&world, 16), 0);
        world.end();
    }
}

#[test]
fn a_trim_by_another_thread_empties_a_cache_at_its_next_tick() {
    let (mut world, now) = (World::new(1), crate::sys::os::milliseconds());
    world.caches[0].tick_at(&world.heap, now);
    world.alloc(0, 16, 8);
    world.caches[0].tick_at(&world.heap, now);
    world.heap.trim(&world.caches[1]);
    assert!(cached(&world, 16) > 0);
    world.caches[0].tick_at(&world.heap, now);
    assert_eq!(cached(&world, 16), 0);
    world.end();
}

#[test]
fn the_totals_lag_a_thread_by_a_bounded_amount_and_keep_the_peak() {
    let mut world = World::new(1);
    for count in 1..=400 {
        world.alloc(0, 1024, 8);
        assert!(count * 1024 - world.heap.stats().live_bytes <= 96 * 1024);
    }
    world.free(0, 400);
    assert!(
        world.heap.stats().live_bytes <= 96 * 1024 && world.heap.stats().peak_bytes >= 304 * 1024
    );
    (0..10_000).for_each(|_| _ = (world.alloc(0, 16, 8), world.free(0, 1)));
    assert!(world.heap.stats().frees > 7_000);
    world.end();
}

#[test]
fn a_warm_cache_takes_no_lock() {
    let mut world = World::new(1);
    world.alloc(0, 16, 8);
    let locks = world.heap.lock_acquisitions();
    (0..500).for_each(|_| _ = (world.free(0, 1), world.alloc(0, 16, 8)));
    assert!(locks > 0 && world.heap.lock_acquisitions() == locks);
    world.alloc(0, 60_000, 8);
    assert!(world.heap.lock_acquisitions() > locks);
    world.end();
}

#[test]
fn a_new_thread_gets_the_first_of_the_least_busy_shards() {
    let heap = Box::new(Heap::new());
    assert!((0..2 * SHARDS).map(|_| heap.join()).eq((0..SHARDS).chain(0..SHARDS)));
    [7, 3, 7].into_iter().for_each(|shard| heap.leave(shard));
    assert_eq!([(); 4].map(|()| heap.join()), [7, 3, 7, 0]);
    assert_eq!(heap.shards_from(5).count(), SHARDS);
    let world = World::new(1);
    world.caches[1].close(&world.heap);
    assert_eq!((world.caches[2].home(), world.heap.join()), (2, 1));
}
