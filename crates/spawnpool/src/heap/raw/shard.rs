//! A shard: some pages and some regions, each behind its own lock.
//!
//! No thread holds two `pages` locks or two `spans` locks, and `pages` comes before `spans`.

use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicUsize;

use super::mailbox::Mailbox;
use super::pages::Pages;
use super::region::View;
use super::spans::Spans;
use crate::heap::route::SPAN_UNIT;
use crate::sys::sync::{Counter, Gauge, Mutex, MutexGuard};

pub(super) const SHARDS: usize = 32;

pub(super) struct Shard {
    pub(super) pages: HintedMutex<Pages>,
    pub(super) spans: HintedMutex<Spans>,
    pub(super) mailbox: Mailbox,
    pub(super) threads: AtomicUsize,
}

impl Shard {
    pub(super) const fn new() -> Self {
        Self {
            pages: HintedMutex::new(Pages::new()),
            spans: HintedMutex::new(Spans::new()),
            mailbox: Mailbox::new(),
            threads: AtomicUsize::new(0),
        }
    }
}

/// A value that sums up in one word, its *hint*, what it has to allocate, for threads that do not hold its lock.
pub(super) trait Hinted {
    fn hint(&self) -> usize;

    fn dirty_bytes(&self) -> usize {
        0
    }
}

impl Hinted for Pages {
    fn hint(&self) -> usize {
        self.lists.total()
    }
}

impl Hinted for Spans {
    fn hint(&self) -> usize {
        self.ranks(View::Free) << 16 | self.ranks(View::Dirty)
    }

    fn dirty_bytes(&self) -> usize {
        self.dirty_units * SPAN_UNIT
    }
}

/// From the hint of a `Spans`, a bit for each rank (see `spans.rs`) that has a region in this view.
pub(super) fn hinted_ranks(hint: usize, view: View) -> usize {
    hint >> (16 * view as usize) & 0xFFFF
}

/// A mutex that also publishes its value's hint.
#[repr(C, align(128))]
pub(super) struct HintedMutex<T> {
    pub(super) acquisitions: Counter,
    /// The count of acquisitions when a waiter last gave up. While the count is the same, so is the holder, and waiting
    /// again would be in vain.
    stuck_at: Gauge,
    /// The value's dirty bytes at the last unlock.
    dirty_bytes: Gauge,
    value: Mutex<T>,
    /// The value's hint at the last unlock. The field is on another cache line than the lock, so readers do not slow
    /// the holder.
    pub(super) hint: Gauge,
}

impl<T: Hinted> HintedMutex<T> {
    const fn new(value: T) -> Self {
        Self {
            acquisitions: Counter::new(),
            stuck_at: Gauge::new(0),
            dirty_bytes: Gauge::new(0),
            value: Mutex::new(value),
            hint: Gauge::new(0),
        }
    }

    #[inline]
    pub(super) fn lock(&self) -> HintedGuard<'_, T> {
        self.guard(self.value.lock())
    }

    /// `None` if the holder takes more than a few microseconds.
    #[inline]
    pub(super) fn lock_soon(&self) -> Option<HintedGuard<'_, T>> {
        self.try_lock().or_else(|| self.wait_briefly())
    }

    #[cold]
    fn wait_briefly(&self) -> Option<HintedGuard<'_, T>> {
        let holder = self.acquisitions.low();
        if self.stuck_at.get() == holder {
            return None;
        }
        let guard = self.value.lock_soon().map(|value| self.guard(value));
        if guard.is_none() {
            self.stuck_at.set(holder);
        }
        guard
    }

    pub(super) fn lock_if(&self, waits: bool) -> Option<HintedGuard<'_, T>> {
        if waits { Some(self.lock()) } else { self.try_lock() }
    }

    pub(super) fn dirty_bytes(&self) -> usize {
        self.dirty_bytes.get()
    }

    #[inline]
    pub(super) fn try_lock(&self) -> Option<HintedGuard<'_, T>> {
        self.value.try_lock().map(|value| self.guard(value))
    }

    pub(super) fn set_frozen(&self, is_frozen: bool) {
        self.value.set_frozen(is_frozen);
    }

    #[inline]
    fn guard<'a>(&'a self, value: MutexGuard<'a, T>) -> HintedGuard<'a, T> {
        self.acquisitions.increment();
        HintedGuard { value, mutex: self }
    }
}

pub(super) struct HintedGuard<'a, T: Hinted> {
    value: MutexGuard<'a, T>,
    mutex: &'a HintedMutex<T>,
}

impl<T: Hinted> Deref for HintedGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Hinted> DerefMut for HintedGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Hinted> Drop for HintedGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let hint = T::hint(self);
        if self.mutex.hint.get() != hint {
            self.mutex.hint.set(hint);
        }
        self.mutex.dirty_bytes.set(T::dirty_bytes(self));
    }
}
