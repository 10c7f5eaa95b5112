//! The nodes of the budget tree: how they are linked, and how they live and die. Nothing here
//! recurses, so a tree may be of any depth.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::cell::Cell;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::balance::Balance;
use super::hooks::{RecorderHook, TrackerHook};
use super::locks::TreeLock;
use super::name::Name;
use crate::checks::FailureCountdown;
use crate::raw::{Linked, Links, List};
use crate::stats::{OwnerKind, Stats};
use crate::sys::sync::{Latch, OnceNumber, References};
use crate::sys::{Hooks, invariant};

pub(crate) const BUILT_IN_NAME: &str = "default";
/// The built-in budget's number in the counters of `Tracked`.
pub(crate) const BUILT_IN_OWNER: u32 = 0;

/// The budgets with no parent, other than the built-in one.
static TOPS: TreeCell<List<Node>> = TreeCell::new(List::new());
/// Its first reference is never dropped.
static BUILT_IN: Node = Node::new(Name::short(BUILT_IN_NAME), 0, None);
/// Inherits the counts of the budgets at the top, and is listed nowhere.
pub(super) static ENDED: Node = Node::new(Name::short(""), 0, None);

/// A value that only the holder of the [`TreeLock`] can reach.
#[derive(Default)]
pub(crate) struct TreeCell<T>(T);

// SAFETY: there is one `TreeLock` at a time, and a reference to the value lives no longer than one
// to that lock, which cannot be shared between threads.
unsafe impl<T: Send> Sync for TreeCell<T> {}

impl<T> TreeCell<T> {
    const fn new(value: T) -> Self {
        Self(value)
    }

    pub(crate) fn get<'a>(&'a self, _lock: &'a TreeLock) -> &'a T {
        &self.0
    }
}

/// A pool, arena or charge, as its budget sees it.
///
/// These are called from any thread while the allocator works. They run under the tree's lock, so
/// they must not allocate or panic.
pub(crate) trait Allocator: Sync {
    fn name(&self) -> Option<&str> {
        None
    }

    fn read(&self) -> Reading;

    /// Keeps other threads out of it, for a `fork`, or lets them in again.
    fn set_frozen(&self, _is_frozen: bool) {}
}

/// What an allocator holds at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) kind: OwnerKind,
    pub(crate) stats: Stats,
    /// If all that it holds is alike: that size and alignment, and the most that it has held.
    pub(crate) demand: Option<((usize, usize), usize)>,
}

/// An allocator's place in its budget's list.
pub(super) struct Registration {
    pub(super) links: Links<Registration>,
    /// Finds the allocator from the pointer that was listed.
    pub(super) allocator: unsafe fn(NonNull<Registration>) -> NonNull<dyn Allocator>,
}

/// There may be one for each of 100,000 actors, so it is small. What a charge touches comes first.
#[repr(C)]
pub(crate) struct Node {
    /// Guards the balance.
    pub(super) latch: Latch,
    /// Its number in the counters of `Tracked`, once it has had a scope.
    pub(crate) owner: OnceNumber,
    parent: Option<NodeRef>,
    pub(super) balance: Balance,
    references: References,
    /// Tells it from the 4 billion budgets before it. The built-in one has 0.
    pub(super) serial: u32,
    name: Name,
    pub(super) failure: FailureCountdown,
    siblings: Links<Node>,
    children: TreeCell<List<Node>>,
    pub(super) registrations: TreeCell<List<Registration>>,
    /// The values and overflows of children and allocators that have ended. All were freed.
    inherited: TreeCell<Cell<[u64; 2]>>,
}

impl Linked for Node {
    fn links(&self) -> &Links<Self> {
        &self.siblings
    }
}

impl Linked for Registration {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl Node {
    const fn new(name: Name, serial: u32, parent: Option<NodeRef>) -> Self {
        Self {
            name,
            serial,
            parent,
            references: References::one(),
            owner: OnceNumber::new(if serial == 0 { Some(BUILT_IN_OWNER) } else { None }),
            failure: FailureCountdown::new(),
            latch: Latch::new(),
            balance: Balance::new(),
            siblings: Links::new(),
            children: TreeCell::new(List::new()),
            registrations: TreeCell::new(List::new()),
            inherited: TreeCell::new(Cell::new([0; 2])),
        }
    }

    #[inline(always)]
    pub(super) fn parent_or<'a>(&'a self, other: &'a Self) -> &'a Self {
        self.parent.as_deref().unwrap_or(other)
    }

    pub(super) fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Adds the counts of something below it that has ended.
    pub(crate) fn inherit(&self, ended: &Stats, lock: &TreeLock) {
        invariant!(ended.allocs == ended.frees, "what has ended has freed all its values");
        self.inherited
            .get(lock)
            .update(|[values, overflows]| [values + ended.frees, overflows + ended.overflows]);
        if ended.refused > 0 {
            let _held = self.latch.hold();
            self.balance.refused.advance_to(self.balance.refused.get() + ended.refused);
        }
    }

    pub(super) fn inherited(&self, lock: &TreeLock) -> Stats {
        let ([values, overflows], refused) =
            (self.inherited.get(lock).get(), self.balance.refused.get());
        Stats { allocs: values, frees: values, refused, overflows, ..Stats::default() }
    }

