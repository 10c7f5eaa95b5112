//! For the C library, whose callers free by a bare address.

pub use crate::checks::ARE_ON as HAS_CHECKS;
pub use crate::pool::{ByAddress, Remember};
#[cfg(feature = "__unsized")]
pub use crate::{
    arena::for_c::{arena_path, close_scope, open_scope},
    checks::heap::check_size,
    heap::{Headed, HeapInfo, LargeBlocks, ThreadCache, layout_of},
    profile::{sampler::with_rounding, state::is_watching},
    tracked::raw::limited::{admit, alloc_if_admitted, realloc_at_once, within_limits},
    tracked::raw::without_sizes::{
        UNSIZED, Unsized, alloc_aligned, free_unsized, is_tracked_block, tracked_layout_of,
    },
    tracked::{begin_forbidding, end_forbidding, swap_scope},
};

/// Tells a budget from all others, also from an earlier one at its address.
pub fn identity_of(budget: &crate::budget::Budget) -> (usize, u32) {
    budget.node().identity()
}

/// Registers our handler of `fork` now, and not at the first use.
pub fn guard_forks() {
    crate::sys::fork::register();
}

/// For the constructor of a shared library.
#[cfg(feature = "__unsized")]
pub fn speed_up_thread_locals() {
    crate::sys::thread::find_offset_in_library();
}
