//! How a pool's slots are backed by memory, apart from where that memory is.

use core::ops::Range;

use crate::backing::Policy;

/// The slots of one block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SlotRange {
    pub(super) first: usize,
    pub(super) len: usize,
    /// It is one slot in the fallback, and goes with its object.
    pub(super) is_overflow: bool,
}

impl SlotRange {
    pub(super) fn block(slots: Range<usize>) -> Self {
        Self { first: slots.start, len: slots.len(), is_overflow: false }
    }

    pub(super) fn slots(self) -> Range<usize> {
        self.first..self.end()
    }

    pub(super) fn end(self) -> usize {
        self.first + self.len
    }
}

/// What a pool does when it is full or trimmed. A copy takes these over.
#[derive(Clone, Copy)]
pub(super) struct PoolRules {
    pub(super) policy: Policy,
    /// Made by `fixed`: the block that starts at slot 0 stays through a trim.
    pub(super) is_fixed: bool,
}
