//! `Arena` beside bumpalo. The size is the number of values between two resets.

use std::hint::black_box;

use allocator_api2::vec::Vec as VecIn;
use bumpalo::Bump;
use spawnpool::Arena;

use crate::table::{Table, each};
use crate::timing::timer;

const TEXT: &str = "the quick brown orc jumps over the lazy elf";

pub(crate) fn table() -> Table {
    let mut table = Table::new("`Arena`", &["bumpalo"]);
    macro_rules! row {
        ($name:literal, |$arena:ident, $seed:ident| $($work:expr),*) => {
            row!(@ $name, $arena, $seed, $($work),*; Arena::default(), Bump::new())
        };
        (@ $name:literal, $arena:ident, $seed:ident, $ours:expr $(, $peers:expr)?; $new:expr, $bump:expr) => {
            table.add($name, each!(|count| row!(@frame $new, count, $arena, $seed, $ours)
                $(, row!(@frame $bump, count, $arena, $seed, $peers))?))
        };
        (@frame $new:expr, $count:ident, $arena:ident, $seed:ident, $work:expr) => {
            timer($new, $count, move |owner| {
                let $arena = &*owner;
                (0..$count).for_each(|$seed| _ = black_box($work));
                owner.reset();
            })
        };
    }
    macro_rules! list {
        ($arena:ident, $seed:ident) => {{
            let mut list = VecIn::new_in($arena);
            (0..$seed % 16).for_each(|item| list.push(item));
            list.leak()
        }};
    }
    row!("`alloc`", |arena, seed| arena.alloc([seed; 4]), arena.alloc([seed; 4]));
    row!(
        "`alloc_with`",
        |arena, seed| arena.alloc_with(|| [seed; 4]),
        arena.alloc_with(|| [seed; 4])
    );
    row!(
        "`alloc_slice`",
        |arena, seed| arena.alloc_slice(&[seed; 8][seed % 8..]),
        arena.alloc_slice_copy(&[seed; 8][seed % 8..])
    );
    row!(
        "`alloc_slice_with`",
        |arena, seed| arena.alloc_slice_with(seed % 8, |at| at),
        arena.alloc_slice_fill_with(seed % 8, |at| at)
    );
    row!(
        "`alloc_str`",
        |arena, seed| arena.alloc_str(&TEXT[seed % 32..]),
        arena.alloc_str(&TEXT[seed % 32..])
    );
    row!(
        "`alloc_fmt`",
        |arena, seed| arena.alloc_fmt(format_args!("orc {seed}")),
        bumpalo::format!(in arena, "orc {}", seed).into_bump_str()
    );
    row!(
        "`alloc_iter` of unknown length",
        |arena, seed| arena.alloc_iter((0..seed % 16).filter(|item| item % 2 == 1)),
        bumpalo::collections::Vec::from_iter_in((0..seed % 16).filter(|item| item % 2 == 1), arena)
            .into_bump_slice()
    );
    row!("a `Vec` that grows", |arena, seed| list!(arena, seed), list!(arena, seed));
    row!("`alloc_owned`", |arena, seed| arena.alloc_owned((seed, String::new())));
    row!("`scope` with one value", |arena, seed| arena
        .scope(|scratch| black_box(scratch.alloc([seed; 4]))[0]));
    table
}
