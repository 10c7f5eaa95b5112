//! Every way to walk an `ObjectPool` gives the same objects, however its slots are cut into blocks.

use std::collections::VecDeque;

use proptest::prelude::*;
use spawnpool::{Config, Handle, ObjectPool};

use crate::copies::{play, pool_of_kind};
use crate::support::{Drops, Rng, Watched, panics, seeded};

/// Its first blocks are smaller than eight slots.
#[derive(Clone, Debug, PartialEq)]
struct Wide([u32; 40]);

impl From<u32> for Wide {
    fn from(value: u32) -> Self {
        Self([value; _])
    }
}

/// What lookups find, by trying every index with the generations that a short game can reach.
fn looked_up<T: Clone>(pool: &ObjectPool<T>) -> VecDeque<(Handle<T>, T)> {
    let handles = (0..3000).flat_map(|index| (0..25).map(move |uses| (2 * uses + 1) << 32 | index));
    handles
        .map(Handle::from_bits)
        .filter_map(|handle| Some((handle, pool.get(handle)?.clone())))
        .collect()
}

fn all_walks_agree<T: From<u32> + Clone + PartialEq + std::fmt::Debug>(kind: usize, seed: u64) {
    let (mut pool, mut rng) = (pool_of_kind::<T>(kind), Rng(seed));
    play(&mut pool, seed);
    // These are still set in the masks.
    Vec::from_iter(pool.keys())
        .into_iter()
        .step_by(7)
        .take(5)
        .for_each(|handle| _ = pool.remove(handle));
    let mut expected = looked_up(&pool);
    let owned = |(handle, object): (Handle<T>, &T)| (handle, object.clone());
    let values = || expected.iter().map(|(_, object)| object);
    let mut folded = VecDeque::new();
    pool.iter().map(owned).for_each(|pair| folded.push_back(pair));
    assert_eq!(folded, expected);
    assert!(pool.values().rev().eq(values().rev()) && pool.slices().flatten().eq(values()));
    assert!(pool.slices_mut().flatten().map(|object| &*object).eq(values()));
    assert!(pool.slices().all(|slice| (1..=64).contains(&slice.len())));

    let (mut copy, mut objects) = (pool.clone(), pool.iter());
    let mut drained = copy.drain();
    for _ in 0..rng.below(expected.len() + 2) {
        let (walked, removed, wanted) = match rng.below(2) {
            0 => (objects.next(), drained.next(), expected.pop_front()),
            _ => (objects.next_back(), drained.next_back(), expected.pop_back()),
        };
        assert_eq!([&walked.map(owned), &removed], [&wanted; 2]);
        assert_eq!([objects.len(), drained.len()], [expected.len(); 2]);
    }
    assert_eq!(objects.clone().fold(0, |count, _| count + 1), expected.len());
    assert!(objects.map(owned).eq(expected.clone()) && drained.eq(expected));
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn walks_from_either_end_give_what_lookups_find(kind in 0..4usize, seed in any::<u64>()) {
        all_walks_agree::<u32>(kind, seed);
        all_walks_agree::<Wide>(kind, seed);
    }

    #[test]
    fn retain_and_clear_lead_to_the_handles_that_removing_one_by_one_does(kind in 0..4usize, seed in any::<u64>()) {
        let mut at_once = pool_of_kind::<u32>(kind);
        play(&mut at_once, seed);
        let (mut one_by_one, step) = (at_once.clone(), seed as u32 % 4 + 1);
        let gone = Vec::from_iter(one_by_one.iter().filter(|(_, value)| *value % step == 0).map(|(handle, _)| handle));
        gone.into_iter().for_each(|handle| _ = one_by_one.remove(handle));
        if step == 1 { at_once.clear() } else { at_once.retain(|_, value| *value % step != 0) }
        assert_eq!(play(&mut at_once, !seed), play(&mut one_by_one, !seed));
    }
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_retain_that_panics_has_removed_just_what_it_dropped() {
    let drops = Drops::default();
    let mut pool = ObjectPool::from_iter(
        (0..200).map(|at| if at == 90 { drops.bomb() } else { drops.value() }),
    );
    assert!(panics(|| pool.retain(|handle, _| handle.index() % 2 == 1)));
    assert_eq!((drops.count(), pool.len(), pool.iter().count()), (46, 154, 154));
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn threads_that_walk_at_once_see_no_removed_object() {
    let mut pool = ObjectPool::default();
    let mut handles = Vec::from_iter((0..300).map(|_| pool.insert(String::from("orc"))));
    for round in 0..if cfg!(miri) { 3 } else { 300 } {
        let some = || (round % 20..300).step_by(20);
        some().for_each(|at| drop(pool.remove(handles[at])));
        std::thread::scope(|scope| {
            let count = || pool.values().filter(|name| *name == "orc").count();
            assert_eq!(
                [scope.spawn(count), scope.spawn(count)].map(|walk| walk.join().unwrap()),
                [285; 2]
            );
        });
        some().for_each(|at| handles[at] = pool.insert("orc".into()));
    }
}

#[test]
#[cfg_attr(any(miri, feature = "checks"), ignore = "it has millions of objects")]
fn a_pool_of_several_segments_finds_walks_and_copies_all() {
    const OBJECTS: u32 = 2_500_000;
    let mut pool = ObjectPool::new(Config::new().source(Watched::new())).unwrap();
    let handles = Vec::from_iter((0..OBJECTS).map(|value| pool.insert(value)));
    assert!(handles.iter().zip(0..).all(|(&handle, value)| pool[handle] == value));
    let gone = [2_400_000, 3, 1 << 20, (1 << 20) - 1];
    gone.iter().for_each(|&at| _ = pool.remove(handles[at]));
    let mut copy = pool.clone();
    assert!(
        copy == pool
            && pool.values().rev().count() == 2_499_996
            && !copy.contains(handles[1 << 20])
    );
    for pool in [&mut pool, &mut copy] {
        assert!(gone.iter().rev().all(|&at| pool.insert(0).index() == at));
        pool.retain(|handle, _| handle.index() % 1_000_000 != 999_999 && handle.index() >= 16);
        let next = Vec::from_iter((0..19).map(|_| pool.insert(0).index()));
        assert_eq!(next[16..], [999_999, 1_999_999, 2_500_000]);
    }
}
