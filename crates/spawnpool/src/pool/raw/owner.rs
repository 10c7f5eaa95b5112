//! Pointers to a pool, and to where one of its values goes back.
//!
//! Each is one word whose low bits say what it points to. With none set, the pool's fast path applies.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ptr::NonNull;

use super::class::Class;
use super::lock_policy::LockPolicy;
use super::run::FreedBy;
use super::share::Share;
use super::slow_paths::{Freed, Place, Placed};
use super::state::RawPool;
use crate::budget::{Demand, Registered};
use crate::checks;
use crate::error::{Error, Result, or_panic};
use crate::sys::unlikely;

/// The tag of a pointer to a `Share`. As an `Owner`'s only tag, it says that the share's fast path frees the value.
const IS_SHARE: usize = 1;
/// The tag of a value in the fallback. The rest of its `Owner` is its `PoolRef`.
const IN_FALLBACK: usize = 2;
/// With `IS_SHARE`, this tags a share's value that is in one of the pool's own chunks. Alone, it tags a pointer to the
/// `Class` of a recorded value.
const IN_CHUNK: usize = 4;
/// The tags of a value that is in a run, but whose free the recorder must learn of.
const IN_RECORDED_RUN: usize = IN_FALLBACK | IN_CHUNK;
const PLACE_TAGS: usize = IN_FALLBACK | IN_CHUNK;

pub(in crate::pool) type Chunk<G> = (NonNull<u8>, Owner<G>);

/// An uncounted pointer to a pool, or to a share of one. A `PoolHandle` or a value keeps it valid.
pub(in crate::pool) struct PoolRef<G>(NonNull<()>, PhantomData<*const G>);

impl<G: LockPolicy> PoolRef<G> {
    /// # Safety
    /// `pool` is from `Registered::as_raw` on a `RawPool<G>`, which outlives the result's use.
    pub(super) unsafe fn to_pool(pool: NonNull<()>) -> Self {
        Self(pool, PhantomData)
    }

    /// # Safety
    /// `share` outlives the result's use.
    pub(super) unsafe fn to_share(share: Share<G>) -> Self {
        Self(share.as_raw().map_addr(|address| address | IS_SHARE), PhantomData)
    }

    /// A copy to pass by value, so that a cold call does not force the original into memory.
    ///
    /// # Safety
    /// The copy is used only while a handle or a value keeps its target alive.
    #[inline(always)]
    pub(super) unsafe fn alias(&self) -> Self {
        Self(self.0, PhantomData)
    }

    /// Returns the share, if this points to one. The result is valid for as long as `self` is.
    #[inline(always)]
    pub(super) fn share(&self) -> Option<Share<G>> {
        // SAFETY: the tag was added to the share's address.
        (self.0.addr().get() & IS_SHARE != 0)
            .then(|| unsafe { Share::from_raw(self.0.byte_sub(IS_SHARE)) })
    }

    /// The pool, unless this is a share.
    #[inline(always)]
    pub(super) fn unshared(&self) -> Option<&RawPool<G>> {
        // SAFETY: with no tag, `self` points to a pool, and the handle or value behind `self` keeps that alive.
        self.share().is_none().then(|| unsafe { Registered::borrow_raw(self.0) })
    }

    /// The pointer to the pool that has the blocks.
    #[inline(always)]
    pub(super) fn root(&self) -> &Self {
        self.share().map_or(self, |share| &share.record().root)
    }

    #[inline(always)]
    pub(super) fn pool(&self) -> &RawPool<G> {
        // SAFETY: a share's root is a pool, which the share keeps alive.
        unsafe { Registered::borrow_raw(self.root().0) }
    }

    /// Tries the inlined fast paths. A `SyncPool`'s share has none here: that would gain little beside its lock, and
    /// would make the code too long to inline. A local share's is marked as unlikely, to keep it out of the way of the
    /// pool's.
    #[inline(always)]
    pub(super) fn alloc_at_once(&self, layout: Layout) -> Option<Chunk<G>> {
        if checks::ARE_ON {
            return None;
        }
        let Some(share) = self.share() else {
            let class = self.pool().classes.find_unless_recorded(layout)?;
            return Some((class.pop()?, Owner::of_class(class.into(), 0)));
        };
        unlikely();
        let memory = if G::IS_SHARED { None } else { share.alloc_at_once(layout) }?;
        Some((memory, Owner(self.0, PhantomData)))
    }

