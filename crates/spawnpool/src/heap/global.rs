//! `Global`, the heap's public face.

use core::fmt;
use std::alloc::System;

use super::raw::process::{CACHE, HEAP, with_open_cache};
use crate::checks::heap::QuarantineHook;
use crate::error::{Cause, Error, Result};
use crate::stats::Stats;
use crate::sys::Hooks;

/// A global allocator for every `Box`, `Vec` and `String` of a program.
///
/// ```
/// #[global_allocator]
/// static HEAP: spawnpool::Global = spawnpool::Global::new();
///
/// fn main() {
///     let before = HEAP.stats().live_bytes;
///     let path = std::hint::black_box(vec![0u8; 100]);
///     assert_eq!(HEAP.stats().live_bytes - before, 112);
/// }
/// ```
///
/// Sizes up to 4 MiB (512 KiB on wasm) with alignments up to 64 KiB come from its own pages. The
/// rest go to the fallback, `F`.
///
/// A process has one set of pages: every `Global` shares it, and so do their
/// [`stats`](Self::stats), [`reserve`](Self::reserve) and [`trim`](Self::trim).
pub struct Global<F = System> {
    pub(super) fallback: F,
}

impl Global {
    /// Large values go to the system allocator.
    pub const fn new() -> Self {
        Self::with_fallback(System)
    }
}

impl Default for Global {
    fn default() -> Self {
        Self::new()
    }
}

impl<F> Global<F> {
    /// Large values go to `fallback`. If that is a `Global` too, the stats count them twice.
    pub const fn with_fallback(fallback: F) -> Self {
        Self { fallback }
    }

    /// Maps and touches `bytes` of free memory now, and keeps it until a [`trim`](Self::trim).
    ///
    /// A loop that stays within it, with sizes up to 4 MiB, then makes no system call and takes no
    /// page fault on the heap. Allow a quarter more than its peak, for holes and thread caches.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.reserve_with(bytes, false)
    }

    pub(crate) fn reserve_with(&self, bytes: usize, has_tags: bool) -> Result<()> {
        match with_open_cache(|cache| HEAP.reserve(cache.home(), bytes, has_tags)) {
            true => Ok(()),
            false => Err(Error::without_budget(Cause::OutOfMemory { asked: bytes })),
        }
    }

    /// Returns every free page to the OS now, and ends a [`reserve`](Self::reserve).
    ///
    /// It empties the calling thread's cache first. Other threads empty theirs as they go on allocating.
    pub fn trim(&self) {
        Hooks::empty_quarantine();
        with_open_cache(|cache| HEAP.trim(cache));
    }

    /// Whether memory mapped from now on may use transparent huge pages, on Linux.
    ///
    /// By default it does once the heap has passed 12 MiB. That is faster, and can cost 2 MiB for
    /// each thread that is growing the heap.
    pub fn set_huge_pages(&self, allowed: bool) {
        HEAP.allow_huge_pages(allowed);
    }

    /// The counts and bytes of the whole heap. It takes no lock, unless checks are on.
    ///
    /// - `allocs`, `frees` and `live_bytes` are exact for the calling thread and for threads that
    ///   have ended. Each other thread may be behind by 64 KiB, plus up to 32 KiB for each size that
    ///   it uses. A `realloc` that moves within our pages counts as an allocation and a free.
    /// - `peak_bytes` is the highest of such readings, taken whenever a thread catches up.
    /// - `reserved_bytes` is what is in use or kept for reuse, the fallback's share included. It
    ///   leaves out the bookkeeping, about 1%.
    /// - `refused` counts null results.
    pub fn stats(&self) -> Stats {
        Hooks::empty_quarantine();
        CACHE.with(|cache| cache.publish_all(&HEAP));
        HEAP.stats()
    }
}

impl<F> fmt::Debug for Global<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stats, locks) = (self.stats(), HEAP.lock_acquisitions());
        f.debug_struct("Global").field("stats", &stats).field("lock_acquisitions", &locks).finish()
    }
}
