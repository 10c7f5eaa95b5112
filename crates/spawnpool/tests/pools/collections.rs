//! allocator-api2's `Allocator`.

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::Allocator;
use allocator_api2::boxed::Box;
use allocator_api2::vec::Vec as VecIn;
use hashbrown::HashMap;
use spawnpool::{Arena, Budget, Config, Pool, SizeClasses, SyncPool};

use crate::support::{Rng, Watched};

/// Any sizes and alignments, zero and changing ones included.
fn exercise(allocator: impl Allocator, mut now_and_then: impl FnMut()) {
    let (mut rng, mut held) = (Rng(6), Vec::<(NonNull<u8>, Layout, u8)>::new());
    for step in 0..20_000 {
        let bits = rng.below(13);
        let new = Layout::from_size_align(
            rng.below(1 << bits),
            1 << rng.below(9).saturating_sub(rng.below(5)),
        )
        .unwrap();
        let old = (rng.below(300) < held.len()).then(|| held.swap_remove(rng.below(held.len())));
        // SAFETY: each block is used within its layout, and freed or resized once with it.
        unsafe {
            let bytes =
                |memory: NonNull<u8>, size| std::slice::from_raw_parts(memory.as_ptr(), size);
            let (block, kept, byte) = match old {
                None => (allocator.allocate_zeroed(new), new.size(), 0),
                Some((memory, old, byte)) if step % 3 == 0 => {
                    assert!(bytes(memory, old.size()).iter().all(|&found| found == byte));
                    allocator.deallocate(memory, old);
                    continue;
                }
                Some((memory, old, byte)) if new.size() >= old.size() => {
                    (allocator.grow(memory, old, new), old.size(), byte)
                }
                Some((memory, old, byte)) => (allocator.shrink(memory, old, new), new.size(), byte),
            };
            let memory = block.unwrap().cast::<u8>();
            assert!(
                memory.addr().get().is_multiple_of(new.align())
                    && bytes(memory, kept).iter().all(|&found| found == byte)
            );
            memory.write_bytes(step as u8, new.size());
            held.push((memory, new, step as u8));
        }
        if step % 1000 == 0 {
            now_and_then();
        }
    }
    // SAFETY: as above.
    held.into_iter()
        .for_each(|(memory, layout, _)| unsafe { allocator.deallocate(memory, layout) });
}

#[test]
fn each_allocator_keeps_the_contract_and_gives_everything_back() {
    let (source, budget) = (Watched::new(), Budget::new("collections"));
    for config in [Config::new().source(source), Config::new()].map(|config| config.budget(&budget))
    {
        let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, config).unwrap();
        // These are there before the pool has an index.
        let _boxes: Vec<_> = (0..1000u64).map(|value| pool.alloc(value)).collect();
        exercise(&pool, || pool.trim());
    }
    let config = || Config::new().source(source).budget(&budget);
    let (shared, arena) = (
        SyncPool::new(&SizeClasses::new(&[24, 64]), config().no_growth()).unwrap(),
        Arena::new(config()).unwrap(),
    );
    shared.reserve(Layout::new::<u64>(), 20).unwrap();
    exercise(&shared, || ());
    exercise(&arena, || ());
    drop((shared, arena));
    assert_eq!((source.bytes(), budget.stats().allocs), (0, budget.stats().frees));
}

#[test]
fn collections_live_under_the_budget_and_try_reserve_returns_the_refusal() {
    let budget = Budget::new("inventory");
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&budget)).unwrap();
    let (mut list, mut map) = (VecIn::new_in(&pool), HashMap::new_in(&pool));
    (0..100u64).for_each(|key| _ = (list.push(key), map.insert(key, Box::new_in(key, &pool))));
    assert!(budget.stats().live_bytes >= 100 * (8 + 8 + 16));

    budget.set_limit(Some(budget.stats().reserved_bytes));
    assert!(list.try_reserve(1000).is_err() && map.try_reserve(1000).is_err());
    assert_eq!((list[99], *map[&99], budget.stats().refused), (99, 99, 2));
    drop((list, map));
    assert_eq!(budget.stats().live_bytes, 0);
}

