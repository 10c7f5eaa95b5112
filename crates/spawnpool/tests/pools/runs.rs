//! Where a share puts its values.

use std::alloc::Layout;

use proptest::prelude::*;
use spawnpool::{Budget, Config, Pool, PoolBox, SizeClasses, SyncPool, unsize};

use crate::support::{Rng, Watched, seeded};

fn pool_of(ai: &Budget) -> Pool {
    Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(ai)).unwrap()
}

fn shares(pool: &Pool, count: usize) -> Vec<Pool> {
    Vec::from_iter((0..count).map(|_| pool.for_budget(&pool.budget().child("actor")).unwrap()))
}

fn address<T: ?Sized>(value: &PoolBox<T>) -> usize {
    std::ptr::from_ref::<T>(value).addr()
}

fn runs_in_use(pool: &Pool) -> Vec<(usize, usize)> {
    pool.run_stats()
        .map(|runs| (runs.chunk_size, runs.live))
        .filter(|&(_, live)| live > 0)
        .collect()
}

#[test]
fn an_actors_values_lie_together_and_actors_in_the_order_of_their_making() {
    let actors = shares(&pool_of(&Budget::new("ai")), 5000);
    let (mut order, mut held) = (Vec::from_iter(0..actors.len()), Vec::new());
    held.resize_with(actors.len(), Vec::new);
    for len in [64, 8, 100, 16] {
        Rng(len as u64).shuffle(&mut order);
        order.iter().for_each(|&at| held[at].push(actors[at].alloc_slice_with(len, |_| 0u8)));
    }
    for values in &held {
        assert!(
            values.iter().map(|value| address(value) - address(&values[0])).eq([0, 64, 72, 200])
        );
    }
    let is_next = |pair: &&[Vec<_>]| address(&pair[1][0]).wrapping_sub(address(&pair[0][0])) < 512;
    assert!(held.windows(2).filter(is_next).count() > 4900);
}

#[test]
fn a_dead_actors_run_goes_to_the_next_that_is_born() {
    let (pool, mut rng) = (pool_of(&Budget::new("ai")), Rng(1));
    let mut actors = Vec::from_iter(shares(&pool, 500).iter().map(|share| Some(share.alloc(0u64))));
    let reserved = pool.stats().reserved_bytes;
    for _ in 0..5000 {
        let actor = &mut actors[rng.below(500)];
        let before = address(&actor.take().unwrap());
        assert_eq!(address(actor.insert(shares(&pool, 1)[0].alloc(0))), before);
    }
    assert_eq!(pool.stats().reserved_bytes, reserved);
}

#[test]
fn a_squads_runs_hold_its_values_alone_and_go_back_as_they_empty() {
    let pool = pool_of(&Budget::new("ai"));
    let (squads, mut held) = (shares(&pool, 4), [(); 4].map(|()| Vec::new()));
    for _ in 0..640 {
        (0..4).for_each(|at| held[at].push(squads[at].alloc([0u8; 32])));
    }
    assert_eq!(runs_in_use(&pool), [(384, 4), (480, 4 * 42)]);
    for values in &held {
        let is_next = |pair: &&[_]| address(&pair[1]).wrapping_sub(address(&pair[0])) == 32;
        assert!(values.windows(2).filter(is_next).count() >= 639 - 42);
    }
    held.iter_mut().for_each(|values| Rng(2).shuffle(values));
    drop(held);
    assert_eq!(runs_in_use(&pool), [(384, 4)]);
    pool.trim();
    assert!(pool.run_stats().all(|runs| runs.chunk_size == 384));
    drop(squads);
    pool.trim();
    assert_eq!(pool.stats().reserved_bytes, 0);
}

#[test]
fn a_first_run_follows_what_the_pools_shares_have_needed() {
    for (bytes, room) in [(32, 64), (160, 192), (416, 448), (3200, 384)] {
        let pool = pool_of(&Budget::new("ai"));
        let born = |_| {
            let share = shares(&pool, 1).remove(0);
            Vec::from_iter((0..bytes / 32).map(|_| share.alloc([0u8; 32])))
        };
        let _actors = Vec::from_iter((0..1000).map(born));
        assert!(
            runs_in_use(&pool).iter().any(|&(size, live)| size == room && live > 980),
            "{bytes}"
        );
    }
}

#[test]
fn a_large_share_takes_about_the_memory_that_the_pool_would() {
    for len in [8, 32, 64, 128, 256, 512] {
        let reserved = |is_share: bool| {
            let source = Watched::new();
            let pool =
                Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().source(source)).unwrap();
            let pool = if is_share { shares(&pool, 1).remove(0) } else { pool };
            let make = || pool.alloc_slice_with(len, |_| 0u8);
            let (mut held, mut rng) =
                (Vec::from_iter((0..(4 << 20) / len).map(|_| make())), Rng(3));
            for _ in 0..10 {
                let count = held.len();
                (0..count / 20).for_each(|_| drop(held.swap_remove(rng.below(held.len()))));
                held.resize_with(count, make);
            }
            source.bytes()
        };
        assert!(reserved(true) <= reserved(false) * 6 / 5, "{len}");
    }
}

