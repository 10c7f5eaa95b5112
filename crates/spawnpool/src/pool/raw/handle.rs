//! Makes a pool or a share of one, and counts its handles.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::mem::ManuallyDrop;
use core::ops::Deref;

use super::class::Class;
use super::lock_policy::{LockPolicy, Shared};
use super::owner::PoolRef;
use super::share::Share;
use super::state::State;
use super::table::ClassTable;
use crate::backing::{Config, register};
use crate::budget::{Allocator, Budget, TreeLock};
use crate::classes::CLASS_STEP;
use crate::error::{Cause, Result};
use crate::plan::Planned;
use crate::stats::{ClassStats, OwnerKind, Stats};

/// No machine has memory for a larger chunk.
const MAX_CHUNK_SIZE: u64 = 1 << 52;

/// A counted reference to a pool, or to a share of one.
pub(in crate::pool) struct PoolHandle<G: LockPolicy>(PoolRef<G>);

// SAFETY: the pool holds no value, only chunks, and with the `Shared` policy it takes its locks.
unsafe impl Send for PoolHandle<Shared> {}
// SAFETY: with the `Shared` policy, the pool's state changes only atomically, under a lock, or in a cache that one
// thread has to itself.
unsafe impl Sync for PoolHandle<Shared> {}

impl<G: LockPolicy> PoolHandle<G> {
    /// `classes` are chunk sizes with the number to reserve, unless the config has a plan.
    pub(in crate::pool) fn new(
        classes: impl ExactSizeIterator<Item = (usize, usize)> + Clone,
        is_fixed: bool,
        config: Config,
    ) -> Result<Self> {
        let Some(Planned::Pool(planned, runs)) = config.planned(OwnerKind::Pool) else {
            return Self::with_classes(classes, (is_fixed, false), config);
        };
        if is_fixed {
            // A fixed pool takes only its count from the plan. Its chunks keep their size, for a type that no recorded
            // run happened to use.
            let count = planned.iter().map(|&(_, count)| count).fold(0, usize::saturating_add);
            return Self::with_classes(
                classes.map(|(size, _)| (size, count.max(1))),
                (true, true),
                config,
            );
        }
        let this = Self::with_classes(planned.iter().copied(), (false, true), config)?;
        if let Some(runs) = runs {
            this.pool().reserve_runs(runs).map_err(|error| this.refuse(error))?;
        }
        Ok(this)
    }

    fn with_classes(
        classes: impl ExactSizeIterator<Item = (usize, usize)> + Clone,
        (is_fixed, is_planned): (bool, bool),
        config: Config,
    ) -> Result<Self> {
        let sizes = classes.clone().map(|(size, _)| size);
        let (policy, has_guards) =
            (config.policy, crate::checks::ARE_ON && config.source.is_none());
        let make = || {
            Some(State::<G>::new(ClassTable::new(sizes, has_guards)?, policy, is_fixed, is_planned))
        };
        let state = ManuallyDrop::new(register(config, make)?);
        // SAFETY: the pool is on the heap, so it never moves. It starts with one handle, which this is, and lives at
        // least as long as that.
        let this = unsafe {
            state.classes.settle(state.as_raw(), state.account.is_recorded());
            Self(PoolRef::to_pool(state.as_raw()))
        };
        let pool = this.pool();
        pool.account.note_classes(pool.classes.iter().map(Class::size));
        for (class, (_, count)) in pool.classes.iter().zip(classes) {
            pool.reserve_in(class, count).map_err(|error| this.refuse(error))?;
        }
        Ok(this)
    }

    pub(in crate::pool) fn fixed(chunk_size: usize, count: usize, config: Config) -> Result<Self> {
        config.require(count > 0, "a fixed pool needs at least one chunk", count)?;
        let is_possible =
            chunk_size > 0 && chunk_size as u64 <= MAX_CHUNK_SIZE.min(isize::MAX as u64);
        config.require(is_possible, "a chunk must have a size that memory can have", chunk_size)?;
        let size = chunk_size.next_multiple_of(CLASS_STEP);
        Self::new([(size, count)].into_iter(), true, config.no_growth().no_fallback())
    }

