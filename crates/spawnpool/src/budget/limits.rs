//! Reserved bytes against limits.
//!
//! A charge is checked and recorded for a whole chain of budgets in one step, so a racing thread
//! neither slips past a limit nor is refused by half a charge. Memory is charged in two steps,
//! `admit` and then `confirm` or `cancel`, so that the source is never called under a latch.

use core::sync::atomic::Ordering::Relaxed;

use super::alarm::Alarm;
use super::balance::NO_LIMIT;
use super::chain::Span;
use super::credit::{RecallFor, recall};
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

fn unless_absent(limit: usize) -> Option<usize> {
    Some(limit).filter(|&limit| limit != NO_LIMIT)
}

impl Node {
    #[inline]
    pub(crate) fn limit(&self) -> Option<usize> {
        unless_absent(self.balance.limit.get())
    }

    pub(super) fn soft_limit(&self) -> Option<usize> {
        unless_absent(self.balance.soft_limit.get())
    }

    /// The lower of the two.
    #[inline]
    pub(crate) fn alarm_limit(&self) -> Option<usize> {
        unless_absent(self.balance.alarm_limit())
    }

    /// The blocks and the credit here and below: all that binds but the tracked heap.
    #[inline]
    pub(super) fn booked_bytes(&self) -> usize {
        self.balance.blocks.get().wrapping_add(self.balance.credit.get())
    }

    #[inline(always)]
    pub(super) fn meter(&self) -> Option<&'static Meter> {
        Hooks::meter(self.owner.get()?)
    }

    /// The most that it has had booked, with the heap.
    pub(super) fn booked_peak(&self) -> usize {
        self.balance.peak.get().max(self.meter().map_or(0, |meter| meter.peak.load(Relaxed)))
    }

    /// With the heap's bytes as they have been published.
    #[inline]
    fn reserved_bytes(&self) -> usize {
        self.booked_bytes().saturating_add(self.meter().map_or(0, Meter::heap_bytes))
    }

    /// The same, as far as they are sure. It asks every thread, so it is for confirming bad news.
    #[cold]
    fn least_reserved_bytes(&self) -> usize {
        let sure = self.booked_bytes().saturating_sub(self.balance.slack.get());
        sure.saturating_add(self.owner.get().map_or(0, Hooks::least_heap_bytes))
    }

    fn is_surely_over(&self, limit: usize) -> bool {
        self.publish_if_near_limit(0);
        self.reserved_bytes() > limit && self.least_reserved_bytes() > limit
    }

    /// Has threads publish their allocations, unless `asked` more bytes would pass neither limit in
    /// any case.
    #[inline(always)]
    pub(super) fn publish_if_near_limit(&self, asked: usize) {
        if let Some(owner) = self.owner.get() {
            self.publish_if_near(owner, asked);
        }
    }

    fn publish_if_near(&self, owner: u32, asked: usize) {
        let Some(limit) = self.alarm_limit() else { return };
        if asked.saturating_add(Hooks::doubt()) >= limit.saturating_sub(self.committed()) {
            Hooks::publish_allocs(owner);
        }
    }

    /// What its limit binds.
    #[inline]
    fn committed(&self) -> usize {
        self.reserved_bytes().saturating_add(self.balance.pending.get())
    }

    #[inline]
    fn room(&self) -> usize {
        self.limit().map_or(usize::MAX, |limit| limit.saturating_sub(self.committed()))
    }

    /// How far one share's bytes may fall and rise without taking it across a limit, once `more` have
    /// been booked. Its latch is held.
    #[inline]
    pub(super) fn leeway(&self, more: usize) -> (usize, usize) {
        let (limit, soft_limit) = (self.balance.limit.get(), self.balance.soft_limit.get());
        let committed = self.committed().saturating_add(more);
        let (fall, room) = if committed > limit {
            return (0, 0);
        } else if committed > soft_limit {
            let sure = self.reserved_bytes() + more - self.balance.slack.get();
            (sure.saturating_sub(soft_limit + 1), limit - committed)
        } else {
            (usize::MAX, limit.min(soft_limit) - committed)
        };
        self.balance.contention.part_of(room).map_or((0, 0), |rise| (fall, rise))
    }

    /// Whether its shares could cross a limit, or stay past the hard one, within their windows.
    #[inline]
    fn needs_recall(&self) -> bool {
        let slack = self.balance.slack.get();
        slack > 0 && {
            let (most, soft_limit) = (self.reserved_bytes(), self.balance.soft_limit.get());
            most > self.balance.limit.get()
                || most > soft_limit && most.saturating_sub(slack) <= soft_limit
        }
    }

    #[inline]
    fn current_alarm(&self) -> &Alarm {
        self.meter().map_or(&self.alarm, |meter| &meter.alarm)
    }

    #[inline(always)]
    pub(super) fn needs_review(&self) -> bool {
        // Most budgets have no part in the heap, and are well within their limits.
        let is_calm = self.owner.get().is_none()
            && self.booked_bytes() <= self.balance.alarm_limit()
            && !self.alarm.is_over();
        !is_calm && self.is_alarm_in_doubt()
    }

    fn is_alarm_in_doubt(&self) -> bool {
        let seems_over = self.reserved_bytes() > self.balance.alarm_limit();
        seems_over != self.current_alarm().is_over() || seems_over && self.needs_recall()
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

    /// Its latch is held. If only a recall can tell, the alarm stays as it is until `review`.
    #[inline(always)]
    fn update_alarm(&self) {
        self.publish_if_near_limit(0);
        if self.needs_review() {
            self.confirm_alarm();
        }
    }

    #[cold]
    fn confirm_alarm(&self) {
        let is_over = self.is_surely_over(self.balance.alarm_limit());
        if (is_over || !self.needs_recall()) && self.current_alarm().set_over(is_over) {
            self.alarm.ring();
            self.watched.note_alarm();
        }
    }

    /// Must follow each change in its blocks or credit, under its latch.
    #[inline]
    fn note_booked(&self) {
        self.balance.peak.raise_to(self.booked_bytes());
        if let Some(meter) = self.meter() {
            meter.set_booked(self.booked_bytes(), self.balance.slack.get());
            meter.raise_peak(meter.reserved_bytes());
        }
    }

    /// Both changes wrap.
    #[inline]
    pub(super) fn change_credit(&self, credit: usize, slack: usize) {
        self.balance.credit.add(credit);
        self.balance.slack.add(slack);
        self.note_booked();
    }

    /// The change wraps.
    #[inline]
    fn change_blocks(&self, change: usize) {
        self.balance.blocks.add(change);
        self.balance.settled_peak.raise_to(self.balance.blocks.get());
        self.note_booked();
        if self.needs_review() {
            self.confirm_alarm();
        }
    }
}

