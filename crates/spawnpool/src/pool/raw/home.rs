//! Pointers to a pool, and to where one of its values goes back.
//!
//! Each is one word whose low bits say what it points to. With none set, the fast path applies.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ptr::NonNull;

use super::class::Class;
use super::lock_policy::LockPolicy;
use super::share::Share;
use super::state::RawPool;
use super::untyped::{Freed, Placed};
use crate::budget::Registered;
use crate::checks;
use crate::error::{Error, Result};

/// It points to a `Share`.
const IS_SHARE: usize = 1;
/// The value is in the fallback, and its home is its `PoolRef`.
const IN_FALLBACK: usize = 2;

pub(in crate::pool) type Chunk<G> = (NonNull<u8>, Home<G>);

/// An uncounted pointer to a pool, or to a share of one. A `PoolHandle` or a value keeps it valid.
pub(in crate::pool) struct PoolRef<G>(NonNull<()>, PhantomData<*const G>);

impl<G: LockPolicy> PoolRef<G> {
    /// # Safety
    /// `pool` is from `Registered::as_raw` on a `RawPool<G>`, which outlives the result's use.
    pub(super) unsafe fn to_pool(pool: NonNull<()>) -> Self {
        Self(pool, PhantomData)
    }

    /// # Safety
    /// `share` is from a `Box`, and outlives the result's use.
    pub(super) unsafe fn to_share(share: NonNull<Share<G>>) -> Self {
        Self(share.cast().map_addr(|address| address | IS_SHARE), PhantomData)
    }

    /// A copy to pass by value, so that a cold call does not force the original into memory.
    ///
    /// # Safety
    /// The copy is used only while a handle or a value keeps its target alive.
    #[inline(always)]
    pub(super) unsafe fn alias(&self) -> Self {
        Self(self.0, PhantomData)
    }

    #[inline(always)]
    pub(super) fn share_pointer(&self) -> Option<NonNull<Share<G>>> {
        // SAFETY: the tag was added to the share's address.
        (self.0.addr().get() & IS_SHARE != 0).then(|| unsafe { self.0.byte_sub(IS_SHARE) }.cast())
    }

    #[inline(always)]
    pub(super) fn share(&self) -> Option<&Share<G>> {
        // SAFETY: whatever keeps `self` valid keeps the share alive.
        self.share_pointer().map(|share| unsafe { share.as_ref() })
    }

    /// The pool, unless this is a share.
    #[inline(always)]
    pub(super) fn unshared(&self) -> Option<&RawPool<G>> {
        // SAFETY: with no tag it points to a pool, which whatever keeps `self` valid keeps alive.
        self.share_pointer().is_none().then(|| unsafe { Registered::borrow_raw(self.0) })
    }

    /// The pointer to the pool that has the blocks.
    #[inline(always)]
    pub(super) fn root(&self) -> &Self {
        self.share().map_or(self, Share::root)
    }

    #[inline(always)]
    pub(super) fn pool(&self) -> &RawPool<G> {
        // SAFETY: a share's root is a pool, which the share keeps alive.
        unsafe { Registered::borrow_raw(self.root().0) }
    }

    #[inline(always)]
    pub(in crate::pool) fn alloc(&self, layout: Layout) -> Result<Chunk<G>> {
        if !checks::ARE_ON
            && let Some(pool) = self.unshared()
            && let Some(class) = pool.classes.find(layout)
            && let Some(chunk) = class.pop()
        {
            return Ok((chunk, Home(NonNull::from(class).cast(), PhantomData)));
        }
        // Split and rebuilt, so that the fast path's result stays in registers.
        // SAFETY: the copy ends with the call.
        let (memory, home) = unsafe { self.alias() }.alloc_slow(layout)?;
        Ok((memory, home))
    }

    #[cold]
    #[inline(never)]
    fn alloc_slow(self, layout: Layout) -> Result<Chunk<G>> {
        match self.share().and_then(|share| share.alloc_at_once(layout)) {
            Some(chunk) => Ok((chunk, Home(self.0, PhantomData))),
            None => self.alloc_or_refuse(layout),
        }
    }

