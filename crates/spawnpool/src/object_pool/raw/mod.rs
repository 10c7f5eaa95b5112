//! The object pool's unsafe core. `objects`, `copy` and `load` put typed objects in the untyped `slots`. `blocks` gives
//! the slots memory, and `tables` holds their generations and addresses. `walk` and `iterators` serve both the pool and
//! a handle map, whose storage is `map_slots`.

mod blocks;
mod copy;
#[cfg(feature = "__unsized")]
pub(crate) mod for_c;
mod iterators;
#[cfg(feature = "serde")]
mod load;
mod map_slots;
mod objects;
mod slots;
mod tables;
mod walk;

#[cfg(feature = "rayon")]
pub(super) use iterators::Borrowing;
pub use iterators::{MapEntries, MapEntriesMut, Objects, ObjectsMut};
#[cfg(feature = "serde")]
pub(super) use load::LoadError;
pub(super) use map_slots::{MapSlotMut, MapSlots, MapValue};
pub(super) use objects::{RawObjects, Removing};
#[cfg(feature = "rayon")]
pub(super) use tables::Tables;
