//! A copy of an `ObjectPool` goes on exactly as the original does.

use std::rc::Rc;

use proptest::prelude::*;
use spawnpool::{Budget, Config, ErrorKind, Handle, ObjectPool};

use crate::support::{Rng, Watched, buffer, panics, seeded};

/// One of each kind: growing, under a limit that only makes its blocks small, fixed, and overflowing.
pub(crate) fn pool_of_kind<T>(kind: usize) -> ObjectPool<T> {
    let budget = Budget::new("copies");
    budget.set_limit((kind == 1).then_some(size_of::<T>().max(1) * 4000));
    let config = Config::new().budget(&budget);
    match kind {
        0 | 1 => ObjectPool::new(config),
        2 => ObjectPool::fixed_with(150, config),
        _ => ObjectPool::new(config.no_growth()),
    }
    .unwrap()
}

/// Makes random calls, and gives every handle that came of them or was seen in between.
pub(crate) fn play<T: From<u32>>(pool: &mut ObjectPool<T>, seed: u64) -> Vec<Option<u64>> {
    let (mut rng, mut seen) = (Rng(seed), Vec::new());
    for _ in 0..rng.below(25) {
        let count = rng.below(120);
        match rng.below(12) {
            0..5 => seen.extend(
                (0..count).map(|n| pool.try_insert(T::from(n as u32)).ok().map(Handle::to_bits)),
            ),
            5..8 => {
                let mut handles = Vec::from_iter(pool.keys());
                rng.shuffle(&mut handles);
                handles
                    .iter()
                    .take(count)
                    .for_each(|&handle| assert!(pool.remove(handle).is_some()));
            }
            8 => pool.retain(|handle, _| (handle.to_bits() as u32 as usize) / 70 != count % 4),
            9 => pool.reserve(count).unwrap(),
            _ => pool.trim(),
        }
        seen.extend(pool.keys().map(|handle| Some(handle.to_bits())));
    }
    seen
}

#[derive(Clone, Debug, PartialEq)]
struct Owning(Box<u32>);

impl From<u32> for Owning {
    fn from(value: u32) -> Self {
        Self(Box::new(value))
    }
}

