//! Installs the hooks by which budgets and checks reach the tracker.

use alloc::string::String;
use core::sync::atomic::Ordering::Relaxed;

use super::owners::{self, SLOTS};
use super::thread::with_current;
use super::{forbid, scope};
use crate::budget::{BUILT_IN_OWNER, HeapCounts, TrackerHook, TreeLock};
use crate::checks::heap::OwnerHook;
use crate::sys::Hooks;

impl TrackerHook for Hooks {
    #[inline]
    fn uncharged<R>(work: impl FnOnce() -> R) -> R {
        scope::uncharged(work)
    }

    fn note_heap_call() {
        forbid::count_heap_call();
    }

    fn sweep() {
        owners::sweep_all();
    }

    fn heap_counts(owner: u32, lock: &TreeLock) -> HeapCounts {
        owners::heap_counts(owner, lock)
    }

    fn heap_bytes(owner: u32) -> usize {
        owners::heap_bytes(owner)
    }

    fn peak_bytes(owner: u32) -> usize {
        SLOTS.get(owner).map_or(0, |slot| slot.peak_bytes.load(Relaxed))
    }

    fn raise_peak(owner: u32, bytes: usize) {
        if let Some(slot) = SLOTS.get(owner) {
            slot.peak_bytes.fetch_max(bytes, Relaxed);
        }
    }

    fn note_block_bytes(owner: u32, bytes: usize) {
        if let Some(slot) = SLOTS.get(owner) {
            slot.set_block_bytes(bytes);
        }
    }
}

impl OwnerHook for Hooks {
    const NOBODY: u32 = owners::NOBODY;

    #[inline]
    fn current_owner() -> u32 {
        // Only a `Tracked` keeps an owner alive for its blocks.
        with_current(|current| {
            current.counters.get().map_or(BUILT_IN_OWNER, |_| current.owner.get())
        })
    }

    fn owner_path(owner: u32) -> String {
        owners::owner_path(owner)
    }
}
