//! A pool for callers that free by a bare address: C, and the `Allocator` trait.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::block::Group;
use super::class::Class;
use super::lock_policy::{Inside, LockPolicy};
use super::untyped::{Home, RawPool};
use crate::checks::{self, Blame, Fault};
use crate::error::Result;
use crate::pool::{Pool, SyncPool};
use crate::raw::with_block_provenance;

/// A plain chunk is one that can be freed without its layout: it is not in the fallback, and its
/// pool's sizes are not being recorded. Every `free` needs memory from a `alloc` of this pool that is
/// not used again.
#[expect(clippy::missing_safety_doc, reason = "it is said once, above")]
pub trait ByAddress {
    /// Prepares now what the first `alloc_any` would.
    fn index_blocks(&self) -> Result<()>;

    /// A plain chunk, if that needs no lock and no growth.
    fn alloc_chunk(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// The same from the smallest class alone, for any two numbers. `index_blocks` has succeeded.
    unsafe fn alloc_smallest_chunk(&self, size: usize, align: usize) -> Option<NonNull<u8>>;

    /// Also says whether it is other than a plain chunk. The size is not zero.
    fn alloc_any(&self, layout: Layout) -> Result<(NonNull<u8>, bool)>;

    /// `None` unless it is a plain chunk. Then, whether its class is the one that this layout takes.
    fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool>;

    /// Returns false, having done nothing, unless it is a plain chunk and needs no lock.
    unsafe fn free_chunk(&self, memory: NonNull<u8>) -> bool;

    /// The same, taking the lock if it must.
    unsafe fn free_chunk_slowly(&self, memory: NonNull<u8>) -> bool;

    /// `layout` is the one that it was allocated with.
    unsafe fn free_any(&self, memory: NonNull<u8>, layout: Layout);

    /// With the `checks` feature, stops the process if it is a chunk that was allocated for another size.
    fn check_size(&self, memory: NonNull<u8>, size: usize);

    /// With the `checks` feature, stops the process if the address is within a free chunk.
    fn check_in_use(&self, address: NonNull<u8>);

    /// Tells the checks that a plain chunk's value now has another size, which its class holds.
    unsafe fn note_resized(&self, memory: NonNull<u8>, old: usize, new: usize);

    /// Stops the process, for a value that was allocated for `allocated` bytes, if at all.
    fn stop_at_bad_free(
        &self,
        memory: NonNull<u8>,
        allocated_and_freed: Option<(usize, usize)>,
    ) -> !;

    /// Nothing else may change the pool meanwhile.
    unsafe fn each_plain_chunk(&self, visit: &mut dyn FnMut(NonNull<u8>));

    /// No chunk of the pool is used again, and all are plain.
    unsafe fn free_all_chunks(&self);
}

impl<G: LockPolicy> RawPool<G> {
    #[inline(always)]
    fn alloc_indexed(&self, layout: Layout) -> Option<NonNull<u8>> {
        if checks::may_fail() {
            return None;
        }
        let chunk = self.lock.try_enter(
            #[inline(always)]
            |inside| {
                self.index.get().filter(|_| layout.size() != 0)?;
                self.alloc_from_blocks(self.account(), layout, false, inside)
            },
        );
        Some(chunk??.0)
    }

    fn alloc_any(&self, layout: Layout) -> Result<(NonNull<u8>, bool)> {
        if let Some(chunk) = self.alloc_indexed(layout) {
            return Ok((chunk, false));
        }
        self.index_blocks()?;
        let (memory, home) = self.alloc(layout)?;
        Ok((memory, home.group().is_none() || self.account().is_watched()))
    }

    fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool> {
        let size = |inside: Inside<'_>| Some(self.find(memory, inside)?.1.size());
        let own = self.lock.try_enter(size).unwrap_or_else(|| self.lock.enter(size));
        let own = own.filter(|_| !self.account().is_watched())?;
        Some(self.classes.find(layout).is_some_and(|class| class.size() == own))
    }

    /// With checks, shows `check` the group and class of the chunk that `address` is in, if any.
    #[inline(always)]
    fn check_chunk(&self, address: NonNull<u8>, check: impl FnOnce(&Group, &Class)) {
        if checks::ARE_ON {
            self.lock.enter(|inside| {
                // SAFETY: the index has only groups that are there, and we hold the lock.
                self.find(address, inside)
                    .map(|(group, class)| check(unsafe { group.as_ref() }, class))
            });
        }
    }

    fn index_blocks(&self) -> Result<()> {
        self.with_index(true, 0, |_| ()).map_err(|error| self.refuse(error))
    }

    /// # Safety
    /// As for `ByAddress::free_chunk`.
    #[inline(always)]
    unsafe fn free_indexed(&self, memory: NonNull<u8>, inside: Inside<'_>) -> bool {
        let home = self.find(memory, inside);
        // SAFETY: passed on from the caller.
        home.is_some_and(|home| unsafe {
            self.free_in(self.account(), with_block_provenance(memory), home, false, inside)
        })
    }

