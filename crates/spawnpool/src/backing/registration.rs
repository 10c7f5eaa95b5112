//! Joins an allocator's own state to its account, and lists both in the budget.

use core::ops::Deref;

use super::account::Account;
use super::config::Config;
use crate::budget::{Allocator, Budget, DirtyFlag, Reading, RecorderHook, Registered, TreeLock};
use crate::error::{Cause, Result};
use crate::stats::{OwnerKind, Stats};
use crate::sys::Hooks;

/// The part of a pool or arena that its budget reads. The rules of [`Allocator`] hold here too.
pub(crate) trait AllocatorState: Sync + 'static {
    const KIND: OwnerKind;
    /// Whether several threads may allocate from it at once.
    const IS_SHARED: bool = false;

    /// All but `refused` and `reserved_bytes`, which the account keeps.
    fn counts(&self) -> Stats;

    /// Adds what its shares have counted in its place.
    fn add_shares(&self, _stats: &mut Stats, _lock: &TreeLock) {}

    /// The size and alignment of all that it holds, if they are alike.
    fn unit(&self) -> Option<(usize, usize)> {
        None
    }

    fn disable_fast_paths(&self) {}

    fn set_frozen(&self, _is_frozen: bool) {}

    /// Called once, with its own account, after its counts were read for the last time.
    fn end(&mut self, _account: &Account) {}
}

#[repr(C)]
pub(crate) struct Backed<S: AllocatorState> {
    state: S,
    pub(crate) account: Account,
}

/// `make` returns `None` if the heap is full.
pub(crate) fn register<S: AllocatorState>(
    mut config: Config,
    make: impl FnOnce() -> Option<S>,
) -> Result<Registered<Backed<S>>> {
    config.require(
        !config.lacks_buffer,
        "a buffer cannot be cloned, so this config needs one of its own",
        0,
    )?;
    Hooks::start_once();
    let budget = config.budget.take().unwrap_or_else(Budget::built_in);
    let registered = Account::new(&budget, config, S::KIND, S::IS_SHARED)
        .and_then(|account| Registered::new(&budget, Backed { state: make()?, account }));
    registered
        .ok_or_else(|| budget.node().error(Cause::OutOfMemory { asked: size_of::<Backed<S>>() }))
}

impl<S: AllocatorState> Backed<S> {
    pub(crate) fn stats(&self) -> Stats {
        let (refused, reserved_bytes) = (self.account.refused(), self.account.reserved());
        Stats { refused, reserved_bytes, ..self.state.counts() }
    }
}

impl<S: AllocatorState> Allocator for Backed<S> {
    fn name(&self) -> Option<&str> {
        self.account.name()
    }

    fn read(&self) -> Reading {
        let stats = self.stats();
        let demand = self.state.unit().map(|unit| (unit, stats.peak_bytes / unit.0.max(1)));
        Reading { kind: S::KIND, stats, demand }
    }

    fn read_whole(&self, lock: &TreeLock) -> Reading {
        let mut reading = self.read();
        self.state.add_shares(&mut reading.stats, lock);
        reading
    }

    #[cfg(feature = "std")]
    fn is_on_own_heap(&self) -> bool {
        self.account.has_own_heap()
    }

    fn counts(&self) -> Stats {
        self.state.counts()
    }

    fn dirty_flag(&self) -> &DirtyFlag {
        &self.account.dirty
    }

    fn disable_fast_paths(&self) {
        self.state.disable_fast_paths();
    }

    fn set_frozen(&self, is_frozen: bool) {
        self.state.set_frozen(is_frozen);
        self.account.source().set_frozen(is_frozen);
    }
}

impl<S: AllocatorState> Deref for Backed<S> {
    type Target = S;

    #[inline(always)]
    fn deref(&self) -> &S {
        &self.state
    }
}

impl<S: AllocatorState> Drop for Backed<S> {
    fn drop(&mut self) {
        if let Some(name) = self.name() {
            Hooks::note_last_demand(name, &self.read());
        }
        self.state.end(&self.account);
    }
}
