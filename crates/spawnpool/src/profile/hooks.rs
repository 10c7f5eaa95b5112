//! Installs the hooks by which the lower layers reach the recorder.

use alloc::boxed::Box;
use core::alloc::Layout;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{demand, ended, recording, sizes, state};
use crate::backing::{DemandHook, SizeWatch};
use crate::budget::{self, Ended, NodeRef, Reading, RecorderHook};
use crate::checks;
use crate::sys::fork::RecorderForkHook;
use crate::sys::{Hooks, os, thread};
use crate::tracked::charging::{Block, Sampler, SamplerHook};

impl RecorderHook for Hooks {
    #[inline]
    fn start_once() {
        static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
        if !HAS_LOOKED.load(Relaxed) && !HAS_LOOKED.swap(true, Relaxed) {
            if checks::ARE_ON {
                os::at_exit(budget::list_unfreed);
            }
            recording::start_from_environment();
        }
    }

    fn note_ended(ended: Ended<'_>) {
        ended::note(ended);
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
            demand::note_peak(name, last.kind, shape, peak);
        }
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
    fn in_child() {
        state::stop_in_fork_child();
    }
}
