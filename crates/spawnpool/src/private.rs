//! For our macros and our other crates. Not part of the API.

use core::alloc::Layout;
use core::ptr::NonNull;

#[cfg(feature = "std")]
pub use crate::budget::{enter, leave, uncharged};
pub use crate::checks::ARE_ON as HAS_CHECKS;
#[cfg(feature = "__unsized")]
pub use crate::global::{extents::Headed, malloc::ThreadCache};
pub use crate::pool::{ByAddress, Detach};
#[cfg(feature = "std")]
pub use crate::profile::end_frame;
#[cfg(feature = "std")]
pub use crate::sync::{Chain, Chained};
#[cfg(feature = "std")]
pub use crate::tracked::is_tracked_global;
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub use crate::tracked::observer::Observer;
#[cfg(feature = "__unsized")]
pub use crate::tracked::without_sizes::*;

/// Where this crate's source is, for the command to build its `malloc` replacement from.
pub const SOURCE_FOLDER: &str = env!("CARGO_MANIFEST_DIR");

/// Registers our handlers of `fork` now, and not at the first use.
#[cfg(feature = "std")]
pub fn guard_forks() {
    crate::global::guard_forks();
    crate::budget::guard_forks();
}

/// The memory is valid until the arena is reset or dropped.
#[inline(always)]
pub fn alloc_in_arena(arena: &crate::Arena, layout: Layout) -> crate::Result<NonNull<u8>> {
    arena.alloc_layout(layout)
}
