//! The nodes of the budget tree: how they are linked, and how they live and die. Nothing here
//! recurses, so a tree may be of any depth.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::cell::Cell;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::ptr::NonNull;

use super::alarm::Alarm;
use super::balance::Balance;
use super::credit::Credit;
use super::cursor::{self, Leaving};
use super::hooks::{Ended, FrameHook, RecorderHook, TrackerHook};
use super::locks::TreeLock;
use super::name::Name;
use super::watched::Watched;
use crate::checks::FailureCountdown;
use crate::raw::{Linked, Links, List};
use crate::stats::{OwnerKind, Stats};
use crate::sys::sync::{Gauge, Latch, OnceNumber, References, Remaining};
use crate::sys::{Hooks, invariant};

pub(crate) const BUILT_IN_NAME: &str = "default";
/// The built-in budget's number in the counters of `Tracked`.
pub(crate) const BUILT_IN_OWNER: u32 = 0;

/// The budgets with no parent, other than the built-in one.
static TOPS: TreeCell<List<Node>> = TreeCell::new(List::new());
/// Its first reference is never dropped.
static BUILT_IN: Node = Node::new(Name::short(BUILT_IN_NAME), Some(BUILT_IN_OWNER), None);
/// Counts the budgets and allocators that have been listed.
static SERIAL: TreeCell<Cell<u64>> = TreeCell::new(Cell::new(0));

/// A value that only the holder of the [`TreeLock`] can reach.
#[derive(Default)]
pub(crate) struct TreeCell<T>(T);

// SAFETY: there is one `TreeLock` at a time, and a reference to the value lives no longer than one
// to that lock, which cannot be shared between threads.
unsafe impl<T: Send> Sync for TreeCell<T> {}

impl<T> TreeCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(value)
    }

    pub(crate) fn get<'a>(&'a self, _lock: &'a TreeLock) -> &'a T {
        &self.0
    }
}

/// A pool, share, arena or charge, as its budget sees it.
///
/// These are called from any thread while the allocator works. They run under the tree's lock, so
/// they must not allocate or panic.
pub(crate) trait Allocator: Sync {
    fn name(&self) -> Option<&str> {
        None
    }

    /// What it adds to its budget and to all above that.
    fn read(&self) -> Reading;

    /// What its own line shows. For a pool, that includes its shares.
    fn read_whole(&self, _lock: &TreeLock) -> Reading {
        self.read()
    }

    /// Only a share has one.
    fn credit(&self) -> Option<Credit<'_>> {
        None
    }

    /// Waits until no call is under way, if it has a lock to tell that by. Returns whether it has.
    fn wait_for_call(&self) -> bool {
        false
    }

    /// It has just been listed, and `Registered::as_raw` gives `entry`.
    fn note_listed(&self, _entry: NonNull<()>, _lock: &TreeLock) {}

    /// It has been read for the last time.
    fn note_unlisted(&self, _lock: &TreeLock) {}

    /// As in a reading, as far as the allocs, frees and live bytes go.
    #[cfg(feature = "std")]
    fn counts(&self) -> Stats {
        self.read().stats
    }

    #[cfg(feature = "std")]
    fn watched(&self) -> &Watched;

    /// Sends each next call that does not tell `watched` by itself down a path that does.
    #[cfg(feature = "std")]
    fn shut_fast_paths(&self) {}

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
    /// Higher than that of any listed before it.
    pub(super) serial: u64,
    /// Finds the allocator from the pointer that was listed.
    pub(super) find: unsafe fn(NonNull<Registration>) -> NonNull<dyn Allocator>,
}

impl Registration {
    /// # Safety
    /// `at` is a pointer that was listed, and stays so while the result is used.
    pub(super) unsafe fn allocator<'a>(at: NonNull<Self>) -> &'a (dyn Allocator + 'static) {
        // SAFETY: each is listed with its own function.
        unsafe { (at.as_ref().find)(at).as_ref() }
    }
}

pub(super) fn next_serial(lock: &TreeLock) -> u64 {
    SERIAL.get(lock).update(|serial| serial + 1);
    SERIAL.get(lock).get()
}

