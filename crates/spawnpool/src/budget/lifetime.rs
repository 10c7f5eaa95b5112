//! How a budget begins and ends.
//!
//! A budget ends once it has no reference, no heap block, and no thread in its scope. Only the loss of the last
//! reference is noticed as it happens. A budget that outlives its references is an *orphan*. Orphans are checked again
//! by each report, by a frame in which they did anything, and by a sweep whenever their number has doubled.

#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::Relaxed;

use super::cursor::{self, Leaving};
use super::hooks::{Ended, FrameHook, RecorderHook};
use super::locks::TreeLock;
use super::name::Name;
use super::node::{Node, VACANT, vacant_records};
use super::reference::Budget;
use crate::stats::{Activity, OwnerKind, Stats};
use crate::sys::Hooks;
use crate::sys::sync::{Gauge, Lock};

/// At least this many new orphans share the cost of a sweep.
const LEAST_SWEEP: usize = 64;

#[cfg(feature = "std")]
static ORPHANS: crate::raw::MarkedSet = crate::raw::MarkedSet::new();
/// How many more orphans may arise before the next sweep. Threads that race may count two as one.
static UNTIL_SWEEP: Gauge = Gauge::new(LEAST_SWEEP);
/// Held during a sweep. A report waits for this lock, so that it sees no budget that another thread is just ending.
static SWEEPING: Lock = Lock::new();

/// Returns `None` if there is no memory or number left for its record.
pub(crate) fn begin(name: &str, parent: Option<Budget>) -> Option<Budget> {
    Hooks::start_once();
    let name = super::uncharged(|| Name::new(name));
    let mut lock = TreeLock::hold();
    let vacant = vacant_records(&lock).next();
    let node = match vacant {
        Some(node) => node,
        None => {
            drop(lock);
            let node = new_record()?;
            lock = TreeLock::hold();
            // SAFETY: the new record is in no list, and records are never freed.
            unsafe { VACANT.get(&lock).push(node.into()) };
            node
        }
    };
    // SAFETY: the record is in `VACANT`, and no iterator is in use. `ManuallyDrop` hands it the parent's reference.
    unsafe { node.link(name, parent.map(|parent| ManuallyDrop::new(parent).node()), &lock) };
    let held = node.lock.hold();
    node.references.add(false);
    node.is_alive.store(true, Relaxed);
    drop((held, lock));
    // SAFETY: the node is now in the tree, and the `Budget` takes over the reference that was just added.
    let budget = unsafe { Budget::from_node(node) };
    Hooks::number_path(&budget);
    Hooks::note_new(&budget);
    Some(budget)
}

#[cfg(feature = "std")]
fn new_record() -> Option<&'static Node> {
    use core::sync::atomic::AtomicU32;
    static NEXT: AtomicU32 = AtomicU32::new(crate::sys::NOBODY + 1);
    let number = NEXT.fetch_update(Relaxed, Relaxed, |number| number.checked_add(1)).ok()?;
    let node = super::node::NODES.get_or_make(number)?;
    ORPHANS.reserve(number)?;
    node.number.store(number, Relaxed);
    Some(node)
}

#[cfg(not(feature = "std"))]
fn new_record() -> Option<&'static Node> {
    Some(alloc::boxed::Box::leak(alloc::boxed::Box::default()))
}

impl Drop for Budget {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn drop_last(node: &'static Node) {
            if !end_if_unused(node) {
                UNTIL_SWEEP.set(UNTIL_SWEEP.get().saturating_sub(1));
                if UNTIL_SWEEP.get() == 0 {
                    SWEEPING.try_hold().inspect(|_| sweep());
                }
            }
        }
        if self.node().references.remove(true) {
            drop_last(self.node());
        }
    }
}

/// Ends every orphan that has no use left.
pub(crate) fn end_unused() {
    crate::sys::fork::guard_forks();
    let _held = SWEEPING.hold();
    sweep();
}

fn sweep() {
    #[cfg(feature = "std")]
    {
        let orphans = ORPHANS.take().filter_map(Node::with_number);
        UNTIL_SWEEP.set(orphans.filter(|node| !end_if_unused(node)).count().max(LEAST_SWEEP));
    }
}

pub(crate) fn set_sweeps_frozen(is_frozen: bool) {
    SWEEPING.set_frozen(is_frozen);
}

