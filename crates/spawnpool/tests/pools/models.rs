//! Random calls on each allocator, held against a plain model after every step.

use std::alloc::Layout;
use std::collections::BTreeMap;

use proptest::prelude::*;
use spawnpool::{Arena, Budget, Config, ObjectPool, Pool, SizeClasses, Stats, SyncPool};

use crate::support::{Watched, seeded};

#[derive(Clone, Copy, Debug)]
enum Step {
    Alloc { len: usize, times: usize },
    Free { pick: usize, times: usize },
    Reserve(usize),
    Trim,
    FreeAll,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let times = || prop_oneof![4 => Just(1), 1 => 1..150usize];
    let step = prop_oneof![
        10 => (prop_oneof![0..60usize, 0..700usize], times()).prop_map(|(len, times)| Step::Alloc { len, times }),
        10 => (0..10_000usize, times()).prop_map(|(pick, times)| Step::Free { pick, times }),
        1 => (0..200usize).prop_map(Step::Reserve),
        2 => Just(Step::Trim),
        1 => Just(Step::FreeAll),
    ];
    prop::collection::vec(step, 0..120)
}

/// The options of a config, and what the counts ought to be.
struct Model {
    budget: Budget,
    source: &'static Watched,
    expected: Stats,
}

impl Model {
    fn new((grows, falls_back, limit): (bool, bool, Option<usize>)) -> (Self, Config) {
        let model = Self {
            budget: Budget::new("model"),
            source: Watched::new(),
            expected: Stats::default(),
        };
        model.budget.set_limit(limit);
        let config = Config::new().budget(&model.budget).source(model.source);
        let config = if grows { config } else { config.no_growth() };
        (model, if falls_back { config } else { config.no_fallback() })
    }

    fn outcome<T>(&mut self, result: spawnpool::Result<T>) -> Option<T> {
        self.expected.refused += u64::from(result.is_err());
        result.ok()
    }

    fn allocated(&mut self, bytes: usize) {
        self.expected.allocs += 1;
        self.expected.live_bytes += bytes;
        self.expected.peak_bytes = self.expected.peak_bytes.max(self.expected.live_bytes);
    }

    fn freed(&mut self, bytes: usize) {
        self.expected.frees += 1;
        self.expected.live_bytes -= bytes;
    }

    #[track_caller]
    fn check(&mut self, actual: Stats) {
        (self.expected.reserved_bytes, self.expected.overflows) =
            (self.source.bytes(), actual.overflows);
        assert_eq!(actual, self.expected);
        let mut of_budget = self.expected;
        of_budget.peak_bytes = self.source.highest_bytes();
        assert_eq!(self.budget.stats(), of_budget);
        assert!(self.budget.limit().is_none_or(|limit| of_budget.peak_bytes <= limit));
    }
}

fn options() -> impl Strategy<Value = (bool, bool, Option<usize>)> {
    (prop::bool::weighted(0.7), any::<bool>(), prop::option::of(0..40_000usize))
}

