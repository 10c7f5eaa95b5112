//! Limits how much free memory one call may purge, which is to give it back to the OS.

use core::time::Duration;
use std::time::Instant;

use crate::sys::os;

/// One system call purges at most this much, which takes about a quarter of a millisecond.
pub(super) const PIECE_BYTES: usize = 2 << 20;
/// A timed call begins no further piece after this long. Tests get a minute, so that their results do not depend on the
/// machine's speed.
const TIME: Duration = Duration::from_micros(if cfg!(test) { 60_000_000 } else { 400 });

/// Which dirty memory (free, but still resident) may go back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    Any,
    /// Only memory that has been free since before the previous window began. A window lasts a second.
    Idle,
}

pub(super) struct Quota {
    pub(super) age: Age,
    /// The number of the present window of time, as `residency.rs` counts them.
    pub(super) window: usize,
    bytes: usize,
    deadline: Option<Instant>,
    is_late: bool,
}

impl Quota {
    /// A quota with no deadline, for a call such as `trim` that may take as long as the purge needs.
    pub(super) fn untimed(bytes: usize, window: usize) -> Self {
        Self { age: Age::Any, window, bytes, deadline: None, is_late: false }
    }

    /// A quota with a deadline, for a purge within an allocation or a free.
    pub(super) fn brief(bytes: usize, age: Age, window: usize) -> Self {
        // Without virtual memory there may be no clock, and purging is no system call.
        let deadline = os::HAS_VIRTUAL_MEMORY.then(|| Instant::now() + TIME);
        Self { age, window, bytes, deadline, is_late: false }
    }

    #[cfg(all(test, unix, not(feature = "checks")))]
    pub(super) fn already_late(window: usize) -> Self {
        Self { deadline: Some(Instant::now()), ..Self::untimed(usize::MAX, window) }
    }

    pub(super) fn is_timed(&self) -> bool {
        self.deadline.is_some()
    }

    /// The most that the next system call may purge. 0 once the quota is spent.
    pub(super) fn piece(&self) -> usize {
        match self.deadline {
            _ if self.is_late => 0,
            Some(_) => self.bytes.min(PIECE_BYTES),
            None => self.bytes,
        }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.piece() == 0
    }

    pub(super) fn limit_to(&mut self, bytes: usize) {
        self.bytes = self.bytes.min(bytes);
    }

    /// Takes `bytes` off the quota and checks the deadline. Call this after each piece of work, even one that purged
    /// nothing.
    pub(super) fn spend(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes);
        self.is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
    }
}
