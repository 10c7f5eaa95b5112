//! What each module and each thread did.

use std::collections::BTreeMap;

use serde::Serialize;

use super::entry::Sums;
use super::{Analysis, Tally, peak};

const MOST_TOTALS: usize = 200;

#[derive(Serialize)]
pub(crate) struct Total {
    pub(crate) name: String,
    pub(crate) calls: u64,
    pub(crate) calls_per_frame: Option<f64>,
    pub(crate) allocated_bytes: u64,
    pub(crate) bytes_at_peak: u64,
}

/// A line counts in its module.
pub(crate) fn by_module(analysis: &Analysis<'_>) -> Vec<Total> {
    let sites = analysis.sites.all.iter().zip(&analysis.tallies).zip(peak::split(analysis).by_site);
    let name = |line| analysis.sites.module_of(line).name.as_str();
    totals(analysis, sites.map(|((site, tally), bytes)| (name(site.line), tally, bytes as f64)))
}

/// A block counts for the thread that allocated it.
pub(crate) fn by_thread(analysis: &Analysis<'_>) -> Vec<Total> {
    let threads = || analysis.profile.threads.iter().zip(&analysis.thread_tallies[1..]);
    let held = |tally| analysis.at_peak(tally).bytes.value;
    // So that they sum to what the lines do.
    let scale = peak::split(analysis).by_site.iter().map(|&bytes| bytes as f64).sum::<f64>()
        / analysis.thread_tallies.iter().map(held).sum::<f64>().max(1.0);
    totals(analysis, threads().map(|((_, name), tally)| (&**name, tally, scale * held(tally))))
}

/// Those with most of the peak or of the calls come first.
fn totals<'a>(
    analysis: &Analysis<'_>,
    parts: impl Iterator<Item = (&'a str, &'a Tally, f64)>,
) -> Vec<Total> {
    let (mut sums, mut all) = (BTreeMap::<&str, Sums<3>>::new(), Sums([1.0; 3]));
    for (name, tally, at_peak) in parts {
        let part = Sums([tally.calls.value, tally.bytes, at_peak]);
        *sums.entry(name).or_default() += part;
        all += part;
    }
    let rank = |Sums([calls, _, at_peak]): &Sums<3>| (calls / all.0[0]).max(at_peak / all.0[2]);
    let mut sums = Vec::from_iter(sums.into_iter().filter(|(_, sums)| rank(sums) > 0.0));
    sums.sort_by(|a, b| rank(&b.1).total_cmp(&rank(&a.1)));
    let total = |(name, Sums(sums)): (&str, Sums<3>)| {
        let [calls, allocated_bytes, bytes_at_peak] = sums.map(|sum| sum.round() as u64);
        let calls_per_frame = analysis.frame_count().map(|frames| sums[0] / frames);
        Total { name: name.into(), calls, calls_per_frame, allocated_bytes, bytes_at_peak }
    };
    sums.into_iter().take(MOST_TOTALS).map(total).collect()
}
