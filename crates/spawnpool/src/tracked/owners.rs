//! Gives a budget a number when it first has a scope, and takes that back when the budget has no
//! handle and no heap allocation left.

use alloc::string::String;
use core::cell::Cell;
use core::sync::atomic::{AtomicIsize, AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::counters::{self, Entry, Sums};
use crate::budget::{BUILT_IN_NAME, BUILT_IN_OWNER, HeapCounts, NodeRef, TreeCell, TreeLock};
use crate::raw::{MAX_TABLE_LEN, Runs, Table};
use crate::stats::Stats;
use crate::sys::sync::OnceRef;

/// The owner of our own bookkeeping, and of blocks that a pool has charged already. It is shown nowhere.
pub(super) const NOBODY: u32 = 1;
pub(super) const MAX_OWNERS: usize = MAX_TABLE_LEN;
/// Slots that are looked at for each new number, which keeps the dead to a part of the living.
const SWEEP_STEP: usize = 4;

/// What is kept for one number.
#[derive(Default)]
pub(super) struct Slot {
    /// Keeps the budget alive for its bytes.
    budget: TreeCell<Cell<Option<NodeRef>>>,
    /// The sums of the number's earlier budgets.
    earlier: TreeCell<Cell<Sums>>,
    /// The next free slot, or `BUILT_IN_OWNER`.
    next_free: AtomicU32,
    /// The parent's number, or `BUILT_IN_OWNER` at the top.
    parent: AtomicU32,
    /// What threads have published for this number alone, and with all below it.
    own_bytes: AtomicIsize,
    heap_bytes: AtomicIsize,
    /// A copy of the budget's other reserved bytes, and the highest sum of the two.
    block_bytes: AtomicUsize,
    pub(super) peak_bytes: AtomicUsize,
}

static SLOT_RUNS: Runs<Slot> = [const { OnceRef::new() }; _];
pub(super) static SLOTS: Table<Slot> = Table::on(&SLOT_RUNS);
// These change only under the `TreeLock`.
static SLOT_COUNT: AtomicU32 = AtomicU32::new(NOBODY + 1);
static FIRST_FREE: AtomicU32 = AtomicU32::new(BUILT_IN_OWNER);
static SWEEP_AT: AtomicU32 = AtomicU32::new(0);

impl Slot {
    fn parent(&self) -> Option<&'static Slot> {
        match self.parent.load(Relaxed) {
            BUILT_IN_OWNER => None,
            parent => SLOTS.get(parent),
        }
    }

    fn raise_peak(&self, heap_bytes: isize) {
        let reserved = self.block_bytes.load(Relaxed).saturating_add_signed(heap_bytes);
        if reserved > self.peak_bytes.load(Relaxed) {
            self.peak_bytes.fetch_max(reserved, Relaxed);
        }
    }

    /// Adds to the heap bytes of this slot and of all above it.
    fn add_heap_bytes(&self, change: isize) {
        for slot in core::iter::successors(Some(self), |slot| slot.parent()) {
            slot.raise_peak(slot.heap_bytes.fetch_add(change, Relaxed).wrapping_add(change));
        }
    }

    pub(super) fn set_block_bytes(&self, bytes: usize) {
        self.block_bytes.store(bytes, Relaxed);
        self.raise_peak(self.heap_bytes.load(Relaxed));
    }
}

/// Tells an owner and those above it what a thread has counted. The owner has a live allocation.
#[cold]
pub(crate) fn publish(owner: u32, entry: &Entry) {
    let change = entry.mark_published();
    if let Some(slot) = SLOTS.get_or_make(owner) {
        slot.own_bytes.fetch_add(change, Relaxed);
        slot.add_heap_bytes(change);
    }
}

/// What the number's present budget has done.
pub(super) fn heap_counts(owner: u32, lock: &TreeLock) -> HeapCounts {
    let now = counters::sums(owner);
    let earlier = SLOTS.get(owner).map(|slot| slot.earlier.get(lock).get()).unwrap_or_default();
    HeapCounts {
        allocs: now.allocs - earlier.allocs,
        frees: now.frees - earlier.frees,
        live_bytes: now.live_bytes,
        turnover: now.allocated_bytes.wrapping_sub(earlier.allocated_bytes),
    }
}

/// Exact for a budget without children. Those of children are as threads have published them.
pub(super) fn heap_bytes(owner: u32) -> usize {
    if !counters::is_tracking() {
        return 0;
    }
    let below = SLOTS
        .get(owner)
        .map_or(0, |slot| slot.heap_bytes.load(Relaxed) - slot.own_bytes.load(Relaxed));
    counters::sums(owner).live_bytes.saturating_add_signed(below.max(0))
}

