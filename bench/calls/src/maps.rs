//! `HandleMap` beside slotmap's `SecondaryMap`. The size is the number of slots in their pools.

use std::hint::black_box;

use slotmap::{DefaultKey, SecondaryMap};
use spawnpool::HandleMap;

use crate::objects::{self, copies, is_lucky, lookups, walks, world};
use crate::table::{Table, for_each_of};
use crate::timing::{DRAWS, Value, draws, timer, timer_after};

type Ours = HandleMap<Value, Value>;
type Peer = SecondaryMap<DefaultKey, Value>;

trait OfPool {
    type Pool;
}

impl OfPool for Ours {
    type Pool = objects::Ours;
}

impl OfPool for Peer {
    type Pool = objects::Peer;
}

/// As `world!`, for a map.
macro_rules! map {
    ($Map:ty, $slots:expr, $sparseness:expr) => {{
        let (pool, keys) = world!(<$Map as OfPool>::Pool, $slots, $sparseness);
        (<$Map>::from_iter(pool), keys)
    }};
}

pub(crate) fn table() -> Table {
    let mut table = Table::new("`HandleMap`", &["`SecondaryMap`"]);
    walks!(table, [Ours, Peer] as Map, |slots, sparseness| map!(Map, slots, sparseness).0);
    lookups!(table, [Ours, Peer] as Map, |slots, sparseness| map!(Map, slots, sparseness));
    macro_rules! row {
        ($name:literal, |$slots:ident| $timer:expr) => {
            table.add($name, for_each_of!([Ours, Peer] as Map, |$slots| $timer))
        };
    }
    macro_rules! at_random {
        ($name:literal, |$map:ident, $key:ident| $work:expr) => {
            row!($name, |slots| {
                let (map, keys) = map!(Map, slots, 1);
                let keys = Vec::from_iter(draws(slots).iter().map(|&at| keys[at as usize]));
                timer((map, keys), DRAWS, |($map, keys)| keys.iter().for_each(|&$key| $work))
            })
        };
    }
    /// A map, and all its pool's keys in the order of their slots.
    macro_rules! with_keys {
        ($slots:expr) => {{
            let map = map!(Map, $slots, 1).0;
            let keys = Vec::from_iter(map.keys());
            (map, keys)
        }};
    }
    macro_rules! fill {
        ($map:expr, $keys:expr) => {
            $keys.iter().zip(0..).for_each(|(&key, seed)| _ = $map.insert(key, [seed; 4]))
        };
    }
    at_random!("`insert` over a value", |map, key| _ = map.insert(key, [1; 4]));
    at_random!("`remove` and `insert`", |map, key| {
        let value = map.remove(key).unwrap();
        black_box(&mut *map).insert(key, value);
    });
    at_random!("`entry`", |map, key| map.entry(key).unwrap().or_default()[0] += 1);
    row!("`retain` that drops half", |slots| timer_after(
        with_keys!(slots),
        slots,
        |(map, keys)| fill!(map, keys),
        |(map, _)| map.retain(|_, value| is_lucky(value))
    ));
    row!("`clear` and fill again", |slots| timer(with_keys!(slots), slots, |(map, keys)| {
        map.clear();
        fill!(map, keys);
    }));
    row!("`drain` and fill again", |slots| timer(with_keys!(slots), slots, |(map, keys)| {
        let sum = map.drain().map(|(_, value)| value[0]).sum::<u64>();
        fill!(map, keys);
        sum
    }));
    row!("make, fill and drop", |slots| timer(with_keys!(slots).1, slots, |keys| {
        let mut map = Map::new();
        fill!(map, keys);
        map
    }));
    copies!(table, [Ours, Peer] as Map, |slots, sparseness| map!(Map, slots, sparseness).0);
    table
}
