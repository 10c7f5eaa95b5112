//! What a remedy has to know of one line on the heap: its sizes, and how long its blocks live.

use std::collections::BTreeMap;

use super::tally::{Estimate, Highest};
use crate::profile::Sample;

/// The selection is cut into this many, to tell steady work from a burst.
pub(super) const SLICES: usize = 20;

#[derive(Clone, Default)]
pub(super) struct Habits {
    /// The calls in the range, by their size rounded up.
    sizes: BTreeMap<u64, f64>,
    /// The same by slice.
    slices: [f32; SLICES],
    reallocs: f64,
    /// The new blocks of growing containers, in the same way. The smallest are their first.
    grown: BTreeMap<u64, f64>,
    /// The sum of the lifetimes of its blocks, in frames or milliseconds.
    pub(super) lifetimes: f64,
    /// The sum of the births of those that are live.
    pub(super) births: f64,
    pub(super) live_count: Estimate,
    pub(super) highest_count: Highest,
    /// Over its calls in the range, the sum of its other blocks that were live then.
    overlaps: f64,
    /// The samples behind those calls.
    pub(super) samples: f64,
    /// The frame of its last call, and what it allocated in that.
    frame: (u64, Estimate),
    pub(super) most_in_a_frame: Highest,
}

/// To 8 B, and above 1 KiB to an eighth of a doubling, as the recorder does for a plan.
pub(super) fn rounded(size: u64) -> u64 {
    let step = if size <= 1024 { 8 } else { 1 << (size.ilog2() - 3) };
    size.checked_next_multiple_of(step).unwrap_or(size)
}

impl Habits {
    /// For a call in the range, which `live_count` has already.
    pub(super) fn add(&mut self, sample: &Sample, grows_a_list: bool, slice: usize) {
        self.slices[slice] += sample.weight;
        *self.sizes.entry(rounded(sample.size)).or_default() += sample.calls();
        self.overlaps += sample.calls() * (self.live_count.value - sample.calls()).max(0.0);
        self.samples += 1.0;
        if sample.is_resized {
            self.reallocs += sample.calls();
        } else if grows_a_list {
            *self.grown.entry(rounded(sample.size)).or_default() += sample.calls();
        }
        let earlier =
            if self.frame.0 == sample.born.frame { self.frame.1 } else { Estimate::default() };
        self.frame = (sample.born.frame, earlier + Estimate::of(sample, sample.size as f64));
        self.most_in_a_frame.raise(self.frame.1);
    }

    /// The part of its calls that are steady work: none if they come in a few slices or only at the start, and in
    /// a burst only as many as it usually makes. A short selection has fewer slices than `SLICES`.
    pub(super) fn steady_part(&self, duration: u64) -> f64 {
        let mut active = Vec::from_iter(self.slices.into_iter().filter(|&calls| calls > 0.0));
        active.sort_by(f32::total_cmp);
        let goes_on = duration < 3 || self.slices[SLICES / 3..].iter().any(|&calls| calls > 0.0);
        if !goes_on || (active.len() as u64) < duration.div_ceil(2).min(4) {
            return 0.0;
        }
        let most = 3.0 * active[active.len() / 2];
        f64::from(
            active.iter().map(|calls| calls.min(most)).sum::<f32>() / active.iter().sum::<f32>(),
        )
    }

    /// The calls that a list with room enough would not make. It still needs its first block.
    pub(super) fn resizes(&self) -> f64 {
        self.reallocs + self.grown.values().skip(1).sum::<f64>()
    }

    /// How many other blocks of the line are live at one of its calls, on average.
    pub(super) fn others_live(&self) -> f64 {
        self.overlaps / self.calls_within(u64::MAX).max(1.0)
    }

    /// The size that this part of its calls is within.
    pub(super) fn size_for(&self, part: f64) -> u64 {
        let mut left = part * self.sizes.values().sum::<f64>();
        let mut sizes = self.sizes.iter().map(|(&size, calls)| (size, (left -= calls, left).1));
        sizes.find(|&(_, left)| left <= 1e-6).map_or(0, |(size, _)| size)
    }

    pub(super) fn calls_within(&self, size: u64) -> f64 {
        self.sizes.range(..=size).map(|(_, calls)| calls).sum()
    }
}

#[test]
fn the_first_block_of_a_list_is_no_resize() {
    let mut habits = Habits::default();
    for (size, is_resized) in [(8, false), (8, false), (16, false), (32, true)] {
        habits.add(&Sample { is_resized, size, weight: 1.0, ..Sample::default() }, true, 0);
    }
    assert_eq!(habits.resizes(), 2.0);
}
