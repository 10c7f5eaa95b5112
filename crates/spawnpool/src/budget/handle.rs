//! The public methods of `Budget` for limits and statistics.

use core::fmt;

use super::reference::Budget;
use super::{lifetime, limits, walk};
use crate::stats::Stats;

const NO_RECORD: &str = "there is no memory or number left for another budget";

impl Budget {
    /// A new budget at the top of the tree, with no limit.
    pub fn new(name: &str) -> Self {
        lifetime::begin(name, None).expect(NO_RECORD)
    }

    /// A new budget below this one. Each call makes another, whatever its name.
    pub fn child(&self, name: &str) -> Self {
        lifetime::begin(name, Some(self.clone())).expect(NO_RECORD)
    }

    /// Bounds the `reserved_bytes` of this budget and all below it, or lifts the bound.
    ///
    /// No block is admitted past it, from any thread. Lowering it frees nothing: it only refuses
    /// new blocks. Tracked heap bytes count towards it, exactly.
    pub fn set_limit(&self, limit: Option<usize>) {
        limits::set_limit(self.node(), &self.node().balance.limit, limit);
    }

    /// Sets or lifts a limit that never refuses. [`mark_frame`](crate::mark_frame) reports passing it as an
    /// [overrun](crate::Changes::overruns).
    ///
    /// A soft limit suits code that cannot take a refusal, such as a derived `Clone` or a `Vec::push`. A budget
    /// with both limits is reported when it passes the lower.
    ///
    /// ```
    /// use spawnpool::{Budget, Config, Pool, SizeClasses};
    ///
    /// let ai = Budget::new("ai");
    /// let tasks = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().budget(&ai))?;
    /// let scout = ai.child("scout");
    /// scout.set_soft_limit(Some(100));
    /// scout.set_user_data(7);
    ///
    /// let _plan = tasks.for_budget(&scout)?.alloc([0u8; 200]);
    /// let frame = spawnpool::mark_frame();
    /// assert!(frame.overruns().map(|overrun| overrun.user_data()).eq([7]));
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    pub fn set_soft_limit(&self, limit: Option<usize>) {
        limits::set_limit(self.node(), &self.node().balance.soft_limit, limit);
    }

    /// This budget's own soft limit.
    pub fn soft_limit(&self) -> Option<usize> {
        self.node().soft_limit()
    }

    /// The bytes that still fit under the tightest limit from here up, or `None` if there is none.
    /// Soft limits do not count.
    ///
    /// If a budget with a limit has shares of a pool further up, the call reads each of those shares.
    ///
    /// ```
    /// let ai = spawnpool::Budget::new("ai");
    /// let scout = ai.child("scout");
    /// ai.set_limit(Some(1000));
    /// let _map = ai.charge(400);
    /// assert_eq!(scout.remaining(), Some(600));
    /// ```
    pub fn remaining(&self) -> Option<usize> {
        limits::remaining(self.node())
    }

    /// This budget's own limit. One further up may be tighter.
    pub fn limit(&self) -> Option<usize> {
        self.node().limit()
    }

    /// Whether the budget holds more than its hard limit, which [`Tracked`](crate::Tracked), a charge by hand or a lowered
    /// limit can cause. A soft limit does not count. To learn of that without asking each budget, see
    /// [`Changes::overruns`](crate::Changes::overruns).
    pub fn is_over_limit(&self) -> bool {
        limits::is_over_limit(self.node())
    }

    /// Stores a number of the game's with the budget, such as its actor's index or address. That leads from an
    /// [`Overrun`](crate::Overrun) or an [`Error`](crate::Error) to the actor with no search.
    pub fn set_user_data(&self, data: usize) {
        self.node().user_data.set(data);
    }

    /// What `set_user_data` was last given, or 0.
    pub fn user_data(&self) -> usize {
        self.node().user_data.get()
    }

    /// The sum over this budget and all below it, in time linear in their number.
    ///
    /// Where several threads use the budget under [`Tracked`](crate::Tracked), `peak_bytes` can be too high by 24 KiB
    /// for each thread, however many budgets there are. Where several [shares](crate::Pool::for_budget) contribute to
    /// the peak, it can be as high as if their peaks had come at once. All else is exact.
    pub fn stats(&self) -> Stats {
        walk::total(self.node())
    }

    /// Starts the peak again from what it holds now, here and in every budget below.
    ///
    /// Pools and arenas keep their own peaks, and a profile keeps the highest of the run.
    ///
    /// ```
    /// let world = spawnpool::Budget::new("world");
    /// drop(world.charge(9000)); // The first level.
    /// world.reset_peak();
    /// drop(world.charge(500)); // The second.
    /// assert_eq!(world.stats().peak_bytes, 500);
    /// ```
    pub fn reset_peak(&self) {
        limits::reset_peaks(self);
    }

    /// Makes the `nth` next allocation under this budget fail, once, to test how a game copes.
    /// `None` calls that off. It needs the `checks` feature.
    ///
    /// Pools, object pools, arenas and `try_charge` count, and give
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory). The heap does not, since that would abort.
    ///
    /// ```
    /// use spawnpool::{Budget, Config, Pool};
    ///
    /// let ai = Budget::new("ai");
    /// let tasks = Pool::fixed_with(8, 10, Config::new().budget(&ai.child("actor")))?;
    /// ai.fail_allocation(std::num::NonZeroUsize::new(2));
    /// assert_eq!([1, 2, 3].map(|task| tasks.try_alloc(task).is_ok()), [true, false, true]);
    /// # Ok::<(), spawnpool::Error>(())
    /// ```
    #[cfg(feature = "checks")]
    pub fn fail_allocation(&self, nth: Option<core::num::NonZeroUsize>) {
        self.node().failure.set(nth.map_or(0, usize::from));
    }

    /// Whether it is `other`, or below it.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.node().ancestry().any(|node| core::ptr::eq(node, other.node()))
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget").field("name", &self.name()).field("limit", &self.limit()).finish()
    }
}