    /// # Safety
    /// `share` is alive while the result is used, which is dropped only in place of one of its handles.
    pub(super) unsafe fn to_share(share: Share<G>) -> ManuallyDrop<Self> {
        // SAFETY: the share outlives the result's use.
        ManuallyDrop::new(Self(unsafe { PoolRef::to_share(share) }))
    }

    /// One more handle to the same target, which has one already.
    pub(super) fn another(target: &PoolRef<G>) -> Self {
        match target.share() {
            Some(share) => share.add_handle(),
            None => target.pool().handles.add(G::IS_SHARED),
        }
        // SAFETY: the handle that was just counted keeps the target alive.
        Self(unsafe { target.alias() })
    }

    pub(in crate::pool) fn for_budget(&self, budget: &Budget) -> Result<Self> {
        if !budget.is_within(self.budget()) {
            return Err(budget.node().error(Cause::NotBelowPool));
        }
        let share = Share::new(self, budget)?;
        // SAFETY: the share starts with one handle, and ends only once that has gone.
        Ok(Self(unsafe { PoolRef::to_share(share) }))
    }

    pub(in crate::pool) fn budget(&self) -> &Budget {
        self.share().map_or_else(|| self.pool().account.budget(), |share| share.record().budget())
    }

    #[inline(always)]
    pub(in crate::pool) fn prefetch(&self) {
        self.share().inspect(|share| share.prefetch());
    }

    pub(in crate::pool) fn reserve(&self, layout: Layout, count: usize) -> Result<()> {
        let pool = self.pool();
        let admitted = match (self.share(), pool.classes.find(layout)) {
            (Some(share), Some(class)) => {
                share.record().own_credit().check(count.saturating_mul(class.size()))
            }
            _ => Ok(()),
        };
        admitted.and_then(|()| pool.reserve(layout, count)).map_err(|error| self.refuse(error))
    }

    pub(in crate::pool) fn trim(&self) {
        self.pool().remove_empty_blocks(self.pool().is_fixed);
    }

    pub(in crate::pool) fn stats(&self) -> Stats {
        match (self.share(), self.pool()) {
            (Some(share), _) => share.record().stats(),
            (None, pool) if pool.shares().is_some() => pool.read_whole(&TreeLock::hold()).stats,
            (None, pool) => pool.stats(),
        }
    }

    pub(in crate::pool) fn class_stats(&self) -> impl Iterator<Item = ClassStats> {
        self.pool().class_stats()
    }

    pub(in crate::pool) fn run_stats(&self) -> impl Iterator<Item = ClassStats> {
        self.pool().run_stats()
    }
}

impl<G: LockPolicy> Deref for PoolHandle<G> {
    type Target = PoolRef<G>;

    #[inline(always)]
    fn deref(&self) -> &PoolRef<G> {
        &self.0
    }
}

impl<G: LockPolicy> Clone for PoolHandle<G> {
    fn clone(&self) -> Self {
        Self::another(self)
    }
}

impl<G: LockPolicy> Drop for PoolHandle<G> {
    fn drop(&mut self) {
        if let Some(share) = self.share() {
            // SAFETY: `self` is one of the share's handles, and is being dropped.
            return unsafe { share.remove_handle() };
        }
        let pool = self.pool();
        if !pool.handles.remove(G::IS_SHARED) {
            return;
        }
        // With no handle left nobody can trim, so the empty blocks go now. Blocks in use stay until the last value is
        // freed.
        pool.remove_empty_blocks(false);
        let (held, inside) = pool.lock.begin();
        pool.is_orphan.set(true);
        pool.close_all(None, inside);
        let is_dead = pool.is_dead(inside);
        drop(held);
        if is_dead {
            // SAFETY: this was the last handle, and there is no value.
            unsafe { self.alias().destroy() };
        }
    }
}
