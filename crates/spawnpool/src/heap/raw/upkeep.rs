//! The chores that a background thread would do, which each thread does as it allocates instead.
//!
//! Every few hundred calls a thread *ticks*: it reads the clock, and does what is due. One chore is to *sweep* its
//! cache, which empties the bins that have gone unused.

use core::cell::Cell;

use super::cache::SlowPath;
use super::residency::WINDOW_MS;
use crate::sys::os;
use crate::sys::sync::Gauge;

/// A cache is swept each second, and whenever the heap has grown by this much or by a 32nd.
const SWEEP_GROWTH: usize = 1 << 20;
/// A thread that ticks this often within one reading of the clock calls often enough that it need not tick at every
/// call.
const BUSY_TICKS: usize = 8;

pub(super) struct Upkeep {
    /// The time of the last tick, in milliseconds. Other threads read it to see whether this thread sleeps.
    pub(super) last_tick: Gauge,
    ticks_since: Cell<usize>,
    last_sweep: Cell<usize>,
    sweeps_at_bytes: Cell<usize>,
}

impl Upkeep {
    pub(super) const fn new() -> Self {
        Self {
            last_tick: Gauge::new(0),
            ticks_since: Cell::new(0),
            last_sweep: Cell::new(0),
            sweeps_at_bytes: Cell::new(0),
        }
    }

    /// Starts afresh, for a cache that is empty and whose thread is awake.
    pub(super) fn restart(&self) {
        self.last_tick.set(os::milliseconds());
        self.sweeps_at_bytes.set(0);
    }
}

impl SlowPath<'_> {
    #[inline(never)]
    pub(super) fn tick(&self) {
        let Some(cache) = self.cache() else { return };
        let (upkeep, resident, now) =
            (&cache.upkeep, self.heap.residency.bytes(), os::milliseconds());
        if resident >= upkeep.sweeps_at_bytes.get() {
            self.sweep_and_plan();
        }
        if upkeep.last_tick.get() != now {
            self.tick_at(now);
        }
        // While there is memory to return, a thread that allocates seldom ticks at every call.
        upkeep.ticks_since.update(|ticks| ticks.saturating_add(1));
        cache
            .alerts
            .set_eager(upkeep.ticks_since.get() < BUSY_TICKS && self.heap.residency.has_work());
    }

    pub(super) fn tick_at(&self, now: usize) {
        let Some(cache) = self.cache() else { return };
        cache.upkeep.last_tick.set(now);
        cache.upkeep.ticks_since.set(0);
        let windows = now.wrapping_sub(cache.upkeep.last_sweep.get()) / WINDOW_MS;
        if windows > 0 {
            cache.upkeep.last_sweep.set(now);
            cache.age(windows);
            self.sweep_and_plan();
        }
        self.heap.step(now);
    }

    fn sweep_and_plan(&self) {
        let (Some(cache), resident) = (self.cache(), self.heap.residency.bytes()) else { return };
        cache.upkeep.sweeps_at_bytes.set(resident + SWEEP_GROWTH.max(resident / 32));
        self.sweep();
    }
}
