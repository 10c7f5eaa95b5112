//! Gives a budget a number when it first has a scope, and takes it back when the budget has no
//! handle and no heap allocation left.

use core::cell::Cell;
use core::sync::atomic::{AtomicIsize, AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::books::{self, Entry, MAX_OWNERS, Sums, Table, Zeroed};
use super::locks::TreeLock;
use super::tree::{Node, NodeRef};
use crate::stats::Stats;

/// What is allocated outside every scope.
pub(crate) const BUILT_IN: u32 = 0;
/// Our own bookkeeping, and blocks that a pool has charged already. It is shown nowhere.
pub(crate) const NOBODY: u32 = 1;
/// Slots that are looked at for each new number, which keeps the dead to a part of the living.
const SWEEP_STEP: usize = 4;

struct Slot {
    /// Keeps the budget alive for its bytes.
    budget: Cell<Option<NodeRef>>,
    /// The sums of the number's earlier budgets.
    earlier: Cell<Sums>,
    /// The next free slot, or `BUILT_IN`.
    next_free: Cell<u32>,
    /// The parent's number, or `BUILT_IN` at the top.
    parent: AtomicU32,
    /// What threads have published for this number alone, and with all below it.
    own_bytes: AtomicIsize,
    heap_bytes: AtomicIsize,
    /// A copy of the budget's other reserved bytes, and the highest sum of the two.
    block_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
}

// SAFETY: the cells are touched only under the `TreeLock`.
unsafe impl Sync for Slot {}
// SAFETY: it is all integers and an empty `Option`.
unsafe impl Zeroed for Slot {}

static SLOTS: Table<Slot> = Table::new();
// These change only under the `TreeLock`.
static SLOT_COUNT: AtomicU32 = AtomicU32::new(NOBODY + 1);
static FIRST_FREE: AtomicU32 = AtomicU32::new(BUILT_IN);
static SWEEP_AT: AtomicU32 = AtomicU32::new(0);

impl Slot {
    fn raise_peak(&self, heap_bytes: isize) {
        let reserved = self.block_bytes.load(Relaxed).saturating_add_signed(heap_bytes);
        if reserved > self.peak_bytes.load(Relaxed) {
            self.peak_bytes.fetch_max(reserved, Relaxed);
        }
    }

    fn add_above(&self, change: isize) {
        let above = |slot: &Slot| {
            Some(slot.parent.load(Relaxed))
                .filter(|&parent| parent != BUILT_IN)
                .and_then(|parent| SLOTS.get(parent))
        };
        for slot in core::iter::successors(above(self), |slot| above(slot)) {
            slot.raise_peak(slot.heap_bytes.fetch_add(change, Relaxed).wrapping_add(change));
        }
    }
}

/// Tells an owner and those above it what a thread has counted. The owner has a live allocation.
#[cold]
pub(crate) fn publish(owner: u32, entry: &Entry) {
    let change = entry.mark_published();
    if let Some(slot) = SLOTS.get_or_make(owner) {
        slot.own_bytes.fetch_add(change, Relaxed);
        slot.raise_peak(slot.heap_bytes.fetch_add(change, Relaxed).wrapping_add(change));
        slot.add_above(change);
    }
}

impl Node {
    fn slot(&self) -> Option<&'static Slot> {
        SLOTS.get(self.owner.get()?)
    }

    /// Its own heap allocations, without those below it.
    pub(super) fn heap_stats(&self, _lock: &TreeLock) -> Stats {
        let Some(now) = self.owner.get().map(books::sums) else { return Stats::default() };
        let earlier = self.slot().map(|slot| slot.earlier.get()).unwrap_or_default();
        Stats {
            allocs: now.allocs - earlier.allocs,
            frees: now.frees - earlier.frees,
            live_bytes: now.live_bytes,
            reserved_bytes: now.live_bytes,
            peak_bytes: self.peak_with_heap(),
            ..Stats::default()
        }
    }

    pub(super) fn peak_with_heap(&self) -> usize {
        self.slot().map_or(0, |slot| slot.peak_bytes.load(Relaxed))
    }

    /// All the heap bytes that it has ever allocated. It wraps.
    pub(super) fn heap_turnover(&self, _lock: &TreeLock) -> usize {
        let earlier = self.slot().map_or(0, |slot| slot.earlier.get().taken);
        self.owner.get().map_or(0, |owner| books::sums(owner).taken.wrapping_sub(earlier))
    }

    /// The heap bytes here and below: exact for a budget without children, and otherwise as the
    /// threads have published them for the children.
    pub(super) fn heap_bytes(&self) -> usize {
        let Some(owner) = self.owner.get().filter(|_| books::is_tracking()) else { return 0 };
        let below = self
            .slot()
            .map_or(0, |slot| slot.heap_bytes.load(Relaxed) - slot.own_bytes.load(Relaxed));
        books::sums(owner).live_bytes.saturating_add_signed(below.max(0))
    }

    /// Called when the blocks charged to it have changed.
    pub(super) fn note_block_bytes(&self, bytes: usize) {
        if let Some(slot) = self.slot() {
            slot.block_bytes.store(bytes, Relaxed);
            slot.raise_peak(slot.heap_bytes.load(Relaxed));
        }
    }

    /// Keeps a reading as the peak, so that the peak never falls.
    pub(super) fn note_peak(&self, bytes: usize) {
        if let Some(slot) = self.slot() {
            slot.peak_bytes.fetch_max(bytes, Relaxed);
        }
    }
}

