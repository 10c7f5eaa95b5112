//! Boxes and collections in pools, beside the same on mimalloc. The size is the number of values that are live, of which
//! one at random is replaced.

use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;

use allocator_api2::vec::Vec as VecIn;
use spawnpool::{Budget, Config, Pool, PoolBox, SizeClasses, SyncBox, SyncPool, unsize};

use crate::table::{Table, each};
use crate::timing::{DRAWS, Timer, Value, draws, timer};

const TEXT: &str = "the quick brown orc jumps over the lazy elf";

fn replacing<P: 'static, T: 'static>(
    live: usize,
    pool: P,
    make: impl Fn(&P, u64) -> T + 'static,
) -> Timer {
    let held = Vec::from_iter((0..live as u64).map(|seed| make(&pool, seed)));
    timer((held, pool, draws(live)), DRAWS, move |(held, pool, order)| {
        order
            .iter()
            .zip(0..)
            .for_each(|(&at, turn)| held[at as usize] = make(pool, u64::from(at) ^ turn));
    })
}

/// A list grows to this length, and is dropped.
macro_rules! growing {
    ($list:expr, $len:expr) => {{
        let mut list = $list;
        (0..$len as u64).for_each(|item| list.push(item));
        black_box(&list);
    }};
}

pub(crate) fn budget() -> Budget {
    Budget::new("game").child("ai")
}

fn share() -> Pool {
    let ai = budget();
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai)).unwrap();
    pool.for_budget(&ai.child("actor")).unwrap()
}

pub(crate) fn table() -> Table {
    let mut table = Table::new("Pools", &["mimalloc"]);
    macro_rules! rows {
        ($kind:literal, $new:expr, $Box:ident, $alloc_rc:ident, $Rc:ident) => {
            macro_rules! row {
                ($name:literal, |$pool:ident, $seed:ident| $ours:expr, $peers:expr) => {
                    let contestants = each!(
                        |live| replacing(live, $new, |$pool, $seed| $ours),
                        replacing(live, (), |(), $seed| $peers),
                    );
                    table.add(concat!($kind, ": ", $name), contestants)
                };
            }
            row!("`alloc`", |pool, seed| pool.alloc([seed; 4]), Box::new([seed; 4]));
            row!("`alloc_with`", |pool, seed| pool.alloc_with(|| [seed; 4]), Box::new([seed; 4]));
            row!(
                "a trait object",
                |pool, seed| {
                    let task: $Box<dyn Send> = unsize!(pool.alloc([seed; 4]));
                    task
                },
                Box::new([seed; 4]) as Box<dyn Send>
            );
            row!(
                "`alloc_slice`",
                |pool, seed| pool.alloc_slice(&[seed; 8][..seed as usize % 8 + 1]),
                Box::<[u64]>::from(&[seed; 8][..seed as usize % 8 + 1])
            );
            row!(
                "`alloc_str`",
                |pool, seed| pool.alloc_str(&TEXT[seed as usize % 32..]),
                Box::<str>::from(&TEXT[seed as usize % 32..])
            );
            row!(
                "`alloc_iter` of unknown length",
                |pool, seed| pool.alloc_iter((0..seed % 16).filter(|item| item % 2 == 1)),
                Box::<[u64]>::from_iter((0..seed % 16).filter(|item| item % 2 == 1))
            );
            row!("a counted pointer", |pool, seed| pool.$alloc_rc([seed; 4]), $Rc::new([seed; 4]));
            row!(
                "`clone`",
                |pool, seed| black_box(pool.alloc([seed; 4])).clone(),
                black_box(Box::new([seed; 4])).clone()
            );
            row!(
                "`into_raw` and `from_raw`",
                |pool, seed| {
                    let raw = black_box($Box::into_raw(pool.alloc([seed; 4])));
                    // SAFETY: it has just come from a box of that pool.
                    unsafe { $Box::<Value>::from_raw(raw, pool) }
                },
                {
                    let raw = black_box(Box::into_raw(Box::new([seed; 4])));
                    // SAFETY: it has just come from a box.
                    unsafe { Box::from_raw(raw) }
                }
            );
            row!(
                "a value past the classes",
                |pool, seed| pool.alloc([seed; 80]),
                Box::new([seed; 80])
            );
            let short = each!(
                |live| timer($new, 1, move |pool| growing!(
                    VecIn::new_in(&*pool),
                    live / 10_000 + 12
                )),
                timer((), 1, move |()| growing!(VecIn::new(), live / 10_000 + 12)),
            );
            table.add(concat!($kind, ": a `Vec` that grows to 12; to 32"), short);
            let long = each!(
                |len| timer($new, 1, move |pool| growing!(VecIn::new_in(&*pool), len)),
                timer((), 1, move |()| growing!(VecIn::new(), len)),
            );
            table.add(concat!($kind, ": a `Vec` that grows to that size"), long);
        };
    }
    let config = || Config::new().budget(&budget());
    let classes = &SizeClasses::POWERS_OF_TWO;
    rows!("`Pool`", Pool::new(classes, config()).unwrap(), PoolBox, alloc_rc, Rc);
    rows!("a share", share(), PoolBox, alloc_rc, Rc);
    rows!("`SyncPool`", SyncPool::new(classes, config()).unwrap(), SyncBox, alloc_arc, Arc);
    table
}
