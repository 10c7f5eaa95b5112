//! The tracker's unsafe core: the calls that hand out memory, and the label on each block.

mod global_alloc;
mod label;
#[cfg(feature = "__unsized")]
pub(crate) mod limited;
#[cfg(feature = "__unsized")]
pub(crate) mod without_sizes;
