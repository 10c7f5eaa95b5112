use std::collections::BTreeMap;

use proptest::prelude::*;
use spawnpool::{Handle, HandleMap, MapEntry, ObjectPool};

use crate::support::{Drops, Rng, panics, seeded};

#[test]
fn a_value_belongs_to_one_object_of_a_slot() {
    let (mut pool, mut map) = (ObjectPool::default(), HandleMap::new());
    let orc = pool.insert(());
    assert_eq!([1, 2].map(|value| map.insert(orc, value)), [None, Some(1)]);
    pool.remove(orc);
    let elf = pool.insert(());
    assert_eq!((map.get(elf), map.get(orc)), (None, Some(&2)));
    assert_eq!((map.remove(elf), map.insert(elf, 3), map.insert(orc, 4)), (None, None, None));
    map.insert(Handle::from_bits(0), 5);
    map[elf] += 10;
    assert_eq!((map.contains(orc), map[elf], map.len()), (false, 13, 1));
    assert_eq!((map.remove(elf), map.is_empty()), (Some(13), true));
}

#[test]
fn a_map_is_a_collection() {
    let pool = ObjectPool::from_iter(0..10);
    let mut map = HandleMap::from_iter(pool.iter().map(|(handle, n)| (handle, vec![*n])));
    map.retain(|handle, _| pool[handle] % 2 == 1);
    map.values_mut().for_each(|list| list.push(0));
    assert!(map.keys().eq(pool.keys().skip(1).step_by(2)) && map.iter_mut().len() == 5);
    let mut copy = HandleMap::from_iter(pool.keys().map(|handle| (handle, Vec::with_capacity(99))));
    copy.clone_from(&map);
    assert!(copy == map && copy.values().all(|list| list.capacity() == 99));
    assert!(copy.drain().eq(map.clone()) && copy.is_empty());
    assert_eq!(format!("{map:?}").split(", Handle").next(), Some("{Handle(1v1): [1, 0]"));
    map.clear();
    assert_eq!((map.len(), map.iter().next()), (0, None));
}

#[test]
fn an_entry_is_there_unless_the_handle_is_known_to_be_dead() {
    let (mut pool, mut map) = (ObjectPool::default(), HandleMap::with_capacity(10));
    let orc = pool.insert(());
    assert_eq!(*map.entry(orc).unwrap().and_modify(|_| unreachable!()).or_insert(1), 1);
    assert_eq!(*map.entry(orc).unwrap().and_modify(|value| *value += 1).or_default(), 2);
    pool.remove(orc);
    let [elf, imp] = [(); 2].map(|()| pool.insert(()));
    let Some(MapEntry::Vacant(entry)) = map.entry(elf) else { panic!("it has the orc's value") };
    assert_eq!((entry.key(), *entry.insert(5), map.len()), (elf, 5, 1));
    assert!(map.entry(orc).is_none() && map.entry(Handle::null()).is_none());
    map.insert(imp, 6);
    assert_eq!(map.get_disjoint_mut([imp, elf]), Some([&mut 6, &mut 5]));
    assert!(
        [[elf, elf], [elf, orc]].into_iter().all(|handles| map.get_disjoint_mut(handles).is_none())
    );
    let Some(MapEntry::Occupied(mut entry)) = map.entry(elf) else { panic!("it has no value") };
    assert_eq!((entry.insert(8), *entry.get(), entry.remove()), (5, 8, 8));
    assert!(map.keys().eq([imp]) && map.len() == 1);
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_destructor_that_panics_leaves_a_map_empty_after_a_clear() {
    let (pool, drops) = (ObjectPool::from_iter(0..100), Drops::default());
    let value = |at| if at == 70 { drops.bomb() } else { drops.value() };
    let mut map = HandleMap::from_iter(pool.iter().map(|(handle, &at)| (handle, value(at))));
    assert!(panics(|| map.clear()));
    assert_eq!((drops.count(), map.len(), map.iter().count()), (100, 0, 0));
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn a_map_of_near_and_far_indices_agrees_with_a_tree(seed in any::<u64>()) {
        let (mut rng, mut tree) = (Rng(seed), BTreeMap::new());
        let (mut map, mut copy) = (HandleMap::<(), usize>::new(), HandleMap::new());
        for step in 0..600 {
            let index = match rng.below(8) {
                0 => u32::MAX as usize - (rng.below(1 << 15) << rng.below(18)),
                1..4 => rng.below(700_000),
                _ => rng.below(300),
            };
            let handle = Handle::from_bits(1 << 32 | index as u64);
            match rng.below(40) {
                0 => copy.clone_from(&map),
                1 => {
                    map.retain(|_, value| *value % 7 != 0);
                    tree.retain(|_, value| *value % 7 != 0);
                }
                2..10 => assert_eq!(map.remove(handle), tree.remove(&handle)),
                _ => assert_eq!(map.insert(handle, step), tree.insert(handle, step)),
            }
        }
        copy.clone_from(&map);
        assert!(tree.iter().all(|(&handle, value)| map.get(handle) == Some(value)));
        assert!(map.iter().rev().map(|(handle, &value)| (handle, value)).eq(tree.clone().into_iter().rev()));
        assert!(copy.len() == tree.len() && copy.drain().rev().eq(tree.clone().into_iter().rev()));
        assert!(map.into_iter().eq(tree));
    }
}
