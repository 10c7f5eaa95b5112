//! Without `std` there is no per-thread state, so every thread takes a lane's lock.

use crate::sys::sync::Held;

pub(super) enum Section {}

pub(super) struct Bias;

impl Bias {
    pub(super) fn new() -> Self {
        Self
    }

    pub(super) fn prepare() {}

    #[inline(always)]
    pub(super) fn enter(&self, _caller: Caller) -> Option<Section> {
        None
    }

    pub(super) fn take_over(&self, _held: &Held<'_>) {}

    pub(super) fn cancel(&self, _held: &Held<'_>) {}
}

#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) lane: usize,
}

impl Caller {
    pub(super) const NOBODY: Self = Self { lane: 0 };

    pub(super) fn get() -> Self {
        Self::NOBODY
    }
}
