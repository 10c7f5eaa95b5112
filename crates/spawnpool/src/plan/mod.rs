//! Classes and capacities for named pools and arenas.

#[cfg(feature = "plan")]
mod parse;

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;

use crate::stats::OwnerKind;

/// A name as a profile keeps it, and so as a plan from that profile has it.
pub(crate) fn as_recorded(name: &str) -> &str {
    const MAX_CHARS: usize = 400;
    name.char_indices().nth(MAX_CHARS).map_or(name, |(end, _)| &name[..end])
}

/// What a plan says about one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "plan"), expect(dead_code, reason = "only a parsed plan has entries"))]
pub(crate) enum Planned {
    /// Ascending chunk sizes, each with its capacity, and what the pool's shares need.
    Pool(Arc<[(usize, usize)]>, Option<PlannedRuns>),
    Objects(usize),
    Bytes(usize),
}

/// What a plan reserves for the shares of one pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PlannedRuns {
    pub(crate) shares: usize,
    /// The space in each one's first run, which is one of the sizes that there are.
    pub(crate) first_run: usize,
    pub(crate) further_runs: usize,
}

/// Classes and capacities for pools and arenas by name, as `spawnpool tune` writes them.
/// See [`Config::plan`](crate::Config::plan). The default plan is empty, and a clone is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan(Arc<BTreeMap<String, BTreeMap<OwnerKind, Planned>>>);

impl Plan {
    /// Whether it has an entry of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.entries(name).is_some()
    }

    pub(crate) fn get(&self, name: &str, kind: OwnerKind) -> Option<&Planned> {
        self.entries(name)?.get(&kind)
    }

    fn entries(&self, name: &str) -> Option<&BTreeMap<OwnerKind, Planned>> {
        self.0.get(name).or_else(|| self.0.get(as_recorded(name)))
    }
}
