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
/// The records of the `default` budget and of uncharged memory. Each has a reference that is never dropped, and neither
/// is in `TOPS`.
pub(super) static BUILT_IN_NODE: Node = Node::new(Name::short("default"), BUILT_IN);
pub(super) static NOBODYS_NODE: Node = Node::new(Name::short(""), NOBODY);
/// All other records, by number.
#[cfg(feature = "std")]
pub(super) static NODES: crate::raw::Table<Node> = crate::raw::Table::new();
/// Counts the budgets and allocators that have been listed.
static SERIAL: TreeCell<Cell<u64>> = TreeCell::new(Cell::new(0));

/// A pool, share, arena or charge, as its budget sees it.
///
/// Any thread may call these methods while the allocator is in use. They run under the tree's lock, so they must not
/// allocate or panic.
pub(crate) trait Allocator: Sync {
    fn name(&self) -> Option<&str> {
        None
    }

    /// Returns what the allocator adds to its budget and to all above that.
    fn read(&self) -> Reading;

    /// Returns what the allocator's own line in a report shows. For a pool, that includes its shares.
    fn read_whole(&self, _lock: &TreeLock) -> Reading {
        self.read()
    }

    /// Whether its blocks are from our own heap. A share's are its pool's.
    #[cfg(feature = "std")]
    fn is_on_own_heap(&self) -> bool {
        false
    }

    /// Returns the allocator's credit, which only a share has.
    fn credit(&self) -> Option<ShareCredit<'_>> {
        None
    }

    /// Waits until no call is under way, and returns true. An allocator that has no lock to wait on returns false.
    fn wait_for_call(&self) -> bool {
        false
    }

    /// Tells the allocator that it has just been listed. `entry` is what `Registered::as_raw` returns.
    fn note_listed(&self, _entry: NonNull<()>, _lock: &TreeLock) {}

    /// Tells the allocator that it has been unlisted, and will not be read again.
    fn note_unlisted(&self, _lock: &TreeLock) {}

    /// Returns the allocs, frees and live bytes that `read` would. The other fields may be left out.
    fn counts(&self) -> Stats {
        self.read().stats
    }

    fn dirty_flag(&self) -> &DirtyFlag;

    /// Disables the fast paths that do not mark the dirty flag, so that the next call takes a path that does.
    fn disable_fast_paths(&self) {}

    /// Keeps other threads out of it, for a `fork`, or lets them in again.
    fn set_frozen(&self, _is_frozen: bool) {}
}

/// What an allocator holds at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) kind: OwnerKind,
    pub(crate) stats: Stats,
    /// If all the allocator's values are alike, this has their size and alignment, and the most that it has held.
    pub(crate) demand: Option<((usize, usize), usize)>,
}

/// One share's credit. One thread at a time may call the methods that move its window.
#[derive(Clone, Copy)]
pub(crate) struct ShareCredit<'a> {
    pub(crate) usage: &'a Usage,
    pub(crate) books: &'a Books,
    pub(crate) budget: &'static Node,
    /// The budget of the share's pool, which is `budget` or one above it.
    pub(crate) pools_budget: &'static Node,
}

/// An allocator's place in its budget's list.
pub(super) struct Registration {
    pub(super) links: Links<Registration>,
    /// A number that is higher than that of any allocator listed before.
    pub(super) serial: u64,
    /// Finds the allocator from the pointer that was listed.
    pub(super) find: unsafe fn(NonNull<Registration>) -> NonNull<dyn Allocator>,
}

