//! Times `spawnpool demo` on each kind of pool against the demo's heap mode under `spawnpool run`,
//! and prints a Markdown table.
//!
//! `demo [ARGUMENT...]` passes the arguments on, such as `--map FILE`.

use std::process::Command;

use measure::{Comparison, Limits, cargo_build, print_header, print_row, run_child};
use serde_json::Value;

/// The heap comes first, since the pools are each paired with it.
const MODES: [&str; 4] = ["--heap", "--pools actor", "--pools group", "--pools all"];
/// Actors and frames.
const SCALES: [(usize, usize); 3] = [(2_000, 600), (30_000, 150), (100_000, 150)];

struct Run {
    summary: Value,
    peak_mib: f64,
}

fn main() {
    let program = cargo_build(".", "release", &[]).join("spawnpool");
    print_header(
        "Actors",
        &["Memory", "ns for an actor's frame", "Speed", "Peak RSS, MiB", "Over the heap's"],
    );
    for (actors, frames) in SCALES {
        let seconds = |run: &Run| run.summary["seconds"].as_f64().expect("it has the key");
        let comparison =
            Comparison::run((MODES.len(), 1), Limits::seconds(90), seconds, |mode, _| {
                let mut command = Command::new(&program);
                if mode == 0 {
                    command.args(["run", "--"]).arg(&program);
                }
                command.args(
                    format!("demo --json --actors {actors} --frames {frames} {}", MODES[mode])
                        .split(' '),
                );
                let finished = run_child(command.args(std::env::args().skip(1)));
                let summary = serde_json::from_str(&finished.output).expect("it prints JSON");
                Run { summary, peak_mib: finished.peak_mib }
            });
        assert!(comparison.agree(0, |run| run.summary["digest"].clone()));
        for (mode, flags) in MODES.iter().enumerate() {
            let nanoseconds = comparison.median(mode, 0, seconds) * 1e9 / (actors * frames) as f64;
            let [speed, memory] = match mode {
                0 => [(); 2].map(|()| "1".to_owned()),
                _ => [
                    comparison.mean(mode, |run| seconds(run).recip()).to_string(),
                    format!("{:.2}", comparison.mean(mode, |run| run.peak_mib).mean),
                ],
            };
            let peak = format!("{:.1}", comparison.median(mode, 0, |run| run.peak_mib));
            print_row(
                &actors.to_string(),
                [format!("`{flags}`"), format!("{nanoseconds:.0}"), speed, peak, memory],
            );
        }
    }
}
