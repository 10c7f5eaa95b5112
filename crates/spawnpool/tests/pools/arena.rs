use std::sync::{Arc, Mutex};

use spawnpool::{Arena, Budget, Config, ErrorKind};

use crate::support::{Watched, buffer};

#[test]
fn a_warm_arena_never_calls_its_source() {
    let source = Watched::new();
    let mut arena = Arena::new(Config::new().source(source)).unwrap();
    let mut frame = || {
        (0..23).for_each(|shift| _ = arena.alloc_slice_with(1 << shift, |_| 0u8));
        arena.reset();
    };
    frame();
    let calls = source.calls();
    (0..3).for_each(|_| frame());
    assert_eq!(source.calls(), calls);
}

#[test]
fn an_oversized_value_that_keeps_growing_leaves_no_trail_of_blocks() {
    let mut arena = Arena::new(Config::new()).unwrap();
    for extra in 0..20 {
        arena.alloc_slice_with((2 << 20) + extra * 1000, |_| 0u8);
        arena.reset();
    }
    assert!(arena.stats().reserved_bytes < 3 << 20);
}

#[test]
fn owned_values_drop_newest_first() {
    struct Note(u8, Arc<Mutex<Vec<u8>>>);
    impl Drop for Note {
        fn drop(&mut self) {
            self.1.lock().unwrap().push(self.0);
        }
    }
    let (arena, order) = (Arena::new(Config::new()).unwrap(), Arc::default());
    (1..=3).for_each(|n| _ = arena.alloc_owned(Note(n, Arc::clone(&order))));
    drop(arena);
    assert_eq!(*order.lock().unwrap(), [3, 2, 1]);
}

#[test]
fn without_growth_only_the_reserve_is_there() {
    let arena = Arena::new(Config::new().no_growth().no_fallback()).unwrap();
    arena.reserve(80).unwrap();
    assert_eq!(std::iter::from_fn(|| arena.try_alloc(0u64).ok()).count(), 10);
    assert_eq!(arena.try_alloc(0u8).unwrap_err().kind(), ErrorKind::Full);
}

#[test]
fn nearly_all_of_a_buffer_or_a_limit_can_go_to_one_value_after_small_ones() {
    let budget = Budget::new("frame");
    budget.set_limit(Some(8192));
    for config in [
        Config::new().buffer(buffer(8192)),
        Config::new().buffer(&mut buffer(8200)[1..]),
        Config::new().budget(&budget),
    ] {
        let mut arena = Arena::new(config).unwrap();
        assert!(std::iter::from_fn(|| arena.try_alloc(0u64).ok()).count() > 950);
        arena.reset();
        assert!(arena.try_alloc([0u8; 8000]).is_ok());
    }
}

#[test]
fn a_slice_may_allocate_while_it_is_built() {
    let arena = Arena::new(Config::new()).unwrap();
    let rows = arena.alloc_slice_with(300, |row| &*arena.alloc_slice(&[row; 9]));
    assert!(rows.iter().enumerate().all(|(row, items)| **items == [row; 9]));
}

#[test]
fn a_reserve_that_keeps_growing_replaces_its_block() {
    let budget = Budget::new("frame");
    budget.set_limit(Some(150_000));
    for config in
        [Config::new(), Config::new().budget(&budget), Config::new().buffer(buffer(150_000))]
    {
        let mut arena = Arena::new(config).unwrap();
        for frame in 0..100 {
            arena.reserve(100_000 + frame * 8).unwrap();
            arena.alloc(1u8);
            arena.reset();
        }
        assert_eq!(arena.stats().reserved_bytes, 100_000 + 99 * 8 + 16);
    }
}

#[test]
fn blocks_double_from_512_bytes_up_to_a_mib_and_stay_through_a_reset() {
    let mut arena = Arena::new(Config::new()).unwrap();
    let mut reserved =
        Vec::from_iter((0..200_000).map(|_| (arena.alloc(0u128), arena.stats().reserved_bytes).1));
    reserved.dedup();
    assert!(reserved.into_iter().eq((9..=21).map(|shift| 1 << shift).chain([3 << 20, 4 << 20])));
    arena.reset();
    arena.alloc_slice_with(1 << 20, |_| 0u8);
    arena.reset();
    assert_eq!(arena.stats().reserved_bytes, (5 << 20) + 16);
}

#[test]
fn a_reserve_that_the_current_block_holds_takes_nothing() {
    let arena = Arena::new(Config::new()).unwrap();
    arena.alloc([0u8; 16]);
    let reserved = |bytes| arena.reserve(bytes).map(|()| arena.stats().reserved_bytes).unwrap();
    assert_eq!([480, 481].map(reserved), [512, 512 + 481 + 16]);
}

#[test]
fn spare_blocks_go_only_if_that_makes_room() {
    let budget = Budget::new("frame");
    budget.set_limit(Some(4096));
    let mut arena = Arena::new(Config::new().budget(&budget)).unwrap();
    arena.alloc([0u8; 1008]);
    arena.reset();
    assert!(arena.try_alloc([0u8; 4081]).is_err());
    assert_eq!(arena.stats().reserved_bytes, 1024);
    assert!(arena.try_alloc([0u8; 4080]).is_ok());
}

#[test]
fn the_peak_outlasts_a_reset_and_an_overflow_takes_only_a_header_more() {
    let mut arena = Arena::new(Config::new().no_growth()).unwrap();
    arena.alloc([0u8; 100]);
    assert_eq!(arena.stats().reserved_bytes, 116);
    arena.reset();
    arena.alloc(0u8);
    assert_eq!(arena.stats().peak_bytes, 100);
}
