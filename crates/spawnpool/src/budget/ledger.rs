//! Reserved bytes against limits. A charge is checked and booked for a whole chain of budgets in
//! one step, so a racing thread neither slips past a limit nor is refused by half a charge.

use super::Budget;
use super::locks::hold_ledger;
use super::tree::{Node, NodeRef};
use crate::error::{Cause, Error, Result};
use crate::sync::Gauge;

/// No allocation can reach it, so it needs no flag of its own.
const NO_LIMIT: usize = usize::MAX;
/// A limit has been passed, whatever the peak does from now on.
const HAS_PASSED: usize = usize::MAX;
/// A block that nobody asked for takes at most this fraction of a limit.
const BLOCKS_IN_A_LIMIT: usize = 16;

/// The bytes of one budget and all below it. Written under the ledger's lock.
pub(super) struct Balance {
    limit: Gauge,
    pub(super) reserved: Gauge,
    /// Admitted, but not yet given by the source. It binds, but is never shown.
    pending: Gauge,
    pub(super) peak: Gauge,
    /// The peak when the limit was set, or `HAS_PASSED`.
    earlier_peak: Gauge,
}

impl Balance {
    pub(super) const fn new() -> Self {
        Self {
            limit: Gauge::new(NO_LIMIT),
            reserved: Gauge::new(0),
            pending: Gauge::new(0),
            peak: Gauge::new(0),
            earlier_peak: Gauge::new(0),
        }
    }

    pub(super) fn limit(&self) -> Option<usize> {
        Some(self.limit.get()).filter(|&limit| limit != NO_LIMIT)
    }
}

impl Node {
    fn committed(&self) -> usize {
        let Balance { reserved, pending, .. } = &self.balance;
        reserved.get().saturating_add(pending.get()).saturating_add(self.heap_bytes())
    }

    fn peak(&self) -> usize {
        self.balance.peak.get().max(self.peak_with_heap())
    }

    /// Whether a limit was ever set below its bytes, or its peak rose past the limit of the time.
    pub(super) fn has_passed_limit(&self) -> bool {
        // In this order, a racing `set_limit` cannot pair a peak with a limit that it never had.
        let (peak, limit) = (self.peak(), self.balance.limit.get());
        let earlier = self.balance.earlier_peak.get();
        earlier == HAS_PASSED || peak > earlier.max(limit)
    }

    fn room(&self) -> usize {
        self.balance.limit().map_or(usize::MAX, |limit| limit.saturating_sub(self.committed()))
    }
}

pub(super) fn set_limit(budget: &NodeRef, limit: Option<usize>) {
    let _ledger = hold_ledger();
    let (limit, balance) = (limit.unwrap_or(NO_LIMIT), &budget.balance);
    let held = balance.reserved.get().saturating_add(budget.heap_bytes());
    let has_passed = held > limit || budget.has_passed_limit();
    balance.earlier_peak.set(if has_passed { HAS_PASSED } else { budget.peak() });
    balance.limit.set(limit);
}

/// The largest block that an allocator should take of its own accord.
pub(super) fn allowance(budget: &NodeRef) -> usize {
    let share = |node: &NodeRef| node.room().min(node.balance.limit.get() / BLOCKS_IN_A_LIMIT);
    budget.ancestry().map(share).fold(usize::MAX, usize::min)
}

/// Whether `asked` more bytes would be admitted now.
pub(super) fn check(budget: &NodeRef, asked: usize) -> Result<()> {
    let Some(binding) = budget.ancestry().find(|node| asked > node.room()) else {
        return Ok(());
    };
    let cause = Cause::OverBudget {
        asked,
        reserved: binding.committed(),
        limit: binding.balance.limit.get(),
    };
    Err(Error::new(cause, &Budget(binding.clone())))
}

/// Books `bytes` ahead of taking them. Either `confirm` or `cancel` follows.
pub(super) fn admit(budget: &NodeRef, bytes: usize, obeys_limits: bool) -> Result<()> {
    let _ledger = hold_ledger();
    if obeys_limits {
        check(budget, bytes)?;
    }
    budget.ancestry().for_each(|node| node.balance.pending.add(bytes));
    Ok(())
}

pub(super) fn cancel(budget: &NodeRef, bytes: usize) {
    let _ledger = hold_ledger();
    budget.ancestry().for_each(|node| node.balance.pending.sub(bytes));
}

pub(super) fn confirm(budget: &NodeRef, payer: &Gauge, bytes: usize) {
    let _ledger = hold_ledger();
    payer.add(bytes);
    for node in budget.ancestry() {
        let Balance { reserved, pending, peak, .. } = &node.balance;
        pending.sub(bytes);
        reserved.add(bytes);
        peak.raise_to(reserved.get());
        node.note_block_bytes(reserved.get());
    }
}

pub(super) fn refund(budget: &NodeRef, payer: &Gauge, bytes: usize) {
    let _ledger = hold_ledger();
    payer.sub(bytes);
    for node in budget.ancestry() {
        node.balance.reserved.sub(bytes);
        node.note_block_bytes(node.balance.reserved.get());
    }
}
