//! A place in the tree that a long walk can leave, and come back to.
//!
//! A walk lets go of the tree's lock whenever another thread wants it. What ends meanwhile folds its
//! counts into its budget, which the walk may have read already. So whoever ends something moves each
//! parked cursor off it, and hands over the counts that the walk would miss.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::{self, NonNull};

use super::locks::{TreeCell, TreeLock};
use super::node::{Allocator, Node, Registration, first_top};
use crate::stats::Stats;

/// Missed counts are kept apart for this many depths. Deeper ones go to the last.
const DEPTHS: usize = 16;
/// How many walks can be parked at once. Any further walk keeps the lock until it ends.
const MAX_PARKED: usize = if cfg!(feature = "std") { 16 } else { 0 };
/// A walk takes at least this many steps before it gives up the lock, so that it ends however busy other threads are.
const STEPS_IN_A_TURN: usize = 64;

static PARKED: [TreeCell<Parking>; MAX_PARKED] =
    [const { TreeCell::new(Parking::new()) }; MAX_PARKED];
static PARKED_COUNT: TreeCell<Cell<usize>> = TreeCell::new(Cell::new(0));

/// What a walk meets: parents first, newest first, and a budget's allocators right after it.
pub(super) enum Step<'a> {
    Budget {
        node: &'static Node,
        depth: usize,
    },
    Allocator {
        allocator: &'a dyn Allocator,
        depth: usize,
    },
    /// The counts and allocated heap bytes of what has ended, during the walk, below the budget last met at this depth.
    Missed {
        depth: usize,
        stats: Stats,
        heap_bytes: u64,
    },
}

/// The next thing to meet: a node, or else one of its allocators.
#[derive(Clone, Copy)]
struct WalkCursor {
    node: &'static Node,
    allocator: Option<NonNull<Registration>>,
    depth: usize,
    goes_past_its_top: bool,
}

// SAFETY: the `allocator` pointer is followed only under the tree's lock, whichever thread holds that.
unsafe impl Send for WalkCursor {}

impl WalkCursor {
    /// # Safety
    /// The cursor's node and allocator are still linked in the tree.
    unsafe fn next(self, lock: &TreeLock) -> Option<Self> {
        // SAFETY: the caller guarantees that they are linked, and nothing is unlinked while `lock` is held.
        unsafe {
            let (mut node, mut depth) = (self.node, self.depth);
            let allocators = node.registrations.get(lock);
            let allocator =
                self.allocator.map_or(allocators.first(), |at| allocators.after(at.as_ref()));
            if allocator.is_some() {
                return Some(Self { allocator, ..self });
            }
            let at = |node, depth| Self { node, allocator, depth, ..self };
            if let Some(child) = node.first_child(lock) {
                return Some(at(child, depth + 1));
            }
            while depth > 0 || self.goes_past_its_top {
                if let Some(sibling) = node.next_sibling(lock) {
                    return Some(at(sibling, depth));
                }
                (node, depth) = (node.parent()?, depth - 1);
            }
            None
        }
    }

    /// Returns the depth of `budget`, if the walk has met that but has yet to meet `leaving`, which is in it.
    ///
    /// # Safety
    /// The tree's lock is held, and the cursor's node and allocator are still linked in the tree.
    unsafe fn would_miss(self, budget: &Node, leaving: Leaving<'_>) -> Option<usize> {
        // SAFETY: the caller guarantees that the allocator is still linked, so its registration is alive.
        let (node, allocator) = (self.node, self.allocator.map(|at| unsafe { at.as_ref() }));
        if ptr::eq(node, budget) {
            let is_ahead = match leaving {
                Leaving::Budget(_) => allocator.is_some(),
                Leaving::Allocator(leaving) => leaving.serial <= allocator?.serial,
            };
            return is_ahead.then_some(self.depth);
        }
        let Leaving::Budget(leaving) = leaving else { return None };
        let (sibling, depth) = (node.ancestry().zip((0..self.depth).rev()))
            .find(|(node, _)| node.parent().is_some_and(|parent| ptr::eq(parent, budget)))?;
        (sibling.serial().wrapping_sub(leaving.serial()).cast_signed() >= 0).then_some(depth)
    }

    fn is_at(self, leaving: Leaving<'_>) -> bool {
        match leaving {
            Leaving::Budget(node) => ptr::eq(self.node, node),
            Leaving::Allocator(registration) => self.allocator == Some(registration.into()),
        }
    }
}

