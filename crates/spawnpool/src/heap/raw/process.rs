//! The process's one heap, each thread's cache of it, and the hooks by which lower layers reach it.

#![allow(unsafe_code)]

use std::alloc::System;

use super::cache::{Cache, Phase};
use super::heap::Heap;
use super::tiers::Tiers;
use crate::checks;
use crate::checks::heap::QuarantineHook;
use crate::sys::Hooks;
use crate::sys::fork::{self, HeapForkHook};
use crate::sys::thread::{ThreadExit, per_thread};

pub(in crate::heap) static HEAP: Heap = Heap::new();

per_thread! {
    /// A cache that is not open is both empty and full, so the fast paths need no check.
    pub(in crate::heap) static CACHE: Cache = Cache::new();
}

#[inline]
pub(in crate::heap) fn with_open_cache<R>(work: impl FnOnce(&Cache) -> R) -> R {
    CACHE.with(|cache| {
        if cache.phase.get() == Phase::Unused {
            open(cache);
        }
        work(cache)
    })
}

#[cold]
fn open(cache: &Cache) {
    static EXIT: ThreadExit = ThreadExit::new(close);

    // SAFETY: a thread's cache is used with this heap alone. It opens first, since the two calls
    // below may allocate.
    unsafe { cache.open(&HEAP) };
    fork::register();
    if !EXIT.arm() {
        close();
    }
}

fn close() {
    CACHE.with(|cache| cache.close(&HEAP));
}

impl HeapForkHook for Hooks {
    fn set_frozen(is_frozen: bool) {
        HEAP.set_frozen(is_frozen);
    }
}

impl QuarantineHook for Hooks {
    fn empty_quarantine() {
        if checks::ARE_ON {
            // No fallback block is ever in quarantine, so any fallback will do.
            with_open_cache(|cache| {
                Tiers { heap: &HEAP, cache, fallback: &System }.empty_quarantine()
            });
        }
    }
}