struct Wide(#[expect(dead_code)] [u32; 250]);

impl From<u32> for Wide {
    fn from(value: u32) -> Self {
        Self([value; _])
    }
}

fn copies_go_on_alike<T: From<u32> + Clone + PartialEq>(kinds: [usize; 2], seeds: [u64; 4]) {
    let [mut original, mut used] = kinds.map(pool_of_kind::<T>);
    play(&mut used, seeds[0]);
    for seed in &seeds[1..] {
        play(&mut original, *seed);
        let mut fresh = original.clone();
        used.clone_from(&original);
        assert!([&fresh, &used].iter().all(|copy| copy.iter().eq(&original)));
        let expected = play(&mut original, !seed);
        for copy in [&mut fresh, &mut used] {
            assert_eq!(play(copy, !seed), expected);
            let stats = copy.stats();
            assert_eq!(
                ((stats.allocs - stats.frees) as usize, stats.live_bytes),
                (original.len(), original.stats().live_bytes)
            );
        }
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_copy_goes_on_as_the_original_does(from in 0..4usize, into in 0..4usize, seeds in any::<[u64; 4]>()) {
        copies_go_on_alike::<u64>([from, into], seeds);
        copies_go_on_alike::<Owning>([from, into], seeds);
    }

    /// A type has other sizes on 32 and 64 bits.
    #[test]
    fn handles_depend_neither_on_the_size_nor_on_limits(kind in 0..4usize, seed in any::<u64>()) {
        let other_kind = if kind < 2 { 1 - kind } else { kind };
        assert_eq!(play(&mut pool_of_kind::<u32>(kind), seed), play(&mut pool_of_kind::<Wide>(other_kind), seed));
    }
}

#[test]
fn a_warm_snapshot_calls_no_source_and_reuses_its_objects_memory() {
    let source = Watched::new();
    let mut world = ObjectPool::new(Config::new().source(source).name("world")).unwrap();
    world.extend((0..1000).map(|n| vec![n; 3]));
    let mut snapshot = world.clone();
    let (calls, first) = (source.calls(), world.keys().next().unwrap());
    let list = snapshot[first].as_ptr();
    world.retain(|_, list| list[0] % 3 == 0);
    snapshot.clone_from(&world);
    world.extend((0..500).map(|n| vec![n]));
    world.clone_from(&snapshot);
    assert_eq!((source.calls(), snapshot[first].as_ptr(), world.len()), (calls, list, 334));
}

#[test]
fn a_refused_copy_loses_nothing() {
    let budget = Budget::new("snapshots");
    budget.set_limit(Some(1000));
    let mut small = ObjectPool::new(Config::new().budget(&budget)).unwrap();
    small.extend(0..100u64);
    assert_eq!(small.try_clone().unwrap_err().kind(), ErrorKind::OverBudget);
    assert!(small.try_clone_from(&ObjectPool::from_iter(0..1000)).is_err());
    assert!(small.values().copied().eq(0..100));
}

#[test]
fn a_copy_of_a_pool_in_a_buffer_is_as_full() {
    let mut pool = ObjectPool::fixed_with(2, Config::new().buffer(buffer(16))).unwrap();
    pool.extend([1u64, 2]);
    assert_eq!(pool.clone().try_insert(3).unwrap_err().kind(), ErrorKind::Full);
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_clone_that_panics_leaves_a_sound_pool() {
    struct Touchy(u32, Rc<()>);
    impl Clone for Touchy {
        fn clone(&self) -> Self {
            assert_ne!(self.0, 170);
            Self(self.0, self.1.clone())
        }
    }
    let token = Rc::new(());
    for kinds in [[0, 0], [3, 3], [3, 0], [0, 3]] {
        let [mut source, mut target] = kinds.map(pool_of_kind);
        source.extend((0..200).map(|n| Touchy(n, token.clone())));
        target.extend((0..300).map(|_| Touchy(0, token.clone())));
        target.retain(|handle, _| handle.to_bits() % 3 > 0);
        assert!(panics(|| target.clone_from(&source)) && panics(|| source.clone()));
        assert_eq!(Rc::strong_count(&token), 1 + source.len() + target.iter().count());
        target.extend((0..300).map(|_| Touchy(0, token.clone())));
        assert_eq!(target.len(), target.iter().count());
    }
    assert_eq!(Rc::strong_count(&token), 1);
}

#[test]
fn a_copy_takes_memory_for_its_objects_and_not_for_an_old_peak() {
    let mut pool = ObjectPool::from_iter((0..12_000).map(|_| [0u64; 8]));
    pool.reserve(50_000).unwrap();
    // The first 16 stay recent, and so need memory too.
    pool.retain(|handle, _| handle.index() % 1000 == 500);
    assert_eq!(pool.clone().stats().reserved_bytes, (16 + 12 * 8) * 64);
}

#[test]
fn a_rollback_fits_where_the_pool_once_did() {
    let budget = Budget::new("orcs");
    let mut orcs = ObjectPool::new(Config::new().budget(&budget)).unwrap();
    let (mut late, mut early) = (ObjectPool::default(), ObjectPool::default());
    orcs.extend((0..4096).map(|value| [value; 8]));
    orcs.retain(|handle, _| handle.index() >= 3072);
    orcs.trim();
    late.clone_from(&orcs);
    orcs.clear();
    orcs.trim();
    budget.set_limit(Some(1024 * 32));
    orcs.extend((0..1024).map(|_| [7; 8]));
    early.clone_from(&orcs);
    // Each has no use for the other's blocks, which fill the limit.
    for snapshot in [&late, &early, &late] {
        orcs.try_clone_from(snapshot).unwrap();
        assert!(orcs == *snapshot && budget.stats().reserved_bytes == 1024 * 32);
    }
}
