//! The nodes of the budget tree: how they live, die and are walked. Nothing here recurses, so a
//! tree may be of any depth.

use alloc::boxed::Box;
use core::cell::Cell;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering};

use super::account::Account;
use super::ledger::Balance;
use super::list::{Linked, Links, List};
use super::locks::TreeLock;
use super::name::Name;
use super::{Budget, uncharged};
use crate::stats::{OwnerKind, Stats};
#[cfg(feature = "std")]
use crate::sync::OnceNumber;
use crate::sync::References;

/// The budgets with no parent, other than the built-in one.
static TOP: List<Node> = List::new();
pub(crate) const BUILT_IN_NAME: &str = "default";
/// Its first reference is never dropped.
static BUILT_IN: Node = Node::new(Name::short(BUILT_IN_NAME), 0, None);
/// Inherits from the budgets at the top, and is listed nowhere.
static ENDED: Node = Node::new(Name::short(""), 0, None);

pub(super) struct Node {
    name: Name,
    /// Tells it from every earlier budget. The built-in one has 0.
    serial: usize,
    parent: Option<NodeRef>,
    references: References,
    /// Its number in the books of `Tracked`.
    #[cfg(feature = "std")]
    pub(super) owner: OnceNumber,
    /// Allocations until one fails, or 0.
    #[cfg(feature = "checks")]
    pub(super) fails_in: AtomicUsize,
    pub(super) balance: Balance,
    siblings: Links<Node>,
    children: List<Node>,
    pub(super) accounts: List<Account>,
    /// Allocs, frees, refusals and overflows of children and accounts that are gone.
    inherited: Cell<[u64; 4]>,
}

// SAFETY: `inherited` is touched only under the `TreeLock`; every other field is `Sync`.
unsafe impl Sync for Node {}

impl Linked for Node {
    fn links(&self) -> &Links<Self> {
        &self.siblings
    }
}

impl Node {
    const fn new(name: Name, serial: usize, parent: Option<NodeRef>) -> Self {
        Self {
            #[cfg(feature = "std")]
            owner: OnceNumber::new(if serial == 0 { Some(super::BUILT_IN) } else { None }),
            name,
            serial,
            parent,
            references: References::one(),
            #[cfg(feature = "checks")]
            fails_in: AtomicUsize::new(0),
            balance: Balance::new(),
            siblings: Links::new(),
            children: List::new(),
            accounts: List::new(),
            inherited: Cell::new([0; 4]),
        }
    }

    pub(super) fn name(&self) -> &str {
        self.name.as_str()
    }

    pub(super) fn inherit(&self, gone: &Stats, lock: &TreeLock) {
        let mut sum = self.inheritance(lock);
        sum.add_activity(gone);
        self.inherited.set([sum.allocs, sum.frees, sum.refused, sum.overflows]);
    }

    fn inheritance(&self, _lock: &TreeLock) -> Stats {
        let [allocs, frees, refused, overflows] = self.inherited.get();
        Stats { allocs, frees, refused, overflows, ..Stats::default() }
    }

    fn family(&self) -> &List<Node> {
        self.parent.as_ref().map_or(&TOP, |parent| &parent.children)
    }

    /// The blocks and peak of the whole subtree, and the activity of this node without its children.
    /// Its own heap bytes are given apart.
    fn own_stats(&self, lock: &TreeLock) -> (Stats, usize) {
        let (mut stats, heap) = (self.inheritance(lock), self.heap_stats(lock));
        stats.add_activity(&heap);
        for account in self.accounts.iter(lock) {
            // SAFETY: it is in the list, and the lock is held.
            stats.add_activity(&unsafe { Account::read(account) }.stats);
        }
        stats.reserved_bytes = self.balance.reserved.get();
        stats.peak_bytes = self.balance.peak.get().max(heap.peak_bytes);
        (stats, heap.reserved_bytes)
    }

