//! Words that any thread writes without a lock. Whoever reads one sees what its writers did before.

use crate::sys::sync::atomic::{AtomicU64, Ordering};

/// Up to 64 flags.
#[derive(Default)]
pub(crate) struct Marks(AtomicU64);

impl Marks {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn add(&self, bits: u64) {
        self.0.fetch_or(bits, Ordering::AcqRel);
    }

    /// Saves the write if they are there, and then orders nothing.
    #[inline]
    pub(crate) fn add_if_missing(&self, bits: u64) {
        if self.get() & bits != bits {
            self.add(bits);
        }
    }

    /// Clears them all, and gives those that were set.
    #[inline]
    pub(crate) fn take(&self) -> u64 {
        self.0.swap(0, Ordering::AcqRel)
    }
}