/// Makes sure on which side of its limits each budget from this one up is, and tells its alarm.
#[inline]
pub(crate) fn review(budget: &NodeRef) {
    budget.ancestry().filter(|node| node.needs_review()).for_each(|node| review_one(node));
}

#[cold]
fn review_one(node: &Node) {
    if node.needs_recall() {
        recall(node, RecallFor::Room);
    }
    let _held = node.latch.hold();
    node.update_alarm();
}

/// The tracked heap has grown in this budget. If it has taken room that shares have as credit, that is
/// recalled. Gives how much more it can take before that is due again.
#[cfg(feature = "std")]
#[cold]
pub(crate) fn review_after_heap(budget: &NodeRef) -> usize {
    budget.ancestry().for_each(|node| node.publish_if_near_limit(0));
    review(budget);
    let room = |node: &NodeRef| {
        let limits = [&node.balance.limit, &node.balance.soft_limit];
        limits.into_iter().filter_map(|limit| limit.get().checked_sub(node.reserved_bytes())).min()
    };
    let with_slack = budget.ancestry().filter(|node| node.balance.slack.get() > 0);
    with_slack.filter_map(room).fold(usize::MAX, usize::min)
}

pub(super) fn is_over_limit(budget: &NodeRef) -> bool {
    budget.publish_if_near_limit(0);
    if budget.needs_recall() {
        recall(budget, RecallFor::Limit);
    }
    budget.is_surely_over(budget.balance.limit.get())
}

/// `which` is one of the budget's two limits.
pub(super) fn set_limit(budget: &NodeRef, which: &Gauge, limit: Option<usize>) {
    let held = budget.latch.hold();
    // What is unpublished happened under the old limit.
    budget.update_alarm();
    which.set(limit.unwrap_or(NO_LIMIT));
    budget.meter().inspect(|meter| meter.limit.set(budget.balance.alarm_limit()));
    budget.update_alarm();
    drop(held);
    if budget.needs_recall() {
        recall(budget, RecallFor::Limit);
        let _held = budget.latch.hold();
        budget.update_alarm();
    }
}

