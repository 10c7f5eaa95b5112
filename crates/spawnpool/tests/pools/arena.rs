use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use spawnpool::{Arena, Budget, Config, ErrorKind};

use crate::support::{Rng, Watched, buffer, panics, seeded};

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
            arena.reserve(100_000 + frame * 16).unwrap();
            arena.alloc(1u8);
            arena.reset();
        }
        assert_eq!(arena.stats().reserved_bytes, 100_000 + 99 * 16 + 16);
    }
}

#[test]
fn an_arena_grows_in_proportion_by_up_to_a_mib_and_keeps_its_blocks_through_a_reset() {
    let mut arena = Arena::new(Config::new()).unwrap();
    let mut reserved =
        Vec::from_iter((0..200_000).map(|_| (arena.alloc(0u128), arena.stats().reserved_bytes).1));
    reserved.dedup();
    let is_in_proportion = |step: &[usize]| match step[0] {
        ..32_768 => (step[0] * 11 / 4..=step[0] * 3).contains(&step[1]),
        _ => step[1] == step[0] + step[0].min(1 << 20),
    };
    assert!(reserved[0] == 512 && reserved.windows(2).all(is_in_proportion), "{reserved:?}");
    arena.reset();
    assert_eq!(Some(&arena.stats().reserved_bytes), reserved.last());
}

#[test]
fn a_frame_of_any_size_is_warm_after_its_first() {
    for (size, count) in
        [8, 24, 100, 1000].into_iter().flat_map(|size| (1..300).map(move |n| (size, n * n / 20)))
    {
        let source = Watched::new();
        let mut arena = Arena::new(Config::new().source(source)).unwrap();
        let mut frame = || {
            (0..count).for_each(|n| {
                _ = arena.alloc_layout(std::alloc::Layout::array::<u8>(size + n % 3).unwrap())
            });
            arena.reset();
            source.calls()
        };
        assert_eq!([frame(); 3], [(); 3].map(|()| frame()), "{count} of {size} B");
    }
}

#[test]
fn a_reserve_that_the_current_block_holds_takes_nothing() {
    let arena = Arena::new(Config::new()).unwrap();
    arena.alloc([0u8; 16]);
    let reserved = |bytes| arena.reserve(bytes).map(|()| arena.stats().reserved_bytes).unwrap();
    assert_eq!([480, 481].map(reserved), [512, 512 + 496 + 32]);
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
    arena.alloc([0u8; 96]);
    assert_eq!(arena.stats().reserved_bytes, 112);
    arena.reset();
    arena.alloc(0u8);
    assert_eq!(arena.stats().peak_bytes, 96);
}

#[test]
fn each_value_in_the_fallback_is_an_overflow() {
    let arena = Arena::new(Config::new().no_growth()).unwrap();
    (0..100).for_each(|_| _ = arena.alloc(0u8));
    assert_eq!(arena.stats().overflows, 100);
}

#[test]
fn a_bare_layout_gets_its_alignment() {
    let arena = Arena::new(Config::new()).unwrap();
    for align in [1, 256, 8, 4096] {
        let memory = arena.alloc_layout(std::alloc::Layout::from_size_align(10, align).unwrap());
        assert!(memory.addr().get().is_multiple_of(align));
    }
    assert_eq!(arena.stats().allocs, 4);
}

#[test]
fn text_is_copied_and_formatted_and_takes_only_its_length() {
    let arena = Arena::new(Config::new()).unwrap();
    let name = arena.alloc_str("Grünwald");
    let line = arena.alloc_fmt(format_args!("{name:>12} {:?}", [1, 2]));
    assert_eq!((&*line, arena.stats().allocs), ("    Grünwald [1, 2]", 2));
    assert_eq!(arena.stats().live_bytes, name.len() + line.len());
    assert_eq!(*arena.alloc_fmt(format_args!("{name:x<5000}")), format!("{name:x<5000}"));
}

#[test]
fn a_display_may_allocate_and_cannot_hide_a_refusal() {
    struct Careless<'a>(&'a Arena, usize);
    impl std::fmt::Display for Careless<'_> {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            (0..self.1)
                .for_each(|_| _ = f.write_str(self.0.try_alloc_str("é").map_or("é", |text| text)));
            Ok(())
        }
    }
    let arena = Arena::new(Config::new().buffer(buffer(4096))).unwrap();
    assert_eq!(*arena.alloc_fmt(format_args!("{}", Careless(&arena, 100))), "é".repeat(100));
    assert!(arena.try_alloc_fmt(format_args!("{}", Careless(&arena, 5000))).is_err());
}

