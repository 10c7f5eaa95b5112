//! Words that any thread writes without a lock. Whoever reads one sees what its writers did before.

use crate::sys::sync::atomic::{AtomicU64, Ordering};

/// Up to 64 flags.
#[derive(Default)]
pub(crate) struct Marks(AtomicU64);

impl Marks {
    pub(crate) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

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

    pub(crate) fn remove(&self, bits: u64) {
        self.0.fetch_and(!bits, Ordering::AcqRel);
    }

    /// Clears them all, and gives those that were set.
    #[inline]
    pub(crate) fn take(&self) -> u64 {
        self.0.swap(0, Ordering::AcqRel)
    }
}

/// A sum that wraps.
#[derive(Default)]
pub(crate) struct SharedSum(AtomicU64);

impl SharedSum {
    pub(crate) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    /// Gives the new sum. Adding nothing writes nothing.
    #[inline]
    pub(crate) fn add(&self, amount: u64) -> u64 {
        match amount {
            0 => self.get(),
            _ => self.0.fetch_add(amount, Ordering::AcqRel).wrapping_add(amount),
        }
    }

    /// Only for a thread that has it to itself.
    pub(crate) fn clear(&self) {
        self.0.store(0, Ordering::Relaxed);
    }
}
