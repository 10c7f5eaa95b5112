//! A pool for callers that free by a bare address: C, and the `Allocator` trait.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::block::BlockRef;
use super::class::Class;
use super::handle::PoolHandle;
use super::lock_policy::LockPolicy;
use super::state::RawPool;
use crate::checks::{self, Blame, Fault};
use crate::error::Result;
use crate::pool::{Pool, SyncPool};
use crate::raw::with_block_provenance;

/// A plain chunk is one that can be freed without its layout: it is not in the fallback, it is not
/// from `for_budget`, and its pool's sizes are not being recorded. Every `free` needs memory from an
/// `alloc` of this pool that is not used again.
#[expect(clippy::missing_safety_doc, reason = "it is said once, above")]
pub trait ByAddress {
    /// Prepares now what the first `alloc_any` would.
    fn index_blocks(&self);

    /// A plain chunk, if the fast path has one and the blocks are indexed.
    fn alloc_chunk(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// A plain chunk of the smallest class, if the fast path has one, for any two numbers.
    fn alloc_smallest_chunk(&self, size: usize, align: usize) -> Option<NonNull<u8>>;

    /// The bin of this layout's class, for a caller that inlines the fast path, and whether every value of
    /// this layout is a chunk of that class. `None` unless it is a local pool whose chunks are plain.
    fn bin_of(&self, layout: Layout) -> Option<(NonNull<()>, bool)>;

    /// The start of the chunk that `address` is in, whether or not that is in use.
    fn chunk_around(&self, address: NonNull<u8>) -> Option<NonNull<u8>>;

    /// What may be used of a chunk that is in use. With the `checks` feature, that is what was asked for.
    unsafe fn usable_size(&self, memory: NonNull<u8>) -> Option<usize>;

    /// Also says whether it is other than a plain chunk. The size is not zero.
    fn alloc_any(&self, layout: Layout) -> Result<(NonNull<u8>, bool)>;

    /// For a move that need not happen, so that a refusal is not counted. The size is not zero.
    fn alloc_if_possible(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// `None` unless it is a chunk that holds this layout. Then, whether its class is the smallest
    /// that does.
    fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool>;

    /// Returns false, having done nothing, unless it is a plain chunk and the fast path takes it.
    unsafe fn free_chunk(&self, memory: NonNull<u8>) -> bool;

    /// Returns false, having done nothing, unless it is a plain chunk.
    unsafe fn free_chunk_slowly(&self, memory: NonNull<u8>) -> bool;

    /// `layout` is the one that it was allocated with.
    unsafe fn free_any(&self, memory: NonNull<u8>, layout: Layout);

    /// With the `checks` feature, stops the process if it is a chunk that was allocated for another size.
    fn check_size(&self, memory: NonNull<u8>, size: usize);

    /// With the `checks` feature, stops the process if the address is within a free chunk.
    fn check_in_use(&self, address: NonNull<u8>);

    /// Tells the checks and the recorder that a chunk's value now has another layout, which it holds.
    unsafe fn note_resized(&self, memory: NonNull<u8>, old: Layout, new: Layout);

    /// Stops the process, for a value that was allocated for `allocated` bytes, if at all.
    fn stop_at_bad_free(
        &self,
        memory: NonNull<u8>,
        allocated_and_freed: Option<(usize, usize)>,
    ) -> !;

    /// Nothing else may change the pool meanwhile, and it has no shares.
    unsafe fn each_plain_chunk(&self, visit: &mut dyn FnMut(NonNull<u8>));

    /// No chunk of the pool is used again, and all are plain.
    unsafe fn free_all_chunks(&self);
}

impl<G: LockPolicy> RawPool<G> {
    /// The class of the chunk at `address`, if finding it needs no lock.
    #[inline(always)]
    fn class_at_once(&self, address: NonNull<u8>) -> Option<&Class<G>> {
        if address.addr().get().wrapping_sub(self.own_block.0.get()) < self.own_block.1.get() {
            return Some(self.classes.first());
        }
        let _reading = self.classes.first().lanes.try_begin_own()?;
        // SAFETY: we are in a lane of the first class.
        unsafe { self.class_in_index(address) }?
    }

    /// `None` if there is no index.
    ///
    /// # Safety
    /// This thread is in a lane of the first class.
    #[inline(always)]
    unsafe fn class_in_index(&self, address: NonNull<u8>) -> Option<Option<&Class<G>>> {
        // SAFETY: a block names a class of this pool.
        Some(self.index.get()?.find(address).map(|block| unsafe { block.class().cast().as_ref() }))
    }

    /// The class of the chunk at `address`, if it is one of ours.
    fn class_at(&self, address: NonNull<u8>) -> Option<&Class<G>> {
        let indexed = || {
            let first = self.classes.first();
            let _reading = G::IS_SHARED.then(|| first.lanes.lock_own(&first.is_contended));
            // SAFETY: we are in a lane of the first class, as the thread of a local pool always is.
            unsafe { self.class_in_index(address) }
        };
        let searched =
            || self.lock.enter(|inside| self.with_block_of(address, inside, |_, class| class));
        self.class_at_once(address).or_else(|| indexed().unwrap_or_else(searched))
    }

    /// With checks, shows `check` the block and class of the chunk that `address` is in, if any.
    #[inline(always)]
    fn check_chunk(&self, address: NonNull<u8>, check: impl FnOnce(BlockRef<'_>, &Class<G>)) {
        if checks::ARE_ON {
            self.lock.enter(|inside| self.with_block_of(address, inside, check));
        }
    }

    #[inline]
    fn index_blocks(&self) {
        if !self.is_used_by_address.load(Relaxed) {
            self.is_used_by_address.store(true, Relaxed);
            self.build_index();
        }
    }

    fn bin_of(&self, layout: Layout) -> Option<(NonNull<()>, bool)> {
        let class = self
            .classes
            .find(layout)
            .filter(|_| !G::IS_SHARED && !checks::ARE_ON && usize::BITS == 64)?;
        Some((
            NonNull::from(&class.lanes.first.bin).cast(),
            self.policy.grows || !self.policy.falls_back,
        ))
    }

    #[inline(always)]
    fn alloc_from_first(&self, size: usize, align: usize) -> Option<NonNull<u8>> {
        let class = self.classes.first();
        // Only a power of two that divides the class, up to 64, has no bit in common with both.
        let fits = size.wrapping_sub(1) < class.size()
            && align.wrapping_sub(1) & (align | class.size() | 64) == 0;
        fits.then(|| class.pop())?
    }

    /// # Safety
    /// As for `ByAddress::free_chunk`.
    #[inline(always)]
    unsafe fn push_by_address(&self, memory: NonNull<u8>) -> bool {
        let entered = self.class_at_once(memory).and_then(|class| class.lanes.try_begin_own());
        // SAFETY: the chunk is of this class, and is not used again.
        entered
            .is_some_and(|entered| unsafe { entered.stack().push(with_block_provenance(memory)) })
    }

    /// # Safety
    /// As for `ByAddress::each_plain_chunk`.
    unsafe fn each_chunk(&self, visit: &mut dyn FnMut(NonNull<u8>)) {
        for class in self.classes.iter() {
            self.lock.enter(|inside| self.drain(class, inside));
            // SAFETY: nothing changes the pool meanwhile.
            unsafe { class.chunks.each_allocated(visit) };
        }
    }

    /// # Safety
    /// No chunk is used again.
    unsafe fn free_all(&self) {
        let (_held, inside) = self.lock.begin();
        for class in self.classes.iter() {
            self.drain(class, inside);
            // SAFETY: we hold the lock, the stacks are empty, and the caller has given up every chunk.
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
        self.account.watched.note_use();
    }
}

impl<G: LockPolicy> PoolHandle<G> {
    /// The pool, if its chunks are plain.
    #[inline(always)]
    fn plain(&self) -> Option<&RawPool<G>> {
        self.unshared().filter(|pool| !pool.account.is_recorded())
    }

    /// # Safety
    /// As for `ByAddress::free_any`.
    unsafe fn free_any(&self, memory: NonNull<u8>, layout: Layout) {
        let pool = self.pool();
        let class = pool.class_at(memory);
        match class {
            Some(_) => pool.check_chunk(memory, |block, class| {
                class.chunks.check_is_start(block, memory, &pool.account)
            }),
            None => {
                pool.account.check_could_own(memory, layout.size() <= pool.fallback.bytes.get())
            }
        }
        // SAFETY: this is where the value came from, and this handle keeps the pool alive.
        unsafe {
            self.alias().free(with_block_provenance(memory), layout, class.map(NonNull::from))
        }
    }
}

macro_rules! by_address {
    ($Pool:ident) => {
        impl ByAddress for $Pool {
            fn index_blocks(&self) {
                self.0.pool().index_blocks();
            }

            #[inline(always)]
            fn alloc_chunk(&self, layout: Layout) -> Option<NonNull<u8>> {
                let pool =
                    self.0.unshared().filter(|pool| pool.is_used_by_address.load(Relaxed))?;
                pool.classes.find(layout)?.pop()
            }

            #[inline(always)]
            fn alloc_smallest_chunk(&self, size: usize, align: usize) -> Option<NonNull<u8>> {
                self.0.unshared()?.alloc_from_first(size, align)
            }

            fn bin_of(&self, layout: Layout) -> Option<(NonNull<()>, bool)> {
                self.0.plain()?.bin_of(layout)
            }

            fn chunk_around(&self, address: NonNull<u8>) -> Option<NonNull<u8>> {
                let pool = self.0.pool();
                pool.lock.enter(|inside| {
                    pool.with_block_of(address, inside, |block, class| {
                        let within = block.offset_of(address) % class.chunks.shape.stride();
                        // SAFETY: the chunk starts that far before, in the same block.
                        unsafe { with_block_provenance(address).sub(within) }
                    })
                })
            }

            unsafe fn usable_size(&self, memory: NonNull<u8>) -> Option<usize> {
                // SAFETY: it is a chunk of this class.
                Some(unsafe {
                    self.0
                        .pool()
                        .class_at(memory)?
                        .chunks
                        .shape
                        .usable_size(with_block_provenance(memory))
                })
            }

            fn alloc_any(&self, layout: Layout) -> Result<(NonNull<u8>, bool)> {
                self.index_blocks();
                let (memory, home) = self.0.alloc(layout)?;
                Ok((memory, home.is_in_fallback() || self.0.plain().is_none()))
            }

            fn alloc_if_possible(&self, layout: Layout) -> Option<NonNull<u8>> {
                self.alloc_chunk(layout).or_else(|| Some(self.0.place(layout).ok()?.0))
            }

            fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool> {
                let pool = self.0.pool();
                let own = pool.class_at(memory)?;
                (layout.size() <= own.size() && own.is_aligned_to(layout.align())).then_some(())?;
                Some(pool.classes.find(layout).is_some_and(|class| class.size() == own.size()))
            }

            #[inline(always)]
            unsafe fn free_chunk(&self, memory: NonNull<u8>) -> bool {
                // SAFETY: the two contracts are the same.
                self.0.unshared().is_some_and(|pool| unsafe { pool.push_by_address(memory) })
            }

            unsafe fn free_chunk_slowly(&self, memory: NonNull<u8>) -> bool {
                // SAFETY: it is a chunk of this class that is not used again.
                unsafe {
                    self.free_chunk(memory)
                        || self.0.plain().is_some_and(|pool| {
                            let free = |class| {
                                drop(pool.free_chunk_slow(with_block_provenance(memory), class))
                            };
                            pool.class_at(memory).map(free).is_some()
                        })
                }
            }

            unsafe fn free_any(&self, memory: NonNull<u8>, layout: Layout) {
                // SAFETY: the two contracts are the same.
                unsafe { self.0.free_any(memory, layout) }
            }

            #[inline(always)]
            fn check_size(&self, memory: NonNull<u8>, size: usize) {
                let pool = self.0.pool();
                pool.check_chunk(memory, |block, class| {
                    class.chunks.check_is_start(block, memory, &pool.account);
                    // SAFETY: a chunk of this class starts there.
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
                let (pool, memory) = (self.0.pool(), with_block_provenance(memory));
                // SAFETY: it is a chunk of this class, which holds both sizes.
                pool.check_chunk(memory, |_, class| unsafe {
                    class.chunks.shape.on_resize(memory, (old.size(), new.size()), &pool.account)
                });
                // The chunk stays, so any equal bytes will do.
                pool.account.note_freed(memory, old, new.size());
                pool.account.note_allocated(memory, new, new.size());
            }

            fn stop_at_bad_free(&self, memory: NonNull<u8>, sizes: Option<(usize, usize)>) -> ! {
                let fault = sizes.map_or(Fault::Foreign, |(allocated, freed)| Fault::WrongSize {
                    allocated,
                    freed,
                });
                self.0.pool().account.stop(fault, memory)
            }

            unsafe fn each_plain_chunk(&self, visit: &mut dyn FnMut(NonNull<u8>)) {
                // SAFETY: the two contracts are the same.
                self.0.plain().inspect(|pool| unsafe { pool.each_chunk(visit) });
            }

            fn check_in_use(&self, address: NonNull<u8>) {
                let pool = self.0.pool();
                // SAFETY: the block is of this class, and contains the address.
                pool.check_chunk(address, |block, class| unsafe {
                    class.chunks.check_in_use(block, address, &pool.account)
                });
            }

            unsafe fn free_all_chunks(&self) {
                // SAFETY: the caller has given up every chunk.
                self.0.plain().inspect(|pool| unsafe { pool.free_all() });
            }
        }
    };
}

by_address!(Pool);
by_address!(SyncPool);
