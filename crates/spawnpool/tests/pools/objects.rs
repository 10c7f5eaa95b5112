use std::hash::{BuildHasher, RandomState};

use spawnpool::{Config, ErrorKind, Handle, ObjectPool};

use crate::support::{Watched, buffer, panics};

#[test]
fn a_full_pool_is_a_failed_spawn_that_makes_no_value() {
    let mut pool = ObjectPool::fixed_with(2, Config::new().buffer(buffer(16))).unwrap();
    let own = pool.insert_with(Handle::to_bits);
    assert_eq!(pool[own], own.to_bits());
    pool.insert(0);
    assert_eq!(pool.try_insert_with(|_| unreachable!()).unwrap_err().kind(), ErrorKind::Full);
    pool.clear();
    pool.trim();
    assert_eq!(pool.capacity(), 2);
}

#[test]
fn a_pool_that_is_given_up_yields_its_objects_and_drops_the_rest() {
    let (mut pool, counted) = (ObjectPool::new(Config::new()).unwrap(), std::rc::Rc::new(()));
    (0..300).for_each(|number| _ = pool.insert((number, counted.clone())));
    pool.retain(|_, (number, _)| *number % 3 == 0 && !(64..192).contains(number));
    let expected = Vec::from_iter(pool.iter().map(|(handle, (number, _))| (handle, *number)));
    let mut objects = pool.into_iter().map(|(handle, (number, _))| (handle, number));
    assert!(objects.by_ref().take(50).eq(expected[..50].iter().copied()));
    assert_eq!((objects.len(), std::rc::Rc::strong_count(&counted)), (8, 9));
    drop(objects);
    assert_eq!(std::rc::Rc::strong_count(&counted), 1);
    assert_eq!(ObjectPool::<u8>::fixed(1).unwrap().into_iter().next(), None);
}

#[test]
fn disjoint_borrows_need_different_live_handles() {
    let mut pool = ObjectPool::new(Config::new()).unwrap();
    let [a, b, gone] = [1, 2, 3].map(|n| pool.insert(n));
    pool.remove(gone);
    assert_eq!(pool.get_disjoint_mut([a, b]), Some([&mut 1, &mut 2]));
    assert_eq!(pool.get_disjoint_mut([a, a]), None);
    assert_eq!(pool.get_disjoint_mut([a, gone]), None);
}