/// The budget's number. If there are no more, that of the nearest budget above it that has one.
#[inline]
pub(super) fn number_of(budget: &NodeRef) -> u32 {
    budget.owner.get().unwrap_or_else(|| assign(budget))
}

#[cold]
fn assign(budget: &NodeRef) -> u32 {
    sweep(SWEEP_STEP);
    let lock = TreeLock::hold();
    // From the top down, since a slot needs its parent's number.
    while let Some(node) = budget.ancestry().take_while(|node| node.owner.get().is_none()).last() {
        let Some((owner, slot)) = free_slot(&lock) else { break };
        slot.budget.set(Some(node.clone()));
        slot.parent.store(
            node.ancestry().nth(1).and_then(|parent| parent.owner.get()).unwrap_or(BUILT_IN),
            Relaxed,
        );

        slot.block_bytes.store(node.balance.reserved.get(), Relaxed);
        slot.peak_bytes.store(0, Relaxed);
        node.owner.set(owner);
    }
    budget.ancestry().find_map(|node| node.owner.get()).unwrap_or(BUILT_IN)
}

/// The table's memory comes from the system allocator, so this is safe under the lock.
fn free_slot(_lock: &TreeLock) -> Option<(u32, &'static Slot)> {
    let (reused, fresh) = (FIRST_FREE.load(Relaxed), SLOT_COUNT.load(Relaxed));
    if reused != BUILT_IN {
        let slot = SLOTS.get(reused)?;
        FIRST_FREE.store(slot.next_free.get(), Relaxed);
        return Some((reused, slot));
    }
    let slot = SLOTS.get_or_make(fresh).filter(|_| (fresh as usize) < MAX_OWNERS)?;
    SLOT_COUNT.store(fresh + 1, Relaxed);
    Some((fresh, slot))
}

/// Frees every budget that only its number keeps alive.
pub(crate) fn sweep_all() {
    // A parent can go only after its children.
    while sweep(SLOT_COUNT.load(Relaxed) as usize) {}
}

/// Returns whether any budget was freed.
fn sweep(slots: usize) -> bool {
    // Each is dropped here, after the lock.
    (0..slots).filter_map(|_| retire_next(&TreeLock::hold())).count() > 0
}

fn retire_next(lock: &TreeLock) -> Option<NodeRef> {
    let owner = SWEEP_AT.load(Relaxed) % SLOT_COUNT.load(Relaxed);
    SWEEP_AT.store(owner + 1, Relaxed);
    let slot = SLOTS.get(owner)?;
    let budget = slot.budget.take()?;
    let sums = budget.is_only_reference().then(|| books::sums(owner));
    let Some(sums) = sums.filter(|sums| sums.allocs == sums.frees) else {
        slot.budget.set(Some(budget));
        return None;
    };
    budget.inherit(&budget.heap_stats(lock), lock);
    // The parent answers for the bytes that were allocated here, as it does for the counts.
    if let Some(parent) = budget.ancestry().nth(1).and_then(|parent| parent.slot()) {
        let earlier = parent.earlier.get();
        parent
            .earlier
            .set(Sums { taken: earlier.taken.wrapping_sub(budget.heap_turnover(lock)), ..earlier });
    }
    budget.owner.clear();
    slot.earlier.set(sums);
    // The number's next budget must not start with what the threads had yet to publish.
    books::drop_unpublished(owner);
    slot.heap_bytes.store(0, Relaxed);
    slot.add_above(-slot.own_bytes.swap(0, Relaxed));
    slot.next_free.set(FIRST_FREE.swap(owner, Relaxed));
    Some(budget)
}

/// The path of an owner that has a live allocation.
#[cfg(any(feature = "sites", feature = "checks"))]
pub(crate) fn owner_path(owner: u32) -> alloc::string::String {
    let lock = TreeLock::hold();
    let budget = SLOTS.get(owner).and_then(|slot| {
        slot.budget.take().inspect(|budget| slot.budget.set(Some(budget.clone())))
    });
    drop(lock);
    budget.unwrap_or_else(NodeRef::built_in).path()
}
