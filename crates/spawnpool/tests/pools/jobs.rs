//! `scope_in`, on both arenas.

use std::sync::Arc;

use spawnpool::{Arena, Budget, Config, ErrorKind, SyncArena};

use crate::support::{Watched, panics};

type ScopeIn<'a> = &'a dyn Fn(&Budget, &mut dyn FnMut(&Arena));

/// Runs `test` with each way to open a job on a new arena under a new budget.
fn on_each_arena(test: impl Fn(&Budget, ScopeIn<'_>)) {
    for way in 0..4 {
        let game = Budget::new("game");
        let config = || Config::new().budget(&game);
        let (local, shared) = (Arena::new(config()).unwrap(), SyncArena::new(config()).unwrap());
        test(&game, &|budget, work| match way {
            0 => local.scope_in(budget, work),
            1 => local.scope(|outer| outer.scope_in(budget, work)),
            2 => shared.scope_in(budget, work),
            _ => shared.scope(|outer| outer.scope_in(budget, work)),
        });
        drop((local, shared));
        assert_eq!((game.stats().reserved_bytes, game.stats().live_bytes), (0, 0));
    }
}

#[test]
fn a_jobs_limit_binds_and_nearly_all_of_it_is_usable() {
    on_each_arena(|game, scope_in| {
        let squad = game.child("squad");
        let actor = squad.child("actor");
        squad.set_limit(Some(4096));
        scope_in(&actor, &mut |scratch| {
            let refusal = scratch.try_alloc_slice_with(1 << 20, |_| 0u8).unwrap_err();
            assert_eq!(
                (refusal.kind(), refusal.budget()),
                (ErrorKind::OverBudget, Some(squad.clone()))
            );
            assert!(game.stats().reserved_bytes < 8192);
            let fill = |arena: &Arena| std::iter::from_fn(|| arena.try_alloc(0u64).ok()).count();
            assert!((480..=512).contains(&scratch.scope(fill)));
            assert!((480..=512).contains(&fill(scratch)));
        });
        scope_in(&actor, &mut |scratch| _ = scratch.alloc([0u8; 4096]));
        let stats = squad.stats();
        assert_eq!((stats.refused, stats.peak_bytes, stats.reserved_bytes), (3, 4096, 0));
    });
}

#[test]
fn a_jobs_values_count_once_and_at_once() {
    on_each_arena(|game, scope_in| {
        let (actor, elsewhere) = (game.child("actor"), Budget::new("elsewhere"));
        for (budget, in_game) in [(&actor, 800), (game, 800), (&elsewhere, 0)] {
            let before = budget.stats().allocs;
            scope_in(budget, &mut |scratch| {
                (0..100).for_each(|n: u64| _ = scratch.alloc(n));
                let (stats, live_bytes) = (budget.stats(), scratch.stats().live_bytes);
                assert_eq!((stats.allocs - before, stats.live_bytes), (100, live_bytes));
                assert!((800..=stats.reserved_bytes).contains(&live_bytes));
                assert_eq!(game.stats().live_bytes, in_game);
            });
            assert_eq!((budget.stats().frees - before, budget.stats().live_bytes), (100, 0));
        }
    });
}

#[test]
fn the_budget_that_pays_for_the_blocks_is_not_charged_twice() {
    on_each_arena(|game, scope_in| {
        game.set_limit(Some(100_000));
        scope_in(&game.child("actor"), &mut |scratch| {
            scratch.alloc_slice_with(90_000, |_| 0u8);
            assert_eq!(game.stats().reserved_bytes, 90_016);
        });
    });
}

#[test]
fn a_job_takes_nothing_past_a_soft_limit_of_its_own_accord() {
    on_each_arena(|game, scope_in| {
        let actor = game.child("actor");
        actor.set_soft_limit(Some(100));
        scope_in(&actor, &mut |scratch| (0..8).for_each(|n: u64| _ = scratch.alloc(n)));
        assert!((64..=100).contains(&actor.stats().peak_bytes), "{:?}", actor.stats());
    });
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_panic_ends_a_job_and_its_charge() {
    on_each_arena(|game, scope_in| {
        let (actor, token) = (game.child("actor"), Arc::new(()));
        assert!(panics(|| scope_in(&actor, &mut |scratch| {
            scratch.alloc_owned(token.clone());
            scratch.scope(|inner| assert!(inner.try_alloc([0u8; 5000]).is_err()))
        })));
        assert_eq!((Arc::strong_count(&token), actor.stats().reserved_bytes), (1, 0));
    });
}

#[test]
fn jobs_use_the_arenas_blocks_again_and_show_in_its_peak() {
    let source = Watched::new();
    let (arena, actor) = (Arena::new(Config::new().source(source)).unwrap(), Budget::new("actor"));
    arena.alloc([0u8; 96]);
    let job = || arena.scope_in(&actor, |scratch| _ = scratch.alloc([0u8; 3000]));
    job();
    let calls = source.calls();
    (0..100).for_each(|_| job());
    assert_eq!((source.calls(), arena.stats().allocs, arena.stats().peak_bytes), (calls, 1, 3096));
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn racing_jobs_never_pass_the_limit_that_they_share() {
    let (frame, squad) = (SyncArena::default(), Budget::new("squad"));
    squad.set_limit(Some(20_000));
    let work = || {
        let actor = squad.child("actor");
        for _ in 0..300 {
            frame.scope_in(&actor, |scratch| {
                while scratch.try_alloc([0u8; 500]).is_ok() && squad.stats().allocs > 0 {}
            });
        }
    };
    std::thread::scope(|threads| (0..4).for_each(|_| _ = threads.spawn(work)));
    let stats = squad.stats();
    assert_eq!((stats.refused, stats.allocs, stats.reserved_bytes), (1200, stats.frees, 0));
    assert!((15_000..=20_000).contains(&stats.peak_bytes));
}

#[test]
fn a_list_can_grow_to_a_small_limit_whatever_else_the_arena_holds() {
    let (local, shared, actor) = (Arena::default(), SyncArena::default(), Budget::new("actor"));
    actor.set_limit(Some(4096));
    for job in 0..100 {
        let list = |scratch: &Arena| scratch.alloc_iter((0..1024u32).filter(|_| true)).len();
        assert_eq!([local.scope_in(&actor, list), shared.scope_in(&actor, list)], [1024; 2]);
        shared.scope_in(&actor, |scratch| _ = [(); 2].map(|()| scratch.alloc([0u8; 2048])));
        _ = (local.alloc_slice_with(job * 20, |_| 0u8), shared.alloc_slice_with(job * 20, |_| 0u8));
    }
}

#[test]
fn what_a_job_has_freed_is_not_added_to_what_the_arena_holds_later() {
    let (arena, actor) = (Arena::default(), Budget::new("actor"));
    arena.scope_in(&actor, |scratch| {
        scratch.scope(|inner| _ = inner.alloc([0u8; 9600]));
        arena.alloc([0u8; 9600]);
        scratch.alloc([0u8; 16]);
    });
    assert_eq!(arena.stats().peak_bytes, 9616);
}
