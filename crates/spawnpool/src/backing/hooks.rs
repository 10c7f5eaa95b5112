//! What the recorder learns from named allocators, so that a plan can size them.

use alloc::boxed::Box;
use core::alloc::Layout;
use core::ptr::NonNull;

use crate::budget::{Budget, Reading};

/// Hears of every value in one pool.
pub(crate) trait SizeWatch: Send + Sync {
    fn note_classes(&self, pool: &str, sizes: &mut dyn Iterator<Item = usize>);

    fn allocated(&self, pool: &str, budget: &Budget, memory: NonNull<u8>, layout: Layout);

    fn freed(&self, memory: NonNull<u8>, layout: Layout);
}

/// Installed by `profile`. Without `std` there is no recorder, and these do nothing.
pub(crate) trait DemandHook {
    /// A watch for a new named pool, if the run is being recorded or sampled.
    fn new_watch() -> Option<Box<dyn SizeWatch>> {
        None
    }

    /// A named allocator is ending.
    fn note_last_demand(_name: &str, _last: &Reading) {}
}

#[cfg(not(feature = "std"))]
impl DemandHook for crate::sys::Hooks {}
