//! The one record of each budget, and how the records are linked into a tree. Nothing here recurses, so a tree
//! may be of any depth.
//!
//! A record is never freed, but goes to a later budget. So whoever has a number or a pointer may always take
//! its lock, and then see whether it is still the budget that was meant.

#![allow(unsafe_code)]

use core::cell::{Cell, UnsafeCell};
use core::panic::RefUnwindSafe;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, Ordering::Relaxed};

use super::alarm::Alarm;
use super::balance::{Balance, Books, Counts, NO_LIMIT, Usage};
use super::dirty::{DirtyFlag, Seen};
use super::locks::{TreeCell, TreeLock};
use super::name::Name;
use super::path_number::SharedPathNumber;
use super::thread_credit::ThreadCredit;
use crate::checks::FailureCountdown;
use crate::raw::{Linked, Links, List};
use crate::stats::{Activity, OwnerKind, Stats};
use crate::sys::sync::{AtomicRef, Counter, Gauge, Held, References, SpinLock};
use crate::sys::{BUILT_IN, NOBODY};

/// The budgets with no parent, other than the built-in one.
static TOPS: TreeCell<List<Node>> = TreeCell::new(List::new());
/// The records that no budget has.
pub(super) static VACANT: TreeCell<List<Node>> = TreeCell::new(List::new());
/// The first reference to these two is never dropped. The second is in no list.
pub(super) static BUILT_IN_NODE: Node = Node::new(Name::short("default"), BUILT_IN);
pub(super) static NOBODYS_NODE: Node = Node::new(Name::short(""), NOBODY);
/// All other records, by number.
#[cfg(feature = "std")]
pub(super) static NODES: crate::raw::Table<Node> = crate::raw::Table::new();
/// Counts the budgets and allocators that have been listed.
static SERIAL: TreeCell<Cell<u64>> = TreeCell::new(Cell::new(0));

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

    /// Whether its blocks are from our own heap. A share's are its pool's.
    #[cfg(feature = "std")]
    fn is_on_own_heap(&self) -> bool {
        false
    }

    /// Only a share has one.
    fn credit(&self) -> Option<ShareCredit<'_>> {
        None
    }

    /// Waits until no call is under way, if it has a lock to know that by. Returns whether it has.
    fn wait_for_call(&self) -> bool {
        false
    }

    /// It has just been listed, and `Registered::as_raw` gives `entry`.
    fn note_listed(&self, _entry: NonNull<()>, _lock: &TreeLock) {}

    /// It has been read for the last time.
    fn note_unlisted(&self, _lock: &TreeLock) {}

    /// As in a reading, as far as the allocs, frees and live bytes go.
    fn counts(&self) -> Stats {
        self.read().stats
    }

    fn dirty_flag(&self) -> &DirtyFlag;

    /// Sends each next call that does not mark the dirty flag by itself down a path that does.
    fn disable_fast_paths(&self) {}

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

/// One share's credit. One thread at a time may call the methods that move its window.
#[derive(Clone, Copy)]
pub(crate) struct ShareCredit<'a> {
    pub(crate) usage: &'a Usage,
    pub(crate) books: &'a Books,
    pub(crate) budget: &'static Node,
    /// The share's own budget, or one above it.
    pub(crate) pools_budget: &'static Node,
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

/// Counts that another thread is changing.
pub(crate) trait ReadCounts {
    fn counts(&self) -> Stats;
}

/// An open `scope_in`, in its budget's list. The budget's lock guards it.
pub(super) struct JobCounts {
    pub(super) links: Links<JobCounts>,
    pub(super) read: Cell<Option<NonNull<dyn ReadCounts>>>,
}

