//! The live-block map: which addresses are blocks of the heap that are in use.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::ARE_ON;
use crate::raw::{MASK_BITS, set_bits};
use crate::sys::sync::{AtomicBits, AtomicBlock, Inspection};
use crate::sys::{Hooks, os};

/// Blocks start at multiples of this.
const UNIT: usize = 16;
const WORDS: usize = os::REGION_BYTES / UNIT / MASK_BITS;

/// The map of one region, which is part of its header: a bit for each unit at which a value starts.
pub(crate) struct RegionMap([AtomicBits; if ARE_ON { WORDS } else { 0 }]);

/// Installed by `heap`.
pub(crate) trait HeapHook {
    /// Takes all of the heap's locks, or releases them.
    fn set_heap_frozen(is_frozen: bool);

    /// Calls `heap::empty_quarantine` on the process's heap.
    fn empty_quarantine();

    /// Calls `work` with the map of the region that `memory` is in, if there is one.
    ///
    /// # Safety
    /// That region is not unmapped meanwhile.
    unsafe fn with_map<R>(memory: NonNull<u8>, work: impl FnOnce(&RegionMap) -> R) -> Option<R>;

    /// Shows each region's start and map.
    ///
    /// # Safety
    /// No region is unmapped meanwhile.
    unsafe fn each_map(visit: impl FnMut(NonNull<u8>, &RegionMap));

    /// Whether `memory` is in a region, and after that region's header.
    fn is_in_region_body(memory: NonNull<u8>) -> bool;
}

/// The blocks in a fallback. They are large, so they are few.
static LARGE: [AtomicBlock; 4096] = [const { AtomicBlock::new() }; 4096];
/// No entry of `LARGE` from this one on has been used.
static LARGE_END: AtomicUsize = AtomicUsize::new(0);
/// Set once `LARGE` has overflowed. An address outside the regions can then no longer be checked.
static HAS_TOO_MANY_LARGE: AtomicBool = AtomicBool::new(false);

/// While it is on, a block that is removed from the map must be left as it is.
pub(super) static INSPECTION: Inspection = Inspection::new();

/// `None` if it is in no region.
///
/// # Safety
/// Here and below, the region that `memory` is in, if any, is not unmapped meanwhile.
#[inline]
unsafe fn with_bit<R>(memory: NonNull<u8>, work: impl FnOnce(&AtomicBits, u64) -> R) -> Option<R> {
    let unit = memory.addr().get() % os::REGION_BYTES / UNIT;
    // SAFETY: the two contracts are the same.
    unsafe {
        Hooks::with_map(memory, |map| work(&map.0[unit / MASK_BITS], 1 << (unit % MASK_BITS)))
    }
}

fn replace_large(old: Option<NonNull<u8>>, new: Option<NonNull<u8>>) -> bool {
    let Some(at) = LARGE.iter().position(|entry| entry.replace(old, new)) else { return false };
    LARGE_END.fetch_max(at + 1, Relaxed);
    true
}

#[inline]
pub(super) unsafe fn add(memory: NonNull<u8>) {
    // SAFETY: the two contracts are the same.
    if unsafe { with_bit(memory, AtomicBits::add) }.is_none() && !replace_large(None, Some(memory))
    {
        HAS_TOO_MANY_LARGE.store(true, Relaxed);
    }
}

#[inline]
pub(crate) unsafe fn contains(memory: NonNull<u8>) -> bool {
    // SAFETY: the two contracts are the same.
    match unsafe { with_bit(memory, AtomicBits::has) } {
        Some(is_marked) => is_marked && memory.addr().get().is_multiple_of(UNIT),
        None => {
            LARGE[..LARGE_END.load(Relaxed)].iter().any(|entry| entry.peek() == Some(memory))
                || HAS_TOO_MANY_LARGE.load(Relaxed)
        }
    }
}

/// Returns whether it was there.
#[inline]
pub(super) unsafe fn remove(memory: NonNull<u8>) -> bool {
    // SAFETY: the two contracts are the same.
    unsafe { with_bit(memory, AtomicBits::remove) }
        .unwrap_or_else(|| replace_large(Some(memory), None) || HAS_TOO_MANY_LARGE.load(Relaxed))
}

/// Shows each block, which stays as it is until this returns. `visit` must not allocate.
pub(super) fn inspect_each(mut visit: impl FnMut(NonNull<u8>)) {
    INSPECTION.begin();
    let visit_region = |region: NonNull<u8>, map: &RegionMap| {
        for (index, word) in map.0.iter().enumerate() {
            for bit in set_bits(word.inspect()) {
                let offset = (MASK_BITS * index + bit) * UNIT;
                visit(region.map_addr(|start| start.saturating_add(offset)));
            }
        }
    };
    Hooks::set_heap_frozen(true);
    // SAFETY: no region can be unmapped while the heap is frozen.
    unsafe { Hooks::each_map(visit_region) };
    Hooks::set_heap_frozen(false);
    LARGE.iter().filter_map(AtomicBlock::inspect).for_each(visit);
    INSPECTION.end();
}
