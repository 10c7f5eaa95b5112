//! Times the pools beside their peers, and prints Markdown tables.
//!
//! `pools WORD` runs only the comparisons whose title has the word. `pools --alone NAME` runs one
//! contestant once, and prints its mean time for `measure`.

mod boost;
mod patterns;
mod subjects;

use std::sync::Barrier;
use std::thread;

use measure::{Comparison, Limits, OURS, Ratio, print_header, print_row};
use patterns::{BURST, Holding, Pattern, Run, Script, Subject, Value};
use pools::{Mimalloc, Ours};
use slotmap::SlotMap;
use spawnpool::{Config, ObjectPool, Pool, SizeClasses, SyncPool};

#[global_allocator]
static HEAP: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PATTERNS: [Pattern; 4] = [Pattern::Pair, Pattern::Burst, Pattern::Churn, Pattern::Shuffled];
const SIZES: [usize; 2] = [2_000, 100_000];
const CLASSES: &SizeClasses = &SizeClasses::POWERS_OF_TWO;

type Contestant = (&'static str, fn(&Script) -> Run);

const FIXED: Contestant =
    ("fixed `Pool`", |script| alone(script, Pool::fixed(32, script.live + BURST).unwrap()));
const GROWING: Contestant =
    ("`Pool` with classes", |script| alone(script, Pool::new(CLASSES, Config::new()).unwrap()));
const SHARED: Contestant =
    ("fixed `SyncPool`", |script| alone(script, SyncPool::fixed(32, script.live + BURST).unwrap()));
const SHARED_GROWING: Contestant = ("`SyncPool` with classes", |script| {
    alone(script, SyncPool::new(CLASSES, Config::new()).unwrap())
});
const SHARED_BY_TWO: Contestant = ("fixed `SyncPool`, two threads", |script| {
    together(script, SyncPool::fixed(32, 2 * (script.live + BURST)).unwrap())
});
const GROWING_BY_TWO: Contestant = ("`SyncPool` with classes, two threads", |script| {
    together(script, SyncPool::new(CLASSES, Config::new()).unwrap())
});
const OBJECTS: Contestant = ("`ObjectPool`", |script| {
    alone(
        script,
        ObjectPool::<Value>::fixed_with(script.live + BURST, on_the_peers_heap()).unwrap(),
    )
});
const GLOBAL: Contestant = ("`Global`", |script| alone(script, Ours));
const MIMALLOC: Contestant = ("mimalloc", |script| alone(script, Mimalloc));
const MIMALLOC_BY_TWO: Contestant = ("mimalloc, two threads", |script| together(script, Mimalloc));
const BOOST: Contestant =
    ("`boost::pool<>`", |script| script.time(&mut boost::Boost::new(script.live), || ()));
const SLOTMAP: Contestant =
    ("slotmap", |script| alone(script, SlotMap::with_capacity(script.live + BURST)));

/// Ours, and then its peers.
const COMPARISONS: [&[Contestant]; 7] = [
    &[FIXED, GLOBAL, MIMALLOC, BOOST],
    &[GROWING, GLOBAL, MIMALLOC],
    &[SHARED, MIMALLOC],
    &[SHARED_GROWING, MIMALLOC],
    &[SHARED_BY_TWO, MIMALLOC_BY_TWO],
    &[GROWING_BY_TWO, MIMALLOC_BY_TWO],
    &[OBJECTS, SLOTMAP],
];

/// slotmap gets its memory from the global allocator, with its huge pages.
fn on_the_peers_heap() -> Config {
    Config::new().source(&HEAP)
}

fn alone(script: &Script, subject: impl Subject) -> Run {
    script.time(&mut Holding::new(subject, script.live), || ())
}

/// Each thread plays the whole pattern on one allocator; the time is their mean.
fn together(script: &Script, subject: impl Subject + Clone + Sync) -> Run {
    let ready = Barrier::new(2);
    let play = || script.time(&mut Holding::new(subject.clone(), script.live), || _ = ready.wait());
    thread::scope(|scope| {
        let (other, own) = (scope.spawn(play), play());
        Run { nanoseconds: own.nanoseconds.midpoint(other.join().unwrap().nanoseconds), ..own }
    })
}

fn compare(contestants: &[Contestant], scripts: &[Script], limits: Limits) {
    let time = |run: &Run| run.nanoseconds;
    let shape = (contestants.len(), scripts.len());
    let comparison =
        Comparison::run(shape, limits, time, |who, case| contestants[who].1(&scripts[case]));
    assert!((0..scripts.len()).all(|case| comparison.agree(case, |run| run.checksum)));
    let cases = || 0..scripts.len();
    let times = cases().map(|case| format!("{:.1}", comparison.median(OURS, case, time)));
    print_row(
        &format!("**{}**, ns", contestants[OURS].0),
        [String::new()].into_iter().chain(times),
    );
    for (peer, (name, _)) in contestants.iter().enumerate().skip(1) {
        let ratios = cases().map(|case| format!("{:.2}", comparison.ratio(peer, case, time).mean));
        print_row(name, [format!("**{}**", comparison.mean(peer, time))].into_iter().chain(ratios));
    }
}

fn main() {
    let scripts = Vec::from_iter(
        SIZES.iter().flat_map(|&live| PATTERNS.map(|pattern| Script::new(pattern, live))),
    );
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let [flag, name] = &arguments[..]
        && flag == "--alone"
    {
        let named = |contestant: &&Contestant| contestant.0.replace('`', "") == *name;
        let (_, play) =
            COMPARISONS.into_iter().flatten().find(named).expect("a contestant has that name");
        return println!(
            "seconds {}",
            Ratio::of(scripts.iter().map(|script| play(script).nanoseconds)).mean / 1e9
        );
    }
    let is_wanted = |title: &str| arguments.first().is_none_or(|word| title.contains(word));
    let limits = Limits::seconds(40).with_least_rounds(10);
    let cases = Vec::from_iter(
        scripts.iter().map(|script| format!("{:?}, {}", script.pattern, script.live)),
    );
    print_header("", &Vec::from_iter(["Mean"].into_iter().chain(cases.iter().map(String::as_str))));
    for contestants in COMPARISONS.into_iter().filter(|contestants| is_wanted(contestants[OURS].0))
    {
        compare(contestants, &scripts, limits);
    }
}
