//! A class's caches. Each is a bin, with what says who may use it.
//!
//! A class starts with one cache. When threads contend for that, the class gets a table of caches, and each thread then
//! keeps to one of them. `handshake.rs` says who may use a cache.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::bin::{Bin, Slot, Stack};
use super::block::OpenGroups;
use super::handshake::{CACHE_BYTES, Caller, Ownership, Section};
use super::lock_policy::{Inside, LockPolicy};
use crate::backing::Source;
use crate::sys::os;
use crate::sys::sync::GrowingRun;

/// Names a cache within its pool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CacheId {
    pub(super) class: u16,
    /// 0 is the first cache, and those of the table follow.
    pub(super) cache: u8,
}

#[repr(C)]
pub(super) struct ClassCache<G> {
    pub(super) bin: Bin,
    ownership: Ownership,
    pub(super) id: CacheId,
    /// This and `next_listed` are the cache's links in the pool's list of open caches. Only the holder of the pool's
    /// lock may use them.
    pub(super) is_listed: Cell<bool>,
    pub(super) next_listed: Cell<Option<CacheId>>,
    /// The groups that this cache was the first to free into. The cache refills from these before any others, so that
    /// neighbouring chunks stay with one thread. Only the holder of the pool's lock may use the list.
    pub(super) open: OpenGroups,
    policy: PhantomData<G>,
}

impl<G: LockPolicy> ClassCache<G> {
    fn new(id: CacheId) -> Self {
        Self {
            bin: Bin::new(),
            ownership: Ownership::new(),
            id,
            is_listed: Cell::new(false),
            next_listed: Cell::new(None),
            open: OpenGroups::new(None),
            policy: PhantomData,
        }
    }

    /// Takes the cache from any other thread, and returns its stack for a slow path.
    #[inline]
    pub(super) fn hold<'a>(&'a self, inside: Inside<'a>) -> Stack<'a> {
        self.exclude_others(inside);
        // SAFETY: `exclude_others` has left no other thread as the cache's owner, and none can become that while the
        // pool's lock is held.
        unsafe { self.bin.stack() }
    }

    /// Takes the cache from any other thread that owns it, and returns whether that took a fence.
    #[inline]
    pub(super) fn exclude_others(&self, inside: Inside<'_>) -> bool {
        G::IS_SHARED && self.ownership.exclude_others(inside)
    }
}

/// A cache that this thread has to itself with no lock: its pool is local, or the section keeps the others out.
pub(super) struct Entered<'a> {
    bin: &'a Bin,
    pub(super) section: Option<Section>,
}

impl Entered<'_> {
    #[inline(always)]
    pub(super) fn stack(&self) -> Stack<'_> {
        // SAFETY: either the pool is local, or `self.section` keeps other threads out for as long as `self` lives.
        unsafe { self.bin.stack() }
    }
}

/// A cache that is padded so that it shares no processor cache line with another.
#[repr(C, align(128))]
struct PaddedCache<G>(ClassCache<G>);

/// Owns a table of caches, followed by their slots, while no class has it. Dropping the table leaks its memory.
pub(super) struct CacheTable<G> {
    caches: NonNull<[PaddedCache<G>]>,
    capacity: usize,
}

impl<G: LockPolicy> CacheTable<G> {
    fn layout(len: usize, capacity: usize) -> Option<Layout> {
        let slots = Layout::array::<Slot>(len.checked_mul(capacity)?).ok()?;
        Some(Layout::array::<PaddedCache<G>>(len).ok()?.extend(slots).ok()?.0)
    }

    /// `None` if the source is full.
    pub(super) fn new(class: u16, len: usize, capacity: usize, source: &Source) -> Option<Self> {
        assert!(len.is_power_of_two() && (2..u8::MAX.into()).contains(&len));
        let first = source.alloc(Self::layout(len, capacity)?)?.cast::<PaddedCache<G>>();
        for at in 0..len {
            // SAFETY: the memory is fresh, has space for the caches and slots, and is this thread's alone.
            unsafe {
                let (cache, slots) =
                    (first.add(at), first.add(len).cast::<Slot>().add(at * capacity));
                cache.write(PaddedCache(ClassCache::new(CacheId { class, cache: at as u8 + 1 })));
                cache
                    .as_ref()
                    .0
                    .bin
                    .stack()
                    .replace_slots(NonNull::slice_from_raw_parts(slots, capacity));
            }
        }
        Some(Self { caches: NonNull::slice_from_raw_parts(first, len), capacity })
    }

    /// # Safety
    /// `new` allocated the table from `source`.
    pub(super) unsafe fn free(self, source: &Source) {
        // SAFETY: we own the memory, and `new` allocated it with this layout.
        unsafe {
            source.free(
                self.caches.cast(),
                Self::layout(self.caches.len(), self.capacity).unwrap_unchecked(),
            )
        };
    }
}

#[repr(C)]
pub(super) struct ClassCaches<G> {
    /// The cache that a class starts with. Once threads have spread over a table, this one stays empty and closed, and
    /// only keeps its counts.
    pub(super) first: ClassCache<G>,
    /// The first cache alone, or the table.
    in_use: GrowingRun<ClassCache<G>>,
    is_spread: AtomicBool,
}

impl<G: LockPolicy> ClassCaches<G> {
    const STRIDE: usize = size_of::<PaddedCache<G>>();

