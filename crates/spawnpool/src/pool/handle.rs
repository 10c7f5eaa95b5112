//! Makes a pool, and counts its handles.

use core::ops::Deref;

use super::class::{Class, MAX_CHUNK_SIZE};
use super::gate::Gate;
use super::raw::RawPool;
use super::state::State;
use super::table::ClassTable;
use crate::budget::Metered;
use crate::classes::CLASS_STEP;
use crate::config::Config;
use crate::error::Result;
use crate::plan::Planned;
use crate::stats::OwnerKind;

/// A counted reference to a pool.
pub(super) struct PoolHandle<G: Gate>(RawPool<G>);

impl<G: Gate> PoolHandle<G> {
    /// `classes` are chunk sizes with the number to reserve, unless the config has a plan.
    pub(super) fn new(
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
        let state = Metered::new(config, || {
            Some(State::new(G::new(), ClassTable::new(sizes, has_guards)?, policy, is_fixed))
        })?;
        state.classes.iter().for_each(|class| class.pool.set(state.as_raw()));
        let pool = Self(RawPool::owning(state));
        if pool.account().begin_watch(pool.classes.iter().map(Class::size)) {
            pool.gate.enter(|inside| pool.divert(inside));
        }
        for (class, (_, count)) in pool.classes.iter().zip(classes) {
            if count > 0 {
                pool.add_block(class, count).map_err(|error| pool.refuse(error))?;
            }
        }
        Ok(pool)
    }

    pub(super) fn fixed(chunk_size: usize, count: usize, config: Config) -> Result<Self> {
        config.require(count > 0, "a fixed pool needs at least one chunk", count)?;
        let is_possible =
            chunk_size > 0 && chunk_size as u64 <= MAX_CHUNK_SIZE.min(isize::MAX as u64);
        config.require(is_possible, "a chunk must have a size that memory can have", chunk_size)?;
        let size = chunk_size.next_multiple_of(CLASS_STEP);
        Self::new([(size, count)].into_iter(), true, config.no_growth().no_fallback())
    }
}

impl<G: Gate> Deref for PoolHandle<G> {
    type Target = RawPool<G>;

    #[inline(always)]
    fn deref(&self) -> &RawPool<G> {
        &self.0
    }
}

impl<G: Gate> Clone for PoolHandle<G> {
    fn clone(&self) -> Self {
        self.gate.add_handle();
        Self(self.alias())
    }
}

impl<G: Gate> Drop for PoolHandle<G> {
    fn drop(&mut self) {
        if !self.gate.drop_handle() {
            return;
        }
        // Nobody can trim after this. What is in use now stays until the last value goes.
        self.release_empty(false);
        let is_dead = self.gate.enter(|inside| {
            self.orphan(inside);
            self.is_dead(inside)
        });
        if is_dead {
            // SAFETY: this was the last handle, and there is no value.
            unsafe { self.alias().destroy() };
        }
    }
}
