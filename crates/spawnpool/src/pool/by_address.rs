//! A pool for callers that free by a bare address: C, and the `Allocator` trait.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::gate::{Gate, Inside};
use super::pools::{Pool, SyncPool};
use super::raw::{Home, RawPool};
use crate::error::Result;

/// A plain chunk is one that can be freed without its layout: it is not in the fallback, and its
/// pool's sizes are not being recorded. Every `put` needs memory from a `take` of this pool that is
/// not used again.
#[expect(clippy::missing_safety_doc, reason = "it is said once, above")]
pub trait ByAddress {
    /// Prepares now what the first `take_any` would.
    fn index_blocks(&self) -> Result<()>;

    /// A plain chunk, if that needs no lock and no growth.
    fn take_chunk(&self, layout: Layout) -> Option<NonNull<u8>>;

    /// The same from the smallest class alone, for any two numbers. `index_blocks` has succeeded.
    unsafe fn take_smallest_chunk(&self, size: usize, align: usize) -> Option<NonNull<u8>>;

    /// Also says whether it is other than a plain chunk. The size is not zero.
    fn take_any(&self, layout: Layout) -> Result<(NonNull<u8>, bool)>;

    /// `None` unless it is a plain chunk. Then, whether its class is the one that this layout takes.
    fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool>;

    /// Returns false, having done nothing, unless it is a plain chunk and needs no lock.
    unsafe fn put_chunk(&self, memory: NonNull<u8>) -> bool;

    /// The same, taking the lock if it must.
    unsafe fn put_chunk_slowly(&self, memory: NonNull<u8>) -> bool;

    /// `layout` is the one that it was taken with.
    unsafe fn put_any(&self, memory: NonNull<u8>, layout: Layout);

    /// With the `checks` feature, stops the process if it is a chunk that was taken for another size.
    fn check_size(&self, memory: NonNull<u8>, size: usize);

    /// With the `checks` feature, stops the process if the address is within a free chunk.
    fn check_in_use(&self, address: NonNull<u8>);

    /// Tells the checks that a plain chunk's value now has another size, which its class holds.
    unsafe fn note_resized(&self, memory: NonNull<u8>, old: usize, new: usize);

    /// Stops the process, for a value that was taken for `allocated` bytes, if at all.
    #[cfg(feature = "std")]
    fn stop_at_bad_free(
        &self,
        memory: NonNull<u8>,
        allocated_and_freed: Option<(usize, usize)>,
    ) -> !;

    /// Nothing else may change the pool meanwhile.
    unsafe fn each_plain_chunk(&self, visit: &mut dyn FnMut(NonNull<u8>));

    /// No chunk of the pool is used again, and all are plain.
    unsafe fn put_all_chunks(&self);
}

impl<G: Gate> RawPool<G> {
    #[inline(always)]
    fn take_indexed(&self, layout: Layout) -> Option<NonNull<u8>> {
        #[cfg(feature = "checks")]
        if crate::budget::may_fail() {
            return None;
        }
        let chunk = self.gate.try_enter(
            #[inline(always)]
            |inside| {
                self.index.get().filter(|_| layout.size() != 0)?;
                self.take(layout, false, inside)
            },
        );
        Some(chunk??.0)
    }

    fn take_any(&self, layout: Layout) -> Result<(NonNull<u8>, bool)> {
        if let Some(chunk) = self.take_indexed(layout) {
            return Ok((chunk, false));
        }
        self.index_blocks()?;
        let (memory, home) = self.alloc(layout)?;
        Ok((memory, home.group().is_none() || self.account().is_watched()))
    }

    fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool> {
        let size = |_: Inside<'_>| Some(self.index.get()?.find(memory)?.1.size());
        let own = self.gate.try_enter(size).unwrap_or_else(|| self.gate.enter(size));
        let own = own.filter(|_| !self.account().is_watched())?;
        Some(self.classes.find(layout).is_some_and(|class| class.size() == own))
    }

    fn index_blocks(&self) -> Result<()> {
        self.with_index(true, 0, |_| ()).map_err(|error| self.refuse(error))
    }

    /// # Safety
    /// As for `ByAddress::put_chunk`.
    #[inline(always)]
    unsafe fn put_indexed(&self, memory: NonNull<u8>, inside: Inside<'_>) -> bool {
        let home = self.index.get().and_then(|index| index.find(memory));
        // SAFETY: passed on from the caller.
        home.is_some_and(|home| unsafe { self.put_in(memory, home, false, inside) })
    }

