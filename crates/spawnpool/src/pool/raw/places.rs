//! Finds where a value is from its bare address, and frees or resizes it there.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::block::BlockRef;
use super::class::{Class, Purpose};
use super::handle::PoolHandle;
use super::lock_policy::LockPolicy;
use super::owner::Owner;
use super::run::Fit;
use super::share::charge;
use super::slow_paths::Place;
use super::state::RawPool;
use crate::budget::Demand;
use crate::checks::{self, Blame, Fault};
use crate::error::Result;
use crate::raw::with_block_provenance;

/// What the caller must remember of a value, to free it later and to free all at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Remember {
    /// The value is bare, so the pool can free it and list it by itself.
    Nothing,
    /// The value is a share's, in one of the pool's own chunks.
    Address,
    /// The value is in the fallback, or its pool is recorded.
    Layout,
}

impl<G: LockPolicy> RawPool<G> {
    /// The class of the chunk at `address`, if finding it needs no lock and the pool is not recorded.
    #[inline(always)]
    fn class_at_once(&self, address: NonNull<u8>) -> Option<&Class<G>> {
        if address.addr().get().wrapping_sub(self.own_block.0.get()) < self.own_block.1.get() {
            return Some(self.classes.first());
        }
        (!self.account.is_recorded()).then_some(())?;
        let _reading = self.classes.first().caches.try_begin_own()?;
        // SAFETY: `_reading` keeps this thread in a cache of the first class.
        unsafe { self.class_in_index(address) }?
    }

    /// Looks up the class of the chunk at `address`. The outer `None` means that there is no index.
    ///
    /// # Safety
    /// This thread is in a cache of the first class.
    #[inline(always)]
    unsafe fn class_in_index(&self, address: NonNull<u8>) -> Option<Option<&Class<G>>> {
        // SAFETY: a block names a class of this pool.
        Some(self.index.get()?.find(address).map(|block| unsafe { block.class().cast().as_ref() }))
    }

    /// The class of the chunk at `address`, if it is one of ours.
    pub(super) fn class_at(&self, address: NonNull<u8>) -> Option<&Class<G>> {
        self.class_at_once(address).or_else(|| {
            self.index_blocks();
            let first = self.classes.first();
            // Neither a value in the fallback nor a recorded one should wait for the lock.
            let reading = first.caches.try_begin_own().or_else(|| first.caches.try_begin_eagerly());
            // SAFETY: `_reading` keeps this thread in a cache of the first class.
            let indexed = reading.and_then(|_reading| unsafe { self.class_in_index(address) });
            indexed.unwrap_or_else(|| {
                self.prepare_cache(first);
                let (_held, inside) = self.lock.begin();
                first.hold_own(inside);
                self.with_block_of(address, inside, |_, class| class)
            })
        })
    }

    /// Where the value at `address` is, if it is one of ours.
    #[inline]
    pub(super) fn place_at(&self, address: NonNull<u8>) -> Place<G> {
        match self.class_at(address) {
            Some(class) if class.purpose == Purpose::Values => Place::Chunk(class.into()),
            Some(_) => Place::Run,
            None => Place::Fallback,
        }
    }

    /// Returns the start of the chunk that contains `address`, which may be any, if that chunk is one for values.
    pub(super) fn chunk_around(&self, address: NonNull<u8>) -> Option<NonNull<u8>> {
        let start = |block: BlockRef<'_>, class: &Class<G>| {
            let within = block.offset_of(address) % class.chunks.shape.stride();
            // SAFETY: the chunk starts that far before, in the same block.
            (class.purpose == Purpose::Values)
                .then(|| unsafe { with_block_provenance(address).sub(within) })
        };
        self.lock.enter(|inside| self.with_block_of(address, inside, start))?
    }

    /// With checks, shows `check` the block and class of the chunk that `address` is in, if any.
    #[inline(always)]
    pub(super) fn check_chunk(
        &self,
        address: NonNull<u8>,
        check: impl FnOnce(BlockRef<'_>, &Class<G>),
    ) {
        if checks::ARE_ON {
            self.lock.enter(|inside| self.with_block_of(address, inside, check));
        }
    }

    #[inline]
    pub(super) fn index_blocks(&self) {
        if !self.is_used_by_address.load(Relaxed) {
            self.is_used_by_address.store(true, Relaxed);
            self.build_index();
        }
    }

    /// Builds the index now if the pool cannot grow. A pool that grows waits for its first search by address, since
    /// many never have one.
    #[inline]
    pub(super) fn index_unless_growing(&self) {
        if !self.policy.grows {
            self.index_blocks();
        }
    }

    pub(super) fn bin_of(&self, layout: Layout) -> Option<(NonNull<()>, bool)> {
        let class = self
            .classes
            .find_unless_recorded(layout)
            .filter(|_| !G::IS_SHARED && !checks::ARE_ON && usize::BITS == 64)?;
        Some((
            NonNull::from(&class.caches.first.bin).cast(),
            self.policy.grows || !self.policy.falls_back,
        ))
    }

    #[inline(always)]
    pub(super) fn alloc_from_first(&self, size: usize, align: usize) -> Option<NonNull<u8>> {
        let class = self.classes.first();
        // The second test passes only if `align` is a power of two, at most 64, that divides the class's size.
        let fits = size.wrapping_sub(1) < class.size()
            && align.wrapping_sub(1) & (align | class.size() | 64) == 0;
        (fits && !self.account.is_recorded()).then(|| class.pop())?
    }

    /// # Safety
    /// As for `ByAddress::free_chunk`.
    #[inline(always)]
    pub(super) unsafe fn push_by_address(&self, memory: NonNull<u8>) -> bool {
        // SAFETY: the chunk is of this class, and is not used again.
        self.class_at_once(memory)
            .is_some_and(|class| unsafe { class.push(with_block_provenance(memory)) })
    }

    /// # Safety
    /// As for `ByAddress::each_bare_value`.
    pub(super) unsafe fn each_chunk(&self, visit: &mut dyn FnMut(NonNull<u8>)) {
        for class in self.classes.iter() {
            self.lock.enter(|inside| self.drain(class, inside));
            // SAFETY: nothing changes the pool meanwhile.
            unsafe { class.chunks.each_allocated(visit) };
        }
    }

    /// # Safety
    /// No chunk is used again.
    pub(super) unsafe fn free_all(&self) {
        let (_held, inside) = self.lock.begin();
        self.close_all(None, inside);
        for class in self.classes.iter() {
            if checks::ARE_ON {
                self.drain(class, inside);
            }
            // SAFETY: we hold the lock, the stacks are closed, and the caller has given up every chunk.
            let freed = unsafe {
                if checks::ARE_ON {
                    class.chunks.each_allocated(&mut |chunk| {
                        class.chunks.shape.on_free(chunk, &self.account)
                    });
                }
                class.free_all(inside)
            };
            self.take_back(class, freed, inside);
        }
        self.account.dirty.mark();
    }
}

