//! Installs the hooks by which the lower layers reach the recorder.

use alloc::boxed::Box;
use core::alloc::Layout;
use core::sync::atomic::Ordering::Relaxed;

use super::recording::{self, HAS_READ_ENVIRONMENT};
use super::{demand, ended, frame_log, paths, peak, sampler, sizes, stacks, state};
use crate::backing::{DemandHook, SizeWatch, Value, ValueHook};
use crate::budget::{self, Budget, Ended, NodeRef, PathNumber, Reading, RecorderHook};
use crate::checks;
use crate::stats::OwnerKind;
use crate::sys::fork::RecorderForkHook;
use crate::sys::{Hooks, os, thread};
use crate::tracked::charging::{Block, Sampler, SamplerHook};

/// The variables ask for no recording if the game has come to ask for one itself.
#[inline]
pub(super) fn start_once(may_record: bool) {
    if !HAS_READ_ENVIRONMENT.load(Relaxed) && !HAS_READ_ENVIRONMENT.swap(true, Relaxed) {
        if checks::ARE_ON {
            os::at_exit(budget::list_unfreed);
        }
        recording::read_environment(may_record);
    }
}

/// Whether `peak` follows the budgets.
#[inline]
fn is_following() -> bool {
    state::has_ever_watched() && !state::is_fork_child()
}

impl RecorderHook for Hooks {
    #[inline]
    fn start_once() {
        start_once(true);
    }

    #[inline]
    fn number_path(budget: &NodeRef) {
        if is_following() {
            paths::of_budget(budget);
        }
    }

    #[inline]
    fn note_blocks(budget: &NodeRef, change: isize) {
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

    fn keep_peaks(top: &NodeRef) {
        ended::keep_peaks(top);
    }
}

impl DemandHook for Hooks {
    fn new_watch() -> Option<Box<dyn SizeWatch>> {
        state::is_watching().then(demand::new_watch)
    }

    fn note_last_demand(name: &str, last: &Reading) {
        if let Some((shape, peak)) = last.demand {
            demand::note_peak(name, last.kind, demand::Mark::Values(shape), peak);
        }
    }
}

impl ValueHook for Hooks {
    #[inline]
    fn path_of(budget: &Budget, name: Option<&str>, kind: OwnerKind) -> Option<PathNumber> {
        let budget = state::is_watching().then(|| paths::of_budget(budget.node()))?;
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
}

impl SamplerHook for Hooks {
    #[inline(always)]
    fn is_watching() -> bool {
        state::is_watching()
    }

    #[inline]
    fn size_number(asked: Layout) -> Option<u8> {
        state::is_watching().then(|| sizes::number_of(asked))?
    }

    fn note_published(path: PathNumber, change: isize, is_top: bool) {
        peak::add(path, change, is_top);
    }
}

impl Sampler for Hooks {
    #[inline]
    fn allocated(&self, block: Block) -> bool {
        state::is_watching() && thread::with(|state| state.recorder.allocated(block))
    }

    #[inline]
    fn freed(&self, block: Block, is_sampled: bool) {
        if is_sampled || block.size_number.is_some() {
            thread::with(|state| state.recorder.freed(block, is_sampled));
        }
    }
}

impl RecorderForkHook for Hooks {
    fn set_frozen(is_frozen: bool) {
        frame_log::set_frozen(is_frozen);
        ended::NEW.set_frozen(is_frozen);
        demand::set_frozen(is_frozen);
        stacks::set_frozen(is_frozen);
        paths::set_frozen(is_frozen);
    }

    fn in_child() {
        state::set_fork_child(true);
    }
}
