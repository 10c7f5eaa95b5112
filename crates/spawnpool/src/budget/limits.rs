//! Reserved bytes against limits.
//!
//! A charge is checked and recorded for a whole chain of budgets in one step, so a racing thread
//! neither slips past a limit nor is refused by half a charge. Memory is charged in two steps,
//! `admit` and then `confirm` or `cancel`, so that the source is never called under a latch.

use super::balance::NO_LIMIT;
use super::chain::Span;
use super::hooks::TrackerHook;
use super::node::{Node, NodeRef};
use crate::checks;
use crate::error::{Cause, Result};
use crate::sys::sync::Gauge;
use crate::sys::{Hooks, invariant};

/// In place of the earlier peak: a limit has been passed, whatever the peak does from now on.
const HAS_PASSED: usize = usize::MAX;
/// A block that nobody asked for takes at most this fraction of a limit.
const BLOCKS_IN_A_LIMIT: usize = 16;

impl Node {
    #[inline]
    pub(super) fn limit(&self) -> Option<usize> {
        Some(self.balance.limit.get()).filter(|&limit| limit != NO_LIMIT)
    }

    /// The reserved bytes here and below, other than those of the tracked heap.
    #[inline]
    pub(crate) fn block_bytes(&self) -> usize {
        self.balance.reserved.get()
    }

    pub(super) fn peak_bytes(&self) -> usize {
        self.balance.peak.get().max(self.owner.get().map_or(0, Hooks::peak_bytes))
    }

    #[inline]
    fn reserved_bytes(&self) -> usize {
        self.block_bytes().saturating_add(self.owner.get().map_or(0, Hooks::heap_bytes))
    }

    /// What its limit binds.
    #[inline]
    fn committed(&self) -> usize {
        self.reserved_bytes().saturating_add(self.balance.pending.get())
    }

    fn room(&self) -> usize {
        self.limit().map_or(usize::MAX, |limit| limit.saturating_sub(self.committed()))
    }

    /// Whether a limit was ever set below its bytes, or its peak rose past the limit of the time.
    pub(super) fn has_passed_limit(&self) -> bool {
        // In this order, a racing `set_limit` cannot pair a peak with a limit that it never had.
        let (peak, limit) = (self.peak_bytes(), self.balance.limit.get());
        let earlier = self.balance.earlier_peak.get();
        earlier == HAS_PASSED || peak > earlier.max(limit)
    }

    #[inline(always)]
    pub(super) fn set_block_bytes(&self, bytes: usize) {
        self.set_plain_bytes(bytes);
        self.owner.get().inspect(|&owner| Hooks::note_block_bytes(owner, bytes));
    }

    #[inline(always)]
    pub(super) fn lower_block_bytes(&self, bytes: usize) {
        self.balance.reserved.sub(bytes);
        self.owner.get().inspect(|&owner| Hooks::note_block_bytes(owner, self.block_bytes()));
    }

    /// Whether it has room for `bytes` more, and the tracked heap has no part in it.
    #[inline(always)]
    pub(super) fn plainly_admits(&self, bytes: usize) -> bool {
        let committed = self.block_bytes().saturating_add(self.balance.pending.get());
        self.owner.get().is_none() && bytes <= self.balance.limit.get().saturating_sub(committed)
    }

    /// For a budget that the tracked heap has no part in.
    #[inline(always)]
    pub(super) fn set_plain_bytes(&self, bytes: usize) {
        self.balance.reserved.set(bytes);
        self.balance.peak.raise_to(bytes);
    }
}

pub(super) fn set_limit(budget: &NodeRef, limit: Option<usize>) {
    let _held = budget.latch.hold();
    let limit = limit.unwrap_or(NO_LIMIT);
    let has_passed = budget.reserved_bytes() > limit || budget.has_passed_limit();
    budget.balance.earlier_peak.set(if has_passed { HAS_PASSED } else { budget.peak_bytes() });
    budget.balance.limit.set(limit);
}

/// The largest block that an allocator should take of its own accord.
pub(crate) fn allowance(budget: &NodeRef) -> usize {
    let share = |node: &NodeRef| node.room().min(node.balance.limit.get() / BLOCKS_IN_A_LIMIT);
    budget.ancestry().map(share).fold(usize::MAX, usize::min)
}

/// Whether `asked` more bytes would be admitted now.
pub(crate) fn check(budget: &NodeRef, asked: usize) -> Result<()> {
    check_span(Span::to_top(budget), asked)
}

pub(super) fn check_span(span: Span<'_>, asked: usize) -> Result<()> {
    let Some(binding) = span.nodes().find(|node| asked > node.room()) else {
        return Ok(());
    };
    let (reserved, limit) = (binding.committed(), binding.balance.limit.get());
    Err(binding.error(Cause::OverBudget { asked, reserved, limit }))
}

/// Fails if this is the allocation that `Budget::fail_allocation` chose. It is called once for each.
#[inline(always)]
pub(crate) fn count_down(budget: &NodeRef) -> Result<()> {
    let mut result = Ok(());
    if checks::may_fail() {
        for node in budget.ancestry().filter(|node| node.failure.tick()) {
            result = Err(node.error(Cause::OnDemand));
        }
    }
    result
}

/// Holds room for `bytes` ahead of allocating them. Either `confirm` or `cancel` must follow.
pub(crate) fn admit(budget: &NodeRef, bytes: usize, obeys_limits: bool) -> Result<()> {
    admit_span(Span::to_top(budget), bytes, obeys_limits)
}

pub(super) fn admit_span(span: Span<'_>, bytes: usize, obeys_limits: bool) -> Result<()> {
    let _chain = span.latch();
    if obeys_limits {
        check_span(span, bytes)?;
    }
    span.nodes().for_each(|node| node.balance.pending.add(bytes));
    Ok(())
}

pub(crate) fn cancel(budget: &NodeRef, bytes: usize) {
    let _chain = Span::to_top(budget).latch();
    budget.ancestry().for_each(|node| node.balance.pending.sub(bytes));
}

/// Makes admitted bytes reserved. `payer` is the allocator's own count of them.
pub(crate) fn confirm(budget: &NodeRef, payer: &Gauge, bytes: usize) {
    let _chain = Span::to_top(budget).latch();
    payer.add(bytes);
    for node in budget.ancestry() {
        invariant!(node.balance.pending.get() >= bytes, "bytes are admitted, then confirmed");
        node.balance.pending.sub(bytes);
        node.set_block_bytes(node.block_bytes().wrapping_add(bytes));
    }
}

pub(crate) fn refund(budget: &NodeRef, payer: &Gauge, bytes: usize) {
    let _chain = Span::to_top(budget).latch();
    invariant!(payer.get() >= bytes, "no more is refunded than was charged");
    payer.sub(bytes);
    budget.ancestry().for_each(|node| node.lower_block_bytes(bytes));
}