/// Ends the budget if it has no use left, and then each budget above that this leaves unused. Returns false if one of
/// them remains as an orphan.
pub(crate) fn end_if_unused(mut node: &'static Node) -> bool {
    loop {
        #[cfg(feature = "std")]
        check_freed_blocks(node);
        let held = node.lock.hold();
        if !node.is_alive.load(Relaxed) || !node.has_no_reference() {
            return true;
        }
        #[cfg(feature = "std")]
        if is_in_use(node) {
            ORPHANS.mark(node.number());
            return false;
        }
        node.is_alive.store(false, Relaxed);
        while let Some(credit) = node.threads().next() {
            node.detach(credit);
        }
        drop(held);
        if node.line.load(Relaxed) != 0 {
            Hooks::note_ending(node);
        }
        // SAFETY: this thread cleared `is_alive` under the lock, so the budget can get no new reference.
        let parent = unsafe { vacate(node) }.map(|parent| ManuallyDrop::new(parent).node());
        match parent {
            Some(parent) if parent.references.remove(true) => node = parent,
            _ => return true,
        }
    }
}

/// With the `checks` feature, empties the quarantine of freed blocks before a budget ends, so that a fault about a
/// write to one of them can still name the budget.
#[cfg(feature = "std")]
fn check_freed_blocks(node: &Node) {
    use crate::checks::{ARE_ON, live_blocks::HeapHook};
    let is_about_to_end = || {
        let _held = node.lock.hold();
        node.has_no_reference() && node.activity().heap_bytes > 0 && !is_in_use(node)
    };
    if ARE_ON && is_about_to_end() {
        Hooks::empty_quarantine();
    }
}

/// Whether a thread is in the budget's scope, or one of its heap blocks is live. The caller holds its lock. The scopes
/// are read first, since a thread that has left one has counted all that it did there.
#[cfg(feature = "std")]
fn is_in_use(node: &Node) -> bool {
    let mut scopes = crate::sys::thread::registry().map(|state| state.scope.observe());
    node.was_entered.load(Relaxed) && scopes.any(|scope| scope == node.number()) || {
        let Activity { allocs, frees, .. } = node.activity();
        allocs != frees
    }
}

/// Takes a budget out of the tree, and adds its counts to its parent. Returns the reference that it held to the parent.
///
/// # Safety
/// The caller is the thread that cleared the budget's `is_alive`, and calls this only once.
unsafe fn vacate(node: &'static Node) -> Option<Budget> {
    let lock = TreeLock::hold();
    let held = node.lock.hold();
    let (counted, borrowed) = (node.counts.take(), node.borrowed.get());
    let (refused, overflows) = (node.refused.get(), node.overflows.get());
    let mut stats = Stats { refused, overflows, ..counted.stats() };
    let (limit, has_passed_limit) = (node.limit(), node.alarm.has_rung());
    let user_data = node.user_data.get();
    stats.peak_bytes = node.peak_bounds().with(0);
    clear(node);
    drop(held);

    cursor::note_leaving(Leaving::Budget(node), node.parent(), (&stats, counted.heap_bytes), &lock);
    let seen = node.seen.get(&lock).take();
    node.parent().inspect(|parent| parent.inherit_seen(&stats, counted.heap_bytes, seen, &lock));
    // SAFETY: the node holds a reference to its parent, which it gives up here. The node has ended, so it can get no
    // reference. No iterator is in use, since iterators borrow the lock, which was taken just above.
    let (parent, name) =
        unsafe { (node.parent().map(|parent| Budget::from_node(parent)), node.unlink(&lock)) };
    drop(lock);

    stats.add_activity(&Stats { allocs: borrowed, frees: borrowed, ..Stats::default() });
    let (name, kind) = (name.as_str(), OwnerKind::Budget);
    Hooks::note_ended(|| Ended {
        parent: parent.as_ref(),
        name,
        kind,
        stats,
        limit,
        has_passed_limit,
        user_data,
    });
    parent
}

fn clear(node: &Node) {
    node.balance.clear();
    node.alarm.clear();
    node.failure.cancel();
    node.path.set(None);
    node.user_data.set(0);
    [&node.refused, &node.overflows, &node.borrowed]
        .into_iter()
        .for_each(|counter| counter.advance_to(0));
    [&node.is_refusing_heap, &node.was_entered]
        .into_iter()
        .for_each(|flag| flag.store(false, Relaxed));
    node.generation.store(node.generation.load(Relaxed).wrapping_add(1), Relaxed);
}

impl Node {
    /// Does what `inherit` does, and notes that frames have already `seen` a part of those counts.
    pub(super) fn inherit_seen(
        &self,
        ended: &Stats,
        heap_bytes: u64,
        seen: Activity,
        lock: &TreeLock,
    ) {
        self.inherit(ended, heap_bytes);
        self.seen.get(lock).counts.update(|own| own + seen);
        if seen != (Activity { heap_bytes, ..Activity::of(ended) }) {
            self.dirty.mark();
        }
    }
}