#[test]
fn an_overflow_goes_back_to_the_fallback_when_removed() {
    let source = Watched::new();
    let mut pool = ObjectPool::new(Config::new().source(source).no_growth()).unwrap();
    pool.reserve(1).unwrap();
    let [_, spilled] = [1u64, 2].map(|n| pool.insert(n));
    assert_eq!((pool.stats().overflows, source.bytes()), (1, 16));
    assert_eq!(pool.remove(spilled), Some(2));
    assert_eq!(source.bytes(), 8);
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_handle_that_escaped_a_panicking_insert_stays_dead() {
    let mut pool = ObjectPool::<u8>::fixed(1).unwrap();
    let mut escaped = None;
    assert!(panics(|| pool.insert_with(|handle| {
        escaped = Some(handle);
        panic!("no value")
    })));
    pool.insert(1);
    assert_eq!((pool.get(escaped.unwrap()), pool.len()), (None, 1));
}

#[test]
fn a_refused_reserve_leaves_the_buffer_as_it_was() {
    let [plain, after_refusal] = [0, 14_000].map(|count| {
        let mut pool = ObjectPool::new(Config::new().buffer(buffer(1 << 16))).unwrap();
        assert_eq!(pool.reserve(count).is_err(), count > 0);
        std::iter::from_fn(|| pool.try_insert(0u64).ok()).count()
    });
    assert!(plain >= 4500 && after_refusal == plain);
}

#[test]
fn lengths_and_lookups_follow_each_change() {
    let mut pool = ObjectPool::new(Config::new()).unwrap();
    assert!(pool.is_empty());
    let [gone, a, b] = [0, 1, 2].map(|n| pool.insert(n));
    pool.remove(gone);
    assert_eq!([pool.is_empty(), pool.contains(gone), pool.contains(a)], [false, false, true]);
    pool[a] += 10;
    (&mut pool).into_iter().for_each(|(_, value)| *value *= 2);
    let mut objects = (&pool).into_iter();
    assert_eq!((objects.len(), objects.next(), objects.len()), (2, Some((a, &22)), 1));
    assert_eq!((pool.get_mut(b).copied(), pool.get_mut(gone)), (Some(4), None));
}

#[test]
fn handles_are_ordered_hashed_and_rebuilt_from_bits() {
    let (mut pool, hasher) = (ObjectPool::fixed(2).unwrap(), RandomState::new());
    let [old, second] = [(); 2].map(|()| pool.insert(()));
    pool.remove(old);
    let new = pool.insert(());
    assert!(old < new && new < second && old != new);
    assert_ne!(hasher.hash_one(old), hasher.hash_one(new));
    assert_eq!([new, second].map(|handle| Handle::from_bits(handle.to_bits())), [new, second]);
    assert!(!pool.contains(Handle::from_bits(new.to_bits() - (1 << 32))));
}

#[test]
fn blocks_double_up_to_whole_groups_in_64_kib() {
    fn capacities<const SIZE: usize>(count: usize) -> Vec<usize> {
        let mut pool = ObjectPool::new(Config::new()).unwrap();
        let mut seen =
            Vec::from_iter((0..count).map(|_| (pool.insert([0u8; SIZE]), pool.capacity()).1));
        seen.dedup();
        seen
    }
    assert_eq!(capacities::<100>(2000), [8, 16, 32, 64, 128, 256, 512, 1024, 1664, 2304]);
    assert_eq!(capacities::<129>(10), [1, 2, 4, 8, 16]);
    assert_eq!(capacities::<20_000>(10), [1, 2, 4, 7, 10]);
}

#[test]
fn trimmed_slots_are_used_again_and_a_reserve_adds_only_what_is_missing() {
    let mut pool = ObjectPool::new(Config::new().no_growth().no_fallback()).unwrap();
    for _ in 0..3 {
        pool.reserve(130).unwrap();
        let handles = Vec::from_iter((0..100u8).map(|n| pool.insert(n)));
        assert!(handles.iter().all(|handle| (handle.to_bits() as u32) < 256));
        pool.reserve(31).unwrap();
        assert_eq!(pool.capacity(), 131);
        pool.clear();
        pool.trim();
        assert_eq!((pool.capacity(), pool.stats().reserved_bytes), (0, 0));
    }
}

#[test]
fn a_pool_is_a_collection() {
    let mut pool = ObjectPool::from_iter(0..100);
    pool.extend([100, 101]);
    pool.values_mut().for_each(|value| *value *= 2);
    let keys = Vec::from_iter(pool.keys());
    assert!(pool.values().copied().eq((0..102).map(|n| 2 * n)));
    assert!(pool.drain().take(3).eq([(keys[0], 0), (keys[1], 2), (keys[2], 4)]));
    assert!(pool.is_empty() && !pool.contains(keys[50]) && pool.capacity() >= 102);
    pool.extend(0..5);
    let mut leaked = std::mem::ManuallyDrop::new(pool.drain());
    assert_eq!((leaked.next().is_some(), leaked.len()), (true, 4));
    assert_eq!(pool.iter().count(), 4);
}

#[cfg(feature = "rayon")]
#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn parallel_iteration_visits_each_object_once_and_in_order() {
    use rayon::prelude::*;
    for count in [0, 1, 64, 65, 10_000] {
        let mut pool = ObjectPool::from_iter(0..count);
        pool.retain(|_, value| *value % 3 != 1);
        pool.par_iter_mut().for_each(|(_, value)| *value += 1);
        assert_eq!(pool.par_iter().collect::<Vec<_>>(), Vec::from_iter(&pool));
        assert!(pool.values().copied().eq((1..=count).filter(|value| value % 3 != 2)));
    }
}

#[test]
fn a_handle_has_an_index_a_null_and_other_types() {
    let mut pool = ObjectPool::with_capacity(100);
    assert_eq!(pool.capacity(), 100);
    let [first, second] = [1u8, 2].map(|value| pool.insert(value));
    assert_eq!((second.index(), second.cast::<String>().to_bits()), (1, second.to_bits()));
    let null = Handle::default();
    assert!(
        null.is_null() && null == Handle::from_bits(0) && !first.is_null() && !pool.contains(null)
    );
    assert!(
        pool == pool.clone()
            && pool != ObjectPool::from_iter([1, 3])
            && pool != ObjectPool::from_iter([1])
    );
}

#[test]
fn a_handle_survives_a_double_at_any_age() {
    let uses = (0..31)
        .flat_map(|shift| [1u64 << shift, (2 << shift) - 1])
        .chain((1..2048).map(|n| n << 20));
    let bits = uses
        .flat_map(|uses| [0, 1, 77, u64::from(u32::MAX)].map(|index| (2 * uses - 1) << 32 | index));
    for handle in bits.map(Handle::<()>::from_bits) {
        let number = handle.to_f64();
        assert!(number.is_normal() && Handle::from_f64(number) == handle, "{handle:?}");
    }
    assert_eq!(Handle::<()>::from_bits(3 << 32 | 5).to_f64(), (2u64 << 32 | 5) as f64);
    for number in [
        0.0,
        -0.0,
        7.0,
        4_294_967_296.5,
        f64::NAN,
        f64::INFINITY,
        f64::NEG_INFINITY,
        -1e-320,
        -1e300,
    ] {
        assert_eq!(Handle::<()>::from_f64(number), Handle::null(), "{number}");
    }
}
