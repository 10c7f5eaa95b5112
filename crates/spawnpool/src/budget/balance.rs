//! The numbers that budgets and shares keep.

use core::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use crate::stats::{Activity, Stats};
use crate::sys::sync::{Counter, Gauge, Window};

/// The limit of a budget that has none. No allocation can reach this value, so such a budget needs no flag.
pub(super) const NO_LIMIT: usize = usize::MAX;
/// The cost of a recall of slack, apart from its walk of the tree, measured in slow-path calls. Most of that is the
/// fence on every thread.
pub(super) const FIXED_COST_OF_A_RECALL: usize = 64;

/// The bytes of one budget and all below it, which change under its lock. `booking.rs` explains credit and slack.
pub(super) struct Balance {
    pub(super) limit: Gauge,
    pub(super) soft_limit: Gauge,
    /// Blocks, fallback values and charges.
    pub(super) blocks: Gauge,
    pub(super) share_credit: Gauge,
    pub(super) share_slack: Gauge,
    /// The bytes of the tracked heap, including the credit that threads have not spent.
    pub(super) heap: Gauge,
    pub(super) heap_slack: Gauge,
    /// Bytes that the limits have admitted, but the source has not yet given. They count against the limit, but are
    /// never shown.
    pub(super) pending: Gauge,
    /// The highest sum of blocks, heap and shares' credit before the last change.
    pub(super) peak: Gauge,
    /// The peak of blocks and heap alone, plus the peaks of the shares that have ended. Adding the peaks of the living
    /// shares gives a second bound on the true peak, which unspent credit does not inflate.
    pub(super) settled_peak: Gauge,
    pub(super) contention: Contention,
}

impl Balance {
    pub(super) const fn new() -> Self {
        Self {
            limit: Gauge::new(NO_LIMIT),
            soft_limit: Gauge::new(NO_LIMIT),
            blocks: Gauge::new(0),
            share_credit: Gauge::new(0),
            share_slack: Gauge::new(0),
            heap: Gauge::new(0),
            heap_slack: Gauge::new(0),
            pending: Gauge::new(0),
            peak: Gauge::new(0),
            settled_peak: Gauge::new(0),
            contention: Contention { slow_calls: AtomicU32::new(0), shift: AtomicU8::new(0) },
        }
    }

    /// Resets the balance of a budget that has ended, and so holds nothing.
    pub(super) fn clear(&self) {
        [&self.limit, &self.soft_limit].into_iter().for_each(|limit| limit.set(NO_LIMIT));
        [&self.heap, &self.peak, &self.settled_peak].into_iter().for_each(|bytes| bytes.set(0));
        self.contention.begin(0, 0);
    }

    /// Returns the lower of the hard and the soft limit. Passing that is an overrun.
    #[inline]
    pub(super) fn alarm_limit(&self) -> usize {
        self.limit.get().min(self.soft_limit.get())
    }

    /// Returns an upper bound on the budget's true bytes.
    #[inline]
    pub(super) fn most(&self) -> usize {
        self.blocks.get().wrapping_add(self.share_credit.get()).wrapping_add(self.heap.get())
    }

    /// Returns a lower bound on the budget's true bytes.
    #[inline]
    pub(super) fn least(&self) -> usize {
        self.most().saturating_sub(self.share_slack.get() + self.heap_slack.get())
    }

    /// Returns the bytes that count against the limit.
    #[inline]
    pub(super) fn committed(&self) -> usize {
        self.most().saturating_add(self.pending.get())
    }

    /// Returns how many more bytes surely fit under the limit.
    #[inline]
    pub(super) fn headroom(&self) -> usize {
        match self.limit.get() {
            NO_LIMIT => usize::MAX,
            limit => limit.saturating_sub(self.committed()),
        }
    }
}

/// Keeps shares or threads that compete for the last bytes under a limit from recalling each other's slack in
/// every call.
pub(super) struct Contention {
    /// No slack is given for this many slow calls, which together cost as much as a recall.
    slow_calls: AtomicU32,
    /// Afterwards a share gets only the headroom shifted right by this, so that there is some for every share.
    shift: AtomicU8,
}

impl Contention {
    pub(super) fn begin(&self, slow_calls: usize, shares: usize) {
        self.slow_calls.store(slow_calls.try_into().unwrap_or(u32::MAX), Relaxed);
        self.shift.store(shares.checked_ilog2().map_or(0, |log| log as u8 + 1), Relaxed);
    }

    pub(super) fn begin_among_threads(&self) {
        self.slow_calls.fetch_max(FIXED_COST_OF_A_RECALL as u32, Relaxed);
    }

    /// Counts a slow call, and says whether it may have slack.
    #[inline]
    pub(super) fn allows_slack(&self) -> bool {
        let left = self.slow_calls.load(Relaxed).checked_sub(1);
        left.inspect(|&left| self.slow_calls.store(left, Relaxed)).is_none()
    }