/// There may be one for each of 100,000 actors, so it is small. What a charge touches comes first.
#[repr(C)]
pub(crate) struct Node {
    /// Guards the balance.
    pub(crate) latch: Latch,
    pub(super) alarm: Alarm,
    /// Its number in the counters of `Tracked`, once it has had a scope.
    pub(crate) owner: OnceNumber,
    pub(super) watched: Watched,
    parent: Option<NodeRef>,
    pub(super) balance: Balance,
    references: References,
    /// Tells it from the 4 billion budgets and allocators before it. The built-in one has 0.
    pub(super) serial: u32,
    name: Name,
    pub(super) user_data: Gauge,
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
    const fn new(name: Name, owner: Option<u32>, parent: Option<NodeRef>) -> Self {
        Self {
            name,
            user_data: Gauge::new(0),
            serial: 0,
            parent,
            references: References::one(),
            owner: OnceNumber::new(owner),
            alarm: Alarm::new(),
            watched: Watched::new(),
            failure: FailureCountdown::new(),
            latch: Latch::new(),
            balance: Balance::new(),
            siblings: Links::new(),
            children: TreeCell::new(List::new()),
            registrations: TreeCell::new(List::new()),
            inherited: TreeCell::new(Cell::new([0; 2])),
        }
    }

    pub(crate) fn parent(&self) -> Option<&Self> {
        self.parent.as_deref()
    }

    pub(crate) fn name(&self) -> &str {
        self.name.as_str()
    }

    pub(crate) fn identity(&self) -> (usize, u32) {
        (core::ptr::from_ref(self).addr(), self.serial)
    }

    pub(crate) fn user_data(&self) -> usize {
        self.user_data.get()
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

    /// No sum over budgets includes these, since a pool further up has counted them.
    pub(super) fn borrowed_by_ended(&self) -> Stats {
        let values = self.balance.borrowed.get();
        Stats { allocs: values, frees: values, ..Stats::default() }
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
        // SAFETY: none can leave while the lock is held.
        self.registrations.get(lock).iter().map(|at| unsafe { Registration::allocator(at) } as _)
    }

    /// The newest.
    pub(super) fn first_child<'a>(&'a self, lock: &'a TreeLock) -> Option<&'a Node> {
        // SAFETY: a listed node stays while the lock is held.
        self.children.get(lock).first().map(|child| unsafe { child.as_ref() })
    }

    /// The next older one. The built-in budget comes last at the top.
    pub(super) fn next_sibling<'a>(&'a self, lock: &'a TreeLock) -> Option<&'a Node> {
        if core::ptr::eq(self, &BUILT_IN) {
            return None;
        }
        // SAFETY: any other node is in its family's list, and a listed node stays while the lock is held.
        let listed = unsafe { self.family(lock).after(self).map(|next| next.as_ref()) };
        listed.or(self.parent.is_none().then_some(&BUILT_IN))
    }

    /// This node and all below it, children first.
    pub(super) fn subtree_upwards<'a>(
        &'a self,
        lock: &'a TreeLock,
    ) -> impl Iterator<Item = &'a Node> {
        let deepest_first = move |mut node: &'a Node| {
            while let Some(child) = node.first_child(lock) {
                node = child;
            }
            node
        };
        core::iter::successors(Some(deepest_first(self)), move |&node| {
            let parent = node.parent().filter(|_| !core::ptr::eq(node, self))?;
            Some(node.next_sibling(lock).map_or(parent, deepest_first))
        })
    }

    /// A reference to it, unless it is ending.
    #[cfg(feature = "std")]
    pub(crate) fn upgrade(&self, _lock: &TreeLock) -> Option<NodeRef> {
        // It may be the one that frees the node, so it needs the provenance that `new` exposed.
        let pointer = NonNull::with_exposed_provenance(NonNull::from(self).expose_provenance());
        self.references.try_add().then(|| NodeRef(pointer))
    }

    /// Takes it out of the tree, and gives a function for its last figures. Its parent inherits the counts.
    ///
    /// # Safety
    /// It is listed, has no reference left, and has no watch.
    unsafe fn unlink<'a>(&'a self) -> impl FnOnce() -> Ended<'a> {
        let (peak_bytes, has_passed_limit) = (self.peak_bound().with(0), self.has_passed_limit());
        let lock = &TreeLock::hold();
        let heap = self.owner.get().map(|owner| Hooks::release(owner, lock)).unwrap_or_default();
        let mut stats = Stats { peak_bytes, ..self.inherited(lock) };
        stats.add_activity(&Stats { allocs: heap.frees, frees: heap.frees, ..Stats::default() });
        cursor::note_leaving(Leaving::Budget(self), self.parent(), (&stats, heap.heap_bytes), lock);
        // SAFETY: it is in that list. Iterators borrow the lock, and this one is new.
        unsafe { self.family(lock).remove(self) };
        self.parent().inspect(|parent| parent.inherit(&stats, lock));
        move || {
            stats.add_activity(&self.borrowed_by_ended());
            let (parent, name, limit) = (self.parent.as_ref(), self.name(), self.limit());
            Ended { parent, name, kind: OwnerKind::Budget, stats, limit, has_passed_limit }
        }
    }
}

