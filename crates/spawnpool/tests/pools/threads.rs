use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::sync_channel;
use std::thread;

use spawnpool::{Budget, Config, SizeClasses, SyncBox, SyncPool};

use crate::budgets::{EACH_ALLOCATOR, fill};
use crate::support::{Rng, Watched};

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_refusal_lets_no_racer_pass() {
    for _ in 0..30 {
        let (ai, source) = (Budget::new("ai"), Watched::new());
        ai.set_limit(Some(40_000));
        thread::scope(|scope| {
            for make in EACH_ALLOCATOR {
                let config = Config::new().budget(&ai.child("actor")).source(source);
                scope.spawn(move || fill(&mut make(config)));
            }
        });
        assert!((39_000..=40_000).contains(&source.highest_bytes()));
        assert!(ai.stats().peak_bytes <= 40_000);
        assert_eq!(ai.stats().reserved_bytes, 0);
    }
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_refusal_lets_no_racing_charge_pass() {
    let gpu = Budget::new("gpu");
    gpu.set_limit(Some(300_000));
    let charge_all = || Vec::from_iter(std::iter::from_fn(|| gpu.try_charge(100).ok()));
    let held = thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(charge_all)).map(|one| one.join().unwrap())
    });
    assert_eq!((held.iter().flatten().count(), gpu.stats().peak_bytes), (3000, 300_000));
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_pool_serves_more_threads_at_once_than_it_has_caches() {
    const THREADS: u64 = 200;
    let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap();
    let all_alive = std::sync::Barrier::new(THREADS as usize);
    let play = |id| (0..300).all(|turn| *pool.alloc([id, turn]) == [id, turn]);
    thread::scope(|scope| {
        for id in 0..THREADS {
            let (play, all_alive) = (&play, &all_alive);
            scope.spawn(move || {
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| play(id)));
                all_alive.wait();
                assert!(outcome.unwrap());
            });
        }
    });
    assert_eq!((pool.stats().frees, pool.stats().live_bytes), (300 * THREADS, 0));
}

/// Bursts are long enough to earn the lock-free path, so it is won and lost all the time.
#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn no_chunk_is_given_to_two_threads() {
    for seed in 0..40 {
        let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap();
        let work = |id: u64| {
            let (mut rng, mut held) = (Rng(seed * 4 + id), Vec::new());
            for step in 0..5_000 {
                held.push((step, pool.alloc([id, step])));
                if held.len() > 50 {
                    let (step, value) = held.swap_remove(rng.below(50));
                    assert_eq!(*value, [id, step]);
                }
                match rng.below(1000) {
                    0 => thread::yield_now(),
                    1 => pool.trim(),
                    _ => {}
                }
            }
        };
        thread::scope(|scope| (0..4).for_each(|id| _ = scope.spawn(move || work(id))));
        assert_eq!(
            (pool.stats().allocs, pool.stats().frees, pool.stats().live_bytes),
            (20_000, 20_000, 0)
        );
    }
}

/// Runs what it is given before each of its allocations.
struct Interrupted(std::sync::Mutex<Box<dyn FnMut() + Send>>);

// SAFETY: both calls go unchanged to `System`.
unsafe impl GlobalAlloc for Interrupted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.lock().unwrap()();
        // SAFETY: the two contracts are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the two contracts are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_thread_waits_for_the_block_that_has_taken_the_last_of_a_limit() {
    let (budget, (is_admitted, admitted)) = (Budget::new("tight"), sync_channel(8));
    let pause = move || {
        is_admitted.send(()).unwrap();
        (0..3).for_each(|_| thread::yield_now());
    };
    let source = Box::leak(Box::new(Interrupted(std::sync::Mutex::new(Box::new(pause)))));
    let config = Config::new().budget(&budget).source(source);
    let pool = SyncPool::new(&SizeClasses::new(&[32]), config).unwrap();
    let _rest = budget.charge(16 * 128 - 128);
    budget.set_limit(Some(16 * 128));
    thread::scope(|scope| {
        let first = scope.spawn(|| pool.try_alloc(1u8));
        admitted.recv().unwrap();
        assert!(pool.try_alloc(2u8).is_ok() && first.join().unwrap().is_ok());
    });
}

