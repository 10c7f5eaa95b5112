//! What budgets need from the layers above them. Without `std` there are none, and these do nothing.

use super::locks::TreeLock;
use super::meter::Meter;
use super::node::{Node, NodeRef};
use crate::stats::{Activity, OwnerKind, Stats};
#[cfg(not(feature = "std"))]
use crate::sys::Hooks;

/// Installed by `tracked`. An `owner` is the number that it has given to a budget.
///
/// Threads hold back some of what they count. All figures here are without that, so a reader first
/// has it published.
pub(crate) trait TrackerHook {
    /// Runs `work` with its heap allocations charged to no budget.
    fn uncharged<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    /// An allocator is about to call a heap for these bytes, which `assert_no_alloc` wants to know.
    fn note_heap_call(_bytes: usize) {}

    /// Ends every budget that only its number keeps alive.
    fn sweep() {}

    /// Only its number refers to a budget now. If that is not known, it may be any.
    fn note_unused(_owner: Option<u32>) {}

    /// The budget is ending, and its number is free for another. Gives all that it did.
    fn release(_owner: u32, _lock: &TreeLock) -> Activity {
        Activity::default()
    }

    /// What a budget has done on the heap, without those below it. Its `heap_bytes` include those of
    /// the children that have ended.
    fn activity(_owner: u32) -> Activity {
        Activity::default()
    }

    fn meter(_owner: u32) -> Option<&'static Meter> {
        None
    }

    /// The most that a meter's heap bytes can be off by.
    fn doubt() -> usize {
        0
    }

    fn publish_all() {}

    /// Afterwards the meter's heap bytes are not too low.
    fn publish_allocs(_owner: u32) {}

    /// No more than the true heap bytes at some moment of the call, and just those unless another thread
    /// is allocating there.
    fn least_heap_bytes(_owner: u32) -> usize {
        0
    }
}

/// Installed by `report`.
pub(crate) trait FrameHook {
    /// A budget has been listed in the tree.
    fn note_new(_budget: &NodeRef) {}

    /// A budget that frames know of has no reference left, and is about to leave the tree.
    fn note_ending(_budget: &Node) {}
}

/// The last figures of a budget or a named allocator.
#[cfg_attr(not(feature = "std"), expect(dead_code, reason = "only the recorder reads them"))]
pub(crate) struct Ended<'a> {
    pub(crate) parent: Option<&'a NodeRef>,
    pub(crate) name: &'a str,
    pub(crate) kind: OwnerKind,
    pub(crate) stats: Stats,
    pub(crate) limit: Option<usize>,
    pub(crate) has_passed_limit: bool,
}

/// Installed by `profile`.
pub(crate) trait RecorderHook {
    /// Called whenever a budget or an allocator is made, and on the slow path of `Tracked`. The
    /// first call starts a recording if the environment asks for one.
    fn start_once() {}

    /// A budget is new.
    fn number_path(_budget: &NodeRef) {}

    /// A charge, or an allocator that does not tell of its values, holds this much more.
    fn note_blocks(_budget: &NodeRef, _change: isize) {}

    /// `ended` is called only if the run is being recorded.
    fn note_ended<'a>(_ended: impl FnOnce() -> Ended<'a>) {}

    /// The peaks of this budget and all below it are about to be reset.
    fn keep_peaks(_top: &NodeRef) {}
}

#[cfg(not(feature = "std"))]
impl TrackerHook for Hooks {}
#[cfg(not(feature = "std"))]
impl FrameHook for Hooks {}
#[cfg(not(feature = "std"))]
impl RecorderHook for Hooks {}
