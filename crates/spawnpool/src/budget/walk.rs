//! Walks the tree: to add up its counts, to show it, and to freeze it for a `fork`.

use core::ops::Range;

use super::credit::Credit;
use super::cursor::{Step, walk};
use super::hooks::TrackerHook;
use super::locks::TreeLock;
use super::meter::Meter;
use super::node::{Allocator, Node, NodeRef, Reading, tops};
use crate::stats::{Activity, OwnerKind, Stats};
use crate::sys::Hooks;
use crate::sys::fork::TreeForkHook;

/// A budget or a named allocator, as `visit_all` shows it.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub(crate) kind: OwnerKind,
    /// For a budget, a number of its own.
    pub(crate) serial: u32,
    pub(crate) depth: usize,
    pub(crate) limit: Option<usize>,
    pub(crate) has_passed_limit: bool,
    /// For a budget, the activity leaves out its allocators and the budgets below it, the reserved bytes
    /// are its blocks alone, and the peak is left to `shares`.
    pub(crate) stats: Stats,
    pub(crate) shares: ShareSums,
    /// A budget's own heap bytes: those live, and all that it has allocated.
    pub(crate) heap_bytes: usize,
    pub(crate) turnover: u64,
    /// As in a `Reading`.
    pub(crate) demand: Option<((usize, usize), usize)>,
}

