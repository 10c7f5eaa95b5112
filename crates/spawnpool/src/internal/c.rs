//! For the C library, whose callers free by a bare address.

pub use crate::checks::ARE_ON as HAS_CHECKS;
pub use crate::pool::ByAddress;
#[cfg(feature = "__unsized")]
pub use crate::{
    checks::heap::check_size,
    heap::{Headed, HeapInfo, LargeBlocks, ThreadCache, layout_of},
    profile::{sampler::with_rounding, state::is_watching},
    tracked::raw::without_sizes::{UNSIZED, Unsized, alloc_aligned, tracked_layout_of},
};

/// Registers our handler of `fork` now, and not at the first use.
pub fn guard_forks() {
    crate::sys::fork::register();
}
