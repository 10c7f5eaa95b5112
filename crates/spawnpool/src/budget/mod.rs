//! Named accounts in a tree, the limits on them, and the list of allocators that each one reads.

mod balance;
mod chain;
mod charge;
mod handle;
mod hooks;
pub(crate) mod limits;
mod loan;
mod locks;
mod name;
mod node;
mod path;
mod registered;
mod walk;

pub use charge::Charge;
pub use handle::Budget;
pub(crate) use hooks::{RecorderHook, TrackerHook};
pub(crate) use loan::Loan;
pub(crate) use node::{Allocator, Reading};
pub(crate) use registered::Registered;
pub(crate) use walk::{Owner, visit_all};
#[cfg(feature = "std")]
pub(crate) use {
    hooks::HeapCounts,
    locks::TreeLock,
    node::{BUILT_IN_NAME, BUILT_IN_OWNER, NodeRef, TreeCell},
    walk::{grand_total, list_unfreed},
};
