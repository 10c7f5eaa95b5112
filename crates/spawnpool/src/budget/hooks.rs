//! The hooks by which budgets and allocators notify two layers above them: frames, and the recorder. Without `std`
//! neither layer exists, and the hooks do nothing.

use alloc::sync::Arc;
use core::alloc::Layout;

use super::node::{Node, Reading};
use super::path_number::PathNumber;
use super::reference::Budget;
use crate::stats::{Activity, OwnerKind, Stats};

/// What a budget or an allocator has done since frames last read it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Delta {
    /// The budget's line in the frames' table of paths.
    pub(crate) line: u32,
    /// The activity that counts for the budget and all above it.
    pub(crate) own: Activity,
    /// The activity of a share's borrowed values, which counts only for the budgets below that of `pools_line`.
    pub(crate) borrowed: Activity,
    pub(crate) pools_line: u32,
    /// The budget itself, if its alarm has rung or it has no reference left.
    pub(crate) notable: Option<&'static Node>,
}

/// Installed by `report`.
pub(crate) trait FrameHook {
    /// A budget has been listed in the tree.
    fn note_new(_budget: &Budget) {}

    /// A budget that frames know of has ended, and is about to leave the tree.
    fn note_ending(_budget: &'static Node) {}

    /// A share has ended, and frames had not yet read this delta of it.
    fn note_last_delta(_delta: Delta) {}
}

/// The last figures of a budget or a named allocator.
pub(crate) struct Ended<'a> {
    pub(crate) parent: Option<&'a Budget>,
    pub(crate) name: &'a str,
    pub(crate) kind: OwnerKind,
    pub(crate) stats: Stats,
    pub(crate) limit: Option<usize>,
    pub(crate) has_passed_limit: bool,
    pub(crate) user_data: usize,
}

/// Something in a pool of which a plan needs the most that there were at once.
#[derive(Clone, Copy)]
pub(crate) enum Demand {
    /// A value in the pool's own chunks or its fallback.
    Value(Layout),
    ValueInRun(Layout),
    Share,
    /// A share whose peak is over this many bytes. The number is one of the sizes that a first run can have.
    ShareOver(usize),
    FurtherRun,
}

/// The recorder's counts for one named pool.
pub(crate) trait DemandCounter: Send + Sync {
    fn note_classes(&self, sizes: &mut dyn Iterator<Item = usize>);

    fn count(&self, demand: Demand, change: isize);
}

/// A new value in a pool or an arena.
pub(crate) struct Value {
    pub(crate) path: PathNumber,
    pub(crate) kind: OwnerKind,
    /// The value's address. For an arena, this is a number that all values which end together share.
    pub(crate) key: usize,
    /// The size that was asked for. `bytes` is what the value adds to the live bytes.
    pub(crate) size: usize,
    pub(crate) bytes: usize,
}

/// A block of the tracked heap.
#[derive(Clone, Copy)]
pub(crate) struct HeapBlock {
    pub(crate) address: usize,
    /// The size that was asked for. `bytes` is what the block's budget is charged.
    pub(crate) size: usize,
    pub(crate) bytes: usize,
    /// The number of the block's budget.
    pub(crate) owner: u32,
    /// The recorder's number for the size that was asked for, if it counts that size.
    pub(crate) size_number: Option<u8>,
    /// For a block that a resize made, the number of the budget in whose scope the resize was asked for.
    pub(crate) resized_in: Option<u32>,
}

/// Installed by `profile`.
pub(crate) trait RecorderHook {
    /// Called whenever a budget or an allocator is made, and on the slow path of `Tracked`. The
    /// first call starts a recording if the environment asks for one.
    fn start_once() {}

    /// Whether sizes are recorded or stacks sampled, so that every call of `Tracked` must take the slow path.
    fn is_profiling() -> bool {
        false
    }

    /// Gives a new budget its path number, once profiling has begun.
    fn number_path(_budget: &Budget) {}

    /// A charge, or an allocator whose values are not recorded, holds this much more.
    fn note_blocks(_budget: &Budget, _change: isize) {}

    /// The heap bytes of a budget and all below it have changed. The budget's lock is held.
    fn note_heap_bytes(_path: PathNumber, _change: isize, _is_top: bool) {}

    /// `ended` is called only if the run is being recorded.
    fn note_ended<'a>(_ended: impl FnOnce() -> Ended<'a>) {}

    /// The peaks of this budget and all below it are about to be reset.
    fn keep_peaks(_top: &Budget) {}

    /// Returns the path number for a new allocator, if the run is being recorded or sampled. The allocator must then
    /// report all its values to these hooks.
    fn path_of(_budget: &Budget, _name: Option<&str>, _kind: OwnerKind) -> Option<PathNumber> {
        None
    }

    /// Returns the demand counter for a new named pool, if the run is being recorded or sampled.
    fn new_demand_counter(_name: &str, _is_shared: bool) -> Option<Arc<dyn DemandCounter>> {
        None
    }

    /// A named allocator is ending.
    fn note_last_demand(_name: &str, _last: &Reading) {}

    fn value_allocated(_value: Value) {}

    /// The values with this key have been freed.
    fn values_ended(_kind: OwnerKind, _key: usize) {}

    /// The live bytes have changed, other than by a new value.
    fn values_changed(_path: PathNumber, _bytes: isize) {}

    fn size_number(_asked: Layout) -> Option<u8> {
        None
    }

    /// The block has been charged. Returns whether its stack was sampled, which allocates.
    fn block_allocated(_block: HeapBlock) -> bool {
        false
    }

    /// The block is about to move or go.
    fn block_freed(_block: HeapBlock, _is_sampled: bool) {}
}

#[cfg(not(feature = "std"))]
impl FrameHook for crate::sys::Hooks {}
#[cfg(not(feature = "std"))]
impl RecorderHook for crate::sys::Hooks {}
