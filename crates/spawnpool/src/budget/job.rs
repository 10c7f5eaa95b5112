//! What an arena's `scope_in` charges to a job's budget.
//!
//! The arena's own budget has paid for the blocks. So the space that the scope takes from them is charged only to
//! the budgets that are not also above the arena, and its values are counted in the job's budget alone.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::{self, NonNull};

use super::chain::Chain;
use super::limits;
use super::node::{JobCounts, Node, ReadCounts};
use super::recall::review;
use super::reference::Budget;
use crate::error::{Cause, Error, Result};
use crate::raw::Links;
use crate::stats::Stats;

pub(crate) struct JobCharge {
    chain: Chain,
    /// The job's entry in its budget's list, where it is from the first charge on.
    counts: JobCounts,
    bytes: Cell<usize>,
    refused: Cell<u64>,
}

impl JobCharge {
    /// `job` must outlive the call of `end`, or another budget could be charged in its place.
    #[inline]
    pub(crate) fn new(job: &Budget, arena: &Budget) -> Self {
        let pays_for_blocks = |node: &&Node| arena.node().ancestry().any(|own| ptr::eq(own, *node));
        let chain = Chain { first: job.node(), end: job.node().ancestry().find(pays_for_blocks) };
        let counts = JobCounts { links: Links::new(), read: Cell::new(None) };
        Self { chain, counts, bytes: Cell::new(0), refused: Cell::new(0) }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.get()
    }

    pub(crate) fn refused(&self) -> u64 {
        self.refused.get()
    }

    pub(crate) fn count_refusal(&self) {
        self.refused.update(|refused| refused + 1);
    }

    pub(crate) fn error(&self, cause: Cause) -> Error {
        self.chain.first.error(cause)
    }

    pub(crate) fn count_down(&self) -> Result<()> {
        limits::count_down(self.chain.first)
    }

    /// Whether the limits would admit a charge of `total` bytes in all.
    pub(crate) fn check(&self, total: usize) -> Result<()> {
        match total.saturating_sub(self.bytes()) {
            0 => Ok(()),
            more => limits::check_chain(self.chain, more),
        }
    }

    /// Returns the most that the job can hold in all under its hard limits, or `None` if it has no such limit.
    pub(crate) fn room(&self) -> Option<usize> {
        let limited = self.chain.nodes().filter(|node| node.limit().is_some());
        Some(limited.map(|node| node.balance.headroom()).min()? + self.bytes())
    }

    /// Returns the most that the job should hold in all when it takes space ahead of need. That passes no limit, hard
    /// or soft.
    pub(crate) fn allowance(&self) -> usize {
        let part = |node: &Node| {
            let limit = node.balance.alarm_limit();
            limit.saturating_sub(node.balance.committed()).min(limit / limits::BLOCKS_IN_A_LIMIT)
        };
        self.chain.nodes().map(part).fold(usize::MAX, usize::min).saturating_add(self.bytes())
    }

    /// Raises the charge to `total` bytes, unless that would pass a limit.
    ///
    /// # Safety
    /// Neither `self` nor `counts` moves or ends before the call of `end`, and any thread may read `counts`.
    pub(crate) unsafe fn raise_to(
        &self,
        total: usize,
        counts: NonNull<dyn ReadCounts>,
    ) -> Result<()> {
        let more = total.saturating_sub(self.bytes());
        if more > 0 {
            limits::once_it_fits(self.chain, more, || {
                self.chain.nodes().for_each(|node| node.change_blocks(more));
                if self.bytes.replace(total) == 0 {
                    self.counts.read.set(Some(counts));
                    // SAFETY: the chain's lock covers its first budget, and `end` takes the entry out again.
                    unsafe { self.chain.first.jobs.push(NonNull::from(&self.counts)) };
                }
            })?;
            self.notify_budgets();
        }
        Ok(())
    }

    /// Refunds the whole charge, and adds the scope's counts to the job's budget. All its values have been freed.
    pub(crate) fn end(&self, counts: Stats) {
        let (node, bytes) = (self.chain.first, self.bytes.take());
        let locked = self.chain.lock();
        if bytes > 0 {
            self.chain.nodes().for_each(|node| node.change_blocks(bytes.wrapping_neg()));
            // SAFETY: `bytes > 0` means that `raise_to` listed the entry, and iterators of the list need the lock that
            // we hold.
            unsafe { node.jobs.remove(&self.counts) };
        }
        node.add_ended(&Stats { refused: self.refused(), ..counts }, 0);
        drop(locked);
        self.notify_budgets();
    }

    fn notify_budgets(&self) {
        self.chain.first.dirty.mark();
        review(self.chain.first);
    }
}
