//! Walks the tree: to add up its counts, to show it, and to freeze it for a `fork`.

use super::cursor::{Step, walk};
use super::hooks::TrackerHook;
use super::locks::TreeLock;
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
    /// For a budget, the activity leaves out its allocators and the budgets below it, and the reserved
    /// bytes leave out the heap.
    pub(crate) stats: Stats,
    /// What a budget and all below it have from pools further up. No sum over budgets includes it.
    pub(crate) borrowed: Stats,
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
}

impl Node {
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
    let (mut total, mut heap_bytes) = (Stats::default(), 0);
    walk(Some(top), |step, lock| match step {
        Step::Budget { node, .. } => {
            let (stats, heap) = node.own_stats(lock);
            total.add_activity(&stats);
            heap_bytes += heap.stats().live_bytes;
        }
        Step::Allocator { allocator, .. } => total.add_activity(&allocator.read().stats),
        Step::Missed { stats, .. } => total.add_activity(&stats),
    });
    total.add_activity(&top.balance.borrowed.stats());
    (total.reserved_bytes, total.peak_bytes) = (top.block_bytes(), top.peak_bytes());
    total.add_heap(heap_bytes);
    // A reading is kept as the peak, so that the peak never falls.
    top.meter().inspect(|meter| meter.raise_peak(total.peak_bytes));
    total
}

/// Shows every owner from `top` down, or all of them, parents first and newest first.
/// `visit` must not allocate, free or panic.
pub(crate) fn visit_all(top: Option<&NodeRef>, mut visit: impl FnMut(Visit<'_>)) {
    Hooks::publish_all();
    walk(top.map(|top| &**top), |step, lock| match step {
        Step::Budget { node, depth } => {
            let (stats, heap) = node.own_stats(lock);
            let (reserved_bytes, peak_bytes) = (node.block_bytes(), node.peak_bytes());
            let budget = Owner {
                kind: OwnerKind::Budget,
                serial: node.serial,
                depth,
                limit: node.limit(),
                has_passed_limit: node.has_passed_limit(),
                stats: Stats { reserved_bytes, peak_bytes, ..stats },
                borrowed: node.balance.borrowed.stats(),
                heap_bytes: heap.stats().live_bytes,
                turnover: heap.heap_bytes,
                demand: None,
            };
            visit(Visit::Owner(node.name(), budget));
        }
        Step::Allocator { allocator, depth } => {
            let reading = allocator.read();
            visit(Visit::More(depth, reading.stats, 0));
            if let Some(name) = allocator.name() {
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
        let borrowed = Stats::default();
        Self {
            kind,
            serial,
            depth,
            limit,
            has_passed_limit,
            stats,
            borrowed,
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
