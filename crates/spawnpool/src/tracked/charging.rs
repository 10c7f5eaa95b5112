//! The one path by which a heap block is charged to its owner and credited again, whether it came
//! from Rust, from the C library or from the `malloc` replacement.
//!
//! The fast paths of `Tracked` do only the counting, having found that nothing else is due.

use core::alloc::Layout;

use super::counters::Counters;
use super::owners;
use super::slots::{NOBODY, ancestry, publish_directly};
use super::thread::own_counters;
use crate::budget::{PathNumber, limits};
use crate::stats::Activity;

/// A heap block, as its owner and the recorder see it.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) address: usize,
    /// What was asked for, and what its owner is charged.
    pub(crate) size: usize,
    pub(crate) bytes: usize,
    pub(crate) owner: u32,
    /// The recorder's number for the size that was asked for, if it counts that size.
    pub(crate) size_number: Option<u8>,
    /// If it takes the place of another, the owner of the scope that asked for that.
    pub(crate) resized_in: Option<u32>,
}

/// The recorder's state for one thread.
pub(crate) trait Sampler {
    /// Returns whether the block's stack was sampled.
    fn allocated(&self, block: Block) -> bool;

    fn freed(&self, block: Block, is_sampled: bool);
}

/// Installed by `profile`. As a `Sampler`, the hook stands for the calling thread's.
pub(crate) trait SamplerHook: Sampler {
    /// Whether sizes are recorded or stacks sampled, so that every call must take the slow path.
    fn is_watching() -> bool;

    /// `None` also if it is not watching.
    fn size_number(asked: Layout) -> Option<u8>;

    /// The heap bytes of a budget and all below it have changed.
    fn note_published(path: PathNumber, change: isize, is_top: bool);
}

/// Shows the recorder a block that has been charged. Returns whether its stack was sampled.
///
/// It is apart from `charge` since sampling allocates, which must not happen while counting.
#[inline(always)]
pub(crate) fn sample(sampler: &impl Sampler, block: Block) -> bool {
    block.owner != NOBODY && sampler.allocated(block)
}

/// Tells the recorder of a block that is about to move or go.
#[inline(always)]
pub(crate) fn unsample(sampler: &impl Sampler, block: Block, is_sampled: bool) {
    if block.owner != NOBODY {
        sampler.freed(block, is_sampled);
    }
}

/// `counters` are the calling thread's, here and below.
#[inline(always)]
pub(crate) fn charge(counters: Option<&Counters>, Block { owner, bytes, .. }: Block) {
    match counters {
        Some(counters) => counters.count_alloc(owner, bytes),
        None => publish_directly(owner, Activity::of_alloc(bytes)),
    }
}

#[inline(always)]
pub(crate) fn credit(counters: Option<&Counters>, Block { owner, bytes, .. }: Block) {
    match counters {
        Some(counters) => counters.count_free(owner, bytes),
        None => publish_directly(owner, Activity::of_free(bytes)),
    }
}

/// Counts a free and an allocation for a block that has been resized, with no peak that has both.
pub(super) fn recharge(counters: Option<&Counters>, old: Block, new: Block) {
    let both = Activity::of_free(old.bytes) + Activity::of_alloc(new.bytes);
    match counters {
        Some(counters) => counters.count(new.owner, both),
        None => publish_directly(new.owner, both),
    }
}

/// Follows an allocation on the slow path. The heap is never refused, so where it takes room that shares
/// have as credit, they must give that back. The next allocation that could take more of it comes here too.
#[inline]
pub(super) fn keep_clear_of_credit(owner: u32) {
    if ancestry(owner).any(|(_, slot)| slot.meter.has_slack_under_limit()) {
        review_credit(owner);
    }
}

#[cold]
fn review_credit(owner: u32) {
    let Some(budget) = owners::budget_of(owner) else { return };
    let room = limits::review_after_heap(&budget);
    if let Some(counters) = own_counters(true).filter(|counters| counters.owner() == owner) {
        counters.stop_after(room);
    }
}
