//! What `for_budget` makes: a pool with no blocks of its own, which charges a budget by the chunk.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::alloc::Layout;
use core::ptr::NonNull;

use super::class::Class;
use super::handle::PoolHandle;
use super::home::PoolRef;
use super::lock_policy::LockPolicy;
use super::state::RawPool;
use super::untyped::Placed;
use crate::budget::{Budget, Loan};
use crate::checks;
use crate::error::Result;

/// It lives while a handle or a value refers to it, and its loan counts both.
pub(super) struct Share<G: LockPolicy> {
    /// Never a share itself.
    root: PoolHandle<G>,
    pub(super) loan: Loan,
}

impl<G: LockPolicy> Share<G> {
    /// It has one handle. `budget` is the budget of `pool`, or below it.
    pub(super) fn new(pool: &PoolRef<G>, budget: &Budget) -> Self {
        Self { root: PoolHandle::another(pool.root()), loan: Loan::new(budget) }
    }

    #[inline(always)]
    pub(super) fn root(&self) -> &PoolRef<G> {
        &self.root
    }

    #[inline(always)]
    fn pool(&self) -> &RawPool<G> {
        // SAFETY: the root is never a share.
        unsafe { self.root.unshared().unwrap_unchecked() }
    }

    /// The budget that pays for the blocks.
    #[inline(always)]
    pub(super) fn lender(&self) -> &Budget {
        self.pool().account.budget()
    }

    /// A chunk, if the pool's fast path has one and the limits admit it.
    #[inline(always)]
    pub(super) fn alloc_at_once(&self, layout: Layout) -> Option<NonNull<u8>> {
        let class = self.pool().classes.find(layout).filter(|_| !checks::ARE_ON)?;
        self.loan.borrow_at_once(
            self.lender(),
            class.size(),
            #[inline(always)]
            || class.pop(),
        )
    }

    /// It counts no refusal.
    pub(super) fn alloc(&self, layout: Layout) -> Result<Placed<'_, G>> {
        let pool = self.pool();
        let class = pool.classes.find(layout);
        // Before any room is held for it, which would turn other threads away meanwhile.
        pool.check_fits(class, layout)?;
        self.loan.borrow(self.lender(), charge(class, layout), || {
            class
                .and_then(Class::pop)
                .map_or_else(|| pool.alloc_slow(layout), |chunk| Ok((chunk, class)))
        })
    }

    /// # Safety
    /// As for `PoolRef::free`.
    #[inline(always)]
    pub(super) unsafe fn free(
        this: NonNull<Self>,
        memory: NonNull<u8>,
        layout: Layout,
        class: Option<NonNull<Class<G>>>,
    ) {
        // SAFETY: the value keeps the share alive until it is repaid, and the share keeps the pool.
        unsafe {
            let (share, class) = (this.as_ref(), class.map(|class| class.as_ref()));
            let entered = class.and_then(|class| class.lanes.try_begin_own());
            if !entered.is_some_and(|entered| !checks::ARE_ON && entered.stack().push(memory)) {
                drop(share.pool().free_slow((memory, class), layout));
            }
            let bytes = charge(class.or_else(|| share.pool().classes.find(layout)), layout);
            let (held, is_over) = share.loan.repay(share.lender(), bytes);
            drop(held);
            Self::end_if(this, is_over);
        }
    }

    /// # Safety
    /// As for `free`, and the value is a chunk that still has the layout that it was allocated for.
    #[inline(never)]
    pub(super) unsafe fn free_chunk(this: NonNull<Self>, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the value keeps the share alive. Its layout leads to the same class as at first.
        unsafe {
            let class = this.as_ref().pool().classes.find(layout).unwrap_unchecked();
            Self::free(this, memory, layout, Some(NonNull::from(class)));
        }
    }

    /// # Safety
    /// The caller gives up a handle to it.
    pub(super) unsafe fn remove_handle(this: NonNull<Self>) {
        // SAFETY: the handle keeps the share alive until it is removed.
        unsafe {
            let (held, is_over) = this.as_ref().loan.remove_handle();
            drop(held);
            Self::end_if(this, is_over);
        }
    }

    /// # Safety
    /// If `is_over`, no handle and no value refers to it.
    #[inline(always)]
    unsafe fn end_if(this: NonNull<Self>, is_over: bool) {
        if is_over {
            // SAFETY: it came from a `Box`, and nobody else can reach it.
            drop(unsafe { Box::from_raw(this.as_ptr()) });
        }
    }
}

/// The bytes that a value is charged. An overflow is charged for the chunk that it would have had, so
/// that what an actor may hold does not depend on the others.
#[inline(always)]
fn charge<G: LockPolicy>(class: Option<&Class<G>>, layout: Layout) -> usize {
    class.map_or(layout.size(), Class::size)
}