    /// This node and all below it, parents first, each with its depth.
    fn subtree<'a>(&'a self, lock: &'a TreeLock) -> impl Iterator<Item = (&'a Node, usize)> {
        core::iter::successors(Some((self, 0)), move |&(mut node, mut depth)| {
            if let Some(child) = node.children.first(lock) {
                // SAFETY: a linked node is not freed while the lock is held.
                return Some((unsafe { child.as_ref() }, depth + 1));
            }
            while depth > 0 {
                if let Some(sibling) = node.siblings.next(lock) {
                    // SAFETY: as above.
                    return Some((unsafe { sibling.as_ref() }, depth));
                }
                (node, depth) = (node.parent.as_deref()?, depth - 1);
            }
            None
        })
    }
}

/// A counted reference. Unlike `Arc`, it leaves the tree before the node is torn down.
pub(super) struct NodeRef(NonNull<Node>);

// SAFETY: `Node` is `Sync`, owns nothing tied to a thread, and its count is atomic.
unsafe impl Send for NodeRef {}
// SAFETY: as above.
unsafe impl Sync for NodeRef {}
impl UnwindSafe for NodeRef {}
impl RefUnwindSafe for NodeRef {}

impl NodeRef {
    pub(super) fn new(name: &str, parent: Option<NodeRef>) -> Self {
        static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(1);
        super::start_recorder_once();
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed).max(1);
        let node = uncharged(|| Box::new(Node::new(Name::new(name), serial, parent)));
        let this = Self(NonNull::from(Box::leak(node)));
        // SAFETY: the node is new, and `drop` removes it before freeing it.
        unsafe { this.family().push(this.0, &TreeLock::hold()) };
        this
    }

    pub(super) fn built_in() -> Self {
        NodeRef::clone(&ManuallyDrop::new(Self(NonNull::from(&BUILT_IN))))
    }

    #[cfg(feature = "std")]
    pub(super) fn is_only_reference(&self) -> bool {
        self.references.is_one()
    }

    /// The names that lead to it, joined by `/`.
    #[cfg(feature = "std")]
    pub(super) fn path(&self) -> alloc::string::String {
        let mut names: alloc::vec::Vec<_> = self.ancestry().map(|node| node.name()).collect();
        names.reverse();
        names.join("/")
    }

    /// This node, its parent, and so on to the top.
    pub(super) fn ancestry(&self) -> impl Iterator<Item = &NodeRef> {
        core::iter::successors(Some(self), |node| node.parent.as_ref())
    }
}

impl Deref for NodeRef {
    type Target = Node;

