//! Runs workloads on every allocator, and keeps what they print.

use std::path::Path;
use std::process::Command;

use measure::{Comparison, Finished, Limits, Ratio, run_child};

/// Ours, the four closest peers, and two more to look at.
pub(crate) const ALLOCATORS: [&str; 7] =
    ["spawnpool", "mimalloc", "snmalloc", "jemalloc", "rpmalloc 1.4", "glibc", "rusty_alloc"];
pub(crate) const PEERS: std::ops::Range<usize> = 1..5;
pub(crate) const GLIBC: usize = 5;

fn figure(name: &str) -> impl Fn(&Finished) -> f64 {
    move |run| run.figure(name).unwrap_or_else(|| panic!("it prints no {name}"))
}

/// The runs of a group of workloads.
pub(crate) struct Results {
    pub(crate) names: Vec<&'static str>,
    comparison: Comparison<Finished>,
}

impl Results {
    pub(crate) fn measure(programs: &Path, names: Vec<&'static str>) -> Self {
        let shape = (ALLOCATORS.len(), names.len());
        let comparison =
            Comparison::run(shape, Limits::seconds(600), figure("seconds"), |who, case| {
                let name = ALLOCATORS[who].split(' ').next().unwrap_or_default();
                run_child(Command::new(programs.join(format!("on-{name}"))).arg(names[case]))
            });
        for (case, name) in names.iter().enumerate() {
            assert!(comparison.agree(case, figure("checksum")), "{name} differs");
        }
        Self { names, comparison }
    }

    pub(crate) fn median(&self, allocator: usize, case: usize, name: &str) -> f64 {
        self.comparison.median(allocator, case, figure(name))
    }

    /// A peer's time divided by ours.
    pub(crate) fn time_ratio(&self, peer: usize, case: usize) -> Ratio {
        self.comparison.ratio(peer, case, figure("seconds"))
    }

    pub(crate) fn mean_time_ratio(&self, peer: usize) -> Ratio {
        self.comparison.mean(peer, figure("seconds"))
    }

    /// glibc's time divided by the allocator's.
    pub(crate) fn speed(&self, allocator: usize) -> f64 {
        let over_ours =
            |who| if who == measure::OURS { 1.0 } else { self.mean_time_ratio(who).mean };
        over_ours(GLIBC) / over_ours(allocator)
    }

    /// The allocator's peak RSS divided by glibc's.
    pub(crate) fn memory_ratio(&self, allocator: usize) -> f64 {
        let peak = |who, case| self.median(who, case, "peak_mib");
        Ratio::of((0..self.names.len()).map(|case| peak(allocator, case) / peak(GLIBC, case))).mean
    }
}
