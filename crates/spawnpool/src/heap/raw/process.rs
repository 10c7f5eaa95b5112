//! The process's one heap, each thread's cache of it, and the hooks by which lower layers reach it.

#![allow(unsafe_code)]

use std::alloc::System;

use super::cache::Cache;
use super::heap::Heap;
use super::tiers::{Caches, Tiers};
use crate::checks;
use crate::checks::heap::QuarantineHook;
use crate::heap::global::Role;
use crate::stats::Stats;
use crate::sys::Hooks;
use crate::sys::fork::{self, HeapForkHook};
use crate::sys::os::{self, ProcessFence, UnloadHook};
use crate::sys::thread::{self, HeapThreadHook, ThreadPart};

pub(in crate::heap) use super::large::IS_POSSIBLE as CAN_MAP_LARGE;

pub(in crate::heap) static HEAP: Heap = Heap::new();
/// For a thread that has no state of its own.
pub(super) static CLOSED: Cache = Cache::new();

impl HeapThreadHook for Hooks {
    type Part = Cache;
}

impl ThreadPart for Cache {
    const UNUSED: Self = Self::new();

    fn end(&self) {
        self.close(&HEAP);
    }
}

/// Stands for the cache of whichever thread is calling.
#[derive(Clone, Copy)]
pub(super) struct OwnCache;

impl Caches for OwnCache {
    #[inline(always)]
    fn cache(&self) -> &Cache {
        let Some(state) = thread::lasting() else { return &CLOSED };
        if !state.heap.is_open() {
            open(&state.heap);
        }
        &state.heap
    }
}

#[cold]
pub(super) fn open(cache: &'static Cache) {
    // SAFETY: a thread's cache is used with this heap alone.
    unsafe { cache.open(&HEAP) };
    // This may allocate, so the cache is open first.
    fork::register();
    // This takes milliseconds once there are other threads, so it should not wait for a scavenger.
    ProcessFence::get();
}

/// For calls that never come to a fallback.
const TIERS: Tiers<'static, OwnCache> =
    Tiers { heap: &HEAP, caches: OwnCache, fallback: &System, role: Role::Foreign };

pub(in crate::heap) fn trim() {
    TIERS.trim();
}

pub(in crate::heap) fn stats() -> Stats {
    TIERS.stats()
}

pub(in crate::heap) fn reserve(bytes: usize, has_tags: bool) -> bool {
    let visit = OwnCache.cache().enter_patiently(&HEAP);
    HEAP.reserve(visit.home, bytes, has_tags)
}

impl HeapForkHook for Hooks {
    fn set_frozen(is_frozen: bool) {
        HEAP.set_frozen(is_frozen);
    }

    fn is_interrupted() -> bool {
        let thread = os::thread_id();
        HEAP.caches.iter().any(|cache| cache.thread.get() == thread && cache.alerts.is_busy())
    }

    fn forget_other_threads() {
        let thread = os::thread_id();
        HEAP.caches
            .iter()
            .filter(|cache| cache.thread.get() != thread)
            .for_each(|cache| cache.thread.set(0));
    }
}

impl UnloadHook for Hooks {
    fn before_unload() {
        if !<Hooks as HeapForkHook>::is_interrupted() {
            CLOSED.enter(&HEAP).trim();
        }
    }
}

impl QuarantineHook for Hooks {
    fn empty_quarantine() {
        if checks::ARE_ON {
            // No fallback block is ever in quarantine.
            TIERS.empty_quarantine();
        }
    }
}
