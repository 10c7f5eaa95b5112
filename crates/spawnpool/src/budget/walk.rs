//! Walks the tree: to add up its counts, to show it, and to freeze it for a `fork`.

use alloc::vec::Vec;
use core::ops::Range;

use super::booking::PeakBounds;
use super::cursor::{Step, walk};
use super::locks::TreeLock;
use super::node::{Allocator, NOBODYS_NODE, Node, Reading, ShareCredit, first_top, vacant_records};
use super::reference::Budget;
use crate::stats::{OwnerKind, Stats};

/// A budget or a named allocator, as `for_each_owner` shows it.
#[derive(Clone, Copy)]
pub(crate) struct OwnerRow {
    pub(crate) kind: OwnerKind,
    /// A budget's `Node::serial`, or 0 for an allocator.
    pub(crate) serial: u32,
    pub(crate) user_data: usize,
    pub(crate) depth: usize,
    pub(crate) limit: Option<usize>,
    pub(crate) has_passed_limit: bool,
    /// For a budget, the activity leaves out its allocators and the budgets below it. Its reserved bytes and peak are
    /// not final until `ShareSums::complete` has added its shares.
    pub(crate) stats: Stats,
    pub(crate) shares: ShareSums,
    /// All that a budget itself has allocated on the heap.
    pub(crate) turnover: u64,
    /// The allocator's `Reading::demand`.
    pub(crate) demand: Option<((usize, usize), usize)>,
}

pub(crate) enum Finding<'a> {
    Owner(&'a str, OwnerRow),
    /// More activity and turnover for the budget that was last shown at this depth.
    More(usize, Stats, u64),
    /// A share that is charged to the budgets that were last shown at these depths.
    Share(Range<usize>, ShareCredit<'a>),
}

/// What a budget has in the blocks of pools further up. No sum over budgets includes it.
#[derive(Clone, Copy, Default)]
pub(crate) struct ShareSums {
    borrowed: Stats,
    live_bytes: usize,
    /// The credit that the budget has booked for its shares, which caps `live_bytes`. Shares are read one after
    /// another, so their sum could otherwise seem to pass a limit.
    credit: usize,
    peaks: usize,
    bounds: PeakBounds,
}

impl ShareSums {
    pub(crate) fn add(&mut self, share: ShareCredit<'_>) {
        self.borrowed.add_activity(&share.books.borrowed.stats());
        self.live_bytes = self.live_bytes.saturating_add(share.live());
        self.peaks = self.peaks.saturating_add(share.usage.high.get());
    }

    /// Completes a budget's stats, which have its blocks and its heap.
    pub(crate) fn complete(&self, stats: &mut Stats) {
        stats.add_activity(&self.borrowed);
        stats.reserved_bytes =
            stats.reserved_bytes.saturating_add(self.live_bytes.min(self.credit));
        stats.peak_bytes = self.bounds.with(self.peaks).max(stats.reserved_bytes);
    }
}

/// The depths of the budgets that a share is charged to, if its own is at `depth`.
fn charged_depths(share: ShareCredit<'_>, depth: usize) -> Range<usize> {
    depth + 1 - share.chain().nodes().take(depth + 1).count()..depth + 1
}

impl OwnerRow {
    #[inline(always)]
    fn of_budget(node: &Node, depth: usize) -> Self {
        let (_held, jobs) = node.lock_and_read_jobs();
        node.record_counts();
        let (activity, values) = (node.activity() + jobs, node.borrowed.get());
        let stats = Stats {
            refused: node.refused.get(),
            overflows: node.overflows.get(),
            reserved_bytes: node.balance.blocks.get() + node.heap_bytes(),
            ..activity.stats()
        };
        let shares = ShareSums {
            borrowed: Stats { allocs: values, frees: values, ..Stats::default() },
            credit: node.balance.share_credit.get(),
            bounds: node.peak_bounds(),
            ..ShareSums::default()
        };
        Self {
            kind: OwnerKind::Budget,
            serial: node.serial(),
            user_data: node.user_data.get(),
            depth,
            limit: node.limit(),
            has_passed_limit: node.alarm.has_rung(),
            stats,
            shares,
            turnover: activity.heap_bytes,
            demand: None,
        }
    }

    fn of_allocator(Reading { kind, stats, demand }: Reading, depth: usize) -> Self {
        let (serial, user_data, limit, has_passed_limit, shares, turnover) = Default::default();
        Self {
            kind,
            serial,
            user_data,
            depth,
            limit,
            has_passed_limit,
            stats,
            shares,
            turnover,
            demand,
        }
    }
}

impl Node {
    /// Returns the budget's peak. The budgets below are walked only if shares have had a part in it.
    pub(crate) fn peak_bytes(&'static self) -> usize {
        let bounds = OwnerRow::of_budget(self, 0).shares.bounds;
        bounds.without_shares().unwrap_or_else(|| total(self).peak_bytes)
    }
}

/// The sum over a budget and all below it.
pub(super) fn total(top: &'static Node) -> Stats {
    let (mut total, mut shares, mut has_shares) = (Stats::default(), ShareSums::default(), false);
    walk(Some(top), |step, _| match step {
        Step::Budget { node, depth: 0 } => {
            OwnerRow { stats: total, shares, .. } = OwnerRow::of_budget(node, 0)
        }
        Step::Budget { node, depth } => total.add_activity(&OwnerRow::of_budget(node, depth).stats),
        Step::Allocator { allocator, depth } => {
            total.add_activity(&allocator.read().stats);
            if let Some(share) = allocator.credit()
                && charged_depths(share, depth).contains(&0)
            {
                shares.add(share);
                has_shares = true;
            }
        }
        Step::Missed { stats, .. } => total.add_activity(&stats),
    });
    if has_shares || shares.bounds.without_shares().is_none() {
        // The bounds are read again, since shares may have grown or ended during the walk.
        shares.bounds = OwnerRow::of_budget(top, 0).shares.bounds;
    }
    shares.complete(&mut total);
    total
}

/// The live and the reserved bytes of all pools and arenas whose blocks are from our own heap.
#[cfg(feature = "std")]
pub(crate) fn held_on_own_heap() -> Stats {
    let mut sum = Stats::default();
    walk(None, |step, _| {
        if let Step::Allocator { allocator, .. } = step
            && allocator.is_on_own_heap()
        {
            sum.add(&allocator.read().stats);
        }
    });
    sum
}

/// The credit that counts against a budget's limit, and that its shares have not spent.
pub(super) fn unspent_credit(top: &'static Node) -> usize {
    let mut unspent = 0;
    walk(Some(top), |step, _| {
        if let Step::Allocator { allocator, depth } = step
            && let Some(share) = allocator.credit()
            && charged_depths(share, depth).contains(&0)
        {
            unspent += share.unspent();
        }
    });
    unspent
}

/// Shows every owner from `top` down, or all of them, parents first and newest first.
/// `show` must not allocate, free or panic.
pub(crate) fn for_each_owner(top: Option<&'static Node>, mut show: impl FnMut(Finding<'_>)) {
    walk(top, |step, lock| match step {
        Step::Budget { node, depth } => {
            show(Finding::Owner(node.name_in_tree(lock), OwnerRow::of_budget(node, depth)));
        }
        Step::Allocator { allocator, depth } => {
            show(Finding::More(depth, allocator.read().stats, 0));
            if let Some(share) = allocator.credit() {
                show(Finding::Share(charged_depths(share, depth), share));
            }
            if let Some(name) = allocator.name() {
                show(Finding::Owner(
                    name,
                    OwnerRow::of_allocator(allocator.read_whole(lock), depth + 1),
                ));
            }
        }
        Step::Missed { depth, stats, heap_bytes } => show(Finding::More(depth, stats, heap_bytes)),
    });
}