    /// # Safety
    /// As for `ByAddress::free_any`.
    unsafe fn free_any(&self, memory: NonNull<u8>, layout: Layout) {
        let group = self.lock.enter(|inside| self.find(memory, inside).map(|(group, _)| group));
        match group {
            Some(_) => self.check_chunk(memory, |group, class| {
                class.check_is_start(memory, group, self.account())
            }),
            None => {
                self.account().check_could_own(memory, layout.size() <= self.fallback_bytes.get())
            }
        }
        // SAFETY: passed on from the caller; this is the home that it was given.
        unsafe { Home::of(self, group).free(with_block_provenance(memory), layout) }
    }

    /// # Safety
    /// As for `ByAddress::each_plain_chunk`.
    unsafe fn each_plain_chunk(&self, visit: &mut dyn FnMut(NonNull<u8>)) {
        self.lock.enter(|inside| self.flush_hot(inside));
        for class in self.classes.iter().filter(|_| !self.account().is_watched()) {
            // SAFETY: passed on from the caller.
            unsafe { class.each_allocated(visit) };
        }
    }
}

macro_rules! by_address {
    ($Pool:ident) => {
        impl ByAddress for $Pool {
            fn index_blocks(&self) -> Result<()> {
                self.0.index_blocks()
            }

            #[inline(always)]
            fn alloc_chunk(&self, layout: Layout) -> Option<NonNull<u8>> {
                self.0.alloc_indexed(layout)
            }

            #[inline(always)]
            unsafe fn alloc_smallest_chunk(
                &self,
                size: usize,
                align: usize,
            ) -> Option<NonNull<u8>> {
                self.0.lock.try_enter(|inside| self.0.alloc_from_first(size, align, inside))?
            }

            fn alloc_any(&self, layout: Layout) -> Result<(NonNull<u8>, bool)> {
                self.0.alloc_any(layout)
            }

            fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool> {
                self.0.is_in_class_of(memory, layout)
            }

            #[inline(always)]
            unsafe fn free_chunk(&self, memory: NonNull<u8>) -> bool {
                self.0.lock.try_enter(
                    #[inline(always)]
                    |inside| {
                        // SAFETY: passed on from the caller.
                        unsafe { self.0.free_indexed(memory, inside) }
                    },
                ) == Some(true)
            }

            unsafe fn free_chunk_slowly(&self, memory: NonNull<u8>) -> bool {
                // SAFETY: passed on from the caller.
                unsafe {
                    self.free_chunk(memory)
                        || self.0.lock.enter(|inside| self.0.free_indexed(memory, inside))
                }
            }

            unsafe fn free_any(&self, memory: NonNull<u8>, layout: Layout) {
                // SAFETY: passed on from the caller.
                unsafe { self.0.free_any(memory, layout) }
            }

            #[inline(always)]
            fn check_size(&self, memory: NonNull<u8>, size: usize) {
                self.0.check_chunk(memory, |group, class| {
                    class.check_is_start(memory, group, self.0.account());
                    // SAFETY: a chunk of this class starts there.
                    unsafe { class.shape.check_size(memory, size, self.0.account()) };
                });
            }

            #[inline(always)]
            unsafe fn note_resized(&self, memory: NonNull<u8>, old: usize, new: usize) {
                self.check_size(memory, old);
                // SAFETY: it is a chunk of this class, which holds both sizes.
                self.0.check_chunk(memory, |_, class| unsafe {
                    class.shape.on_resize(
                        with_block_provenance(memory),
                        (old, new),
                        self.0.account(),
                    )
                });
            }

            fn stop_at_bad_free(&self, memory: NonNull<u8>, sizes: Option<(usize, usize)>) -> ! {
                let fault = sizes.map_or(Fault::Foreign, |(allocated, freed)| Fault::WrongSize {
                    allocated,
                    freed,
                });
                self.0.account().stop(fault, memory)
            }

            unsafe fn each_plain_chunk(&self, visit: &mut dyn FnMut(NonNull<u8>)) {
                // SAFETY: passed on from the caller.
                unsafe { self.0.each_plain_chunk(visit) }
            }

            fn check_in_use(&self, address: NonNull<u8>) {
                if checks::ARE_ON {
                    self.0.lock.enter(|inside| self.0.flush_hot(inside));
                }
                self.0.check_chunk(address, |group, class| {
                    class.check_in_use(address, group, self.0.account())
                });
            }

            unsafe fn free_all_chunks(&self) {
                // SAFETY: passed on from the caller.
                self.0.lock.enter(|inside| unsafe { self.0.free_all(self.0.account(), inside) });
            }
        }
    };
}

by_address!(Pool);
by_address!(SyncPool);
