//! Named accounts in a tree, the limits on them, and all counting against those.
//!
//! A budget is one [`Node`], and has one number. Three things are charged to it:
//!
//! ```text
//! limits.rs          a block, at once; `job.rs` charges a piece of an arena's block in the same way
//! share_credit.rs    a share's values, against a credit
//! thread_credits.rs  a thread's heap blocks, against a credit
//! ```

#![cfg_attr(
    not(feature = "std"),
    allow(dead_code, reason = "there are no threads, frames or recorder then")
)]

mod alarm;
mod balance;
mod booking;
mod chain;
mod charge;
#[cfg(feature = "std")]
mod culprit;
mod cursor;
#[cfg(feature = "std")]
pub(crate) mod deltas;
mod dirty;
#[cfg(feature = "std")]
pub(crate) mod forbid;
mod handle;
mod hooks;
mod job;
mod lifetime;
pub(crate) mod limits;
mod locks;
mod name;
mod node;
mod path_number;
mod recall;
mod reference;
mod registered;
#[cfg(feature = "std")]
pub(crate) mod scope;
mod share_credit;
mod thread_credit;
#[cfg(feature = "std")]
pub(crate) mod thread_credits;
mod walk;

pub(crate) use balance::{Books, Usage};
pub use charge::Charge;
pub(crate) use dirty::DirtyFlag;
pub(crate) use hooks::{Demand, DemandCounter, RecorderHook, Value};
pub(crate) use job::JobCharge;
pub(crate) use lifetime::{begin as try_new, end_unused};
pub(crate) use locks::{TreeCell, TreeLock};
pub(crate) use node::{Allocator, ReadCounts, Reading, ShareCredit};
pub(crate) use path_number::PathNumber;
pub use reference::Budget;
pub(crate) use registered::Registered;
pub(crate) use share_credit::{Review, Terms};
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub(crate) use thread_credit::ThreadCredit;
pub(crate) use walk::{Finding, OwnerRow, for_each_owner, set_frozen};
#[cfg(feature = "std")]
pub use {forbid::assert_no_alloc, scope::ScopeGuard};
#[cfg(feature = "std")]
pub(crate) use {
    forbid::count_heap_call,
    hooks::{Delta, Ended, FrameHook, HeapBlock},
    lifetime::{end_if_unused, set_sweeps_frozen},
    node::Node,
    scope::uncharged,
    walk::{held_on_own_heap, list_budgets, list_unfreed},
};

#[cfg(not(feature = "std"))]
pub(crate) fn uncharged<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(not(feature = "std"))]
pub(crate) fn count_heap_call(_bytes: usize) {}
