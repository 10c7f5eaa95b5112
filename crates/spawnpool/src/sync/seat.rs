//! The handshake by which a favoured thread works with no atomic read-modify-write.
//!
//! A thread has a seat, and a seat has a current token. The two sides are:
//!
//! ```text
//! favoured thread              another thread
//! seat.busy = true             seat.token = a new one
//! compiler fence               fence on every thread (a system call)
//! if favour == seat.token      wait until !seat.busy
//!     work                     work
//! seat.busy = false
//! ```
//!
//! Either the favoured thread sees the new token, or the other one sees it busy.

use crate::os::{self, ProcessFence};
use crate::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use crate::sync::{Gauge, Lock};

#[repr(align(128))]
pub(crate) struct Seat {
    pub(crate) token: Gauge,
    busy: AtomicBool,
    /// Held by the thread whose seat it is.
    pub(crate) occupancy: Lock,
    /// Held from changing the token until the old one is surely out of use.
    revoking: Lock,
}

/// The favoured thread is at work while this lives.
pub(crate) struct Visit<'a>(&'a Seat);

impl Drop for Visit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.busy.store(false, Ordering::Release);
    }
}

impl Seat {
    pub(crate) const fn new(token: usize) -> Self {
        Self {
            token: Gauge::new(token),
            busy: AtomicBool::new(false),
            occupancy: Lock::new(),
            revoking: Lock::new(),
        }
    }

    /// For its occupant. `None` unless `favour` is the seat's token.
    #[inline(always)]
    pub(crate) fn visit(&self, favour: &Gauge) -> Option<Visit<'_>> {
        let visit = Visit(self);
        self.busy.store(true, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        let is_favoured = favour.get() == self.token.get();
        compiler_fence(Ordering::SeqCst);
        is_favoured.then_some(visit)
    }

    /// Afterwards no visit with the `old` token is under way or can begin. Returns whether that
    /// took a fence.
    pub(crate) fn revoke(&self, old: usize, new: usize, fence: ProcessFence) -> bool {
        let _revoking = self.revoking.hold();
        if self.token.get() != old {
            return false;
        }
        self.token.set(new);
        fence.fence_all_threads();
        let mut round = 0u32;
        while self.busy.load(Ordering::Acquire) {
            os::relax(round);
            round = round.saturating_add(1);
        }
        true
    }
}
