//! The arena's unsafe core: `values` on `bump`, whose room comes from `rooms`, `supply` and `blocks`.

#[cfg(feature = "allocator-api2")]
mod allocator;
mod blocks;
mod bump;
#[cfg(feature = "__unsized")]
pub(crate) mod for_c;
mod rooms;
mod supply;
mod values;

pub(super) use values::{Builder, Values};
