//! Without `std` there is no `Tracked`, so no budget has heap allocations.

use super::locks::TreeLock;
use super::tree::Node;
use crate::stats::Stats;

pub(crate) fn sweep_all() {}

pub(crate) fn uncharged<R>(work: impl FnOnce() -> R) -> R {
    work()
}

impl Node {
    pub(super) fn heap_stats(&self, _lock: &TreeLock) -> Stats {
        Stats::default()
    }

    pub(super) fn peak_with_heap(&self) -> usize {
        0
    }

    pub(super) fn heap_turnover(&self, _lock: &TreeLock) -> usize {
        0
    }

    pub(super) fn heap_bytes(&self) -> usize {
        0
    }

    pub(super) fn note_block_bytes(&self, _bytes: usize) {}

    pub(super) fn note_peak(&self, _bytes: usize) {}
}
