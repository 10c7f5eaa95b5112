//! Charges reserved bytes to budgets, and checks them against limits.
//!
//! A charge is checked and recorded for a whole chain of budgets in one step, so a racing thread
//! neither slips past a limit nor is refused by half a charge. The source is never called under a lock. So
//! memory that it may refuse is charged in two steps: `admit`, and then `confirm` or `cancel`.

use super::balance::NO_LIMIT;
use super::chain::Chain;
use super::hooks::RecorderHook;
use super::node::Node;
use super::recall::{RecallFor, recall_from_shares, review, review_one};
use super::reference::Budget;
use super::walk;
use crate::checks;
use crate::error::{Cause, Error, Result};
use crate::stats::Stats;
use crate::sys::sync::Gauge;
use crate::sys::{Hooks, invariant};

/// A block that an allocator takes ahead of need is at most a limit divided by this.
pub(super) const BLOCKS_IN_A_LIMIT: usize = 16;

pub(super) fn is_over_limit(budget: &'static Node) -> bool {
    let balance = &budget.balance;
    if balance.most() <= balance.limit.get() {
        return false;
    }
    review_one(budget, RecallFor::Limit);
    let _held = budget.lock.hold();
    if balance.least() <= balance.limit.get() {
        budget.recall_from_threads();
    }
    balance.least() > balance.limit.get()
}

/// `which` is one of the budget's two limits.
pub(super) fn set_limit(budget: &'static Node, which: &Gauge, limit: Option<usize>) {
    let held = budget.lock.hold();
    which.set(limit.unwrap_or(NO_LIMIT));
    budget.update_alarm();
    drop(held);
    review_one(budget, RecallFor::Limit);
}

/// What fits under the tightest limit from this budget up.
pub(super) fn remaining(budget: &'static Node) -> Option<usize> {
    let mut least = None;
    for (node, limit) in budget.ancestry().filter_map(|node| Some((node, node.limit()?))) {
        let held = node.lock.hold();
        let taken = bound_bytes(node);
        drop(held);
        // Unspent credit only adds to the result, so a budget that has enough without it needs no walk.
        if least.is_none_or(|least| limit.saturating_sub(taken) < least) {
            let has_slack = node.balance.share_slack.get() > 0;
            let unspent = if has_slack { walk::unspent_credit(node) } else { 0 };
            let left = limit.saturating_sub(taken.saturating_sub(unspent));
            least = Some(least.map_or(left, |least: usize| least.min(left)));
        }
    }
    least
}

/// Returns the bytes that count against the budget's limit, less the credit that threads have not spent. The caller
/// holds its lock.
fn bound_bytes(node: &Node) -> usize {
    node.balance.committed().wrapping_sub(node.balance.heap.get()).saturating_add(node.heap_bytes())
}

/// Resets the peak of `top`, and of each budget below it, to what that budget holds now.
pub(super) fn reset_peaks(top: &Budget) {
    Hooks::keep_peaks(top);
    recall_from_shares(top.node(), RecallFor::Peak);
    walk::for_each_budget(Some(top.node()), |node| {
        let _held = node.lock.hold();
        node.reset_peaks();
    });
}

/// The largest block that an allocator should take of its own accord.
pub(crate) fn allowance(budget: &'static Node) -> usize {
    let part =
        |node: &Node| node.balance.headroom().min(node.balance.limit.get() / BLOCKS_IN_A_LIMIT);
    budget.ancestry().map(part).fold(usize::MAX, usize::min)
}

/// The lowest hard limit from this budget up, or `usize::MAX`.
pub(crate) fn tightest(budget: &'static Node) -> usize {
    budget.ancestry().map(|node| node.balance.limit.get()).fold(NO_LIMIT, usize::min)
}

/// Whether `asked` more bytes would be admitted now.
pub(crate) fn check(budget: &'static Node, asked: usize) -> Result<()> {
    check_chain(Chain::to_top(budget), asked)
}

pub(super) fn check_chain(chain: Chain, asked: usize) -> Result<()> {
    match chain.nodes().all(|node| asked <= node.balance.headroom()) {
        true => Ok(()),
        false => once_it_fits(chain, asked, || ()),
    }
}

/// Runs `then` under the chain's locks, unless `asked` more bytes would pass a limit.
#[inline(always)]
pub(super) fn once_it_fits(chain: Chain, asked: usize, then: impl FnOnce()) -> Result<()> {
    loop {
        let locked = chain.lock();
        let Err(obstacle) = find_obstacle(chain, asked) else {
            then();
            return Ok(());
        };
        drop(locked);
        obstacle.clear()?;
    }
}

