//! `Tracked`, the public face of the tracked heap.

use core::fmt;
use std::alloc::System;

use crate::error::Result;
use crate::heap::Global;
use crate::stats::Stats;

/// [`Global`], knowing each allocation's budget. See [`Budget::scope`](crate::Budget::scope).
///
/// ```
/// #[global_allocator]
/// static HEAP: spawnpool::Tracked = spawnpool::Tracked::new();
///
/// fn main() {
///     let audio = spawnpool::Budget::new("audio");
///     let samples = audio.scope(|| std::hint::black_box(vec![0i16; 512]));
///     assert_eq!(audio.stats().live_bytes, 1024);
///     drop(samples);
///     assert_eq!(audio.stats().live_bytes, 0);
/// }
/// ```
///
/// What is allocated outside every scope goes to the budget `default`. It never refuses on account
/// of a limit, since that would abort the game: see [`is_over_limit`](crate::Budget::is_over_limit).
/// A page whose blocks have several owners takes 2 to 4 B more for each, in a table beside it.
pub struct Tracked<F = System>(pub(super) Global<F>);

impl Tracked {
    /// As [`Global::new`].
    pub const fn new() -> Self {
        Self(Global::new())
    }
}

impl Default for Tracked {
    fn default() -> Self {
        Self::new()
    }
}

impl<F> Tracked<F> {
    /// Large values go to `fallback`.
    pub const fn with_fallback(fallback: F) -> Self {
        Self(Global::with_fallback(fallback))
    }

    /// As [`Global::reserve`], with the table of owners included.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        self.0.reserve_with(bytes, true)
    }

    /// As [`Global::trim`].
    pub fn trim(&self) {
        self.0.trim();
    }

    /// As [`Global::set_huge_pages`].
    pub fn set_huge_pages(&self, allowed: bool) {
        self.0.set_huge_pages(allowed);
    }

    /// As [`Global::stats`].
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl<F> fmt::Debug for Tracked<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tracked").field(&self.0).finish()
    }
}
