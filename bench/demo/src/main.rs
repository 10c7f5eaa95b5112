//! Times `spawnpool demo` with a share for each actor beside the same game on each heap and on other pools.
//! Prints a Markdown table, and draws the README's chart.
//!
//! `demo [ARGUMENT...]` passes the arguments on, such as `--map FILE`.

mod chart;

use std::process::Command;

use measure::{Comparison, Limits, cargo_build, print_header, print_row, repository, run_child};
use serde_json::Value;

/// A title, the demo's flags, and the position of its `malloc` in `malloc::ALLOCATORS`. Each is paired with the first.
const MODES: [(&str, &str, usize); 7] = [
    ("a pool for each actor", "--pools actor", 3),
    ("our heap", "--heap", 0),
    ("mimalloc", "--heap", 1),
    ("snmalloc", "--heap", 2),
    ("glibc", "--heap", 3),
    ("a pool for each squad", "--pools group", 3),
    ("one pool for all", "--pools all", 3),
];
const CHARTED_MODES: usize = 5;
/// Actors and frames.
const SCALES: [(usize, usize); 3] = [(2_000, 600), (30_000, 150), (100_000, 150)];

struct Run {
    summary: Value,
    peak_mib: f64,
}

fn main() {
    let program = cargo_build(".", "release", &[]).join("spawnpool");
    let launchers = malloc::install(&malloc::build_folder());
    let seconds = |run: &Run| run.summary["seconds"].as_f64().expect("it has the key");
    let comparisons = SCALES.map(|(actors, frames)| {
        let comparison =
            Comparison::run((MODES.len(), 1), Limits::seconds(120), seconds, |mode, _| {
                let (_, flags, allocator) = MODES[mode];
                let mut command = Command::new("env");
                command.args(launchers[allocator].split(' ')).arg(&program);
                command.args(
                    format!("demo --json --actors {actors} --frames {frames} {flags}").split(' '),
                );
                let finished = run_child(command.args(std::env::args().skip(1)));
                let summary = serde_json::from_str(&finished.output).expect("it prints JSON");
                Run { summary, peak_mib: finished.peak_mib }
            });
        assert!(comparison.agree(0, |run| run.summary["digest"].clone()));
        comparison
    });
    let frame_ms =
        |scale: usize| comparisons[scale].median(0, 0, seconds) * 1e3 / SCALES[scale].1 as f64;

    let titles = SCALES.map(|(actors, _)| format!("{},000 actors", actors / 1000));
    print_header("Memory", &Vec::from_iter(titles.iter().flat_map(|title| [&**title, "MiB"])));
    for (mode, (title, ..)) in MODES.iter().enumerate() {
        let cells = comparisons.iter().enumerate().flat_map(|(scale, comparison)| {
            let time = match mode {
                0 => format!("{:.1} ms a frame", frame_ms(scale)),
                _ => comparison.mean(mode, seconds).to_string(),
            };
            [time, format!("{:.0}", comparison.median(mode, 0, |run| run.peak_mib))]
        });
        print_row(title, cells);
    }

    let panels = Vec::from_iter(titles.iter().enumerate().map(|(scale, title)| {
        let ratio =
            |mode| if mode == 0 { 1.0 } else { comparisons[scale].mean(mode, seconds).mean };
        (&**title, Vec::from_iter((0..CHARTED_MODES).map(|mode| frame_ms(scale) * ratio(mode))))
    }));
    let svg = chart::bars(&MODES.map(|mode| mode.0)[..CHARTED_MODES], &panels);
    std::fs::write(repository().join("docs/frame-times.svg"), svg).expect("the docs are writable");
}
