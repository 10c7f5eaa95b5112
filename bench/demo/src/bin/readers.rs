//! Times the readers of maps, scenarios and plans at a usual size and ten times that, and the
//! refusal of a file past each limit. `profiles` does the first for profiles.

#[path = "../../../../crates/spawnpool-cli/tests/commands/oversized.rs"]
mod oversized;

use std::fs;
use std::process::Command;
use std::time::Instant;

use measure::{cargo_build, median, run_child};
use oversized::{CASES, Case, MAP, PLAN};

type Reader = (&'static str, &'static str, fn(usize) -> String);

const READERS: [Reader; 3] = [
    ("map", "paths big none", |times| {
        format!("height {}\nwidth 1024\nmap\n", 1024 * times)
            + &(".".repeat(1024) + "\n").repeat(1024 * times)
    }),
    ("scenario", "paths small big", |times| {
        "version 1\n".to_owned() + &"0 small 2 1 0 0 1 0 1\n".repeat(20_000 * times)
    }),
    ("plan", "demo --actors 1 --frames 0 --plan big", |times| {
        let pool =
            |name| format!("[pool.p{name}]\nclasses = [8, 24, 64]\ncapacities = [100, 10, 1]\n");
        PLAN.to_owned() + &String::from_iter((0..5000 * times).map(pool))
    }),
];

fn main() -> std::io::Result<()> {
    let built = cargo_build(".", "release", &[]);
    let folder = built.join("readers");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("small"), MAP)?;
    fs::write(folder.join("none"), "version 1")?;
    let run = |script: String| {
        let (mut shell, start) = (Command::new("sh"), Instant::now());
        shell.args(["-c", &format!("ulimit -v 1048576; {script}")]).arg(built.join("spawnpool"));
        (run_child(shell.current_dir(&folder)).output, start.elapsed().as_secs_f64())
    };

    println!("| File | MB | ms | Peak RSS MiB |\n|---|---|---|---|");
    for ((name, command, text), times) in
        READERS.iter().flat_map(|reader| [(reader, 1), (reader, 10)])
    {
        fs::write(folder.join("big"), text(times))?;
        // A child's peak starts from its parent's, so a small program in between measures it.
        let runs =
            [(); 5].map(|()| run(format!("env time -f %M \"$0\" {command} 2>&1 >/dev/null")));
        let mib = median(runs.iter().map(|(kib, _)| kib.trim().parse().expect("it is a number")))
            / 1024.0;
        let (megabytes, seconds) = (text(times).len() as f64 / 1e6, median(runs.map(|run| run.1)));
        println!("| {name} | {megabytes:.1} | {:.0} | {mib:.1} |", seconds * 1e3);
    }

    let mut slowest = (0.0, "");
    for Case { command, message, text } in CASES {
        fs::write(folder.join("big"), text())?;
        let runs = [(); 3].map(|()| run(format!("\"$0\" {command} 2>&1; test $? = 2")));
        assert!(runs[0].0.contains(message), "{}", runs[0].0);
        let seconds = median(runs.map(|run| run.1));
        slowest = if seconds > slowest.0 { (seconds, message) } else { slowest };
    }
    println!("\nThe slowest refusal, {:?}, takes {:.2} s.", slowest.1, slowest.0);
    fs::remove_dir_all(folder)
}