    fn deref(&self) -> &Node {
        // SAFETY: this reference keeps the node alive.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for NodeRef {
    fn clone(&self) -> Self {
        self.references.add();
        Self(self.0)
    }
}

impl Drop for NodeRef {
    fn drop(&mut self) {
        let mut next = Some(self.0);
        while let Some(pointer) = next {
            // SAFETY: we own one reference to it: our own, or that of the child just freed.
            let node = unsafe { pointer.as_ref() };
            if !node.references.remove() {
                return;
            }

            let lock = TreeLock::hold();
            // SAFETY: `new` put it there. The built-in node never gets here.
            unsafe { node.family().remove(node, &lock) };
            let last = Stats { peak_bytes: node.balance.peak.get(), ..node.inheritance(&lock) };
            node.parent.as_deref().unwrap_or(&ENDED).inherit(&last, &lock);
            drop(lock);
            #[cfg(feature = "std")]
            if node.parent.is_none() {
                super::demand::note_ended_top(node.name(), &last);
            }
            // SAFETY: it came from a `Box`, and neither a reference nor the tree leads to it now.
            let node = unsafe { Box::from_raw(pointer.as_ptr()) };
            next = node.parent.map(|parent| ManuallyDrop::new(parent).0);
        }
    }
}

pub(super) fn total(node: &Node) -> Stats {
    let lock = TreeLock::hold();
    let (mut stats, mut heap_bytes) = node.own_stats(&lock);
    for (below, own_heap_bytes) in
        node.subtree(&lock).skip(1).map(|(below, _)| below.own_stats(&lock))
    {
        stats.add_activity(&below);
        heap_bytes += own_heap_bytes;
    }
    stats.add_heap(heap_bytes);
    node.note_peak(stats.peak_bytes);
    stats
}

fn tops(lock: &TreeLock) -> impl Iterator<Item = &Node> {
    // SAFETY: a linked node is not freed while the lock is held.
    TOP.iter(lock).map(|top| unsafe { top.as_ref() }).chain([&BUILT_IN])
}

pub(super) fn accounts(lock: &TreeLock) -> impl Iterator<Item = NonNull<Account>> {
    tops(lock).flat_map(|top| top.subtree(lock)).flat_map(|(node, _)| node.accounts.iter(lock))
}

/// The counts and live bytes of every budget that there is or has been.
#[cfg(feature = "std")]
pub(crate) fn grand_total() -> Stats {
    let lock = &TreeLock::hold();
    let mut total = ENDED.inheritance(lock);
    for (node, _) in tops(lock).flat_map(|top| top.subtree(lock)) {
        total.add_activity(&node.own_stats(lock).0);
    }
    total
}

/// A budget or a named allocator, as `visit_all` shows it.
#[derive(Clone, Copy)]
pub(crate) struct Owner {
    pub(crate) kind: OwnerKind,
    /// For a budget, a number of its own.
    pub(crate) serial: usize,
    pub(crate) depth: usize,
    pub(crate) limit: Option<usize>,
    pub(crate) has_passed_limit: bool,
    /// For a budget, the activity includes its allocators but not the budgets below it, and the
    /// reserved bytes leave out the heap.
    pub(crate) stats: Stats,
    /// A budget's own heap bytes: those live, and all that it has allocated.
    pub(crate) heap_bytes: usize,
    pub(crate) turnover: usize,
    /// For an object pool or arena, its unit's size and alignment, and the most that it has held.
    pub(crate) demand: Option<((usize, usize), usize)>,
}

/// Shows every owner from `top` down, or all of them, parents first and newest first.
/// `visit` must not allocate, free or panic.
pub(crate) fn visit_all(top: Option<&Budget>, mut visit: impl FnMut(&str, Owner)) {
    let lock = &TreeLock::hold();
    let tops = top.map(|top| &*top.0).into_iter().chain(tops(lock).take_while(|_| top.is_none()));
    for (node, depth) in tops.flat_map(|top| top.subtree(lock)) {
        let (limit, (stats, heap_bytes), turnover) =
            (node.balance.limit(), node.own_stats(lock), node.heap_turnover(lock));
        visit(
            node.name(),
            Owner {
                kind: OwnerKind::Budget,
                serial: node.serial,
                depth,
                limit,
                has_passed_limit: node.has_passed_limit(),
                stats,
                heap_bytes,
                turnover,
                demand: None,
            },
        );
        for account in node.accounts.iter(lock) {
            // SAFETY: it is in the list, and the lock is held.
            if let Some(name) = unsafe { account.as_ref() }.name() {
                // SAFETY: as above.
                visit(name, Owner { depth: depth + 1, ..unsafe { Account::read(account) } });
            }
        }
    }
}

/// Shows every pool and arena, with its budget's name and its own. `visit` must not allocate.
#[cfg(feature = "checks")]
pub(super) fn visit_accounts(mut visit: impl FnMut(&str, Option<&str>, Owner)) {
    let lock = &TreeLock::hold();
    for listed in accounts(lock) {
        // SAFETY: it is in a list, and the lock is held.
        let (account, owner) = unsafe { (listed.as_ref(), Account::read(listed)) };
        visit(account.budget.name(), account.name(), owner);
    }
}
