//! `Arena` beside bumpalo and bump-scope. The size is the number of values between two resets.

use std::alloc::Layout;
use std::hint::black_box;

use allocator_api2::vec::Vec as VecIn;
use spawnpool::{Arena, Budget};

use crate::table::{Table, each};
use crate::timing::{draws, timer};

const TEXT: &str = "the quick brown orc jumps over the lazy elf";

type Scoped = bump_scope::Bump;

/// Calls `$work` for each seed, and then resets the arena.
macro_rules! frame {
    ($Arena:ty, $count:ident, |$arena:ident, $seed:ident| $work:expr) => {
        timer(<$Arena>::default(), $count, move |owner| {
            #[allow(unused_mut, reason = "only an exclusive scope needs it")]
            let mut $arena = &mut *owner;
            for $seed in 0..$count {
                _ = black_box($work);
            }
            owner.reset();
        })
    };
}

macro_rules! list {
    ($arena:expr, $seed:ident) => {{
        let mut list = VecIn::new_in($arena);
        (0..$seed % 16).for_each(|item| list.push(item));
        list.leak()
    }};
}

/// Values of four types, as code that knows them makes them.
macro_rules! four_values {
    ($arena:ident, $seed:ident) => {{
        black_box($arena.alloc($seed as u8));
        black_box($arena.alloc([$seed; 4]));
        black_box($arena.alloc([$seed as u32; 3]));
        black_box($arena.alloc([$seed; 2]))[0]
    }};
}

pub(crate) fn values() -> Table {
    let mut table = Table::new("`Arena`: values", &["bumpalo", "bump-scope"]);
    macro_rules! row {
        ($name:literal, |$arena:ident, $seed:ident| $work:expr) => {
            row!($name, |$arena, $seed| $work, $work, $work)
        };
        ($name:literal, |$arena:ident, $seed:ident| $ours:expr, $bumpalo:expr, $scoped:expr) => {
            table.add(
                $name,
                each!(
                    |count| frame!(Arena, count, |$arena, $seed| $ours),
                    frame!(bumpalo::Bump, count, |$arena, $seed| $bumpalo),
                    frame!(Scoped, count, |$arena, $seed| $scoped)
                ),
            )
        };
    }
    let layout =
        |draw: u32| Layout::from_size_align(1 + draw as usize / 5, 1 << (draw % 5)).unwrap();
    let layouts: &[Layout; 1024] =
        Box::leak(Box::new(draws(5 * 96).first_chunk().unwrap().map(layout)));
    let odd = |seed: usize| (0..seed % 16).filter(|item| item % 2 == 1);
    row!("`alloc`", |arena, seed| arena.alloc([seed; 4]));
    row!("four values of mixed types", |arena, seed| four_values!(arena, seed));
    row!(
        "`alloc_layout` of mixed sizes",
        |arena, seed| arena.alloc_layout(layouts[seed % 1024]),
        arena.alloc_layout(layouts[seed % 1024]),
        bump_scope::traits::BumpAllocatorTyped::allocate_layout(&*arena, layouts[seed % 1024])
    );
    row!("8 values and a reset", |arena, seed| {
        (seed..seed + 8).for_each(|value| _ = black_box(arena.alloc([value; 4])));
        black_box(&mut arena).reset()
    });
    row!("`alloc_with`", |arena, seed| arena.alloc_with(|| [seed; 4]));
    row!(
        "`alloc_slice`",
        |arena, seed| arena.alloc_slice(&[seed; 8][seed % 8..]),
        arena.alloc_slice_copy(&[seed; 8][seed % 8..]),
        arena.alloc_slice_copy(&[seed; 8][seed % 8..])
    );
    row!(
        "`alloc_slice_with`",
        |arena, seed| arena.alloc_slice_with(seed % 8, |_| seed),
        arena.alloc_slice_fill_with(seed % 8, |_| seed),
        arena.alloc_slice_fill_with(seed % 8, || seed)
    );
    row!("`alloc_str`", |arena, seed| arena.alloc_str(&TEXT[seed % 32..]));
    row!(
        "`alloc_fmt`",
        |arena, seed| arena.alloc_fmt(format_args!("orc {seed}")),
        bumpalo::format!(in &*arena, "orc {}", seed).into_bump_str(),
        arena.alloc_fmt(format_args!("orc {seed}"))
    );
    row!(
        "`alloc_iter` of unknown length",
        |arena, seed| arena.alloc_iter(odd(seed)),
        bumpalo::collections::Vec::from_iter_in(odd(seed), arena).into_bump_slice(),
        arena.alloc_iter(odd(seed))
    );
    row!("a `Vec` that grows", |arena, seed| list!(&*arena, seed));
    table.add(
        "`alloc_owned`",
        each!(|count| frame!(Arena, count, |arena, seed| arena.alloc_owned((seed, String::new())))),
    );
    table
}

pub(crate) fn scopes() -> Table {
    fn ours_within(arena: &Arena, depth: usize, seed: usize) -> usize {
        let own = four_values!(arena, seed);
        if depth == 0 {
            own
        } else {
            own + arena.scope(|inner| ours_within(inner, depth - 1, seed))
        }
    }
    fn theirs_within(arena: &mut bump_scope::BumpScope<'_>, depth: usize, seed: usize) -> usize {
        let own = four_values!(arena, seed);
        if depth == 0 {
            own
        } else {
            own + arena.scoped(|inner| theirs_within(inner, depth - 1, seed))
        }
    }
    let mut table = Table::new("`Arena`: scopes", &["bump-scope"]);
    macro_rules! row {
        ($name:literal, |$arena:ident, $seed:ident| $ours:expr, $theirs:expr) => {
            table.add(
                $name,
                each!(
                    |count| frame!(Arena, count, |$arena, $seed| $ours),
                    frame!(Scoped, count, |$arena, $seed| $theirs)
                ),
            )
        };
    }
    let actor: &Budget = Box::leak(Box::new(Budget::new("actor")));
    row!(
        "`scope` with four values",
        |arena, seed| black_box(&*arena).scope(|scratch| four_values!(scratch, seed)),
        black_box(&mut *arena).scoped(|scratch| four_values!(scratch, seed))
    );
    row!(
        "`scope_mut` with four values",
        |arena, seed| black_box(&mut *arena).scope_mut(|scratch| four_values!(scratch, seed)),
        black_box(&mut *arena).scoped(|scratch| four_values!(scratch, seed))
    );
    row!(
        "`scope_in` with four values",
        |arena, seed| black_box(&*arena).scope_in(actor, |scratch| four_values!(scratch, seed)),
        black_box(&mut *arena).scoped(|scratch| four_values!(scratch, seed))
    );
    row!(
        "a scope that leaves a result",
        |arena, seed| arena.scope(|scratch| *arena.alloc(four_values!(scratch, seed))),
        {
            let result = arena.scoped(|scratch| four_values!(scratch, seed));
            *arena.alloc(result)
        }
    );
    row!(
        "scopes 4 deep",
        |arena, seed| arena.scope(|scratch| ours_within(scratch, black_box(3), seed)),
        arena.scoped(|scratch| theirs_within(scratch, black_box(3), seed))
    );
    row!(
        "scopes 16 deep",
        |arena, seed| arena.scope(|scratch| ours_within(scratch, black_box(15), seed)),
        arena.scoped(|scratch| theirs_within(scratch, black_box(15), seed))
    );
    table
}