/// The budget's number. If there are no more, that of the nearest budget above it that has one.
#[inline]
pub(super) fn number_of(budget: &NodeRef) -> u32 {
    budget.owner.get().unwrap_or_else(|| assign(budget))
}

#[cold]
fn assign(budget: &NodeRef) -> u32 {
    sweep(SWEEP_STEP);
    let lock = &TreeLock::hold();
    // From the top down, since a slot needs its parent's number.
    while let Some(node) = budget.ancestry().take_while(|node| node.owner.get().is_none()).last() {
        let Some((owner, slot)) = free_slot(lock) else { break };
        let parent = node.ancestry().nth(1).and_then(|parent| parent.owner.get());
        slot.budget.get(lock).set(Some(node.clone()));
        slot.parent.store(parent.unwrap_or(BUILT_IN_OWNER), Relaxed);
        slot.block_bytes.store(node.block_bytes(), Relaxed);
        slot.peak_bytes.store(0, Relaxed);
        node.owner.set(owner);
    }
    budget.ancestry().find_map(|node| node.owner.get()).unwrap_or(BUILT_IN_OWNER)
}

/// The table's memory comes from the system allocator, so this is safe under the lock.
fn free_slot(_lock: &TreeLock) -> Option<(u32, &'static Slot)> {
    let (reused, fresh) = (FIRST_FREE.load(Relaxed), SLOT_COUNT.load(Relaxed));
    if reused != BUILT_IN_OWNER {
        let slot = SLOTS.get(reused)?;
        FIRST_FREE.store(slot.next_free.load(Relaxed), Relaxed);
        return Some((reused, slot));
    }
    let slot = SLOTS.get_or_make(fresh).filter(|_| (fresh as usize) < MAX_OWNERS)?;
    SLOT_COUNT.store(fresh + 1, Relaxed);
    Some((fresh, slot))
}

/// Frees every budget that only its number keeps alive.
pub(super) fn sweep_all() {
    // A parent can go only after its children.
    while sweep(SLOT_COUNT.load(Relaxed) as usize) {}
}

/// Looks at the next `slots`, and returns whether any budget was freed.
fn sweep(slots: usize) -> bool {
    let mut has_freed = false;
    for _ in 0..slots {
        // The budget must be dropped after the lock.
        let retired = retire_next(&TreeLock::hold());
        has_freed |= retired.is_some();
    }
    has_freed
}

/// Takes back the next number if its budget has no other use, and gives that budget.
fn retire_next(lock: &TreeLock) -> Option<NodeRef> {
    let owner = SWEEP_AT.load(Relaxed) % SLOT_COUNT.load(Relaxed);
    SWEEP_AT.store(owner + 1, Relaxed);
    let slot = SLOTS.get(owner)?;
    let budget = slot.budget.get(lock).take()?;
    let sums = budget.is_only_reference().then(|| counters::sums(owner));
    let Some(sums) = sums.filter(|sums| sums.allocs == sums.frees) else {
        slot.budget.get(lock).set(Some(budget));
        return None;
    };
    let HeapCounts { allocs, frees, turnover, .. } = heap_counts(owner, lock);
    budget.inherit(&Stats { allocs, frees, ..Stats::default() }, lock);
    // The parent answers for the bytes that were allocated here, as it does for the counts.
    if let Some(parent) = slot.parent() {
        parent.earlier.get(lock).update(|earlier| Sums {
            allocated_bytes: earlier.allocated_bytes.wrapping_sub(turnover),
            ..earlier
        });
    }
    budget.owner.clear();
    slot.earlier.get(lock).set(sums);
    // The number's next budget must not start with what the threads had yet to publish. No thread
    // writes these entries now, since the owner has no handle and no allocation.
    counters::entries_of(owner).for_each(|entry| _ = entry.mark_published());
    slot.heap_bytes.store(0, Relaxed);
    let published = slot.own_bytes.swap(0, Relaxed);
    slot.parent().inspect(|parent| parent.add_heap_bytes(-published));
    slot.next_free.store(FIRST_FREE.swap(owner, Relaxed), Relaxed);
    Some(budget)
}

/// The path of an owner that has a live allocation.
pub(crate) fn owner_path(owner: u32) -> String {
    let budget = || {
        let lock = TreeLock::hold();
        let cell = SLOTS.get(owner)?.budget.get(&lock);
        let budget = cell.take();
        cell.set(budget.clone());
        budget
    };
    // The built-in budget needs no lock, which matters inside `malloc`, since `fork` may hold it.
    let budget = if owner == BUILT_IN_OWNER { None } else { budget() };
    budget.map_or(BUILT_IN_NAME.into(), |budget| budget.path())
}