pub(crate) enum Visit<'a> {
    Owner(&'a str, Owner),
    /// More activity and turnover for the budget that was last shown at this depth.
    More(usize, Stats, u64),
    /// A share that is charged to the budgets that were last shown at these depths.
    Share(Range<usize>, Credit<'a>),
}

/// Two bounds on a budget's peak. One has the shares' unspent credit in it, and the other takes the peaks
/// of the shares, the blocks and the heap as if all had come at once. So the lower is exact for one share,
/// and for shares that only grew.
#[derive(Clone, Copy, Default)]
pub(super) struct PeakBound {
    booked: usize,
    settled: usize,
}

impl PeakBound {
    pub(super) fn with(self, peaks_of_shares: usize) -> usize {
        self.booked.min(self.settled.saturating_add(peaks_of_shares))
    }
}

/// What a budget has in the blocks of pools further up. No sum over budgets includes it.
#[derive(Clone, Copy, Default)]
pub(crate) struct ShareSums {
    borrowed: Stats,
    live_bytes: usize,
    /// Shares are read one after another, so their sum could pass this, and with it a limit.
    credit: usize,
    peaks: usize,
    bound: PeakBound,
}

impl ShareSums {
    fn of(node: &Node) -> Self {
        let (credit, bound) = (node.balance.credit.get(), node.peak_bound());
        Self { borrowed: node.borrowed_by_ended(), live_bytes: 0, credit, peaks: 0, bound }
    }

    pub(crate) fn add(&mut self, share: Credit<'_>) {
        self.borrowed.add_activity(&share.books.borrowed.stats());
        self.live_bytes = self.live_bytes.saturating_add(share.live());
        self.peaks = self.peaks.saturating_add(share.usage.high.get());
    }

    /// Completes a budget's stats, which have its blocks and its heap.
    pub(crate) fn complete(&self, stats: &mut Stats) {
        stats.add_activity(&self.borrowed);
        stats.reserved_bytes =
            stats.reserved_bytes.saturating_add(self.live_bytes.min(self.credit));
        stats.peak_bytes = self.bound.with(self.peaks).max(stats.reserved_bytes);
    }
}

/// The depths of the budgets that a share is charged to, if its own is at `depth`.
fn charged_depths(share: Credit<'_>, depth: usize) -> Range<usize> {
    depth + 1 - share.span().nodes().take(depth + 1).count()..depth + 1
}

impl Node {
    /// Whether unspent credit may be part of its booked peak.
    fn has_credit_in_peak(&self) -> bool {
        self.balance.settled_peak.get() != self.balance.peak.get()
    }

    pub(super) fn peak_bound(&self) -> PeakBound {
        let (booked, heap) = (self.booked_peak(), self.meter().map_or(0, Meter::heap_peak));
        let settled = self.balance.settled_peak.get().saturating_add(heap);
        PeakBound { booked, settled: if self.has_credit_in_peak() { settled } else { booked } }
    }

    /// It walks all below it only if shares have had a part in that.
    #[cfg(feature = "std")]
    pub(crate) fn peak_bytes(&self) -> usize {
        if self.has_credit_in_peak() { total(self).peak_bytes } else { self.booked_peak() }
    }

    /// What has ended in it, and its heap's activity, which is also given apart.
    fn own_stats(&self, lock: &TreeLock) -> (Stats, Activity) {
        let heap = self.owner.get().map(Hooks::activity).unwrap_or_default();
        let mut stats = self.inherited(lock);
        stats.add_activity(&heap.stats());
        (stats, heap)
    }
}

/// The sum over a budget and all below it.
pub(super) fn total(top: &Node) -> Stats {
    top.owner.get().inspect(|_| Hooks::publish_all());
    let (mut total, mut shares) = (Stats::default(), ShareSums::default());
    let mut heap_bytes = 0;
    walk(Some(top), |step, lock| match step {
        Step::Budget { node, depth } => {
            if depth == 0 {
                shares = ShareSums::of(node);
            }
            let (stats, heap) = node.own_stats(lock);
            total.add_activity(&stats);
            heap_bytes += heap.stats().live_bytes;
        }
        Step::Allocator { allocator, depth } => {
            total.add_activity(&allocator.read().stats);
            if let Some(share) = allocator.credit()
                && charged_depths(share, depth).contains(&0)
            {
                shares.add(share);
            }
        }
        Step::Missed { stats, .. } => total.add_activity(&stats),
    });
    // Read again, for the shares that have ended during the walk.
    shares.bound = top.peak_bound();
    total.reserved_bytes = top.balance.blocks.get().saturating_add(heap_bytes);
    shares.complete(&mut total);
    // A reading is kept as the peak, so that the peak never falls.
    top.meter().inspect(|meter| meter.raise_peak(total.peak_bytes));
    total
}

/// The credit that counts against a budget's limit, and that its shares have not spent.
pub(super) fn unspent_credit(top: &Node) -> usize {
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
/// `visit` must not allocate, free or panic.
pub(crate) fn visit_all(top: Option<&NodeRef>, mut visit: impl FnMut(Visit<'_>)) {
    Hooks::publish_all();
    walk(top.map(|top| &**top), |step, lock| match step {
        Step::Budget { node, depth } => {
            let (stats, heap) = node.own_stats(lock);
            let budget = Owner {
                kind: OwnerKind::Budget,
                serial: node.serial,
                depth,
                limit: node.limit(),
                has_passed_limit: node.has_passed_limit(),
                stats: Stats { reserved_bytes: node.balance.blocks.get(), ..stats },
                shares: ShareSums::of(node),
                heap_bytes: heap.stats().live_bytes,
                turnover: heap.heap_bytes,
                demand: None,
            };
            visit(Visit::Owner(node.name(), budget));
        }
        Step::Allocator { allocator, depth } => {
            visit(Visit::More(depth, allocator.read().stats, 0));
            if let Some(share) = allocator.credit() {
                visit(Visit::Share(charged_depths(share, depth), share));
            }
            if let Some(name) = allocator.name() {
                let reading = allocator.read_whole(lock);
                visit(Visit::Owner(name, Owner::of_allocator(reading, depth + 1)));
            }
        }
        Step::Missed { depth, stats, heap_bytes } => visit(Visit::More(depth, stats, heap_bytes)),
    });
}

/// Shows `visit` each budget from `top` down, or all of them. The rule of `visit_all` holds.
pub(crate) fn visit_budgets(top: Option<&NodeRef>, mut visit: impl FnMut(&Node, &TreeLock)) {
    walk(top.map(|top| &**top), |step, lock| {
        if let Step::Budget { node, .. } = step {
            visit(node, lock);
        }
    });
}

impl Owner {
    fn of_allocator(Reading { kind, stats, demand }: Reading, depth: usize) -> Self {
        let (serial, limit, has_passed_limit, heap_bytes, turnover) = (0, None, false, 0, 0);
        let shares = ShareSums::default();
        Self {
            kind,
            serial,
            depth,
            limit,
            has_passed_limit,
            stats,
            shares,
            heap_bytes,
            turnover,
            demand,
        }
    }
}

/// Children first, which is the order in which latches are taken.
fn all_nodes(lock: &TreeLock) -> impl Iterator<Item = &Node> {
    tops(lock).flat_map(|top| top.subtree_upwards(lock))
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
            unfreed.add(node.name(), allocator.name(), &allocator.read().stats);
        }
    }
    unfreed.finish();
}

impl TreeForkHook for Hooks {
    fn set_frozen(is_frozen: bool) {
        if is_frozen {
            let lock = TreeLock::hold();
            all_allocators(&lock).for_each(|allocator| allocator.set_frozen(true));
            all_nodes(&lock).for_each(|node| node.latch.lock());
            lock.keep_locked();
        } else if let Some(lock) = TreeLock::resume() {
            all_nodes(&lock).for_each(|node| node.latch.unlock());
            all_allocators(&lock).for_each(|allocator| allocator.set_frozen(false));
        }
    }
}
