//! `mark_frame`. Frames belong to the whole process, so the tests take turns.

mod support;

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::{Mutex, MutexGuard, PoisonError};

use spawnpool::{
    Arena, Budget, Changes, Charge, Config, Handle, ObjectPool, Pool, PoolBox, SizeClasses,
    SyncBox, SyncPool, Tracked, mark_frame,
};
use support::Rng;

/// Also sees the allocations that we hide from budgets.
struct Counting;

thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });

// SAFETY: both calls go unchanged to `Tracked`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: passed on from the caller.
        unsafe { Tracked::new().alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { Tracked::new().dealloc(memory, layout) }
    }
}

#[global_allocator]
static HEAP: Counting = Counting;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    mark_frame();
    turn
}

fn bytes(count: usize) -> Vec<u8> {
    black_box(vec![1; count])
}

/// Allocs, frees and the change in live bytes, for the paths that start so.
fn active(frame: &Changes, top: &str) -> BTreeMap<String, (u64, u64, isize)> {
    let below = frame.active().filter(|change| change.path.starts_with(top));
    below.map(|at| (at.path.clone(), (at.allocs, at.frees, at.live_bytes))).collect()
}

fn told(frame: &Changes) -> Vec<Option<Budget>> {
    frame.overruns().map(|overrun| overrun.budget().cloned()).collect()
}

/// One with every way to allocate.
struct Actor {
    budget: Budget,
    heap: Vec<Vec<u8>>,
    pools: [(Pool, Vec<PoolBox<[u8; 24]>>); 2],
    shared: (SyncPool, Vec<SyncBox<[u8; 600]>>),
    objects: (ObjectPool<u64>, Vec<Handle<u64>>),
    arena: Arena,
    charge: Option<Charge>,
}

impl Actor {
    fn new(budget: Budget, lender: &Pool) -> Self {
        let config = || Config::new().budget(&budget);
        let own = Pool::new(&SizeClasses::POWERS_OF_TWO, config()).unwrap();
        Self {
            heap: Vec::with_capacity(64),
            pools: [own, lender.for_budget(&budget).unwrap()].map(|pool| (pool, Vec::new())),
            shared: (SyncPool::new(&SizeClasses::new(&[1024]), config()).unwrap(), Vec::new()),
            objects: (ObjectPool::new(config()).unwrap(), Vec::new()),
            arena: Arena::new(config()).unwrap(),
            charge: None,
            budget,
        }
    }

    fn act(&mut self, rng: &mut Rng) {
        let (pool, held) = &mut self.pools[rng.below(2)];
        match rng.below(15) {
            0 if self.heap.len() < 64 => {
                self.heap.push(self.budget.scope(|| bytes(1 + rng.below(2000))))
            }
            1 => drop(self.heap.pop()),
            2 | 3 => held.push(pool.alloc([0; 24])),
            4 | 5 => drop(held.pop()),
            6 => self.shared.1.push(self.shared.0.alloc([0; 600])),
            7 => drop(self.shared.1.pop()),
            8 => self.objects.1.push(self.objects.0.insert(7)),
            9 => _ = self.objects.1.pop().map(|handle| self.objects.0.remove(handle)),
            10 => _ = self.arena.alloc(5u64),
            11 => self.arena.reset(),
            12 => self.arena.scope(|scratch| _ = (scratch.alloc(1u32), self.arena.alloc(2u8))),
            13 => drop(pool.alloc([0u8; 5000])),
            _ => self.charge = Some(self.budget.charge(rng.below(100))),
        }
    }
}

#[test]
fn each_frame_agrees_with_the_stats_however_long_its_actors_slept() {
    let (_turn, mut rng, top) = (turn(), Rng(1), Budget::new("model"));
    let lender = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&top)).unwrap();
    let squads = ["a", "b"].map(|name| top.child(name));
    let make = |at: usize| Actor::new(squads[at % 2].child(&at.to_string()), &lender);
    let mut actors = Vec::from_iter((0..12).map(make));
    for _ in 0..3000 {
        let before = top.checkpoint();
        for _ in 0..rng.below(4) {
            actors[rng.below(12)].act(&mut rng);
        }
        assert_eq!(active(&mark_frame(), "model"), active(&before.changes(), "model"));
    }
    let live_bytes = top.stats().live_bytes.cast_signed();
    drop(actors);
    assert_eq!(active(&mark_frame(), "model")["model"].2, -live_bytes);
}