    /// # Safety
    /// As for `ByAddress::put_any`.
    unsafe fn put_any(&self, memory: NonNull<u8>, layout: Layout) {
        let group = self.gate.enter(|_| self.index.get()?.find(memory).map(|(group, _)| group));
        #[cfg(feature = "checks")]
        if group.is_none() {
            self.account().check_unguarded(memory, layout.size() <= self.loose_bytes.get());
        }
        // SAFETY: passed on from the caller; this is the home that it was given.
        unsafe { Home::of(self, group).free(memory, layout) }
    }

    /// # Safety
    /// As for `ByAddress::each_plain_chunk`.
    unsafe fn each_plain_chunk(&self, visit: &mut dyn FnMut(NonNull<u8>)) {
        self.gate.enter(|inside| self.cool(inside));
        for class in self.classes.iter().filter(|_| !self.account().is_watched()) {
            // SAFETY: passed on from the caller.
            unsafe { class.each_taken(visit) };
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
            fn take_chunk(&self, layout: Layout) -> Option<NonNull<u8>> {
                self.0.take_indexed(layout)
            }

            #[inline(always)]
            unsafe fn take_smallest_chunk(&self, size: usize, align: usize) -> Option<NonNull<u8>> {
                self.0.gate.try_enter(|inside| self.0.take_from_first(size, align, inside))?
            }

            fn take_any(&self, layout: Layout) -> Result<(NonNull<u8>, bool)> {
                self.0.take_any(layout)
            }

            fn is_in_class_of(&self, memory: NonNull<u8>, layout: Layout) -> Option<bool> {
                self.0.is_in_class_of(memory, layout)
            }

            #[inline(always)]
            unsafe fn put_chunk(&self, memory: NonNull<u8>) -> bool {
                self.0.gate.try_enter(
                    #[inline(always)]
                    |inside| {
                        // SAFETY: passed on from the caller.
                        unsafe { self.0.put_indexed(memory, inside) }
                    },
                ) == Some(true)
            }

            unsafe fn put_chunk_slowly(&self, memory: NonNull<u8>) -> bool {
                // SAFETY: passed on from the caller.
                unsafe {
                    self.put_chunk(memory)
                        || self.0.gate.enter(|inside| self.0.put_indexed(memory, inside))
                }
            }

            unsafe fn put_any(&self, memory: NonNull<u8>, layout: Layout) {
                // SAFETY: passed on from the caller.
                unsafe { self.0.put_any(memory, layout) }
            }

            #[inline(always)]
            fn check_size(&self, _memory: NonNull<u8>, _size: usize) {
                #[cfg(feature = "checks")]
                self.0.gate.enter(|_| {
                    let home = self.0.index.get().and_then(|index| index.find(_memory));
                    // SAFETY: the index has just found it in this group.
                    home.inspect(|(group, class)| unsafe {
                        class.check_size(_memory, group.as_ref(), _size)
                    });
                });
            }

            #[inline(always)]
            unsafe fn note_resized(&self, memory: NonNull<u8>, old: usize, _new: usize) {
                self.check_size(memory, old);
                #[cfg(feature = "checks")]
                if let Some((_, class)) = self.0.gate.enter(|_| self.0.index.get()?.find(memory)) {
                    // SAFETY: passed on from the caller.
                    unsafe { class.resize(memory, old, _new) };
                }
            }

            #[cfg(feature = "std")]
            fn stop_at_bad_free(&self, memory: NonNull<u8>, sizes: Option<(usize, usize)>) -> ! {
                use crate::checks::{Fault, stop};
                let fault = sizes.map_or(Fault::Foreign, |(allocated, freed)| Fault::WrongSize {
                    allocated,
                    freed,
                });
                stop(fault, memory, &self.0.account().budget_path())
            }

            unsafe fn each_plain_chunk(&self, visit: &mut dyn FnMut(NonNull<u8>)) {
                // SAFETY: passed on from the caller.
                unsafe { self.0.each_plain_chunk(visit) }
            }

            fn check_in_use(&self, _address: NonNull<u8>) {
                #[cfg(feature = "checks")]
                self.0.gate.enter(|inside| {
                    self.0.cool(inside);
                    let home = self.0.index.get().and_then(|index| index.find(_address));
                    if let Some((group, class)) = home {
                        // SAFETY: the index has only groups that are there.
                        class.check_in_use(_address, unsafe { group.as_ref() });
                    }
                });
            }

            unsafe fn put_all_chunks(&self) {
                // SAFETY: passed on from the caller.
                self.0.gate.enter(|inside| unsafe { self.0.put_all(inside) });
            }
        }
    };
}

by_address!(Pool);
by_address!(SyncPool);