impl Registration {
    /// # Safety
    /// `at` is the very pointer that was put in a budget's list, and stays listed while the result is used.
    pub(super) unsafe fn allocator<'a>(at: NonNull<Self>) -> &'a (dyn Allocator + 'static) {
        // SAFETY: a listed registration is alive, and `Registered::new` gave it the `find` for its allocator's type.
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

/// The record of one budget. There may be one for each of 100,000 actors, so it is kept small. The fields that a charge
/// touches come first.
#[repr(C)]
pub(crate) struct Node {
    /// Guards the balance, the counts, the threads' credits, the jobs and `is_alive`.
    pub(super) lock: SpinLock,
    pub(crate) alarm: Alarm,
    pub(super) is_alive: AtomicBool,
    /// Whether heap blocks of this budget may be refused, in which case threads' windows must stay within its limit.
    pub(super) is_refusing_heap: AtomicBool,
    /// Whether this budget has ever been a thread's scope.
    pub(super) was_entered: AtomicBool,
    /// The parent budget, to which this one holds a reference.
    pub(super) parent: AtomicRef<Node>,
    pub(super) thread_credits: AtomicRef<ThreadCredit>,
    pub(super) balance: Balance,
    pub(super) dirty: DirtyFlag,
    pub(super) references: References,
    pub(super) number: AtomicU32,
    /// Tells this budget from the 4 billion budgets and allocators before it. The built-in budget has 0.
    pub(super) serial: AtomicU32,
    /// How many budgets have ended in this record. It wraps.
    pub(super) generation: AtomicU16,
    /// The recorder's number for the budget's path, which is set once profiling has begun.
    pub(crate) path: SharedPathNumber,
    /// The budget's line in the frames' table of paths, or 0 while frames do not know of the budget.
    pub(super) line: AtomicU32,
    /// The counts that threads have handed in, and those of all that has ended in or below this budget.
    pub(super) counts: Counts,
    pub(super) jobs: List<JobCounts>,
    pub(super) seen: TreeCell<Seen>,
    /// The refusals of all that has ended in or below this budget, and those that had no allocator to count them.
    pub(super) refused: Counter,
    pub(super) overflows: Counter,
    /// The values that ended shares had borrowed from a pool further up, which counts them too.
    pub(super) borrowed: Counter,
    /// The name changes only under the tree's lock, and only while the record has no reference.
    name: UnsafeCell<Name>,
    pub(crate) user_data: Gauge,
    pub(super) failure: FailureCountdown,
    siblings: Links<Node>,
    children: TreeCell<List<Node>>,
    pub(super) registrations: TreeCell<List<Registration>>,
}

// SAFETY: the name is read only with a reference or the tree's lock, and the jobs only under the budget's lock. Every
// other field is `Sync`.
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
    /// Makes a record, which is vacant if `number` is 0.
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

    /// Returns the record with this number, which may be vacant.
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

    /// Takes the budget's lock, and returns its guard with what the budget's open jobs have allocated in arenas.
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

    /// Returns the lower of the hard and the soft limit.
    pub(crate) fn alarm_limit(&self) -> Option<usize> {
        unless_absent(self.balance.alarm_limit())
    }

    /// Whether only its heap blocks or a scope can be keeping it alive.
    pub(crate) fn has_no_reference(&self) -> bool {
        self.references.is_zero()
    }

    /// # Safety
    /// The caller holds a reference to the budget, or the tree's lock, for as long as the result is used.
    pub(super) unsafe fn name(&self) -> &str {
        // SAFETY: the name is replaced only under the tree's lock and with no reference, and the caller holds one of
        // those.
        unsafe { &*self.name.get() }.as_str()
    }

    pub(super) fn name_in_tree<'a>(&'a self, _lock: &'a TreeLock) -> &'a str {
        // SAFETY: the result borrows the tree's lock, so the lock is held for as long as the name is used.
        unsafe { self.name() }
    }

    /// Moves this record from the vacant ones into the tree.
    ///
    /// # Safety
    /// The record is vacant, and no iterator of the tree is in use. The caller hands over one reference to `parent`.
    pub(super) unsafe fn link(&self, name: Name, parent: Option<&'static Self>, lock: &TreeLock) {
        self.parent.set(parent);
        self.serial.store(next_serial(lock) as u32, Relaxed);
        // SAFETY: a vacant record is in `VACANT`, and has no reference through which its name could be read. The old
        // name owns no memory, so it need not be dropped.
        unsafe {
            self.name.get().write(name);
            VACANT.get(lock).remove(self);
            self.family(lock).push(self.into());
        }
    }

    /// Moves this record from the tree back to the vacant ones, and returns its name.
    ///
    /// # Safety
    /// The record is in the tree and can get no reference, and no iterator of the tree is in use.
    pub(super) unsafe fn unlink(&self, lock: &TreeLock) -> Name {
        // SAFETY: the caller guarantees that the record is in its family's list, which nobody is iterating. With no
        // reference left and the lock held, nobody can be reading the name.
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

    /// Returns the budget's allocators, the newest first.
    pub(super) fn allocators<'a>(
        &'a self,
        lock: &'a TreeLock,
    ) -> impl Iterator<Item = &'a dyn Allocator> {
        // SAFETY: the pointers come from the list, and no allocator can be unlisted while the iterator borrows the
        // lock.
        self.registrations.get(lock).iter().map(|at| unsafe { Registration::allocator(at) } as _)
    }

    /// Returns the newest child.
    pub(super) fn first_child(&self, lock: &TreeLock) -> Option<&'static Node> {
        self.children.get(lock).first().map(record_at)
    }

    /// Returns the next older sibling. Among top-level budgets, the built-in one comes last.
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

/// Turns a pointer from one of this file's lists of nodes into a reference.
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
