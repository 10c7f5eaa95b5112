//! What the library itself takes from the heap.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use spawnpool::{
    Arena, Budget, Config, Handle, HandleMap, ObjectPool, Pool, SizeClasses, SyncPool,
};

struct Counting;

thread_local! {
    static TAKEN: Cell<usize> = const { Cell::new(0) };
    /// Reading it takes the tree's lock.
    static READS: Cell<Option<&'static Budget>> = const { Cell::new(None) };
}

// SAFETY: both calls go unchanged to `System`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        READS.get().map(Budget::stats);
        // As glibc does: 8 bytes in front, and steps of 16.
        TAKEN.set(TAKEN.get() + (layout.size() + 8).next_multiple_of(16).max(32));
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static HEAP: Counting = Counting;

fn taken_by<R>(work: impl FnOnce() -> R) -> usize {
    let before = TAKEN.get();
    let _kept = std::hint::black_box(work());
    TAKEN.get() - before
}

#[test]
#[cfg_attr(feature = "checks", ignore = "the checks take more")]
fn a_budget_and_a_share_of_a_pool_cost_an_actor_at_most_512_bytes() {
    const ACTORS: usize = 10_000;
    let ai = Budget::new("ai");
    // Those of a pool that cannot grow have no run, and so are all bookkeeping.
    let config = || Config::new().budget(&ai);
    let (local, shared) = (
        Pool::fixed_with(64, 8, config()).unwrap(),
        SyncPool::fixed_with(64, 8, config()).unwrap(),
    );
    let costs = [
        taken_by(|| {
            Vec::from_iter((0..ACTORS).map(|_| local.for_budget(&ai.child("actor")).unwrap()))
        }),
        taken_by(|| {
            Vec::from_iter((0..ACTORS).map(|_| shared.for_budget(&ai.child("actor")).unwrap()))
        }),
    ];
    assert!(costs.iter().all(|cost| (100..=512).contains(&(cost / ACTORS))), "{costs:?}");
}

#[test]
#[cfg_attr(feature = "checks", ignore = "the checks take more")]
fn a_small_pool_has_little_bookkeeping() {
    let costs = [taken_by(|| Pool::fixed(64, 8)), taken_by(|| SyncPool::fixed(64, 8))];
    assert!(costs.iter().all(|cost| (100..750).contains(cost)), "{costs:?}");
}

#[test]
fn reading_stats_and_being_refused_never_allocate() {
    let budget = Budget::new("hud");
    budget.set_limit(Some(0));
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&budget.child("actor")))
        .unwrap();
    assert_eq!(
        taken_by(|| (
            pool.try_alloc(1u8),
            budget.stats(),
            pool.stats(),
            pool.class_stats().count()
        )),
        0
    );
}

#[test]
fn allocators_on_buffers_grow_without_the_heap() {
    let on_buffer = || Config::new().buffer(support::buffer(1 << 16));
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, on_buffer()).unwrap();
    let (mut objects, arena) =
        (ObjectPool::new(on_buffer()).unwrap(), Arena::new(on_buffer()).unwrap());
    let grow =
        |n: usize| (pool.alloc_slice_with(n * 2, |_| 0u8), objects.insert(n), &*arena.alloc(n));
    assert_eq!(taken_by(|| std::array::from_fn::<_, 150, _>(grow)), 0);
}

#[test]
fn a_report_allocates_nothing_under_the_trees_lock() {
    static TOP: std::sync::LazyLock<Budget> = std::sync::LazyLock::new(|| Budget::new("top"));
    let _children = Vec::from_iter((0..100).map(|at| TOP.child(&at.to_string())));
    READS.set(Some(&TOP));
    assert!(spawnpool::report().entries().len() > 100);
}

#[test]
fn pools_that_are_copied_back_and_forth_stop_allocating() {
    let (mut world, mut snapshot) = (ObjectPool::default(), ObjectPool::from_iter(0..100));
    world.reserve(150).unwrap();
    world.extend(0..150);
    let mut round = || (snapshot.clone_from(&world), world.clone_from(&snapshot));
    round();
    assert_eq!(taken_by(|| (0..5).for_each(|_| _ = round())), 0);
}

#[test]
fn a_wrong_bit_in_a_handle_costs_a_map_little() {
    for bit in 0..32 {
        let handle = Handle::<()>::from_bits(1 << 32 | 1 << bit);
        let taken = taken_by(|| HandleMap::from_iter([(handle, [0u64; 4])]).clone());
        assert!(taken < 80_000, "{taken} B for bit {bit}");
    }
}

#[test]
#[cfg_attr(any(miri, feature = "checks"), ignore = "it has millions of objects")]
fn no_insert_moves_more_than_one_segment_of_the_tables() {
    let mut pool = ObjectPool::default();
    let most = (0..5_000_000).map(|_| taken_by(|| pool.insert(0u8))).max();
    assert!(most < Some(7 << 20), "{most:?}");
}

#[cfg(feature = "serde")]
#[test]
fn neither_a_claimed_length_nor_a_free_slot_allocates_room_for_objects() {
    type Large = [[u64; 32]; 32];
    let free_slots = [&[1, 100][..], &[0, 2].repeat(100), &[0, 0]].concat();
    let claim = [1, 0xFF, 0xFF, 0xFF, 0xFF, 0x0F];
    for (save, is_whole) in [(&free_slots[..], true), (&claim, false)] {
        let taken = taken_by(|| {
            assert_eq!(postcard::from_bytes::<ObjectPool<Large>>(save).is_ok(), is_whole)
        });
        assert!(taken < size_of::<Large>(), "{taken}");
    }
}
