//! `Arena::scope` and `scope_mut`.

use std::sync::Arc;

use proptest::prelude::*;
use spawnpool::{Arena, Budget, Config};

use crate::support::{Rng, Watched, buffer, panics, seeded};

#[test]
fn scratch_goes_back_while_results_pile_up_outside() {
    let source = Watched::new();
    for config in [Config::new().source(source), Config::new().buffer(buffer(64 << 10))] {
        let arena = Arena::new(config).unwrap();
        let result = |n| arena.scope(|scratch| &*arena.alloc(scratch.alloc([n; 4000])[7]));
        let results = Vec::from_iter((0..2000u64).map(result));
        assert!(results.into_iter().copied().eq(0..2000));
        let stats = arena.stats();
        assert_eq!((stats.allocs, stats.frees, stats.live_bytes), (4000, 2000, 16_000));
        assert_eq!(stats.peak_bytes, 48_000);
        assert!(stats.reserved_bytes <= 128 << 10);
    }
}

#[test]
fn a_warm_scope_never_calls_the_source() {
    let source = Watched::new();
    let mut arena = Arena::new(Config::new().source(source)).unwrap();
    let mut frame = || {
        for _ in 0..3 {
            arena.scope(|outer| {
                (0..300).for_each(|_| _ = outer.alloc([0u8; 100]));
                outer.scope(|inner| _ = (inner.alloc([0u8; 9000]), arena.alloc(0u8)));
            });
        }
        arena.reset();
    };
    (0..3).for_each(|_| frame());
    let calls = source.calls();
    (0..50).for_each(|_| frame());
    assert_eq!(source.calls(), calls);
}

