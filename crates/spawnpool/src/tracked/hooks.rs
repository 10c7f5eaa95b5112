//! Installs the hooks by which budgets, checks and `fork` reach the tracker.

use alloc::string::String;

use super::thread::with_current;
use super::{forbid, owners, roster, scope, slots, sweep};
use crate::budget::{BUILT_IN_OWNER, Meter, TrackerHook, TreeLock};
use crate::checks::heap::OwnerHook;
use crate::stats::Activity;
use crate::sys::Hooks;
use crate::sys::fork::TrackerForkHook;

impl TrackerHook for Hooks {
    #[inline]
    fn uncharged<R>(work: impl FnOnce() -> R) -> R {
        scope::uncharged(work)
    }

    fn note_heap_call(bytes: usize) {
        forbid::count_heap_call(bytes);
    }

    fn sweep() {
        sweep::now();
    }

    fn note_unused(owner: Option<u32>) {
        sweep::note_unused(owner);
    }

    fn release(owner: u32, lock: &TreeLock) -> Activity {
        owners::release(owner, lock)
    }

    fn activity(owner: u32) -> Activity {
        owners::activity(owner)
    }

    #[inline]
    fn meter(owner: u32) -> Option<&'static Meter> {
        slots::get(owner).map(|slot| &slot.meter)
    }

    #[inline]
    fn doubt() -> usize {
        roster::doubt()
    }

    fn publish_all() {
        roster::publish_all();
    }

    fn publish_allocs(owner: u32) {
        roster::publish_allocs(owner);
    }

    fn least_heap_bytes(owner: u32) -> usize {
        roster::least_heap_bytes(owner)
    }
}

impl OwnerHook for Hooks {
    const NOBODY: u32 = slots::NOBODY;

    #[inline]
    fn current_owner() -> u32 {
        // Only a `Tracked` keeps an owner alive for its blocks.
        with_current(|current| current.counters().map_or(BUILT_IN_OWNER, |_| current.owner.get()))
    }

    fn owner_path(owner: u32) -> String {
        owners::owner_path(owner)
    }
}

impl TrackerForkHook for Hooks {
    fn set_frozen(is_frozen: bool) {
        owners::set_frozen(is_frozen);
        roster::set_frozen(is_frozen);
    }

    fn is_interrupted() -> bool {
        roster::is_interrupted()
    }

    fn forget_other_threads() {
        roster::forget_other_threads();
    }
}
