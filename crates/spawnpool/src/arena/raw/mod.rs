//! The arena's unsafe core: `values` on `bump` on `blocks`.

#[cfg(feature = "allocator-api2")]
mod allocator;
mod blocks;
mod bump;
mod values;

pub(super) use values::Values;
