//! The general heap, behind `Global`. `docs/global.md` says how it works.

mod bitmap;
mod capacities;
mod density;
mod free_ranges;
mod global;
mod quota;
mod raw;
mod route;
mod runs;
mod stalls;
mod totals;

pub use global::Global;
#[cfg(feature = "__unsized")]
pub(crate) use raw::extents::{is_in_region, small_chunk_bytes};
pub(crate) use raw::global_alloc::{pop, push};
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub(crate) use raw::headed::FallbackHeader;
#[cfg(feature = "__unsized")]
pub(crate) use raw::headed::headed_layout;
pub(crate) use raw::survey::{HeapResidency, is_on_heap, residency};
#[cfg(feature = "sites")]
pub(crate) use raw::survey::{SparsePages, pinned_bytes};
pub(crate) use raw::{
    cache::Cache,
    process::{close, trim_for_unload},
    tags,
};
#[cfg(feature = "__unsized")]
pub use raw::{
    extents::layout_of,
    headed::Headed,
    malloc::{HeapInfo, LargeBlocks, ThreadCache},
};
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub(crate) use route::CHUNK_UNIT;
pub(crate) use route::{block_bytes, small_bytes};
