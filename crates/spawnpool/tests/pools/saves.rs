//! Saving and loading through serde.

use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use spawnpool::{Budget, Config, ErrorKind, Handle, HandleMap, ObjectPool};

use crate::copies::{play, pool_of_kind};
use crate::support::seeded;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Unit {
    name: String,
    target: Option<Handle<Unit>>,
}

#[derive(Serialize, Deserialize)]
struct Game {
    units: ObjectPool<Unit>,
    titles: HandleMap<Unit, String>,
    bullets: ObjectPool<u32>,
    sounds: ObjectPool<()>,
}

/// What the fixtures hold.
fn game() -> Game {
    let mut units = ObjectPool::default();
    let [elf, orc, imp] =
        ["elf", "orc", "imp"].map(|name| units.insert(Unit { name: name.into(), target: None }));
    units.remove(elf);
    let king = units.insert(Unit { name: "king".into(), target: Some(orc) });
    units.remove(imp);
    let mut bullets = ObjectPool::fixed(3).unwrap();
    bullets.extend([7, 8]);
    let mut sounds = ObjectPool::new(Config::new().no_growth()).unwrap();
    sounds.reserve(1).unwrap();
    sounds.extend([(), ()]);
    Game { units, titles: HandleMap::from_iter([(king, "the Bold".into())]), bullets, sounds }
}

#[test]
fn saves_of_version_1_open_whole_and_go_on() {
    let (json, binary) = (
        include_str!("../fixtures/saved-v1.json"),
        include_bytes!("../fixtures/saved-v1.postcard"),
    );
    let as_saved_by_hand = format!("\r\n{}\r\n", json.replace('\n', "\r\n"));
    for mut loaded in [
        serde_json::from_str::<Game>(&as_saved_by_hand).unwrap(),
        postcard::from_bytes(binary).unwrap(),
    ] {
        let king = loaded.titles.keys().next().unwrap();
        assert_eq!(loaded.units[loaded.units[king].target.unwrap()].name, "orc");
        assert!(loaded.units.iter().eq(&game().units) && loaded.titles == game().titles);
        let mut spawn =
            || loaded.units.insert(Unit { name: String::new(), target: None }).to_bits();
        assert_eq!([spawn(), spawn()], [3 << 32 | 2, 1 << 32 | 3]);
        assert_eq!(loaded.bullets.insert(9).to_bits(), 1 << 32 | 2);
        assert_eq!(loaded.bullets.try_insert(9).unwrap_err().kind(), ErrorKind::Full);
        loaded.sounds.clear();
        assert_eq!(loaded.sounds.capacity(), 1);
    }
    assert_eq!(
        serde_json::to_value(game()).unwrap(),
        serde_json::from_str::<serde_json::Value>(json).unwrap()
    );
    assert_eq!(postcard::to_allocvec(&game()).unwrap(), binary);
}