    /// The list that this node is in.
    fn family<'a>(&'a self, lock: &'a TreeLock) -> &'a List<Node> {
        self.parent.as_ref().map_or(&TOPS, |parent| &parent.children).get(lock)
    }

    /// Newest first.
    pub(super) fn allocators<'a>(
        &'a self,
        lock: &'a TreeLock,
    ) -> impl Iterator<Item = &'a dyn Allocator> {
        // SAFETY: each was listed with its own function, and cannot leave while the lock is held.
        let allocator = |at: NonNull<Registration>| unsafe { (at.as_ref().allocator)(at).as_ref() };
        self.registrations.get(lock).iter().map(allocator)
    }

    /// This node and all below it, parents first, each with its depth.
    pub(super) fn subtree<'a>(
        &'a self,
        lock: &'a TreeLock,
    ) -> impl Iterator<Item = (&'a Node, usize)> {
        // SAFETY: a node below another is in its family's list, and stays while the lock is held.
        core::iter::successors(Some((self, 0)), move |&(mut node, mut depth)| unsafe {
            if let Some(child) = node.children.get(lock).first() {
                return Some((child.as_ref(), depth + 1));
            }
            while depth > 0 {
                if let Some(sibling) = node.family(lock).after(node) {
                    return Some((sibling.as_ref(), depth));
                }
                (node, depth) = (node.parent.as_deref()?, depth - 1);
            }
            None
        })
    }

    /// This node and all below it, children first.
    pub(super) fn subtree_upwards<'a>(
        &'a self,
        lock: &'a TreeLock,
    ) -> impl Iterator<Item = &'a Node> {
        let deepest_first = move |mut node: &'a Node| {
            while let Some(child) = node.children.get(lock).first() {
                // SAFETY: a listed node stays while the lock is held.
                node = unsafe { child.as_ref() };
            }
            node
        };
        core::iter::successors(Some(deepest_first(self)), move |&node| {
            let parent = node.parent.as_deref().filter(|_| !core::ptr::eq(node, self))?;
            // SAFETY: a child is in its parent's list, and a listed node stays while the lock is held.
            let sibling =
                unsafe { parent.children.get(lock).after(node).map(|next| next.as_ref()) };
            Some(sibling.map_or(parent, deepest_first))
        })
    }
}

/// The budgets with no parent, newest first, and then the built-in one.
pub(super) fn tops(lock: &TreeLock) -> impl Iterator<Item = &Node> {
    // SAFETY: a listed node is not freed while the lock is held.
    TOPS.get(lock).iter().map(|top| unsafe { top.as_ref() }).chain([&BUILT_IN])
}

/// A counted reference. Unlike `Arc`, it unlinks the node from the tree before tearing it down.
#[derive(PartialEq)]
pub(crate) struct NodeRef(NonNull<Node>);

// SAFETY: `Node` is `Sync`, owns nothing tied to a thread, and its count is atomic.
unsafe impl Send for NodeRef {}
// SAFETY: as above.
unsafe impl Sync for NodeRef {}
impl UnwindSafe for NodeRef {}
impl RefUnwindSafe for NodeRef {}

impl NodeRef {
    pub(super) fn new(name: &str, parent: Option<NodeRef>) -> Self {
        static NEXT_SERIAL: AtomicU32 = AtomicU32::new(1);
        Hooks::start_once();
        let serial = NEXT_SERIAL.fetch_add(1, Relaxed).max(1);
        let node = Hooks::uncharged(|| Box::new(Node::new(Name::new(name), serial, parent)));
        let this = Self(NonNull::from(Box::leak(node)));
        // SAFETY: the node is new, and `drop` removes it before freeing it.
        unsafe { this.family(&TreeLock::hold()).push(this.0) };
        this
    }

    pub(super) fn built_in() -> Self {
        NodeRef::clone(&ManuallyDrop::new(Self(NonNull::from(&BUILT_IN))))
    }

    #[cfg(feature = "std")]
    pub(crate) fn is_only_reference(&self) -> bool {
        self.references.is_one()
    }

    /// This node, its parent, and so on to the top.
    #[inline(always)]
    pub(crate) fn ancestry(&self) -> impl Iterator<Item = &NodeRef> {
        core::iter::successors(Some(self), |node| node.parent.as_ref())
    }
}

impl Deref for NodeRef {
    type Target = Node;

    #[inline]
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
            // SAFETY: `new` put it there, since the built-in node never gets here. Iterators borrow
            // the lock, and this one is new.
            unsafe { node.family(&lock).remove(node) };
            let last = Stats { peak_bytes: node.balance.peak.get(), ..node.inherited(&lock) };
            node.parent.as_deref().unwrap_or(&ENDED).inherit(&last, &lock);
            drop(lock);
            if node.parent.is_none() {
                Hooks::note_ended_top(node.name(), &last);
            }
            // SAFETY: it came from a `Box`, and neither a reference nor the tree leads to it now.
            let node = unsafe { Box::from_raw(pointer.as_ptr()) };
            next = node.parent.map(|parent| ManuallyDrop::new(parent).0);
        }
    }
}
