//! The object pool's unsafe core: `objects` on `slots` on `groups`.

mod groups;
mod objects;
mod slots;

pub(super) use objects::RawObjects;
pub use objects::{Objects, ObjectsMut};