    #[inline(always)]
    pub(in crate::pool) fn alloc(&self, layout: Layout) -> Result<Chunk<G>> {
        if let Some(chunk) = self.alloc_at_once(layout) {
            return Ok(chunk);
        }
        unlikely();
        self.alloc_slowly(layout)
    }

    #[inline(always)]
    pub(super) fn alloc_slowly(&self, layout: Layout) -> Result<Chunk<G>> {
        // The result is split and rebuilt, so that the fast path's result stays in registers.
        // SAFETY: the copy is used only during the call, while `self` is borrowed.
        let (memory, owner) = unsafe { self.alias() }.alloc_slow(layout)?;
        Ok((memory, owner))
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn alloc_slowly_or_panic(&self, layout: Layout) -> Chunk<G> {
        // SAFETY: the copy is used only during the call, while `self` is borrowed.
        unsafe { self.alias() }.alloc_slow_or_panic(layout)
    }

    #[inline(never)]
    #[track_caller]
    fn alloc_slow_or_panic(self, layout: Layout) -> Chunk<G> {
        match self.alloc_out_of_line(layout) {
            Some(chunk) => chunk,
            None => or_panic(self.alloc_or_refuse(layout)),
        }
    }

    /// This function is not marked as cold, which would have it compiled for size. A share with many values often comes
    /// here.
    #[inline(never)]
    fn alloc_slow(self, layout: Layout) -> Result<Chunk<G>> {
        match self.alloc_out_of_line(layout) {
            Some(chunk) => Ok(chunk),
            None => self.alloc_or_refuse(layout),
        }
    }

    /// The fast paths that are too long to inline: a share's search of its runs, and a metered or recorded pool's.
    #[inline(always)]
    fn alloc_out_of_line(&self, layout: Layout) -> Option<Chunk<G>> {
        if let Some(share) = self.share() {
            let memory = share.alloc_in_any_run(layout, FreedBy::Layout)?;
            return Some((memory, Owner(self.0, PhantomData)));
        }
        let pool = Some(self.pool()).filter(|_| !checks::ARE_ON)?;
        if !pool.account.is_recorded() {
            let class = pool.classes.find_unless_recorded(layout)?;
            return Some((pool.pop_metered(class)?, Owner::of_class(class.into(), 0)));
        }
        let class = pool.classes.search(layout).filter(|_| layout.size() > 0)?;
        let memory = class.pop()?;
        pool.account.note_allocated(memory, Demand::Value(layout), class.size());
        Some((memory, Owner::of_class(class.into(), IN_CHUNK)))
    }

    /// Allocates by any path, and counts no refusal if that fails.
    #[inline]
    pub(super) fn alloc_if_possible(&self, layout: Layout) -> Option<Chunk<G>> {
        let placed =
            || self.place(layout).ok().map(|(memory, place)| (memory, self.owner_at(place)));
        self.alloc_at_once(layout).or_else(|| self.alloc_out_of_line(layout)).or_else(placed)
    }

    /// Allocates by the slow path, and counts no refusal.
    #[inline]
    pub(super) fn place(&self, layout: Layout) -> Result<Placed<G>> {
        match (self.share(), self.pool()) {
            (Some(share), _) => share.alloc(layout),
            (None, pool) => pool.account.count_down().and_then(|()| pool.alloc_slow(layout)),
        }
    }

    #[inline(never)]
    fn alloc_or_refuse(self, layout: Layout) -> Result<Chunk<G>> {
        let (memory, place) = self.place(layout).map_err(|error| self.refuse(error))?;
        Ok((memory, self.owner_at(place)))
    }

    /// Returns the `Owner` for a value of this pool or share at `place`.
    #[inline]
    pub(super) fn owner_at(&self, place: Place<G>) -> Owner<G> {
        let tags = match place {
            Place::Chunk(class) if self.share().is_none() => {
                let tag = if self.pool().account.is_recorded() { IN_CHUNK } else { 0 };
                return Owner::of_class(class, tag);
            }
            Place::Chunk(_) => IN_CHUNK,
            Place::Fallback => IN_FALLBACK,
            Place::Run if self.pool().account.is_recorded() => IN_RECORDED_RUN,
            Place::Run => 0,
        };
        Owner(self.0.map_addr(|address| address | tags), PhantomData)
    }

    /// # Safety
    /// `memory` came from `alloc` on this pool or share, has its block's provenance, and is not used
    /// again. `place` is its own, and `layout` that of its value now. If the value was all that kept
    /// the target alive, no copy of `self` is used again.
    #[inline(never)]
    pub(super) unsafe fn free(self, memory: NonNull<u8>, layout: Layout, place: Place<G>) {
        // SAFETY: the value keeps the share, the pool and the class alive until its free is counted.
        unsafe {
            if let Some(share) = self.share() {
                return share.free(memory, layout, place);
            }
            self.pool().note_freed(memory, place.class(), layout);
            if self.pool().account.is_recorded()
                && place.class().is_some_and(|class| push(class.into(), memory))
            {
                return;
            }
            let Freed { guards, was_last } = self.pool().free_slow(memory, place.class(), layout);
            drop(guards);
            if was_last {
                self.destroy();
            }
        }
    }

    /// # Safety
    /// `self` points to a pool, not a share, and no handle or value refers to that pool.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn destroy(self) {
        self.pool().remove_empty_blocks(false);
        // SAFETY: nobody else can reach the pool, so this takes the place of the `Registered` that `with_classes`
        // forgot.
        drop(core::mem::ManuallyDrop::into_inner(unsafe {
            Registered::<RawPool<G>>::from_raw(self.0)
        }));
    }

