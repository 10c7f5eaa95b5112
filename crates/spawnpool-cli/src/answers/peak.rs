//! What is at the peak: its stacks and its budgets, each summing to it.

use std::cmp::Reverse;

use serde::Serialize;

use super::{Analysis, Entry};
use crate::profile::Kind;

const MOST_LINES: usize = 50;
const MOST_BUDGETS: usize = 1000;

#[derive(Serialize)]
pub(crate) struct Peak {
    pub(crate) bytes: u64,
    pub(crate) frame: Option<u64>,
    /// What each holds, without those below it.
    pub(crate) budgets: Vec<Share>,
    pub(crate) other_budgets_bytes: u64,
    /// What each asked for.
    pub(crate) stacks: Vec<Holder>,
    pub(crate) other_stacks_bytes: u64,
    pub(crate) padding_bytes: u64,
    /// From before the recording, charged by hand, or missed by the samples.
    pub(crate) unsampled_bytes: u64,
}

#[derive(Serialize)]
pub(crate) struct Share {
    pub(crate) path: String,
    pub(crate) kind: Kind,
    pub(crate) bytes: u64,
}

#[derive(Serialize)]
pub(crate) struct Holder {
    pub(crate) bytes: u64,
    #[serde(flatten)]
    pub(crate) entry: Entry,
}

/// The peak, split among the sites. The parts sum to the whole.
pub(crate) struct Split {
    pub(crate) bytes: u64,
    pub(crate) by_site: Vec<u64>,
    pub(crate) padding: u64,
    pub(crate) unsampled: u64,
}

/// The game has counted the total. Where the samples miss that by no more than their noise, the gap is
/// shared among the sites as the noise is. A wider gap is memory that nobody sampled.
pub(crate) fn split(analysis: &Analysis<'_>) -> Split {
    let held = Vec::from_iter(analysis.tallies.iter().map(|tally| analysis.at_peak(tally)));
    let sum = |part: &dyn Fn(usize) -> f64| (0..held.len()).map(part).sum::<f64>();
    let (sampled, padding) = (sum(&|at| held[at].bytes.value), sum(&|at| held[at].padding));
    let counted = analysis.profile.peak.bytes as f64;
    let total = match (analysis.selection.is_narrowed(), analysis.is_exact) {
        (true, true) => sampled + padding,
        (true, false) => {
            (sampled + padding).min(analysis.selection.ceiling(analysis.profile) as f64)
        }
        (false, true) => counted.max(sampled + padding),
        (false, false) => counted,
    };
    let (gap, variance) = (total - sampled - padding, sum(&|at| held[at].bytes.variance));
    let is_noise = variance > 0.0 && gap < 3.0 * variance.sqrt();
    // Doubtful bytes: those that stand for others.
    let doubtful = |at: usize| {
        if held[at].bytes.variance > 0.5 { held[at].bytes.value + held[at].padding } else { 0.0 }
    };
    let factor = if is_noise { (gap / sum(&doubtful).max(1.0)).max(-1.0) } else { 0.0 };
    let scale = |at: usize| if doubtful(at) > 0.0 { 1.0 + factor } else { 1.0 };
    let by_site =
        Vec::from_iter((0..held.len()).map(|at| (held[at].bytes.value * scale(at)) as u64));
    let in_sites = by_site.iter().fold(0u64, |sum, &bytes| sum.saturating_add(bytes));
    let padding = sum(&|at| held[at].padding * scale(at)).round() as u64;
    let bytes = (total.round() as u64).max(in_sites);
    let rest = bytes - in_sites;
    let padding = if is_noise { rest } else { padding.min(rest) };
    Split { bytes, by_site, padding, unsampled: rest - padding }
}

impl Peak {
    pub(crate) fn of(analysis: &Analysis<'_>) -> Self {
        let (profile, Split { bytes, by_site, padding, unsampled }) =
            (analysis.profile, split(analysis));
        let lines = analysis.by_line((0..).zip(by_site.iter().copied()), |&bytes| bytes as f64);
        let holder = |line| Holder { entry: analysis.entry(line), bytes: line.sum };
        let stacks =
            Vec::from_iter(lines.iter().take(MOST_LINES).filter(|line| line.sum > 0).map(holder));
        let mut own = own_bytes(analysis, bytes);
        own.sort_by_key(|&(path, bytes)| (Reverse(bytes), path));
        let (mut left, paths) = (bytes, &profile.paths);
        let share = |&(path, bytes): &(usize, u64)| {
            // Threads publish a parent and its children apart, so the children can seem to have more.
            let bytes = bytes.min(left);
            left -= bytes;
            Share { path: paths.name(path), kind: paths.all[path].kind, bytes }
        };
        let budgets =
            own.iter().take(MOST_BUDGETS).map(share).filter(|share| share.bytes > 0).collect();
        let frame = if analysis.has_own_peak() {
            analysis.sampled_peak.1.frame
        } else {
            profile.peak.frame
        };
        Self {
            bytes,
            frame: (profile.frames > 0).then_some(frame),
            budgets,
            other_budgets_bytes: left,
            other_stacks_bytes: bytes
                - padding
                - unsampled
                - stacks.iter().map(|holder| holder.bytes).sum::<u64>(),
            stacks,
            padding_bytes: padding,
            unsampled_bytes: unsampled,
        }
    }
}

/// Each path's part of `peak`, without those below it. Only the samples can say within a selection, and
/// where exact ones saw more than the game's threads had published.
fn own_bytes(analysis: &Analysis<'_>, peak: u64) -> Vec<(usize, u64)> {
    let paths = &analysis.profile.paths.all;
    let mut own = vec![0.0; paths.len()];
    if analysis.selection.is_narrowed() || (analysis.is_exact && peak > analysis.profile.peak.bytes)
    {
        for (site, tally) in analysis.sites.all.iter().zip(&analysis.tallies) {
            let held = analysis.at_peak(tally);
            own[site.origin.path as usize] += held.bytes.value + held.padding;
        }
    } else {
        for (&path, &bytes) in &analysis.profile.peak.shares {
            own[path] += bytes as f64;
            own[paths[path].parent] -= bytes as f64;
        }
    }
    own.into_iter().map(|bytes| bytes.round() as u64).enumerate().skip(1).collect()
}
