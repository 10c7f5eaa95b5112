//! Gives a budget a number when it first has a scope, and takes that back when the budget ends.

use alloc::string::String;
use core::sync::atomic::Ordering::Relaxed;

use super::slots::{self, FIRST_OWNER, NOBODY};
use super::sweep;
use crate::budget::{BUILT_IN_NAME, BUILT_IN_OWNER, NodeRef, TreeLock};
use crate::raw::Numbers;
use crate::stats::Activity;

/// From `FIRST_OWNER` on. They are used under the tree's lock.
static NUMBERS: Numbers = Numbers::new();

/// Every number that a budget of the user's has or has had.
pub(super) fn all() -> core::ops::Range<u32> {
    FIRST_OWNER..FIRST_OWNER + NUMBERS.end()
}

/// The budget's number. If there are no more, that of the nearest budget above it that has one.
#[inline]
pub(super) fn number_of(budget: &NodeRef) -> u32 {
    budget.owner.get().unwrap_or_else(|| assign(budget))
}

#[cold]
fn assign(budget: &NodeRef) -> u32 {
    sweep::if_due();
    let lock = TreeLock::hold();
    let nearest = || budget.ancestry().find_map(|node| node.owner.get());
    let without_number = || budget.ancestry().take_while(|node| node.owner.get().is_none());
    // A number is used as soon as it is set, so all of them are linked first.
    let Some(first) = link_new_slots(without_number().count(), nearest().unwrap_or(NOBODY), &lock)
    else {
        let consequence =
            "budgets with a scope; the heap is charged to the budget above the others";
        NUMBERS.complain(consequence);
        return nearest().unwrap_or(BUILT_IN_OWNER);
    };
    for (node, (owner, slot)) in without_number().zip(slots::ancestry(first)) {
        *slot.budget.lock() = Some(node.for_keeper());
        let _held = node.latch.hold();
        slot.meter.start(node);
        node.owner.set(owner);
        // Another thread may have begun to charge one below it.
        slot.check_limit(owner);
    }
    first
}

/// Makes a chain of slots below `parent`, and gives the lowest. Their memory comes from the system
/// allocator, so this is safe under the lock.
fn link_new_slots(count: usize, parent: u32, lock: &TreeLock) -> Option<u32> {
    let mut lowest = parent;
    for made in 0..count {
        let Some(number) = NUMBERS.alloc(|number| slots::prepare(FIRST_OWNER + number)) else {
            slots::ancestry(lowest).take(made).for_each(|(owner, _)| _ = release(owner, lock));
            return None;
        };
        slots::get(FIRST_OWNER + number)?.parent.store(lowest, Relaxed);
        lowest = FIRST_OWNER + number;
    }
    Some(lowest)
}

/// A budget's own activity, with the heap bytes of its children that have ended.
pub(super) fn activity(owner: u32) -> Activity {
    let Some(slot) = slots::get(owner) else { return Activity::default() };
    slot.activity()
        + Activity { heap_bytes: slot.inherited_heap_bytes.get(), ..Activity::default() }
}

/// Frees the number of a budget that is ending, and gives its last activity.
pub(super) fn release(owner: u32, _lock: &TreeLock) -> Activity {
    let last = activity(owner);
    if let Some((_, parent)) = slots::ancestry(owner).nth(1) {
        parent.inherited_heap_bytes.add(last.heap_bytes);
    }
    slots::get(owner).inspect(|slot| slot.clear());
    NUMBERS.free(owner - FIRST_OWNER);
    last
}

/// `None` if the number has no budget, or that is ending.
pub(crate) fn budget_of(owner: u32) -> Option<NodeRef> {
    with_budget(owner, NodeRef::clone)
}

/// The same for `read`, which must not wait.
pub(crate) fn with_budget<R>(owner: u32, read: impl FnOnce(&NodeRef) -> R) -> Option<R> {
    match owner {
        BUILT_IN_OWNER => Some(read(&NodeRef::built_in())),
        _ => slots::get(owner)?.budget.lock().as_ref().map(read),
    }
}

/// The path of an owner that has a live allocation.
pub(crate) fn owner_path(owner: u32) -> String {
    budget_of(owner).map_or(BUILT_IN_NAME.into(), |budget| budget.path())
}

pub(super) fn set_frozen(is_frozen: bool) {
    all().filter_map(slots::get).for_each(|slot| slot.budget.set_frozen(is_frozen));
}
