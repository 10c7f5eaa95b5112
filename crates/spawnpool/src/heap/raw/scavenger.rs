//! Empties the caches of threads that sleep.

#![allow(unsafe_code)]

use super::cache::Cache;
use super::heap::Heap;
use super::residency::{Schedule, WINDOW_MS};
use crate::sys::os;
use crate::sys::sync::Chained;

/// The most caches that one step looks at.
const LOOKS: usize = 64;
/// While the caches' allowance is overdrawn, a thread counts as asleep after a few of a game's frames, and one step
/// empties several caches.
const QUIET_MS_IF_OVERDRAWN: usize = 50;
const MOST_IF_OVERDRAWN: usize = 4;

impl Heap {
    /// Asks the owners of `caches` for their chunks, fences all threads, and frees the chunks of those that are asleep.
    /// Returns false if there were no caches, or the OS has no such fence. Without the fence, each owner empties its
    /// own cache at its next call.
    ///
    /// Taking the `Schedule` ensures that only one thread scavenges at a time.
    fn scavenge<I: Iterator<Item = &'static Cache>>(
        &self,
        caches: impl Fn() -> I,
        _: &mut Schedule,
    ) -> bool {
        let is_any = caches().inspect(|cache| _ = cache.alerts.ask()).count() > 0;
        let is_fenced = is_any && os::try_fence_all_threads();
        if is_fenced {
            // SAFETY: the caches belong to this heap. We hold the schedule, so nobody else scavenges or has asked for a
            // cache since the fence.
            caches().for_each(|cache| unsafe { cache.scavenge(self) });
        }
        is_fenced
    }

    pub(super) fn scavenge_all(&self, schedule: &mut Schedule) {
        self.scavenge(|| self.caches.iter().filter(|cache| cache.is_worth_scavenging()), schedule);
    }

    /// Empties the next cache whose thread has not read the clock (see `upkeep.rs`) for a while, or the next few if the
    /// allowance is overdrawn. Returns what `scavenge` does.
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
