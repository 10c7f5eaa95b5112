//! The slowest single insert, while a pool or a map fills to ten million.

use std::time::Instant;

use measure::{median, print_header, print_row};
use slotmap::SecondaryMap;
use spawnpool::HandleMap;

use crate::objects::{Ours, Peer};

pub(crate) const TITLE: &str = "The slowest insert";
const OBJECTS: u64 = 10_000_000;
const FILLS: usize = 5;

/// In milliseconds.
fn slowest(mut insert: impl FnMut(u64)) -> f64 {
    let mut before = Instant::now();
    let times = (0..OBJECTS).map(|seed| {
        insert(seed);
        let now = Instant::now();
        now - std::mem::replace(&mut before, now)
    });
    times.max().unwrap_or_default().as_secs_f64() * 1e3
}

/// The pool, and then the map.
macro_rules! fill {
    ($Pool:ty, $Map:ident) => {{
        let (mut pool, mut map) = (<$Pool>::default(), $Map::new());
        let of_pool = slowest(|seed| _ = pool.insert([seed; 4]));
        let keys = Vec::from_iter(pool.keys());
        [of_pool, slowest(|seed| _ = map.insert(keys[seed as usize], [seed; 4]))]
    }};
}

pub(crate) fn compare() {
    let runs =
        Vec::from_iter((0..FILLS).map(|_| [fill!(Ours, HandleMap), fill!(Peer, SecondaryMap)]));
    print_header(TITLE, &["ms", "slotmap, ms"]);
    for (what, name) in ["`ObjectPool`", "`HandleMap`"].into_iter().enumerate() {
        print_row(
            name,
            [0, 1].map(|who| format!("{:.2}", median(runs.iter().map(|run| run[who][what])))),
        );
    }
}
