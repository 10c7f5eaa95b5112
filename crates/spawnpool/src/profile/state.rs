//! Whether the run is being recorded or sampled.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{paths, peak, stacks};
use crate::budget::{list_budgets, thread_credits, uncharged};
use crate::sys::fork;

static IS_RECORDING: AtomicBool = AtomicBool::new(false);
/// Whether the run is recorded or sampled. The two are combined so that a fast path needs only one load.
static IS_PROFILING: AtomicBool = AtomicBool::new(false);
static HAS_EVER_PROFILED: AtomicBool = AtomicBool::new(false);
static IS_FORK_CHILD: AtomicBool = AtomicBool::new(false);

/// Whether a recording is in progress. In the child of a `fork` this is false, unless the child starts its own under
/// `spawnpool run`.
#[inline(always)]
pub fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

pub(super) fn set_recording(is_recording: bool) {
    IS_RECORDING.store(is_recording, Relaxed);
    update_profiling();
}

/// Whether the recorder wants to learn of every call.
#[inline(always)]
pub fn is_profiling() -> bool {
    IS_PROFILING.load(Relaxed)
}

/// Whether profiling has ever been on. From then on, every budget has a path number, and `peak` learns of every change.
#[inline(always)]
pub(super) fn has_ever_profiled() -> bool {
    HAS_EVER_PROFILED.load(Relaxed)
}

pub(super) fn update_profiling() {
    let is_profiling = (is_recording() || stacks::has_interval()) && !is_fork_child();
    fork::guard_forks();
    if is_profiling {
        follow_budgets();
    }
    IS_PROFILING.store(is_profiling, Relaxed);
    stacks::note_change_of_rate();
    thread_credits::disable_all_fast_paths();
}

/// Numbers the existing budgets, and tells `peak` what they hold. Only the first call does anything.
pub(super) fn follow_budgets() {
    if !HAS_EVER_PROFILED.swap(true, Relaxed) {
        uncharged(|| {
            let mut list = Vec::new();
            for budget in list_budgets(&mut list) {
                let (node, bytes) = (budget.node(), budget.node().recorded_bytes().cast_signed());
                peak::add(paths::of_budget(budget), bytes, node.parent().is_none());
            }
        });
    }
}

/// Whether this is the child of a process that was profiled. A thread that the child does not have may hold
/// the locks of its pools' sizes, so the child leaves the recorder alone.
pub(super) fn is_fork_child() -> bool {
    IS_FORK_CHILD.load(Relaxed)
}

pub(super) fn set_fork_child(is_child: bool) {
    IS_FORK_CHILD.store(is_child && has_ever_profiled(), Relaxed);
    IS_RECORDING.store(false, Relaxed);
    IS_PROFILING.store(false, Relaxed);
}
