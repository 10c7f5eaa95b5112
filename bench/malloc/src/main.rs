//! Runs C and C++ programs on each preloaded allocator, and prints Markdown tables.
//!
//! `malloc [WORKLOAD...]`

use std::process::Command;

use malloc::{ALLOCATORS, build_folder, install};
use measure::{Comparison, Finished, Limits, OURS, Ratio, print_header, print_row, run_child};

const GLIBC: usize = 3;
const OWN: [&str; 16] = [
    "8-64B",
    "8-300B",
    "300B-2K",
    "1-31K",
    "32-512K",
    "0.5-4M",
    "4-24M",
    "takeover",
    "handoff",
    "jobs",
    "streaming",
    "4GiB",
    "frames",
    "append",
    "drift",
    "containers",
];
/// Debian's interpreters, at work on their own libraries.
const INTERPRETERS: [(&str, &str); 2] = [
    ("python", "/usr/bin/python3 -m ast /usr/lib/python3*/_pydecimal.py"),
    ("perl", "pod2text /usr/share/perl/*.*.*/CPAN.pm - /usr/share/perl/*.*.*/perl5db.pl -"),
];

fn seconds(run: &Finished) -> f64 {
    run.figure("seconds").unwrap_or(run.seconds)
}

fn main() {
    let only: Vec<String> = std::env::args().skip(1).collect();
    let (folder, source) =
        (build_folder(), concat!(env!("CARGO_MANIFEST_DIR"), "/src/workloads.cpp"));
    let (prefixes, program) = (install(&folder), folder.join("workloads"));
    let flags = ["-std=c++17", "-O2", "-pthread", source, "-o"];
    run_child(Command::new("c++").args(flags).arg(&program));

    let own = OWN.map(|name| (name, format!("{} {name}", program.display())));
    let mut cases = Vec::from(own);
    cases.extend(INTERPRETERS.map(|(name, command)| (name, command.to_owned())));
    cases.retain(|(name, _)| only.is_empty() || only.iter().any(|wanted| wanted == name));
    let shape = (ALLOCATORS.len(), cases.len());
    let runs = Comparison::run(shape, Limits::seconds(300), seconds, |who, case| {
        let mut shell = Command::new("sh");
        // For the interpreters, which do not print their peaks.
        let time = "/usr/bin/time -a -o /dev/stdout -f 'peak_kib %M'";
        shell.args(["-c", &format!("exec {time} {} {}", prefixes[who], cases[case].1)]);
        run_child(shell.env("PYTHONMALLOC", "malloc"))
    });

    let peers = || 1..ALLOCATORS.len();
    print_header("Time", &ALLOCATORS);
    for (case, (name, _)) in cases.iter().enumerate() {
        let result = |run: &Finished| {
            let is_figure =
                |line: &&str| line.starts_with("seconds ") || line.starts_with("peak_kib ");
            run.output.lines().filter(|line| !is_figure(line)).collect::<String>()
        };
        assert!(runs.agree(case, result), "{name} differs");
        let ours = format!("{:.0} ms", runs.median(OURS, case, seconds) * 1e3);
        let ratios = peers().map(|peer| runs.ratio(peer, case, seconds).to_string());
        print_row(name, [ours].into_iter().chain(ratios));
    }
    let means = peers().map(|peer| format!("**{}**", runs.mean(peer, seconds)));
    print_row("geometric mean", [String::new()].into_iter().chain(means));

    let peak = |who, case| {
        runs.median(who, case, |run| run.figure("peak_kib").expect("`time` prints it") / 1024.0)
    };
    print_header("Peak MiB", &ALLOCATORS);
    for (case, (name, _)) in cases.iter().enumerate() {
        print_row(name, (0..ALLOCATORS.len()).map(|who| format!("{:.1}", peak(who, case))));
    }
    let mean = |who| Ratio::of((0..cases.len()).map(|case| peak(who, case) / peak(GLIBC, case)));
    print_row(
        "against glibc",
        (0..ALLOCATORS.len()).map(|who| format!("**{:.2}**", mean(who).mean)),
    );
}
