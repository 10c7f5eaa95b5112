//! The process's one heap, each thread's cache of it, and the hook by which the checks reach it.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use std::alloc::System;

use super::cache::Cache;
use super::extents::{is_in_region, regions};
use super::heap::Heap;
use super::region::{HEADER_BYTES, REGION_BYTES, Region};
use super::tiers::{Caches, Tiers};
use crate::checks;
use crate::checks::live_blocks::{HeapHook, RegionMap};
use crate::heap::global::Role;
use crate::stats::Stats;
use crate::sys::{Hooks, ProcessHook, fork, os, thread};

pub(in crate::heap) use super::large::IS_POSSIBLE as CAN_MAP_LARGE;

pub(in crate::heap) static HEAP: Heap = Heap::new();
/// A cache that is never opened, for a thread that has no state of its own.
pub(super) static CLOSED: Cache = Cache::new();

/// Stands for the cache of whichever thread is calling.
#[derive(Clone, Copy)]
pub(super) struct OwnCache;

impl Caches for OwnCache {
    #[inline(always)]
    fn cache(&self) -> &Cache {
        let Some(state) = thread::lasting() else { return &CLOSED };
        if !state.parts.heap.is_open() {
            open(&state.parts.heap);
        }
        &state.parts.heap
    }
}

#[cold]
fn open(cache: &'static Cache) {
    // SAFETY: a thread's cache is used with this heap alone.
    unsafe { cache.open(&HEAP) };
    // Registering the fork handler may allocate, so the cache is opened first.
    fork::guard_forks();
    // Registering for the process-wide fence takes milliseconds once there are other threads, so it is done now and not
    // at the first scavenge.
    os::has_process_fence();
    Hooks::note_heap_in_use();
}

/// The tiers for calls that never reach the fallback, so `System` is only a placeholder.
const TIERS: Tiers<'static, OwnCache> =
    Tiers { heap: &HEAP, caches: OwnCache, fallback: &System, role: Role::Foreign };

pub(in crate::heap) fn trim() {
    TIERS.trim();
}

pub(in crate::heap) fn stats() -> Stats {
    TIERS.stats()
}

pub(in crate::heap) fn reserve(bytes: usize, has_tags: bool) -> bool {
    let slow_path = OwnCache.cache().enter_blocking(&HEAP);
    HEAP.reserve(slow_path.own_shard, bytes, has_tags)
}

/// Empties and closes the cache of a thread that is ending.
pub(crate) fn close(cache: &Cache) {
    cache.close(&HEAP);
}

/// Trims the heap as our module is unloaded. This uses the closed cache, so that no state is started for the calling
/// thread.
pub(crate) fn trim_for_unload() {
    CLOSED.enter(&HEAP).trim();
}

impl HeapHook for Hooks {
    fn set_heap_frozen(is_frozen: bool) {
        HEAP.set_frozen(is_frozen);
    }

    fn empty_quarantine() {
        if checks::ARE_ON {
            // `TIERS` will do, since no block of a fallback is ever in quarantine.
            TIERS.empty_quarantine();
        }
    }

    #[inline]
    unsafe fn with_map<R>(memory: NonNull<u8>, work: impl FnOnce(&RegionMap) -> R) -> Option<R> {
        // SAFETY: the address is in a region, which the caller keeps mapped.
        is_in_region(memory).then(|| work(unsafe { Region::of(memory).live_blocks() }))
    }

    unsafe fn each_map(mut visit: impl FnMut(NonNull<u8>, &RegionMap)) {
        // SAFETY: the caller keeps every region mapped.
        regions().for_each(|start| visit(start, unsafe { Region::of(start).live_blocks() }));
    }

    #[inline]
    fn is_in_region_body(memory: NonNull<u8>) -> bool {
        is_in_region(memory) && memory.addr().get() % REGION_BYTES > HEADER_BYTES
    }
}
