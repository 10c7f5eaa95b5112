//! A word that threads agree on, and then add flags to.

use crate::sys::sync::atomic::{AtomicU32, Ordering};

/// All zeroes is an empty one. Whoever reads a flag also sees what was done before it was added.
#[derive(Default)]
pub(crate) struct Summary(AtomicU32);

impl Summary {
    #[inline(always)]
    pub(crate) fn get(&self) -> u32 {
        self.0.load(Ordering::Acquire)
    }

    /// The first offer wins.
    pub(crate) fn get_or(&self, offer: u32) -> u32 {
        let set = || self.0.compare_exchange(0, offer, Ordering::Relaxed, Ordering::Acquire);
        match self.get() {
            0 => set().err().unwrap_or(offer),
            agreed => agreed,
        }
    }

    pub(crate) fn add(&self, flag: u32) {
        self.0.fetch_or(flag, Ordering::Release);
    }

    /// Only for a thread that has it to itself.
    pub(crate) fn clear(&self) {
        self.0.store(0, Ordering::Relaxed);
    }
}
