//! What `for_budget` makes: a pool with no blocks of its own, which charges a budget by the chunk.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::alloc::Layout;
use core::ptr::NonNull;

use super::class::Class;
use super::handle::PoolHandle;
use super::home::PoolRef;
use super::lock_policy::LockPolicy;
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

    /// The budget that pays for the blocks.
    #[inline(always)]
    pub(super) fn lender(&self) -> &Budget {
        self.root.pool().account.budget()
    }

    /// It counts no refusal.
    #[inline]
    pub(super) fn alloc(&self, layout: Layout) -> Result<Placed<'_, G>> {
        let (pool, lender) = (self.root.pool(), self.lender());
        let class = pool.classes.find(layout);
        if !checks::ARE_ON
            && let Some(class) = class
            && let Some(chunk) = self.loan.borrow_at_once(lender, class.size(), || class.pop())
        {
            return Ok((chunk, Some(class)));
        }
        self.loan.borrow(lender, charge(class, layout), || {
            pool.alloc_slow(layout).map(|placed| (placed, charge(placed.1, layout)))
        })
    }

    /// # Safety
    /// As for `PoolRef::free`.
    #[inline]
    pub(super) unsafe fn free(
        this: NonNull<Self>,
        memory: NonNull<u8>,
        layout: Layout,
        class: Option<NonNull<Class<G>>>,
    ) {
        // SAFETY: the value keeps the share alive until it is repaid, and the share keeps the pool.
        unsafe {
            let (share, class) = (this.as_ref(), class.map(|class| class.as_ref()));
            let entered = class.and_then(|class| class.lanes.own().try_begin());
            if !entered.is_some_and(|entered| !checks::ARE_ON && entered.stack().push(memory)) {
                drop(share.root.pool().free_slow((memory, class), layout));
            }
            let (held, is_over) = share.loan.repay(share.lender(), charge(class, layout));
            drop(held);
            Self::end_if(this, is_over);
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
    #[inline]
    unsafe fn end_if(this: NonNull<Self>, is_over: bool) {
        if is_over {
            // SAFETY: it came from a `Box`, and nobody else can reach it.
            drop(unsafe { Box::from_raw(this.as_ptr()) });
        }
    }
}

/// The bytes that a value is charged.
#[inline(always)]
pub(super) fn charge<G: LockPolicy>(class: Option<&Class<G>>, layout: Layout) -> usize {
    class.map_or(layout.size(), Class::size)
}
