//! Makes a pool, and counts its handles.

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ops::Deref;

use super::class::{Class, MAX_CHUNK_SIZE};
use super::lock_policy::{Handles, LockPolicy, Shared};
use super::state::State;
use super::table::ClassTable;
use super::untyped::RawPool;
use crate::backing::{Config, register};
use crate::classes::CLASS_STEP;
use crate::error::Result;
use crate::plan::Planned;
use crate::stats::OwnerKind;

/// A counted reference to a pool.
pub(in crate::pool) struct PoolHandle<G: LockPolicy>(RawPool<G>, PhantomData<*const G>);

// SAFETY: the pool holds no value, only chunks, and its cells are behind the `Shared` policy.
unsafe impl Send for PoolHandle<Shared> {}
// SAFETY: as above.
unsafe impl Sync for PoolHandle<Shared> {}

impl<G: LockPolicy> PoolHandle<G> {
    /// `classes` are chunk sizes with the number to reserve, unless the config has a plan.
    pub(in crate::pool) fn new(
        classes: impl ExactSizeIterator<Item = (usize, usize)> + Clone,
        is_fixed: bool,
        config: Config,
    ) -> Result<Self> {
        match config.planned(OwnerKind::Pool) {
            // Its chunks stay as large, for a type that no recorded run happened to use.
            Some(Planned::Pool(planned)) if is_fixed => {
                let count = planned.iter().map(|&(_, count)| count).fold(0, usize::saturating_add);
                Self::with_classes(classes.map(|(size, _)| (size, count.max(1))), true, config)
            }
            Some(Planned::Pool(planned)) => {
                Self::with_classes(planned.iter().copied(), is_fixed, config)
            }
            _ => Self::with_classes(classes, is_fixed, config),
        }
    }

    fn with_classes(
        classes: impl ExactSizeIterator<Item = (usize, usize)> + Clone,
        is_fixed: bool,
        config: Config,
    ) -> Result<Self> {
        let sizes = classes.clone().map(|(size, _)| size);
        let (policy, has_guards) =
            (config.policy, crate::checks::ARE_ON && config.source.is_none());
        let state = register(config, || {
            Some(State::new(G::new(), ClassTable::new(sizes, has_guards)?, policy, is_fixed))
        })?;
        state.classes.iter().for_each(|class| class.pool.set(state.as_raw()));
        let pool = Self(RawPool::owning(state), PhantomData);
        if pool.account().is_watched() {
            pool.account().note_classes(pool.classes.iter().map(Class::size));
            pool.lock.enter(|inside| pool.divert(inside));
        }
        for (class, (_, count)) in pool.classes.iter().zip(classes) {
            if count > 0 {
                pool.add_block(class, count).map_err(|error| pool.refuse(error))?;
            }
        }
        Ok(pool)
    }

    pub(in crate::pool) fn fixed(chunk_size: usize, count: usize, config: Config) -> Result<Self> {
        config.require(count > 0, "a fixed pool needs at least one chunk", count)?;
        let is_possible =
            chunk_size > 0 && chunk_size as u64 <= MAX_CHUNK_SIZE.min(isize::MAX as u64);
        config.require(is_possible, "a chunk must have a size that memory can have", chunk_size)?;
        let size = chunk_size.next_multiple_of(CLASS_STEP);
        Self::new([(size, count)].into_iter(), true, config.no_growth().no_fallback())
    }
}

impl<G: LockPolicy> Deref for PoolHandle<G> {
    type Target = RawPool<G>;

    #[inline(always)]
    fn deref(&self) -> &RawPool<G> {
        &self.0
    }
}

impl<G: LockPolicy> Clone for PoolHandle<G> {
    fn clone(&self) -> Self {
        self.lock.handles().add();
        // SAFETY: the handle that was just counted keeps the pool alive.
        Self(unsafe { self.alias() }, PhantomData)
    }
}

impl<G: LockPolicy> Drop for PoolHandle<G> {
    fn drop(&mut self) {
        if !self.lock.handles().remove() {
            return;
        }
        // Nobody can trim after this. What is in use now stays until the last value goes.
        self.free_empty_blocks(false);
        let (section, inside) = self.lock.begin();
        self.orphan(inside);
        let is_dead = self.is_dead(inside);
        drop(section);
        if is_dead {
            // SAFETY: this was the last handle, and there is no value.
            unsafe { self.alias().destroy() };
        }
    }
}
