//! The heap with the `checks` feature: each block is guarded, listed while it is in use, and kept
//! aside for a while after its free.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering;

use super::census::{self, INSPECTION};
use super::route::Route;
use super::shard::SHARDS;
use super::tiers::Tiers;
use crate::budget;
use crate::checks::guarded::{self, Header};
use crate::checks::{self, Fault, off_limits};
use crate::sync::{Gauge, Shelf};

const KEY: usize = 0;
/// A sanitizer watches all of a freed block; without one, only its start has the pattern.
const WATCHED_BYTES: usize = 1024;
/// A longer block is resized by its tier, or growing it bit by bit would take quadratic time.
const ALWAYS_MOVED_BYTES: usize = 64 * 1024;

/// One for each shard, so that threads seldom meet.
static QUARANTINES: [Quarantine; SHARDS] =
    [const { Quarantine { short: Ring::new(), long: Ring::new() } }; SHARDS];

#[repr(align(128))]
struct Quarantine {
    short: Ring<256>,
    long: Ring<8>,
}

/// The blocks that were freed last. Threads that race for a place only cut a block's stay short.
struct Ring<const PLACES: usize>([Shelf; PLACES], Gauge);

impl<const PLACES: usize> Ring<PLACES> {
    const fn new() -> Self {
        Self([const { Shelf::new() }; PLACES], Gauge::new(0))
    }

    /// Gives the oldest.
    #[inline]
    fn push(&self, block: NonNull<u8>) -> Option<NonNull<u8>> {
        self.1.add(1);
        self.0[self.1.get() % PLACES].swap(Some(block))
    }
}

#[cold]
fn stop(fault: Fault, memory: NonNull<u8>, owner: u32) -> ! {
    checks::stop(fault, memory, &budget::owner_path(owner))
}

/// The layout of a block in use. It stops the process for any other address, or another size.
#[inline]
pub(crate) fn verify(memory: NonNull<u8>, size: Option<usize>) -> Layout {
    let is_live = census::contains(memory);
    if !is_live && !census::could_have_header(memory) {
        stop(Fault::Foreign, memory, 0);
    }
    // SAFETY: there is mapped memory of ours before it.
    let header = unsafe { Header::read(memory) };
    // SAFETY: it was just read.
    match unsafe { header.check(memory, KEY, size) } {
        Ok(layout) if is_live => layout,
        Ok(_) | Err(Fault::Foreign) if !is_live => stop(Fault::Foreign, memory, 0),
        // Its header is gone, so the block before it has run over.
        Ok(_) | Err(Fault::Foreign) => {
            stop(Fault::Overrun { written: memory.addr().get() - 1 }, memory, 0)
        }
        Err(fault) => stop(fault, memory, header.owner),
    }
}

/// Only in the regions, since a fallback block may be longer than was asked for.
pub(crate) fn verify_if_ours(memory: NonNull<u8>, size: usize) {
    if super::extents::is_in_region(memory) && census::contains(memory) {
        verify(memory, Some(size));
    }
}

/// # Safety
/// `memory` is the caller's block.
#[inline]
pub(crate) unsafe fn set_owner(memory: NonNull<u8>, owner: u32) {
    // SAFETY: passed on from the caller.
    unsafe {
        let mut header = Header::read(memory);
        if core::mem::replace(&mut header.owner, owner) != owner {
            if withdraw(memory) {
                header.write(memory);
            }
            census::add(memory);
        }
    }
}

/// What the guards add to the live bytes, which should be the same as without them.
#[inline]
fn surplus(layout: Layout, whole: Layout) -> isize {
    let bytes = |layout: Layout| Route::of(layout).bytes().unwrap_or(layout.size()).cast_signed();
    bytes(whole) - bytes(layout)
}

/// Checks a freed block, and gives its layout.
///
/// # Safety
/// It has been taken from a slot.
unsafe fn leave_quarantine(memory: NonNull<u8>) -> Layout {
    // SAFETY: passed on from the caller.
    unsafe {
        let header = Header::read(memory);
        let Ok(layout) = header.freed().layout(memory, KEY) else {
            stop(Fault::Overrun { written: memory.addr().get() - 1 }, memory, 0)
        };
        if let Some(written) = off_limits::first_write(memory, layout.size().min(WATCHED_BYTES)) {
            stop(Fault::WriteAfterFree { written }, memory, header.owner);
        }
        layout
    }
}

