//! Fills an arena and resets it, over and over.

use std::hint::black_box;
use std::time::Instant;

use measure::{Comparison, Limits, OURS, median, print_header, print_row};
use spawnpool::{Arena, Config};

use crate::patterns::Value;

const CALLS: usize = 400_000;
const FRAMES: [usize; 2] = [8, 2_000];

/// Nanoseconds for each value, with the resets included.
#[inline(never)]
fn time<A>(
    mut arena: A,
    frame: usize,
    alloc: impl Fn(&A, Value) -> &mut Value,
    reset: impl Fn(&mut A),
) -> f64 {
    let mut play = || {
        let (start, mut sum) = (Instant::now(), 0);
        for _ in 0..CALLS / frame {
            for seed in 0..frame as u64 {
                sum += black_box(alloc(&arena, [seed; 4]))[0];
            }
            reset(&mut arena);
        }
        black_box(sum);
        start.elapsed().as_nanos() as f64 / CALLS as f64
    };
    play();
    play()
}

/// Nanoseconds for a scope that holds one value.
#[inline(never)]
fn time_scopes() -> f64 {
    let (arena, start) = (Arena::new(Config::new()).unwrap(), Instant::now());
    for seed in 0..CALLS as u64 {
        black_box(&arena).scope(|scratch| black_box(scratch.alloc([seed; 4]))[0]);
    }
    start.elapsed().as_nanos() as f64 / CALLS as f64
}

pub(crate) fn compare(limits: Limits) {
    let comparison = Comparison::run(
        (2, FRAMES.len()),
        limits,
        |&time| time,
        |who, case| match who {
            OURS => time(
                Arena::new(crate::on_the_peers_heap()).unwrap(),
                FRAMES[case],
                |arena, value| arena.alloc(value),
                Arena::reset,
            ),
            _ => time(
                bumpalo::Bump::new(),
                FRAMES[case],
                |bump, value| bump.alloc(value),
                bumpalo::Bump::reset,
            ),
        },
    );
    print_header("Reset after", &["`Arena`, ns", "bumpalo, ns", "bumpalo over `Arena`"]);
    for (case, frame) in FRAMES.iter().enumerate() {
        let [ours, peer] =
            [0, 1].map(|who| format!("{:.2}", comparison.median(who, case, |&time| time)));
        print_row(
            &frame.to_string(),
            [ours, peer, comparison.ratio(1, case, |&time| time).to_string()],
        );
    }
    print_row("geometric mean", ["", "", &format!("**{}**", comparison.mean(1, |&time| time))]);
    println!("\nA scope with one value takes {:.1} ns.", median((0..101).map(|_| time_scopes())));
}
