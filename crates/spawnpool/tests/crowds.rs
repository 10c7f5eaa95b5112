//! Limits, peaks and readers among very many budgets, and scopes that follow their jobs.

mod support;

use std::hint::black_box;

use spawnpool::{Budget, Config, Pool, SizeClasses, Tracked};
use support::Rng;

#[global_allocator]
static HEAP: Tracked = Tracked::new();

/// How much too high the docs allow a peak to be. Another test's reader can cause that.
const PEAK_EXCESS: usize = 24 * 1024;

fn bytes(count: usize) -> Vec<u8> {
    black_box(vec![1; count])
}

/// Three levels of budgets, as the top and its leaves.
fn army(name: &str, squads: usize, each: usize) -> (Budget, Vec<Budget>) {
    let top = Budget::new(name);
    let squads = (0..squads).map(|_| top.child("squad"));
    let actors = squads.flat_map(|squad| (0..each).map(move |_| squad.child("actor"))).collect();
    (top, actors)
}

#[test]
fn a_peak_is_close_and_a_limit_exact_however_many_budgets_hold_a_little() {
    let ((top, actors), mut rng) = (army("peaks", 3000, 10), Rng(1));
    let mut held = Vec::with_capacity(actors.len());
    let (mut live, mut peak) = (0, 0);
    for wave in 0..6 {
        for actor in actors.iter().skip(wave * 4000).take(9000) {
            held.push(actor.scope(|| bytes(16 * (1 + rng.below(20)))));
            live += held[held.len() - 1].len();
        }
        peak = live.max(peak);
        rng.shuffle(&mut held);
        live -= held.drain(500..).map(|block| block.len()).sum::<usize>();
    }
    top.set_limit(Some(live + 8));
    assert!(top.try_charge(9).is_err() && top.try_charge(8).is_ok() && !top.is_over_limit());
    assert!((peak - 16 * 1024..=peak + PEAK_EXCESS).contains(&top.stats().peak_bytes));
    assert_eq!(top.stats().live_bytes, live);
}

#[test]
fn scratch_that_each_actor_frees_again_does_not_pile_up_in_the_parent() {
    let (top, actors) = army("scratch", 1, 2000);
    top.set_limit(Some(1 << 20));
    for (at, actor) in actors.iter().enumerate() {
        actor.scope(|| drop(Vec::from_iter((0..300 + at % 700).map(|_| bytes(48)))));
    }
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&top)).unwrap();
    let peak = top.stats().peak_bytes;
    assert!(peak <= 1000 * (48 + 24) + PEAK_EXCESS, "{peak}");
    assert!(pool.try_alloc(1u64).is_ok());
}

#[test]
fn a_reset_starts_each_peak_below_from_what_is_held() {
    let (top, actors) = army("levels", 1, 1);
    let _kept = (actors[0].scope(|| bytes(64)), top.charge(1000));
    actors[0].scope(|| drop(bytes(1 << 20)));
    top.reset_peak();
    let peaks = || [&top, &actors[0]].map(|budget| budget.stats().peak_bytes);
    assert_eq!(peaks(), [1064, 64]);
    actors[0].scope(|| drop(bytes(1 << 16)));
    assert_eq!(peaks(), [1064 + (1 << 16), 64 + (1 << 16)]);
}

#[test]
fn the_current_budget_is_the_innermost_and_default_outside() {
    let (outer, inner) = (Budget::new("outer"), Budget::new("inner"));
    assert_eq!(Budget::current().name(), "default");
    let guard = outer.enter();
    assert!(Budget::current() == outer && inner.scope(Budget::current) == inner);
    let _held = (bytes(16), drop(guard), bytes(32));
    assert_eq!((outer.stats().live_bytes, Budget::current().name()), (16, "default"));

    let below_default = Budget::current().child("below default");
    let before = Budget::current().stats().allocs;
    below_default.scope(|| (0..1000).for_each(|_| drop(bytes(16))));
    assert!(Budget::current().stats().allocs >= before + 1000);
}

#[test]
fn guards_that_are_dropped_out_of_order_never_charge_a_later_budget() {
    for ends_first in [false, true] {
        let (outermost, first, second) = (
            Budget::current().enter(),
            Budget::new("first").enter(),
            Budget::new("second").enter(),
        );
        drop(first);
        if ends_first {
            spawnpool::report();
        }
        drop(second);
        spawnpool::report();
        let later = Vec::from_iter((0..100).map(|_| Budget::new("later")));
        later.iter().for_each(|budget| budget.scope(|| ()));
        let _held = bytes(16);
        assert!(later.iter().all(|budget| budget.stats().allocs == 0));
        drop(outermost);
    }
}

#[cfg(not(target_family = "wasm"))]
mod threads {
    use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
    use std::sync::mpsc;

    use super::*;