impl Linked for JobCounts {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

pub(super) fn next_serial(lock: &TreeLock) -> u64 {
    SERIAL.get(lock).update(|serial| serial + 1);
    SERIAL.get(lock).get()
}

/// There may be one for each of 100,000 actors, so it is small. What a charge touches comes first.
#[repr(C)]
pub(crate) struct Node {
    /// Guards the balance, the counts, the threads' credits, the jobs and `is_alive`.
    pub(super) lock: SpinLock,
    pub(crate) alarm: Alarm,
    pub(super) is_alive: AtomicBool,
    /// Threads' windows here keep within its limit, since one of its blocks may be refused.
    pub(super) is_refusing_heap: AtomicBool,
    /// It has been some thread's scope.
    pub(super) was_entered: AtomicBool,
    /// It holds a reference.
    pub(super) parent: AtomicRef<Node>,
    pub(super) thread_credits: AtomicRef<ThreadCredit>,
    pub(super) balance: Balance,
    pub(super) dirty: DirtyFlag,
    pub(super) references: References,
    pub(super) number: AtomicU32,
    /// Tells it from the 4 billion budgets and allocators before it. The built-in one has 0.
    pub(super) serial: AtomicU32,
    /// How many budgets have ended in this record. It wraps.
    pub(super) generation: AtomicU16,
    /// Once the recorder has started.
    pub(crate) path: SharedPathNumber,
    /// What frames call it, or 0 while they do not know of it.
    pub(super) line: AtomicU32,
    /// What threads have handed in, and all that has ended below it.
    pub(super) counts: Counts,
    pub(super) jobs: List<JobCounts>,
    pub(super) seen: TreeCell<Seen>,
    /// Of all that has ended, and with the refusals that had no allocator to count them.
    pub(super) refused: Counter,
    pub(super) overflows: Counter,
    /// The values that ended shares had borrowed from a pool further up, which counts them too.
    pub(super) borrowed: Counter,
    /// It changes under the tree's lock, while the record has no reference.
    name: UnsafeCell<Name>,
    pub(crate) user_data: Gauge,
    pub(super) failure: FailureCountdown,
    siblings: Links<Node>,
    children: TreeCell<List<Node>>,
    pub(super) registrations: TreeCell<List<Registration>>,
}

// SAFETY: the name is read only with a reference or the tree's lock, and the jobs only under the budget's lock.
// All else is made for sharing.
unsafe impl Sync for Node {}
impl RefUnwindSafe for Node {}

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

impl Default for Node {
    fn default() -> Self {
        Self::new(Name::short(""), 0)
    }
}

impl Node {
    /// It is vacant if the number is 0.
    const fn new(name: Name, number: u32) -> Self {
        Self {
            lock: SpinLock::new(),
            alarm: Alarm::new(),
            is_alive: AtomicBool::new(number != 0),
            is_refusing_heap: AtomicBool::new(false),
            was_entered: AtomicBool::new(false),
            parent: AtomicRef::new(),
            thread_credits: AtomicRef::new(),
            balance: Balance::new(),
            dirty: DirtyFlag::new(false),
            references: References::new((number != 0) as u32),
            number: AtomicU32::new(number),
            serial: AtomicU32::new(0),
            generation: AtomicU16::new(0),
            path: SharedPathNumber::new(),
            line: AtomicU32::new(0),
            counts: Counts::new(),
            jobs: List::new(),
            seen: TreeCell::new(Seen::new()),
            refused: Counter::new(),
            overflows: Counter::new(),
            borrowed: Counter::new(),
            name: UnsafeCell::new(name),
            user_data: Gauge::new(0),
            failure: FailureCountdown::new(),
            siblings: Links::new(),
            children: TreeCell::new(List::new()),
            registrations: TreeCell::new(List::new()),
        }
    }

    /// The record may be vacant.
    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn with_number(number: u32) -> Option<&'static Self> {
        match number {
            BUILT_IN => Some(&BUILT_IN_NODE),
            NOBODY => Some(&NOBODYS_NODE),
            _ => NODES.get(number),
        }
    }

    #[inline(always)]
    pub(crate) fn number(&self) -> u32 {
        self.number.load(Relaxed)
    }

    #[inline]
    pub(crate) fn serial(&self) -> u32 {
        self.serial.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn parent(&self) -> Option<&'static Self> {
        self.parent.get()
    }

    /// Takes its lock, and gives that with what its open jobs have allocated in arenas.
    #[inline(always)]
    pub(super) fn lock_and_read_jobs(&self) -> (Held<'_>, Activity) {
        let held = self.lock.hold();
        // SAFETY: a job and its counts stay until it has left the list, which takes the lock.
        let read =
            |job: NonNull<JobCounts>| unsafe { Some(job.as_ref().read.get()?.as_ref().counts()) };
        (
            held,
            self.jobs
                .iter()
                .filter_map(read)
                .fold(Activity::default(), |sum, job| sum + Activity::of(&job)),
        )
    }

