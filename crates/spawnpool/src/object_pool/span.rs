//! Which slots a block has, and when a pool adds or frees blocks. Neither holds an address, so a copy or a save can
//! carry them over.

use core::ops::Range;

use crate::backing::Policy;

/// The slots of one block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SlotRange {
    pub(super) first: usize,
    pub(super) len: usize,
    /// Whether the block is a single slot from the fallback, which is freed along with its object.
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

/// What a pool does when it is full or trimmed. A copy takes over the rules of its source.
#[derive(Clone, Copy)]
pub(super) struct PoolRules {
    pub(super) policy: Policy,
    /// Whether `fixed` made the pool. If so, a trim keeps the block that starts at slot 0.
    pub(super) is_fixed: bool,
}