impl Tiers<'_> {
    /// # Safety
    /// As for `alloc_unchecked`.
    #[inline]
    pub(super) unsafe fn alloc(self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        let Some(whole) = guarded::whole(layout) else {
            self.heap.refused.fetch_add(1, Ordering::Relaxed);
            return None;
        };
        // SAFETY: the whole has a size, and the block is fresh.
        let memory = unsafe {
            self.admit(self.alloc_unchecked(whole, zeroed)?, layout, whole, budget::tracked_owner())
        };
        if !zeroed {
            off_limits::open(memory, layout.size());
        }
        Some(memory)
    }

    /// # Safety
    /// `start` is ours, with the layout `whole`.
    #[inline]
    unsafe fn admit(
        self,
        start: NonNull<u8>,
        layout: Layout,
        whole: Layout,
        owner: u32,
    ) -> NonNull<u8> {
        off_limits::open_as_is(start, whole.size());
        self.cache.count(self.heap, 0, 0, -surplus(layout, whole));
        // SAFETY: passed on from the caller.
        unsafe {
            let memory = guarded::arm(start, layout, KEY, owner);
            census::add(memory);
            memory
        }
    }

    /// # Safety
    /// `memory` was armed with this layout, and is in neither the census nor a slot.
    #[inline]
    unsafe fn dismiss(self, memory: NonNull<u8>, layout: Layout) -> (NonNull<u8>, Layout) {
        // SAFETY: passed on from the caller.
        let (start, whole) = unsafe { guarded::disarm(memory, layout) };
        self.cache.count(self.heap, 0, 0, surplus(layout, whole));
        (start, whole)
    }

    /// # Safety
    /// As for `dismiss`, and it is not used again.
    #[inline]
    unsafe fn release(self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe {
            let (start, whole) = self.dismiss(memory, layout);
            self.free_unchecked(start, whole);
        }
    }

    /// # Safety
    /// If `memory` is a block in use, it is not used again.
    #[inline]
    pub(super) unsafe fn free(self, memory: NonNull<u8>, layout: Layout) {
        // The guard would otherwise be fetched only once the header has come.
        crate::os::prefetch(memory.as_ptr().wrapping_add(layout.size()));
        crate::os::prefetch(memory.as_ptr().wrapping_add(layout.size() / 2));
        let layout = verify(memory, Some(layout.size()));
        if !withdraw(memory) {
            return;
        }
        // SAFETY: it was in use, and is ours now; so is what we swap out of a slot.
        unsafe {
            Header::read(memory).freed().write(memory);
            if !super::extents::is_in_region(memory) {
                // Whoever took it from a slot might have another fallback.
                return self.release(memory, layout);
            }
            off_limits::close(
                memory,
                if checks::sanitizers::is_watching() {
                    layout.size()
                } else {
                    layout.size().min(WATCHED_BYTES)
                },
            );
            let Quarantine { short, long } = &QUARANTINES[self.cache.home() % SHARDS];
            self.evict(if layout.size() <= 4 * WATCHED_BYTES {
                short.push(memory)
            } else {
                long.push(memory)
            });
        }
    }

    /// # Safety
    /// It has been taken from a slot.
    #[inline]
    unsafe fn evict(self, memory: Option<NonNull<u8>>) {
        // SAFETY: passed on from the caller.
        memory.inspect(|&memory| unsafe { self.release(memory, leave_quarantine(memory)) });
    }

    pub(super) fn empty_quarantine(self) {
        let slots =
            QUARANTINES.iter().flat_map(|Quarantine { short, long }| short.0.iter().chain(&long.0));
        for slot in slots.filter(|slot| slot.glance().is_some()) {
            // SAFETY: it has just been taken.
            unsafe { self.evict(slot.swap(None)) };
        }
    }

    /// # Safety
    /// As for `resize_unchecked`.
    pub(super) unsafe fn resize(
        self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>> {
        let old = verify(memory, Some(old.size()));
        let is_long = old.size().min(new.size()) > ALWAYS_MOVED_BYTES;
        let wanted = guarded::whole(new).filter(|_| is_long && new.align() == old.align())?;
        if !withdraw(memory) {
            // SAFETY: it is still armed.
            unsafe { census::add(memory) };
            return None;
        }
        // SAFETY: it was in use, and whichever block there is afterwards is armed again.
        unsafe {
            let owner = Header::read(memory).owner;
            let (start, whole) = self.dismiss(memory, old);
            let resized = self.resize_unchecked(start, whole, wanted);
            let memory = resized.map_or_else(
                || self.admit(start, old, whole, owner),
                |start| self.admit(start, new, wanted, owner),
            );
            resized.map(|_| memory)
        }
    }
}

/// Takes a block in use out of the census. Returns whether it may be changed.
#[inline]
fn withdraw(memory: NonNull<u8>) -> bool {
    if !census::remove(memory) {
        // Another thread has just done the same.
        stop(Fault::DoubleFree, memory, 0);
    }
    !INSPECTION.is_on()
}

/// # Safety
/// An inspection that is still on has found it in the census.
pub(super) unsafe fn size_and_owner(memory: NonNull<u8>) -> Option<(usize, u32)> {
    // SAFETY: passed on from the caller, so it is armed and stays as it is.
    let header = unsafe { Header::read(memory) };
    header.layout(memory, KEY).ok().map(|layout| (layout.size(), header.owner))
}
