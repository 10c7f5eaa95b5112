//! The calls that have no peer. The size is the number of other budgets, which are idle.

use std::hint::black_box;

use spawnpool::{Budget, Config, ObjectPool, Pool, SizeClasses};

use crate::table::{Table, each};
use crate::timing::timer;

struct Game {
    actor: Budget,
    pool: Pool,
    share: Pool,
    objects: ObjectPool<u64>,
    _others: Vec<Budget>,
}

fn game(others: usize) -> Game {
    let ai = crate::pools::budget();
    let (actor, config) = (ai.child("actor"), Config::new().budget(&ai));
    actor.set_limit(Some(1 << 20));
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, config.clone()).unwrap();
    let (share, objects) = (pool.for_budget(&actor).unwrap(), ObjectPool::new(config).unwrap());
    Game { actor, pool, share, objects, _others: (0..others).map(|_| ai.child("idle")).collect() }
}

pub(crate) fn table() -> Table {
    let mut table = Table::new("Budgets", &[]);
    macro_rules! row {
        ($name:literal, |$game:ident| $work:expr) => {
            table.add($name, each!(|others| timer(game(others), 1, |$game| $work)))
        };
    }
    row!("`scope`", |game| game.actor.scope(|| black_box(1)));
    row!("`enter`", |game| drop(game.actor.enter()));
    row!("`remaining`", |game| game.actor.remaining());
    row!("`stats` of an actor's budget", |game| game.actor.stats());
    row!("`stats` of a share", |game| game.share.stats());
    row!("`stats` of a `Pool`", |game| game.pool.stats());
    row!("`stats` of an `ObjectPool`", |game| game.objects.stats());
    row!("`prefetch`", |game| game.share.prefetch());
    row!("`try_charge` and its drop", |game| game.actor.try_charge(1000).unwrap());
    let resize = each!(|others| timer(game(others).actor.charge(0), 1, |charge| charge
        .try_resize(charge.bytes() ^ 1024)
        .unwrap()));
    table.add("`Charge::try_resize`", resize);
    row!("a budget and its share, made and dropped", |game| game
        .pool
        .for_budget(&game.actor.child("task"))
        .unwrap());
    row!("`mark_frame`, with one busy share", |game| {
        drop(game.share.alloc(1));
        spawnpool::mark_frame()
    });
    table
}