impl<G: LockPolicy> PoolHandle<G> {
    /// Returns the place of one of this handle's values.
    #[inline]
    fn place_of(&self, address: NonNull<u8>) -> Place<G> {
        match self.share() {
            Some(share) if share.has_only_bare_values() => Place::Run,
            _ => self.pool().place_at(address),
        }
    }

    /// Returns the `Owner` for one of this handle's values, which has this size.
    pub(super) fn owner_of(&self, address: NonNull<u8>, size: usize) -> Owner<G> {
        self.owner_at(if size == 0 { Place::Fallback } else { self.place_of(address) })
    }

    /// # Safety
    /// As for `ByAddress::start_of`.
    pub(super) unsafe fn start_of(&self, address: NonNull<u8>) -> Option<NonNull<u8>> {
        if matches!(self.place_of(address), Place::Run) {
            // SAFETY: the caller guarantees that the address is within one of the share's values, and that was just
            // found to be in a run.
            return unsafe { self.share()?.start_of(with_block_provenance(address)) };
        }
        self.pool().chunk_around(address)
    }

    /// # Safety
    /// `memory` is one of this handle's values.
    pub(super) unsafe fn usable_size(&self, memory: NonNull<u8>) -> Option<usize> {
        // SAFETY: `place_of` finds where the value is, and the handle keeps its class or share alive.
        unsafe {
            match self.place_of(memory) {
                Place::Chunk(class) => {
                    Some(class.as_ref().chunks.shape.usable_size(with_block_provenance(memory)))
                }
                Place::Run => Some(self.share()?.bytes_at(with_block_provenance(memory))),
                Place::Fallback => None,
            }
        }
    }

    #[inline(never)]
    pub(super) fn alloc_slowly(&self, layout: Layout) -> Result<(NonNull<u8>, Remember)> {
        let (memory, place) = self.place(layout).map_err(|error| self.refuse(error))?;
        let remember = match place {
            _ if self.pool().account.is_recorded() => Remember::Layout,
            Place::Fallback => Remember::Layout,
            Place::Chunk(_) if self.share().is_some() => Remember::Address,
            Place::Chunk(_) | Place::Run => Remember::Nothing,
        };
        // A share that has only bare values finds them by their addresses alone.
        if self.share().is_none() {
            self.pool().index_unless_growing();
        } else if remember != Remember::Nothing {
            self.pool().index_blocks();
        }
        Ok((memory, remember))
    }

    pub(super) fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool> {
        // SAFETY: this handle keeps the pool alive.
        let own = unsafe { self.place_of(memory).class() }?;
        (layout.size() <= own.size() && own.is_aligned_to(layout.align())).then_some(())?;
        Some(self.pool().classes.find(layout).is_some_and(|class| class.size() == own.size()))
    }