    /// Counts a refusal, and gives it back.
    #[cold]
    pub(super) fn refuse(&self, error: Error) -> Error {
        match (self.share(), self.pool()) {
            (Some(share), _) => share.refuse(error),
            (None, pool) => pool.lock.enter(|_| pool.account.refuse(error)),
        }
    }

    #[inline]
    pub(in crate::pool) fn array<T>(&self, len: usize) -> Result<Layout> {
        Layout::array::<T>(len).or_else(|_| {
            let layout = self.pool().account.array(len, size_of::<T>(), align_of::<T>());
            layout.map_err(|error| self.refuse(error))
        })
    }
}

/// `Class::push` for a value that may be all that keeps its pool alive. It takes a pointer, since another thread
/// may end the pool as soon as the cache has been left.
///
/// # Safety
/// As for `Stack::push`.
#[inline(always)]
unsafe fn push<G: LockPolicy>(class: NonNull<Class<G>>, chunk: NonNull<u8>) -> bool {
    // SAFETY: the value keeps its class alive, and a pool ends only once its caches are left.
    unsafe {
        !checks::ARE_ON
            && class
                .as_ref()
                .caches
                .try_begin_own()
                .is_some_and(|entered| entered.stack().push(chunk))
    }
}

/// Where a value goes back to: its `Class` or its `PoolRef`, as the tags say. Either way the value
/// keeps the pool alive until `free`.
#[repr(transparent)]
pub(in crate::pool) struct Owner<G>(NonNull<()>, PhantomData<*const G>);

impl<G: LockPolicy> Owner<G> {
    #[inline(always)]
    fn of_class(class: NonNull<Class<G>>, tag: usize) -> Self {
        Self(class.cast().map_addr(|address| address | tag), PhantomData)
    }

    /// A copy to pass by value, so that a cold call does not force the original into memory.
    #[inline(always)]
    pub(super) fn alias(&self) -> Self {
        Self(self.0, PhantomData)
    }

    #[inline(always)]
    fn tags(&self) -> usize {
        self.0.addr().get() & (IS_SHARE | PLACE_TAGS)
    }

    #[inline(always)]
    fn unrecorded_class(&self) -> Option<NonNull<Class<G>>> {
        (self.tags() == 0).then(|| self.0.cast())
    }

