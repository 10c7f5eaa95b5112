//! One timed run of one contestant.

use std::hint::black_box;
use std::time::{Duration, Instant};

use measure::Rng;

pub(crate) type Value = [u64; 4];

/// Each call is a run, and gives the nanoseconds for one unit of its work.
pub(crate) type Timer = Box<dyn FnMut() -> f64>;

/// A run repeats its work for this long.
const RUN: Duration = Duration::from_millis(2);
/// So many random choices that the processor cannot learn them.
pub(crate) const DRAWS: usize = 100_000;

/// `work` does that many units, and leaves the state fit for the next.
pub(crate) fn timer<S: 'static, R>(
    mut state: S,
    units: usize,
    mut work: impl FnMut(&mut S) -> R + 'static,
) -> Timer {
    let mut repeats = 1;
    Box::new(move || {
        // The other contestant has had the caches.
        black_box(call(&mut work, black_box(&mut state)));
        let start = Instant::now();
        (0..repeats).for_each(|_| _ = black_box(call(&mut work, black_box(&mut state))));
        let each = start.elapsed().as_secs_f64() / repeats as f64;
        repeats = ((RUN.as_secs_f64() / each) as usize).max(1);
        each * 1e9 / units as f64
    })
}

/// The same where `restore`, which is not timed, must come before each `work`.
pub(crate) fn timer_after<S: 'static, R>(
    mut state: S,
    units: usize,
    mut restore: impl FnMut(&mut S) + 'static,
    mut work: impl FnMut(&mut S) -> R + 'static,
) -> Timer {
    Box::new(move || {
        let (mut total, mut repeats, begun) = (Duration::ZERO, 0, Instant::now());
        while begun.elapsed() < RUN {
            restore(&mut state);
            let start = Instant::now();
            black_box(call(&mut work, black_box(&mut state)));
            (total, repeats) = (total + start.elapsed(), repeats + 1);
        }
        total.as_secs_f64() * 1e9 / (repeats * units) as f64
    })
}

/// Each piece of work is a function of its own, as a game's system is.
#[inline(never)]
fn call<S, R>(work: &mut impl FnMut(&mut S) -> R, state: &mut S) -> R {
    work(state)
}

pub(crate) fn draws(below: usize) -> Vec<u32> {
    let mut rng = Rng::new(1);
    Vec::from_iter((0..DRAWS).map(|_| rng.below(below) as u32))
}

pub(crate) fn shuffle<T>(items: &mut [T]) {
    let mut rng = Rng::new(2);
    (1..items.len()).rev().for_each(|at| items.swap(at, rng.below(at + 1)));
}
