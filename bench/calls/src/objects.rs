//! `ObjectPool` beside slotmap. The size is the number of slots, in a pool that has grown to it.

use std::hint::black_box;

use rayon::prelude::*;
use slotmap::{DefaultKey, DenseSlotMap, SlotMap};
use spawnpool::ObjectPool;

use crate::table::{Table, each, for_each_of};
use crate::timing::{DRAWS, Value, draws, shuffle, timer, timer_after};

pub(crate) type Ours = ObjectPool<Value>;
pub(crate) type Peer = SlotMap<DefaultKey, Value>;
type Dense = DenseSlotMap<DefaultKey, Value>;

/// One slot in so many is live.
pub(crate) const FILLS: [(&str, usize); 3] = [("all", 1), ("half", 2), ("a twentieth", 20)];

/// A pool of which one slot in `sparseness` is live, and all the keys that it has had, in a random order. The live
/// ones come first.
macro_rules! world {
    ($Pool:ty, $slots:expr, $sparseness:expr) => {{
        let mut pool = <$Pool>::default();
        let mut keys = Vec::from_iter((0..$slots as u64).map(|seed| pool.insert([seed; 4])));
        $crate::timing::shuffle(&mut keys);
        keys[$slots / $sparseness..].iter().for_each(|&key| _ = pool.remove(key));
        (pool, keys)
    }};
}

pub(crate) use world;

/// Adds the rows of walks, on what `$world` makes of each type.
macro_rules! walks {
    ($table:ident, $Types:tt as $Name:ident, |$slots:ident, $sparseness:ident| $world:expr) => {
        for (fill, $sparseness) in $crate::objects::FILLS {
            macro_rules! walk {
                ($name:literal, |$pool:ident| $work:expr) => {
                    let contestants = for_each_of!($Types as $Name, |$slots| {
                        timer($world, $slots / $sparseness, |$pool| $work)
                    });
                    $table.add(format!("{}, {fill} live", $name), contestants);
                };
            }
            walk!("`values_mut` by `for_each`", |pool| pool
                .values_mut()
                .for_each(|value| value[0] += value[1]));
            walk!("`values_mut` by `for`", |pool| for value in pool.values_mut() {
                value[0] += value[1];
            });
            walk!("`values` by `sum`", |pool| pool.values().map(|value| value[1]).sum::<u64>());
            walk!("`iter` by `for`", |pool| for (key, value) in pool.iter() {
                if value[1] == u64::MAX {
                    black_box(key);
                }
            });
            walk!("`keys`", |pool| pool.keys().for_each(|key| _ = black_box(key)));
            walk!("`retain` that keeps all", |pool| pool.retain(|_, value| {
                value[0] += 1;
                value[1] != u64::MAX
            }));
        }
    };
}

pub(crate) use walks;

/// Adds the rows of lookups. `$world` has all the keys live, or half.
macro_rules! lookups {
    ($table:ident, $Types:tt as $Name:ident, |$slots:ident, $sparseness:ident| $world:expr) => {
        macro_rules! lookup {
            ($name:literal, $sparse:literal, |$pool:ident, $key:ident, $other:pat_param| $work:expr) => {
                let contestants = for_each_of!($Types as $Name, |$slots| {
                    let $sparseness = $sparse;
                    let (pool, keys) = $world;
                    let keys = Vec::from_iter(draws($slots).iter().map(|&at| keys[at as usize]));
                    timer((pool, keys), DRAWS, |($pool, keys)| {
                        let (mut sum, mut before) = (0u64, keys[DRAWS - 1]);
                        for &$key in &*keys {
                            let $other = std::mem::replace(&mut before, $key);
                            sum = sum.wrapping_add($work);
                        }
                        sum
                    })
                });
                $table.add($name, contestants);
            };
        }
        lookup!("`get`", 1, |pool, key, _| pool.get(key).map_or(0, |value| value[1]));
        lookup!("`get`, half stale", 2, |pool, key, _| pool.get(key).map_or(0, |value| value[1]));
        lookup!("`get_mut`", 1, |pool, key, _| pool.get_mut(key).map_or(0, |value| {
            value[0] += 1;
            1
        }));
        lookup!("indexing", 1, |pool, key, _| pool[key][1]);
        lookup!("`get_disjoint_mut`", 1, |pool, key, other| {
            pool.get_disjoint_mut([key, other]).map_or(0, |[one, other]| {
                std::mem::swap(&mut one[0], &mut other[0]);
                1
            })
        });
    };
}

