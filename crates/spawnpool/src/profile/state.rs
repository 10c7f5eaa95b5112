//! Whether the run is being recorded or sampled.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{paths, peak, stacks};
use crate::budget::NodeRef;
use crate::report::frames::list_budgets;
use crate::sys::fork;
use crate::tracked::{roster, sweep, uncharged};

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
/// It is recorded or sampled, in one load for the fast paths.
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static HAS_EVER_WATCHED: AtomicBool = AtomicBool::new(false);
static IS_FORK_CHILD: AtomicBool = AtomicBool::new(false);

/// It is false in the child of a `fork`, but for one under `spawnpool run`.
#[inline(always)]
pub fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

pub(super) fn set_recording(is_recording: bool) {
    IS_RECORDING.store(is_recording, Relaxed);
    update_watching();
}

/// Whether the recorder wants to hear of every call.
#[inline(always)]
pub fn is_watching() -> bool {
    IS_WATCHING.load(Relaxed)
}

/// From then on, every budget has a path number, and `peak` hears of every change.
#[inline(always)]
pub(super) fn has_ever_watched() -> bool {
    HAS_EVER_WATCHED.load(Relaxed)
}

pub(super) fn update_watching() {
    let is_watching = (is_recording() || stacks::has_interval()) && !is_fork_child();
    fork::register();
    if is_watching {
        follow_budgets();
    }
    IS_WATCHING.store(is_watching, Relaxed);
    stacks::note_change_of_rate();
    roster::shut_fast_paths();
}

/// The first call numbers the budgets, and tells `peak` what they hold.
pub(super) fn follow_budgets() {
    if !HAS_EVER_WATCHED.swap(true, Relaxed) {
        uncharged(|| {
            let mut budgets = Vec::from([NodeRef::built_in()]);
            let paused = sweep::pause();
            list_budgets(&mut budgets).for_each(drop);
            drop(paused);
            // A list that ran out of room has some twice.
            budgets.sort_unstable_by_key(|budget| core::ptr::from_ref(&**budget));
            budgets.dedup();
            budgets.iter().for_each(|budget| _ = paths::of_budget(budget));
            for budget in &budgets {
                let bytes = budget.block_and_heap_bytes().cast_signed();
                peak::add(paths::of_budget(budget), bytes, budget.parent().is_none());
            }
        });
    }
}

/// Whether this is the child of a process that watched. A thread that the child does not have may hold
/// the locks of its pools' sizes, so the child leaves the recorder alone.
pub(super) fn is_fork_child() -> bool {
    IS_FORK_CHILD.load(Relaxed)
}

pub(super) fn set_fork_child(is_child: bool) {
    IS_FORK_CHILD.store(is_child && has_ever_watched(), Relaxed);
    IS_RECORDING.store(false, Relaxed);
    IS_WATCHING.store(false, Relaxed);
}