    #[inline]
    pub(super) fn part_for_a_share(&self, headroom: usize) -> usize {
        headroom >> self.shift.load(Relaxed)
    }
}

/// Cumulative counts of values and their bytes. Only one thread at a time writes them.
pub(super) struct Counts {
    allocs: Counter,
    frees: Counter,
    /// This and `freed_bytes` count only the tracked heap.
    allocated_bytes: Counter,
    freed_bytes: Counter,
}

impl Counts {
    pub(super) const fn new() -> Self {
        let [allocs, frees, allocated_bytes, freed_bytes] = [const { Counter::new() }; 4];
        Self { allocs, frees, allocated_bytes, freed_bytes }
    }

    #[inline(always)]
    pub(super) fn add_alloc(&self, bytes: usize) {
        self.allocated_bytes.add(bytes as u64);
        self.allocs.increment();
    }

    #[inline(always)]
    pub(super) fn add_free(&self, bytes: usize) {
        self.freed_bytes.add(bytes as u64);
        self.frees.increment();
    }

    #[inline]
    pub(super) fn add(&self, more: Activity) {
        self.allocated_bytes.add(more.heap_bytes);
        self.allocs.add(more.allocs);
        self.freed_bytes.add(more.heap_bytes.wrapping_sub(more.live_bytes as u64));
        self.frees.add(more.frees);
    }

    /// Sums several sets of counts. The frees are read first, so that each free in the sum has its allocation there
    /// too.
    #[inline]
    pub(super) fn sum<'a>(all: impl Iterator<Item = &'a Self> + Clone) -> Activity {
        let total = |which: fn(&Self) -> &Counter| {
            all.clone().fold(0, |sum: u64, counts| sum.wrapping_add(which(counts).get()))
        };
        let (frees, freed) = (total(|counts| &counts.frees), total(|counts| &counts.freed_bytes));
        let allocs = total(|counts| &counts.allocs);
        let heap_bytes = total(|counts| &counts.allocated_bytes);
        Activity { allocs, frees, heap_bytes, live_bytes: heap_bytes.wrapping_sub(freed) as isize }
    }

    #[inline]
    pub(super) fn take(&self) -> Activity {
        let counted = Self::sum([self].into_iter());
        [&self.allocs, &self.frees, &self.allocated_bytes, &self.freed_bytes]
            .into_iter()
            .for_each(|counter| counter.advance_to(0));
        counted
    }
}

/// What the fast paths of a share or a thread write. `spawnpool/share_paths.h` has this layout.
#[repr(C)]
pub(crate) struct Usage {
    pub(crate) window: Window,
    /// The most that has been live since its budget last looked.
    pub(crate) high: Gauge,
}

impl Usage {
    pub(crate) const fn new() -> Self {
        Self { window: Window::new(), high: Gauge::new(0) }
    }
}

/// A window's bounds as its budgets have booked them, which stay valid while the real window is closed. The bounds
/// change under those budgets' locks.
#[derive(Default)]
pub(super) struct Booked {
    pub(super) floor: Gauge,
    pub(super) ceiling: Gauge,
}

impl Booked {
    #[inline]
    pub(super) fn slack(&self) -> usize {
        self.ceiling.get().saturating_sub(self.floor.get())
    }

    /// Sets new bounds, and returns the changes in credit and in slack. A fall is a wrapped negative number.
    #[inline(always)]
    pub(super) fn replace(&self, floor: usize, ceiling: usize) -> (usize, usize) {
        let credit = ceiling.wrapping_sub(self.ceiling.get());
        let slack = (ceiling - floor).wrapping_sub(self.slack());
        self.floor.set(floor);
        self.ceiling.set(ceiling);
        (credit, slack)
    }
}

/// The numbers of a share that its fast paths do not write.
#[derive(Default)]
pub(crate) struct Books {
    pub(super) booked: Booked,
    /// The highest value that `Usage::high` had before the peak was last reset.
    pub(super) earlier_peak: Gauge,
    pub(crate) borrowed: Borrowed,
}

/// A share's values that are not in its runs, but in the pool's own chunks or its fallback. The pool
/// counts these too, so only the budgets below the pool's take them from the share.
#[derive(Default)]
pub(crate) struct Borrowed {
    allocs: Counter,
    frees: Counter,
    pub(crate) bytes: Gauge,
}

impl Borrowed {
    #[inline]
    pub(crate) fn add(&self, bytes: usize) {
        self.bytes.add(bytes);
        self.allocs.increment();
    }

    #[inline]
    pub(crate) fn remove(&self, bytes: usize) {
        self.bytes.sub(bytes);
        self.frees.increment();
    }

    #[inline]
    pub(crate) fn stats(&self) -> Stats {
        // The frees are read first, so that each free that we see has its allocation counted too.
        let frees = self.frees.get();
        Stats { frees, allocs: self.allocs.get(), live_bytes: self.bytes.get(), ..Stats::default() }
    }
}
