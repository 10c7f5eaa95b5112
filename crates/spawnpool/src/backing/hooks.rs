//! What the recorder learns from allocators: each value, and for a plan, the sizes in named ones.
//!
//! `profile` installs these hooks. Without `std` there is no recorder, and they do nothing.

use alloc::boxed::Box;
use core::alloc::Layout;

use crate::budget::{Budget, PathNumber, Reading};
use crate::stats::OwnerKind;

/// Something in a pool of which a plan needs the most that there were at once.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "std"), expect(dead_code, reason = "only the recorder reads them"))]
pub(crate) enum Demand {
    /// One in the pool's own chunks or its fallback.
    Value(Layout),
    ValueInRun(Layout),
    Share,
    /// A share whose peak is over this many bytes, which are a size that a first run can have.
    ShareOver(usize),
    FurtherRun,
}

/// Hears of everything in one pool.
pub(crate) trait SizeWatch: Send + Sync {
    fn note_classes(&self, pool: &str, sizes: &mut dyn Iterator<Item = usize>);

    fn count(&self, pool: &str, demand: Demand, change: isize);
}

pub(crate) trait DemandHook {
    /// A watch for a new named pool, if the run is being recorded or sampled.
    fn new_watch() -> Option<Box<dyn SizeWatch>> {
        None
    }

    /// A named allocator is ending.
    fn note_last_demand(_name: &str, _last: &Reading) {}
}

/// A new value in a pool or an arena.
#[cfg_attr(not(feature = "std"), expect(dead_code, reason = "only the recorder reads them"))]
pub(crate) struct Value {
    pub(crate) path: PathNumber,
    pub(crate) kind: OwnerKind,
    /// Its address. For an arena, a number that all values which end together share.
    pub(crate) key: usize,
    /// What was asked for, and what it adds to the live bytes.
    pub(crate) size: usize,
    pub(crate) bytes: usize,
}

pub(crate) trait ValueHook {
    /// For a new allocator, if the run is being recorded or sampled. It then tells of all its values.
    fn path_of(_budget: &Budget, _name: Option<&str>, _kind: OwnerKind) -> Option<PathNumber> {
        None
    }

    fn value_allocated(_value: Value) {}

    /// The values with this key have been freed.
    fn values_ended(_kind: OwnerKind, _key: usize) {}

    /// The live bytes have changed, other than by a new value.
    fn values_changed(_path: PathNumber, _bytes: isize) {}
}

#[cfg(not(feature = "std"))]
impl DemandHook for crate::sys::Hooks {}
#[cfg(not(feature = "std"))]
impl ValueHook for crate::sys::Hooks {}
