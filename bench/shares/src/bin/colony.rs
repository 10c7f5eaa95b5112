//! Times the colony with a share for each creature against `Box` on `Global`, and prints Markdown tables.
//!
//! `colony [CPP_PROGRAM]` times `bench/cpp/shares.cpp` instead, against its `malloc`. Each figure comes from a
//! process of its own, whose arguments are the memory, the variant, the creatures and the frames.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use measure::{Comparison, Finished, Limits, OURS, Rng, print_header, print_row, run_child};
use shares::colony::{Colony, Heap, Memory};
use spawnpool::{Budget, Config, Pool, SizeClasses};

#[global_allocator]
static HEAP: spawnpool::Global = spawnpool::Global::new();

const MEMORIES: [&str; 2] = ["heap", "shares"];
const VARIANTS: [&str; 6] = [
    "in order",
    "in order, with `prefetch`",
    "in order, small plans only",
    "at random",
    "at random, with `prefetch`",
    "on two threads",
];
/// Creatures and frames.
const SCALES: [(usize, usize); 3] = [(2_000, 2_000), (30_000, 300), (200_000, 150)];
const CALLS_IN_CPP: [&str; 4] = ["pair", "burst", "by turns", "churn"];
const PREFETCH_AHEAD: usize = 3;

fn pool(colony: &Budget) -> Pool {
    let classes = SizeClasses::new(&[16, 32, 64, 120]);
    Pool::new(&classes, Config::new().budget(colony)).expect("there is memory")
}

/// Gives the checksum.
fn play_part<M: Memory>(
    all: M,
    variant: &str,
    seeds: std::ops::Range<usize>,
    frames: usize,
) -> u64 {
    let (mut order, mut rng) = (Vec::from_iter(0..seeds.len() as u32), Rng::new(1));
    if variant.contains("random") {
        (1..order.len()).rev().for_each(|at| order.swap(at, rng.below(at + 1)));
    }
    let ahead = if variant.contains("prefetch") { PREFETCH_AHEAD } else { 0 };
    let mut colony = Colony::new(all, variant.contains("small"), seeds);
    (0..frames).for_each(|_| colony.frame(&order, ahead));
    colony.checksum()
}

/// The time is from before the first birth until the last creature has gone.
fn play<M: Memory>(make: impl Fn() -> M + Sync, variant: &str, creatures: usize, frames: usize) {
    let (start, threads) = (Instant::now(), if variant.contains("threads") { 2 } else { 1 });
    let part = |at: usize| {
        play_part(make(), variant, at * creatures / threads..(at + 1) * creatures / threads, frames)
    };
    let checksum = std::thread::scope(|scope| {
        let others = Vec::from_iter((1..threads).map(|at| scope.spawn(move || part(at))));
        let own = part(0);
        others.into_iter().fold(own, |sum, other| sum.wrapping_add(other.join().expect("it plays")))
    });
    println!("nanoseconds {}", start.elapsed().as_secs_f64() * 1e9 / (creatures * frames) as f64);
    println!("checksum {}", checksum as u32);
}

fn compare(program: &Path, case: [&str; 3], seconds: u64) -> Comparison<Finished> {
    let run = |who: usize, _| run_child(Command::new(program).arg(MEMORIES[who]).args(case));
    let runs = Comparison::run((MEMORIES.len(), 1), Limits::seconds(seconds), time, run);
    assert!(runs.agree(0, |run| run.figure("checksum")));
    runs
}

fn time(run: &Finished) -> f64 {
    run.figure("nanoseconds").expect("it prints its time")
}

fn times_and_speed(runs: &Comparison<Finished>) -> [String; 3] {
    let [heap, shares] = [OURS, 1].map(|who| format!("{:.1}", runs.median(who, 0, time)));
    [heap, shares, runs.mean(1, |run| time(run).recip()).to_string()]
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let [memory, variant, creatures, frames] = &arguments[..] {
        let [creatures, frames] =
            [creatures, frames].map(|text| text.parse().expect("it is a number"));
        let colony = Budget::new("colony");
        return match memory.as_str() {
            "heap" => play(|| Heap, variant, creatures, frames),
            _ => play(|| pool(&colony), variant, creatures, frames),
        };
    }
    let cpp = arguments.first().map(PathBuf::from);
    if let Some(cpp) = &cpp {
        print_header("Calls", &["`malloc`, ns", "Share, ns", "Speed"]);
        for calls in CALLS_IN_CPP {
            print_row(calls, times_and_speed(&compare(cpp, [calls, "2000", "2000"], 10)));
        }
    }
    let variants = if cpp.is_some() { &VARIANTS[..1] } else { &VARIANTS };
    let program = cpp.unwrap_or_else(|| std::env::current_exe().expect("it has a path"));
    print_header(
        "Ticked",
        &["Creatures", "Heap, ns", "Shares, ns", "Speed", "Peak RSS over the heap's"],
    );
    for (variant, (creatures, frames)) in
        variants.iter().flat_map(|variant| SCALES.map(|scale| (variant, scale)))
    {
        let [creatures, frames] = [creatures, frames].map(|number| number.to_string());
        let runs = compare(&program, [variant, &creatures, &frames], 15);
        let memory = format!("{:.1}", runs.mean(1, |run| run.peak_mib).mean);
        print_row(variant, [creatures].into_iter().chain(times_and_speed(&runs)).chain([memory]));
    }
}