/// The first thread is in full flow without the lock when the second comes. Where the system's fence
/// does nothing, as under Wine, the two then count over each other.
#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_cache_changes_hands_while_it_is_in_use() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    let pools = Vec::from_iter((0..300).map(|_| SyncPool::fixed(16, 4).unwrap()));
    let (warmed, visited) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let churn = |pool: &SyncPool, id: usize| {
        assert_eq!(**std::hint::black_box(&pool.alloc([id; 2])), [id; 2])
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for (at, pool) in pools.iter().enumerate() {
                while warmed.load(SeqCst) <= at {
                    thread::yield_now();
                }
                churn(pool, 2);
                visited.store(at + 1, SeqCst);
            }
        });
        for (at, pool) in pools.iter().enumerate() {
            (0..100).for_each(|_| churn(pool, 1));
            warmed.store(at + 1, SeqCst);
            (0..2000).take_while(|_| visited.load(SeqCst) <= at).for_each(|_| churn(pool, 1));
        }
    });
    assert!(pools.iter().map(SyncPool::stats).all(|stats| stats.allocs == stats.frees));
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn every_chunk_of_a_fixed_pool_is_open_to_the_next_thread() {
    let pool = SyncPool::fixed(8, 500).unwrap();
    let take_all = || std::iter::from_fn(|| pool.try_alloc(0u8).ok()).collect::<Vec<_>>().len();
    for _ in 0..200 {
        assert_eq!(take_all(), 500);
        assert_eq!(thread::scope(|scope| scope.spawn(take_all).join().unwrap()), 500);
    }
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_pool_that_was_promised_chunks_neither_refuses_nor_grows_among_threads() {
    const EACH: usize = 400;
    let reserved = SyncPool::new(&SizeClasses::new(&[8]), Config::new()).unwrap();
    reserved.reserve(Layout::new::<u64>(), 3 * EACH).unwrap();
    for pool in [SyncPool::fixed(8, 3 * EACH).unwrap(), reserved] {
        let all_are_full = std::sync::Barrier::new(3);
        let work = |seed| {
            let (mut rng, mut held) = (Rng(seed), Vec::new());
            for round in 0..=500 {
                held.truncate(rng.below(EACH));
                held.resize_with(EACH, || pool.alloc(seed));
                assert!(held.iter().all(|value| **value == seed));
                if round == 500 {
                    all_are_full.wait();
                }
            }
        };
        thread::scope(|scope| (0..3).for_each(|seed| _ = scope.spawn(move || work(seed))));
        let (stats, class) = (pool.stats(), pool.class_stats().next().unwrap());
        assert_eq!((class.live, class.peak, class.capacity), (0, 3 * EACH, 3 * EACH));
        assert_eq!((stats.frees, stats.peak_bytes), (stats.allocs, 3 * EACH * 8));
    }
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn chunks_that_wait_with_other_threads_are_not_in_the_peak() {
    let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap();
    let work = || (0..100_000u64).for_each(|n| drop((pool.alloc(n), pool.alloc([n; 2]))));
    work();
    thread::scope(|scope| _ = scope.spawn(work));
    assert_eq!(pool.stats().peak_bytes, 24);
    // Threads that keep taking the credit from each other make the pool give up exact peaks.
    thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(work)));
    assert!((24..=4 * 257 * 24).contains(&pool.stats().peak_bytes));
}