    /// Runs `work` on a thread that then sleeps for as long as the result lives.
    fn on_sleeper<R: Send + 'static>(
        work: impl FnOnce() -> R + Send + 'static,
    ) -> (R, mpsc::Sender<()>) {
        let ((send, result), (wake, alarm)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || (send.send(work()).unwrap(), alarm.recv()));
        (result.recv().unwrap(), wake)
    }

    #[test]
    fn a_limit_sees_what_sleeping_threads_have_allocated_and_freed() {
        let (top, actors) = army("sleepers", 2, 2);
        top.set_limit(Some(1000));
        actors[3].set_limit(Some(100));
        let room = |budget: &Budget, bytes| {
            budget.try_charge(bytes).is_ok() && budget.try_charge(bytes + 1).is_err()
        };
        for _ in 0..3 {
            let make = |actor: Budget| on_sleeper(move || actor.scope(|| bytes(64)));
            let (blocks, _asleep): (Vec<_>, Vec<_>) = actors.iter().cloned().map(make).unzip();
            assert!(room(&actors[3], 36) && room(&top, 744));
            let _asleep = on_sleeper(move || drop(blocks));
            assert!(room(&actors[3], 100) && room(&top, 1000));
        }
    }

    #[test]
    fn a_limit_sees_a_block_that_grew_on_a_thread_that_last_worked_for_an_ended_budget() {
        let ((send, jobs), (reply, results)) =
            (mpsc::channel::<Box<dyn FnOnce() -> Vec<u8> + Send>>(), mpsc::channel());
        let worker =
            std::thread::spawn(move || jobs.iter().for_each(|job| reply.send(job()).unwrap()));
        let on_worker = |job| (send.send(job).unwrap(), results.recv().unwrap()).1;
        for _ in 0..20 {
            let ended = Budget::new("ended");
            drop(on_worker(Box::new(move || ended.scope(|| bytes(16)))));
            spawnpool::report();
            let next = Budget::new("next");
            let mut list = next.scope(|| bytes(1 << 17));
            next.set_limit(Some((1 << 17) + 100));
            let _list = on_worker(Box::new(move || (list.reserve_exact(4096), list).1));
            assert!(next.is_over_limit());
        }
        drop(send);
        worker.join().unwrap();
    }

    #[test]
    fn a_reader_that_gives_way_misses_nothing_that_ends_meanwhile() {
        let (top, actors) = army("giving way", 40, 100);
        let mut charges = Vec::from_iter(actors.iter().map(|actor| actor.child("pack").charge(1)));
        charges.extend((0..4000).map(|_| top.charge(1)));
        Rng(3).shuffle(&mut charges);
        drop(actors);
        let is_done = AtomicBool::new(false);
        let reported = || {
            let report = spawnpool::report();
            report.entries().iter().find(|entry| entry.name == "giving way").unwrap().stats
        };
        let readers: [&(dyn Fn() -> spawnpool::Stats + Sync); 2] = [&reported, &|| top.stats()];
        let is_done = &is_done;
        let watch = |read: &(dyn Fn() -> spawnpool::Stats + Sync)| {
            (0..).take_while(|_| !is_done.load(SeqCst)).all(|_: u64| read().allocs == 8000)
        };
        std::thread::scope(|inner| {
            let readers = readers.map(|read| inner.spawn(move || watch(read)));
            for (at, charge) in charges.into_iter().enumerate() {
                drop(charge);
                if at % 50 == 0 {
                    std::thread::sleep(std::time::Duration::from_micros(200));
                }
            }
            is_done.store(true, SeqCst);
            assert!(readers.into_iter().all(|reader| reader.join().unwrap()));
        });
    }

    #[test]
    fn counts_stay_exact_while_blocks_change_threads_and_budgets_end_under_readers() {
        let (top, made, is_done) =
            (Budget::new("storm"), AtomicU64::new(0), AtomicBool::new(false));
        let shelf = std::sync::Mutex::new(vec![Vec::new(); 500]);
        let work = |seed| {
            let (mut rng, mut job) = (Rng(seed), top.child("job"));
            for _ in 0..100_000 {
                if rng.below(20) == 0 {
                    job = top.child("squad").child("job");
                }
                let mut block = job.scope(|| bytes(1 + rng.below(300)));
                std::mem::swap(&mut block, &mut shelf.lock().unwrap()[rng.below(500)]);
                let grows = block.capacity() > 0 && rng.below(8) == 0;
                if grows {
                    block.reserve_exact(2000);
                }
                made.fetch_add(1 + u64::from(grows), SeqCst);
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    let (least, stats) = (made.load(SeqCst), top.stats());
                    assert!(stats.allocs >= least && stats.frees <= stats.allocs);
                    spawnpool::report();
                }
            });
            std::thread::scope(|workers| {
                (0..3).for_each(|seed| _ = workers.spawn(move || work(seed)))
            });
            is_done.store(true, SeqCst);
        });
        drop(shelf);
        let (stats, made) = (top.stats(), made.into_inner());
        assert_eq!((stats.allocs, stats.frees, stats.live_bytes), (made, made, 0));
        assert!(spawnpool::report().entries().iter().all(|entry| entry.name != "job"));
        top.set_limit(Some(8));
        assert!(top.try_charge(8).is_ok() && top.try_charge(9).is_err());
    }
}
