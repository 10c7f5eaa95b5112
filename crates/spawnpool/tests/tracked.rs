//! `Tracked` as the global allocator. Each test has its own budgets, so they run side by side.

mod support;

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use spawnpool::{
    Arena, Budget, Config, ErrorKind, ObjectPool, Pool, SizeClasses, Tracked, assert_no_alloc,
};
use support::{Rng, panics};

#[global_allocator]
static HEAP: Tracked = Tracked::new();

fn bytes(count: usize) -> Vec<u8> {
    black_box(vec![1; count])
}

fn live(budget: &Budget) -> usize {
    budget.stats().live_bytes
}

#[test]
fn scopes_nest_and_the_owner_is_credited_wherever_the_free_happens() {
    let (ai, other) = (Budget::new("nest"), Budget::new("other"));
    let squad = ai.child("squad");
    let (first, inner, last) = ai.scope(|| (bytes(16), squad.scope(|| bytes(100)), bytes(32)));
    assert_eq!((live(&ai), live(&squad), ai.stats().reserved_bytes), (160, 112, 160));
    other.scope(|| drop((first, last)));
    assert_eq!((live(&ai), other.stats().frees), (112, 0));
    #[cfg(not(target_family = "wasm"))]
    std::thread::spawn(move || drop(inner)).join().unwrap();
    #[cfg(target_family = "wasm")]
    drop(inner);
    let stats = ai.stats();
    assert_eq!((stats.live_bytes, stats.allocs, stats.frees, stats.peak_bytes), (0, 3, 3, 160));
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_scope_ends_with_a_panic() {
    let (outer, inner) = (Budget::new("outer"), Budget::new("inner"));
    outer.scope(|| {
        assert!(panics(|| inner.scope(|| std::panic::resume_unwind(Box::new(())))));
        let (before, _kept) = ((live(&outer), live(&inner)), bytes(64));
        assert_eq!((live(&outer), live(&inner)), (before.0 + 64, before.1));
    });
}

#[test]
fn a_future_is_charged_only_while_it_is_polled() {
    let (job, mut context) = (Budget::new("job"), Context::from_waker(Waker::noop()));
    let mut future = pin!(job.scope_future(async {
        let (first, mut is_second_poll) = (bytes(16), false);
        std::future::poll_fn(|_| {
            if std::mem::replace(&mut is_second_poll, true) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        (first, bytes(32))
    }));
    assert!(future.as_mut().poll(&mut context).is_pending());
    let _outside = bytes(64);
    let _result = future.poll(&mut context);
    assert_eq!(live(&job), 48);
}

#[test]
fn every_tier_keeps_its_owner_and_contents_through_realloc() {
    let (budgets, mut rng) = (["a", "b", "c"].map(Budget::new), Rng(4));
    let mut blocks: Vec<(*mut u8, Layout, usize)> = Vec::new();
    for step in 0..6000 {
        let bits = rng.below(if step % 20 == 0 { 24 } else { 14 });
        let (size, owner) = (1 + rng.below(1 << bits), rng.below(3));
        // SAFETY: each block is used within its layout, and freed once with it.
        budgets[rng.below(3)].scope(|| unsafe {
            let (memory, layout, owner) = if blocks.len() < 50 {
                let layout =
                    Layout::from_size_align(size, 1 << rng.below(18).saturating_sub(rng.below(18)))
                        .unwrap();
                (budgets[owner].scope(|| HEAP.alloc_zeroed(layout)), layout, owner)
            } else {
                let (memory, old, owner) = blocks.swap_remove(rng.below(50));
                if step % 2 == 0 {
                    return HEAP.dealloc(memory, old);
                }
                let moved = HEAP.realloc(memory, old, size);
                assert_eq!(*moved.add(size.min(old.size()) - 1), 1 + owner as u8);
                (moved, Layout::from_size_align(size, old.align()).unwrap(), owner)
            };
            assert!(memory.addr().is_multiple_of(layout.align()));
            memory.write_bytes(1 + owner as u8, size);
            spawnpool::Budget::new("the list").scope(|| blocks.push((memory, layout, owner)));
        });
    }
    for (owner, budget) in budgets.iter().enumerate() {
        let own = || blocks.iter().filter(|block| block.2 == owner);
        let (stats, asked) = (budget.stats(), own().map(|block| block.1.size()).sum::<usize>());
        assert_eq!(stats.allocs - stats.frees, own().count() as u64);
        assert!((asked..=asked + 1024 * own().count()).contains(&stats.live_bytes));
        // SAFETY: as above.
        own().for_each(|&(memory, layout, _)| unsafe { HEAP.dealloc(memory, layout) });
        assert_eq!(live(budget), 0);
    }
}

#[test]
fn budgets_come_and_go_without_end() {
    let (crowd, mut alive) = (Budget::new("crowd"), std::collections::VecDeque::new());
    for _ in 0..200_000 {
        // Its bytes outlive its handle, and more are alive than a short label can name.
        alive.push_back(crowd.child("passer-by").scope(|| bytes(48)));
        if alive.len() > 20_000 {
            alive.pop_front();
        }
    }
    assert!(live(&crowd) == 20_000 * 48 && crowd.stats().allocs == 200_000);
    drop(alive);
    let report = spawnpool::report();
    assert!(report.entries().iter().all(|entry| entry.name != "passer-by"));
    assert_eq!((live(&crowd), crowd.stats().frees), (0, 200_000));
}

#[test]
fn no_byte_is_counted_twice() {
    let (game, host) = (Budget::new("once"), Budget::new("host"));
    let config = || Config::new().budget(&game).source(&HEAP);
    let (pool, arena) =
        (Pool::new(&SizeClasses::new(&[64]), config()).unwrap(), Arena::new(config()).unwrap());
    let mut objects = ObjectPool::fixed_with(4, config()).unwrap();
    let _values =
        host.scope(|| (pool.alloc([0u8; 5000]), arena.alloc([0u8; 4000]), objects.insert(1u64)));
    let _rest = (game.scope(|| bytes(256)), game.charge(1 << 20));
    let blocks =
        pool.stats().reserved_bytes + arena.stats().reserved_bytes + objects.stats().reserved_bytes;
    assert_eq!((game.stats().reserved_bytes, live(&host)), (blocks + 256 + (1 << 20), 0));
}

#[test]
fn the_heap_passes_a_limit_and_then_pools_and_charges_are_refused() {
    let budget = Budget::new("tight");
    budget.set_limit(Some(1000));
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&budget)).unwrap();
    let held = budget.scope(|| bytes(1024));
    assert!(budget.is_over_limit() && spawnpool::report().to_string().contains("OVER LIMIT"));
    assert_eq!(pool.try_alloc(1u8).unwrap_err().kind(), ErrorKind::OverBudget);
    assert_eq!(budget.try_charge(1).unwrap_err().kind(), ErrorKind::OverBudget);
    drop(held);
    assert!(!budget.is_over_limit() && pool.try_alloc(1u8).is_ok());
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_checkpoint_names_what_grew() {
    let level = Budget::new("level");
    let (props, before) = (level.child("props"), level.checkpoint());
    props.scope(|| drop(bytes(500)));
    before.assert_no_growth();
    let _kept = props.scope(|| bytes(64));
    let changes = before.changes();
    let grown: Vec<_> = changes
        .grown()
        .map(|change| (change.path.as_str(), change.live_bytes, change.heap_bytes))
        .collect();
    assert_eq!(grown, [("level", 64, 576), ("level/props", 64, 576)]);
    assert!(panics(|| before.assert_no_growth()));
}

#[test]
fn a_frame_has_each_budgets_allocations_and_bytes() {
    let budget = Budget::new("framed");
    spawnpool::mark_frame();
    for count in [3, 0, 7] {
        budget.scope(|| (0..count).for_each(|_| drop(bytes(32))));
        let frame = spawnpool::mark_frame();
        let change = frame.entries().iter().find(|change| change.path == "framed").unwrap();
        assert_eq!((change.allocs, change.heap_bytes, change.live_bytes), (count, 32 * count, 0));
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn the_guard_fires_on_the_heap_alone() {
    let (pool, budget, mut list) = (Pool::fixed(8, 1).unwrap(), Budget::new("guarded"), bytes(8));
    assert_eq!(assert_no_alloc(|| *pool.alloc(7)), 7);
    assert!(panics(|| assert_no_alloc(|| bytes(1))));
    assert!(panics(|| assert_no_alloc(|| budget.scope(|| bytes(1 << 23)))));
    assert!(panics(|| assert_no_alloc(|| black_box(&mut list).push(1))));
    let growing = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap();
    assert!(panics(|| assert_no_alloc(|| growing.alloc([0u8; 5000]))));
    assert_no_alloc(|| drop(list));
}

#[test]
#[cfg(not(target_family = "wasm"))]
fn counts_are_exact_across_threads_that_come_and_go() {
    let budget = Budget::new("threads");
    let make = || budget.scope(|| std::array::from_fn::<_, 100, _>(|_| bytes(48)));
    let mut kept = Vec::new();
    for _ in 0..50 {
        std::thread::scope(|scope| {
            let doomed = kept.pop();
            scope.spawn(move || drop(doomed));
            kept.extend([(); 3].map(|()| scope.spawn(make)).map(|thread| thread.join().unwrap()));
        });
    }
    assert_eq!((live(&budget), budget.stats().allocs), (kept.len() * 4800, 15_000));
}

#[test]
fn a_budget_that_replaces_one_of_its_name_starts_from_nothing() {
    let ai = Budget::new("remade");
    let (mut actor, mut kept) = (ai.child("successor"), Vec::with_capacity(2));
    for _ in 0..3 {
        actor.scope(|| (0..10).for_each(|_| drop(bytes(16))));
        let before = ai.checkpoint();
        drop(actor);
        actor = ai.child("successor");
        kept.clear();
        kept.push(actor.scope(|| bytes(64)));
        assert_eq!(before.changes().entries()[1].allocs, 1);
    }
}

#[test]
fn a_list_from_outside_every_scope_goes_to_the_first_that_grows_it() {
    let (first, second, mut list) = (Budget::new("first"), Budget::new("second"), bytes(16));
    first.scope(|| list.reserve_exact(48));
    second.scope(|| list.reserve_exact(112));
    assert_eq!((live(&first), live(&second)), (128, 0));
}

#[test]
fn a_limit_sees_the_heap_bytes_of_its_children_exactly() {
    const BYTES: usize = 200 * 1024;
    let ai = Budget::new("publishing");
    let (squad, mut held) = (ai.child("squad"), Vec::with_capacity(400));
    let has_room = |bytes| ai.try_charge(bytes).is_ok();
    ai.set_limit(Some(3 * BYTES));
    let _own = ai.scope(|| bytes(BYTES));
    // Later actors get the numbers of earlier ones, with whatever those left unpublished.
    for _ in 0..3 {
        squad.child("actor").scope(|| held.extend((0..400).map(|_| bytes(512))));
        assert!(has_room(BYTES) && !has_room(BYTES + 1));
        held.clear();
        assert!(has_room(2 * BYTES) && !has_room(2 * BYTES + 1));
        spawnpool::report();
        assert!(has_room(2 * BYTES));
    }
}

#[test]
fn a_peak_that_nobody_read_is_kept_with_the_blocks_of_its_time() {
    let (early, late) = (Budget::new("early"), Budget::new("late"));
    let _blocks = early.charge(1000);
    early.child("actor").scope(|| drop(bytes(1 << 16)));
    let heap = late.scope(|| bytes(1 << 16));
    drop((late.charge(1000), heap));
    assert_eq!([early, late].map(|budget| budget.stats().peak_bytes), [1000 + (1 << 16); 2]);
}

#[test]
fn a_report_and_its_changes_keep_what_an_ended_child_allocated() {
    let ai = Budget::new("inheriting");
    let (before, squad) = (ai.checkpoint(), ai.child("squad"));
    let _held =
        (ai.scope(|| bytes(16)), squad.scope(|| bytes(32)), ai.child("boss").scope(|| bytes(64)));
    squad.child("actor").scope(|| drop(bytes(128)));
    let (report, changes) = (spawnpool::report(), before.changes());
    let entry = report.entries().iter().find(|entry| entry.name == "inheriting").unwrap();
    assert_eq!((entry.stats.live_bytes, entry.stats.reserved_bytes), (112, 112));
    assert!(changes.entries().iter().map(|change| change.heap_bytes).eq([240, 64, 160]));
}

#[test]
fn a_block_is_resized_in_place_within_its_class_or_span_and_zeroed_on_request() {
    let budget = Budget::new("resized");
    budget.scope(|| {
        for (old, new) in [(33, 48), (200_000, 100 * 1024)] {
            let mut list = bytes(old);
            let address = list.as_ptr();
            list.truncate(new);
            list.shrink_to_fit();
            list.reserve_exact(new - list.len());
            assert!(list.as_ptr() == address || spawnpool::__private::HAS_CHECKS);
            assert_eq!(live(&budget), new);
        }
        assert_eq!(black_box(vec![0u8; 48]), [0; 48]);
    });
}

#[test]
fn a_scope_can_be_entered_and_left_without_a_closure() {
    use spawnpool::__private::{enter, leave};
    let (outer, inner) = (Budget::new("outer"), Budget::new("entered"));
    let _held = outer.scope(|| {
        let token = enter(&inner);
        (bytes(16), leave(token), bytes(32))
    });
    assert_eq!((live(&inner), live(&outer)), (16, 32));
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn an_outer_guard_counts_what_an_inner_one_caught_and_not_our_bookkeeping() {
    assert!(panics(|| assert_no_alloc(|| panics(|| assert_no_alloc(|| bytes(1))))));
    assert!(panics(|| assert_no_alloc(|| (bytes(1), assert_no_alloc(|| ())))));
    assert_no_alloc(|| assert_no_alloc(|| Budget::new("bookkeeping")));
}

#[test]
#[should_panic(expected = "did so 2 times")]
fn assert_no_alloc_says_how_often_it_happened() {
    assert_no_alloc(|| (bytes(1), bytes(1)));
}

#[test]
fn a_new_budget_inherits_no_peak_from_the_last_that_had_its_number() {
    for _ in 0..20 {
        let (old, new) = (Budget::new("old"), Budget::new("new"));
        // The last free is too small to be published.
        old.scope(|| drop([bytes(20 * 1024), bytes(1024)]));
        new.scope(|| ());
        drop(old);
        spawnpool::report();
        new.child("actor").scope(|| ());
        assert_eq!(new.stats(), Default::default());
    }
}

#[test]
fn a_chain_of_ended_budgets_is_gone_from_the_next_report() {
    (0..5).fold(Budget::new("ended chain"), |parent, _| parent.child("ended chain")).scope(|| ());
    assert!(spawnpool::report().entries().iter().all(|entry| entry.name != "ended chain"));
}

#[test]
fn thousands_of_budgets_each_have_their_own_counts() {
    let crowd = Budget::new("thousands");
    let actors = Vec::from_iter((0..3000).map(|_| crowd.child("actor")));
    let _held = Vec::from_iter(actors.iter().map(|actor| actor.scope(|| bytes(16))));
    assert!(actors.iter().all(|actor| live(actor) == 16));
}

#[cfg(target_os = "linux")]
fn complaint_about<R>(work: impl FnOnce() -> R + std::panic::UnwindSafe) -> String {
    *std::panic::catch_unwind(|| assert_no_alloc(work)).err().unwrap().downcast().unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn assert_no_alloc_shows_the_first_call_that_allocated() {
    #[inline(never)]
    fn plan_route() -> Box<[u8; 40]> {
        black_box(Box::new([0; 40]))
    }
    let message = complaint_about(|| (plan_route(), bytes(1)));
    let (first, call) = message.split_once('\n').unwrap();
    assert!(first.ends_with("did so 2 times, first for 40 B"), "{message}");
    let call = call.lines().next().unwrap();
    assert!(call.contains("plan_route") && call.contains("tracked.rs:"), "{message}");
}

#[test]
#[cfg(target_os = "linux")]
fn assert_no_alloc_does_not_hang_on_code_that_takes_a_backtrace() {
    assert!(complaint_about(std::backtrace::Backtrace::force_capture).contains("did so"));
}

#[test]
fn neighbours_of_every_size_and_alignment_keep_their_own_owners() {
    let (budgets, mut rng) = ([(); 7].map(|()| Budget::new("neighbour")), Rng(5));
    // Each round uses the pages of the one before for other sizes.
    for most in [40, 700, 130, 3000] {
        let mut blocks = Vec::with_capacity(30_000);
        for _ in 0..30_000 {
            let (owner, align) = (rng.below(7), 1 << rng.below(10).saturating_sub(rng.below(20)));
            let layout = Layout::from_size_align(1 + rng.below(most), align).unwrap();
            // SAFETY: the size is not zero.
            blocks.push((owner, budgets[owner].scope(|| unsafe { HEAP.alloc(layout) }), layout));
        }
        for (owner, budget) in budgets.iter().enumerate() {
            let own = blocks.iter().filter(|block| block.0 == owner);
            // SAFETY: each is freed once, with its layout.
            own.for_each(|&(_, memory, layout)| unsafe { HEAP.dealloc(memory, layout) });
            assert_eq!((live(budget), budget.stats().frees), (0, budget.stats().allocs));
        }
    }
}

#[test]
fn guards_drop_in_any_order() {
    let budgets = ["first", "second", "third"].map(Budget::new);
    let outside = Budget::new("outside");
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        outside.scope(|| {
            let mut guards = budgets.each_ref().map(|budget| Some(budget.enter()));
            for at in order {
                guards[at] = None;
                let newest = guards.iter().rposition(Option::is_some);
                assert_eq!(
                    Budget::current(),
                    *newest.map_or(&outside, |at| &budgets[at]),
                    "{order:?}"
                );
            }
        });
        assert_eq!(Budget::current().name(), "default");
    }
}

#[test]
fn a_guard_may_end_inside_a_later_closure_or_outlast_an_earlier_one() {
    let [ai, audio] = ["ai", "audio"].map(Budget::new);
    let guard = ai.enter();
    audio.scope(|| (drop(guard), assert_eq!(Budget::current(), audio)));
    assert_eq!(Budget::current().name(), "default");
    let escaped = audio.scope(|| ai.enter());
    ai.scope(|| (drop(escaped), assert_eq!(Budget::current(), ai)));
    assert_eq!(Budget::current().name(), "default");
}

#[test]
fn a_scope_adds_one_word_to_a_future() {
    let script = || async { (black_box(&[0u64; 30]), std::future::ready(()).await) };
    let scoped = Budget::new("script").scope_future(script());
    assert!(size_of_val(&scoped) <= size_of_val(&script()) + 8);
}

#[test]
fn one_threads_peak_is_exact_whether_or_not_it_is_read() {
    let peaks = [false, true].map(|is_read| {
        let (ai, mut rng) = (Budget::new("peaks"), Rng(3));
        let actors = [(); 3].map(|()| ai.child("actor"));
        let (mut held, mut live, mut highest) = (Vec::with_capacity(3000), 0, 0);
        for step in 0..3000 {
            if rng.below(100) < 45 + step / 200 && !held.is_empty() {
                let block: Vec<u8> = held.swap_remove(rng.below(held.len()));
                live -= block.len();
            } else {
                held.push(actors[step % 3].scope(|| bytes(16 + 16 * rng.below(60))));
                live += held[held.len() - 1].len();
            }
            highest = highest.max(live);
            assert!(!is_read || ai.stats().peak_bytes == highest);
        }
        (ai.stats().peak_bytes, highest)
    });
    assert_eq!(peaks, [(peaks[0].1, peaks[0].1); 2]);
}

#[test]
fn a_thread_serves_more_budgets_than_it_has_credits_and_deeper_ones_too() {
    let top = Budget::new("crowd");
    let deep = (0..100).fold(top.clone(), |above, _| above.child("deep"));
    let mut budgets = Vec::from_iter((0..20_000).map(|_| top.child("actor")));
    budgets.push(deep);
    let held =
        [16, 32].map(|size| Vec::from_iter(budgets.iter().map(|one| one.scope(|| bytes(size)))));
    assert!(budgets.iter().all(|one| live(one) == 48));
    let all = 48 * budgets.len();
    assert_eq!((top.stats().reserved_bytes, top.stats().peak_bytes), (all, all));
    drop((budgets, held));
    assert_eq!((top.stats().reserved_bytes, top.stats().frees), (0, 40_002));
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_brief_peak_is_not_lost_to_another_threads_charges() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    let (budget, is_done) = (Budget::new("brief"), AtomicBool::new(false));
    let lost = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(Relaxed) {
                drop(budget.charge(1));
            }
        });
        let is_lost = |_: &u32| {
            budget.reset_peak();
            budget.scope(|| drop((bytes(16), bytes(8192))));
            budget.stats().peak_bytes < 8192
        };
        ((0..5000).filter(is_lost).count(), is_done.store(true, Relaxed)).0
    });
    assert_eq!(lost, 0);
}
