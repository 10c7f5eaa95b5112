//! Reserved bytes against limits.
//!
//! A charge is checked and recorded for a whole chain of budgets in one step, so a racing thread
//! neither slips past a limit nor is refused by half a charge. Memory is charged in two steps,
//! `admit` and then `confirm` or `cancel`, so that the source is never called under a latch.

use core::sync::atomic::Ordering::Relaxed;

use super::balance::NO_LIMIT;
use super::chain::Span;
use super::hooks::{RecorderHook, TrackerHook};
use super::locks::TreeLock;
use super::meter::Meter;
use super::node::{Node, NodeRef};
use super::walk;
use crate::checks;
use crate::error::{Cause, Error, Result};
use crate::stats::Stats;
use crate::sys::sync::Gauge;
use crate::sys::{Hooks, invariant};

/// A block that nobody asked for takes at most this fraction of a limit.
const BLOCKS_IN_A_LIMIT: usize = 16;

impl Node {
    #[inline]
    pub(crate) fn limit(&self) -> Option<usize> {
        Some(self.balance.limit.get()).filter(|&limit| limit != NO_LIMIT)
    }

    /// The reserved bytes here and below, other than those of the tracked heap.
    #[inline]
    pub(crate) fn block_bytes(&self) -> usize {
        self.balance.reserved.get()
    }

    #[inline(always)]
    pub(super) fn meter(&self) -> Option<&'static Meter> {
        Hooks::meter(self.owner.get()?)
    }

    pub(crate) fn peak_bytes(&self) -> usize {
        self.balance.peak.get().max(self.meter().map_or(0, |meter| meter.peak.load(Relaxed)))
    }

    /// With the heap's bytes as they have been published.
    #[inline]
    fn reserved_bytes(&self) -> usize {
        self.block_bytes().saturating_add(self.meter().map_or(0, Meter::heap_bytes))
    }

    /// The same, as far as they are sure. It asks every thread, so it is for confirming bad news.
    #[cold]
    fn least_reserved_bytes(&self) -> usize {
        self.block_bytes().saturating_add(self.owner.get().map_or(0, Hooks::least_heap_bytes))
    }

    pub(super) fn is_over_limit(&self) -> bool {
        self.publish_if_near_limit(0);
        let limit = self.balance.limit.get();
        self.reserved_bytes() > limit && self.least_reserved_bytes() > limit
    }

    /// Has threads publish their allocations, unless `asked` more bytes would fit in any case.
    #[inline]
    fn publish_if_near_limit(&self, asked: usize) {
        let Some(owner) = self.owner.get().filter(|_| self.limit().is_some()) else { return };
        if asked.saturating_add(Hooks::doubt()) >= self.room() {
            Hooks::publish_allocs(owner);
        }
    }

    /// What its limit binds.
    #[inline]
    fn committed(&self) -> usize {
        self.reserved_bytes().saturating_add(self.balance.pending.get())
    }

    fn room(&self) -> usize {
        self.limit().map_or(usize::MAX, |limit| limit.saturating_sub(self.committed()))
    }

    /// Whether it has ever held more than the limit of the time.
    pub(super) fn has_passed_limit(&self) -> bool {
        self.alarm.has_rung() || self.meter().is_some_and(|meter| meter.alarm.has_rung())
    }

    /// Whether it has gone over its limit since the last call.
    #[cfg(feature = "std")]
    pub(crate) fn hear_alarm(&self) -> bool {
        self.alarm.hear() | self.meter().is_some_and(|meter| meter.alarm.hear())
    }

    /// Its latch is held.
    fn update_alarm(&self) {
        let alarm = self.meter().map_or(&self.alarm, |meter| &meter.alarm);
        if alarm.set_over(self.is_over_limit()) {
            self.alarm.ring();
            self.watched.note_alarm();
        }
    }

    #[inline(always)]
    pub(super) fn raise_block_bytes(&self, bytes: usize) {
        self.set_plain_bytes(self.block_bytes().wrapping_add(bytes));
        if let Some(meter) = self.meter() {
            meter.block_bytes.set(self.block_bytes());
            meter.raise_peak(meter.reserved_bytes());
        }
        if self.reserved_bytes() > self.balance.limit.get() {
            self.update_alarm();
        }
    }

    #[inline(always)]
    pub(super) fn lower_block_bytes(&self, bytes: usize) {
        self.balance.reserved.sub(bytes);
        if self.owner.get().is_some() || self.alarm.is_over() {
            self.note_lower_block_bytes();
        }
    }

    #[inline(never)]
    fn note_lower_block_bytes(&self) {
        let meter = self.meter().inspect(|meter| meter.block_bytes.set(self.block_bytes()));
        if meter.map_or(&self.alarm, |meter| &meter.alarm).is_over() {
            self.update_alarm();
        }
    }

    /// Whether it has room for `bytes` more, and neither the tracked heap nor a frame needs to know.
    #[inline(always)]
    pub(super) fn plainly_admits(&self, bytes: usize) -> bool {
        let committed = self.block_bytes().saturating_add(self.balance.pending.get());
        self.owner.get().is_none()
            && !self.watched.is_asleep()
            && bytes <= self.balance.limit.get().saturating_sub(committed)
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
    // What is unpublished happened under the old limit.
    budget.update_alarm();
    budget.balance.limit.set(limit);
    budget.meter().inspect(|meter| meter.limit.set(limit));
    budget.update_alarm();
}

