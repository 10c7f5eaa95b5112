//! Notes when a budget goes over its limit.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// It rings as the budget goes over, and not again until it has been back within.
pub(crate) struct Alarm {
    is_over: AtomicBool,
    has_rung: AtomicBool,
    is_unheard: AtomicBool,
}

impl Alarm {
    pub(super) const fn new() -> Self {
        let [is_over, has_rung, is_unheard] = [const { AtomicBool::new(false) }; 3];
        Self { is_over, has_rung, is_unheard }
    }

    #[inline(always)]
    pub(crate) fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    /// Returns whether it rang.
    #[inline]
    pub(super) fn set_over(&self, is_over: bool) -> bool {
        let rings = is_over != self.is_over() && !self.is_over.swap(is_over, Relaxed) && is_over;
        if rings {
            self.ring();
        }
        rings
    }

    pub(super) fn ring(&self) {
        self.has_rung.store(true, Relaxed);
        self.is_unheard.store(true, Relaxed);
    }

    pub(super) fn has_rung(&self) -> bool {
        self.has_rung.load(Relaxed)
    }

    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn is_unheard(&self) -> bool {
        self.is_unheard.load(Relaxed)
    }

    /// Whether it has rung since the last call.
    #[cfg(feature = "std")]
    pub(super) fn hear(&self) -> bool {
        self.is_unheard() && self.is_unheard.swap(false, Relaxed)
    }

    /// Forgets that it has rung.
    #[cfg(feature = "std")]
    pub(super) fn reset(&self, is_over: bool) {
        self.is_over.store(is_over, Relaxed);
        self.has_rung.store(false, Relaxed);
        self.is_unheard.store(false, Relaxed);
    }
}
