//! Compares the pools of `bench/cpp`, whose program it is given, and prints a Markdown table.

use std::process::Command;

use measure::{Comparison, Finished, Limits, OURS, print_header, print_row, run_child};

const SUBJECTS: [&str; 4] = [
    "`spawnpool::boost_pool::pool<>`, ns",
    "`boost::pool<>`",
    "`spawnpool::object_pool`",
    "`std::pmr::unsynchronized_pool_resource`",
];
const PATTERNS: [&str; 4] = ["Pair", "Burst", "Churn", "Shuffled"];
const SIZES: [&str; 2] = ["2000", "100000"];

fn main() {
    let program = std::env::args().nth(1).expect("the program comes first");
    let cases =
        Vec::from_iter(SIZES.iter().flat_map(|live| PATTERNS.map(|pattern| [pattern, live])));
    let time = |run: &Finished| run.figure("nanoseconds").expect("it prints its time");
    let limits = Limits::seconds(60).with_least_rounds(10);
    let comparison = Comparison::run((SUBJECTS.len(), cases.len()), limits, time, |who, case| {
        run_child(Command::new(&program).arg(who.to_string()).args(cases[case]))
    });
    assert!((0..cases.len()).all(|case| comparison.agree(case, |run| run.figure("checksum"))));
    let titles = Vec::from_iter(cases.iter().map(|case| case.join(", ")));
    print_header(
        "",
        &Vec::from_iter(["Mean"].into_iter().chain(titles.iter().map(String::as_str))),
    );
    let times = (0..cases.len()).map(|case| format!("{:.1}", comparison.median(OURS, case, time)));
    print_row(SUBJECTS[OURS], [String::new()].into_iter().chain(times));
    for (peer, name) in SUBJECTS.iter().enumerate().skip(1) {
        let ratios =
            (0..cases.len()).map(|case| format!("{:.2}", comparison.ratio(peer, case, time).mean));
        print_row(name, [format!("**{}**", comparison.mean(peer, time))].into_iter().chain(ratios));
    }
}