    /// `settle` must follow before a thread asks for its own cache.
    pub(super) fn new(class: u16) -> Self {
        const { assert!(Self::STRIDE == CACHE_BYTES) };
        if G::IS_SHARED {
            // The first call is slow, and is better made with a pool than in the middle of a frame.
            os::can_fence_other_threads();
        }
        Self {
            first: ClassCache::new(CacheId { class, cache: 0 }),
            in_use: GrowingRun::new(),
            is_spread: AtomicBool::new(false),
        }
    }

    /// # Safety
    /// The caches never move again, and have no table yet.
    pub(super) unsafe fn settle(&self) {
        self.in_use.set(NonNull::from(&self.first), 0);
    }

    #[inline]
    fn table(&self) -> &[PaddedCache<G>] {
        match self.in_use.get() {
            // SAFETY: `last` is above 0 only once `install` has set a table, which stays until the pool is dropped.
            (first, last @ 1..) if G::IS_SHARED => unsafe {
                core::slice::from_raw_parts(first.cast(), last / Self::STRIDE + 1)
            },
            _ => &[],
        }
    }

    /// How many caches are in use.
    #[inline]
    pub(super) fn count(&self) -> usize {
        if G::IS_SHARED && self.is_spread.load(Relaxed) { self.table().len() } else { 1 }
    }

    pub(super) fn has_table(&self) -> bool {
        !self.table().is_empty()
    }

    /// The stack of this thread's cache, if that needs no lock.
    #[inline(always)]
    pub(super) fn try_begin_own(&self) -> Option<Entered<'_>> {
        if !G::IS_SHARED {
            return Some(Entered { bin: &self.first.bin, section: None });
        }
        Caller::with(
            #[inline(always)]
            |caller| {
                // The first cache is tried first, so that a pool which only one thread uses need not wait for the
                // table's loads.
                let cache = if self.first.ownership.is_callers(caller) {
                    &self.first
                } else {
                    self.at(caller.offset())
                };
                Some(Entered { bin: &cache.bin, section: Some(cache.ownership.try_enter(caller)?) })
            },
        )
    }

    /// Does what `try_begin_own` does, at the start of a slow path, for an eager thread. Such a thread's fast path
    /// always declines, as `handshake.rs` explains.
    #[inline]
    pub(super) fn try_begin_eagerly(&self) -> Option<Entered<'_>> {
        let cache = G::IS_SHARED.then(|| self.own())?;
        let section = Caller::with(|caller| cache.ownership.try_enter_eagerly(caller))?;
        Some(Entered { bin: &cache.bin, section: Some(section) })
    }

    /// Returns this thread's cache and its stack, for a slow path. If the thread has contended with another there, it
    /// sets `have_met` and chooses another cache for the next time.
    #[inline]
    pub(super) fn hold_own<'a>(
        &'a self,
        have_met: &AtomicBool,
        inside: Inside<'a>,
    ) -> (&'a ClassCache<G>, Stack<'a>) {
        let cache = self.own();
        if G::IS_SHARED {
            Caller::with(|caller| {
                if cache.ownership.take_over(caller, inside) {
                    have_met.store(true, Relaxed);
                    caller.move_on();
                }
            });
        }
        // SAFETY: `take_over` has left no other thread as the cache's owner, and none can become that while the pool's
        // lock is held.
        (cache, unsafe { cache.bin.stack() })
    }

    #[inline(always)]
    pub(super) fn own(&self) -> &ClassCache<G> {
        if self.count() > 1 { self.at(Caller::with(|caller| caller.offset())) } else { &self.first }
    }

    #[inline(always)]
    fn at(&self, offset: usize) -> &ClassCache<G> {
        let (first, last) = self.in_use.get();
        // SAFETY: the number of caches is a power of two, so the last one's offset masks any other.
        unsafe { &*first.byte_add(offset & last) }
    }

    #[inline]
    pub(super) fn get(&self, cache: u8) -> &ClassCache<G> {
        self.table().get(usize::from(cache).wrapping_sub(1)).map_or(&self.first, |padded| &padded.0)
    }

    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &ClassCache<G>> {
        core::iter::once(&self.first).chain(self.table().iter().map(|padded| &padded.0))
    }

    /// Installs a table of caches. If the class has one already, the new table is given back.
    pub(super) fn install(
        &self,
        table: CacheTable<G>,
        _inside: Inside<'_>,
    ) -> Option<CacheTable<G>> {
        if self.has_table() {
            return Some(table);
        }
        self.in_use.set(table.caches.cast(), (table.caches.len() - 1) * Self::STRIDE);
        None
    }

    /// Sends every thread to the table from now on. Returns false if there is none, or they go there already.
    pub(super) fn spread(&self, inside: Inside<'_>) -> bool {
        let is_due = self.has_table() && !self.is_spread.swap(true, Relaxed);
        if is_due {
            self.first.ownership.give_up(inside);
        }
        is_due
    }

    /// # Safety
    /// These caches are not used again, and their counts are not read.
    pub(super) unsafe fn take_table(&self) -> Option<CacheTable<G>> {
        // SAFETY: the caller guarantees that no thread uses these caches any more.
        let capacity = unsafe { self.table().first()?.0.bin.stack() }.capacity();
        let first = NonNull::new(self.in_use.get().0)?.cast();
        Some(CacheTable {
            caches: NonNull::slice_from_raw_parts(first, self.table().len()),
            capacity,
        })
    }
}
