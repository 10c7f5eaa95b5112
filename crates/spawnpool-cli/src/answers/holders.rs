//! The lines that hold memory outside the peak: mappings, free room that they pin, and what is unfreed at exit.

use std::collections::BTreeMap;

use serde::Serialize;

use super::analysis::pinned_in;
use super::entry::Sums;
use super::peak::Holder;
use super::{Analysis, Entry, Tally};
use crate::profile::Part;

const MOST_LINES: usize = 20;
/// Any heap has about this much free room among its blocks.
const LEAST_PINNED_BYTES: f64 = (2 << 20) as f64;

#[derive(Serialize)]
pub(crate) struct Unfreed {
    /// As the game counted them, with padding.
    pub(crate) bytes: u64,
    pub(crate) stacks: Vec<Holder>,
}

/// A line whose blocks lie in pages that are mostly free, and so keep those from going back to the OS.
#[derive(Serialize)]
pub(crate) struct Pin {
    pub(crate) pinned_bytes: u64,
    pub(crate) blocks: u64,
    /// Their mean.
    pub(crate) size: u64,
    #[serde(flatten)]
    pub(crate) entry: Entry,
}

fn holders(analysis: &Analysis<'_>, bytes: fn(&Tally) -> f64) -> Vec<Holder> {
    let sites = analysis.each_tally().map(|(site, tally)| (site, bytes(tally)));
    let lines = analysis.by_line(sites, |&bytes| bytes);
    let lines = lines.iter().take(MOST_LINES).filter(|line| line.sum >= 1.0);
    lines
        .map(|line| Holder { bytes: line.sum.round() as u64, entry: analysis.entry(line) })
        .collect()
}

/// What was resident of each line's mappings and thread stacks, when the process was at its largest.
pub(crate) fn mappings(analysis: &Analysis<'_>) -> Vec<Holder> {
    holders(analysis, |tally| tally.mapped_at_resident_peak)
}

/// `None` unless the game has exited.
pub(crate) fn unfreed(analysis: &Analysis<'_>) -> Option<Unfreed> {
    let bytes = analysis.profile.is_complete.then(|| analysis.profile.last_live_bytes())?;
    let mut stacks = holders(analysis, |tally| tally.live.bytes.value);
    // Estimates can come to more than was counted.
    let all: f64 = analysis.tallies.iter().map(|tally| tally.live.bytes.value).sum();
    if all > bytes as f64 && analysis.selection.filter.is_empty() {
        let scaled = |estimate: u64| (estimate as f64 * bytes as f64 / all) as u64;
        stacks.iter_mut().for_each(|line| line.bytes = scaled(line.bytes));
        stacks.retain(|line| line.bytes > 0);
    }
    Some(Unfreed { bytes, stacks })
}

/// From the look over each heap that found most.
pub(crate) fn pins(analysis: &Analysis<'_>) -> Vec<Pin> {
    let worst = analysis
        .surveys
        .iter()
        .filter_map(|surveys| surveys.iter().max_by_key(|survey| pinned_in(survey)));
    let mut sites = BTreeMap::<u32, Sums<3>>::new();
    worst.flatten().for_each(|&(site, sums)| *sites.entry(site).or_default() += Sums(sums));
    let lines = analysis.by_line(sites.into_iter(), |sums| sums.0[0]);
    let all: f64 = lines.iter().map(|line| line.sum.0[0]).sum();
    if all < LEAST_PINNED_BYTES {
        return Vec::new();
    }
    // These are estimates, and must not come to more than was counted.
    let free = analysis.profile.resident.kept.iter().map(|it| it.parts[Part::HeapFree as usize]);
    let scale = free.max().map_or(1.0, |free| (free as f64 / all).min(1.0));
    let least = lines.first().map_or(0.0, |first| first.sum.0[0] / 20.0);
    let pins = lines.iter().take(MOST_LINES).filter(|line| line.sum.0[0] >= least).map(|line| {
        let [pinned, blocks, bytes] = line.sum.0;
        let [pinned_bytes, blocks, size] =
            [pinned * scale, blocks, bytes / blocks].map(|sum| sum.round() as u64);
        Pin { pinned_bytes, blocks, size, entry: analysis.entry(line) }
    });
    pins.collect()
}