#[test]
fn the_idle_are_listed_in_the_order_of_the_tree_and_are_not_active() {
    let (_turn, top) = (turn(), Budget::new("listed"));
    let [_c, b, _a] = ["c", "b", "a"].map(|name| top.child(name));
    let _held = (b.child("z").charge(1), b.child("y").charge(2));
    let frame = mark_frame();
    let _later = top.child("later");
    let paths = |changes: &mut dyn Iterator<Item = &spawnpool::Change>| {
        Vec::from_iter(
            changes.filter_map(|change| Some(change.path.strip_prefix("listed")?.to_string())),
        )
    };
    assert_eq!(paths(&mut frame.entries().iter()), ["", "/a", "/b", "/b/y", "/b/z", "/c"]);
    assert_eq!(paths(&mut frame.grown()), ["", "/b", "/b/y", "/b/z"]);
    assert_eq!(paths(&mut frame.active())[..2], ["", "/b"]);
    assert_eq!(paths(&mut mark_frame().active()), [""; 0]);
}

#[test]
fn a_budget_that_lives_within_one_frame_shows_in_it_and_in_no_later_one() {
    let (_turn, jobs) = (turn(), Budget::new("jobs"));
    (0..3).for_each(|_| jobs.child("job").scope(|| drop(bytes(32))));
    drop(Budget::new("jobs at the top").charge(5));
    let expected = [("jobs", 3), ("jobs at the top", 1), ("jobs/job", 3)];
    let expected = expected.map(|(path, count)| (path.to_string(), (count, count, 0)));
    assert_eq!(active(&mark_frame(), "jobs"), expected.into());
    assert!(mark_frame().entries().iter().all(|change| change.path != "jobs/job"));
}

#[test]
fn a_frame_that_is_kept_outlives_the_lines_of_its_budgets() {
    let (_turn, top) = (turn(), Budget::new("kept"));
    let play = |names: std::ops::Range<usize>| {
        names.for_each(|name| drop(top.child(&name.to_string()).child("leaf").charge(1)));
        mark_frame()
    };
    let first = play(0..2000);
    let _others = (play(2000..4000), play(4000..6000));
    let listed = first.entries().iter().filter(|change| change.path.starts_with("kept/"));
    assert!(listed.clone().count() == 4000 && listed.clone().all(|change| change.allocs == 1));
}

#[test]
fn once_warm_a_frame_allocates_nothing() {
    let (_turn, mut rng, top) = (turn(), Rng(2), Budget::new("warm"));
    let lender = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&top)).unwrap();
    let make = |at: usize| Actor::new(top.child(&format!("actor {at}")), &lender);
    let (mut actors, mut last) = (Vec::from_iter((0..30).map(make)), mark_frame());
    for frame in 0..200 {
        for actor in actors.iter_mut().take(if frame < 100 { 30 } else { rng.below(30) }) {
            actor.act(&mut rng);
        }
        drop(top.child("job").scope(|| bytes(8)));
        let before = CALLS.get();
        last = mark_frame();
        assert!(last.entries().len() > 30 && (frame < 100 || CALLS.get() == before));
    }
    drop(last);
}

#[test]
fn a_very_deep_tree_counts_in_the_lines_that_there_are() {
    let (_turn, top) = (turn(), Budget::new("deep"));
    let bottom = (0..20_000).fold(top.clone(), |parent, _| parent.child("level"));
    let held = bottom.scope(|| bytes(16));
    let frame = active(&mark_frame(), "deep");
    assert!(frame.len() == 64 && frame.values().all(|&change| change == (1, 0, 16)));
    drop((held, bottom));
    assert_eq!(active(&mark_frame(), "deep")["deep"], (0, 1, -16));
    assert!(spawnpool::report().entries().iter().all(|entry| entry.name != "level"));
}

#[test]
fn an_overrun_is_told_once_whatever_caused_it() {
    let (_turn, top) = (turn(), Budget::new("overruns"));
    let [heap, charged, lowered, brief, refused] = [(); 5].map(|()| top.child("actor"));
    for budget in [&heap, &charged, &brief, &refused] {
        budget.set_limit(Some(100));
    }
    let mut held = (heap.scope(|| bytes(112)), charged.charge(101), lowered.charge(50));
    lowered.set_limit(Some(49));
    brief.scope(|| drop(bytes(1 << 16)));
    assert!(refused.try_charge(101).is_err());
    let overruns = told(&mark_frame());
    assert!(
        overruns.len() == 4
            && [&heap, &charged, &lowered, &brief]
                .map(|budget| overruns.contains(&Some(budget.clone())))
                == [true; 4]
    );

    let more = (heap.scope(|| bytes(16)), charged.charge(1));
    assert_eq!(told(&mark_frame()), []);
    drop(more);
    held.0 = Vec::new();
    assert_eq!(told(&mark_frame()), []);
    held.0 = heap.scope(|| bytes(128));
    let frame = mark_frame();
    let expected = r#"budget "overruns/actor" went over its limit of 100 B; its peak is 128 B"#;
    assert!(frame.overruns().map(ToString::to_string).eq([expected]) && held.0.len() == 128);
}

