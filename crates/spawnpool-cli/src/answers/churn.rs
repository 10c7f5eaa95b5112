//! What churns: the calls of each line, and how many of their blocks die young.

use serde::Serialize;

use super::entry::{LineSum, Sums};
use super::{Analysis, Entry};

const MOST_LINES: usize = 50;

#[derive(Serialize)]
pub(crate) struct Churn {
    pub(crate) calls: u64,
    pub(crate) calls_per_frame: Option<f64>,
    /// Its part of all calls.
    pub(crate) share: f64,
    pub(crate) temporary_calls: u64,
    pub(crate) allocated_bytes: u64,
    #[serde(flatten)]
    pub(crate) entry: Entry,
}

/// The calls, the temporary ones and the bytes of each line, the busiest first.
pub(super) fn lines(analysis: &Analysis<'_>) -> Vec<LineSum<Sums<3>>> {
    let sums = |(site, tally): (u32, &super::Tally)| {
        (site, Sums([tally.calls.value, tally.temporary, tally.bytes]))
    };
    let mut lines = analysis.by_line(analysis.each_tally().map(sums), |sums| sums.0[0]);
    lines.retain(|line| line.sum.0[0] > 0.0);
    lines
}

pub(crate) fn of(analysis: &Analysis<'_>) -> Vec<Churn> {
    let lines = lines(analysis);
    let all: f64 = lines.iter().map(|line| line.sum.0[0]).sum();
    let churn = |line: &LineSum<Sums<3>>| {
        let [calls, temporary_calls, allocated_bytes] = line.sum.0.map(|sum| sum.round() as u64);
        let (share, entry) = (line.sum.0[0] / all, analysis.entry(line));
        let calls_per_frame = analysis.frame_count().map(|frames| line.sum.0[0] / frames);
        Churn { calls, calls_per_frame, share, temporary_calls, allocated_bytes, entry }
    };
    lines.iter().take(MOST_LINES).map(churn).collect()
}
