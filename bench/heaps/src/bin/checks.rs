//! Times programs with the `checks` feature against themselves without, and prints a Markdown table.

use std::path::PathBuf;
use std::process::Command;

use measure::{Comparison, Finished, Limits, cargo_build, print_header, print_row, run_child};

const WORKLOADS: [&str; 8] =
    ["parse", "physics", "ecs", "drift", "jobs", "sandbox", "tasks", "frame"];

/// The program without checks, and with them.
fn both(workspace: &str, package: &str, features: &str, program: &str) -> [PathBuf; 2] {
    ["std", "checks"].map(|feature| {
        let features = format!("{features} spawnpool/{feature}");
        let built = cargo_build(
            workspace,
            "release",
            &["--package", package, "--bin", program, "--features", &features],
        );
        let kept = built.join(format!("{program}-{feature}"));
        std::fs::copy(built.join(program), &kept).map(|_| kept).expect("it was built")
    })
}

fn row(programs: &[PathBuf; 2], arguments: &str) {
    let time = |run: &Finished| run.seconds;
    let comparison = Comparison::run((2, 1), Limits::seconds(30), time, |at, _| {
        run_child(Command::new(&programs[at]).args(arguments.split(' ')))
    });
    print_row(
        &format!("`{arguments}`"),
        [comparison.mean(1, time), comparison.mean(1, |run| run.peak_mib)],
    );
}

fn main() {
    let (demo, heap) = (
        both(".", "spawnpool-cli", "", "spawnpool"),
        both("bench", "contestants", "crates", "on-spawnpool"),
    );
    print_header("With checks, over without", &["time", "peak RSS"]);
    row(&demo, "demo --json --frames 1000");
    WORKLOADS.iter().for_each(|workload| row(&heap, workload));
}
