//! The heap, with a label on each block that says which budget it is charged to.

mod heap;
pub(crate) mod raw;

pub use heap::Tracked;
