//! The object pool's unsafe core: `objects` and `copy` on `slots`, whose memory is in `blocks` and `tables`.

mod blocks;
mod copy;
mod objects;
mod slots;
mod tables;

#[cfg(feature = "serde")]
pub(super) use copy::LoadError;
pub(super) use objects::RawObjects;
pub use objects::{Objects, ObjectsMut};
#[cfg(feature = "rayon")]
pub(super) use objects::{Part, PartMut};
