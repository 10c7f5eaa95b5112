//! What a thread's cache keeps, and when other threads empty it or see its counts.

use super::super::shard::SHARDS;
use super::*;
use crate::sys::os;

/// The chunks of this size that the first thread has cached.
fn cached(world: &World, size: usize) -> usize {
    world.caches[0].holdings().iter().filter(|&&(_, class)| class.bytes() == size).count()
}

#[test]
fn a_stack_starts_small_and_one_that_goes_one_way_stops_at_512_chunks_or_32_kib() {
    let longest = if os::HAS_VIRTUAL_MEMORY { 512 } else { 64 };
    for (size, first_batch, most) in [(16, 8, longest), (512, 1, 64), (8192, 1, 4)] {
        let mut world = World::new(1);
        world.alloc(0, size, 8);
        assert_eq!(cached(&world, size), first_batch - 1);
        (0..30 * most).for_each(|_| world.alloc(0, size, 8));
        let lengths =
            Vec::from_iter((0..30 * most).map(|_| (world.free(0, 1), cached(&world, size)).1));
        assert_eq!(lengths[lengths.len() - 2 * most..].iter().max(), Some(&most));
        world.end();
    }
}

#[test]
fn a_span_is_cached_only_if_it_comes_and_goes_often_among_the_other_calls() {
    for (calls_between, is_cached) in [(10, true), (5_000, false)] {
        let mut world = World::new(1);
        let other_calls =
            |world: &World| (0..calls_between).for_each(|_| world.come_and_go(16, false));
        for _ in 0..20 {
            other_calls(&world);
            world.alloc(0, 40 * 1024, 8);
            other_calls(&world);
            world.free(0, 1);
        }
        assert_eq!(cached(&world, 40 * 1024) > 0, is_cached);
        world.end();
    }
}

#[cfg(feature = "__unsized")]
#[test]
fn a_free_without_a_size_is_reused_after_the_ready_chunks_and_soon_needs_no_lock() {
    let mut world = World::new(1);
    let come_and_go = |world: &mut World| (world.place(0, 48), world.free_without_size(0)).0;
    (0..5_000).for_each(|_| _ = come_and_go(&mut world));
    // The periodic upkeep can take a lock in any one round, so one round in 20 without a lock is enough.
    assert!((0..20).any(|_| {
        let locks = world.heap.lock_acquisitions();
        let chunks = BTreeSet::from_iter((0..1_000).map(|_| come_and_go(&mut world)));
        world.heap.lock_acquisitions() == locks && (64..=256).contains(&chunks.len())
    }));
    world.check();
    world.end();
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
                false => world.slow_path(0).tick_at(now + sweep * WINDOW_MS),
            }
            assert!(sweep == 3 || is_growing || cached(&world, 32) > 0);
        }
        assert_eq!(cached(&world, 16), 0);
        world.end();
    }
}

/// Leaves chunks and spans in the first thread's cache, and nothing in use.
fn fill_cache(world: &mut World) {
    for size in [16, 500, 3_000, 20_000].repeat(4) {
        (0..50).for_each(|_| world.alloc(0, size, 8));
        world.free(0, 2);
    }
    world.free(0, usize::MAX);
    (0..5).for_each(|_| _ = (world.alloc(0, 20_000, 8), world.free(0, 1)));
    assert!([16, 512, 3_072, 20_480].iter().all(|&size| cached(world, size) > 0));
}

#[test]
fn a_trim_by_another_thread_empties_a_cache_at_once_or_at_its_next_allocation() {
    let mut world = World::new(1);
    fill_cache(&mut world);
    // This chunk comes from the thread's own stack, so that the free below finds space there and takes no slow path.
    world.alloc(0, 16, 8);
    world.slow_path(1).trim();
    if os::has_process_fence() {
        assert_eq!((world.caches[0].holdings().len(), world.reserved()), (0, PAGE_BYTES));
    }
    // The freed chunk is pushed above the slots that the trim has emptied.
    world.free(0, 1);
    world.check();
    world.alloc(0, 64, 8);
    assert_eq!([16, 512, 20_480].map(|size| cached(&world, size)), [0; 3]);
    world.check();
    world.end();
}

