use spawnpool::{Handle, HandleMap, ObjectPool};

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