/// The room under the tightest limit from this budget up.
pub(super) fn remaining(budget: &NodeRef) -> Option<usize> {
    let mut least = None;
    for (node, limit) in budget.ancestry().filter_map(|node| Some((node, node.limit()?))) {
        let heap = node.owner.get().map_or(0, Hooks::least_heap_bytes);
        let taken =
            node.booked_bytes().saturating_add(node.balance.pending.get()).saturating_add(heap);
        // Unspent credit only adds to the room, so a budget that has enough without it needs no walk.
        if least.is_none_or(|least| limit.saturating_sub(taken) < least) {
            let unspent = if node.balance.slack.get() > 0 { walk::unspent_credit(node) } else { 0 };
            let room = limit.saturating_sub(taken.saturating_sub(unspent));
            least = Some(least.map_or(room, |least: usize| least.min(room)));
        }
    }
    least
}

/// Makes what they hold now the peak of `top` and of each budget below it.
pub(super) fn reset_peaks(top: &NodeRef) {
    Hooks::keep_peaks(top);
    Hooks::publish_all();
    recall(top, RecallFor::Peak);
    walk::visit_budgets(Some(top), |node, _| {
        let _held = node.latch.hold();
        node.balance.peak.set(node.booked_bytes());
        node.balance.settled_peak.set(node.balance.blocks.get());
        if let Some(meter) = node.meter() {
            meter.reset_peak();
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
    loop {
        span.nodes().for_each(|node| node.publish_if_near_limit(asked));
        match find_obstacle(span, asked) {
            Ok(()) => return Ok(()),
            Err(obstacle) => obstacle.clear()?,
        }
    }
}

/// Why a request does not fit.
pub(crate) enum Obstacle<'a> {
    /// It might, if the shares below this budget gave back their slack.
    Slack(&'a NodeRef),
    Limit(&'a NodeRef, Cause),
}

impl Obstacle<'_> {
    /// Makes it worth asking again, or gives the refusal. The caller holds no latch and no share's lock.
    #[cold]
    pub(crate) fn clear(self) -> Result<()> {
        match self {
            Self::Slack(node) => recall(node, RecallFor::Room),
            Self::Limit(node, cause) => return Err(node.error(cause)),
        }
        Ok(())
    }
}

#[inline]
pub(super) fn find_obstacle(span: Span<'_>, asked: usize) -> Result<(), Obstacle<'_>> {
    for node in span.nodes().filter(|node| asked > node.room()) {
        let (limit, slack) = (node.balance.limit.get(), node.balance.slack.get());
        if slack > 0 {
            return Err(Obstacle::Slack(node));
        }
        let reserved = node.least_reserved_bytes().saturating_add(node.balance.pending.get());
        if asked > limit.saturating_sub(reserved) {
            return Err(Obstacle::Limit(node, Cause::OverBudget { asked, reserved, limit }));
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
    let span = Span::to_top(budget);
    loop {
        span.nodes().for_each(|node| node.publish_if_near_limit(bytes));
        let chain = span.latch();
        let found = if obeys_limits { find_obstacle(span, bytes) } else { Ok(()) };
        let Err(obstacle) = found else {
            span.nodes().for_each(|node| node.balance.pending.add(bytes));
            return Ok(());
        };
        drop(chain);
        obstacle.clear()?;
    }
}

pub(crate) fn cancel(budget: &NodeRef, bytes: usize) {
    let _chain = Span::to_top(budget).latch();
    budget.ancestry().for_each(|node| node.balance.pending.sub(bytes));
}

/// Makes admitted bytes reserved. `payer` is the allocator's own count of them.
pub(crate) fn confirm(budget: &NodeRef, payer: &Gauge, bytes: usize) {
    let chain = Span::to_top(budget).latch();
    payer.add(bytes);
    for node in budget.ancestry() {
        invariant!(node.balance.pending.get() >= bytes, "bytes are admitted, then confirmed");
        node.balance.pending.sub(bytes);
        node.change_blocks(bytes);
    }
    drop(chain);
    review(budget);
}

pub(crate) fn refund(budget: &NodeRef, payer: &Gauge, bytes: usize) {
    let chain = Span::to_top(budget).latch();
    invariant!(payer.get() >= bytes, "no more is refunded than was charged");
    payer.sub(bytes);
    budget.ancestry().for_each(|node| node.change_blocks(bytes.wrapping_neg()));
    drop(chain);
    review(budget);
}

/// Whether each limit from here up would still be half unused after `asked` more bytes.
pub(crate) fn is_half_free_after(budget: &NodeRef, asked: usize) -> bool {
    let is_half_free = |node: &NodeRef| {
        node.limit().is_none_or(|limit| node.committed().saturating_add(asked) <= limit / 2)
    };
    budget.ancestry().all(is_half_free)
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
