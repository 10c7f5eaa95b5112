//! What a remedy has to know of one line on the heap: its sizes, and how long its blocks live.

use std::collections::BTreeMap;

use crate::profile::Sample;

#[derive(Clone, Default)]
pub(super) struct Habits {
    /// The calls in the range, by their size rounded up.
    sizes: BTreeMap<u64, f64>,
    pub(super) resizes: f64,
    /// The sum of the lifetimes of its blocks, in frames or milliseconds.
    pub(super) lifetimes: f64,
    /// The sum of the births of those that are live.
    pub(super) births: f64,
    pub(super) live_count: f64,
    pub(super) highest_count: f64,
    /// The frame of its last call, and what it allocated in that.
    frame: (u64, f64),
    pub(super) most_in_a_frame: f64,
}

/// To 8 B, and above 1 KiB to an eighth of a doubling, as the recorder does for a plan.
pub(super) fn rounded(size: u64) -> u64 {
    let step = if size <= 1024 { 8 } else { 1 << (size.ilog2() - 3) };
    size.checked_next_multiple_of(step).unwrap_or(size)
}

impl Habits {
    /// For a call in the range.
    pub(super) fn add(&mut self, sample: &Sample, is_resize: bool) {
        *self.sizes.entry(rounded(sample.size)).or_default() += sample.calls();
        self.resizes += if is_resize { sample.calls() } else { 0.0 };
        let earlier = if self.frame.0 == sample.born.frame { self.frame.1 } else { 0.0 };
        self.frame = (sample.born.frame, earlier + sample.bytes());
        self.most_in_a_frame = self.most_in_a_frame.max(self.frame.1);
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
