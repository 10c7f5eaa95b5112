//! A share spends a credit, and nobody can tell but by its speed.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use spawnpool::{Arena, Budget, Config, ErrorKind, Pool, PoolBox, SizeClasses, SyncBox, SyncPool};

type Task = [u8; 32];

fn pool_of(ai: &Budget) -> Pool {
    Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(ai)).unwrap()
}

fn fill(share: &Pool) -> Vec<PoolBox<Task>> {
    Vec::from_iter(std::iter::from_fn(|| share.try_alloc([0; 32]).ok()))
}

/// A squad with a limit of 100 tasks, whose ten actors have each had a share filled and emptied.
fn squad_with_credit() -> (Budget, [Pool; 10]) {
    let ai = Budget::new("ai");
    let (pool, squad) = (pool_of(&ai), ai.child("squad"));
    let actors = [(); 10].map(|()| pool.for_budget(&squad.child("actor")).unwrap());
    squad.set_limit(Some(3200));
    actors.iter().for_each(|actor| assert_eq!(fill(actor).len(), 100));
    squad.set_limit(None);
    (0..200).for_each(|_| actors.iter().for_each(|actor| drop(actor.alloc([0u8; 32]))));
    squad.set_limit(Some(1 << 20));
    (squad, actors)
}

#[test]
fn credit_is_recalled_before_any_kind_of_request_is_refused() {
    const ALL: usize = 1 << 20;
    let requests: [fn(&Budget) -> bool; 3] = [
        |squad| squad.try_charge(ALL).is_ok(),
        |squad| Pool::fixed_with(1024, ALL / 1024, Config::new().budget(squad)).is_ok(),
        |squad| Arena::new(Config::new().budget(squad)).unwrap().reserve(ALL - 64).is_ok(),
    ];
    for request in requests {
        let (squad, _actors) = squad_with_credit();
        assert_eq!((squad.stats().reserved_bytes, squad.remaining()), (0, Some(ALL)));
        assert!(request(&squad));
    }
}

#[test]
fn a_lowered_limit_or_a_charge_by_hand_binds_at_once() {
    let (squad, actors) = squad_with_credit();
    squad.set_limit(Some(96));
    assert!(!squad.is_over_limit());
    let mut held = fill(&actors[0]);
    assert_eq!((held.len(), fill(&actors[1]).len()), (3, 0));

    squad.set_limit(Some(32));
    held.pop();
    assert!(squad.is_over_limit() && fill(&actors[0]).is_empty());

    let (squad, actors) = squad_with_credit();
    let _all = squad.charge(1 << 20);
    assert!(!squad.is_over_limit() && actors.iter().all(|actor| fill(actor).is_empty()));
}

#[test]
fn a_peak_is_exact_for_one_share_and_for_shares_that_only_grew() {
    let ai = Budget::new("ai");
    let (pool, squad) = (pool_of(&ai), ai.child("squad"));
    let actors = [(); 3].map(|()| pool.for_budget(&squad.child("actor")).unwrap());
    drop(actors.each_ref().map(|actor| [(); 2].map(|()| actor.alloc([0u8; 32]))));
    let peaks = || [actors[0].stats(), actors[0].budget().stats(), squad.stats(), pool.stats()];
    assert_eq!(peaks().map(|stats| stats.peak_bytes), [64, 64, 192, 192]);

    squad.reset_peak();
    drop(actors[0].alloc([0u8; 32]));
    assert_eq!(peaks().map(|stats| stats.peak_bytes), [64, 32, 32, 192]);
    drop(actors);
    assert_eq!(squad.stats().peak_bytes, 32);
}

#[test]
fn a_share_that_shrinks_gives_its_credit_back() {
    let ai = Budget::new("ai");
    let (pool, squad) = (pool_of(&ai), ai.child("squad"));
    let actors = [(); 20].map(|()| pool.for_budget(&squad.child("actor")).unwrap());
    actors.iter().for_each(|actor| drop(actor.alloc_slice_with(1 << 20, |_| 0u8)));
    assert!(((1 << 20)..=(1 << 20) + 20 * (64 << 10)).contains(&squad.stats().peak_bytes));
}

