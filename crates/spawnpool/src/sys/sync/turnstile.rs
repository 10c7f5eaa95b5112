//! Lets threads into a short section until it is closed for good.

use crate::sys::relax;
use crate::sys::sync::atomic::{AtomicUsize, Ordering};

const CLOSED: usize = 1 << (usize::BITS - 1);
/// Rounds of `relax`, which come to about a tenth of a second.
const MOST_ROUNDS: u32 = 1000;

/// The number of threads that are inside, and whether it is closed.
pub(crate) struct Turnstile(AtomicUsize);

pub(crate) struct Pass<'a>(&'a Turnstile);

impl Turnstile {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline(always)]
    pub(crate) fn enter(&self) -> Option<Pass<'_>> {
        let (before, pass) = (self.0.fetch_add(1, Ordering::Relaxed), Pass(self));
        (before & CLOSED == 0).then_some(pass)
    }

    /// Returns whether all have left. One may never do so: a `fork` can leave it behind, or it can be
    /// the calling thread, interrupted by a signal.
    pub(crate) fn close(&self) -> bool {
        self.0.fetch_or(CLOSED, Ordering::Relaxed);
        (0..MOST_ROUNDS).any(|round| {
            let is_empty = self.0.load(Ordering::Acquire) == CLOSED;
            if !is_empty {
                relax(round);
            }
            is_empty
        })
    }
}

impl Drop for Pass<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}