/// Why a request does not fit.
pub(crate) enum Obstacle {
    /// The request might fit if the shares below this budget gave back their slack.
    Slack(&'static Node),
    Limit(&'static Node, Cause),
}

impl Obstacle {
    /// Recalls the slack so that the caller can ask again, or returns the refusal. The caller holds no budget's or
    /// share's lock.
    #[cold]
    pub(crate) fn clear(self) -> Result<()> {
        match self {
            Self::Slack(node) => recall_from_shares(node, RecallFor::Request),
            Self::Limit(node, cause) => return Err(node.error(cause)),
        }
        Ok(())
    }
}

/// Finds the first budget in the chain under whose limit `asked` more bytes do not fit. The caller has locked the
/// chain.
#[inline]
pub(super) fn find_obstacle(chain: Chain, asked: usize) -> Result<(), Obstacle> {
    #[cold]
    fn look_closer(node: &'static Node, asked: usize) -> Result<(), Obstacle> {
        let (balance, limit) = (&node.balance, node.balance.limit.get());
        // A recall fences every thread, so it is skipped for a request that could not fit even without any slack.
        if asked <= limit.saturating_sub(balance.least().saturating_add(balance.pending.get())) {
            node.recall_from_threads();
        }
        match (asked <= balance.headroom(), balance.share_slack.get()) {
            (true, _) => Ok(()),
            (false, 1..) => Err(Obstacle::Slack(node)),
            (false, 0) => {
                let reserved = bound_bytes(node);
                Err(Obstacle::Limit(node, Cause::OverBudget { asked, reserved, limit }))
            }
        }
    }
    for node in chain.nodes().filter(|node| asked > node.balance.headroom()) {
        look_closer(node, asked)?;
    }
    Ok(())
}

/// Fails if this is the allocation that `Budget::fail_allocation` chose. An allocator calls this once for each
/// allocation.
#[inline(always)]
pub(crate) fn count_down(budget: &'static Node) -> Result<()> {
    let mut result = Ok(());
    if checks::may_fail() {
        for node in budget.ancestry().filter(|node| node.failure.tick()) {
            result = Err(node.error(Cause::OnDemand));
        }
    }
    result
}

/// Holds `bytes` under the limits ahead of allocating them. Either `confirm` or `cancel` must follow.
pub(crate) fn admit(budget: &'static Node, bytes: usize, obeys_limits: bool) -> Result<()> {
    let hold = || budget.ancestry().for_each(|node| node.balance.pending.add(bytes));
    once_it_fits(Chain::to_top(budget), if obeys_limits { bytes } else { 0 }, hold)
}

pub(crate) fn cancel(budget: &'static Node, bytes: usize) {
    let _locked = Chain::to_top(budget).lock();
    budget.ancestry().for_each(|node| node.balance.pending.sub(bytes));
}

/// Makes admitted bytes reserved. `payer` is the allocator's own count of them.
pub(crate) fn confirm(budget: &'static Node, payer: &Gauge, bytes: usize) {
    let locked = Chain::to_top(budget).lock();
    payer.add(bytes);
    for node in budget.ancestry() {
        invariant!(node.balance.pending.get() >= bytes, "bytes are admitted, then confirmed");
        node.balance.pending.sub(bytes);
        node.change_blocks(bytes);
    }
    drop(locked);
    review(budget);
}

/// `admit` and `confirm` in one step, for bytes that no source is expected to refuse.
pub(crate) fn charge(
    budget: &'static Node,
    payer: &Gauge,
    bytes: usize,
    obeys_limits: bool,
) -> Result<()> {
    once_it_fits(Chain::to_top(budget), if obeys_limits { bytes } else { 0 }, || {
        payer.add(bytes);
        budget.ancestry().for_each(|node| node.change_blocks(bytes));
    })?;
    review(budget);
    Ok(())
}

pub(crate) fn refund(budget: &'static Node, payer: &Gauge, bytes: usize) {
    let locked = Chain::to_top(budget).lock();
    invariant!(payer.get() >= bytes, "no more is refunded than was charged");
    payer.sub(bytes);
    budget.ancestry().for_each(|node| node.change_blocks(bytes.wrapping_neg()));
    drop(locked);
    review(budget);
}

/// Whether each limit from here up would still be half unused after `asked` more bytes.
pub(crate) fn is_half_free_after(budget: &'static Node, asked: usize) -> bool {
    let is_half_free = |node: &Node| {
        node.limit().is_none_or(|limit| node.balance.committed().saturating_add(asked) <= limit / 2)
    };
    budget.ancestry().all(is_half_free)
}

/// Counts a refusal that has no allocator to count it, and returns the error.
#[cold]
pub(crate) fn refuse(budget: &Node, refusal: Error) -> Error {
    budget.inherit(&Stats { refused: 1, ..Stats::default() }, 0);
    refusal
}
