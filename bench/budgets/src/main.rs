//! Times `mark_frame` and `report` among many actors, and prints Markdown tables.
//!
//! Each figure comes from a process of its own, which is this program with the case as its arguments.

use std::hint::black_box;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use measure::{Comparison, Limits, Rng, median, print_header, print_row, run_child};
use spawnpool::{Arena, Budget, Config, ObjectPool, Pool, SizeClasses, mark_frame};

#[global_allocator]
static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();

const KINDS: [&str; 5] = ["heap", "share", "arena", "objects", "pool"];
const NAMES: [&str; 2] = ["one name", "own names"];
const CROWD: usize = 100_000;
const FEW: usize = 200;

fn actor(kind: &str, budget: Budget, lender: &Pool) -> Box<dyn FnMut()> {
    let config = Config::new().budget(&budget);
    let in_pool = |pool: Pool| -> Box<dyn FnMut()> {
        let mut task = pool.alloc([0u64; 4]);
        Box::new(move || drop(std::mem::replace(&mut task, pool.alloc([1; 4]))))
    };
    match kind {
        "heap" => {
            let mut task = budget.scope(|| Box::new([0u64; 4]));
            Box::new(move || budget.scope(|| drop(std::mem::replace(&mut task, Box::new([1; 4])))))
        }
        "share" => in_pool(lender.for_budget(&budget).expect("it is below the pool's")),
        "pool" => in_pool(Pool::fixed_with(32, 8, config).expect("there is memory")),
        "arena" => {
            let mut arena = Arena::new(config).expect("there is memory");
            Box::new(move || _ = (arena.reset(), black_box(arena.alloc([1u64; 4]))))
        }
        _ => {
            let mut objects = ObjectPool::new(config).expect("there is memory");
            Box::new(move || _ = (objects.clear(), objects.insert([1u64; 4])))
        }
    }
}

/// The median frame in microseconds. Those who act are chosen anew each time.
fn frames(kind: &str, names: &str, count: usize, acting: usize) -> f64 {
    let (ai, mut rng) = (Budget::new("ai"), Rng::new(0));
    let lender =
        Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai)).expect("it fits");
    let name = |at| if names == NAMES[0] { "actor".into() } else { format!("actor {at}") };
    let mut actors = Vec::from_iter((0..count).map(|at| actor(kind, ai.child(&name(at)), &lender)));
    let mut frame = |_| {
        for stride in actors.chunks_mut(count / acting) {
            stride[rng.below(stride.len())]();
        }
        let start = Instant::now();
        drop(mark_frame());
        start.elapsed().as_secs_f64() * 1e6
    };
    (0..5).for_each(|at| _ = frame(at));
    median((0..if acting > FEW { 15 } else { 300 }).map(frame))
}

/// How long another thread takes to make and drop a charge while reports are read, in microseconds.
fn waits() {
    let (ai, is_done) = (Budget::new("ai"), AtomicBool::new(false));
    let _actors = Vec::from_iter((0..CROWD).map(|_| ai.child("actor").charge(64)));
    let wait = |_| {
        std::thread::sleep(Duration::from_micros(300));
        let start = Instant::now();
        drop(ai.charge(4096));
        start.elapsed().as_secs_f64() * 1e6
    };
    let row = |title, other: &(dyn Fn() + Sync)| {
        is_done.store(false, Relaxed);
        let mut waits = std::thread::scope(|scope| {
            scope
                .spawn(|| (0..).take_while(|_: &u64| !is_done.load(Relaxed)).for_each(|_| other()));
            let waits = Vec::from_iter((0..10_000).map(wait));
            is_done.store(true, Relaxed);
            waits
        });
        waits.sort_by(f64::total_cmp);
        print_row(title, [5000, 9900, 9990, 9999].map(|at| format!("{:.1}", waits[at])));
    };
    print_header("µs for a charge, while another thread", &["median", "99%", "99.9%", "longest"]);
    row("only spins", &std::hint::spin_loop);
    row("reads reports", &|| drop(spawnpool::report()));
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let [kind, names, count, acting] = &arguments[..] {
        let [count, acting] = [count, acting].map(|text| text.parse().expect("it is a number"));
        return println!("microseconds {}", frames(kind, names, count, acting));
    }
    let time = |kind: &str, names: &str, count: usize, acting: usize| {
        let mut command = Command::new(std::env::current_exe().expect("it has a path"));
        command.args([kind, names]).args([count, acting].map(|number| number.to_string()));
        run_child(&mut command).figure("microseconds").expect("it prints its figure")
    };
    let columns = ["µs, 200 of 1,000 act", "µs, 200 of 100,000", "ratio", "ns each, all 100,000"];
    print_header("`mark_frame`", &columns);
    for (kind, names) in KINDS.into_iter().flat_map(|kind| NAMES.map(|names| (kind, names))) {
        let few = |who: usize, _| time(kind, names, [1000, CROWD][who], FEW);
        let runs = Comparison::run((2, 1), Limits::seconds(2), |&time| time, few);
        let [small, large] = [0, 1].map(|who| format!("{:.1}", runs.median(who, 0, |&time| time)));
        let all = median((0..3).map(|_| time(kind, names, CROWD, CROWD))) * 1e3 / CROWD as f64;
        let ratio = runs.ratio(1, 0, |&time| time).to_string();
        print_row(&format!("{kind}, {names}"), [small, large, ratio, format!("{all:.0}")]);
    }
    waits();
}
