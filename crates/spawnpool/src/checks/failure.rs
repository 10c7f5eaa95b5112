//! Makes a chosen allocation fail, to test how a game copes.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{ARE_ON, IfOn};

static WAS_EVER_SET: AtomicBool = AtomicBool::new(false);

/// Whether any countdown may be running. If not, none needs a tick.
#[inline(always)]
pub(crate) fn may_fail() -> bool {
    ARE_ON && WAS_EVER_SET.load(Relaxed)
}

/// The allocations until one fails, or 0.
pub(crate) struct FailureCountdown(IfOn<AtomicUsize>);

impl FailureCountdown {
    pub(crate) const fn new() -> Self {
        Self([const { AtomicUsize::new(0) }; _])
    }

    #[cfg(feature = "checks")]
    pub(crate) fn set(&self, allocations: usize) {
        WAS_EVER_SET.store(true, Relaxed);
        self.0[0].store(allocations, Relaxed);
    }

    pub(crate) fn cancel(&self) {
        self.0.iter().for_each(|left| left.store(0, Relaxed));
    }

    /// Counts an allocation, and returns whether it is the one that must fail.
    pub(crate) fn tick(&self) -> bool {
        self.0.iter().any(|left| left.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)) == Ok(1))
    }
}