#[test]
fn a_scope_and_its_arena_can_each_use_most_of_one_fixed_block() {
    let reserved = Arena::new(Config::new().no_growth().no_fallback()).unwrap();
    reserved.reserve(64 << 10).unwrap();
    for mut arena in [reserved, Arena::new(Config::new().buffer(buffer(64 << 10))).unwrap()] {
        for (inside, outside) in [(56_000, 100), (100, 56_000), (25_000, 8_000)] {
            arena.scope(|scratch| {
                let theirs = scratch.scope(|deeper| deeper.alloc_slice_with(inside, |_| 1u8).len());
                assert_eq!(
                    (theirs, arena.alloc_slice_with(outside, |_| 2u8).len()),
                    (inside, outside)
                );
            });
            arena.reset();
        }
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_panic_ends_a_scope_and_runs_only_its_destructors() {
    let (arena, token) = (Arena::new(Config::new()).unwrap(), Arc::new(()));
    assert!(panics(|| arena.scope(|scratch| {
        scratch.alloc_owned(token.clone());
        arena.alloc_owned(token.clone());
        scratch.alloc([0u8; 5000]);
        panic!()
    })));
    assert_eq!((Arc::strong_count(&token), arena.stats().frees), (2, 2));
}

/// What each open level holds, the arena first.
struct Model<'a> {
    rng: Rng,
    budget: &'a Budget,
    steps: usize,
    allocs: u64,
    peak: usize,
}

type Level<'a> = (&'a Arena, &'a std::cell::RefCell<Vec<(*const [u8], u8)>>);

impl Model<'_> {
    /// Allocates in any open level, and opens scopes on any.
    fn play(&mut self, levels: &[Level<'_>]) {
        while self.steps > 0 && (levels.len() == 1 || self.rng.below(9) > 0) {
            self.steps -= 1;
            let at =
                if self.rng.below(3) > 0 { levels.len() - 1 } else { self.rng.below(levels.len()) };
            let (arena, held) = levels[at];
            match self.rng.below(30) {
                0..5 if levels.len() < 12 => arena.scope(|scratch| {
                    self.play(&[levels, &[(scratch, &Vec::new().into())]].concat())
                }),
                7 if self.rng.below(20) == 0 => self.descend(levels, 12),
                5 => arena.trim(),
                6 => _ = arena.reserve(self.rng.below(9000)),
                _ => {
                    let (most, tag) = (2 << self.rng.below(14), self.allocs as u8);
                    if let Ok(value) = arena.try_alloc_slice_with(self.rng.below(most), |_| tag) {
                        held.borrow_mut().push((value, tag));
                        self.allocs += 1;
                    }
                }
            }
            self.check(levels);
        }
        for (value, tag) in levels.iter().flat_map(|(_, held)| held.borrow().clone()) {
            // SAFETY: its level is still open.
            assert!(unsafe { &*value }.iter().all(|&byte| byte == tag));
        }
    }

    /// Plays from further in than random steps would get.
    fn descend(&mut self, levels: &[Level<'_>], depth: usize) {
        if depth == 0 || levels.len() > 30 {
            return self.play(levels);
        }
        levels[levels.len() - 1].0.scope(|scratch| {
            let held = Vec::new().into();
            let levels = [levels, &[(scratch, &held)]].concat();
            self.descend(&levels, depth - 1);
            self.play(&levels);
        });
    }

    fn check(&mut self, levels: &[Level<'_>]) {
        let held = Vec::from_iter(levels.iter().flat_map(|(_, held)| held.borrow().clone()));
        let (stats, bytes) = (levels[0].0.stats(), held.iter().map(|(value, _)| value.len()).sum());
        assert_eq!((stats.allocs, stats.allocs - stats.frees), (self.allocs, held.len() as u64));
        // Each change of room may add padding.
        assert!((bytes..=bytes + 16 * held.len()).contains(&stats.live_bytes));
        self.peak = self.peak.max(stats.live_bytes);
        assert!((self.peak..self.peak + 16 * levels.len() + 1).contains(&stats.peak_bytes));
        self.peak = stats.peak_bytes;
        assert_eq!(self.budget.stats().live_bytes, stats.live_bytes);
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn scopes_match_their_model(seed in any::<u64>(), kind in 0..5) {
        let budget = Budget::new("frame");
        budget.set_limit((kind == 1).then_some(30_000));
        let config = Config::new().budget(&budget);
        let mut arena = Arena::new(match kind {
            2 => config.no_growth(),
            3 => config.no_growth().no_fallback(),
            4 => config.buffer(buffer(30_000)),
            _ => config,
        }).unwrap();
        let mut model = Model { rng: Rng(seed), budget: &budget, steps: 0, allocs: 0, peak: 0 };
        for _ in 0..4 {
            model.steps = 150;
            model.play(&[(&arena, &Vec::new().into())]);
            arena.reset();
            let held = std::cell::RefCell::new(Vec::new());
            for round in 0..6 {
                model.steps = 15;
                if round % 2 == 0 {
                    model.play(&[(&arena, &held)]);
                } else {
                    arena.scope_mut(|scratch| model.play(&[(scratch, &held.clone())]));
                    model.check(&[(&arena, &held)]);
                }
            }
            arena.reset();
        }
        arena.trim();
        assert_eq!(budget.stats().reserved_bytes, 0);
    }
}

#[test]
#[cfg_attr(feature = "checks", ignore = "the checks would write it all")]
fn results_of_large_scopes_leave_no_trail_of_blocks() {
    for result_bytes in [128, 40_000, 700_000] {
        let arena = Arena::new(Config::new()).unwrap();
        let bytes = |bytes| std::alloc::Layout::array::<u8>(bytes).unwrap();
        for _ in 0..60 {
            arena.scope(|scratch| {
                (0..20_000).for_each(|_| _ = scratch.alloc_layout(bytes(64)));
                arena.alloc_layout(bytes(result_bytes));
            });
        }
        assert!(arena.stats().reserved_bytes < 4 * arena.stats().peak_bytes, "{arena:?}");
    }
}

#[test]
fn scopes_leave_little_of_a_reserve_unused() {
    let mut arena = Arena::new(Config::new().no_growth().no_fallback()).unwrap();
    arena.reserve(1 << 20).unwrap();
    let take = |arena: &Arena, bytes| _ = arena.alloc_slice_with(bytes, |_| 0u8);
    arena.scope(|scratch| [250_000, 8, 600_000].map(|bytes| take(scratch, bytes)));
    arena.reset();
    arena.scope(|older| {
        (0..100)
            .for_each(|_| arena.scope(|younger| _ = (take(younger, 50_000), take(older, 4096))));
    });
    assert_eq!(arena.stats().live_bytes, 0);
}

fn fixed_arenas(bytes: usize) -> [Arena; 2] {
    let reserved = Arena::new(Config::new().no_growth().no_fallback()).unwrap();
    reserved.reserve(bytes).unwrap();
    [reserved, Arena::new(Config::new().buffer(buffer(bytes))).unwrap()]
}

fn take(arena: &Arena, bytes: usize) {
    arena.alloc_layout(std::alloc::Layout::array::<u8>(bytes).unwrap());
}

#[test]
fn a_scope_at_any_depth_can_use_nearly_all_of_a_fixed_arena() {
    fn within(arena: &Arena, depth: usize, work: &dyn Fn(&Arena)) {
        take(arena, 8);
        if depth == 0 { work(arena) } else { arena.scope(|inner| within(inner, depth - 1, work)) }
    }
    const MOST: usize = 250_000;
    let ways: [&dyn Fn(&Arena); 3] = [
        &|scratch| take(scratch, MOST),
        &|scratch| (0..MOST / 100).for_each(|_| take(scratch, 100)),
        &|scratch| _ = scratch.alloc_iter((0..MOST / 2).filter(|n| n % 8 > 5).map(|n| n as u64)),
    ];
    for mut arena in fixed_arenas(256 << 10) {
        for (depth, way) in [1, 2, 5, 20].into_iter().flat_map(|depth| ways.map(|way| (depth, way)))
        {
            // What earlier frames and scopes did must not have split the space.
            take(&arena, 100_000);
            arena.scope(|scratch| take(scratch, 8));
            arena.reset();
            for bytes in [100_000, 8, 30_000] {
                arena.scope(|scratch| (take(scratch, bytes), take(&arena, 200)));
            }
            within(&arena, depth, way);
            arena.reset();
        }
    }
}

#[test]
fn a_recursion_reserves_a_few_times_its_peak() {
    fn search(frame: &Arena, outer: &Arena, depth: usize, most: usize, rng: &mut Rng) {
        outer.scope(|scratch| {
            take(scratch, 1 + rng.below(most));
            for _ in 0..(1 + usize::from(depth < 5)).min(depth) {
                search(frame, scratch, depth - 1, most, rng);
                match rng.below(8) {
                    0 => take(frame, 48),
                    1 => take(outer, 160),
                    _ => {}
                }
            }
        })
    }
    for (depth, most) in [(4, 1000), (6, 100_000), (40, 200), (40, 9000), (600, 16), (600, 2000)] {
        let (mut frame, mut rng) = (Arena::default(), Rng(1));
        for _ in 0..20 {
            (0..5).for_each(|_| search(&frame, &frame, depth, most, &mut rng));
            frame.reset();
        }
        assert!(frame.stats().reserved_bytes <= 4 * frame.stats().peak_bytes, "{depth}: {frame:?}");
    }
}

/// With checks, aligning a value takes room for guards, which must stay with it.
#[test]
fn a_space_that_is_cut_short_keeps_what_its_aligned_values_need() {
    for align in (4..12).map(|shift| 1 << shift) {
        let arena = Arena::with_capacity(8192);
        let mut values = Vec::new();
        for tag in 0..20 {
            values.push(&*arena.alloc([tag; 3]));
            arena.alloc_layout(std::alloc::Layout::from_size_align(1, align).unwrap());
            arena.trim();
            values.push(&*arena.alloc([tag; 3]));
            arena.scope(|scratch| _ = scratch.alloc([u8::MAX; 100]));
        }
        assert!(values.iter().zip(0..).all(|(value, at)| **value == [at / 2u8; 3]));
    }
}

#[test]
fn an_exclusive_scope_uses_the_same_memory_again() {
    let mut arena = Arena::default();
    let address = |scratch: &Arena| std::ptr::from_ref(scratch.alloc(0u64)).addr();
    let before = address(&arena);
    let addresses = [(); 3].map(|()| arena.scope_mut(address));
    assert!(cfg!(feature = "checks") || addresses == [before + 8; 3]);
    let stats = arena.stats();
    assert_eq!((stats.allocs, stats.frees, stats.live_bytes, stats.peak_bytes), (4, 3, 8, 16));
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn an_exclusive_scope_runs_only_its_own_destructors_even_in_a_panic() {
    let (mut arena, token) = (Arena::default(), Arc::new(()));
    for older in 1..3 {
        assert!(panics(|| arena.scope_mut(|scratch| {
            scratch.alloc_owned(token.clone());
            take(scratch, 5000);
            panic!()
        })));
        assert_eq!(Arc::strong_count(&token), older);
        arena.alloc_owned(token.clone());
    }
}

#[test]
fn an_exclusive_scope_leaves_the_live_bytes_as_they_were() {
    for config in [Config::new(), Config::new().no_growth()] {
        let mut arena = Arena::new(config).unwrap();
        for bytes in [1, 300, 5000, 7, 20_000, 100] {
            arena.alloc([0u8; 3]);
            let before = arena.stats().live_bytes;
            arena.scope_mut(|scratch| (0..3).for_each(|_| take(scratch, bytes)));
            assert_eq!(arena.stats().live_bytes, before);
        }
    }
}
