//! Pools from `for_budget`.

use std::alloc::Layout;
use std::thread;

use proptest::prelude::*;
use spawnpool::{Budget, Config, ErrorKind, Pool, SizeClasses, Stats, SyncPool};

use crate::support::{Rng, Watched, seeded};

const CLASSES: SizeClasses = SizeClasses::new(&[16, 48, 200]);

fn pool_of(budget: &Budget) -> Pool {
    Pool::new(&CLASSES, Config::new().budget(budget)).unwrap()
}

#[test]
fn a_limit_binds_to_the_chunk_and_touches_no_other_actor() {
    let ai = Budget::new("ai");
    let (pool, [scout, guard]) = (pool_of(&ai), ["scout", "guard"].map(|name| ai.child(name)));
    scout.set_limit(Some(100));
    let [scouts, guards] = [&scout, &guard].map(|actor| pool.for_budget(actor).unwrap());
    let mut held = Vec::from_iter(std::iter::from_fn(|| scouts.try_alloc(0u64).ok()));
    assert_eq!(held.len(), 6);
    let before = pool.stats();
    assert_eq!(
        scouts.try_alloc([0u8; 200]).unwrap_err().to_string(),
        r#"budget "ai/scout": 200 B more would pass the limit of 100 B, with 96 B reserved"#
    );
    assert_eq!(pool.stats(), before);
    let _others = Vec::from_iter((0..100).map(|n| guards.alloc(n)));
    held.pop();
    assert!(scouts.try_alloc(0u64).is_ok());
    let refused = [scouts.stats(), scout.stats(), ai.stats(), guards.stats(), guard.stats()];
    assert_eq!(refused.map(|stats| stats.refused), [2, 2, 2, 0, 0]);
}

#[test]
fn a_limit_between_an_actor_and_the_pool_binds_too() {
    let ai = Budget::new("ai");
    let (pool, squad) = (pool_of(&ai), ai.child("squad"));
    squad.set_limit(Some(48));
    let actors = [(); 4].map(|()| pool.for_budget(&squad.child("actor")).unwrap());
    let results = actors.each_ref().map(|actor| actor.try_alloc(0u8));
    assert_eq!(results.each_ref().map(Result::is_ok), [true, true, true, false]);
    assert!(results[3].as_ref().unwrap_err().to_string().starts_with(r#"budget "ai/squad": "#));
    assert_eq!(
        actors[3].reserve(Layout::new::<u8>(), 1).unwrap_err().kind(),
        ErrorKind::OverBudget
    );
}

#[test]
fn an_overflow_costs_an_actor_what_its_chunk_would() {
    let ai = Budget::new("ai");
    let pool = Pool::new(&CLASSES, Config::new().budget(&ai).no_growth()).unwrap();
    let actor = ai.child("actor");
    let value = pool.for_budget(&actor).unwrap().alloc([0u8; 20]);
    assert_eq!(
        (actor.stats().live_bytes, ai.stats().live_bytes, ai.stats().overflows),
        (48, 20, 1)
    );
    drop(value);
    assert_eq!(actor.stats().reserved_bytes, 0);
}

#[test]
fn a_value_that_fits_no_class_is_not_held_against_a_limit() {
    let (ai, config) = (Budget::new("ai"), Config::new());
    let (pool, actor) = (Pool::fixed_with(64, 4, config.budget(&ai)).unwrap(), ai.child("actor"));
    actor.set_limit(Some(100));
    let refusal = pool.for_budget(&actor).unwrap().try_alloc([0u8; 2000]).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::DoesNotFit);
}

#[test]
fn the_budget_must_be_the_pools_or_below_it() {
    let top = Budget::new("top");
    let (ai, audio) = (top.child("ai"), top.child("audio"));
    let (pool, squad) = (pool_of(&ai), ai.child("squad"));
    for outside in [&top, &audio] {
        assert_eq!(pool.for_budget(outside).unwrap_err().kind(), ErrorKind::BadConfig);
    }
    let squads = pool.for_budget(&squad).unwrap();
    assert_eq!(
        squads.for_budget(&ai).unwrap_err().to_string(),
        r#"budget "top/ai": it is neither the pool's budget nor below it"#
    );
    let _nested = squads.for_budget(&squad.child("actor")).unwrap().alloc(1u8);
    let _own = pool.for_budget(&ai).unwrap().alloc(1u8);
    assert_eq!([&squad, &ai, &top].map(|budget| budget.stats().live_bytes), [16, 32, 32]);
}

#[test]
fn values_outlive_the_share_its_budget_and_the_pool() {
    let (ai, source) = (Budget::new("ai"), Watched::new());
    let pool = Pool::new(&CLASSES, Config::new().budget(&ai).source(source)).unwrap();
    let share = pool.for_budget(&ai.child("actor")).unwrap();
    let (small, large, empty) =
        (share.alloc(7u64), share.alloc([1u8; 999]), share.clone().alloc(()));
    drop((pool, share));
    let copy = small.clone();
    drop((small, large));
    assert_eq!((*copy, ai.stats().live_bytes), (7, 16));
    drop((copy, empty));
    assert_eq!((source.bytes(), ai.stats().allocs, ai.stats().frees), (0, 4, 4));
}

#[test]
fn a_report_counts_each_value_once_in_each_line() {
    let ai = Budget::new("lender");
    let (pool, squad) = (pool_of(&ai), ai.child("lent squad"));
    let _held = [(); 3].map(|()| pool.for_budget(&squad.child("lent actor")).unwrap().alloc(0u8));
    let report = spawnpool::report();
    for name in ["lender", "lent squad", "lent actor"] {
        let stats = report.entries().iter().find(|entry| entry.name == name).unwrap().stats;
        let reserved = if name == "lender" { pool.stats().reserved_bytes } else { 48 };
        assert_eq!((stats.allocs, stats.live_bytes, stats.reserved_bytes), (3, 48, reserved));
    }
}

#[cfg(feature = "allocator-api2")]
#[test]
fn a_collection_in_a_share_is_charged_as_it_grows_and_shrinks() {
    let ai = Budget::new("ai");
    let (pool, actor) = (pool_of(&ai), ai.child("actor"));
    let share = pool.for_budget(&actor).unwrap();
    let mut list = allocator_api2::vec::Vec::new_in(&share);
    list.extend(0..1000u32);
    assert_eq!(actor.stats().live_bytes, 4000);
    list.truncate(10);
    list.shrink_to_fit();
    actor.set_limit(Some(48));
    list.truncate(1);
    list.shrink_to_fit();
    list.reserve_exact(5);
    assert_eq!((list[0], actor.stats().live_bytes, actor.stats().refused), (0, 48, 0));
    drop(list);
    assert_eq!((actor.stats().live_bytes, pool.stats().live_bytes), (0, 0));
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn actors_on_many_threads_never_pass_their_squads_limit() {
    let ai = Budget::new("ai");
    let pool = SyncPool::new(&CLASSES, Config::new().budget(&ai)).unwrap();
    let squad = ai.child("squad");
    squad.set_limit(Some(300 * 16));
    let (send, receive) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || receive.iter().count());
        for seed in 0..3 {
            let (pool, squad, send) = (&pool, &squad, send.clone());
            scope.spawn(move || {
                let mut rng = Rng(seed);
                for _ in 0..300 {
                    let actor = pool.for_budget(&squad.child("actor")).unwrap();
                    let values = (0..rng.below(400)).filter_map(|n| actor.try_alloc(n).ok());
                    send.send(Vec::from_iter(values)).unwrap();
                }
            });
        }
        drop(send);
    });
    let (below, above) = (squad.stats(), pool.stats());
    assert_eq!((below.peak_bytes, below.reserved_bytes, below.frees), (300 * 16, 0, below.allocs));
    assert_eq!((above.allocs, above.frees), (below.allocs, below.allocs));
}