#[test]
fn an_overrun_of_a_parent_or_of_a_budget_that_has_ended_is_told() {
    let (_turn, squad) = (turn(), Budget::new("squad"));
    squad.set_limit(Some(1000));
    let _held = Vec::from_iter((0..100).map(|_| squad.child("actor").scope(|| bytes(16))));
    assert_eq!(told(&mark_frame()), [Some(squad)]);
    for megabytes in [2, 3, 2] {
        let loader = Budget::new("loader");
        loader.set_limit(Some(1 << 20));
        loader.scope(|| drop(bytes(megabytes << 20)));
    }
    let frame = mark_frame();
    let figures = frame.overruns().map(|at| (at.path(), at.budget(), at.limit(), at.peak_bytes()));
    assert!(figures.eq([("loader", None, Some(1 << 20), 3 << 20)]));
}

#[test]
fn a_budget_that_was_told_of_is_told_again_if_it_falls_and_rises_within_a_frame() {
    let (_turn, actor) = (turn(), Budget::new("relapse"));
    actor.set_limit(Some(4096));
    let held = actor.scope(|| bytes(1 << 16));
    assert_eq!(told(&mark_frame()).len(), 1);
    drop(held);
    actor.scope(|| drop(bytes(1 << 20)));
    assert_eq!(told(&mark_frame()), [Some(actor)]);
}

#[cfg(not(target_family = "wasm"))]
mod threads {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn what_a_sleeping_thread_has_freed_raises_no_false_alarm() {
        let (_turn, actor) = (turn(), Budget::new("handed over"));
        actor.set_limit(Some(20 * 1024));
        let ((send, blocks), (ack, acks)) = (mpsc::channel::<Vec<_>>(), mpsc::channel());
        let reaper =
            std::thread::spawn(move || blocks.iter().for_each(|old| _ = (drop(old), ack.send(()))));
        for round in 0..40 {
            let mut list = Vec::with_capacity(20);
            actor.scope(|| list.extend((0..20 - round % 7).map(|_| bytes(1024))));
            send.send(list).unwrap();
            acks.recv().unwrap();
            assert!(round % 5 > 0 || told(&mark_frame()).is_empty());
        }
        drop(send);
        reaper.join().unwrap();
    }

    #[test]
    fn a_block_that_keeps_changing_threads_is_never_counted_twice_against_a_limit() {
        let (_turn, pipe, is_done) = (turn(), Budget::new("pipe"), AtomicBool::new(false));
        pipe.set_limit(Some(6000));
        let (part, shelf) = (pipe.child("part"), Mutex::new(None));
        let work = |fills: bool| {
            while !is_done.load(SeqCst) {
                let mut shelf = shelf.lock().unwrap();
                if shelf.is_none() == fills {
                    *shelf = fills.then(|| part.scope(|| bytes(4096)));
                }
            }
        };
        std::thread::scope(|scope| {
            [false, true].into_iter().for_each(|fills| _ = scope.spawn(move || work(fills)));
            let holds = |_| told(&mark_frame()).is_empty() && pipe.try_charge(8).is_ok();
            let all_hold = (0..200_000).all(holds);
            is_done.store(true, SeqCst);
            assert!(all_hold);
        });
    }

