//! What ties one pool or arena to its budget and its source.

use alloc::boxed::Box;
use core::alloc::Layout;
use core::ptr::NonNull;

use super::list::{Linked, Links};
use super::{Budget, Owner, ledger, uncharged};
use crate::error::{Cause, Error, Result};
use crate::source::{self, Source};
use crate::sync::{Counter, Gauge};

pub(crate) struct Account {
    pub(super) budget: Budget,
    pub(super) links: Links<Account>,
    pub(super) calls: &'static Calls,
    /// Boxed, to keep a plain pool for each actor small.
    pub(super) options: Option<Box<Options>>,
    pub(super) reserved: Gauge,
    pub(super) refused: Counter,
}

/// The functions for the type of the meter that follows an account.
pub(super) struct Calls {
    pub(super) read: unsafe fn(NonNull<Account>) -> Owner,
    pub(super) set_frozen: unsafe fn(NonNull<Account>, bool),
}

pub(super) struct Options {
    pub(super) name: Option<Box<str>>,
    pub(super) source: Option<Source>,
    #[cfg(feature = "std")]
    pub(super) watch: Option<Box<super::demand::Watch>>,
}

impl Linked for Account {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl Account {
    pub(super) fn name(&self) -> Option<&str> {
        self.options.as_ref()?.name.as_deref()
    }

    /// # Safety
    /// `this` is in a budget's list, and the tree's lock is held.
    pub(super) unsafe fn read(this: NonNull<Account>) -> Owner {
        // SAFETY: `Metered::new` listed this pointer, with the function for its type.
        unsafe { (this.as_ref().calls.read)(this) }
    }

    /// Keeps other threads out of an allocator, for a `fork`, or lets them in again.
    ///
    /// # Safety
    /// As for `read`. It thaws only what this thread has frozen.
    pub(super) unsafe fn set_frozen(this: NonNull<Account>, is_frozen: bool) {
        // SAFETY: as in `read`.
        unsafe { (this.as_ref().calls.set_frozen)(this, is_frozen) }
    }

    pub(crate) fn source(&self) -> &Source {
        let chosen = self.options.as_ref().and_then(|options| options.source.as_ref());
        chosen.unwrap_or(&source::DEFAULT)
    }

    /// Where to keep what describes the blocks: in the caller's buffer only if the heap is to be
    /// avoided later on, so that a fixed pool can use all of it.
    pub(crate) fn bookkeeping(&self, is_fixed: bool) -> &Source {
        match self.source() {
            buffer @ Source::Buffer(_) if !is_fixed => buffer,
            _ => &source::GLOBAL_HEAP,
        }
    }

    pub(crate) fn reserved(&self) -> usize {
        self.reserved.get()
    }

    pub(crate) fn error(&self, cause: Cause) -> Error {
        Error::new(cause, &self.budget)
    }

    /// One thread at a time.
    pub(crate) fn count_refusal(&self) {
        self.refused.increment();
    }

    /// The layout of `count` values side by side. `size` is a multiple of `align`.
    pub(crate) fn array(&self, count: usize, size: usize, align: usize) -> Result<Layout> {
        let layout = count.checked_mul(size).map(|bytes| Layout::from_size_align(bytes, align));
        layout.and_then(Result::ok).ok_or_else(|| self.error(Cause::TooLarge { count, size }))
    }

    /// Whether the limits would admit `bytes` more now. Only `take` is binding.
    pub(crate) fn check(&self, bytes: usize) -> Result<()> {
        ledger::check(&self.budget.0, bytes)
    }

    /// Takes memory from the source and charges it. On failure nothing has changed.
    pub(crate) fn take(&self, layout: Layout) -> Result<NonNull<u8>> {
        self.take_charging(layout, layout.size())
    }

    /// The same, where the rest of the layout is guards, which are not charged.
    pub(crate) fn take_charging(&self, layout: Layout, asked: usize) -> Result<NonNull<u8>> {
        let budget = &self.budget.0;
        if asked == 0 {
            return Ok(source::dangling(layout));
        }
        ledger::admit(budget, asked, true)?;
        #[cfg(feature = "std")]
        if let Source::Heap(_) = self.source() {
            super::count_forbidden();
        }
        // The source may be `Tracked`, which must not charge these bytes again.
        let Some(memory) = uncharged(|| self.take_guarded(layout)) else {
            ledger::cancel(budget, asked);
            return Err(self.error(Cause::OutOfMemory { asked }));
        };
        ledger::confirm(budget, &self.reserved, asked);
        Ok(memory)
    }