macro_rules! pool_matches_its_model {
    ($Pool:ident, $options:ident, $steps:ident) => {{
        const CLASSES: [usize; 5] = [8, 24, 64, 200, 520];
        let (mut model, config) = Model::new($options);
        let pool = $Pool::new(&SizeClasses::new(&CLASSES), config).unwrap();
        let (mut held, mut class_peaks) = (Vec::new(), [0; CLASSES.len()]);
        for step in $steps {
            let (pick, frees) = match step {
                Step::Alloc { len, times } => {
                    for _ in 0..times {
                        let (tag, overflows) =
                            (model.expected.allocs as u8, pool.stats().overflows);
                        let Some(value) = model.outcome(pool.try_alloc_slice_with(len, |_| tag))
                        else {
                            continue;
                        };
                        let class = CLASSES.into_iter().find(|&class| class >= len && len > 0);
                        let bytes =
                            class.filter(|_| pool.stats().overflows == overflows).unwrap_or(len);
                        model.allocated(bytes);
                        held.push((value, tag, bytes));
                    }
                    (0, 0)
                }
                Step::Reserve(count) => {
                    if model.outcome(pool.reserve(Layout::new::<[u8; 20]>(), count)).is_some() {
                        assert!(
                            pool.class_stats()
                                .any(|c| c.chunk_size == 24 && c.capacity - c.live >= count)
                        );
                    }
                    (0, 0)
                }
                Step::Trim => {
                    pool.trim();
                    assert!(pool.class_stats().all(|class| class.live > 0 || class.capacity == 0));
                    (0, 0)
                }
                Step::Free { pick, times } => (pick, times),
                Step::FreeAll => (7, usize::MAX),
            };
            for _ in 0..frees.min(held.len()) {
                let (value, tag, bytes) = held.swap_remove(pick % held.len());
                assert!(value.iter().all(|&byte| byte == tag));
                model.freed(bytes);
            }
            model.check(pool.stats());
            for (class, peak) in pool.class_stats().zip(&mut class_peaks) {
                *peak = class.live.max(*peak);
                assert_eq!(class.peak, *peak);
            }
        }
        drop(pool);
        drop(held);
        assert_eq!(model.source.bytes(), 0);
    }};
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_pool_matches_its_model(options in options(), steps in steps()) {
        pool_matches_its_model!(Pool, options, steps);
    }

    #[test]
    fn a_sync_pool_matches_its_model(options in options(), steps in steps()) {
        pool_matches_its_model!(SyncPool, options, steps);
    }

    #[test]
    fn an_object_pool_matches_its_model(options in options(), steps in steps()) {
        let (mut model, config) = Model::new(options);
        let mut pool = ObjectPool::<[u64; 3]>::new(config).unwrap();
        let (mut live, mut dead) = (BTreeMap::new(), Vec::new());
        for step in steps {
            let before = dead.len();
            match step {
                Step::Alloc { times, .. } => for _ in 0..times {
                    let value = [model.expected.allocs; 3];
                    let Some(handle) = model.outcome(pool.try_insert(value)) else { continue };
                    assert!(live.insert(handle, (value, &raw const pool[handle])).is_none());
                    model.allocated(24);
                },
                Step::Free { pick, times: 1 } => if let Some(&handle) = live.keys().nth(pick % live.len().max(1)) {
                    assert_eq!(pool.remove(handle), live.remove(&handle).map(|(value, _)| value));
                    dead.push(handle);
                },
                Step::Free { pick, .. } => {
                    let goes = |value: &[u64; 3]| value[0] % 3 == pick as u64 % 3;
                    pool.retain(|_, value| !goes(value));
                    dead.extend(live.extract_if(.., |_, (value, _)| goes(value)).map(|(handle, _)| handle));
                }
                Step::Reserve(count) => if model.outcome(pool.reserve(count)).is_some() {
                    assert!(pool.capacity() - pool.len() >= count);
                },
                Step::Trim => pool.trim(),
                Step::FreeAll => {
                    pool.clear();
                    dead.extend(std::mem::take(&mut live).into_keys());
                }
            }
            (before..dead.len()).for_each(|_| model.freed(24));
            assert!(pool.iter().map(|(handle, value)| (handle, (*value, &raw const *value))).eq(live.clone()));
            assert_eq!(pool.iter_mut().len(), live.len());
            assert!(dead.iter().all(|&handle| pool.remove(handle).is_none()));
            model.check(pool.stats());
        }
        drop(pool);
        assert_eq!(model.source.bytes(), 0);
    }

    #[test]
    fn an_arena_matches_its_model(options in options(), steps in steps()) {
        let (mut model, config) = Model::new(options);
        let mut arena = Arena::new(config).unwrap();
        for frame in steps.split(|step| matches!(step, Step::FreeAll)) {
            let mut held = Vec::new();
            for &step in frame {
                match step {
                    Step::Alloc { len, times } => for _ in 0..times {
                        let (tag, before) = (model.expected.allocs as u16, arena.stats().live_bytes);
                        let Some(value) = model.outcome(arena.try_alloc_slice_with(len, |_| tag)) else { continue };
                        let bytes = arena.stats().live_bytes - before;
                        assert!((2 * len..2 * len + 16).contains(&bytes));
                        model.allocated(bytes);
                        held.push((value, tag));
                    },
                    Step::Reserve(bytes) => _ = model.outcome(arena.reserve(bytes * 8)),
                    Step::Trim => arena.trim(),
                    Step::Free { .. } | Step::FreeAll => {}
                }
                model.check(arena.stats());
            }
            assert!(held.iter().all(|(value, tag)| value.iter().all(|item| item == tag)));
            arena.reset();
            (model.expected.frees, model.expected.live_bytes) = (model.expected.allocs, 0);
            model.check(arena.stats());
        }
        arena.trim();
        assert_eq!(model.source.bytes(), 0);
    }
}
