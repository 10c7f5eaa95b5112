//! Ends the budgets that only their numbers keep alive: those with no handle and no block left.
//!
//! It looks only at those that lost their last handle, or had a block freed since. A thread may still
//! have counts for one that it has not published. So each is read twice, and all threads publish in
//! between: if both readings agree, nothing was held back.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::slots::{self, UNUSED};
use super::{owners, roster};
use crate::sys::sync::{Held, Lock};

/// This many share the cost of having all threads publish.
const BATCH: usize = 64;

/// A reader waits for it, so that it sees no budget that another thread is just ending.
static SWEEPING: Lock = Lock::new();
/// The handles that have gone since the last sweep.
static DROPPED: AtomicUsize = AtomicUsize::new(0);

pub(super) fn note_unused(owner: Option<u32>) {
    match owner {
        Some(owner) => UNUSED.mark(owner),
        None => owners::all().for_each(|owner| UNUSED.mark(owner)),
    }
    DROPPED.fetch_add(1, Relaxed);
}

/// No budget is ended while this lives. Whoever gives out a new handle to one that may have none holds
/// it, or a sweep could end a budget that has just been used again.
pub(crate) fn pause() -> Held<'static> {
    crate::sys::fork::register();
    SWEEPING.hold()
}

pub(super) fn now() {
    sweep(&pause());
}

/// Has all threads publish in any case.
pub(crate) fn unless_busy() {
    crate::sys::fork::register();
    SWEEPING.try_hold().map_or_else(roster::publish_all, |held| sweep(&held));
}

/// Keeps the dead few in a program that never reads its budgets.
pub(super) fn if_due() {
    if DROPPED.load(Relaxed) >= BATCH {
        SWEEPING.try_hold().inspect(sweep);
    }
}

/// A budget that seems to have no use left.
#[derive(Clone, Copy, PartialEq)]
struct Reading {
    owner: u32,
    generation: u32,
    allocs: u64,
}

fn read(owner: u32) -> Option<Reading> {
    let slot = slots::get(owner)?;
    slot.budget.lock().as_ref().filter(|budget| budget.is_only_reference())?;
    slot.make_orphan();
    let (activity, generation) = (slot.activity(), slot.generation.load(Relaxed));
    (activity.allocs == activity.frees).then_some(Reading {
        owner,
        generation,
        allocs: activity.allocs,
    })
}

fn sweep(_sweeping: &Held<'_>) {
    DROPPED.store(0, Relaxed);
    roster::publish_all();
    let mut readings = UNUSED.take().filter_map(read).peekable();
    while readings.peek().is_some() {
        let mut batch: [_; BATCH] = core::array::from_fn(|_| readings.next());
        // A parent can go only after its children, and then takes the place of the last.
        while batch.iter().any(Option::is_some) {
            roster::publish_all();
            batch.iter_mut().for_each(|reading| *reading = reading.and_then(end).and_then(read));
        }
    }
}

/// Gives the parent's number if the budget has ended.
fn end(earlier: Reading) -> Option<u32> {
    let (owner, slot) = (earlier.owner, slots::get(earlier.owner)?);
    // A scope outlives its handle only if guards are dropped out of order, or in C.
    if roster::live().any(|counters| counters.scope.load(Relaxed) == owner) {
        UNUSED.mark(owner);
        return None;
    }
    read(owner).filter(|&now| now == earlier)?;
    let parent = slot.parent.load(Relaxed);
    // It must be dropped after the lock.
    let budget = slot.budget.lock().take_if(|budget| budget.is_only_reference());
    budget.map(|_| parent)
}

pub(crate) fn set_frozen(is_frozen: bool) {
    SWEEPING.set_frozen(is_frozen);
}