    /// Whether this owner is the class that its pool has for `layout`, and will not need the value's size to free it.
    #[inline]
    pub(super) fn is_class_of(&self, layout: Layout) -> bool {
        let Some(class) = self.unrecorded_class().filter(|_| !checks::ARE_ON) else { return false };
        // SAFETY: the value that this owns keeps the pool alive meanwhile.
        unsafe { self.pool() }.pool().classes.find(layout).map(NonNull::from) == Some(class)
    }

    #[inline(always)]
    fn class(&self) -> Option<NonNull<Class<G>>> {
        // SAFETY: the tag was added to the address of a class.
        (self.tags() & !IN_CHUNK == 0).then(|| unsafe { self.0.byte_sub(self.tags()).cast() })
    }

    /// # Safety
    /// The result is not used once this owner's value has been freed.
    #[inline(always)]
    pub(in crate::pool) unsafe fn pool(&self) -> PoolRef<G> {
        // SAFETY: a value in use keeps its class alive. A tag was added to an address.
        let pointer = unsafe {
            match self.class() {
                Some(class) => class.as_ref().pool.get(),
                None => self.0.byte_sub(self.tags() & PLACE_TAGS),
            }
        };
        PoolRef(pointer, PhantomData)
    }

    /// # Safety
    /// `memory` and `self` came from one `alloc(layout)`, and neither is used again.
    #[inline(always)]
    pub(in crate::pool) unsafe fn free(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: a value keeps its class or share alive.
        unsafe {
            let is_done = match self.unrecorded_class() {
                _ if checks::ARE_ON => false,
                Some(class) => push(class, memory),
                None => {
                    unlikely();
                    !G::IS_SHARED
                        && self.tags() == IS_SHARE
                        && self.share().begin_free_of(memory, layout)
                }
            };
            if !is_done {
                self.alias().free_slow(memory, layout);
            }
        }
    }

    /// # Safety
    /// As for `free`.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn free_without_inlining(self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller guarantees that `memory` and `self` came from one `alloc(layout)`, and are not used again.
        unsafe { self.free(memory, layout) }
    }

    /// # Safety
    /// This owner's only tag is `IS_SHARE`, and its value is in use.
    #[inline(always)]
    unsafe fn share(&self) -> Share<G> {
        // SAFETY: the tag was added to the address of a share, which the value keeps alive.
        unsafe { Share::from_raw(self.0.byte_sub(IS_SHARE)) }
    }

    /// One call for all that `free` leaves undone, which keeps a box's drop short enough to be inlined.
    ///
    /// # Safety
    /// Only `free` calls this, with its own arguments, once its fast path has not finished the job.
    #[cold]
    #[inline(never)]
    unsafe fn free_slow(self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: for a value in a local share's run, `begin_free` has returned false, as `finish_free` needs. Any
        // other value is still in use, and so keeps its class or share alive.
        unsafe {
            if let Some(class) = self.unrecorded_class()
                && let Some(freed) = Registered::<RawPool<G>>::borrow_raw(class.as_ref().pool.get())
                    .push_metered(memory, class.as_ref())
            {
                drop(freed);
            } else if self.tags() != IS_SHARE {
                self.free_by_layout(memory, layout);
            } else if !(G::IS_SHARED && self.share().begin_free_of(memory, layout)) {
                self.share().finish_free();
            }
        }
    }

    /// # Safety
    /// As for `free`.
    #[inline(never)]
    unsafe fn free_by_layout(self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the value is still in use, came from this owner, and is not used again. An owner with `IN_CHUNK` but
        // no class is a share's, and the value's layout finds the same class as when it was allocated.
        unsafe {
            let pool = self.pool();
            let place = match (self.class(), self.tags() & PLACE_TAGS) {
                (Some(class), _) => Place::Chunk(class),
                (None, IN_CHUNK) => {
                    let class = pool.pool().classes.find(layout).unwrap_unchecked();
                    // Called from here, `free` is compiled for a chunk alone, which is much shorter.
                    let share = pool.share().unwrap_unchecked();
                    return share.free(memory, layout, Place::Chunk(class.into()));
                }
                (None, IN_FALLBACK) => Place::Fallback,
                (None, _) => Place::Run,
            };
            pool.free(memory, layout, place);
        }
    }
}
