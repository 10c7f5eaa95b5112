//! The thread's current budget.

use core::pin::pin;

use super::owners::{self, MAX_OWNERS, NOBODY};
use super::thread::with_current;
use crate::budget::Budget;
use crate::raw::Guard;

/// Makes `owner` the current one, and gives the one before.
#[inline]
fn switch(owner: u32) -> u32 {
    with_current(|current| {
        let counters = current.counters.get().filter(|_| current.forbidden.get().is_none());
        current.entry.set(counters.and_then(|counters| counters.entries.get(owner)));
        current.owner.replace(owner)
    })
}

#[inline]
fn as_owner<R>(owner: u32, work: impl FnOnce() -> R) -> R {
    let _outer = Guard::new(switch(owner), |outer| leave(*outer));
    work()
}

/// Starts a scope that no closure can hold. The result is for `leave`. Until then the budget must
/// live, or another may be charged.
#[inline]
pub fn enter(budget: &Budget) -> u32 {
    switch(owners::number_of(budget.node()))
}

/// Ends the scope for which `enter` gave `outer`.
#[inline]
pub fn leave(outer: u32) {
    switch(outer % MAX_OWNERS as u32);
}

/// Runs `work` with its heap allocations charged to no budget.
pub fn uncharged<R>(work: impl FnOnce() -> R) -> R {
    as_owner(NOBODY, work)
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