#[test]
fn an_error_leads_to_the_budget_that_refused() {
    let ai = Budget::new("ai");
    let (pool, squad) = (pool_of(&ai), ai.child("squad"));
    let actor = squad.child("actor");
    let share = pool.for_budget(&actor).unwrap();
    assert_eq!((share.budget(), pool.budget()), (actor.clone(), ai.clone()));
    assert_eq!(
        (actor.parent(), ai.parent(), actor.path()),
        (Some(squad.clone()), None, "ai/squad/actor".into())
    );

    squad.set_limit(Some(64));
    let (task, name) = (share.alloc([7u8; 16]), share.alloc_str("scout"));
    let copies = (PoolBox::try_clone(&task).unwrap(), PoolBox::try_clone(&name).unwrap());
    assert_eq!((*copies.0, &*copies.1, actor.remaining()), ([7; 16], "scout", Some(16)));
    let _last = task.clone();
    let refusal = PoolBox::try_clone(&task).unwrap_err();
    assert_eq!((refusal.kind(), refusal.budget()), (ErrorKind::OverBudget, Some(squad)));
    assert_eq!(SizeClasses::try_new(&[]).unwrap_err().budget(), None);
}

/// Each thread takes what it can get of a squad's ten tasks, and gives them back.
fn race_for_a_limit<Owner, Take: FnMut() -> Option<Owner>>(
    new_share: impl Fn(&Budget, &Budget) -> Take + Sync,
) {
    let ai = Budget::new("ai");
    let (squad, held, is_done) = (ai.child("squad"), AtomicUsize::new(0), AtomicBool::new(false));
    squad.set_limit(Some(320));
    std::thread::scope(|scope| {
        let actor = || {
            let mut take = new_share(&ai, &squad.child("actor"));
            for round in 0..20_000 {
                let taken = Vec::from_iter((0..1 + round / 500 % 8).filter_map(|_| take()));
                assert!(held.fetch_add(taken.len(), SeqCst) + taken.len() <= 10);
                held.fetch_sub(taken.len(), SeqCst);
            }
        };
        let actors = [scope.spawn(actor), scope.spawn(actor)];
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                let stats = squad.stats();
                assert!(stats.reserved_bytes <= 320 && stats.frees <= stats.allocs);
                if let Ok(_charge) = squad.try_charge(96) {
                    assert!(held.fetch_add(3, SeqCst) + 3 <= 10);
                    held.fetch_sub(3, SeqCst);
                }
                std::thread::yield_now();
            }
        });
        let outcomes = actors.map(|actor| actor.join());
        is_done.store(true, SeqCst);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    let stats = squad.stats();
    assert!(
        stats.peak_bytes <= 320 && stats.allocs == stats.frees && squad.remaining() == Some(320)
    );
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_thread_recalls_the_credit_of_another_threads_pool() {
    race_for_a_limit(|ai, actor| {
        let share = pool_of(ai).for_budget(actor).unwrap();
        move || -> Option<PoolBox<Task>> { share.try_alloc([0; 32]).ok() }
    });
    race_for_a_limit(|ai, actor| {
        let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(ai)).unwrap();
        let share = pool.for_budget(actor).unwrap();
        move || -> Option<SyncBox<Task>> { share.try_alloc([0; 32]).ok() }
    });
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn threads_whose_values_always_fit_are_never_refused() {
    let ai = Budget::new("ai");
    let squad = ai.child("squad");
    squad.set_limit(Some(3 * 4 * 32));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let share = pool_of(&ai).for_budget(&squad.child("actor")).unwrap();
                (0..20_000).for_each(|_| drop([(); 4].map(|()| share.alloc([0u8; 32]))));
            });
        }
    });
    assert_eq!((squad.stats().refused, squad.stats().allocs), (0, 3 * 4 * 20_000));
}

#[test]
fn resetting_an_actors_peak_keeps_those_above_it() {
    let ai = Budget::new("ai");
    let (pool, squad) = (pool_of(&ai), ai.child("squad"));
    let actor = squad.child("actor");
    let share = pool.for_budget(&actor).unwrap();
    drop([(); 16].map(|()| share.alloc([0u8; 32])));
    actor.reset_peak();
    assert_eq!([&actor, &squad].map(|budget| budget.stats().peak_bytes), [0, 512]);
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_request_that_the_pool_refuses_is_in_no_peak_and_turns_nobody_away() {
    for (limit, doomed) in [(Some(1 << 20), 1 << 20), (None, isize::MAX as usize - 7)] {
        let ai = Budget::new("ai");
        let actor = ai.child("actor");
        ai.set_limit(limit.map(|limit| limit / 10));
        actor.set_limit(limit);
        let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai)).unwrap();
        let (share, is_done) = (pool.for_budget(&actor).unwrap(), AtomicBool::new(false));
        let refused = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    assert!(share.try_alloc_slice_with(doomed, |_| 0u8).is_err());
                }
            });
            let refused = (0..50_000).filter(|_| share.try_alloc(0u64).is_err()).count();
            is_done.store(true, SeqCst);
            refused
        });
        assert_eq!((refused, share.stats().peak_bytes, actor.stats().peak_bytes), (0, 8, 8));
    }
}