pub(crate) use lookups;

/// Adds the rows of copies and saves.
macro_rules! copies {
    ($table:ident, $Types:tt as $Name:ident, |$slots:ident, $sparseness:ident| $world:expr) => {
        for (fill, $sparseness) in $crate::objects::FILLS.into_iter().take(2) {
            let warm = for_each_of!($Types as $Name, |$slots| {
                timer(($world, $world), $slots, |(from, to)| to.clone_from(from))
            });
            $table.add(format!("`clone_from`, {fill} live"), warm);
            let cold =
                for_each_of!($Types as $Name, |$slots| timer($world, $slots, |pool| pool.clone()));
            $table.add(format!("`clone`, {fill} live"), cold);
            let save = for_each_of!($Types as $Name, |$slots| {
                timer(($world, vec![0; 32 * $slots]), $slots, |(pool, bytes)| {
                    postcard::to_slice(pool, bytes).unwrap().len()
                })
            });
            $table.add(format!("save, {fill} live"), save);
            let load = for_each_of!($Types as $Name, |$slots| {
                let save = postcard::to_allocvec(&$world).unwrap();
                timer(save, $slots, |save| postcard::from_bytes::<$Name>(save).unwrap())
            });
            $table.add(format!("load, {fill} live"), load);
        }
    };
}

pub(crate) use copies;

