//! Named accounts in a tree, and the limits on them.

mod account;
#[cfg(feature = "std")]
mod books;
mod charge;
#[cfg(feature = "checks")]
mod checked;
#[cfg(feature = "std")]
pub(crate) mod demand;
mod ledger;
mod list;
mod locks;
mod metered;
mod name;
#[cfg_attr(not(feature = "std"), path = "untracked.rs")]
mod owners;
#[cfg(feature = "std")]
mod scope;
#[cfg(feature = "sites")]
pub(crate) mod sites;
mod tree;

use core::fmt;

use crate::stats::Stats;
pub(crate) use account::Account;
pub use charge::Charge;
#[cfg(feature = "checks")]
pub(crate) use checked::{may_fail, tracked_owner};
pub(crate) use metered::{Meter, Metered};
#[cfg(any(feature = "sites", feature = "checks"))]
pub(crate) use owners::owner_path;
pub(crate) use owners::sweep_all;
#[cfg(not(feature = "std"))]
pub(crate) use owners::uncharged;
#[cfg(feature = "std")]
pub use scope::{enter, leave, uncharged};
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub(crate) use tree::BUILT_IN_NAME;
pub(crate) use tree::{Owner, visit_all};
#[cfg(feature = "std")]
pub(crate) use {
    books::{Book, Entry},
    locks::guard_forks,
    owners::{BUILT_IN, NOBODY, publish},
    scope::{count_forbidden, with_current},
    tree::grand_total,
};

/// A named account that pools and arenas charge. Budgets nest: all AI, a squad, an actor.
///
/// A clone is the same budget. It lives while a handle, a child, a pool or a value refers to it;
/// then its counts fold into its parent.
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
#[derive(Clone)]
pub struct Budget(tree::NodeRef);

impl Budget {
    /// A new budget at the top of the tree, with no limit.
    pub fn new(name: &str) -> Self {
        Self(tree::NodeRef::new(name, None))
    }

    /// A new budget below this one. Each call makes another, whatever its name.
    pub fn child(&self, name: &str) -> Self {
        Self(tree::NodeRef::new(name, Some(self.0.clone())))
    }

    /// Bounds the `reserved_bytes` of this budget and all below it, or lifts the bound.
    ///
    /// No block is admitted past it, from any thread. Lowering it frees nothing: it only refuses
    /// new blocks. Tracked heap bytes count towards it; those of a child may be seen up to 16 KiB
    /// late for each thread.
    pub fn set_limit(&self, limit: Option<usize>) {
        ledger::set_limit(&self.0, limit);
    }

    /// This budget's own limit. One further up may be tighter.
    pub fn limit(&self) -> Option<usize> {
        self.0.balance.limit()
    }

    /// Whether it holds more than its limit, as [`Tracked`](crate::Tracked), a charge by hand or a
    /// lowered limit can make it.
    pub fn is_over_limit(&self) -> bool {
        self.limit().is_some_and(|limit| self.stats().reserved_bytes > limit)
    }

    /// The name it was made with.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The sum over this budget and all below it, in time linear in their number.
    ///
    /// Under [`Tracked`](crate::Tracked), `peak_bytes` can miss a brief peak by 16 KiB for each
    /// thread and budget. All else is exact.
    pub fn stats(&self) -> Stats {
        tree::total(&self.0)
    }

    /// For a message, which must not allocate, and must have room left for its numbers: a long path
    /// keeps only its end.
    pub(crate) fn quoted_path(&self) -> impl fmt::Display {
        const MAX_NAMES: usize = 8;
        const MAX_BYTES: usize = 96;
        fmt::from_fn(|f| {
            let names = || self.0.ancestry().map(|node| node.name());
            let mut bytes = 0;
            let fitting = names().take(MAX_NAMES).take_while(|name| {
                bytes += name.len();
                bytes <= MAX_BYTES
            });
            let count = fitting.count().max(1);
            f.write_str(if names().nth(count).is_some() { "\".../" } else { "\"" })?;
            for (above, name) in
                (0..count).rev().filter_map(|above| Some((above, names().nth(above)?)))
            {
                let kept = name.floor_char_boundary(MAX_BYTES);
                for piece in name[..kept].split_inclusive('\'') {
                    let text = piece.trim_end_matches('\'');
                    write!(f, "{}{}", text.escape_debug(), &piece[text.len()..])?;
                }
                f.write_str(if kept < name.len() { "..." } else { "" })?;
                f.write_str(if above > 0 { "/" } else { "\"" })?;
            }
            Ok(())
        })
    }

    fn built_in() -> Self {
        Self(tree::NodeRef::built_in())
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget").field("name", &self.name()).field("limit", &self.limit()).finish()
    }
}

/// Lets the environment start a recording.
#[inline]
pub(crate) fn start_recorder_once() {
    #[cfg(feature = "std")]
    {
        use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
        static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
        if !HAS_LOOKED.load(Relaxed) && !HAS_LOOKED.swap(true, Relaxed) {
            #[cfg(feature = "checks")]
            crate::os::at_exit(checked::list_unfreed);
            crate::START_RECORDER();
        }
    }
}