#[test]
fn an_arena_grows_its_last_allocation_in_place_and_a_pool_within_a_class() {
    let (arena, pool) = (
        Arena::new(Config::new()).unwrap(),
        Pool::new(&SizeClasses::new(&[8, 1024]), Config::new().no_growth().no_fallback()).unwrap(),
    );
    pool.reserve(Layout::new::<[u8; 1024]>(), 1).unwrap();
    arena.reserve(4096).unwrap();
    let (mut in_arena, mut in_pool) = (VecIn::new_in(&arena), VecIn::with_capacity_in(16, &pool));
    (0..1024).for_each(|_| _ = (in_arena.push(1u8), in_pool.push(1u8)));
    assert_eq!((arena.stats().allocs, arena.stats().live_bytes, pool.stats().allocs), (1, 1024, 1));

    in_pool.truncate(1);
    in_pool.shrink_to_fit();
    let neighbour = arena.alloc(2u8);
    in_arena.resize(2000, 1);
    assert_eq!((*neighbour, arena.stats().allocs), (2, 3));
}

/// Under a sanitizer, a copy of the new size would read past the block.
#[test]
fn realloc_of_a_blocks_last_chunk_reads_no_more_than_it_had() {
    fn grow(allocator: impl Allocator) {
        let mut last = VecIn::with_capacity_in(64, allocator);
        last.extend(0..64u8);
        last.reserve_exact(5000);
        assert!(last.iter().copied().eq(0..64));
    }
    let (classes, config) =
        (&SizeClasses::new(&[64]), || Config::new().source(Watched::new()).no_growth());
    let (pool, shared) =
        (Pool::new(classes, config()).unwrap(), SyncPool::new(classes, config()).unwrap());
    let (arena, one) = (Arena::new(config()).unwrap(), Layout::new::<[u8; 64]>());
    pool.reserve(one, 1).and(shared.reserve(one, 1)).and(arena.reserve(64)).unwrap();
    _ = (grow(&pool), grow(&shared), grow(&arena));
}

#[test]
fn a_list_grows_in_place_to_the_last_byte_of_an_arena() {
    let arena = Arena::new(Config::new().no_growth().no_fallback()).unwrap();
    arena.reserve(1024).unwrap();
    let mut list = VecIn::<u8, _>::with_capacity_in(600, &arena);
    assert!(list.try_reserve_exact(1024).is_ok() && list.try_reserve_exact(1025).is_err());
    list.resize(1024, 1);
}

#[test]
fn chunks_of_blocks_that_touch_go_back_to_their_own() {
    let pool =
        Pool::fixed_with(64, 1, Config::new().buffer(crate::support::buffer(64 * 40))).unwrap();
    for blocks in 2..=40 {
        pool.reserve(Layout::new::<[u8; 64]>(), blocks).unwrap();
        drop(Vec::from_iter((0..blocks).map(|_| Box::new_in([1u8; 64], &pool))));
    }
    pool.trim();
    assert_eq!(pool.stats().reserved_bytes, 64);
}

#[test]
fn a_fallback_value_is_told_from_any_number_of_blocks() {
    let pool = Pool::new(&SizeClasses::new(&[64]), Config::new()).unwrap();
    for blocks in 1..=20 {
        pool.reserve(Layout::new::<[u8; 64]>(), blocks).unwrap();
        drop(Box::new_in([1u8; 65], &pool));
    }
    assert_eq!((pool.stats().frees, pool.stats().reserved_bytes), (20, 20 * 64));
}

#[test]
fn a_list_in_the_fallback_grows_by_the_difference_alone() {
    let ai = spawnpool::Budget::new("ai");
    let (pool, actor) = (
        Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai)).unwrap(),
        ai.child("actor"),
    );
    for (pool, budget) in [(&pool.for_budget(&actor).unwrap(), &actor), (&pool, &ai)] {
        pool.trim();
        let before = budget.stats();
        budget.set_limit(Some(before.reserved_bytes + 100_000));
        let mut list = allocator_api2::vec::Vec::with_capacity_in(60_000, pool);
        list.resize(60_000, 7u8);
        list.try_reserve_exact(40_000).unwrap();
        assert!(list.try_reserve_exact(40_001).is_err() && list.iter().all(|&byte| byte == 7));
        let stats = budget.stats();
        assert_eq!((stats.live_bytes, stats.refused - before.refused), (100_000, 1));
        drop(list);
        assert_eq!((budget.stats().live_bytes, pool.stats().peak_bytes >= 100_000), (0, true));
    }
}
