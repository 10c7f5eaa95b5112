//! The data structures that several allocators share. Each exists here alone.

#[cfg(any(feature = "allocator-api2", std_allocator))]
mod allocator;
mod block_stack;
mod free_mask;
mod guard;
mod list;
#[cfg(feature = "std")]
mod marked;
mod memory;
#[cfg(feature = "std")]
mod numbers;
#[cfg(feature = "std")]
mod table;

#[cfg(any(feature = "allocator-api2", std_allocator))]
pub(crate) use allocator::{ForCollections, allocator_traits};
pub(crate) use block_stack::{BlockStack, OwnedHeader};
pub(crate) use free_mask::{FreeMask, MASK_BITS, OpenList, set_bits};
pub(crate) use guard::Guard;
pub(crate) use list::{Linked, Links, List};
pub(crate) use memory::{allocating_for, dangling, is_large, try_box, with_block_provenance};
#[cfg(feature = "std")]
pub(crate) use {marked::MarkedSet, numbers::Numbers, table::Table};