pub(super) fn first_top(lock: &TreeLock) -> &Node {
    // SAFETY: a listed node is not freed while the lock is held.
    TOPS.get(lock).first().map_or(&BUILT_IN, |top| unsafe { top.as_ref() })
}

/// The budgets with no parent, newest first, and then the built-in one.
pub(super) fn tops(lock: &TreeLock) -> impl Iterator<Item = &Node> {
    core::iter::successors(Some(first_top(lock)), |top| top.next_sibling(lock))
}

/// A counted reference. Unlike `Arc`, it unlinks the node from the tree before tearing it down.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct NodeRef(NonNull<Node>);

// SAFETY: `Node` is `Sync`, owns nothing tied to a thread, and its count is atomic.
unsafe impl Send for NodeRef {}
// SAFETY: as above.
unsafe impl Sync for NodeRef {}
impl UnwindSafe for NodeRef {}
impl RefUnwindSafe for NodeRef {}

impl NodeRef {
    pub(super) fn new(name: &str, parent: Option<NodeRef>) -> Self {
        Hooks::start_once();
        let mut node = Hooks::uncharged(|| Box::new(Node::new(Name::new(name), None, parent)));
        let lock = TreeLock::hold();
        node.serial = next_serial(&lock) as u32;
        let this = Self(NonNull::from(Box::leak(node)));
        this.0.expose_provenance();
        // SAFETY: the node is new, and `drop` removes it before freeing it.
        unsafe { this.family(&lock).push(this.0) };
        drop(lock);
        Hooks::number_path(&this);
        Hooks::note_new(&this);
        this
    }

    pub(crate) fn built_in() -> Self {
        NodeRef::clone(&ManuallyDrop::new(Self(NonNull::from(&BUILT_IN))))
    }

    /// A reference for its number to keep. `note_unused` is called whenever that is the only one left.
    #[cfg(feature = "std")]
    pub(crate) fn for_keeper(&self) -> Self {
        self.references.note_keeper();
        self.clone()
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
            // Once our reference has gone, another thread may free the node.
            let owner = node.owner.get();
            match node.references.remove() {
                Remaining::Others => return,
                Remaining::Keeper => return Hooks::note_unused(owner),
                Remaining::Nobody => {}
            }
            if node.watched.number.get().is_some() {
                Hooks::note_ending(node);
            }
            // SAFETY: `new` listed it, since the built-in node never gets here. Its watch has just ended.
            Hooks::note_ended(unsafe { node.unlink() });
            // SAFETY: it came from a `Box`, and neither a reference nor the tree leads to it now.
            let mut node = unsafe { Box::from_raw(pointer.as_ptr()) };
            next = node.parent.take().map(|parent| ManuallyDrop::new(parent).0);
        }
    }
}
