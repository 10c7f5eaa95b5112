//! Installs the hook by which the lower layers reach the recorder.

use alloc::sync::Arc;
use core::alloc::Layout;
use core::sync::atomic::Ordering::Relaxed;

use super::recording::{self, HAS_READ_ENVIRONMENT};
use super::{demand, ended, frame_log, paths, peak, sampler, sizes, stacks, state};
use crate::budget::{
    self, Budget, DemandCounter, Ended, HeapBlock, PathNumber, Reading, RecorderHook, Value,
};
use crate::checks;
use crate::stats::OwnerKind;
use crate::sys::{Hooks, os, thread};

/// Reads the environment variables, on the first call only. `record` passes false for `may_record`, so that the
/// variables do not start a recording ahead of the game's own.
#[inline]
pub(super) fn start_once(may_record: bool) {
    if !HAS_READ_ENVIRONMENT.load(Relaxed) && !HAS_READ_ENVIRONMENT.swap(true, Relaxed) {
        if checks::ARE_ON {
            os::at_exit(budget::list_unfreed);
        }
        recording::read_environment(may_record);
    }
}

/// Whether changes in the budgets' bytes must be passed to the `peak` module.
#[inline]
fn is_following() -> bool {
    state::has_ever_profiled() && !state::is_fork_child()
}

impl RecorderHook for Hooks {
    #[inline]
    fn start_once() {
        start_once(true);
    }

    #[inline]
    fn number_path(budget: &Budget) {
        if is_following() {
            paths::of_budget(budget);
        }
    }

    #[inline]
    fn note_blocks(budget: &Budget, change: isize) {
        if is_following() {
            peak::add_upwards(paths::of_budget(budget), change);
        }
    }

    #[inline]
    fn note_ended<'a>(ended: impl FnOnce() -> Ended<'a>) {
        if state::is_recording() {
            ended::note(ended());
        }
    }

    fn keep_peaks(top: &Budget) {
        ended::keep_peaks(top);
    }

    fn new_demand_counter(name: &str, is_shared: bool) -> Option<Arc<dyn DemandCounter>> {
        state::is_profiling().then(|| demand::new_counter(name, is_shared))
    }

    fn note_last_demand(name: &str, last: &Reading) {
        if let Some((shape, peak)) = last.demand {
            demand::note_peak(name, last.kind, demand::Mark::Values(shape), peak);
        }
    }

    #[inline]
    fn path_of(budget: &Budget, name: Option<&str>, kind: OwnerKind) -> Option<PathNumber> {
        let budget = state::is_profiling().then(|| paths::of_budget(budget))?;
        Some(name.map_or(budget, |name| paths::child(budget, kind, name)))
    }

    #[inline]
    fn value_allocated(value: Value) {
        sampler::value_allocated(value);
    }

    #[inline]
    fn values_changed(path: PathNumber, bytes: isize) {
        sampler::values_changed(path, bytes);
    }

    #[inline]
    fn values_ended(kind: OwnerKind, key: usize) {
        stacks::note_free(key, kind);
    }

    #[inline(always)]
    fn is_profiling() -> bool {
        state::is_profiling()
    }

    #[inline]
    fn size_number(asked: Layout) -> Option<u8> {
        state::is_profiling().then(|| sizes::number_of(asked))?
    }

    fn note_heap_bytes(path: PathNumber, change: isize, is_top: bool) {
        peak::add(path, change, is_top);
    }

    #[inline]
    fn block_allocated(block: HeapBlock) -> bool {
        thread::with(|state| state.parts.recorder.allocated(block))
    }

    #[inline]
    fn block_freed(block: HeapBlock, is_sampled: bool) {
        if is_sampled || block.size_number.is_some() {
            thread::with(|state| state.parts.recorder.freed(block, is_sampled));
        }
    }
}

pub(crate) fn set_frozen(is_frozen: bool) {
    frame_log::set_frozen(is_frozen);
    ended::NEW.set_frozen(is_frozen);
    demand::set_frozen(is_frozen);
    stacks::set_frozen(is_frozen);
    paths::set_frozen(is_frozen);
}

pub(crate) fn stop_in_child() {
    state::set_fork_child(true);
}