fn note(stats: &mut Stats, bytes: usize, is_alloc: bool) {
    match is_alloc {
        true => (stats.allocs, stats.live_bytes) = (stats.allocs + 1, stats.live_bytes + bytes),
        false => (stats.frees, stats.live_bytes) = (stats.frees + 1, stats.live_bytes - bytes),
    }
    stats.peak_bytes = stats.peak_bytes.max(stats.live_bytes);
    stats.reserved_bytes = stats.live_bytes;
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn shares_match_their_model(
        limits in prop::array::uniform4(0..3000usize),
        steps in prop::collection::vec((0..3usize, 0..260usize, prop::bool::weighted(0.6)), 0..400),
    ) {
        const SQUAD: usize = 3;
        let ai = Budget::new("ai");
        let (pool, squad) = (pool_of(&ai), ai.child("squad"));
        let budgets = [squad.child("a"), squad.child("b"), squad.child("c"), squad];
        budgets.iter().zip(limits).for_each(|(budget, limit)| budget.set_limit(Some(limit)));
        let shares = [0, 1, 2].map(|actor| pool.for_budget(&budgets[actor]).unwrap());
        let (mut expected, mut held) = ([Stats::default(); 4], Vec::new());
        for (actor, len, is_alloc) in steps {
            if is_alloc {
                let bytes = CLASSES.sizes().find(|&size| size >= len && len > 0).unwrap_or(len);
                let fits = [actor, SQUAD].iter().all(|&at| expected[at].live_bytes + bytes <= limits[at]);
                let value = shares[actor].try_alloc_slice_with(len, |_| 0u8).ok();
                assert_eq!(value.is_some(), fits);
                held.extend(value.map(|value| (value, actor, bytes)));
                for at in [actor, SQUAD] {
                    if fits { note(&mut expected[at], bytes, true) } else { expected[at].refused += 1 }
                }
            } else if !held.is_empty() {
                let (_, actor, bytes) = held.swap_remove(len % held.len());
                [actor, SQUAD].into_iter().for_each(|at| note(&mut expected[at], bytes, false));
            }
            assert_eq!(shares.each_ref().map(Pool::stats), expected[..SQUAD]);
            let mut stats = budgets.each_ref().map(Budget::stats);
            // The peak of several shares lies between the true one and the sum of theirs.
            let (truth, sum) = (expected[SQUAD].peak_bytes, expected[..SQUAD].iter().map(|actor| actor.peak_bytes).sum());
            let peak = std::mem::replace(&mut stats[SQUAD].peak_bytes, truth);
            assert!((truth..=limits[SQUAD].min(sum)).contains(&peak));
            assert_eq!(stats, expected);
            let (mut whole, blocks) = (expected[SQUAD], pool.stats());
            assert!((truth..=truth + sum).contains(&blocks.peak_bytes));
            (whole.reserved_bytes, whole.peak_bytes) = (blocks.reserved_bytes, ai.stats().peak_bytes);
            assert_eq!(ai.stats(), whole);
            assert_eq!((blocks.allocs, blocks.frees, blocks.live_bytes), (whole.allocs, whole.frees, whole.live_bytes));
            let room = |at: usize| limits[at] - expected[at].live_bytes;
            assert_eq!(budgets[actor].remaining(), Some(room(actor).min(room(SQUAD))));
        }
    }
}
