//! Which of 64 neighbouring chunks are free, and the list of such groups that have a free one.
//!
//! ```text
//! a group is on the open list  <=>  it has a free bit
//! ```
//!
//! Neither taking a group's bits nor freeing a chunk has a loop. `L` is how the user links to a group.

use core::cell::Cell;

use crate::sys::invariant;

pub(crate) const MASK_BITS: usize = u64::BITS as usize;

/// The part of a group that says which of its chunks are free.
pub(crate) struct FreeMask<L: Copy> {
    bits: Cell<u64>,
    /// The next group on the open list, while this one is on it.
    next_open: Cell<L>,
}

impl<L: Copy> FreeMask<L> {
    /// If `bits` is not 0, the group must then be pushed on its open list.
    pub(crate) const fn new(bits: u64, no_group: L) -> Self {
        Self { bits: Cell::new(bits), next_open: Cell::new(no_group) }
    }

    #[inline(always)]
    pub(crate) fn bits(&self) -> u64 {
        self.bits.get()
    }

    /// The open list must then be built anew.
    pub(crate) fn set_bits(&self, bits: u64) {
        self.bits.set(bits);
    }

    #[inline(always)]
    pub(crate) fn next_open(&self) -> L {
        self.next_open.get()
    }
}

/// A stack of the groups that have a free chunk.
pub(crate) struct OpenList<L: Copy>(Cell<L>);

impl<L: Copy> OpenList<L> {
    pub(crate) const fn new(no_group: L) -> Self {
        Self(Cell::new(no_group))
    }

    #[inline(always)]
    pub(crate) fn first(&self) -> L {
        self.0.get()
    }

    pub(crate) fn clear(&self, no_group: L) {
        self.0.set(no_group);
    }

    /// Lists a group that is not listed, if it has a free chunk.
    pub(crate) fn push_if_open(&self, group: L, mask: &FreeMask<L>) {
        if mask.bits() != 0 {
            mask.next_open.set(self.0.replace(group));
        }
    }

    /// Allocates all but `rest` of the free chunks of the first group, whose mask this is.
    #[inline(always)]
    pub(crate) fn keep_only(&self, first: &FreeMask<L>, rest: u64) {
        first.bits.set(rest);
        if rest == 0 {
            self.0.set(first.next_open());
        }
    }

    /// Frees the chunks of a group that these bits stand for, at least one.
    #[inline(always)]
    pub(crate) fn free(&self, group: L, mask: &FreeMask<L>, bits: u64) {
        let before = mask.bits();
        invariant!(before & bits == 0, "a chunk is freed once");
        mask.bits.set(before | bits);
        if before == 0 {
            mask.next_open.set(self.0.replace(group));
        }
    }
}

/// The position of each set bit, lowest first.
#[inline]
pub(crate) fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lowest)
    })
}
