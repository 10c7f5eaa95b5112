//! Empties the caches of threads that sleep.

#![allow(unsafe_code)]

use super::cache::Cache;
use super::heap::Heap;
use super::residency::{Schedule, WINDOW_MS};
use crate::sys::os;
use crate::sys::sync::Chained;

/// The caches that one step looks at.
const LOOKS: usize = 64;
/// While the caches' allowance is overdrawn, a thread counts as asleep after a few frames, and one step empties
/// several caches.
const QUIET_MS_IF_OVERDRAWN: usize = 50;
const MOST_IF_OVERDRAWN: usize = 4;

impl Heap {
    /// Returns whether there were any, and a fence for all threads. Without that, each is only asked,
    /// and empties its cache at its next call.
    ///
    /// The holder of the schedule is the one scavenger.
    fn scavenge<I: Iterator<Item = &'static Cache>>(
        &self,
        caches: impl Fn() -> I,
        _: &mut Schedule,
    ) -> bool {
        let is_any = caches().inspect(|cache| _ = cache.alerts.ask()).count() > 0;
        let is_fenced = is_any && os::try_fence_all_threads();
        if is_fenced {
            // SAFETY: they are ours, and nobody has asked for any cache since the fence.
            caches().for_each(|cache| unsafe { cache.scavenge(self) });
        }
        is_fenced
    }

    pub(super) fn scavenge_all(&self, schedule: &mut Schedule) {
        self.scavenge(|| self.caches.iter().filter(|cache| cache.is_worth_scavenging()), schedule);
    }

    /// Empties the next cache whose thread has stopped ticking, or the next few. Returns whether it did.
    pub(super) fn scavenge_a_sleeper(&self, now: usize, schedule: &mut Schedule) -> bool {
        let (least_ms, most) = match self.cache_allowance.is_overdrawn() {
            true => (QUIET_MS_IF_OVERDRAWN, MOST_IF_OVERDRAWN),
            false => (2 * WINDOW_MS, 1),
        };
        let is_forgotten = |cache: &Cache| {
            let quiet_ms = now.wrapping_sub(cache.upkeep.last_tick.get()).cast_signed();
            quiet_ms >= least_ms.cast_signed() && !cache.is_busy() && cache.is_worth_scavenging()
        };
        let rest = schedule.last_cache.map_or(&self.caches, Cache::rest).iter();
        let round =
            rest.chain(self.caches.iter()).take(LOOKS.min(self.caches.iter().take(LOOKS).count()));
        let mut found = round
            .inspect(|&cache| schedule.last_cache = Some(cache))
            .filter(|cache| is_forgotten(cache));
        let sleepers: [_; MOST_IF_OVERDRAWN] =
            core::array::from_fn(|index| (index < most).then(|| found.next())?);
        self.scavenge(|| sleepers.into_iter().flatten(), schedule)
    }
}