    /// Allocates by the slow path, and counts no refusal.
    #[inline]
    pub(super) fn place(&self, layout: Layout) -> Result<Placed<'_, G>> {
        match (self.share(), self.pool()) {
            (Some(share), _) => share.alloc(layout),
            (None, pool) => pool.account.count_down().and_then(|()| pool.alloc_slow(layout)),
        }
    }

    #[inline(never)]
    fn alloc_or_refuse(self, layout: Layout) -> Result<Chunk<G>> {
        let (memory, class) = self.place(layout).map_err(|error| self.refuse(error))?;
        let home = match class {
            None => self.0.map_addr(|address| address | IN_FALLBACK),
            Some(_) if self.share().is_some() => self.0,
            Some(class) => NonNull::from(class).cast(),
        };
        Ok((memory, Home(home, PhantomData)))
    }

    /// # Safety
    /// `memory` came from `alloc` on this pool or share, has its block's provenance, and is not used
    /// again. `class` is its own, and `layout` that of its value now. If the value was all that kept
    /// the target alive, no copy of `self` is used again.
    #[inline(never)]
    pub(super) unsafe fn free(
        self,
        memory: NonNull<u8>,
        layout: Layout,
        class: Option<NonNull<Class<G>>>,
    ) {
        // SAFETY: the value keeps the share, the pool and the class alive until its free is counted.
        unsafe {
            if let Some(share) = self.share_pointer() {
                return Share::free(share, memory, layout, class);
            }
            let Freed { _held: held, was_last } =
                self.pool().free_slow((memory, class.map(|class| class.as_ref())), layout);
            drop(held);
            if was_last {
                self.destroy();
            }
        }
    }

    /// # Safety
    /// It is a pool that no handle and no value refers to.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn destroy(self) {
        self.pool().remove_empty_blocks(false);
        // SAFETY: nobody else can reach the pool, so this stands for the owner that was forgotten.
        drop(core::mem::ManuallyDrop::into_inner(unsafe {
            Registered::<RawPool<G>>::from_raw(self.0)
        }));
    }

    /// Counts a refusal, and gives it back.
    #[cold]
    pub(super) fn refuse(&self, error: Error) -> Error {
        match (self.share(), self.pool()) {
            (Some(share), _) => share.loan.refuse(error),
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

/// Where a value goes back to: its `Class` or, with a tag, its `PoolRef`. Either way the value
/// keeps the pool alive until `free`.
#[repr(transparent)]
pub(in crate::pool) struct Home<G>(NonNull<()>, PhantomData<*const G>);

impl<G: LockPolicy> Home<G> {
    #[inline(always)]
    fn class(&self) -> Option<NonNull<Class<G>>> {
        (self.0.addr().get() & (IS_SHARE | IN_FALLBACK) == 0).then(|| self.0.cast())
    }

    #[inline(always)]
    pub(super) fn is_in_fallback(&self) -> bool {
        self.0.addr().get() & IN_FALLBACK != 0
    }

    /// # Safety
    /// The result is not used once this home's value has been freed.
    #[inline(always)]
    pub(in crate::pool) unsafe fn pool(&self) -> PoolRef<G> {
        // SAFETY: a value in use keeps its class alive. A tag was added to an address.
        let pointer = unsafe {
            match self.class() {
                Some(class) => class.as_ref().pool.get(),
                None => self.0.byte_sub(self.0.addr().get() & IN_FALLBACK),
            }
        };
        PoolRef(pointer, PhantomData)
    }

    /// # Safety
    /// `memory` and `self` came from one `alloc(layout)`, and neither is used again.
    #[inline(always)]
    pub(in crate::pool) unsafe fn free(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: a chunk in use keeps its class alive, and a pool ends only once its lanes are left.
        unsafe {
            if !checks::ARE_ON
                && let Some(class) = self.class()
                && let Some(entered) = class.as_ref().lanes.try_begin_own()
                && entered.stack().push(memory)
            {
                return;
            }
            Self(self.0, PhantomData).free_slow(memory, layout);
        }
    }

    /// # Safety
    /// As for `free`.
    #[cold]
    #[inline(never)]
    unsafe fn free_slow(self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the value is still in use, this is where it came from, and it is not used again.
        unsafe {
            match self.0.addr().get() & (IS_SHARE | IN_FALLBACK) {
                IS_SHARE => {
                    Share::<G>::free_chunk(self.0.byte_sub(IS_SHARE).cast(), memory, layout)
                }
                _ => self.pool().free(memory, layout, self.class()),
            }
        }
    }
}
