//! Exact peaks, at no cost to the fast path.
//!
//! A cache, which is one stack of a class's free chunks, may hand out only as many chunks as it has *credit* for, and
//! all credit together stays within the peak. So no fast allocation can set a new peak, and none needs to check. This
//! credit is the pool's own, and has nothing to do with a budget's.
//!
//! A pool that is past its peak is *rising*. Credit is then unbounded but every free takes the slow
//! path, so the live amount only goes up, and is itself the peak. The first free ends that.
//!
//! A pool at its peak whose values keep changing class would move the same credit back and forth. It is then *metered*
//! for a while: every cache stays closed, and each call moves the live amount itself, by a short path out of line.
//!
//! Each start or end of rising stops every other thread in the pool. So a `SyncPool` that several threads use at its
//! peak soon gives up exact peaks, and counts their unspent credit towards its peaks instead.

use core::cell::Cell;
use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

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
    #[inline]
    pub(super) fn spare(&self) -> usize {
        self.highest.get().saturating_sub(self.credit.get())
    }

    #[inline]
    pub(super) fn credit(&self) -> usize {
        self.credit.get()
    }

    /// Returns an upper bound on the peak. Any thread may call this.
    pub(super) fn bound(&self) -> usize {
        self.highest.get().max(self.credit.get())
    }

    #[inline]
    pub(super) fn give_credit(&self, amount: usize) {
        self.credit.add(amount);
    }

    #[inline]
    pub(super) fn take_back(&self, amount: usize) {
        self.credit.sub(amount);
    }

    /// Raises the peak to the credit. That is exact when every cache is closed, since all credit is then live.
    #[inline]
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

/// Decides when a pool is metered. The holder of the pool's lock writes it.
#[derive(Default)]
pub(super) struct Metering {
    /// For how many more allocations the pool stays metered.
    left: AtomicU16,
    /// The low bits of the pool's count of allocations, as of the last check in `count_recall`.
    allocs: Cell<u16>,
    recalls: Cell<u8>,
}

impl Metering {
    /// The rate of recalls is checked once in this many recalls of credit.
    const RECALLS: u8 = 8;
    /// One recall costs as much as metering this many values.
    const VALUES_IN_A_RECALL: u16 = 12;
    /// How many allocations metering lasts. The number is large enough that the recalls which start it again cost
    /// little.
    const VALUES: u16 = 4096;

    #[inline(always)]
    pub(super) fn is_on(&self) -> bool {
        self.left.load(Relaxed) > 0
    }

    #[inline(always)]
    pub(super) fn count_alloc(&self) {
        self.left.store(self.left.load(Relaxed) - 1, Relaxed);
    }

    /// Counts a recall of all credit that was needed although the peaks had room. If those come too often, metering
    /// starts.
    pub(super) fn count_recall(&self, count_allocs: impl FnOnce() -> u16) {
        self.recalls.set((self.recalls.get() + 1) % Self::RECALLS);
        if self.recalls.get() == 0 {
            let allocs = count_allocs();
            let since = allocs.wrapping_sub(self.allocs.replace(allocs));
            if since < u16::from(Self::RECALLS) * Self::VALUES_IN_A_RECALL {
                self.left.store(Self::VALUES, Relaxed);
                self.allocs.set(allocs.wrapping_add(Self::VALUES));
            }
        }
    }
}

/// Counts the changes of phase, and so is odd while the pool is rising.
#[derive(Default)]
pub(super) struct Rising(Counter);

impl Rising {
    #[inline]
    pub(super) fn get(&self) -> bool {
        self.0.low() % 2 == 1
    }

    #[inline]
    pub(super) fn set(&self, is_rising: bool) {
        if self.get() != is_rising {
            self.0.increment();
        }
    }
}
