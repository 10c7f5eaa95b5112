//! Takes back the slack of shares, and decides the alarms that wait for that. The caller holds no lock.

use super::balance::FIXED_COST_OF_A_RECALL;
use super::chain::Chain;
use super::locks::TreeLock;
use super::node::{Allocator, Node, ShareCredit};
use crate::sys::os;

/// Why slack is recalled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RecallFor {
    /// A request needs the space. Since that can happen again and again, this reason starts `Contention`.
    Request,
    /// A limit has been changed or passed.
    Limit,
    /// The budgets' peaks are being reset, so the shares reset theirs too.
    Peak,
}

/// What any thread may do with a share's credit.
impl ShareCredit<'_> {
    /// Returns the budgets that the share is charged to. Those stop below the pool's, which has paid for the blocks.
    #[inline]
    pub(super) fn chain(self) -> Chain {
        Chain { first: self.budget, end: Some(self.pools_budget) }
    }

    /// Returns the share's live bytes, without an allocation that is still asking for credit.
    #[inline]
    pub(crate) fn live(self) -> usize {
        self.usage.window.live().min(self.books.booked.ceiling.get())
    }

    /// The most that has ever been live.
    pub(crate) fn peak(self) -> usize {
        self.usage.high.get().max(self.books.earlier_peak.get())
    }

    pub(super) fn unspent(self) -> usize {
        self.books.booked.ceiling.get().saturating_sub(self.usage.window.live())
    }

    /// Notifies the budgets of a new window. Their locks are held.
    #[inline(always)]
    pub(super) fn book(self, floor: usize, ceiling: usize) {
        let change = self.books.booked.replace(floor, ceiling);
        if change != (0, 0) {
            for node in self.chain().nodes() {
                node.change_share_credit(change);
            }
        }
    }

    /// Shrinks the window to the live bytes, unless its share has opened it again. The caller has closed the window,
    /// and has made sure that the share's thread can see that.
    fn settle(self, resets_peak: bool) {
        let _locked = self.chain().lock();
        let live = self.live();
        if self.usage.window.is_closed() {
            self.book(live, live);
        }
        if resets_peak {
            // The budgets above the one that is being reset keep the old peak.
            let high = self.usage.high.get();
            self.chain().nodes().for_each(|node| node.inherit_from_share(high, 0));
            self.books.earlier_peak.set(self.peak());
            self.usage.high.set(live);
        }
    }
}

/// Takes back the slack of every share at or below `top`.
#[cold]
pub(super) fn recall_from_shares(top: &'static Node, reason: RecallFor) {
    let lock = &TreeLock::hold();
    let shares = || {
        let allocators = top.subtree_upwards(lock).flat_map(|node| node.allocators(lock));
        allocators.filter_map(|allocator: &dyn Allocator| Some((allocator, allocator.credit()?)))
    };
    if reason == RecallFor::Request {
        let size = |node: &Node| 1 + node.allocators(lock).count();
        let steps = top.subtree_upwards(lock).map(size).sum::<usize>();
        let _held = top.lock.hold();
        top.balance.contention.begin(steps + FIXED_COST_OF_A_RECALL, shares().count());
    }
    let mut needs_fence = false;
    for (share, credit) in shares() {
        credit.usage.window.close();
        needs_fence |= !share.wait_for_call();
    }
    if needs_fence {
        os::fence_other_threads();
    }
    shares().for_each(|(_, credit)| credit.settle(reason == RecallFor::Peak));
}

/// Decides whether each budget from this one up is over its limits, and recalls slack where that is needed to tell. The
/// call is harmless if the budgets have ended.
#[inline]
pub(super) fn review(budget: &'static Node) {
    budget.ancestry().for_each(|node| review_one(node, RecallFor::Request));
}

#[inline]
pub(super) fn review_one(node: &'static Node, reason: RecallFor) {
    #[cold]
    fn decide(node: &'static Node, reason: RecallFor) {
        if node.needs_recall() {
            recall_from_shares(node, reason);
        }
        let _held = node.lock.hold();
        node.update_alarm();
    }
    if node.needs_review() {
        decide(node, reason);
    }
}
