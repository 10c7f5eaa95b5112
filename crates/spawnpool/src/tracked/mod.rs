//! The heap, plus an owner for each block: scopes, counters and labels.

pub(crate) mod charging;
pub(crate) mod counters;
mod forbid;
mod heap;
mod hooks;
pub(crate) mod owners;
pub(crate) mod raw;
mod scope;
mod thread;

pub use forbid::{assert_no_alloc, is_tracked_global};
pub use heap::Tracked;
pub use scope::{enter, leave, uncharged};