#[test]
fn the_cache_of_a_thread_that_sleeps_is_emptied_by_one_that_is_awake() {
    let mut world = World::new(1);
    fill_cache(&mut world);
    let now = world.caches[0].upkeep.last_tick.get();
    world.slow_path(1).tick_at(now + WINDOW_MS);
    assert!(cached(&world, 16) > 0);
    world.slow_path(1).tick_at(now + 2 * WINDOW_MS);
    assert_eq!(world.caches[0].holdings().is_empty(), os::has_process_fence());
    world.check();
    world.end();
}

#[test]
fn a_sleeper_is_found_within_a_few_frames_while_the_allowance_is_overdrawn() {
    let mut world = World::new(1);
    fill_cache(&mut world);
    let now = world.caches[0].upkeep.last_tick.get();
    world.slow_path(1).tick_at(now + 60);
    assert!(cached(&world, 16) > 0);
    assert!(world.heap.cache_allowance.try_borrow(100 << 20, true));
    world.slow_path(1).tick_at(now + 80);
    assert_eq!(world.caches[0].holdings().is_empty(), os::has_process_fence());
    world.end();
}

#[test]
fn sizes_that_come_and_go_at_random_soon_need_no_lock() {
    for (live, most) in [(2000, 2_000), (100, 31_000)] {
        let mut world = World::new(1);
        let replace = |world: &mut World| {
            let size = 1 + world.below(most);
            world.alloc(0, size, 8);
            world.free(0, world.blocks.len().saturating_sub(live));
        };
        (0..20_000).for_each(|_| replace(&mut world));
        let locks = world.heap.lock_acquisitions();
        (0..10_000).for_each(|_| replace(&mut world));
        assert!(world.heap.lock_acquisitions() - locks < 1_000, "up to {most} B");
        world.end();
    }
}

#[test]
fn the_stats_are_exact_for_threads_at_rest_and_the_peak_lags_by_a_bounded_amount() {
    let mut world = World::new(1);
    (0..400).for_each(|_| world.alloc(0, 1024, 8));
    world.free(1, 399);
    let stats = world.heap.stats();
    assert_eq!((stats.allocs, stats.frees, stats.live_bytes), (400, 399, 1024));
    assert!(stats.peak_bytes >= 304 * 1024);
    world.end();
}

#[test]
fn a_warm_cache_takes_no_lock() {
    let mut world = World::new(1);
    world.alloc(0, 16, 8);
    // The periodic upkeep can take a lock in any one round, so one round in 20 without a lock is enough.
    assert!((0..20).any(|_| {
        let locks = world.heap.lock_acquisitions();
        (0..500).for_each(|_| _ = (world.free(0, 1), world.alloc(0, 16, 8)));
        locks > 0 && world.heap.lock_acquisitions() == locks
    }));
    let locks = world.heap.lock_acquisitions();
    world.alloc(0, 100_000, 8);
    assert!(world.heap.lock_acquisitions() > locks);
    world.end();
}

#[test]
fn a_new_thread_gets_the_first_of_the_least_busy_shards() {
    let heap = new_heap();
    assert!((0..2 * SHARDS).map(|_| heap.join()).eq((0..SHARDS).chain(0..SHARDS)));
    [7, 3, 7].into_iter().for_each(|shard| heap.leave(shard));
    assert_eq!([(); 4].map(|()| heap.join()), [7, 3, 7, 0]);
    assert_eq!(heap.shards_from(5).count(), SHARDS);
    let world = World::new(1);
    world.caches[1].close(&world.heap);
    assert_eq!((world.slow_path(2).own_shard, world.heap.join()), (2, 1));
}