/// Shows every budget from `top` down, or all of them, in the order and under the rules of `for_each_owner`.
pub(super) fn for_each_budget(top: Option<&'static Node>, mut show: impl FnMut(&'static Node)) {
    walk(top, |step, _| {
        if let Step::Budget { node, .. } = step {
            show(node);
        }
    });
}

/// Returns every budget, parents first. `list` keeps a reference to each, and to some twice, so that no budget ends in
/// this call.
pub(crate) fn list_budgets(list: &mut Vec<Budget>) -> &[Budget] {
    // Nothing may allocate during a walk, so one that fills the list is repeated with a longer one.
    loop {
        let (first, mut count) = (list.len(), 0);
        for_each_budget(None, |node| {
            count += 1;
            if list.len() < list.capacity() {
                list.extend(node.upgrade());
            }
        });
        if list.len() < list.capacity() {
            return &list[first..];
        }
        list.reserve(count + count / 8 + 8);
    }
}

/// Returns every budget, children first, which is the order in which their locks are taken.
fn all_nodes(lock: &TreeLock) -> impl Iterator<Item = &'static Node> {
    let tops = core::iter::successors(Some(first_top(lock)), |top| top.next_sibling(lock));
    tops.flat_map(|top| top.subtree_upwards(lock))
}

fn all_allocators(lock: &TreeLock) -> impl Iterator<Item = &dyn Allocator> {
    all_nodes(lock).flat_map(|node| node.allocators(lock))
}

/// Prints the pools and arenas that still have values.
#[cfg(feature = "std")]
pub(crate) extern "C" fn list_unfreed() {
    let (lock, mut unfreed) = (&TreeLock::hold(), crate::checks::unfreed::UnfreedValues::default());
    for node in all_nodes(lock) {
        for allocator in node.allocators(lock) {
            unfreed.add(node.name_in_tree(lock), allocator.name(), &allocator.read().stats);
        }
    }
    unfreed.finish();
}

/// Takes the locks of the tree, of its allocators and of every record, or releases them.
pub(crate) fn set_frozen(is_frozen: bool) {
    fn records(lock: &TreeLock) -> impl Iterator<Item = &'static Node> {
        all_nodes(lock).chain(vacant_records(lock)).chain([&NOBODYS_NODE])
    }
    if is_frozen {
        let lock = TreeLock::hold();
        all_allocators(&lock).for_each(|allocator| allocator.set_frozen(true));
        records(&lock).for_each(|node| node.lock.set_frozen(true));
        lock.freeze();
    } else if let Some(lock) = TreeLock::thaw() {
        records(&lock).for_each(|node| node.lock.set_frozen(false));
        all_allocators(&lock).for_each(|allocator| allocator.set_frozen(false));
    }
}