#[test]
fn an_iterator_may_lie_about_its_length() {
    struct Liar(std::ops::Range<u32>, usize);
    impl Iterator for Liar {
        type Item = u32;
        fn next(&mut self) -> Option<u32> {
            self.0.next()
        }
        fn size_hint(&self) -> (usize, Option<usize>) {
            (self.1, Some(self.1))
        }
    }
    for config in [Config::new(), Config::new().buffer(buffer(4096))] {
        let mut arena = Arena::new(config).unwrap();
        for (len, claimed) in
            [(0, 9), (1000, 0), (1000, 3), (3, 1000), (1000, 1000), (5, usize::MAX)]
        {
            assert!(arena.alloc_iter(Liar(0..len, claimed)).iter().copied().eq(0..len));
            assert!(arena.stats().reserved_bytes < 2 << 20);
            arena.reset();
        }
        assert_eq!(arena.alloc_iter(std::iter::repeat_n((), 70)).len(), 70);
        assert_eq!((arena.stats().allocs, arena.stats().refused), (7, 0));
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn an_iterator_may_allocate_or_panic() {
    let arena = Arena::new(Config::new()).unwrap();
    assert!(panics(|| arena.alloc_iter((0..9u32).map(|n| 100 / (5 - n))).len()));
    assert_eq!(arena.stats().live_bytes, 0);
    let rows = arena.alloc_iter((0..3000).filter(|n| n % 3 == 0).map(|n| &*arena.alloc(n)));
    assert!(rows.iter().map(|row| **row).eq((0..3000).step_by(3)));
    assert!(arena.stats().live_bytes < 40_000);
}

#[cfg(feature = "allocator-api2")]
#[test]
fn the_last_list_gives_its_room_back() {
    use allocator_api2::vec::Vec;
    let arena = Arena::new(Config::new()).unwrap();
    for _ in 0..1000 {
        Vec::<u8, _>::with_capacity_in(4096, &arena).resize(4096, 1);
    }
    let stats = arena.stats();
    assert_eq!((stats.frees, stats.live_bytes, stats.peak_bytes), (1000, 0, 4096));
    assert_eq!(stats.reserved_bytes, 4096 + 16);
    let mut kept = Vec::with_capacity_in(4096, &arena);
    kept.push(7u8);
    kept.shrink_to_fit();
    let later = arena.alloc(8u8);
    assert_eq!((kept[0], arena.stats().live_bytes), (7, 2));
    drop(kept);
    assert_eq!((*later, arena.stats().live_bytes), (8, 2));
}

#[cfg(feature = "allocator-api2")]
#[test]
#[cfg_attr(feature = "checks", ignore = "the checks would write it all")]
fn small_values_between_dropped_lists_leave_no_trail_of_blocks() {
    for bytes in [300, 4096, 65_536, 3 << 20] {
        let arena = Arena::new(Config::new()).unwrap();
        for n in 0..1000u64 {
            drop(allocator_api2::vec::Vec::<u8, _>::with_capacity_in(bytes, &arena));
            arena.alloc(n);
        }
        assert!(arena.stats().reserved_bytes < 4 * arena.stats().peak_bytes, "{arena:?}");
    }
}

#[cfg(feature = "allocator-api2")]
#[test]
fn a_node_may_hold_a_list_in_its_own_arena() {
    struct Node<'a>(allocator_api2::vec::Vec<&'a Node<'a>, &'a Arena>);
    let arena = Arena::new(Config::new()).unwrap();
    let node = || arena.alloc_no_drop(Node(allocator_api2::vec::Vec::new_in(&arena)));
    let root = node();
    root.0.extend((0..100).map(|_| &*node()));
    assert_eq!(root.0.iter().filter(|child| child.0.is_empty()).count(), 100);
}

#[test]
#[cfg(target_pointer_width = "64")]
#[cfg_attr(feature = "checks", ignore = "the checks would write it all")]
fn counts_stay_exact_past_four_gib() {
    const STEP: usize = 700 << 20;
    let mut arena = Arena::new(Config::new()).unwrap();
    let mut last = 0;
    for _ in 0..7 {
        last =
            arena.alloc_layout(std::alloc::Layout::from_size_align(STEP, 16).unwrap()).addr().get();
        arena.alloc(0u128);
    }
    assert!(last > 0 && arena.stats().live_bytes == 7 * (STEP + 16));
    arena.reset();
    let stats = arena.stats();
    assert_eq!((stats.frees, stats.live_bytes, stats.peak_bytes), (14, 0, 7 * (STEP + 16)));
}

proptest! {
    #![proptest_config(seeded(60))]

    /// Each list of a frame drifts at its own rate, and some are made in scopes.
    #[test]
    fn however_sizes_drift_an_arena_reserves_a_few_times_its_largest_frame(
        lists in prop::collection::vec((0..21u32, -30..60isize, 1..20usize, any::<bool>()), 1..6),
        seed in any::<u64>(),
    ) {
        let (mut arena, mut rng, mut largest) = (Arena::new(Config::new()).unwrap(), Rng(seed), 0);
        let (mut lists, layout) = (lists, |bytes| std::alloc::Layout::array::<u8>(bytes).unwrap());
        for frame in 0..if cfg!(feature = "checks") { 20 } else { 400 } {
            rng.shuffle(&mut lists);
            for &(shift, drift, count, is_scoped) in &lists {
                let first = 1usize << shift;
                let bytes = first.saturating_add_signed(frame * drift * (first / 4096 + 1).cast_signed());
                let fill = |arena: &Arena| (0..count.min((1 << 21) / first)).for_each(|_| _ = arena.alloc_layout(layout(bytes)));
                if is_scoped { arena.scope(fill) } else { fill(&arena) }
            }
            let stats = arena.stats();
            largest = stats.peak_bytes.max(largest);
            assert!(stats.reserved_bytes <= 5 * largest + 2048, "{stats:?}");
            arena.reset();
        }
    }
}