#[test]
fn a_damaged_save_says_what_is_wrong() {
    let error = |version, slots, recent, capacity| {
        let text = format!(
            r#"{{"version":{version},"slots":[{slots}],"recent":[{recent}],"capacity":{capacity}}}"#
        );
        serde_json::from_str::<ObjectPool<u8>>(&text).unwrap_err().to_string()
    };
    let two = r#"{"used":[1,5]},{"free":2}"#;
    let blocks = |blocks| format!(r#"{{"fixed":true,"fallback":false,"blocks":[{blocks}]}}"#);
    for (message, expected) in [
        (
            error(2, two, "", "null".into()),
            "has version 2, and this spawnpool reads version 1 at line 1",
        ),
        (
            error(1, r#"{"free":0},{"used":[2,5]}"#, "", "null".into()),
            "at slot 1: a slot has a generation",
        ),
        (error(1, r#"{"free":3}"#, "", "null".into()), "at slot 0: a slot has a generation"),
        (
            error(1, r#"{"used":[4294967295,5]}"#, "", "null".into()),
            "at slot 0: a slot has a generation",
        ),
        (error(1, two, "0", "null".into()), "at slot 0: a recent slot is not free"),
        (error(1, r#"{"free":0}"#, "0", "null".into()), "a recent slot has never been used"),
        (error(1, two, "1,1", "null".into()), "at slot 1: a recent slot is not free"),
        (error(1, two, "4000000000", "null".into()), "at slot 4000000000: a recent slot"),
        (
            error(1, two, "", blocks(r#"{"reserved":[0,4000000000]}"#)),
            "has slots that are not saved",
        ),
        (
            error(1, two, "", blocks(r#"{"reserved":[0,2]},{"reserved":[1,1]}"#)),
            "at slot 1: a block is out of order",
        ),
        (error(1, two, "", blocks(r#"{"reserved":[1,1]}"#)), "at slot 0: an object is in no block"),
        (
            error(1, two, "", blocks(r#"{"overflow":0},{"overflow":1}"#)),
            "at slot 1: an overflow has no object",
        ),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_load_is_charged_to_its_budget_and_may_be_refused() {
    let (budget, save) =
        (Budget::new("level"), serde_json::to_string(&ObjectPool::from_iter(0..100u64)).unwrap());
    let load = |limit| {
        budget.set_limit(Some(limit));
        ObjectPool::<u64>::deserialize_with(
            &mut serde_json::Deserializer::from_str(&save),
            Config::new().budget(&budget),
        )
    };
    assert!(load(799).unwrap_err().to_string().starts_with(r#"budget "level": 800 B more"#));
    let _loaded = load(800).unwrap();
    assert_eq!((budget.stats().live_bytes, budget.stats().allocs), (800, 100));
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_loaded_pool_goes_on_as_the_original_does(kind in 0..4usize, seeds in any::<[u64; 2]>()) {
        let mut original = pool_of_kind::<u32>(kind);
        play(&mut original, seeds[0]);
        let (json, binary) = (serde_json::to_string(&original).unwrap(), postcard::to_allocvec(&original).unwrap());
        // With a wider type, as on another machine.
        let mut wider: ObjectPool<u128> = serde_json::from_str(&json).unwrap();
        let mut same: ObjectPool<u32> = postcard::from_bytes(&binary).unwrap();
        assert!(same.iter().eq(&original));
        let expected = play(&mut original, seeds[1]);
        assert!(play(&mut same, seeds[1]) == expected && play(&mut wider, seeds[1]) == expected);
        assert_eq!(serde_json::to_string(&wider).unwrap(), serde_json::to_string(&original).unwrap());
    }

    #[test]
    fn a_damaged_save_is_an_error_or_a_sound_pool(
        kind in 0..4usize,
        seed in any::<u64>(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..3),
    ) {
        let mut original = pool_of_kind::<u32>(kind);
        play(&mut original, seed);
        let mut binary = postcard::to_allocvec(&original).unwrap();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut binary) = byte);
        if let Ok(mut loaded) = postcard::from_bytes::<ObjectPool<u32>>(&binary) {
            play(&mut loaded, seed);
            assert_eq!(loaded.iter().count(), loaded.len());
        }
    }
}

#[test]
fn a_load_in_a_scope_is_charged_to_that_budget() {
    let (level, other) = (Budget::new("level"), Budget::new("other"));
    let save = serde_json::to_string(&ObjectPool::from_iter(0..100u64)).unwrap();
    let with = |config| {
        ObjectPool::<u64>::deserialize_with(&mut serde_json::Deserializer::from_str(&save), config)
    };
    let _loaded = level.scope(|| {
        [
            serde_json::from_str(&save),
            with(Config::new().name("units")),
            with(Config::new().budget(&other)),
        ]
        .map(Result::unwrap)
    });
    assert_eq!([&level, &other].map(|budget| budget.stats().live_bytes), [1600, 800]);
}

#[test]
fn a_map_with_a_damaged_handle_says_so_and_does_not_fill_the_disk() {
    let damaged = Handle::<()>::from_bits(1 << 32 | 1 << 31);
    let error =
        serde_json::to_string(&HandleMap::from_iter([(damaged, 1)])).unwrap_err().to_string();
    assert!(error.starts_with("Handle(2147483648v1) would take 2147483649 entries"), "{error}");
}

#[test]
fn a_box_is_saved_as_its_value() {
    let (pool, shared) = (spawnpool::Pool::default(), spawnpool::SyncPool::default());
    let boxes = (
        pool.alloc(1),
        pool.alloc_str("orc"),
        pool.alloc_rc([2]),
        shared.alloc(3),
        shared.alloc_arc(4),
    );
    assert_eq!(serde_json::to_string(&boxes).unwrap(), r#"[1,"orc",[2],3,4]"#);
}
