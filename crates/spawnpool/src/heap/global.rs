//! `Global`, the heap's public face.

use core::fmt;
use std::alloc::System;

use super::raw::process::{self, HEAP};
use crate::error::{Cause, Error, Result};
use crate::stats::Stats;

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
/// Sizes up to 4 MiB (512 KiB on wasm) with alignments up to 64 KiB come from the heap's own regions. The rest are
/// large, and go to the fallback, `F`, if one was given.
///
/// A process has one set of pages: every `Global` shares it, and so do their
/// [`stats`](Self::stats), [`reserve`](Self::reserve) and [`trim`](Self::trim).
pub struct Global<F = System> {
    pub(super) fallback: F,
    pub(super) role: Role,
}

/// What the fallback is for.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// The fallback is never called, since the heap maps large values itself.
    Unused,
    /// The fallback is another allocator, which serves the large values.
    Foreign,
    /// The fallback only adds a header to the heap's own large blocks.
    #[cfg(feature = "__unsized")]
    Own,
}

impl Global {
    /// Makes a `Global` with no fallback of yours. On Unix the heap maps large values itself. Elsewhere they go to the
    /// system allocator.
    pub const fn new() -> Self {
        Self {
            fallback: System,
            role: if process::CAN_MAP_LARGE { Role::Unused } else { Role::Foreign },
        }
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
        Self { fallback, role: Role::Foreign }
    }

    /// Maps and touches `bytes` of free memory now, and keeps it until a [`trim`](Self::trim).
    ///
    /// A loop that stays within it, with sizes up to 4 MiB, then makes no system call and takes no
    /// page fault on the heap. Allow a quarter more than its peak, for holes and thread caches.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.reserve_with(bytes, false)
    }

    pub(crate) fn reserve_with(&self, bytes: usize, has_tags: bool) -> Result<()> {
        match process::reserve(bytes, has_tags) {
            true => Ok(()),
            false => Err(Error::without_budget(Cause::OutOfMemory { asked: bytes })),
        }
    }

    /// Returns every free page to the OS now, and ends a [`reserve`](Self::reserve).
    ///
    /// The threads' caches are emptied first, also those of threads that sleep. On systems other than Linux and
    /// Windows, each other thread empties its own cache, at its next allocation.
    pub fn trim(&self) {
        process::trim();
    }

    /// Sets whether memory that is touched from now on may use transparent huge pages, on Linux.
    ///
    /// By default the heap asks for them once it has passed 7 MiB, and only where the program writes most of what it
    /// allocates. Huge pages are faster. They can cost 2 MiB for each thread that is growing the heap, and up to 80 MiB
    /// when a thread turns from buffers that it fills to buffers that it does not. The heap also stops asking for them
    /// while the kernel takes milliseconds to find one.
    pub fn set_huge_pages(&self, allowed: bool) {
        HEAP.allow_huge_pages(allowed);
    }

    /// The counts and bytes of the whole heap. Reading them takes no lock, unless the `checks` feature is on.
    ///
    /// - `allocs`, `frees` and `live_bytes` are exact, except for calls that other threads are making meanwhile. A
    ///   `realloc` that moves within our regions counts as an allocation and a free.
    /// - `peak_bytes` is the highest `live_bytes` that was seen, by this method or by a thread as it added its counts
    ///   to the heap's. So it can miss 64 KiB for each thread, plus what that thread's cache can hold.
    /// - `reserved_bytes` is what is in use or kept for reuse, the fallback's share included. It
    ///   leaves out the bookkeeping, about 1%.
    /// - `refused` counts null results.
    pub fn stats(&self) -> Stats {
        process::stats()
    }
}

impl<F> fmt::Debug for Global<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stats, locks) = (self.stats(), HEAP.lock_acquisitions());
        f.debug_struct("Global").field("stats", &stats).field("lock_acquisitions", &locks).finish()
    }
}
