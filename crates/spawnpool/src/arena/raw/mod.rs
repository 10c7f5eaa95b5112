//! The arena's unsafe core: `values` on `bump`, whose space comes from `free_space`, `state` and `blocks`.

#[cfg(feature = "allocator-api2")]
mod allocator;
mod blocks;
mod bump;
#[cfg(feature = "__unsized")]
pub(crate) mod for_c;
mod free_space;
mod state;
mod values;

pub(super) use values::{Builder, Values};
