//! How large a new block is: as large as planned if the memory is there, and otherwise smaller.

use crate::error::Result;

/// The sizes to try, in the allocator's own units.
#[derive(Clone, Copy)]
pub(crate) struct Growth {
    pub(super) first: usize,
    pub(super) least: usize,
}

impl Growth {
    pub(crate) fn first(self) -> usize {
        self.first
    }

    /// Tries at least this size first.
    pub(crate) fn starting_from(self, count: usize) -> Self {
        Self { first: self.first.max(count), ..self }
    }

    /// Calls `add_block` with the planned size, and with half of that each time that it fails.
    pub(crate) fn attempt<R>(self, mut add_block: impl FnMut(usize) -> Result<R>) -> Result<R> {
        let mut count = self.first;
        loop {
            match add_block(count) {
                Err(_) if count > self.least => count = (count / 2).max(self.least),
                result => return result,
            }
        }
    }
}