    #[test]
    fn the_budget_of_an_overrun_can_be_used_though_another_thread_was_ending_it() {
        let (_turn, top, is_done) = (turn(), Budget::new("revived"), AtomicBool::new(false));
        let is_usable = |budget: &Budget| budget.scope(Budget::current) == *budget;
        let round = |_| {
            let actor = top.child("actor");
            actor.scope(|| actor.set_limit(Some(0)));
            drop((actor.charge(1), actor));
            told(&mark_frame()).iter().flatten().all(is_usable)
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..).take_while(|_| !is_done.load(SeqCst)).for_each(|_: u64| _ = top.checkpoint())
            });
            let all_hold = (0..100_000).all(round);
            is_done.store(true, SeqCst);
            assert!(all_hold);
        });
    }

    #[test]
    fn frames_that_race_with_workers_add_up_to_all_that_they_did() {
        let (_turn, top, is_done) = (turn(), Budget::new("racing"), AtomicBool::new(false));
        let work = |seed| {
            let mut rng = Rng(seed);
            let lender =
                Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&top)).unwrap();
            let mut actors =
                Vec::from_iter((0..40).map(|_| Actor::new(top.child("actor"), &lender)));
            for step in 0..200_000 {
                actors[rng.below(40)].act(&mut rng);
                if step % 100 == 0 {
                    actors[rng.below(40)] = Actor::new(top.child("actor"), &lender);
                }
            }
        };
        let mut sum = (0, 0, 0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::scope(|workers| {
                    (0..3).for_each(|seed| _ = workers.spawn(move || work(seed)))
                });
                is_done.store(true, SeqCst);
            });
            let mut was_done = false;
            while !std::mem::replace(&mut was_done, is_done.load(SeqCst)) {
                let more = active(&mark_frame(), "racing").remove("racing").unwrap_or_default();
                sum = (sum.0 + more.0, sum.1 + more.1, sum.2 + more.2);
            }
        });
        assert!(
            sum == (top.stats().allocs, top.stats().frees, 0) && sum.0 == sum.1 && sum.0 > 100_000
        );
    }

    #[cfg(unix)]
    #[test]
    fn the_child_of_a_fork_marks_frames_whatever_other_threads_were_doing() {
        let (_turn, top, is_done) = (turn(), Budget::new("forked"), AtomicBool::new(false));
        let job = || drop(top.child("job").scope(|| (bytes(100), Budget::current())));
        let chores: [&(dyn Fn() + Sync); 3] =
            [&job, &|| _ = mark_frame().entries(), &|| _ = spawnpool::report()];
        std::thread::scope(|scope| {
            for chore in chores {
                scope.spawn(|| {
                    (0..).take_while(|_| !is_done.load(SeqCst)).for_each(|_: u64| chore())
                });
            }
            let in_child = || {
                chores.iter().for_each(|chore| chore());
                job();
                active(&mark_frame(), "forked")["forked"] == (1, 1, 0)
            };
            let all_hold = (0..40).all(|_| support::holds_after_fork(in_child));
            is_done.store(true, SeqCst);
            assert!(all_hold);
        });
    }
}

fn shares_of(top: &Budget) -> Pool {
    Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(top)).unwrap()
}

#[test]
fn a_soft_limit_never_refuses_and_is_told_each_time_that_it_is_passed() {
    let (_turn, ai) = (turn(), Budget::new("soft"));
    let (pool, actor) = (shares_of(&ai), ai.child("actor"));
    actor.set_soft_limit(Some(64));
    actor.set_user_data(7);
    let share = pool.for_budget(&actor).unwrap();
    let mut held = vec![share.alloc([0u8; 32]), share.alloc([0; 32])];
    assert_eq!(told(&mark_frame()), []);
    for _ in 0..3 {
        held.extend([held[0].clone(), held[0].clone()]);
        let frame = mark_frame();
        let overruns = frame.overruns().map(|at| (at.user_data(), at.limit(), at.peak_bytes()));
        assert!(overruns.eq([(7, Some(64), 128)]));
        held.pop();
        held.push(share.alloc([0; 32]));
        assert_eq!(told(&mark_frame()), [], "it has stayed over");
        held.truncate(2);
    }
    assert!(!actor.is_over_limit() && actor.remaining().is_none() && actor.stats().refused == 0);

    drop(share.alloc(0u8));
    drop((held, share, actor));
    assert!(
        mark_frame().overruns().map(|at| (at.budget().is_none(), at.user_data())).eq([(true, 7)])
    );
}

#[test]
fn credit_that_is_not_spent_is_no_overrun() {
    let (_turn, mut rng, ai) = (turn(), Rng(3), Budget::new("unspent"));
    let (pool, squad) = (shares_of(&ai), ai.child("squad"));
    let shares = [(); 8].map(|()| pool.for_budget(&squad.child("actor")).unwrap());
    squad.set_soft_limit(Some(20 * 32));
    let (mut held, mut overruns) = (Vec::new(), 0);
    for _ in 0..5000 {
        let is_alloc = rng.below(40) >= held.len();
        match is_alloc {
            true => held.push(shares[rng.below(8)].alloc([0u8; 32])),
            false => drop(held.swap_remove(rng.below(held.len()))),
        }
        let has_crossed = is_alloc && held.len() == 21;
        assert_eq!(told(&mark_frame()), Vec::from_iter(has_crossed.then(|| Some(squad.clone()))));
        overruns += usize::from(has_crossed);
    }
    assert!(overruns > 100);
}

