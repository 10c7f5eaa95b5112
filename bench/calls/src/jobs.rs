//! `SyncArena` and `RingArena` on two threads. The size is the number of values or jobs of each thread in a frame.

use std::cell::UnsafeCell;
use std::fmt::Write;
use std::hint::{black_box, spin_loop};
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use allocator_api2::vec::Vec as VecIn;
use blink_alloc::SyncBlinkAlloc;
use bumpalo::Bump;
use spawnpool::{Arena, Budget, Config, RingArena, SyncArena};

use crate::table::{Table, each};
use crate::timing::{Timer, draws};

/// A run has at least this many units for each thread.
const UNITS: usize = 400_000;

thread_local!(static OWN: UnsafeCell<Bump> = UnsafeCell::default());

/// Two threads each call `work` for every seed of a frame. Then one calls `end_frame`, while the other waits.
fn frames<S: Send + Sync + 'static>(
    state: S,
    count: usize,
    work: impl Fn(&S, usize) + Sync + 'static,
    end_frame: fn(&mut S),
) -> Timer {
    let (state, frames) = (RwLock::new(state), UNITS.div_ceil(count));
    Box::new(move || {
        let arrivals = AtomicUsize::new(0);
        let meet = || {
            let awaited = (arrivals.fetch_add(1, Ordering::AcqRel) / 2 + 1) * 2;
            while arrivals.load(Ordering::Acquire) < awaited {
                spin_loop();
            }
        };
        let play = |is_first: bool| {
            let frame = || {
                work(&state.read().unwrap(), count);
                // SAFETY: this thread's values of the frame are not used again.
                OWN.with(|own| unsafe { (*own.get()).reset() });
                meet();
                if is_first {
                    end_frame(&mut state.write().unwrap());
                }
                meet();
            };
            // The second thread is new, and so is its own arena.
            (0..2).for_each(|_| frame());
            let start = Instant::now();
            (0..frames).for_each(|_| frame());
            start.elapsed().as_secs_f64() * 1e9 / (frames * count) as f64
        };
        std::thread::scope(|threads| (threads.spawn(|| play(false)), play(true)).1)
    })
}

macro_rules! for_each_seed {
    (|$state:pat_param, $seed:ident| $work:expr) => {
        move |$state, count| (0..count).for_each(|$seed| _ = black_box($work))
    };
}

pub(crate) fn values() -> Table {
    let mut table = Table::new("Two threads: values", &["a bumpalo for each", "blink-alloc"]);
    let in_own = |count| {
        // SAFETY: nothing resets the thread's arena during the call.
        let alloc = |seed| OWN.with(|own| &raw const *unsafe { &*own.get() }.alloc([seed; 4]));
        frames((), count, for_each_seed!(|(), seed| alloc(seed)), |()| ())
    };
    let in_blink = |count| {
        let alloc = |arena: &SyncBlinkAlloc, seed: usize| {
            let memory = arena.allocate(std::alloc::Layout::new::<[usize; 4]>()).unwrap().cast();
            // SAFETY: the memory is fresh, and has the value's layout.
            unsafe { memory.write([seed; 4]) };
            memory
        };
        frames(
            SyncBlinkAlloc::new(),
            count,
            for_each_seed!(|arena, seed| alloc(arena, seed)),
            SyncBlinkAlloc::reset,
        )
    };
    table.add(
        "`SyncArena::alloc`",
        each!(
            |count| frames(
                SyncArena::default(),
                count,
                for_each_seed!(|arena, seed| arena.alloc([seed; 4])),
                SyncArena::reset
            ),
            in_own(count),
            in_blink(count)
        ),
    );
    let ring = || RingArena::new(2, Config::new()).unwrap();
    table.add(
        "`RingArena::alloc` and `get`",
        each!(
            |count| frames(
                ring(),
                count,
                for_each_seed!(|ring, seed| ring.get(black_box(ring.alloc([seed; 4])))),
                RingArena::advance
            ),
            in_own(count),
            in_blink(count)
        ),
    );
    table
}

/// What an actor's job does: it lists what is in sight, ranks that, and writes a line about each of the best.
mod job {
    use super::*;

    fn in_sight(world: &[u32], seed: usize) -> impl Iterator<Item = u32> {
        let first = seed * 7 % (world.len() - 64);
        world[first..][..4 + world[first] as usize % 44]
            .iter()
            .copied()
            .filter(|&distance| distance < 700)
    }

    pub(super) fn on_the_heap(world: &[u32], seed: usize) -> usize {
        let seen = black_box(Vec::from_iter(in_sight(world, seed)));
        let mut threats = Vec::new();
        seen.iter()
            .filter(|&distance| distance % 2 == 0)
            .for_each(|&distance| threats.push((distance, seed)));
        let lines = Vec::from_iter(threats.iter().take(2).map(|(distance, _)| {
            let mut line = String::new();
            write!(line, "an orc of squad {} is {distance} m away", seed % 8).unwrap();
            line
        }));
        black_box(lines).len()
    }

    pub(super) fn in_scratch(scratch: &Arena, world: &[u32], seed: usize) -> usize {
        let seen = black_box(scratch.alloc_iter(in_sight(world, seed)));
        let mut threats = VecIn::new_in(scratch);
        seen.iter()
            .filter(|&distance| distance % 2 == 0)
            .for_each(|&distance| threats.push((distance, seed)));
        let lines = scratch.alloc_iter(threats.iter().take(2).map(|(distance, _)| {
            &*scratch.alloc_fmt(format_args!("an orc of squad {} is {distance} m away", seed % 8))
        }));
        black_box(lines).len()
    }
}

pub(crate) fn jobs() -> Table {
    let mut table = Table::new("Two threads: jobs", &["mimalloc"]);
    let world: &[u32] = draws(1000).leak();
    let on_the_heap = move |count| {
        frames((), count, for_each_seed!(|(), seed| job::on_the_heap(world, seed)), |()| ())
    };
    let actors: &[Budget; 2] = Box::leak(Box::new(["one", "other"].map(Budget::new)));
    macro_rules! row {
        ($name:literal, $work:expr) => {
            table.add(
                $name,
                each!(
                    |count| frames(SyncArena::default(), count, $work, SyncArena::reset),
                    on_the_heap(count)
                ),
            )
        };
    }
    row!(
        "lists and strings in a `scope`",
        for_each_seed!(|arena, seed| arena.scope(|scratch| job::in_scratch(scratch, world, seed)))
    );
    let turn: &AtomicUsize = Box::leak(Box::default());
    row!("the same in a `scope_in`", move |arena, count| {
        let actor = &actors[turn.fetch_add(1, Ordering::Relaxed) % 2];
        (0..count).for_each(|seed| {
            _ = black_box(arena.scope_in(actor, |scratch| job::in_scratch(scratch, world, seed)))
        });
    });
    table
}