    /// # Safety
    /// `memory` came from `take(layout)` on this account, and is not used again.
    pub(crate) unsafe fn give_back(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { self.give_back_charged(memory, layout, layout.size()) }
    }

    /// # Safety
    /// `memory` came from `take_charging` with these, and is not used again.
    pub(crate) unsafe fn give_back_charged(
        &self,
        memory: NonNull<u8>,
        layout: Layout,
        charged: usize,
    ) {
        if charged != 0 {
            // SAFETY: passed on from the caller.
            unsafe { self.give_back_guarded(memory, layout) };
            self.credit(charged);
        }
    }

    /// Whether there is room for guards. A caller's own source or buffer is asked for no more than
    /// it would be without the `checks` feature.
    #[inline]
    pub(crate) fn has_guards(&self) -> bool {
        crate::checks::ARE_ON
            && self.options.as_ref().is_none_or(|options| options.source.is_none())
    }

    #[cfg(feature = "std")]
    pub(crate) fn budget_path(&self) -> alloc::string::String {
        self.budget.0.path()
    }

    /// Charges bytes that do not come from the source.
    pub(super) fn charge(&self, bytes: usize, obeys_limits: bool) -> Result<()> {
        let most =
            self.budget.0.ancestry().map(|node| node.balance.reserved.get()).fold(0, usize::max);
        if most.saturating_add(bytes) > isize::MAX as usize {
            return Err(self.error(Cause::OutOfMemory { asked: bytes }));
        }
        if obeys_limits {
            self.count_down()?;
        }
        ledger::admit(&self.budget.0, bytes, obeys_limits)?;
        ledger::confirm(&self.budget.0, &self.reserved, bytes);
        Ok(())
    }

    pub(super) fn credit(&self, bytes: usize) {
        ledger::refund(&self.budget.0, &self.reserved, bytes);
    }

    pub(crate) fn is_watched(&self) -> bool {
        #[cfg(feature = "std")]
        return self.options.as_ref().is_some_and(|options| options.watch.is_some());
        #[cfg(not(feature = "std"))]
        false
    }

    /// Returns whether a new pool must tell `watch` of every value.
    #[cfg_attr(not(feature = "std"), expect(unused_variables))]
    pub(crate) fn begin_watch(&self, classes: impl Iterator<Item = usize>) -> bool {
        #[cfg(feature = "std")]
        if let Some(Options { name: Some(name), watch: Some(_), .. }) = self.options.as_deref() {
            super::demand::note_classes(name, classes);
            return true;
        }
        false
    }

    /// Counts a value that comes or goes, if the pool is watched.
    #[cfg_attr(not(feature = "sites"), expect(unused_variables))]
    pub(crate) fn watch(&self, memory: NonNull<u8>, layout: Layout, change: isize) {
        #[cfg(feature = "std")]
        if let Some(Options { name: Some(name), watch: Some(watch), .. }) = self.options.as_deref()
            && layout.size() > 0
            && !super::demand::is_fork_child()
        {
            watch.count(name, layout, change);
            #[cfg(feature = "sites")]
            match change {
                1.. => {
                    _ = super::sites::consider(memory.addr().get(), layout.size(), &|| {
                        self.budget.0.path()
                    })
                }
                _ => super::sites::forget(memory.addr().get()),
            }
        }
    }

    /// Calls `attempt` with a number of `unit`s: `wanted` if the limits allow a block that large,
    /// then ever fewer, down to `least`.
    pub(crate) fn grow<R>(
        &self,
        unit: usize,
        least: usize,
        wanted: usize,
        mut attempt: impl FnMut(usize) -> Result<R>,
    ) -> Result<R> {
        let allowed = ledger::allowance(&self.budget.0).checked_div(unit).unwrap_or(wanted);
        let mut count = wanted.min(allowed).max(least);
        loop {
            match attempt(count) {
                Err(_) if count > least => count = (count / 2).max(least),
                result => return result,
            }
        }
    }
}

/// What the `checks` feature replaces.
#[cfg(not(feature = "checks"))]
impl Account {
    #[inline(always)]
    pub(crate) fn count_down(&self) -> Result<()> {
        Ok(())
    }

    fn take_guarded(&self, layout: Layout) -> Option<NonNull<u8>> {
        self.source().take(layout)
    }

    /// # Safety
    /// As for `give_back`.
    unsafe fn give_back_guarded(&self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { self.source().give_back(memory, layout) }
    }
}
