//! Plays a game at 60 frames a second, and prints how long its calls were held up.
//!
//! `recording SECONDS [PROFILE]`. It records only if it is given a profile.

use std::hint::black_box;
use std::time::{Duration, Instant};

use measure::{Rng, print_header, print_row};
use spawnpool::{Budget, Config, Pool, SizeClasses, Tracked};

#[global_allocator]
static HEAP: Tracked = Tracked::new();

const FRAME: Duration = Duration::from_micros(16_667);
const SYSTEMS: usize = 200;
const CALLS_IN_A_FRAME: usize = 2000;
const KEPT: usize = 50_000;

/// How many took under each power of two of nanoseconds, and the longest.
struct Times([u64; 64], Duration);

impl Times {
    fn of<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        let (result, time) = (work(), start.elapsed());
        self.0[(time.as_nanos() as u64).max(1).ilog2() as usize] += 1;
        self.1 = self.1.max(time);
        result
    }

    fn print(&self, title: &str) {
        let from = |power: usize| self.0[power..].iter().sum::<u64>();
        print_row(title, [from(0), from(17), from(20), self.1.as_micros() as u64]);
    }
}

/// Each seed leads to `work` through other calls, which makes some 59,000 stacks.
#[inline(never)]
fn descend(depth: u32, seed: usize, work: &mut dyn FnMut()) -> u8 {
    match (depth, seed % 3) {
        (0, _) => (work(), 0).1,
        (_, 0) => black_box(descend(depth - 1, seed / 3, work)) ^ 1,
        (_, 1) => black_box(descend(depth - 1, seed / 3, work) ^ 2),
        _ => black_box(descend(depth - 1, seed / 3, work) / 3) / 3,
    }
}

fn main() -> std::io::Result<()> {
    let seconds = std::env::args().nth(1).and_then(|text| text.parse().ok());
    let end = Instant::now() + Duration::from_secs(seconds.expect("give the seconds to play"));
    std::env::args_os().nth(2).map(spawnpool::record).transpose()?;
    let game = Budget::new("game");
    let systems = Vec::from_iter((0..SYSTEMS).map(|at| game.child(&format!("system {at}"))));
    let tasks = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&game).name("tasks"));
    let (tasks, mut kept) = (tasks.expect("there is no limit"), vec![Vec::<u8>::new(); KEPT]);
    let [mut calls, mut frames] = [(); 2].map(|()| Times([0; 64], Duration::ZERO));
    let (mut rng, mut next) = (Rng::new(1), Instant::now());
    while next < end {
        for system in &systems {
            let _scope = system.enter();
            for _ in 0..CALLS_IN_A_FRAME / SYSTEMS {
                let (largest, slot) = (16 << rng.below(9), rng.below(2 * KEPT));
                let size = 1 + rng.below(largest);
                descend(10, rng.below(1 << 30), &mut || {
                    calls.of(|| match kept.get_mut(slot) {
                        Some(kept) => *kept = Vec::with_capacity(size),
                        None => drop(black_box(tasks.alloc([size; 4]))),
                    })
                });
            }
        }
        frames.of(spawnpool::mark_frame);
        next += FRAME;
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
    }
    print_header("", &["Calls", "Over 0.13 ms", "Over 1.05 ms", "Longest, µs"]);
    calls.print("an allocation and a free");
    frames.print("`mark_frame`");
    Ok(())
}
