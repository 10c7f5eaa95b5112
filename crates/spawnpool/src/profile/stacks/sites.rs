//! Sums samples by stack within the game, to say which line holds or churns memory.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::sync::atomic::Ordering::Relaxed;

use super::capture::HIDES_OWN_MODULE;
use super::events::{Allocation, Call};
use super::rate::set_interval;
use super::reader::{Map, with_reader};
use super::symbols::Names;
use crate::budget::PathNumber;
use crate::budget::uncharged;
use crate::profile::paths::budget_name;
use crate::profile::state::is_fork_child;
use crate::sys::stack::mix;

const MAX_DEPTH: usize = 48;
/// Further stacks are summed as one site with no name.
const MAX_STACKS: usize = 100_000;
const SHOWN_CALLERS: usize = 6;

/// A place in the program that allocates, with estimates from the samples.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The function, file and line, then its callers. Calls in the standard library are left out.
    pub stack: Vec<String>,
    /// The budget's name, after those above it, joined by `/`.
    pub budget: String,
    /// The bytes that the site holds now.
    pub live_bytes: usize,
    /// The most bytes that the site has held, or somewhat more if several stacks lead to it.
    pub peak_bytes: usize,
    /// The bytes that the site has allocated in all.
    pub allocated_bytes: u64,
}

/// Records a call stack for about one in each `interval` bytes from [`Tracked`](crate::Tracked), and from
/// pools and arenas made later. With 1 that is every call, and with `None` none. Setting
/// `SPAWNPOOL_SAMPLE=BYTES` does the same.
///
/// A [recording](crate::record) needs no such call: it then chooses its own rate. [`sites`] does need one.
///
/// Files and lines need debug information: `debug = "line-tables-only"` in the cargo profile.
pub fn sample_sites(interval: Option<usize>) {
    if !is_fork_child() {
        // The queue is read first, since the samples in it were taken at the old interval.
        with_reader(|_| ());
    }
    set_interval(interval.map_or(0, |bytes| bytes.max(1)));
}

/// Whether samples must be summed for `sites`. In the `malloc` replacement they need not be, since nobody can call it.
pub(super) fn are_wanted() -> bool {
    !HIDES_OWN_MODULE.load(Relaxed)
}

#[derive(Clone, Copy, Default)]
struct StackTotals {
    live: usize,
    peak: usize,
    allocated: u64,
}

#[derive(Default)]
pub(super) struct SiteTotals {
    stacks: Vec<(Vec<Call>, PathNumber, StackTotals)>,
    /// The position in `stacks`, by the hash of a stack and a path.
    positions: Map<usize>,
    /// For each live sample's number, its position in `stacks` and the bytes that it stands for.
    live: Map<(usize, usize)>,
}

impl SiteTotals {
    /// Adds a sample to the totals of its stack. `calls` has the outermost call first.
    pub(super) fn add(
        &mut self,
        sample: u64,
        allocation: &Allocation,
        weight: f32,
        calls: &[Call],
    ) {
        let hash =
            |calls: &[Call], path: PathNumber| calls.iter().copied().fold(path.bits().into(), mix);
        let (mut calls, mut path) =
            (&calls[calls.len().saturating_sub(MAX_DEPTH)..], allocation.path);
        if self.stacks.len() >= MAX_STACKS && !self.positions.contains_key(&hash(calls, path)) {
            (calls, path) = (&[], PathNumber::ROOT);
        }
        let position = *self.positions.entry(hash(calls, path)).or_insert_with(|| {
            self.stacks.push((calls.iter().rev().copied().collect(), path, StackTotals::default()));
            self.stacks.len() - 1
        });
        let bytes = (allocation.bytes as f64 * f64::from(weight)) as usize;
        let total = &mut self.stacks[position].2;
        total.live = total.live.wrapping_add(bytes);
        total.peak = total.peak.max(total.live);
        total.allocated = total.allocated.saturating_add(bytes as u64);
        self.live.insert(sample, (position, bytes));
    }

    #[inline]
    pub(super) fn end(&mut self, sample: u64) {
        if let Some((position, bytes)) = self.live.remove(&sample) {
            let total = &mut self.stacks[position].2;
            total.live = total.live.wrapping_sub(bytes);
        }
    }
}

/// Every site that [`sample_sites`] has sampled, those that hold the most first.
///
/// This function reads the program's symbols, which can take a second. Other threads go on meanwhile.
pub fn sites() -> Vec<Site> {
    if is_fork_child() {
        return Vec::new();
    }
    uncharged(|| {
        let stacks = with_reader(|reader| reader.sites.stacks.clone());
        let (mut names, mut merged) = (Names::new(), BTreeMap::<_, StackTotals>::new());
        for (calls, path, StackTotals { live, peak, allocated }) in stacks {
            let sum =
                merged.entry((names.of(&calls, SHOWN_CALLERS), budget_name(path))).or_default();
            *sum = StackTotals {
                live: sum.live.saturating_add(live),
                peak: sum.peak.saturating_add(peak),
                allocated: sum.allocated.saturating_add(allocated),
            };
        }
        let site = |((stack, budget), StackTotals { live, peak, allocated })| Site {
            stack,
            budget,
            live_bytes: live,
            peak_bytes: peak,
            allocated_bytes: allocated,
        };
        let mut sites: Vec<_> = merged.into_iter().map(site).collect();
        sites.sort_by_key(|site| Reverse((site.live_bytes, site.allocated_bytes)));
        sites
    })
}