#[cfg(feature = "allocator-api2")]
#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn frees_by_address_go_on_while_other_threads_add_and_remove_blocks() {
    let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap();
    let work = |seed: u64| {
        let mut rng = Rng(seed);
        for _ in 0..100 {
            let lists = Vec::from_iter((0..rng.below(1000)).map(|_| {
                let mut list = allocator_api2::vec::Vec::new_in(&pool);
                list.resize(rng.below(80), seed);
                list
            }));
            assert!(lists.iter().flatten().all(|&item| item == seed));
            drop(lists);
            pool.trim();
        }
    };
    thread::scope(|scope| (0..3).for_each(|seed| _ = scope.spawn(move || work(seed))));
    pool.trim();
    assert_eq!((pool.stats().frees, pool.stats().reserved_bytes), (pool.stats().allocs, 0));
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_thread_that_only_frees_lets_memory_level_off() {
    let budget = Budget::new("orders");
    let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&budget)).unwrap();
    let (send, receive) = sync_channel(256);
    let consumer = thread::spawn(move || receive.iter().count());
    (0..100_000u64).for_each(|n| send.send(pool.alloc(n)).unwrap());
    drop((send, pool));
    assert_eq!(consumer.join().unwrap(), 100_000);
    assert!(budget.stats().peak_bytes <= 4096);
    assert_eq!((budget.stats().frees, budget.stats().reserved_bytes), (100_000, 0));
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn counts_never_go_back_while_another_thread_allocates() {
    let (budget, is_done) = (Budget::new("busy"), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                for make in EACH_ALLOCATOR {
                    let mut filler = make(Config::new().budget(&budget.child("actor")));
                    (0..50).for_each(|_| filler().unwrap());
                }
            }
        });
        let readings: Vec<_> = (0..50_000).map(|_| budget.stats()).collect();
        is_done.store(true, Relaxed);
        assert!(readings.iter().all(|stats| stats.frees <= stats.allocs));
        assert!(readings.is_sorted_by(|a, b| a.allocs <= b.allocs && a.frees <= b.frees));
    });
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn allocation_at_thread_exit_works_before_and_after_our_own_destructor() {
    struct LastWords(SyncPool, #[expect(dead_code)] SyncBox<u8>);
    impl Drop for LastWords {
        fn drop(&mut self) {
            (0..300).for_each(|n| drop(self.0.alloc(n)));
        }
    }
    thread_local! {
        static EARLY: RefCell<Option<LastWords>> = const { RefCell::new(None) };
        static LATE: RefCell<Option<LastWords>> = const { RefCell::new(None) };
    }
    let pool = SyncPool::fixed(8, 4).unwrap();
    let shared = pool.clone();
    let work = move || {
        EARLY.take();
        EARLY.set(Some(LastWords(shared.clone(), shared.alloc(1))));
        LATE.set(Some(LastWords(shared.clone(), shared.alloc(2))));
    };
    thread::spawn(work).join().unwrap();
    assert_eq!((pool.stats().allocs, pool.stats().frees), (602, 602));
}

#[cfg(unix)]
#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
#[cfg_attr(miri, ignore = "Miri cannot fork, so its OS layer has no fork handlers")]
fn a_fork_with_a_budget_or_pool_lock_held_lets_the_child_allocate() {
    let (budget, is_done) = (Budget::new("forking"), AtomicBool::new(false));
    let actor = budget.child("squad").child("actor");
    let on_buffer = Config::new().budget(&budget).buffer(crate::support::buffer(1 << 16));
    let shared = SyncPool::new(&SizeClasses::POWERS_OF_TWO, on_buffer).unwrap();
    let use_locks = || {
        (0..100).all(|n| shared.try_alloc(n).is_ok() && shared.try_alloc([0u8; 600]).is_ok())
            && spawnpool::Pool::fixed_with(8, 1, Config::new().budget(&budget.child("actor")))
                .is_ok()
            && shared.for_budget(&actor).unwrap().try_alloc(1).is_ok()
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                assert!(use_locks());
            }
        });
        let all_worked = (0..50).all(|_| crate::support::holds_after_fork(use_locks));
        is_done.store(true, Relaxed);
        assert!(all_worked);
    });
}