    /// This node, its parent, and so on to the top.
    #[inline(always)]
    pub(crate) fn ancestry(&'static self) -> impl Iterator<Item = &'static Self> {
        core::iter::successors(Some(self), |node| node.parent())
    }

    #[inline]
    pub(crate) fn limit(&self) -> Option<usize> {
        unless_absent(self.balance.limit.get())
    }

    pub(super) fn soft_limit(&self) -> Option<usize> {
        unless_absent(self.balance.soft_limit.get())
    }

    /// The lower of the two.
    pub(crate) fn alarm_limit(&self) -> Option<usize> {
        unless_absent(self.balance.alarm_limit())
    }

    /// Whether only its heap blocks or a scope can be keeping it alive.
    pub(crate) fn has_no_reference(&self) -> bool {
        self.references.is_zero()
    }

    /// # Safety
    /// It has a reference, or the tree's lock is held, for as long as the result is used.
    pub(super) unsafe fn name(&self) -> &str {
        // SAFETY: either keeps the name from being replaced.
        unsafe { &*self.name.get() }.as_str()
    }

    pub(super) fn name_in_tree<'a>(&'a self, _lock: &'a TreeLock) -> &'a str {
        // SAFETY: the result borrows the lock.
        unsafe { self.name() }
    }

    /// Moves it from the vacant records into the tree.
    ///
    /// # Safety
    /// It is vacant, and no iterator of the tree is in use. `parent` has a reference for it.
    pub(super) unsafe fn link(&self, name: Name, parent: Option<&'static Self>, lock: &TreeLock) {
        self.parent.set(parent);
        self.serial.store(next_serial(lock) as u32, Relaxed);
        // SAFETY: a vacant record has no reference and is in that list, and its name owns no memory.
        unsafe {
            self.name.get().write(name);
            VACANT.get(lock).remove(self);
            self.family(lock).push(self.into());
        }
    }

    /// Moves it back, and gives its name.
    ///
    /// # Safety
    /// It is in the tree and can get no reference, and no iterator of the tree is in use.
    pub(super) unsafe fn unlink(&self, lock: &TreeLock) -> Name {
        // SAFETY: the caller vouches for all of that.
        unsafe {
            self.family(lock).remove(self);
            VACANT.get(lock).push(self.into());
            self.parent.set(None);
            self.name.get().replace(Name::short(""))
        }
    }

    /// The list that this node is in.
    fn family<'a>(&self, lock: &'a TreeLock) -> &'a List<Node> {
        self.parent().map_or(&TOPS, |parent| &parent.children).get(lock)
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
    pub(super) fn first_child(&self, lock: &TreeLock) -> Option<&'static Node> {
        self.children.get(lock).first().map(record_at)
    }

    /// The next older one. The built-in budget comes last at the top.
    pub(super) fn next_sibling(&self, lock: &TreeLock) -> Option<&'static Node> {
        if ptr::eq(self, &BUILT_IN_NODE) {
            return None;
        }
        // SAFETY: the links of a record in any list are guarded by the tree's lock.
        let listed = unsafe { self.family(lock).after(self) }.map(record_at);
        listed.or(self.parent().is_none().then_some(&BUILT_IN_NODE))
    }

    /// This node and all below it, children first.
    pub(super) fn subtree_upwards(
        &'static self,
        lock: &TreeLock,
    ) -> impl Iterator<Item = &'static Node> {
        let deepest_first = move |mut node: &'static Node| {
            while let Some(child) = node.first_child(lock) {
                node = child;
            }
            node
        };
        core::iter::successors(Some(deepest_first(self)), move |&node| {
            let parent = node.parent().filter(|_| !ptr::eq(node, self))?;
            Some(node.next_sibling(lock).map_or(parent, deepest_first))
        })
    }
}

fn unless_absent(limit: usize) -> Option<usize> {
    Some(limit).filter(|&limit| limit != NO_LIMIT)
}

/// For a member of one of the lists here.
fn record_at(listed: NonNull<Node>) -> &'static Node {
    // SAFETY: records are never freed.
    unsafe { listed.as_ref() }
}

pub(super) fn first_top(lock: &TreeLock) -> &'static Node {
    TOPS.get(lock).first().map_or(&BUILT_IN_NODE, record_at)
}

pub(super) fn vacant_records(lock: &TreeLock) -> impl Iterator<Item = &'static Node> {
    VACANT.get(lock).iter().map(record_at)
}
