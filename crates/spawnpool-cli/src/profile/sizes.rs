//! The high-water marks of each size in a pool or heap.

use std::collections::BTreeMap;

/// The most values of each size and alignment that one allocator of a name has held.
#[derive(Clone, Default)]
pub(crate) struct Sizes {
    pub(crate) classes: Vec<u64>,
    /// In chunks and in runs together.
    pub(crate) peaks: BTreeMap<(u64, u64), u64>,
    pub(crate) runs: Runs,
}

/// The same for a pool's shares.
#[derive(Clone, Default)]
pub(crate) struct Runs {
    pub(crate) peaks: BTreeMap<(u64, u64), u64>,
    pub(crate) shares: u64,
    /// How many shares had a peak of over this many bytes.
    pub(crate) over: BTreeMap<u64, u64>,
    pub(crate) further: u64,
}

impl Sizes {
    /// The mark of the values that were not in runs.
    pub(crate) fn in_chunks(&self, shape: (u64, u64)) -> u64 {
        let [all, in_runs] = [&self.peaks, &self.runs.peaks]
            .map(|peaks| peaks.get(&shape).map_or(0, |&count| count));
        all.saturating_sub(in_runs)
    }

    pub(crate) fn raise(&mut self, shape: (u64, u64), in_chunks: u64, in_runs: u64) {
        let in_chunks = in_chunks.max(self.in_chunks(shape));
        let in_runs = in_runs.max(self.runs.peaks.get(&shape).map_or(0, |&count| count));
        self.peaks.insert(shape, in_chunks.saturating_add(in_runs));
        self.runs.peaks.extend((in_runs > 0).then_some((shape, in_runs)));
    }
}

impl Runs {
    pub(crate) fn raise(
        &mut self,
        shares: u64,
        further: u64,
        over: impl Iterator<Item = (u64, u64)>,
    ) {
        (self.shares, self.further) = (self.shares.max(shares), self.further.max(further));
        for (bytes, count) in over {
            let peak = self.over.entry(bytes).or_default();
            *peak = count.max(*peak);
        }
    }
}

/// Whether a chunk of this class can hold such a value.
pub(crate) fn fits(class: u64, (size, align): (u64, u64)) -> bool {
    size <= class && align <= 1 << (class | 64).trailing_zeros()
}
