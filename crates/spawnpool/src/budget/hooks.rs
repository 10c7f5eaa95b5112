//! What budgets need from the layers above them. Without `std` there are none, and these do nothing.

use super::locks::TreeLock;
use crate::stats::Stats;
#[cfg(not(feature = "std"))]
use crate::sys::Hooks;

/// What `Tracked` has counted for one budget, without those below it.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeapCounts {
    pub(crate) allocs: u64,
    pub(crate) frees: u64,
    pub(crate) live_bytes: usize,
    /// All the bytes that it has ever allocated. It wraps.
    pub(crate) turnover: usize,
}

/// Installed by `tracked`. An `owner` is the number that it has given to a budget.
pub(crate) trait TrackerHook {
    /// Runs `work` with its heap allocations charged to no budget.
    fn uncharged<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    /// An allocator is about to call a heap, which `assert_no_alloc` wants to know.
    fn note_heap_call() {}

    /// Frees every budget that only its number keeps alive.
    fn sweep() {}

    fn heap_counts(_owner: u32, _lock: &TreeLock) -> HeapCounts {
        HeapCounts::default()
    }

    /// The heap bytes here and below. Those below are as threads last published them.
    fn heap_bytes(_owner: u32) -> usize {
        0
    }

    /// The highest sum of the budget's heap bytes and its other reserved bytes.
    fn peak_bytes(_owner: u32) -> usize {
        0
    }

    /// Keeps a reading as the peak, so that the peak never falls.
    fn raise_peak(_owner: u32, _bytes: usize) {}

    /// The budget's other reserved bytes have changed.
    fn note_block_bytes(_owner: u32, _bytes: usize) {}
}

/// Installed by `profile`.
pub(crate) trait RecorderHook {
    /// Called whenever a budget or an allocator is made, and on the slow path of `Tracked`. The
    /// first call starts a recording if the environment asks for one.
    fn start_once() {}

    /// A budget at the top has ended, and has no parent to show its counts.
    fn note_ended_top(_name: &str, _last: &Stats) {}
}

#[cfg(not(feature = "std"))]
impl TrackerHook for Hooks {}
#[cfg(not(feature = "std"))]
impl RecorderHook for Hooks {}