#[cfg(all(target_os = "linux", not(miri)))]
#[test]
fn a_fork_while_another_thread_is_in_its_cache_lets_the_child_trim() {
    let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap();
    let is_done = AtomicBool::new(false);
    let trims = || {
        pool.trim();
        pool.try_alloc(1u64).is_ok()
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                drop(pool.alloc(1u64));
            }
        });
        let all_worked = (0..50).all(|_| crate::support::holds_after_fork(trims));
        is_done.store(true, Relaxed);
        assert!(all_worked);
    });
}

/// `holds!(T: Trait)` is true or false, where a bound would only compile or not.
macro_rules! holds {
    ($Type:ty: $Trait:ident) => {{
        struct Probe<T>(std::marker::PhantomData<T>);
        #[allow(dead_code)]
        trait Otherwise {
            const HOLDS: bool = false;
        }
        impl<T> Otherwise for Probe<T> {}
        #[allow(dead_code)]
        impl<T: $Trait> Probe<T> {
            const HOLDS: bool = true;
        }
        Probe::<$Type>::HOLDS
    }};
}

#[test]
fn each_type_crosses_threads_exactly_when_that_is_safe() {
    use std::cell::Cell;
    use std::rc::Rc;

    use spawnpool::{
        Arena, Error, Handle, ObjectPool, Objects, ObjectsMut, Pool, PoolBox, PoolRc, PoolWeak,
        SyncArc, SyncWeak,
    };

    macro_rules! expect {
        ($send:literal, $sync:literal: $($Type:ty),*) => {$(
            assert_eq!((holds!($Type: Send), holds!($Type: Sync)), ($send, $sync), stringify!($Type));
        )*};
    }
    expect!(true, true: SyncPool, SyncBox<u8>, ObjectPool<u8>, Handle<Rc<u8>>, Budget, Config, Error);
    expect!(true, true: SyncArc<u8>, SyncWeak<[u8]>);
    expect!(false, false: PoolRc<u8>, PoolWeak<u8>, SyncArc<Cell<u8>>, SyncWeak<Cell<u8>>);
    expect!(true, false: Arena, SyncBox<Cell<u8>>, ObjectPool<Cell<u8>>, ObjectsMut<'static, Cell<u8>>);
    expect!(false, false: Pool, PoolBox<u8>, SyncBox<Rc<u8>>, ObjectPool<Rc<u8>>, Objects<'static, Cell<u8>>);
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn a_request_that_the_source_refuses_never_shows_in_the_peak() {
    let (budget, failing) = (Budget::new("shared"), Watched::new());
    failing.fail_after(0);
    let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&budget)).unwrap();
    let arena = spawnpool::Arena::new(Config::new().budget(&budget).source(failing)).unwrap();
    thread::scope(|scope| {
        scope.spawn(move || (0..50_000).for_each(|_| assert!(arena.reserve(1 << 30).is_err())));
        (0..50_000).for_each(|_| drop(pool.alloc([0u8; 1000])));
    });
    assert_eq!(budget.stats().peak_bytes, 1000);
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn the_peak_of_a_pool_that_grows_under_threads_is_never_low_and_at_most_their_stacks_high() {
    const KEPT: usize = 20_000;
    let pool = SyncPool::new(&SizeClasses::POWERS_OF_TWO, Config::new()).unwrap();
    let object = |id: u64| {
        (0..20).for_each(|step| drop(pool.alloc([id, step])));
        pool.alloc([id; 8])
    };
    let kept = thread::scope(|scope| {
        let workers =
            [(); 4].map(|()| scope.spawn(|| Vec::from_iter((0..KEPT as u64).map(object))));
        workers.map(|worker| worker.join().unwrap())
    });
    let (stats, live) = (pool.stats(), 4 * KEPT * 64);
    assert_eq!((stats.live_bytes, stats.allocs - stats.frees), (live, 4 * KEPT as u64));
    assert!((live..=live + 4 * 257 * (64 + 16)).contains(&stats.peak_bytes), "{stats:?}");
    drop(kept);
}
