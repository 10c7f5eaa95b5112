//! The handshake of a biased lock, by which its owner works with no atomic read-modify-write.
//!
//! A thread has a slot, and a slot has a current token. A lock is biased to the thread whose token
//! it holds. The two sides are:
//!
//! ```text
//! the bias owner               another thread
//! slot.busy = 1                slot.token = a new one
//! compiler fence               fence on every thread (a system call)
//! if bias == slot.token        wait until slot.busy == 0
//!     work                     work
//! slot.busy = 0
//! ```
//!
//! Either the owner sees the new token, or the other thread sees that it is busy.

use crate::sys::relax;
use crate::sys::sync::atomic::{AtomicUsize, Ordering, compiler_fence};
use crate::sys::sync::{Chained, Gauge, Lock, ThreadRecord, ThreadRecords};

#[repr(align(128))]
pub(crate) struct ThreadSlot {
    pub(crate) token: Gauge,
    /// 0 or 1. A byte would make a `SyncPool` up to a tenth slower on Zen 3.
    busy: AtomicUsize,
    /// Kept locked by the thread whose slot it is.
    claim: Lock,
    /// Held from changing the token until the old one is surely out of use.
    revoking: Lock,
    rest: ThreadRecords<Self>,
}

/// The bias owner is at work while this lives.
pub(crate) struct BiasedSection<'a>(&'a ThreadSlot);

impl Drop for BiasedSection<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.busy.store(0, Ordering::Release);
    }
}

impl Chained for ThreadSlot {
    fn rest(&self) -> &ThreadRecords<Self> {
        &self.rest
    }
}

impl ThreadRecord for ThreadSlot {
    fn try_claim(&self) -> bool {
        self.claim.try_hold().map(|held| held.keep_locked()).is_some()
    }
}

impl ThreadSlot {
    pub(crate) const fn new(token: usize) -> Self {
        Self {
            token: Gauge::new(token),
            busy: AtomicUsize::new(0),
            claim: Lock::new(),
            revoking: Lock::new(),
            rest: ThreadRecords::empty(),
        }
    }

    /// Lets another thread claim it. That thread inherits the locks that are biased to it.
    pub(crate) fn unclaim(&self) {
        drop(self.claim.resume());
    }

    /// For the thread that has claimed it. `None` unless `bias` is the slot's token.
    #[inline(always)]
    pub(crate) fn enter(&self, bias: &Gauge) -> Option<BiasedSection<'_>> {
        let section = BiasedSection(self);
        self.busy.store(1, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        let is_owner = bias.get() == self.token.get();
        compiler_fence(Ordering::SeqCst);
        is_owner.then_some(section)
    }

    /// Afterwards no section with the `old` token is under way or can begin. Returns whether that
    /// took a call of `fence_all_threads`.
    pub(crate) fn revoke(&self, old: usize, new: usize, fence_all_threads: impl FnOnce()) -> bool {
        let _revoking = self.revoking.hold();
        if self.token.get() != old {
            return false;
        }
        self.token.set(new);
        fence_all_threads();
        let mut round = 0u32;
        while self.busy.load(Ordering::Acquire) != 0 {
            relax(round);
            round = round.saturating_add(1);
        }
        true
    }
}
