//! Notes when a budget goes over its limit.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A budget's alarm, which rings as the budget goes over its limit, and not again until it has been back within.
pub(crate) struct Alarm {
    is_over: AtomicBool,
    has_rung: AtomicBool,
    is_unread: AtomicBool,
}

impl Alarm {
    pub(super) const fn new() -> Self {
        let [is_over, has_rung, is_unread] = [const { AtomicBool::new(false) }; 3];
        Self { is_over, has_rung, is_unread }
    }

    #[inline(always)]
    pub(super) fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    /// Notes whether the budget is over its limit, and returns whether the alarm rang. The caller holds the budget's
    /// lock.
    pub(super) fn set_over(&self, is_over: bool) -> bool {
        let rings = is_over && !self.is_over();
        self.is_over.store(is_over, Relaxed);
        if rings {
            self.has_rung.store(true, Relaxed);
            self.is_unread.store(true, Relaxed);
        }
        rings
    }

    /// Whether the budget has ever held more than the limit of the time.
    pub(super) fn has_rung(&self) -> bool {
        self.has_rung.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_unread(&self) -> bool {
        self.is_unread.load(Relaxed)
    }

    /// Returns whether the alarm has rung since the last call.
    pub(crate) fn read(&self) -> bool {
        self.is_unread() && self.is_unread.swap(false, Relaxed)
    }

    pub(super) fn clear(&self) {
        [&self.is_over, &self.has_rung, &self.is_unread]
            .into_iter()
            .for_each(|flag| flag.store(false, Relaxed));
    }
}
