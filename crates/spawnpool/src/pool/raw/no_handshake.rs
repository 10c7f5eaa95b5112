//! Without `std` there is no per-thread state, so every call of a `SyncPool` takes its lock.

use super::lock_policy::Inside;

pub(super) const CACHE_BYTES: usize = 128;

pub(super) enum Section {}

#[derive(Clone, Copy)]
pub(super) struct Caller;

impl Caller {
    pub(super) fn with<R>(work: impl FnOnce(Self) -> R) -> R {
        work(Self)
    }

    pub(super) fn prepare() {}

    pub(super) fn offset(self) -> usize {
        0
    }

    pub(super) fn move_on(self) {}
}

pub(super) fn most_caches() -> usize {
    1
}

pub(super) struct Ownership;

impl Ownership {
    pub(super) fn new() -> Self {
        Self
    }

    pub(super) fn is_callers(&self, _caller: Caller) -> bool {
        false
    }

    pub(super) fn try_enter(&self, _caller: Caller) -> Option<Section> {
        None
    }

    pub(super) fn try_enter_eagerly(&self, _caller: Caller) -> Option<Section> {
        None
    }

    pub(super) fn take_over(&self, _caller: Caller, _inside: Inside<'_>) -> bool {
        false
    }

    pub(super) fn give_up(&self, _inside: Inside<'_>) {}

    pub(super) fn exclude_others(&self, _inside: Inside<'_>) -> bool {
        false
    }
}
