//! Compares a program on the working tree with the same program on a commit.
//!
//! `measure COMMIT PROGRAM [ARGUMENT...]`. The program is `spawnpool`, or one of `bench/`. Both sides
//! get the working tree's `bench/`, so only the library differs. A program that prints
//! `seconds NUMBER` is judged by that, and any other by its whole run.

use std::process::{Command, ExitCode};

use measure::{Comparison, Finished, Limits, cargo_build_in, repository, run_child};

const CHECK_OUT: &str = r#"
    rm -rf "$2/crates" && mkdir -p "$2" &&
    git archive "$1" | tar -xm -C "$2" --exclude bench &&
    git ls-files -z --cached --others --exclude-standard bench | tar -c --null --ignore-failed-read -T - | tar -x -C "$2""#;

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [commit, program, arguments @ ..] = &arguments[..] else {
        eprintln!("usage: measure COMMIT PROGRAM [ARGUMENT...]");
        return ExitCode::from(2);
    };
    let copy = repository().join("bench/target/compared");
    let mut shell = Command::new("sh");
    run_child(shell.args(["-c", CHECK_OUT, "sh", commit]).arg(&copy).current_dir(repository()));
    let workspace = if program == "spawnpool" { "." } else { "bench" };
    let programs = [repository(), &copy].map(|root| {
        cargo_build_in(&root.join(workspace), "release", &["--bin", program]).join(program)
    });

    let time = |run: &Finished| run.figure("seconds").unwrap_or(run.seconds);
    let comparison =
        Comparison::run((2, 1), Limits::seconds(120).with_least_rounds(8), time, |side, _| {
            run_child(Command::new(&programs[side]).args(arguments))
        });
    println!("{commit} over the working tree, in {} rounds", comparison.runs(1, 0).count());
    println!("time      {}", comparison.mean(1, time));
    println!("peak RSS  {}", comparison.mean(1, |run| run.peak_mib));
    ExitCode::SUCCESS
}
