//! Every debug check and sanitizer hook. `docs/checks.md` says what is caught.
//!
//! The allocators call these whether or not the `checks` feature is on. Without it, each call
//! returns at once on account of [`ARE_ON`], and each type that holds state has no size.

pub(crate) mod arena;
pub(crate) mod chunks;
mod failure;
pub(crate) mod fault;
pub(crate) mod guarded;
#[cfg(feature = "std")]
pub(crate) mod heap;
#[cfg(feature = "std")]
pub(crate) mod live_blocks;
pub(crate) mod poison;
pub(crate) mod sanitizers;
#[cfg(feature = "std")]
pub(crate) mod unfreed;

pub(crate) use failure::{FailureCountdown, may_fail};
pub(crate) use fault::{Blame, Fault};

/// Whether the `checks` feature is on.
pub const ARE_ON: bool = cfg!(feature = "checks");

/// A `T` with the feature, and nothing without it.
pub(crate) type IfOn<T> = [T; ARE_ON as usize];
