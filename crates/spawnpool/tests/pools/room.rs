//! A pool that is short of room gives up what it can before it refuses.

use std::alloc::Layout;

use spawnpool::{Budget, Config, Pool, SizeClasses};

use crate::support::{Watched, buffer};

const ROOM: usize = 256 << 10;

/// Pools with the same room: under a limit, in a buffer, and a share of the first.
fn pools() -> [Pool; 3] {
    let limited = || {
        let ai = Budget::new("ai");
        ai.set_limit(Some(ROOM));
        Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai)).unwrap()
    };
    let in_buffer =
        Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().buffer(buffer(ROOM))).unwrap();
    let shared = limited();
    [limited(), in_buffer, shared.for_budget(&shared.budget().child("squad")).unwrap()]
}

fn wave(pool: &Pool, len: usize) -> usize {
    Vec::from_iter(std::iter::from_fn(|| pool.try_alloc_slice_with(len, |_| 0u8).ok())).len()
}

#[test]
fn empty_blocks_make_way_for_another_class_or_the_fallback() {
    let used = pools();
    for len in [32, 64, 512, 2000, 8] {
        for (used, fresh) in used.iter().zip(pools()) {
            assert!(wave(used, len) >= wave(&fresh, len) * 9 / 10, "{len}");
        }
    }
}

#[test]
fn empty_blocks_make_way_for_a_reserve_which_then_stays() {
    let [pool, ..] = pools();
    wave(&pool, 32);
    pool.reserve(Layout::new::<[u8; 64]>(), ROOM / 2 / 64).unwrap();
    assert_eq!((wave(&pool, 32), wave(&pool, 32)), (ROOM / 2 / 32, ROOM / 2 / 32));
    pool.trim();
    assert_eq!(wave(&pool, 32), ROOM / 32);
}

#[test]
fn a_pool_that_stays_at_its_limit_does_not_call_its_source() {
    let (source, ai) = (Watched::new(), Budget::new("ai"));
    ai.set_limit(Some(ROOM));
    let pool =
        Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai).source(source)).unwrap();
    let mut held = Vec::from_iter(std::iter::from_fn(|| pool.try_alloc([0u8; 32]).ok()));
    let calls = source.calls();
    for at in (0..held.len() / 2).step_by(7) {
        held.swap_remove(at);
        assert!(pool.try_alloc([0u8; 64]).is_err());
        held.push(pool.alloc([0; 32]));
    }
    assert_eq!(source.calls(), calls);
}

#[cfg(feature = "allocator-api2")]
#[test]
fn a_list_shrinks_however_full_its_pool_is() {
    for pool in pools() {
        for (before, after) in [(100_000, 60_000), (100_000, 100), (500, 40), (200, 10), (9000, 0)]
        {
            let mut route = allocator_api2::vec::Vec::with_capacity_in(before, &pool);
            route.extend((0..after).map(|at| at as u8));
            let fill = |len| {
                Vec::from_iter(std::iter::from_fn(|| pool.try_alloc_slice_with(len, |_| 0u8).ok()))
            };
            let rest = (fill(2000), fill(8));
            let full = pool.stats();
            route.shrink_to_fit();
            assert!(route.iter().copied().eq((0..after).map(|at| at as u8)));
            let (now, gain) = (pool.stats(), if before > 512 { before - after - 28 } else { 0 });
            assert!(now.refused == full.refused && now.live_bytes + gain <= full.live_bytes);
            drop((route, rest));
            assert_eq!(pool.stats().live_bytes, 0);
        }
        let top = pool.budget().parent().unwrap_or(pool.budget());
        assert!(top.limit().is_none_or(|limit| top.stats().peak_bytes <= limit));
    }
}
