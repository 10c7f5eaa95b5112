//! One thread's part of the recorder: its counts of sizes, and its countdown to the next stack.

use alloc::string::String;

#[cfg(feature = "sites")]
use super::sites::Countdown;
use super::sizes::Tally;
use crate::sys::Hooks;
use crate::sys::thread::{self, RecorderThreadHook, ThreadPart};
use crate::tracked::charging::{Block, Sampler};
use crate::tracked::owners::owner_path;

pub(crate) struct ThreadSampler {
    #[cfg(feature = "sites")]
    countdown: Countdown,
    sizes: Tally,
}

impl RecorderThreadHook for Hooks {
    type Part = ThreadSampler;
}

impl ThreadPart for ThreadSampler {
    const UNUSED: Self = Self {
        #[cfg(feature = "sites")]
        countdown: Countdown::new(),
        sizes: Tally::new(),
    };

    fn end(&self) {
        self.sizes.publish_all();
    }
}

impl ThreadSampler {
    /// Returns whether the stack was sampled.
    #[inline(always)]
    #[cfg_attr(not(feature = "sites"), expect(unused_variables))]
    fn consider(&self, address: usize, bytes: usize, budget: &dyn Fn() -> String) -> bool {
        #[cfg(feature = "sites")]
        return self.countdown.consider(address, bytes, budget);
        #[cfg(not(feature = "sites"))]
        false
    }
}

impl Sampler for ThreadSampler {
    #[inline(always)]
    fn allocated(&self, block: Block) -> bool {
        block.size_number.inspect(|&number| self.sizes.count(number, 1));
        self.consider(block.address, block.bytes, &|| owner_path(block.owner))
    }

    #[inline(always)]
    fn freed(&self, block: Block, is_sampled: bool) {
        block.size_number.inspect(|&number| self.sizes.count(number, -1));
        if is_sampled {
            forget(block.address);
        }
    }
}

/// Perhaps samples the stack for a value of a pool.
pub(super) fn consider(address: usize, bytes: usize, budget: &dyn Fn() -> String) {
    thread::with(|state| state.recorder.consider(address, bytes, budget));
}

/// Ends the sample at this address, if there is one.
pub(super) fn forget(_address: usize) {
    #[cfg(feature = "sites")]
    super::sites::forget(_address);
}
