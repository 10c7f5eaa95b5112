//! `Budget`, the public handle to a node of the tree.

use core::fmt;

use super::node::NodeRef;
use super::{limits, walk};
use crate::stats::Stats;

/// A named account that pools and arenas charge. Budgets nest: all AI, a squad, an actor.
///
/// A clone is the same budget, and only a clone is equal to it. It lives while a handle, a child, a
/// pool or a value refers to it; then its counts fold into its parent.
///
/// ```
/// use spawnpool::{Arena, Budget, Config, ErrorKind};
///
/// let ai = Budget::new("ai");
/// let scout = ai.child("scout");
/// ai.set_limit(Some(4096));
///
/// let arena = Arena::new(Config::new().budget(&scout))?;
/// let refusal = arena.try_alloc([0u8; 5000]).unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::OverBudget);
/// assert_eq!(ai.stats().refused, 1);
/// # Ok::<(), spawnpool::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Budget(NodeRef);

impl Budget {
    /// A new budget at the top of the tree, with no limit.
    pub fn new(name: &str) -> Self {
        Self(NodeRef::new(name, None))
    }

    /// A new budget below this one. Each call makes another, whatever its name.
    pub fn child(&self, name: &str) -> Self {
        Self(NodeRef::new(name, Some(self.0.clone())))
    }

    /// Bounds the `reserved_bytes` of this budget and all below it, or lifts the bound.
    ///
    /// No block is admitted past it, from any thread. Lowering it frees nothing: it only refuses
    /// new blocks. Tracked heap bytes count towards it, exactly.
    pub fn set_limit(&self, limit: Option<usize>) {
        limits::set_limit(&self.0, limit);
    }

    /// This budget's own limit. One further up may be tighter.
    pub fn limit(&self) -> Option<usize> {
        self.0.limit()
    }

    /// Whether it holds more than its limit, as [`Tracked`](crate::Tracked), a charge by hand or a
    /// lowered limit can make it. To hear of that without asking each budget, see
    /// [`Changes::overruns`](crate::Changes::overruns).
    pub fn is_over_limit(&self) -> bool {
        self.0.is_over_limit()
    }

    /// The name it was made with.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The sum over this budget and all below it, in time linear in their number.
    ///
    /// Under [`Tracked`](crate::Tracked), `peak_bytes` can be 16 KiB too low or 24 KiB too high for
    /// each thread, however many budgets there are. All else is exact.
    pub fn stats(&self) -> Stats {
        walk::total(&self.0)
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
        limits::reset_peaks(&self.0);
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
        self.0.failure.set(nth.map_or(0, usize::from));
    }

    /// Whether it is `other`, or below it.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        self.0.ancestry().any(|node| *node == other.0)
    }

    #[cfg(feature = "std")]
    pub(crate) fn of(node: NodeRef) -> Self {
        Self(node)
    }

    pub(crate) fn built_in() -> Self {
        Self(NodeRef::built_in())
    }

    #[inline(always)]
    pub(crate) fn node(&self) -> &NodeRef {
        &self.0
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget").field("name", &self.name()).field("limit", &self.limit()).finish()
    }
}
