//! Slots whose type is not known, for the C library.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;

use super::slots::{Slots, UsedSlot};
use super::tables::{GROUP_SLOTS, MAX_SLOTS};
use super::walk::{Stretch, Stretches};
use crate::backing::Config;
use crate::error::Result;
use crate::object_pool::handle::Handle;
use crate::plan::Planned;
use crate::stats::{OwnerKind, Stats};

/// A stretch, and the index from which to look for the next one. `spawnpool/handle_paths.h` has this layout.
#[repr(C)]
pub struct NextStretch(Stretch, usize);

/// An object pool for C. The struct starts with its tables, which `spawnpool/handle_paths.h` reads. A handle here is
/// the bits of a [`Handle`]. Dropping the pool frees the objects' memory.
#[repr(transparent)]
pub struct UntypedObjects(Slots);

impl UntypedObjects {
    /// Makes a pool for objects of this layout, whose size must be a multiple of its alignment.
    pub fn new(object: Layout, config: Config) -> Result<Self> {
        // An older plan file may list this pool as a `Pool` of one class, so that kind of entry is accepted too.
        let planned =
            config.planned(OwnerKind::ObjectPool).or_else(|| config.planned(OwnerKind::Pool));
        let mut slots = Slots::new(object, false, config)?;
        // A C caller's buffer is all for the objects, so the tables go on the heap.
        slots.has_tables_on_heap = true;
        slots.reserve(match planned {
            Some(Planned::Objects(count)) => count,
            Some(Planned::Pool(classes, _)) => classes.iter().map(|&(_, count)| count).sum(),
            _ => 0,
        })?;
        Ok(Self(slots))
    }

    /// Gives the handle, and memory that is not initialised.
    #[inline(always)]
    pub fn insert(&mut self) -> Result<(u64, NonNull<u8>)> {
        let slot = self.0.occupy(self.0.slot.size())?;
        Ok((slot.handle::<()>().to_bits(), slot.address))
    }

    #[inline(always)]
    fn find(&self, handle: u64) -> Option<UsedSlot> {
        let generation = Some((handle >> 32) as u32).filter(|generation| generation % 2 == 1)?;
        self.0.find(handle as u32, generation, self.0.slot.size())
    }

    /// Gives the object's memory. Like `remove` and `detach`, this gives `None` if the handle is stale.
    #[inline(always)]
    pub fn get(&self, handle: u64) -> Option<NonNull<u8>> {
        Some(self.find(handle)?.address)
    }

    /// Frees the object's memory.
    #[inline(always)]
    pub fn remove(&mut self, handle: u64) -> Option<()> {
        // SAFETY: the slot is live, and only raw pointers refer to its memory.
        self.find(handle).map(|slot| unsafe { self.0.vacate(slot) })
    }

    /// Makes the handle stale, and keeps the object's memory until `release`.
    #[inline(always)]
    pub fn detach(&mut self, handle: u64) -> Option<NonNull<u8>> {
        let slot = self.find(handle)?;
        // SAFETY: the slot is live.
        unsafe { self.0.detach(slot) };
        Some(slot.address)
    }

    /// Frees the memory of an object that was detached.
    #[inline(always)]
    pub fn release(&mut self, handle: u64) {
        self.0.release(handle as u32, (handle >> 32) as u32 | 1);
    }

    /// Frees the memory of every object that is not detached.
    pub fn clear(&mut self) {
        // SAFETY: only raw pointers refer to the slots' memory.
        unsafe { self.0.vacate_live() };
    }

    /// Gives the first stretch of live slots from `index` on, and the index at which to go on. At the end of the pool
    /// the stretch is empty, and so is that of any call that goes on from there.
    #[inline(always)]
    pub fn stretch_from(&self, index: usize) -> NextStretch {
        // Most calls start at a group that is in one block, and need no search.
        if self.0.is_settled() && index.is_multiple_of(GROUP_SLOTS) && index < self.0.backed_end {
            let whole = self.0.tables.whole_stretch(index, self.0.slot.size());
            if let Some(stretch) = whole.filter(|stretch| stretch.slots != 0) {
                return NextStretch(stretch, index + GROUP_SLOTS);
            }
        }
        self.search_stretch(index)
    }

    #[inline(never)]
    extern "C" fn search_stretch(&self, index: usize) -> NextStretch {
        let mut rest = index..self.0.walk().rest.end;
        while !rest.is_empty() {
            let skipped = rest.start % GROUP_SLOTS;
            let mut stretch = (&self.0.tables).take_first(&mut rest, self.0.slot.size());
            stretch.slots &= u64::MAX << skipped;
            if stretch.slots != 0 {
                return NextStretch(stretch, rest.start);
            }
        }
        NextStretch(Stretch { first: MAX_SLOTS, ..Stretch::EMPTY }, MAX_SLOTS)
    }

    /// The handle of the first object from this index on.
    #[inline(always)]
    pub fn first_from(&self, index: usize) -> Option<u64> {
        self.0.settle();
        let index = self.0.tables.find_from(index, |group| group.live)?;
        Some(Handle::<()>::new(index as u32, self.0.generation(index)).to_bits())
    }

    /// The number of objects.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// As `ObjectPool::reserve`.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        self.0.reserve(count)
    }

    /// As `ObjectPool::trim`.
    pub fn trim(&mut self) {
        self.0.trim();
    }

    /// As `ObjectPool::stats`.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}

impl Drop for UntypedObjects {
    fn drop(&mut self) {
        self.clear();
    }
}