/// Keeps about half, in no pattern.
pub(crate) fn is_lucky(value: &Value) -> bool {
    (value[1].wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 63
        == 0
}

pub(crate) fn table() -> Table {
    let mut table = Table::new("`ObjectPool`", &["slotmap", "`DenseSlotMap`"]);
    walks!(table, [Ours, Peer, Dense] as Pool, |slots, sparseness| world!(Pool, slots, sparseness)
        .0);
    add_other_walks(&mut table);
    lookups!(table, [Ours, Peer] as Pool, |slots, sparseness| world!(Pool, slots, sparseness));
    add_changes(&mut table);
    add_small_pools(&mut table);
    copies!(table, [Ours, Peer] as Pool, |slots, sparseness| world!(Pool, slots, sparseness).0);
    table
}

fn add_other_walks(table: &mut Table) {
    let step = |value: &mut Value| value[0] += value[1];
    for (fill, sparseness) in FILLS.into_iter().take(2) {
        let slices = each!(
            |slots| timer(world!(Ours, slots, sparseness).0, slots / sparseness, move |pool| {
                pool.slices_mut().for_each(|slice| slice.iter_mut().for_each(step));
            }),
            timer(world!(Peer, slots, sparseness).0, slots / sparseness, move |pool| pool
                .values_mut()
                .for_each(step)),
            timer(world!(Dense, slots, sparseness).0, slots / sparseness, move |pool| pool
                .values_mut()
                .for_each(step)),
        );
        table.add(format!("`slices_mut`, {fill} live"), slices);
    }
    let backwards = each!(|slots| timer(world!(Ours, slots, 2).0, slots / 2, move |pool| pool
        .values_mut()
        .rev()
        .for_each(step)));
    table.add("`values_mut` in reverse, half live", backwards);
    let parallel = each!(|slots| timer(world!(Ours, slots, 2).0, slots / 2, move |pool| {
        pool.par_iter_mut().for_each(|(_, value)| step(value));
    }));
    table.add("`par_iter_mut`, half live", parallel);
}

fn add_changes(table: &mut Table) {
    macro_rules! row {
        ($name:literal, |$slots:ident| $timer:expr) => {
            table.add($name, for_each_of!([Ours, Peer] as Pool, |$slots| $timer))
        };
    }
    macro_rules! fill {
        ($pool:expr, $slots:expr) => {
            (0..$slots as u64).for_each(|seed| _ = $pool.insert([seed; 4]))
        };
    }
    row!("`insert` and `remove`, in pairs", |slots| timer(
        world!(Pool, slots, 1).0,
        1000,
        |pool| {
            let pair = |seed| {
                let key = pool.insert([seed; 4]);
                black_box(&mut *pool).remove(key).unwrap()[0]
            };
            (0..1000).map(pair).sum::<u64>()
        }
    ));
    row!("`insert` and `remove`, at random", |slots| {
        timer((world!(Pool, slots, 1), draws(slots)), DRAWS, |((pool, keys), order)| {
            for &at in &*order {
                let key = &mut keys[at as usize];
                let old = pool.remove(*key).unwrap();
                *key = pool.insert([old[0] + 1; 4]);
            }
        })
    });
    row!("`insert` and `remove`, all in turn", |slots| {
        let mut order = Vec::from_iter(0..slots);
        shuffle(&mut order);
        timer((world!(Pool, slots, 1), order), slots, |((pool, keys), order)| {
            let sum = order.iter().map(|&at| pool.remove(keys[at]).unwrap()[0]).sum::<u64>();
            keys.iter_mut().for_each(|key| *key = pool.insert([sum % 1000; 4]));
        })
    });
    row!("`detach` and `reattach`", |slots| timer(
        (world!(Pool, slots, 1), draws(slots)),
        DRAWS,
        |((pool, keys), order)| {
            for key in order.iter().map(|&at| keys[at as usize]) {
                let value = pool.detach(key).unwrap();
                #[allow(clippy::let_unit_value, reason = "ours gives a result, and slotmap's none")]
                let _ = black_box(&mut *pool).reattach(key, value);
            }
        }
    ));
    row!("`retain` that drops half", |slots| timer_after(
        Pool::default(),
        slots,
        move |pool| {
            pool.clear();
            fill!(pool, slots);
        },
        |pool| pool.retain(|_, value| is_lucky(value))
    ));
    row!("`clear` and fill again", |slots| timer(Pool::default(), slots, move |pool| {
        pool.clear();
        fill!(pool, slots);
    }));
    row!("`drain` and fill again", |slots| timer(Pool::default(), slots, move |pool| {
        let sum = pool.drain().map(|(_, value)| value[0]).sum::<u64>();
        fill!(pool, slots);
        sum
    }));
    row!("make, fill and drop", |slots| timer((), slots, move |()| {
        let mut pool = Pool::default();
        fill!(pool, slots);
        pool
    }));
}

/// A pool for each actor. The size is the number of objects in all.
fn add_small_pools(table: &mut Table) {
    const OBJECTS: usize = 5;
    type Task = [u64; 10];
    macro_rules! row {
        ($name:literal, |$pool:ident, $keys:pat_param| $work:expr) => {
            let contestants = for_each_of!([ObjectPool<Task>, SlotMap<DefaultKey, Task>] as Pool, |objects| {
                let actor = |_| {
                    let mut pool = Pool::default();
                    let keys = [(); OBJECTS].map(|()| pool.insert([1; _]));
                    (pool, keys)
                };
                let actors = Vec::from_iter((0..objects / OBJECTS).map(actor));
                timer(actors, objects, |actors| actors.iter_mut().for_each(|($pool, $keys)| $work))
            });
            table.add(concat!("pools of five 80 B objects: ", $name), contestants);
        };
    }
    row!("`values_mut`", |pool, _| pool.values_mut().for_each(|task| task[0] += task[1]));
    row!("`retain`", |pool, _| pool.retain(|_, task| task[1] != 0));
    row!("`get_mut`", |pool, keys| keys.iter().for_each(|&key| pool[key][0] += 1));
    row!("`insert` and `remove`", |pool, keys| for key in keys {
        let task = pool.remove(*key).unwrap();
        *key = pool.insert(task);
    });
}
