//! Every fallible call, with the heap and the source failing at each step in turn.

#![cfg(all(feature = "allocator-api2", feature = "plan"))]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::mem::MaybeUninit;

use allocator_api2::vec::Vec as VecIn;
use spawnpool::{
    Arena, Budget, Config, ErrorKind, ObjectPool, Plan, Pool, Result, SizeClasses, SyncPool,
};

/// Serves both the blocks and the bookkeeping.
struct Failing;

thread_local! {
    /// The calls so far, and the range of those that fail.
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static FAILING: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    static HELD_BYTES: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: it passes on what `System` gives, or fails.
unsafe impl GlobalAlloc for Failing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (from, to) = FAILING.get();
        if (from..to).contains(&CALLS.replace(CALLS.get() + 1)) && !std::thread::panicking() {
            return std::ptr::null_mut();
        }
        HELD_BYTES.set(HELD_BYTES.get().wrapping_add(layout.size()));
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        HELD_BYTES.set(HELD_BYTES.get().wrapping_sub(layout.size()));
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static HEAP: Failing = Failing;

/// A call that is refused must work once the heap does.
fn insist<T>(mut call: impl FnMut() -> Result<T>) -> T {
    call().unwrap_or_else(|error| {
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        FAILING.set((0, 0));
        call().unwrap()
    })
}

fn push_all<A: allocator_api2::alloc::Allocator>(mut list: VecIn<u32, A>) {
    for item in 0..300 {
        if list.try_reserve(1).is_err() {
            FAILING.set((0, 0));
        }
        list.push(item);
    }
    assert!(list.iter().copied().eq(0..300));
}

/// `play` gets a supply of configs, which is made while the heap works.
fn at_each_step(play: fn(&mut dyn FnMut() -> Config, &Budget)) {
    let plan = "format = 'spawnpool-plan'\nversion = 1\narena.x.bytes = 99\nobject_pool.x.capacity = 300\n\
        pool.x = { classes = [8, 64], capacities = [300, 1] }";
    let plan = Plan::parse(plan).unwrap();
    let options: [&dyn Fn(Config) -> Config; 3] =
        [&|config| config, &Config::no_growth, &|config| config.name("x").plan(&plan)];
    for (option, failures) in options.into_iter().flat_map(|option| [(option, 1), (option, 1000)]) {
        for step in 0.. {
            let (held, budget) = (HELD_BYTES.get(), Budget::new("failing"));
            let mut configs =
                Vec::from_iter((0..4).map(|_| option(Config::new().budget(&budget).source(&HEAP))));
            CALLS.set(0);
            FAILING.set((step, step + failures));
            play(&mut || configs.pop().unwrap(), &budget);
            FAILING.set((0, 0));
            let (stats, calls) = (budget.stats(), CALLS.get());
            drop((configs, budget));
            assert_eq!(
                (stats.frees, stats.reserved_bytes, HELD_BYTES.get()),
                (stats.allocs, 0, held)
            );
            if calls <= step {
                assert!(step > 1);
                break;
            }
        }
    }
}

macro_rules! play_pool {
    ($Pool:ident) => {
        |config, _| {
            let fixed = insist(|| $Pool::fixed_with(64, 2, config()));
            let pool = insist(|| $Pool::new(&SizeClasses::POWERS_OF_TWO, config()));
            insist(|| pool.reserve(Layout::new::<u64>(), 9));
            let values: [_; 40] = std::array::from_fn(|n| insist(|| pool.try_alloc([n; 3])));
            let slices = [1, 900].map(|len| insist(|| pool.try_alloc_slice(&[7u8; 900][..len])));
            insist(|| pool.try_alloc_slice_with(40, |at| at));
            insist(|| pool.try_alloc_uninit::<[MaybeUninit<u8>; 300]>());
            push_all(VecIn::new_in(&pool));
            insist(|| fixed.try_alloc(1));
            assert!(values.iter().enumerate().all(|(n, value)| **value == [n; 3]));
            assert!(slices.iter().all(|slice| slice.iter().all(|&byte| byte == 7)));
        }
    };
}

#[test]
fn pools_lose_nothing() {
    at_each_step(play_pool!(Pool));
    at_each_step(play_pool!(SyncPool));
}

#[test]
fn object_pools_lose_nothing() {
    at_each_step(|config, _| {
        let mut fixed = insist(|| ObjectPool::fixed_with(70, config()));
        let mut pool = insist(|| ObjectPool::new(config()));
        let handles: [_; 80] = std::array::from_fn(|n| insist(|| pool.try_insert(n)));
        insist(|| pool.reserve(500));
        insist(|| pool.try_insert_with(|_| 0));
        insist(|| fixed.try_insert(1));
        insist(|| fixed.try_clone_from(&pool));
        assert!(fixed.iter().eq(&pool));
        assert!(handles.iter().enumerate().all(|(n, &handle)| pool[handle] == n));
    });
}

#[test]
fn arenas_and_charges_lose_nothing() {
    struct Owned;
    impl Drop for Owned {
        fn drop(&mut self) {}
    }
    at_each_step(|config, budget| {
        let arena = insist(|| Arena::new(config()));
        let _charge = insist(|| budget.try_charge(10));
        let first = insist(|| arena.try_alloc([1u8; 600]));
        insist(|| arena.try_alloc_owned(([0u8; 700], Owned)));
        insist(|| arena.try_alloc_slice(&[2u8; 2000]));
        insist(|| arena.try_alloc_slice_with(1000, |at| at));
        push_all(VecIn::new_in(&arena));
        insist(|| arena.scope(|scratch| scratch.try_alloc_iter(0..9000).map(|list| list.len())));
        insist(|| arena.reserve(50_000));
        assert_eq!(*first, [1; 600]);
    });
}