/// Makes what they hold now the peak of `top` and of each budget below it.
pub(super) fn reset_peaks(top: &NodeRef) {
    Hooks::keep_peaks(top);
    Hooks::publish_all();
    walk::visit_budgets(Some(top), |node, _| {
        let _held = node.latch.hold();
        node.balance.peak.set(node.block_bytes());
        if let Some(meter) = node.meter() {
            meter.peak.store(0, Relaxed);
            meter.raise_peak(meter.reserved_bytes());
        }
    });
}

/// The largest block that an allocator should take of its own accord.
pub(crate) fn allowance(budget: &NodeRef) -> usize {
    let share = |node: &NodeRef| {
        let share = node.balance.limit.get() / BLOCKS_IN_A_LIMIT;
        node.publish_if_near_limit(share);
        node.room().min(share)
    };
    budget.ancestry().map(share).fold(usize::MAX, usize::min)
}

/// Whether `asked` more bytes would be admitted now.
pub(crate) fn check(budget: &NodeRef, asked: usize) -> Result<()> {
    check_span(Span::to_top(budget), asked)
}

pub(super) fn check_span(span: Span<'_>, asked: usize) -> Result<()> {
    span.nodes().for_each(|node| node.publish_if_near_limit(asked));
    check_published(span, asked)
}

fn check_published(span: Span<'_>, asked: usize) -> Result<()> {
    for node in span.nodes().filter(|node| asked > node.room()) {
        let reserved = node.least_reserved_bytes().saturating_add(node.balance.pending.get());
        let limit = node.balance.limit.get();
        if asked > limit.saturating_sub(reserved) {
            return Err(node.error(Cause::OverBudget { asked, reserved, limit }));
        }
    }
    Ok(())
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
    span.nodes().for_each(|node| node.publish_if_near_limit(bytes));
    let _chain = span.latch();
    if obeys_limits {
        check_published(span, bytes)?;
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
        node.raise_block_bytes(bytes);
    }
}

pub(crate) fn refund(budget: &NodeRef, payer: &Gauge, bytes: usize) {
    let _chain = Span::to_top(budget).latch();
    invariant!(payer.get() >= bytes, "no more is refunded than was charged");
    payer.sub(bytes);
    budget.ancestry().for_each(|node| node.lower_block_bytes(bytes));
}

/// Whether `asked` more bytes fit under every limit, whatever threads have yet to publish.
#[cfg(feature = "__unsized")]
#[inline]
pub(crate) fn has_ample_room(budget: &NodeRef, asked: usize) -> bool {
    let needed = asked.saturating_add(Hooks::doubt());
    budget.ancestry().all(|node| node.limit().is_none() || needed < node.room())
}

/// Counts a refusal that has no allocator to count it, and gives it back.
#[cold]
pub(crate) fn refuse(budget: &NodeRef, refusal: Error) -> Error {
    budget.inherit(&Stats { refused: 1, ..Stats::default() }, &TreeLock::hold());
    refusal
}
