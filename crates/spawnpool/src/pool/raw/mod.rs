//! The pools' unsafe core. `Pool` and `SyncPool` are one implementation with two lock policies.

#[cfg(feature = "allocator-api2")]
mod allocator;
#[cfg(feature = "std")]
mod bias;
mod block;
pub(super) mod boxes;
pub(super) mod by_address;
mod class;
pub(super) mod handle;
mod index;
pub(super) mod lock_policy;
mod state;
mod table;
mod untyped;
