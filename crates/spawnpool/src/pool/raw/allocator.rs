//! Implements the `Allocator` traits for pools, so that collections can live in them.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::by_address::ByAddress;
use super::handle::PoolHandle;
use super::lock_policy::LockPolicy;
use super::slow_paths::Place;
use crate::checks;
use crate::pool::{Pool, SyncPool};
use crate::raw::{ForCollections, allocator_traits, dangling, with_block_provenance};

/// One pool, both as a `ByAddress` and as a handle. The handle serves a value whose place follows from its layout,
/// which can then take the faster paths of a box.
struct Faces<'a, P, G: LockPolicy> {
    by_address: &'a P,
    handle: &'a PoolHandle<G>,
}

// SAFETY: a chunk stays valid until it is freed, every clone is the same pool, and a pool runs no destructor.
unsafe impl<P: ByAddress, G: LockPolicy> ForCollections for Faces<'_, P, G> {
    #[inline(always)]
    fn alloc(&self, layout: Layout) -> Option<NonNull<u8>> {
        #[inline(never)]
        fn alloc_slowly(pool: &impl ByAddress, layout: Layout) -> Option<NonNull<u8>> {
            match pool.alloc_metered(layout) {
                None if layout.size() == 0 => Some(dangling(layout)),
                None => Some(pool.alloc_any(layout).ok()?.0),
                chunk => chunk,
            }
        }
        let pool = self.by_address;
        pool.alloc_chunk(layout).or_else(|| alloc_slowly(pool, layout))
    }

    #[inline(always)]
    unsafe fn free(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller gives up a value of this pool, which has this layout and so this place.
        unsafe {
            match self.handle.place_by_layout(layout) {
                _ if layout.size() == 0 => {}
                Some(place) => {
                    self.handle.owner_at(place).free(with_block_provenance(memory), layout)
                }
                None => self.free_by_address(memory, layout),
            }
        }
    }

    unsafe fn resize(&self, memory: NonNull<u8>, old: Layout, new: Layout) -> Option<NonNull<u8>> {
        let has_outgrown_its_class = matches!(
            self.handle.place_by_layout(old),
            // SAFETY: the handle keeps the pool's classes alive.
            Some(Place::Chunk(class)) if new.size() > unsafe { class.as_ref() }.size()
        );
        let moved = if has_outgrown_its_class || old.size() == 0 || new.size() == 0 {
            self.alloc(new)?
        } else {
            // SAFETY: the caller guarantees that `memory` is a value of this pool with the old layout, and neither size
            // is zero here.
            match unsafe { self.resize_or_replace(memory, old, new) }? {
                Resized::Done(memory) => return Some(memory),
                Resized::MoveTo(moved) => moved,
            }
        };
        // SAFETY: the new memory is apart from the old, which the caller gives up.
        unsafe {
            moved.copy_from_nonoverlapping(memory, old.size().min(new.size()));
            self.free(memory, old);
        }
        Some(moved)
    }
}

impl<P: ByAddress, G: LockPolicy> Faces<'_, P, G> {
    /// # Safety
    /// `memory` is a value of this pool with this layout, whose size is not zero, and is not used again.
    #[inline]
    unsafe fn free_by_address(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller gives up a value of this pool, which has this layout.
        unsafe {
            if checks::ARE_ON || !self.by_address.free_chunk(memory) {
                self.by_address.free_any(memory, layout);
            }
        }
    }

    /// # Safety
    /// `memory` is a live value of this pool with the layout `old`, and neither size is zero.
    #[inline(never)]
    unsafe fn resize_or_replace(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<Resized> {
        let (pool, kept) = (self.by_address, Resized::Done(with_block_provenance(memory)));
        // SAFETY: the caller guarantees that `memory` is a value of this pool with the old layout.
        if unsafe { pool.resize_in_run(memory, old, new) } {
            return Some(kept);
        }
        let (has_class, shrinks) = (pool.has_class_for(new), new.size() <= old.size());
        let in_chunk = (has_class || shrinks).then(|| pool.is_in_class_of(memory, new)).flatten();
        if in_chunk != Some(true) && has_class {
            // A value that could stay where it is moves to its new class only if that has space. Any other must move.
            if in_chunk.is_none() && !shrinks {
                return self.alloc(new).map(Resized::MoveTo);
            } else if let Some(moved) = pool.alloc_if_possible(new) {
                return Some(Resized::MoveTo(moved));
            }
            self.handle.pool().places_follow_layouts.store(false, Relaxed);
        }
        // SAFETY: `memory` is a value of this pool with the old layout. If it stays in its chunk, `is_in_class_of` has
        // found that the chunk holds the new layout.
        unsafe {
            if in_chunk.is_some() {
                pool.note_resized(memory, old, new);
                return Some(kept);
            }
            match pool.resize_in_fallback(memory, old, new) {
                Some(resized) => resized.map(Resized::Done).ok(),
                None => self.alloc(new).map(Resized::MoveTo),
            }
        }
    }
}

enum Resized {
    Done(NonNull<u8>),
    /// The value has yet to be copied to this memory, and freed.
    MoveTo(NonNull<u8>),
}

allocator_traits!(Pool, |pool| Faces { by_address: pool, handle: &pool.0 });
allocator_traits!(SyncPool, |pool| Faces { by_address: pool, handle: &pool.0 });
