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
    pub(super) fn enter(&self) -> Option<Section> {
        None
    }

    pub(super) fn take_over(&self, _held: &Held<'_>) {}

    pub(super) fn cancel(&self, _held: &Held<'_>) {}
}
