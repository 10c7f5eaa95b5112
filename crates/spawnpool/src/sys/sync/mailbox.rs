//! The state of a few slots, in which any thread leaves something for any other without waiting.
//!
//! ```text
//! a sender              a receiver
//! claim a slot          take the posted slots
//! write it              read them
//! post it               release them
//! ```

use crate::sys::sync::atomic::{AtomicU32, Ordering};

/// A bit for each slot. All zeroes is a mailbox whose slots are all free.
pub(crate) struct MailboxSlots {
    claimed: AtomicU32,
    posted: AtomicU32,
}

impl MailboxSlots {
    pub(crate) const fn new() -> Self {
        Self { claimed: AtomicU32::new(0), posted: AtomicU32::new(0) }
    }

    /// One of the first `count` slots, which is the caller's until it is posted.
    #[inline]
    pub(crate) fn claim(&self, count: u32) -> Option<usize> {
        let claim =
            |claimed: u32| (claimed.trailing_ones() < count).then(|| claimed | (claimed + 1));
        let before = self.claimed.fetch_update(Ordering::Acquire, Ordering::Relaxed, claim).ok()?;
        Some(before.trailing_ones() as usize)
    }

    #[inline]
    pub(crate) fn post(&self, slot: usize) {
        self.posted.fetch_or(1 << slot, Ordering::Release);
    }

    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.posted.load(Ordering::Relaxed) != 0
    }

    /// The slots that have been posted, which are the caller's until they are released.
    #[inline]
    pub(crate) fn take(&self) -> u32 {
        self.posted.swap(0, Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn release(&self, slots: u32) {
        self.claimed.fetch_and(!slots, Ordering::Release);
    }
}
