//! Named accounts in a tree, the limits on them, and the list of allocators that each one reads.

mod alarm;
mod balance;
mod chain;
mod charge;
mod credit;
mod cursor;
mod handle;
mod hooks;
pub(crate) mod limits;
mod locks;
mod meter;
mod name;
mod node;
mod path;
mod path_number;
mod registered;
mod walk;
mod watched;
#[cfg(feature = "std")]
pub(crate) mod watches;

pub use charge::Charge;
#[cfg(feature = "std")]
pub use charge::Reservation;
pub(crate) use credit::{Books, Credit, Review, Terms, Usage};
pub use handle::Budget;
pub(crate) use hooks::{RecorderHook, TrackerHook};
pub(crate) use locks::TreeLock;
pub(crate) use node::{Allocator, Reading, TreeCell};
pub(crate) use path_number::PathNumber;
pub(crate) use registered::Registered;
pub(crate) use walk::{Owner, Visit, visit_all};
pub(crate) use watched::Watched;
#[cfg(feature = "std")]
pub(crate) use {
    hooks::{Ended, FrameHook},
    meter::Meter,
    node::{BUILT_IN_NAME, BUILT_IN_OWNER, Node, NodeRef},
    walk::{list_unfreed, visit_budgets},
};