#[test]
fn holes_that_were_too_small_for_one_value_are_used_for_later_ones() {
    let pool = pool_of(&Budget::new("ai"));
    let share = shares(&pool, 1).remove(0);
    let mut kept = Vec::new();
    for _ in 0..200 {
        let mut wave = Vec::from_iter((0..3000).map(|_| share.alloc([0u8; 16])));
        kept.extend((0..100).map(|at| wave.swap_remove(at * 29)));
        drop(wave);
        drop(Vec::from_iter((0..100).map(|_| share.alloc([0u8; 256]))));
    }
    assert!(pool.stats().reserved_bytes < 2 * (kept.len() + 3000) * 16);
}

#[test]
fn a_fixed_pool_gives_every_chunk_to_its_shares() {
    let ai = Budget::new("ai");
    let pool = Pool::fixed_with(48, 1000, Config::new().budget(&ai)).unwrap();
    let (actors, mut rng) = (shares(&pool, 300), Rng(4));
    for busy in [300, 1, 7] {
        let held =
            Vec::from_iter(std::iter::from_fn(|| actors[rng.below(busy)].try_alloc(0u8).ok()));
        assert_eq!((held.len(), pool.stats().reserved_bytes), (1000, 48_000));
    }
}

#[test]
fn runs_leave_half_of_a_limit_to_values() {
    let ai = Budget::new("ai");
    ai.set_limit(Some(64 << 10));
    let actors = shares(&pool_of(&ai), 1000);
    let _held = Vec::from_iter(actors.iter().map(|actor| actor.alloc([0u8; 32])));
}

#[test]
fn what_is_reserved_for_a_share_fits_without_growing() {
    let (source, ai) = (Watched::new(), Budget::new("ai"));
    let pool =
        Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai).source(source)).unwrap();
    let share = shares(&pool, 1).remove(0);
    share.reserve(Layout::new::<[u8; 64]>(), 500).unwrap();
    let calls = source.calls();
    let _held = Vec::from_iter((0..500).map(|_| share.alloc([0u8; 64])));
    assert_eq!(source.calls(), calls);
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn threads_that_use_one_share_keep_their_values_apart() {
    let ai = Budget::new("ai");
    let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai)).unwrap();
    let share = pool.for_budget(&ai.child("squad")).unwrap();
    std::thread::scope(|scope| {
        for seed in 0..3u8 {
            let share = share.clone();
            scope.spawn(move || {
                let (mut rng, mut held) = (Rng(seed.into()), Vec::new());
                for _ in 0..30_000 {
                    if rng.below(200) >= held.len() {
                        held.push(share.alloc_slice_with(1 + rng.below(300), |_| seed));
                    } else {
                        assert!(
                            held.swap_remove(rng.below(held.len()))
                                .iter()
                                .all(|&byte| byte == seed)
                        );
                    }
                }
            });
        }
    });
    let stats = share.stats();
    assert_eq!(
        (stats.live_bytes, stats.frees, pool.stats().frees),
        (0, stats.allocs, stats.allocs)
    );
}

#[repr(align(16))]
#[derive(Clone, Copy)]
struct Wide([u8; 16]);

impl AsRef<[u8]> for Wide {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn values_of_any_size_and_alignment_never_overlap(
        steps in prop::collection::vec((0..2usize, 0..300usize, prop::bool::weighted(0.6)), 0..600),
    ) {
        let (source, ai) = (Watched::new(), Budget::new("ai"));
        let classes = SizeClasses::new(&[8, 24, 32, 40, 104, 248, 256]);
        let pool = Pool::new(&classes, Config::new().budget(&ai).source(source)).unwrap();
        let (actors, mut held) = (shares(&pool, 2), Vec::<(PoolBox<dyn AsRef<[u8]>>, u8)>::new());
        let mut slices = Vec::new();
        for (mark, (actor, len, is_alloc)) in steps.into_iter().enumerate() {
            let mark = mark as u8;
            match (is_alloc, len % 4) {
                (true, 0) => {
                    let wide = actors[actor].alloc(Wide([mark; 16]));
                    assert_eq!(address(&wide) % 16, 0);
                    held.push((unsize!(wide), mark));
                }
                (true, _) => slices.push((actors[actor].alloc_slice_with(len, |_| mark), mark)),
                (false, 0) if !held.is_empty() => drop(held.swap_remove(len % held.len())),
                (false, _) if !slices.is_empty() => drop(slices.swap_remove(len % slices.len())),
                _ => {}
            }
        }
        // The values are all that keeps the shares and the pool from here on.
        drop((actors, pool));
        assert!(held.into_iter().all(|(value, mark)| (*value).as_ref() == [mark; 16]));
        assert!(slices.into_iter().all(|(value, mark)| value.iter().all(|&byte| byte == mark)));
        assert_eq!((source.bytes(), ai.stats().live_bytes), (0, 0));
    }
}
