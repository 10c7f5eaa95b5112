//! The heap, plus an owner for each block: scopes, counters and labels.
//!
//! An owner is a small number that stands for a budget. A count takes three steps to reach it, and
//! each step is rarer than the one before:
//!
//! ```text
//! counters.rs   the fast paths add to a few words of their thread
//! pending.rs    every 8 KiB, or in a new scope, those go to the thread's sums for each owner
//! slots.rs      once a sum has moved by 8 KiB, or a reader asks, it is published to all
//! ```

pub(crate) mod charging;
pub(crate) mod counters;
mod culprit;
mod forbid;
mod heap;
mod hooks;
pub(crate) mod owners;
mod pending;
pub(crate) mod raw;
pub(crate) mod roster;
mod scope;
pub(crate) mod slots;
pub(crate) mod sweep;
mod thread;

pub use forbid::{assert_no_alloc, is_tracked_global};
pub use heap::Tracked;
pub use scope::{ScopeGuard, enter, leave, uncharged};
#[cfg(feature = "__unsized")]
pub use {
    forbid::{begin_forbidding, end_forbidding},
    scope::swap as swap_scope,
};
