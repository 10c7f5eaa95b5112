//! The bytes of a budget that the tracked heap has a part in.
//!
//! The heap must not wait for a latch, and must not keep the budget alive. So such a budget has a
//! meter, which is all atomics and is never freed, with a copy of its blocks and its limit.

use core::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

use super::alarm::Alarm;
use crate::sys::sync::Gauge;

pub(crate) struct Meter {
    /// Here and below, as threads have published them. A free may come before its allocation.
    heap_bytes: AtomicIsize,
    pub(super) block_bytes: Gauge,
    pub(super) limit: Gauge,
    pub(super) peak: AtomicUsize,
    pub(crate) alarm: Alarm,
    #[cfg(feature = "std")]
    pub(crate) path: super::path_number::SharedPathNumber,
}

impl Meter {
    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        self.heap_bytes.load(Relaxed).max(0).cast_unsigned()
    }

    #[inline]
    pub(super) fn reserved_bytes(&self) -> usize {
        self.block_bytes.get().saturating_add(self.heap_bytes())
    }

    #[inline]
    pub(super) fn raise_peak(&self, bytes: usize) {
        if bytes > self.peak.load(Relaxed) {
            self.peak.fetch_max(bytes, Relaxed);
        }
    }
}

#[cfg(feature = "std")]
impl Meter {
    pub(crate) const fn new() -> Self {
        Self {
            heap_bytes: AtomicIsize::new(0),
            block_bytes: Gauge::new(0),
            limit: Gauge::new(super::balance::NO_LIMIT),
            peak: AtomicUsize::new(0),
            alarm: Alarm::new(),
            path: super::path_number::SharedPathNumber::new(),
        }
    }

    #[inline]
    pub(crate) fn add_heap_bytes(&self, change: isize) {
        self.heap_bytes.fetch_add(change, Relaxed);
        if change > 0 {
            self.raise_peak(self.reserved_bytes());
        }
    }

    /// Whether its bytes are on the other side of the limit than the alarm knows.
    #[inline]
    pub(crate) fn has_crossed_limit(&self) -> bool {
        (self.reserved_bytes() > self.limit.get()) != self.alarm.is_over()
    }

    /// Tells the alarm, unless the least and the most that the heap bytes can be disagree. A false alarm
    /// would blame an innocent budget.
    pub(crate) fn update_alarm(&self, heap_bytes: [usize; 2]) {
        let (blocks, limit) = (self.block_bytes.get(), self.limit.get());
        let [least, most] = heap_bytes.map(|bytes| blocks.saturating_add(bytes) > limit);
        if least == most {
            self.alarm.set_over(least);
        }
    }

    /// Makes a clear one this budget's, whose latch is held.
    pub(crate) fn start(&self, budget: &super::node::Node) {
        self.block_bytes.set(budget.block_bytes());
        self.limit.set(budget.balance.limit.get());
        self.alarm.reset(budget.alarm.is_over());
        self.path.set(budget.path_number());
    }

    pub(crate) fn clear(&self) {
        self.heap_bytes.store(0, Relaxed);
        self.block_bytes.set(0);
        self.limit.set(super::balance::NO_LIMIT);
        self.peak.store(0, Relaxed);
        self.alarm.reset(false);
        self.path.set(None);
    }
}