#[test]
fn the_heap_takes_room_that_a_share_has_as_credit() {
    let (_turn, ai) = (turn(), Budget::new("both"));
    let (pool, actor) = (shares_of(&ai), ai.child("actor"));
    actor.set_limit(Some(4096));
    let share = pool.for_budget(&actor).unwrap();
    let fill = || Vec::from_iter(std::iter::from_fn(|| share.try_alloc([0u8; 32]).ok()));
    assert_eq!(fill().len(), 128);
    let heap = actor.scope(|| bytes(3072));
    assert_eq!(told(&mark_frame()), []);
    let held = fill();
    assert_eq!((held.len(), told(&mark_frame())), (32, vec![]));
    let more = actor.scope(|| bytes(16));
    assert_eq!(told(&mark_frame()), [Some(actor.clone())]);
    drop((heap, held, more));
    assert_eq!(fill().len(), 128);
}

#[test]
fn a_limit_binds_a_share_while_the_heap_grows_in_an_open_scope() {
    let (_turn, ai) = (turn(), Budget::new("open"));
    let pool = shares_of(&ai);
    for (limit, block) in [(1024, 16), (4096, 256), (30_000, 64), (100_000, 16_384)] {
        let (actor, mut rng) = (ai.child("actor"), Rng(5));
        actor.set_limit(Some(limit));
        let share = pool.for_budget(&actor).unwrap();
        let (mut tasks, mut heap) = (Vec::with_capacity(4096), Vec::with_capacity(4096));
        let _scope = actor.enter();
        for step in 0..20_000 {
            // Each side takes the room in turn, so that the heap meets wide windows.
            let [task_odds, heap_odds] = if step / 2500 % 2 == 0 { [7, 2] } else { [4, 7] };
            let fits = 32 * tasks.len() + block * heap.len() + 32 <= limit;
            if rng.below(10) < task_odds {
                let task = share.try_alloc([0u8; 32]).ok();
                assert_eq!(task.is_some(), fits, "step {step} under {limit}");
                tasks.extend(task);
            } else {
                tasks.pop();
            }
            if rng.below(10) < heap_odds && block * heap.len() < limit {
                heap.push(bytes(block));
            } else {
                heap.pop();
            }
        }
    }
}

#[test]
fn an_overrun_is_told_again_after_a_heap_free_has_ended_the_last() {
    let (_turn, ai) = (turn(), Budget::new("again"));
    let actor = ai.child("actor");
    actor.set_soft_limit(Some(1000));
    let share = shares_of(&ai).for_budget(&actor).unwrap();
    let heap = actor.scope(|| bytes(2048));
    drop(Vec::from_iter((0..200).map(|_| share.alloc(0u64))));
    assert_eq!(told(&mark_frame()), [Some(actor.clone())]);
    drop(heap);
    assert_eq!(told(&mark_frame()), []);
    let _heap = actor.scope(|| bytes(65536));
    assert_eq!(told(&mark_frame()), [Some(actor.clone())]);
}

#[test]
fn churn_on_the_heap_brings_no_unspent_credit_into_a_peak() {
    let (_turn, ai) = (turn(), Budget::new("churn"));
    let (pool, squad) = (shares_of(&ai), ai.child("squad"));
    let _held = Vec::from_iter((0..1000).map(|_| pool.for_budget(&squad).unwrap().alloc(0u64)));
    (0..100_000).for_each(|_| squad.scope(|| drop(bytes(16))));
    assert!((8000..=8000 + 1024).contains(&squad.stats().peak_bytes));
}

#[test]
fn what_remains_includes_a_heap_free_outside_the_scope() {
    let (_turn, actor) = (turn(), Budget::new("remains"));
    actor.set_limit(Some(10_000));
    let heap = actor.scope(|| bytes(4096));
    drop(bytes(16));
    assert_eq!([actor.remaining(), actor.remaining()], [Some(10_000 - 4096); 2]);
    drop(heap);
    assert_eq!(actor.remaining(), Some(10_000));
}

#[test]
fn a_share_that_ends_between_frames_is_counted_once_in_each_line() {
    let (_turn, ai) = (turn(), Budget::new("ending"));
    let (pool, squad) = (shares_of(&ai), ai.child("squad"));
    let share = pool.for_budget(&squad.child("actor")).unwrap();
    let held = (share.alloc([0u8; 32]), share.alloc([0u8; 512]), share.alloc([0u8; 1000]));
    let lines = |change| {
        ["ending", "ending/squad", "ending/squad/actor"]
            .map(|path| (path.to_string(), change))
            .into()
    };
    assert_eq!(active(&mark_frame(), "ending"), lines((3, 0, 1544)));
    drop((share.alloc([0u8; 512]), held, share));
    assert_eq!(active(&mark_frame(), "ending"), lines((1, 4, -1544)));
}
