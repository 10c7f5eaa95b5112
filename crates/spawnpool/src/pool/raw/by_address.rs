//! A pool for callers that free by a bare address: C, and the `Allocator` trait.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::mem::ManuallyDrop;
use core::ptr::NonNull;

use super::handle::PoolHandle;
use super::places::Remember;
use super::run::FreedBy;
use super::share::Share;
use super::slow_paths::Place;
use crate::checks::{Blame, Fault};
use crate::error::Result;
use crate::pool::{Pool, SyncPool};
use crate::raw::with_block_provenance;

/// A pool's methods for callers that have only an address. A value is *bare* if the pool can free it by that alone, and
/// list it by itself: it is in one of the pool's own chunks or, for a share, in a run, and the pool is not recorded.
/// Every `free` needs memory from an `alloc` of this pool that is not used again.
#[expect(clippy::missing_safety_doc, reason = "it is said once, above")]
pub trait ByAddress: Sized {
    /// Prepares now for frees by address, if the pool must not call the heap later.
    fn index_blocks(&self);

    /// Allocates a bare chunk, if the pool's fast path has one. For a share this is always `None`.
    fn alloc_chunk(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// Allocates a bare chunk by the short path of a metered pool, which `pool/peaks.rs` explains.
    fn alloc_metered(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// Allocates a bare chunk of the smallest class, if the fast path has one that fits. `size` and `align` need not be
    /// a valid layout.
    fn alloc_smallest_chunk(&self, size: usize, align: usize) -> Option<NonNull<u8>>;

    /// The bin of this layout's class, for a caller that inlines the fast path, and whether every value of
    /// this layout is a chunk of that class. `None` unless it is a local pool whose chunks are bare.
    fn bin_of(&self, layout: Layout) -> Option<(NonNull<()>, bool)>;

    /// Whether `address`, which may be any, is in one of the pool's chunks, in use or not. A share instead searches its
    /// runs for a value that contains the address.
    fn has_address(&self, address: NonNull<u8>) -> bool;

    /// Returns the start of the chunk that `address` is in, or of the value in a run, or `None` for the fallback. For a
    /// share, the address must be within one of its values.
    unsafe fn start_of(&self, address: NonNull<u8>) -> Option<NonNull<u8>>;

    /// Returns the start of the pool's own chunk that contains `address`, which may be any. A run is not such a chunk.
    fn chunk_around(&self, address: NonNull<u8>) -> Option<NonNull<u8>>;

    /// Returns the usable bytes of a value, or `None` if it is in the fallback. With the `checks` feature, those are
    /// the bytes that were asked for.
    unsafe fn usable_size(&self, memory: NonNull<u8>) -> Option<usize>;

    /// Allocates by any path, and says what the caller must remember to free the value. The size must not be zero.
    fn alloc_any(&self, layout: Layout) -> Result<(NonNull<u8>, Remember)>;

    /// Allocates for a move that need not happen, so a refusal is not counted. The size must not be zero.
    fn alloc_if_possible(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// Returns whether the chunk at `memory` is of the smallest class that holds this layout. The result is `None` if
    /// `memory` is not a chunk, or the chunk cannot hold the layout.
    fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool>;

    /// Gives a value in a run another layout where it is, and charges it so. Returns false, having done
    /// nothing, if it is in no run or would have to move. The new size is not zero.
    unsafe fn resize_in_run(&self, memory: NonNull<u8>, old: Layout, new: Layout) -> bool;

    /// Frees a bare chunk by the pool's fast path. Returns false, having done nothing, if that cannot be done.
    unsafe fn free_chunk(&self, memory: NonNull<u8>) -> bool;

    /// Frees a bare value by any path. Returns false, having done nothing, if the value is not bare.
    unsafe fn free_chunk_slowly(&self, memory: NonNull<u8>) -> bool;

    /// Frees a bare chunk whose class follows from `layout`, which is the one that it was allocated with. Returns
    /// false, having done nothing, for any other value.
    unsafe fn free_by_layout(&self, memory: NonNull<u8>, layout: Layout) -> bool;

    /// Frees any value. `layout` is the one that it was allocated with.
    unsafe fn free_any(&self, memory: NonNull<u8>, layout: Layout);

    /// With the `checks` feature, stops the process if `memory` is a chunk that was allocated for another size.
    fn check_size(&self, memory: NonNull<u8>, size: usize);

    /// With the `checks` feature, stops the process if the address is within a free chunk.
    fn check_in_use(&self, address: NonNull<u8>);

    /// Notifies the checks and the recorder that a chunk's value now has another layout, which it holds.
    unsafe fn note_resized(&self, memory: NonNull<u8>, old: Layout, new: Layout);

    /// Stops the process for a bad free: one of the wrong size if the two sizes are given, and otherwise one of an
    /// address that the pool did not allocate.
    fn stop_at_bad_free(
        &self,
        memory: NonNull<u8>,
        allocated_and_freed: Option<(usize, usize)>,
    ) -> !;

    /// Gives a value in the fallback another layout, and charges the difference. `None` if it is not there. The new
    /// size is not zero, and if it is larger, has no class.
    unsafe fn resize_in_fallback(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<Result<NonNull<u8>>>;

    /// Whether a value of this layout has a class.
    fn has_class_for(&self, layout: Layout) -> bool;

    /// Visits each bare value. Nothing else may change the pool meanwhile. If this is not a share, its shares must have
    /// no values.
    unsafe fn each_bare_value(&self, visit: &mut dyn FnMut(NonNull<u8>));

    /// Frees all bare values, none of which may be used again. If this is not a share, it and its shares must have no
    /// other values.
    unsafe fn free_bare_values(&self);

    /// Returns the address of a share's cell, which is aligned to 32, or `None` if this is not a share. The fast paths
    /// that `spawnpool/share_paths.h` inlines work on that address.
    fn as_cell(&self) -> Option<NonNull<()>>;

    /// Returns the share whose cell is at this address. The result may be dropped only in place of a handle that was
    /// forgotten.
    unsafe fn of_cell(cell: NonNull<()>) -> ManuallyDrop<Self>;

    /// The cell of the pool's next share after the one at this address, or of its first.
    unsafe fn next_cell(&self, after: Option<NonNull<()>>) -> Option<NonNull<()>>;

    /// Returns the pointer that a share keeps for the caller, after setting it to `offered` if there is none yet.
    fn attachment(&self, offered: Option<NonNull<()>>) -> Option<NonNull<()>>;

    /// The rest of a free that `spawnpool/share_paths.h` has begun on a local share.
    unsafe fn finish_free(&self);
}

macro_rules! by_address {
    ($Pool:ident) => {
        impl ByAddress for $Pool {
            fn index_blocks(&self) {
                self.0.pool().index_unless_growing();
            }

            #[inline(always)]
            fn alloc_chunk(&self, layout: Layout) -> Option<NonNull<u8>> {
                self.0.unshared()?.classes.find_unless_recorded(layout)?.pop()
            }

            #[inline(always)]
            fn alloc_metered(&self, layout: Layout) -> Option<NonNull<u8>> {
                let pool = self.0.unshared()?;
                pool.pop_metered(pool.classes.find_unless_recorded(layout)?)
            }

            #[inline(always)]
            fn alloc_smallest_chunk(&self, size: usize, align: usize) -> Option<NonNull<u8>> {
                self.0.unshared()?.alloc_from_first(size, align)
            }

            fn bin_of(&self, layout: Layout) -> Option<(NonNull<()>, bool)> {
                self.0.unshared()?.bin_of(layout)
            }

            fn has_address(&self, address: NonNull<u8>) -> bool {
                match self.0.share() {
                    Some(share) => share.has_in_runs(address),
                    None => self.0.pool().class_at(address).is_some(),
                }
            }

            unsafe fn start_of(&self, address: NonNull<u8>) -> Option<NonNull<u8>> {
                // SAFETY: the caller guarantees that, for a share, the address is within one of its values.
                unsafe { self.0.start_of(address) }
            }

            fn chunk_around(&self, address: NonNull<u8>) -> Option<NonNull<u8>> {
                self.0.pool().chunk_around(address)
            }

            unsafe fn usable_size(&self, memory: NonNull<u8>) -> Option<usize> {
                // SAFETY: the caller guarantees that `memory` is one of this pool's values.
                unsafe { self.0.usable_size(memory) }
            }

            fn alloc_any(&self, layout: Layout) -> Result<(NonNull<u8>, Remember)> {
                let in_run = |share: Share<_>| share.alloc_in_any_run(layout, FreedBy::Address);
                match self.0.share().and_then(in_run) {
                    Some(memory) => Ok((memory, Remember::Nothing)),
                    None => self.0.alloc_slowly(layout),
                }
            }

            fn alloc_if_possible(&self, layout: Layout) -> Option<NonNull<u8>> {
                self.alloc_chunk(layout).or_else(|| Some(self.0.place(layout).ok()?.0))
            }

            fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool> {
                self.0.is_in_class_of(memory, layout)
            }

            #[inline]
            unsafe fn resize_in_run(&self, memory: NonNull<u8>, old: Layout, new: Layout) -> bool {
                // SAFETY: the caller guarantees that `memory` is a value of this pool with the layout `old`.
                unsafe { self.0.resize_in_run(memory, old, new) }.is_some()
            }

            #[inline(always)]
            unsafe fn free_chunk(&self, memory: NonNull<u8>) -> bool {
                // SAFETY: the caller guarantees that `memory` is a value of this pool that is not used again.
                self.0.unshared().is_some_and(|pool| unsafe { pool.push_by_address(memory) })
            }

            unsafe fn free_chunk_slowly(&self, memory: NonNull<u8>) -> bool {
                // SAFETY: the caller guarantees that `memory` is a value of this pool that is not used again.
                unsafe { self.0.free_in_bare_share(memory) || self.0.free_if_bare(memory) }
            }

            #[inline(always)]
            unsafe fn free_by_layout(&self, memory: NonNull<u8>, layout: Layout) -> bool {
                let is_bare = |place: &Place<_>| {
                    matches!(place, Place::Chunk(_)) && !self.0.pool().account.is_recorded()
                };
                let Some(place) = self.0.place_by_layout(layout).filter(is_bare) else {
                    return false;
                };
                // SAFETY: the caller gives up a value of this pool, which has this layout and so this place.
                unsafe { self.0.owner_at(place).free(with_block_provenance(memory), layout) };
                true
            }

            unsafe fn free_any(&self, memory: NonNull<u8>, layout: Layout) {
                // SAFETY: the caller gives up a value of this pool, which has this layout.
                unsafe {
                    if !self.0.free_in_bare_share(memory) {
                        self.0.free_any(memory, layout);
                    }
                }
            }

            #[inline(always)]
            fn check_size(&self, memory: NonNull<u8>, size: usize) {
                let pool = self.0.pool();
                pool.check_chunk(memory, |block, class| {
                    class.chunks.check_is_start(block, memory, &pool.account);
                    // SAFETY: `check_is_start` has just shown that a chunk of this class starts at `memory`.
                    unsafe {
                        class.chunks.shape.check_size(
                            with_block_provenance(memory),
                            size,
                            &pool.account,
                        )
                    };
                });
            }

            #[inline(always)]
            unsafe fn note_resized(&self, memory: NonNull<u8>, old: Layout, new: Layout) {
                self.check_size(memory, old.size());
                // SAFETY: the caller guarantees that `memory` is a chunk of this pool that holds both layouts.
                unsafe { self.0.note_resized(memory, old, new) }
            }

            unsafe fn resize_in_fallback(
                &self,
                memory: NonNull<u8>,
                old: Layout,
                new: Layout,
            ) -> Option<Result<NonNull<u8>>> {
                // SAFETY: the caller guarantees that `memory` is a value of this pool with the layout `old`.
                unsafe { self.0.resize_in_fallback(memory, old, new) }
            }

            fn has_class_for(&self, layout: Layout) -> bool {
                self.0.pool().classes.find(layout).is_some()
            }

            fn stop_at_bad_free(&self, memory: NonNull<u8>, sizes: Option<(usize, usize)>) -> ! {
                let fault = sizes.map_or(Fault::Foreign, |(allocated, freed)| Fault::WrongSize {
                    allocated,
                    freed,
                });
                self.0.pool().account.stop(fault, memory)
            }

            unsafe fn each_bare_value(&self, visit: &mut dyn FnMut(NonNull<u8>)) {
                // SAFETY: the caller guarantees that nothing changes the pool meanwhile.
                unsafe {
                    match self.0.share() {
                        _ if self.0.pool().account.is_recorded() => {}
                        Some(share) => share.each_value_in_runs(visit),
                        None => self.0.pool().each_chunk(visit),
                    }
                }
            }

            fn check_in_use(&self, address: NonNull<u8>) {
                let pool = self.0.pool();
                // SAFETY: the block is of this class, and contains the address.
                pool.check_chunk(address, |block, class| unsafe {
                    class.chunks.check_in_use(block, address, &pool.account)
                });
            }

            unsafe fn free_bare_values(&self) {
                // SAFETY: the caller has given up every bare value.
                unsafe {
                    match self.0.share() {
                        _ if self.0.pool().account.is_recorded() => {}
                        Some(share) => share.clear_runs(),
                        None => self.0.pool().free_all(),
                    }
                }
            }

            fn as_cell(&self) -> Option<NonNull<()>> {
                self.0.share().map(Share::as_raw)
            }

            #[inline(always)]
            unsafe fn of_cell(cell: NonNull<()>) -> ManuallyDrop<Self> {
                // SAFETY: the caller guarantees a living share at `cell`. The handle goes straight into another
                // `ManuallyDrop`, so it is not dropped here.
                ManuallyDrop::new(Self(ManuallyDrop::into_inner(unsafe {
                    PoolHandle::to_share(Share::from_raw(cell))
                })))
            }

            unsafe fn next_cell(&self, after: Option<NonNull<()>>) -> Option<NonNull<()>> {
                // SAFETY: the caller guarantees that `after` is the cell of a living share of this pool.
                unsafe {
                    let after = after.map(|cell| Share::from_raw(cell).record());
                    self.0.pool().shares()?.next_share(after).map(Share::as_raw)
                }
            }

            #[inline]
            fn attachment(&self, offered: Option<NonNull<()>>) -> Option<NonNull<()>> {
                let attachment = &self.0.share()?.record().attachment;
                offered.map(|offered| attachment.set(offered));
                attachment.get()
            }

            #[inline(always)]
            unsafe fn finish_free(&self) {
                // SAFETY: the caller has done what `begin_free` does, and a local share has no lock.
                unsafe { self.0.share().unwrap_unchecked().finish_free() }
            }
        }
    };
}

by_address!(Pool);
by_address!(SyncPool);
