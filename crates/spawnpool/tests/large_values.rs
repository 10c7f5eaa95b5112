//! A value that is larger than the stack is built in its place, as by `Box::new`. Only an optimised build does that.

#![cfg(all(not(debug_assertions), not(target_family = "wasm")))]

use std::hint::black_box;

use spawnpool::{Arena, Budget, Handle, HandleMap, ObjectPool, Pool, PoolBox, SyncPool};

type Terrain = [u16; 1 << 21];

macro_rules! ways {
    ($($name:ident: $make:expr;)*) => {$(
        #[test]
        fn $name() {
            let worker = std::thread::Builder::new().stack_size(1 << 20);
            let last_height = worker.spawn(|| *black_box::<&Terrain>(&$make).last().unwrap());
            assert_eq!(last_height.unwrap().join().unwrap(), 0);
        }
    )*};
}

fn in_objects(
    insert: impl FnOnce(&mut ObjectPool<Terrain>) -> Handle<Terrain>,
) -> &'static Terrain {
    let pool = black_box(Box::leak(Box::default()));
    let handle = insert(pool);
    &pool[handle]
}

fn in_map(insert: impl FnOnce(&mut HandleMap<(), Terrain>, Handle<()>)) -> &'static Terrain {
    let (map, handle) =
        (black_box(Box::leak(Box::default())), black_box(Handle::from_bits(1 << 32)));
    insert(map, handle);
    &map[handle]
}

fn share() -> Pool {
    Pool::default().for_budget(&Budget::current().child("actor")).unwrap()
}

ways! {
    arena_alloc: *Arena::default().alloc([0; _]);
    arena_try_alloc: *Arena::default().try_alloc([0; _]).unwrap();
    arena_alloc_with: *Arena::default().alloc_with(|| [0; _]);
    arena_alloc_owned: *Arena::default().alloc_owned([0; _]);
    arena_alloc_no_drop: *Arena::default().alloc_no_drop([0; _]);
    arena_alloc_slice_with: Arena::default().alloc_slice_with(1, |_| [0; _])[0];
    pool_alloc: *Pool::default().alloc([0; _]);
    pool_try_alloc: *Pool::default().try_alloc([0; _]).unwrap();
    pool_alloc_with: *Pool::default().alloc_with(|| [0; _]);
    pool_alloc_slice_with: Pool::default().alloc_slice_with(1, |_| [0; _])[0];
    pool_alloc_rc: *Pool::default().alloc_rc([0; _]);
    pool_write: *PoolBox::write(Pool::default().alloc_uninit(), [0; _]);
    pool_clone: *black_box(Pool::default().alloc::<Terrain>([0; _])).clone();
    pool_alloc_iter: Pool::default().alloc_iter((0..1).map(|_| [0; _]))[0];
    arena_alloc_iter: Arena::default().alloc_iter((0..1).map(|_| [0; _]))[0];
    share_alloc: *share().alloc([0; _]);
    sync_pool_alloc: *SyncPool::default().alloc([0; _]);
    sync_pool_alloc_arc: *SyncPool::default().alloc_arc([0; _]);
    objects_insert: *in_objects(|pool| pool.insert([0; _]));
    objects_try_insert: *in_objects(|pool| pool.try_insert([0; _]).unwrap());
    objects_insert_with: *in_objects(|pool| pool.insert_with(|_| [0; _]));
    objects_clone: *in_objects(|pool| {
        let mut source = ObjectPool::default();
        let handle = source.insert([0; _]);
        pool.clone_from(black_box(&source));
        handle
    });
    objects_reattach: *in_objects(|pool| {
        let handle = pool.insert_detached();
        assert!(pool.reattach(handle, [0; _]).is_ok());
        handle
    });
    map_insert: *in_map(|map, handle| _ = map.insert(handle, [0; _]));
    map_entry: *in_map(|map, handle| _ = map.entry(handle).unwrap().or_insert_with(|| [0; _]));
}
