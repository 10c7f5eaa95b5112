//! Walks the tree: to add up its counts, to show it, and to freeze it for a `fork`.

use super::hooks::{HeapCounts, TrackerHook};
use super::locks::TreeLock;
use super::node::{Allocator, Node, NodeRef, Reading, tops};
use crate::stats::{OwnerKind, Stats};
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
    /// For a budget, the activity includes its allocators but not the budgets below it, and the
    /// reserved bytes leave out the heap.
    pub(crate) stats: Stats,
    /// What a budget and all below it have from pools further up. No sum over budgets includes it.
    pub(crate) borrowed: Stats,
    /// A budget's own heap bytes: those live, and all that it has allocated.
    pub(crate) heap_bytes: usize,
    pub(crate) turnover: usize,
    /// As in a `Reading`.
    pub(crate) demand: Option<((usize, usize), usize)>,
}

impl Node {
    /// The activity of this node without its children, with the blocks and peak of its whole
    /// subtree. The heap's share of that activity is also given apart.
    fn own_stats(&self, lock: &TreeLock) -> (Stats, HeapCounts) {
        let heap =
            self.owner.get().map(|owner| Hooks::heap_counts(owner, lock)).unwrap_or_default();
        let HeapCounts { allocs, frees, live_bytes, .. } = heap;
        let mut stats = self.inherited(lock);
        stats.add_activity(&Stats { allocs, frees, live_bytes, ..Stats::default() });
        self.allocators(lock).for_each(|allocator| stats.add_activity(&allocator.read().stats));
        (stats.reserved_bytes, stats.peak_bytes) = (self.block_bytes(), self.peak_bytes());
        (stats, heap)
    }
}

fn all_nodes(lock: &TreeLock) -> impl Iterator<Item = &Node> {
    tops(lock).flat_map(|top| top.subtree(lock)).map(|(node, _)| node)
}

fn all_allocators(lock: &TreeLock) -> impl Iterator<Item = &dyn Allocator> {
    all_nodes(lock).flat_map(|node| node.allocators(lock))
}

/// The sum over a budget and all below it.
pub(super) fn total(node: &Node) -> Stats {
    let lock = &TreeLock::hold();
    let (mut stats, own_heap) = node.own_stats(lock);
    let mut heap_bytes = own_heap.live_bytes;
    for (below, heap) in node.subtree(lock).skip(1).map(|(below, _)| below.own_stats(lock)) {
        stats.add_activity(&below);
        heap_bytes += heap.live_bytes;
    }
    stats.add_activity(&node.balance.borrowed.stats());
    stats.add_heap(heap_bytes);
    node.owner.get().inspect(|&owner| Hooks::raise_peak(owner, stats.peak_bytes));
    stats
}

/// The counts and live bytes of every budget that there is or has been.
#[cfg(feature = "std")]
pub(crate) fn grand_total() -> Stats {
    let lock = &TreeLock::hold();
    let mut total = super::node::ENDED.inherited(lock);
    all_nodes(lock).for_each(|node| total.add_activity(&node.own_stats(lock).0));
    total
}

/// Shows every owner from `top` down, or all of them, parents first and newest first.
/// `visit` must not allocate, free or panic.
pub(crate) fn visit_all(top: Option<&NodeRef>, mut visit: impl FnMut(&str, Owner)) {
    let lock = &TreeLock::hold();
    let tops = top.map(|top| &**top).into_iter().chain(tops(lock).take_while(|_| top.is_none()));
    for (node, depth) in tops.flat_map(|top| top.subtree(lock)) {
        let (stats, heap) = node.own_stats(lock);
        let budget = Owner {
            kind: OwnerKind::Budget,
            serial: node.serial,
            depth,
            limit: node.limit(),
            has_passed_limit: node.has_passed_limit(),
            stats,
            borrowed: node.balance.borrowed.stats(),
            heap_bytes: heap.live_bytes,
            turnover: heap.turnover,
            demand: None,
        };
        visit(node.name(), budget);
        for allocator in node.allocators(lock) {
            if let Some(name) = allocator.name() {
                visit(name, Owner::of_allocator(allocator.read(), depth + 1));
            }
        }
    }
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
            tops(&lock)
                .flat_map(|top| top.subtree_upwards(&lock))
                .for_each(|node| node.latch.lock());
            lock.keep_locked();
        } else if let Some(lock) = TreeLock::resume() {
            all_nodes(&lock).for_each(|node| node.latch.unlock());
            all_allocators(&lock).for_each(|allocator| allocator.set_frozen(false));
        }
    }
}
