//! A save is an error or a sound pool, which saves and loads again as itself.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spawnpool::{Handle, HandleMap, ObjectPool};

#[derive(Clone, Default, Serialize, Deserialize)]
struct Unit {
    name: String,
    target: Option<Handle<Unit>>,
}

/// The shape of the library's fixtures, which are the seeds.
#[derive(Deserialize)]
struct Game {
    units: ObjectPool<Unit>,
    titles: HandleMap<Unit, String>,
    bullets: ObjectPool<u32>,
    sounds: ObjectPool<()>,
}

pub(crate) fn json(bytes: &[u8]) {
    serde_json::from_slice(bytes).into_iter().for_each(play);
}

pub(crate) fn binary(bytes: &[u8]) {
    postcard::from_bytes(bytes).into_iter().for_each(play);
}

fn play(game: Game) {
    assert_eq!(
        game.titles.keys().filter(|&handle| game.titles.contains(handle)).count(),
        game.titles.len()
    );
    goes_on(game.units);
    goes_on(game.bullets);
    goes_on(game.sounds);
}

fn goes_on<T: Clone + Default + Serialize + DeserializeOwned>(pool: ObjectPool<T>) {
    let save = |pool: &ObjectPool<T>| postcard::to_allocvec(pool).expect("it is plain data");
    let again: ObjectPool<T> =
        postcard::from_bytes(&save(&pool)).expect("what was written is read");
    let [copy, again, pool] = [pool.clone(), again, pool].map(|mut pool| {
        for round in 0..3 {
            let spawned =
                Vec::from_iter((0..40).filter_map(|_| pool.try_insert(T::default()).ok()));
            assert!(spawned.iter().all(|&handle| pool.contains(handle)));
            assert_eq!(pool.iter().count(), pool.len());
            pool.retain(|handle, _| handle.to_bits() % 3 != round);
            pool.trim();
        }
        save(&pool)
    });
    assert!(copy == pool && again == pool);
}
