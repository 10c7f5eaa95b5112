//! One thread's part of the recorder: its counts of sizes, its unpublished bytes, and its stacks.

use core::cell::Cell;

use super::peak::UnpublishedBytes;
use super::sizes::SizeChanges;
use super::stacks::{self, Allocation, Stacks};
use super::state::is_profiling;
use crate::budget::{HeapBlock, Node, PathNumber, Value};
use crate::stats::OwnerKind;
use crate::sys::thread;

pub(crate) struct ThreadSampler {
    pub(crate) stacks: Stacks,
    sizes: SizeChanges,
    values: UnpublishedBytes,
    /// The bytes by which the C library has rounded up the size of the next block.
    rounding: Cell<u8>,
}

fn path_of(owner: u32) -> PathNumber {
    Node::with_number(owner).and_then(|node| node.path.get()).unwrap_or(PathNumber::ROOT)
}

impl ThreadSampler {
    pub(crate) const fn new() -> Self {
        Self {
            stacks: Stacks::new(),
            sizes: SizeChanges::new(),
            values: UnpublishedBytes::new(),
            rounding: Cell::new(0),
        }
    }

    pub(crate) fn end(&self) {
        self.sizes.publish_all();
        self.values.publish();
        self.stacks.end();
    }

    /// Counts a block of a small size. Returns false, having done nothing, if the shared counts would have to change.
    #[cfg(all(feature = "__unsized", feature = "sites"))]
    #[inline(always)]
    pub(crate) fn count_size_quickly(&self, number: u8, change: i8) -> bool {
        self.sizes.count_quickly(number, change)
    }

    /// Takes the stack of a block that has been chosen as a sample. Returns whether the sample was queued.
    #[inline(always)]
    pub(crate) fn sample(&self, block: HeapBlock, weight: f32) -> bool {
        let size = block.size.saturating_sub(self.rounding.get().into());
        let (key, bytes, source) = (block.address, block.bytes, OwnerKind::Budget);
        let (path, resized_in) = (path_of(block.owner), block.resized_in.map(path_of));
        self.stacks.sample(&Allocation { key, size, bytes, source, path, resized_in }, weight)
    }

    /// Returns whether the block's stack was sampled.
    #[inline(always)]
    pub(crate) fn allocated(&self, block: HeapBlock) -> bool {
        block.size_number.inspect(|&number| self.sizes.count(number, 1));
        self.stacks.choose(block.size, block.owner).is_some_and(|weight| self.sample(block, weight))
    }

    #[inline(always)]
    pub(crate) fn freed(&self, block: HeapBlock, is_sampled: bool) {
        block.size_number.inspect(|&number| self.sizes.count(number, -1));
        if is_sampled {
            stacks::note_free(block.address, OwnerKind::Budget);
        }
    }
}

/// Runs `allocate`, which asks the heap for `bytes` more than its caller wanted, so that a sample has the caller's
/// size.
#[cfg(feature = "__unsized")]
#[cold]
pub fn with_rounding<R>(bytes: u8, allocate: impl FnOnce() -> R) -> R {
    let set = |bytes| thread::with(|state| state.parts.recorder.rounding.set(bytes));
    set(bytes);
    let result = allocate();
    set(0);
    result
}

/// Counts a new value of a pool or an arena, and may sample its stack.
#[inline]
pub(super) fn value_allocated(value: Value) {
    let Value { path, kind: source, key, size, bytes } = value;
    thread::with(|state| {
        let ThreadSampler { stacks, values, .. } = &state.parts.recorder;
        values.add(path, bytes.cast_signed());
        if is_profiling()
            && let Some(weight) = stacks.choose(size, path.index() as u32)
        {
            stacks.sample(&Allocation { key, size, bytes, source, path, resized_in: None }, weight);
        }
    });
}

/// Counts a change in the live bytes of a pool or an arena, other than by a new value.
#[inline]
pub(super) fn values_changed(path: PathNumber, bytes: isize) {
    thread::with(|state| state.parts.recorder.values.add(path, bytes));
}

pub(super) fn publish() {
    thread::with(|state| state.parts.recorder.values.publish());
}
