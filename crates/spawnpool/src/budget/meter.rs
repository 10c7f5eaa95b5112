//! The bytes of a budget that the tracked heap has a part in.
//!
//! The heap must count without waiting for a latch, and must not keep the budget alive. So such a budget has a
//! meter, which is all atomics and is never freed, with a copy of its booked bytes and its limit.

use core::sync::atomic::{AtomicIsize, AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::alarm::Alarm;
use crate::sys::sync::Gauge;

/// A count of bytes, rounded up to KiB. It takes half a word, which keeps a meter within one cache line.
struct Kib(AtomicU32);

impl Kib {
    #[inline]
    fn get(&self) -> usize {
        (self.0.load(Relaxed) as usize).saturating_mul(1024)
    }

    #[inline]
    fn of(bytes: usize) -> u32 {
        bytes.div_ceil(1024).try_into().unwrap_or(u32::MAX)
    }

    #[inline]
    fn set(&self, bytes: usize) {
        self.0.store(Self::of(bytes), Relaxed);
    }
}

pub(crate) struct Meter {
    /// Here and below, as threads have published them. A free may come before its allocation.
    heap_bytes: AtomicIsize,
    booked_bytes: Gauge,
    slack: Kib,
    heap_peak: Kib,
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
        self.booked_bytes.get().saturating_add(self.heap_bytes())
    }

    #[inline]
    pub(super) fn set_booked(&self, bytes: usize, slack: usize) {
        self.booked_bytes.set(bytes);
        self.slack.set(slack);
    }

    pub(super) fn heap_peak(&self) -> usize {
        self.heap_peak.get()
    }

    /// Makes what it holds now its peak.
    pub(super) fn reset_peak(&self) {
        self.heap_peak.set(self.heap_bytes());
        self.peak.store(self.reserved_bytes(), Relaxed);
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
            booked_bytes: Gauge::new(0),
            slack: Kib(AtomicU32::new(0)),
            heap_peak: Kib(AtomicU32::new(0)),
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
            if self.heap_bytes() > self.heap_peak() {
                self.heap_peak.0.fetch_max(Kib::of(self.heap_bytes()), Relaxed);
            }
        }
    }

    /// Whether its bytes may be on the other side of the limit than the alarm knows.
    #[inline]
    pub(crate) fn has_crossed_limit(&self) -> bool {
        let (most, limit) = (self.reserved_bytes(), self.limit.get());
        if self.alarm.is_over() {
            most.saturating_sub(self.slack.get()) <= limit
        } else {
            most > limit
        }
    }

    /// Whether shares have credit under a limit here, of which the heap may take the room.
    #[inline]
    pub(crate) fn has_slack_under_limit(&self) -> bool {
        self.slack.get() > 0 && self.limit.get() != super::balance::NO_LIMIT
    }

    /// Tells the alarm, unless the least and the most that its bytes can be disagree. A false alarm
    /// would blame an innocent budget.
    pub(crate) fn update_alarm(&self, [least_heap, most_heap]: [usize; 2]) {
        let (booked, limit) = (self.booked_bytes.get(), self.limit.get());
        let least = booked.saturating_sub(self.slack.get()).saturating_add(least_heap) > limit;
        let most = booked.saturating_add(most_heap) > limit;
        if least == most {
            self.alarm.set_over(least);
        }
    }

    /// Makes a clear one this budget's, whose latch is held.
    pub(crate) fn start(&self, budget: &super::node::Node) {
        self.set_booked(budget.booked_bytes(), budget.balance.slack.get());
        self.limit.set(budget.balance.alarm_limit());
        self.alarm.reset(budget.alarm.is_over());
        self.path.set(budget.path_number());
    }

    pub(crate) fn clear(&self) {
        self.heap_bytes.store(0, Relaxed);
        self.set_booked(0, 0);
        self.limit.set(super::balance::NO_LIMIT);
        self.reset_peak();
        self.alarm.reset(false);
        self.path.set(None);
    }
}
