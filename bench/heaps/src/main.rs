//! Runs the workloads on each global allocator, prints Markdown tables, and draws the chart.
//!
//! `heaps [WORKLOAD...]`. With workloads named it runs only those, and draws no chart.

mod chart;
mod results;

use measure::{OURS, Ratio, cargo_build, print_header, print_row, repository};
use results::{ALLOCATORS, PEERS, Results};

const RACE: &[&str] = &["tasks", "spawn", "astar", "frame", "handoff", "levels", "walk"];
const CRATES: &[&str] = &["parse", "script", "physics", "ecs", "assets", "drift", "jobs"];
const OTHERS: &[&str] = &["sandbox", "grow", "zeroed"];
const PROBES: &[&str] =
    &["one-thread", "two-threads", "latency", "base", "more-objects", "longer-run"];

fn main() {
    let only: Vec<String> = std::env::args().skip(1).collect();
    let measure = |names: &[&'static str], profile, features: &[&str]| {
        let is_wanted = |name: &&str| only.is_empty() || only.iter().any(|wanted| wanted == name);
        let names = Vec::from_iter(names.iter().copied().filter(is_wanted));
        let build =
            || cargo_build("bench", profile, &[&["--package", "contestants"], features].concat());
        (!names.is_empty()).then(|| Results::measure(&build(), names))
    };
    let with_crates = ["--features", "crates"];
    let race = measure(RACE, "lto", &[]).inspect(|results| compare("Synthetic", results));
    let crates =
        measure(CRATES, "release", &with_crates).inspect(|results| compare("Crates", results));
    measure(OTHERS, "release", &with_crates).inspect(|results| compare("Others", results));
    properties(&Vec::from_iter(race.iter().chain(&measure(PROBES, "release", &with_crates))));
    if let (true, Some(race), Some(crates)) =
        (only.is_empty() && !measure::is_without_huge_pages(), &race, &crates)
    {
        let svg = chart::chart(&[
            ("Seven synthetic workloads", race),
            ("Seven workloads on popular crates", crates),
        ]);
        std::fs::write(
            repository().join("docs/speed-and-memory.svg"),
            svg.expect("a string grows"),
        )
        .expect("docs is writable");
    }
}

fn row(title: &str, cell: impl Fn(usize) -> String, extra: &[String]) {
    print_row(title, (0..ALLOCATORS.len()).map(cell).chain(extra.iter().cloned()));
}

fn compare(title: &str, results: &Results) {
    let best_peer =
        |case| PEERS.map(|peer| results.time_ratio(peer, case).mean).fold(f64::MAX, f64::min);
    print_header(&format!("{title}: time"), &[&ALLOCATORS[..], &["best peer", "locks"]].concat());
    for (case, name) in results.names.iter().enumerate() {
        let cell = |who| match who {
            OURS => format!("{:.0} ms", results.median(OURS, case, "seconds") * 1e3),
            _ => results.time_ratio(who, case).to_string(),
        };
        row(
            name,
            cell,
            &[
                format!("{:.2}", best_peer(case)),
                format!("{:.0}", results.median(OURS, case, "locks")),
            ],
        );
    }
    let mean = |who| {
        if who == OURS { String::new() } else { format!("**{}**", results.mean_time_ratio(who)) }
    };
    let best = Ratio::of((0..results.names.len()).map(best_peer)).mean;
    row("geometric mean", mean, &[format!("**{best:.2}**"), String::new()]);

    print_header(&format!("{title}: peak MiB"), &ALLOCATORS);
    for (case, name) in results.names.iter().enumerate() {
        row(name, |who| format!("{:.1}", results.median(who, case, "peak_mib")), &[]);
    }
    row("against glibc", |who| format!("**{:.2}**", results.memory_ratio(who)), &[]);
}

fn properties(groups: &[&Results]) {
    let median = |workload: &str, who, figure| {
        groups.iter().find_map(|results| {
            Some(results.median(
                who,
                results.names.iter().position(|&name| name == workload)?,
                figure,
            ))
        })
    };
    print_header("Property", &ALLOCATORS);
    for (title, factor, (top, top_figure), divisor) in [
        (
            "`levels`: peak RSS over live bytes",
            1.0,
            ("levels", "peak_mib"),
            Some(("levels", "live_mib")),
        ),
        ("`levels`: MiB when all is freed", 1.0, ("levels", "end_mib"), None),
        (
            "Throughput of two threads over one",
            2.0,
            ("one-thread", "seconds"),
            Some(("two-threads", "seconds")),
        ),
        ("One call, 99.99th percentile, ns", 1.0, ("latency", "tail_ns"), None),
        (
            "Peak RSS with 10x the objects",
            1.0,
            ("more-objects", "peak_mib"),
            Some(("base", "peak_mib")),
        ),
        ("Peak RSS with 10x the run", 1.0, ("longer-run", "peak_mib"), Some(("base", "peak_mib"))),
    ] {
        let value = |who| {
            let below = divisor.map_or(Some(1.0), |(name, figure)| median(name, who, figure));
            Some(factor * median(top, who, top_figure)? / below?)
        };
        if value(OURS).is_some() {
            row(
                title,
                |who| {
                    value(who).map_or(String::new(), |value| {
                        format!("{value:.*}", if value < 100.0 { 2 } else { 0 })
                    })
                },
                &[],
            );
        }
    }
}
