//! Times `Tracked` against `Global`, and prints Markdown tables.
//!
//! `tracking [WORKLOAD...]`. With no workload named it also runs dhat and heaptrack, once
//! each on a few, since they take so long.

use std::path::Path;
use std::process::Command;

use measure::{Comparison, Limits, cargo_build, print_header, print_row, run_child};

const RACE: &[&str] = &["tasks", "spawn", "astar", "frame", "handoff", "levels", "walk"];
const REAL: &[&str] =
    &["parse", "script", "physics", "ecs", "assets", "drift", "jobs", "sandbox", "grow", "zeroed"];
const FOR_PROFILERS: &[&str] = &["physics", "ecs", "sandbox"];
/// `Global` and `Tracked`, with one budget and with many.
const PROGRAMS: [[&str; 2]; 2] =
    [["on-spawnpool", "on-tracked"], ["on-spawnpool-in-turns", "on-tracked-in-turns"]];

/// Seconds and peak MiB.
fn measure(command: &mut Command) -> [f64; 2] {
    let finished = run_child(command);
    ["seconds", "peak_mib"].map(|name| finished.figure(name).expect("it prints its figures"))
}

fn compare(programs: &Path, workloads: &[&str]) {
    let comparisons = PROGRAMS.map(|pair| {
        Comparison::run(
            (2, workloads.len()),
            Limits::seconds(300),
            |run: &[f64; 2]| run[0],
            |who, case| measure(Command::new(programs.join(pair[who])).arg(workloads[case])),
        )
    });
    let columns =
        || [0, 1].into_iter().flat_map(|figure| comparisons.iter().map(move |runs| (runs, figure)));
    for (case, name) in workloads.iter().enumerate() {
        print_row(name, columns().map(|(runs, figure)| runs.ratio(1, case, |run| run[figure])));
    }
    print_row(
        "**geometric mean**",
        columns().map(|(runs, figure)| runs.mean(1, |run| run[figure])),
    );
}

fn row(title: &str, cells: [f64; 4]) {
    println!("| {title} | {} |", cells.map(|cell| format!("{cell:.2}")).join(" | "));
}

fn main() {
    let only: Vec<String> = std::env::args().skip(1).collect();
    let real =
        || cargo_build("bench", "release", &["--package", "contestants", "--features", "crates"]);
    let synthetic = || cargo_build("bench", "lto", &["--package", "contestants"]);
    print_header(
        "`Tracked` over `Global`",
        &["time, 1 budget", "time, 1,000", "memory, 1", "memory, 1,000"],
    );
    for (workloads, build) in [(RACE, &synthetic as &dyn Fn() -> _), (REAL, &real)] {
        let is_wanted = |name: &&str| only.is_empty() || only.iter().any(|wanted| wanted == name);
        let wanted = Vec::from_iter(workloads.iter().copied().filter(is_wanted));
        if !wanted.is_empty() {
            compare(&build(), &wanted);
        }
    }
    if only.is_empty() {
        profilers(&real());
    }
}

fn profilers(programs: &Path) {
    println!(
        "\n| Over glibc | time, dhat | time, heaptrack | memory, dhat | memory, heaptrack |\n|---|---|---|---|---|"
    );
    for workload in FOR_PROFILERS {
        let [glibc, dhat] = ["on-glibc", "on-dhat"]
            .map(|name| measure(Command::new(programs.join(name)).arg(workload)));
        let mut heaptrack = Command::new("heaptrack");
        let heaptrack = measure(
            heaptrack
                .arg("--output")
                .args(["trace", "on-glibc"].map(|name| programs.join(name)))
                .arg(workload),
        );
        row(
            workload,
            [
                dhat[0] / glibc[0],
                heaptrack[0] / glibc[0],
                dhat[1] / glibc[1],
                heaptrack[1] / glibc[1],
            ],
        );
    }
}
