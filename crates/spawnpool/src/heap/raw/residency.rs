//! How much stays resident: `trim`, and the gradual purge of idle memory.
//!
//! Memory is idle if it was free for a whole second. Half of that goes back over the next second,
//! in steps, so a loop that reuses its memory more often than that never faults it in again.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::cache::Cache;
use super::heap::Heap;
use super::purge::Age;
use super::region::View;
use super::shard::hinted_ranks;
use crate::sys::sync::{Gauge, Lock};

pub(super) const WINDOW_MS: usize = 1000;
const STEP_MS: usize = 10;
/// The least that goes back in a window, so that halving comes to an end.
const LEAST_IN_A_WINDOW: usize = 8 << 20;
/// The most in one step, which bounds the pause of the call that does it.
const MOST_IN_A_STEP: usize = 32 << 20;
/// Idle memory up to this much is not worth a system call.
const NEGLIGIBLE: usize = 1 << 20;
const WORTH_MAKING_WAY: usize = 128 * 1024;

#[repr(align(128))]
pub(super) struct Residency {
    /// Bytes of our regions that are in use or dirty.
    resident: AtomicUsize,
    pub(super) fallback_bytes: AtomicUsize,
    /// What `reserve` asked us to keep.
    floor: AtomicUsize,
    /// How high the two together may go before dirty memory makes way for a large block.
    ceiling: AtomicUsize,
    /// Counts the trims, so that other threads learn to empty their caches.
    pub(super) trims: AtomicUsize,
    /// Held by the one thread that is returning idle memory. It guards the rest.
    pub(super) lock: Lock,
    last_step: Gauge,
    window_start: Gauge,
    bytes_each_ms: Gauge,
}

impl Residency {
    pub(super) const fn new() -> Self {
        Self {
            resident: AtomicUsize::new(0),
            fallback_bytes: AtomicUsize::new(0),
            floor: AtomicUsize::new(0),
            ceiling: AtomicUsize::new(0),
            trims: AtomicUsize::new(0),
            lock: Lock::new(),
            last_step: Gauge::new(0),
            window_start: Gauge::new(0),
            bytes_each_ms: Gauge::new(0),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.resident.load(Relaxed)
    }

    pub(super) fn with_fallback(&self) -> usize {
        self.bytes().saturating_add(self.fallback_bytes.load(Relaxed))
    }

    pub(super) fn is_reserved(&self) -> bool {
        self.floor.load(Relaxed) > 0
    }

    #[inline]
    pub(super) fn gain(&self, bytes: usize) {
        if bytes > 0 {
            self.resident.fetch_add(bytes, Relaxed);
            self.ceiling.fetch_max(self.with_fallback(), Relaxed);
        }
    }

    /// Until a trim, it purges nothing that would make the heap smaller than it is now.
    pub(super) fn keep_all(&self) {
        self.floor.fetch_max(self.bytes(), Relaxed);
    }

    fn above_floor(&self) -> usize {
        self.bytes().saturating_sub(self.floor.load(Relaxed))
    }
}

impl Heap {
    /// Returns up to `bytes` to the OS.
    pub(super) fn purge(&self, bytes: usize, age: Age) -> usize {
        let (bytes, mut purged) = (bytes.min(self.residency.above_floor()), 0);
        for (_, shard) in self.shards_from(0) {
            if purged < bytes && hinted_ranks(shard.spans.hint.get(), View::Dirty) != 0 {
                purged += shard.spans.lock().purge(bytes - purged, age);
            }
        }
        self.residency.resident.fetch_sub(purged, Relaxed);
        purged
    }

    /// Does whatever step of the gradual return is due at `now`, in milliseconds.
    pub(super) fn purge_idle(&self, now: usize) {
        let state = &self.residency;
        // A thread can come with a time that another has already passed.
        let since =
            |then: &Gauge| now.wrapping_sub(then.get()).cast_signed().max(0).cast_unsigned();
        let is_first = state.last_step.get() == 0;
        if !is_first && since(&state.last_step) < STEP_MS {
            return;
        }
        let Some(_held) = state.lock.try_hold() else { return };
        if is_first {
            state.last_step.set(now);
            state.window_start.set(now);
        }
        let elapsed = since(&state.last_step);
        state.last_step.add(elapsed);
        if since(&state.window_start) >= WINDOW_MS {
            state.window_start.set(now);
            let idle: usize =
                self.shards_from(0).map(|(_, shard)| shard.spans.lock().begin_window()).sum();
            let due = if idle > NEGLIGIBLE { (idle / 2).max(LEAST_IN_A_WINDOW) } else { 0 };
            state.bytes_each_ms.set(due / WINDOW_MS);
        }
        let step = state.bytes_each_ms.get().saturating_mul(elapsed).min(MOST_IN_A_STEP);
        if step > 0 && self.purge(step, Age::Idle) == 0 {
            state.bytes_each_ms.set(0);
        }
    }

    /// Before a large block that our dirty memory cannot serve takes the process to a new peak, as
    /// much of that goes back. Each time the ceiling rises a little, so that a loop which alternates
    /// between sizes soon stops paying for that in page faults.
    pub(super) fn make_way_for(&self, bytes: usize) {
        let state = &self.residency;
        let wanted = state.with_fallback().saturating_add(bytes);
        let excess = wanted.saturating_sub(state.ceiling.load(Relaxed)).min(bytes);
        if excess >= WORTH_MAKING_WAY {
            let purged = self.purge(excess, Age::Any);
            state.ceiling.fetch_add(purged / 8, Relaxed);
        }
    }

    pub(super) fn count_fallback(&self, old: usize, new: usize) {
        self.residency.fallback_bytes.fetch_add(new.wrapping_sub(old), Relaxed);
        self.residency.ceiling.fetch_max(self.residency.with_fallback(), Relaxed);
    }

    pub(in crate::heap) fn trim(&self, cache: &Cache) {
        self.residency.floor.store(0, Relaxed);
        self.purge_all(cache);
    }

    /// All that a `reserve` does not keep.
    #[cold]
    pub(super) fn purge_all(&self, cache: &Cache) {
        self.residency.trims.fetch_add(1, Relaxed);
        cache.empty(self);
        self.purge(usize::MAX, Age::Any);
    }
}