struct Parking {
    is_taken: Cell<bool>,
    cursor: Cell<Option<WalkCursor>>,
    /// For each depth, the values, refusals, overflows and allocated heap bytes that the walk would otherwise miss.
    missed: [Cell<[u64; 4]>; DEPTHS],
}

impl Parking {
    const fn new() -> Self {
        let missed = [const { Cell::new([0; 4]) }; DEPTHS];
        Self { is_taken: Cell::new(false), cursor: Cell::new(None), missed }
    }
}

/// Something with nothing below it, which is about to be unlinked from its budget or from the top.
#[derive(Clone, Copy)]
pub(super) enum Leaving<'a> {
    Budget(&'a Node),
    Allocator(&'a Registration),
}

/// Moves parked cursors off `leaving`, and saves the counts that they would miss. This must come before anything is
/// unlinked. `last` and `heap_bytes` are what `budget` inherits.
pub(super) fn note_leaving(
    leaving: Leaving<'_>,
    budget: Option<&Node>,
    (last, heap_bytes): (&Stats, u64),
    lock: &TreeLock,
) {
    if PARKED_COUNT.get(lock).get() == 0 {
        return;
    }
    for parking in PARKED.iter().map(|parking| parking.get(lock)) {
        let Some(cursor) = parking.cursor.get() else { continue };
        // SAFETY: a parked cursor points to something linked, because this function moves it off whatever is about to
        // be unlinked, and `lock` is held.
        unsafe {
            if let Some(depth) = budget.and_then(|budget| cursor.would_miss(budget, leaving)) {
                let more = [last.frees, last.refused, last.overflows, heap_bytes];
                parking.missed[depth.min(DEPTHS - 1)]
                    .update(|sums| core::array::from_fn(|at| sums[at].wrapping_add(more[at])));
            }
            if cursor.is_at(leaving) {
                parking.cursor.set(cursor.next(lock));
            }
        }
    }
}

/// Calls `meet` for everything from `top` down, or for the whole tree. `meet` runs under the tree's lock, so it must
/// not allocate, free or panic.
pub(super) fn walk(top: Option<&'static Node>, mut meet: impl FnMut(Step<'_>, &TreeLock)) {
    let (mut lock, mut steps) = (TreeLock::hold(), 0);
    let node = top.unwrap_or_else(|| first_top(&lock));
    let mut next =
        Some(WalkCursor { node, allocator: None, depth: 0, goes_past_its_top: top.is_none() });
    while let Some(cursor @ WalkCursor { depth, .. }) = next {
        // SAFETY: the cursor points to something linked. Either it was found under this hold of the lock, or it was
        // parked, and `note_leaving` kept it valid.
        unsafe {
            let step = match cursor.allocator {
                Some(at) => Step::Allocator { allocator: Registration::allocator(at), depth },
                None => Step::Budget { node: cursor.node, depth },
            };
            meet(step, &lock);
            next = cursor.next(&lock);
        }
        steps += 1;
        if steps % STEPS_IN_A_TURN == 0 && next.is_some() && lock.is_wanted() {
            lock = give_way(&mut next, lock, &mut meet);
        }
    }
}

#[cold]
fn give_way(
    cursor: &mut Option<WalkCursor>,
    lock: TreeLock,
    meet: &mut dyn FnMut(Step<'_>, &TreeLock),
) -> TreeLock {
    let Some(place) = PARKED.iter().find(|place| !place.get(&lock).is_taken.replace(true)) else {
        return lock;
    };
    place.get(&lock).cursor.set(*cursor);
    PARKED_COUNT.get(&lock).update(|count| count + 1);
    drop(lock);

    let lock = TreeLock::hold_after_others();
    let parking = place.get(&lock);
    PARKED_COUNT.get(&lock).update(|count| count - 1);
    parking.is_taken.set(false);
    *cursor = parking.cursor.take();
    for (depth, missed) in parking.missed.iter().map(Cell::take).enumerate() {
        let [values, refused, overflows, heap_bytes] = missed;
        if missed != [0; 4] {
            let stats =
                Stats { allocs: values, frees: values, refused, overflows, ..Stats::default() };
            meet(Step::Missed { depth, stats, heap_bytes }, &lock);
        }
    }
    lock
}
