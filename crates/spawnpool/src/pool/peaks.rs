//! Exact peaks, at no cost to the fast path.
//!
//! A cache may hand out only as many chunks as it has credit for, and all credit together stays
//! within the peak. So no fast allocation can set a new peak, and none needs to check.
//!
//! A pool that is past its peak is *rising*. Credit is then unbounded but every free takes the slow
//! path, so the live amount only goes up, and is itself the peak. The first free ends that.
//!
//! Each change between the two stops every other thread in the pool. So a `SyncPool` that several threads use
//! at its peak soon counts their unspent credit towards its peaks instead.

use crate::sys::sync::{Counter, Gauge};

/// The peak of a class in chunks, or of a pool in bytes. The holder of the pool's lock writes it.
#[derive(Default)]
pub(super) struct Peak {
    highest: Gauge,
    /// What is live, plus what caches may still hand out.
    credit: Gauge,
}

impl Peak {
    /// The credit that can be given without passing the peak.
    pub(super) fn spare(&self) -> usize {
        self.highest.get().saturating_sub(self.credit.get())
    }

    pub(super) fn credit(&self) -> usize {
        self.credit.get()
    }

    /// At least the peak, from any thread.
    pub(super) fn bound(&self) -> usize {
        self.highest.get().max(self.credit.get())
    }

    pub(super) fn give_credit(&self, amount: usize) {
        self.credit.add(amount);
    }

    pub(super) fn take_back(&self, amount: usize) {
        self.credit.sub(amount);
    }

    /// For when every cache is closed, so that all credit is live.
    pub(super) fn settle(&self) {
        self.highest.raise_to(self.credit.get());
    }

    /// The live amount and the peak, from any thread.
    pub(super) fn read(
        &self,
        rising: &Rising,
        read_live: impl FnOnce() -> usize,
    ) -> (usize, usize) {
        let phase = rising.0.get();
        let live = read_live();
        let has_only_risen = phase % 2 == 1 && rising.0.get() == phase;
        let peak = self.highest.get().max(if has_only_risen { live } else { 0 });
        (live.min(peak), peak)
    }
}

/// Counts the changes of phase, and so is odd while the pool is rising.
#[derive(Default)]
pub(super) struct Rising(Counter);

impl Rising {
    pub(super) fn get(&self) -> bool {
        self.0.low() % 2 == 1
    }

    pub(super) fn set(&self, is_rising: bool) {
        if self.get() != is_rising {
            self.0.increment();
        }
    }
}
