//! The thread's current budget.

use core::marker::PhantomData;
use core::pin::pin;

use super::owners;
use super::slots::NOBODY;
use super::thread::{generation_of, with_current};
use crate::budget::{BUILT_IN_OWNER, Budget};
use crate::raw::Guard;

/// Makes `owner` the current one. Gives the one before, below its generation.
#[inline]
fn switch(owner: u32) -> u64 {
    let outer = with_current(|current| current.switch(owner));
    u64::from(generation_of(outer).unwrap_or(0)) << 32 | u64::from(outer)
}

#[inline]
fn as_owner<R>(owner: u32, work: impl FnOnce() -> R) -> R {
    let _outer = Guard::new(switch(owner), |outer| leave(*outer));
    work()
}

/// Starts a scope that no closure can hold. The result is for `leave`.
#[inline]
pub fn enter(budget: &Budget) -> u64 {
    switch(owners::number_of(budget.node()))
}

/// Ends the scope for which `enter` gave `outer`. If that budget has ended, no scope is left.
#[inline]
pub fn leave(outer: u64) {
    let (owner, generation) = (outer as u32, (outer >> 32) as u32);
    let owner = if generation_of(owner) == Some(generation) { owner } else { BUILT_IN_OWNER };
    with_current(|current| current.switch(owner));
}

/// Makes this the thread's scope, as `leave` does, and gives the one that it had.
#[cfg(feature = "__unsized")]
#[inline]
pub fn swap(scope: u64) -> u64 {
    let before = switch(NOBODY);
    leave(scope);
    before
}

/// Runs `work` with its heap allocations charged to no budget.
pub fn uncharged<R>(work: impl FnOnce() -> R) -> R {
    as_owner(NOBODY, work)
}

/// A scope from [`Budget::enter`]. Dropping it goes back to the scope that was current before.
///
/// It belongs to its thread. For a future, use [`Budget::scope_future`].
#[derive(Debug)]
#[must_use = "dropping it ends the scope"]
pub struct ScopeGuard {
    _budget: Budget,
    outer: u64,
    is_not_send: PhantomData<*const ()>,
}

impl Drop for ScopeGuard {
    #[inline]
    fn drop(&mut self) {
        leave(self.outer);
    }
}

impl Budget {
    /// Charges this budget with what `work` allocates on this thread through [`Tracked`](crate::Tracked).
    ///
    /// It is credited wherever and whenever that is freed, and a `Vec` that grows stays with the
    /// budget that it started in; one from outside every scope goes to the first that grows it.
    /// Scopes nest and survive panics. Without `Tracked` it only runs `work`.
    #[inline]
    pub fn scope<R>(&self, work: impl FnOnce() -> R) -> R {
        as_owner(owners::number_of(self.node()), work)
    }

    /// Starts a [`scope`](Self::scope) that lasts until the guard is dropped.
    ///
    /// Drop guards in the reverse order of their making. One that is forgotten or dropped out of order
    /// leaves the thread in the wrong scope, and does no other harm.
    #[inline]
    pub fn enter(&self) -> ScopeGuard {
        ScopeGuard { _budget: self.clone(), outer: enter(self), is_not_send: PhantomData }
    }

    /// The budget of this thread's innermost scope, or `default` outside every scope.
    ///
    /// A scope stays on its thread, so a job takes the budget along and enters it where it runs:
    ///
    /// ```
    /// use spawnpool::Budget;
    ///
    /// let physics = Budget::new("physics");
    /// let _scope = physics.enter();
    /// let budget = Budget::current();
    /// let job = std::thread::spawn(move || budget.scope(Budget::current));
    /// assert_eq!(job.join().unwrap(), physics);
    /// ```
    pub fn current() -> Self {
        let owner = with_current(|current| current.owner.get());
        owners::budget_of(owner).map_or_else(Self::built_in, Self::of)
    }

    /// Makes each poll of `future` a [`scope`](Self::scope), on whichever thread it happens.
    pub fn scope_future<F: IntoFuture>(
        &self,
        future: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let (budget, future) = (self.clone(), future.into_future());
        async move {
            let mut future = pin!(future);
            core::future::poll_fn(|context| budget.scope(|| future.as_mut().poll(context))).await
        }
    }
}