    /// # Safety
    /// As for `ByAddress::resize_in_run`.
    pub(super) unsafe fn resize_in_run(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<()> {
        let (share, pool, memory) = (self.share()?, self.pool(), with_block_provenance(memory));
        let fit = pool.shares()?.fit_of(pool.classes.find(new)?, new)?;
        let is_aligned = memory.addr().get().is_multiple_of(new.align());
        (is_aligned && matches!(self.place_of(memory), Place::Run)).then_some(())?;
        let high = share.usage.high.get();
        // SAFETY: the value is in one of the share's runs, and was allocated to be freed by address.
        let bytes = unsafe { share.bytes_at(memory) };
        // SAFETY: the value has the fit of those bytes, and the caller uses only the new layout from now on.
        unsafe { share.resize_in_run(memory, Fit::of(bytes), fit) }.then_some(())?;
        pool.account.note_freed(memory, Demand::ValueInRun(old), bytes);
        pool.account.note_allocated(memory, Demand::ValueInRun(new), fit.bytes());
        pool.account.note_share_peak(high, share.usage.high.get());
        Some(())
    }

    /// # Safety
    /// As for `ByAddress::note_resized`.
    pub(super) unsafe fn note_resized(&self, memory: NonNull<u8>, old: Layout, new: Layout) {
        let (pool, memory) = (self.pool(), with_block_provenance(memory));
        // SAFETY: the caller guarantees that `memory` is a chunk which holds both sizes, and `class` is that of its
        // block.
        pool.check_chunk(memory, |_, class| unsafe {
            class.chunks.shape.on_resize(memory, (old.size(), new.size()), &pool.account)
        });
        // The value keeps its chunk, so the live bytes must not change: the same number goes and comes.
        pool.account.note_freed(memory, Demand::Value(old), new.size());
        pool.account.note_allocated(memory, Demand::Value(new), new.size());
    }

    /// # Safety
    /// As for `ByAddress::resize_in_fallback`.
    pub(super) unsafe fn resize_in_fallback(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<Result<NonNull<u8>>> {
        let pool = self.pool();
        matches!(
            self.place_by_layout(old).unwrap_or_else(|| self.place_of(memory)),
            Place::Fallback
        )
        .then_some(())?;
        // SAFETY: the value is in the fallback, and a share was charged for it by its layout.
        let resize = || unsafe { pool.resize_in_fallback(memory, old, new) };
        let resized = match self.share() {
            Some(share) => {
                let charge = |layout| charge(pool.classes.find(layout), layout);
                share.recharge_borrowed(charge(old), charge(new), resize)
            }
            None if new.size() > old.size() => pool.account.count_down().and_then(|()| resize()),
            None => resize(),
        };
        Some(resized.map_err(|error| self.refuse(error)))
    }

    /// Where each value of this layout is, if that follows from the layout. It then needs no search of the blocks.
    #[inline(always)]
    pub(super) fn place_by_layout(&self, layout: Layout) -> Option<Place<G>> {
        let pool = self
            .unshared()
            .filter(|pool| !checks::ARE_ON && pool.places_follow_layouts.load(Relaxed))?;
        Some(pool.classes.find(layout).map_or(Place::Fallback, |class| Place::Chunk(class.into())))
    }

    /// Frees a value if this is a share whose values are all bare. Otherwise it returns false, having done nothing.
    ///
    /// # Safety
    /// `memory` is one of this handle's values, and is not used again.
    #[inline(always)]
    pub(super) unsafe fn free_in_bare_share(&self, memory: NonNull<u8>) -> bool {
        let Some(share) = self.share().filter(|share| share.has_only_bare_values()) else {
            return false;
        };
        // SAFETY: any value of such a share is in a run.
        unsafe { share.free_by_address(with_block_provenance(memory)) };
        true
    }

    /// # Safety
    /// As for `ByAddress::free_chunk_slowly`.
    pub(super) unsafe fn free_if_bare(&self, memory: NonNull<u8>) -> bool {
        let (pool, memory) = (self.pool(), with_block_provenance(memory));
        // SAFETY: the value is at this place, and is not used again.
        unsafe {
            match (self.share(), self.place_of(memory)) {
                _ if pool.account.is_recorded() => return false,
                (None, Place::Chunk(class)) => {
                    let class = class.as_ref();
                    if !class.push(memory) && pool.push_metered(memory, class).is_none() {
                        drop(pool.free_chunk_slow(memory, class));
                    }
                }
                (Some(share), Place::Run) if !checks::ARE_ON => share.free_by_address(memory),
                _ => return false,
            }
        }
        true
    }

    /// # Safety
    /// As for `ByAddress::free_any`.
    #[inline(never)]
    pub(super) unsafe fn free_any(&self, memory: NonNull<u8>, layout: Layout) {
        let pool = self.pool();
        let place = self.place_by_layout(layout).unwrap_or_else(|| self.place_of(memory));
        match place {
            Place::Chunk(_) => pool.check_chunk(memory, |block, class| {
                class.chunks.check_is_start(block, memory, &pool.account)
            }),
            Place::Fallback => {
                pool.account.check_could_own(memory, layout.size() <= pool.fallback.bytes.get())
            }
            Place::Run if checks::ARE_ON || self.share().is_none() => {
                pool.account.stop(Fault::Foreign, memory)
            }
            Place::Run => {}
        }
        // SAFETY: this is where the value came from, and this handle keeps the pool alive.
        unsafe { self.alias().free(with_block_provenance(memory), layout, place) }
    }
}
