//! For the C library, whose callers free by a bare address.

pub use crate::checks::ARE_ON as HAS_CHECKS;
pub use crate::pool::{ByAddress, Remember};
#[cfg(all(
    feature = "__bindings",
    any(target_os = "linux", target_os = "android", target_os = "freebsd")
))]
pub use crate::sys::bindings::{Definition, LoadedModule, for_each_module, rebind, rebind_where};
pub use crate::sys::fork::{guard_forks, with_outer_lock};
#[cfg(feature = "__unsized")]
pub use crate::{
    arena::unscoped::ScopePlace,
    arena::unscoped::for_c::{
        Stamp, alloc_in_ring, alloc_quickly, alloc_quickly_in_shared, is_live_in_ring,
    },
    budget::forbid::{begin_forbidding, end_forbidding},
    budget::scope::swap_scope,
    checks::heap::check_size,
    heap::{Headed, HeapInfo, LargeBlocks, ThreadCache, layout_of},
    object_pool::for_c::{NextStretch, UntypedObjects},
    profile::{sampler::with_rounding, state::is_profiling},
    sys::thread::speed_up_thread_locals,
    tracked::raw::limited::{
        alloc_on_credit, alloc_within_limits, realloc_on_credit, realloc_within_limits,
    },
    tracked::raw::without_sizes::{
        UNSIZED, Unsized, alloc_aligned, free_small_or_else, is_tracked_block, tracked_layout_of,
    },
};

/// Differs from that of every other budget, also of an earlier one in the same record.
pub fn identity_of(budget: &crate::budget::Budget) -> (u32, u32) {
    (budget.node().number(), budget.node().serial())
}

/// Makes a budget, or returns `None` where `Budget::new` would panic for lack of memory.
pub fn try_budget(
    name: &str,
    parent: Option<&crate::budget::Budget>,
) -> Option<crate::budget::Budget> {
    crate::budget::try_new(name, parent.cloned())
}
