//! The thread's current budget.

use core::cell::Cell;
use core::pin::pin;

use super::Budget;
use super::books::{Book, Entry, MAX_OWNERS};
use super::owners::{self, BUILT_IN, NOBODY};
use crate::unwind::Guard;

/// It has no destructor, so it can be used at any point in a thread's life.
pub(crate) struct Current {
    pub(crate) owner: Cell<u32>,
    /// The owner's entry in the book, once `Tracked` has looked it up.
    pub(crate) entry: Cell<Option<&'static Entry>>,
    pub(crate) book: Cell<Option<&'static Book>>,
    /// The allocations so far inside `assert_no_alloc`, during which `entry` stays empty.
    pub(crate) forbidden: Cell<Option<usize>>,
}

impl Current {
    /// The owner of a block that is being freed has often just missed the cache. A branch lets the
    /// processor go on with the likeliest entry, where a lookup would hold up every later store.
    #[inline(always)]
    pub(crate) fn entry_of(&self, owner: u32) -> Option<&'static Entry> {
        match self.entry.get() {
            Some(entry) if owner == self.owner.get() => Some(entry),
            _ => self.book.get()?.entry(owner),
        }
    }
}

std::thread_local! {
    static CURRENT: Current = const {
        Current { owner: Cell::new(BUILT_IN), entry: Cell::new(None), book: Cell::new(None), forbidden: Cell::new(None) }
    };
}

#[inline(always)]
pub(crate) fn with_current<R>(work: impl FnOnce(&Current) -> R) -> R {
    // SAFETY: it lasts as long as this thread, and so longer than this call.
    work(unsafe { &*CURRENT.with(core::ptr::from_ref) })
}

/// Makes `owner` the current one, and gives the one before.
#[inline]
fn switch(owner: u32) -> u32 {
    with_current(|current| {
        let book = current.book.get().filter(|_| current.forbidden.get().is_none());
        current.entry.set(book.and_then(|book| book.entry(owner)));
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
    switch(owners::number_of(&budget.0))
}

/// Ends the scope for which `enter` gave `outer`.
#[inline]
pub fn leave(outer: u32) {
    switch(outer % MAX_OWNERS as u32);
}

/// Notes a call to the heap, in case this is inside `assert_no_alloc`.
pub(crate) fn count_forbidden() {
    with_current(|current| {
        current
            .forbidden
            .update(|count| count.map(|count| count + usize::from(current.owner.get() != NOBODY)))
    });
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
        as_owner(owners::number_of(&self.0), work)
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
