//! What has changed since a checkpoint, or in a frame.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use super::{Report, ReportEntry, read};
use crate::budget::{Budget, TrackerHook};
use crate::stats::OwnerKind;
use crate::sys::Hooks;

/// The budgets at one moment, to compare with later.
///
/// ```
/// let level = spawnpool::Budget::new("level");
/// let before = level.checkpoint();
/// let texture = level.child("textures").charge(4096);
/// assert_eq!(before.changes().grown().last().unwrap().path, "level/textures");
///
/// drop(texture);
/// before.assert_no_growth();
/// ```
#[derive(Clone, Debug)]
pub struct Checkpoint {
    top: Option<Budget>,
    report: Report,
}

/// A checkpoint of every budget. In a test, where other threads allocate too, use [`Budget::checkpoint`].
pub fn checkpoint() -> Checkpoint {
    Checkpoint { top: None, report: read(None) }
}

impl Budget {
    /// A checkpoint of this budget and all below it.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { top: Some(self.clone()), report: read(Some(self)) }
    }
}

impl Checkpoint {
    /// What has happened since.
    pub fn changes(&self) -> Changes {
        Changes::between(&self.report, &read(self.top.as_ref()))
    }

    /// Panics, naming them, if any budget holds more live bytes than it did.
    #[track_caller]
    pub fn assert_no_growth(&self) {
        let changes = self.changes();
        assert!(changes.grown().next().is_none(), "memory grew since the checkpoint:\n{changes}");
    }
}

/// What each budget did between two moments. Printing it lists those that did anything.
///
/// Siblings of one name count as one. What a budget did before it ended shows in its parent alone,
/// so keep those at the top alive.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    entries: Vec<Change>,
}

/// What one budget, with all below it, did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Its name, after those above it, joined by `/`. A `/` within a name is not escaped.
    pub path: String,
    /// Values allocated, in pools, arenas and the tracked heap.
    pub allocs: u64,
    /// Values freed.
    pub frees: u64,
    /// Bytes allocated on the tracked heap, whether or not they were freed again. On a 32-bit
    /// target, a budget's count wraps at 4 GiB.
    pub heap_bytes: u64,
    /// How far its live bytes rose or fell.
    pub live_bytes: isize,
}

impl Report {
    /// Each entry with the names that lead to it.
    pub(crate) fn with_paths(&self) -> impl Iterator<Item = (Vec<&str>, &ReportEntry)> {
        /// Deeper owners show only in the sums above them, which keeps this linear.
        const MAX_DEPTH: usize = 64;
        let mut path = Vec::new();
        self.entries.iter().filter(|entry| entry.depth < MAX_DEPTH).map(move |entry| {
            path.truncate(entry.depth);
            path.push(entry.name.as_str());
            (path.clone(), entry)
        })
    }
}

impl Changes {
    pub(crate) fn between(before: &Report, after: &Report) -> Self {
        let is_budget = |(_, entry): &(_, &ReportEntry)| entry.kind == OwnerKind::Budget;
        Hooks::uncharged(|| {
            let earlier: BTreeMap<_, _> = before.with_paths().filter(is_budget).collect();
            let members = before.entries.iter().flat_map(|entry| &entry.members);
            let members: BTreeMap<_, _> = members.map(|member| (member.serial, *member)).collect();
            let change = |(path, now): (Vec<&str>, &ReportEntry)| {
                let was_live = earlier.get(&path).map_or(0, |entry| entry.stats.live_bytes);
                let live_bytes = now.stats.live_bytes.wrapping_sub(was_live).cast_signed();
                let mut change =
                    Change { path: path.join("/"), allocs: 0, frees: 0, heap_bytes: 0, live_bytes };
                for now in &now.members {
                    let then = members.get(&now.serial).copied().unwrap_or_default();
                    change.allocs += now.allocs.saturating_sub(then.allocs);
                    change.frees += now.frees.saturating_sub(then.frees);
                    let turnover = now.turnover.wrapping_sub(then.turnover) as u64;
                    change.heap_bytes = change.heap_bytes.saturating_add(turnover);
                }
                change
            };
            Self { entries: after.with_paths().filter(is_budget).map(change).collect() }
        })
    }

    /// Every budget, parents before their children.
    pub fn entries(&self) -> &[Change] {
        &self.entries
    }

    /// The budgets that hold more live bytes than before.
    pub fn grown(&self) -> impl Iterator<Item = &Change> {
        self.entries.iter().filter(|change| change.live_bytes > 0)
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_LINES: usize = 40;
        let mut active: Vec<_> = self
            .entries
            .iter()
            .filter(|change| change.allocs + change.frees > 0 || change.live_bytes != 0)
            .collect();
        active.sort_by_key(|change| core::cmp::Reverse(change.live_bytes));
        for Change { path, allocs, frees, live_bytes, .. } in active.iter().take(MAX_LINES) {
            writeln!(f, "{path:?}: {live_bytes:+} B, {allocs} allocated, {frees} freed")?;
        }
        match active.len().saturating_sub(MAX_LINES) {
            0 => Ok(()),
            more => writeln!(f, "({more} more)"),
        }
    }
}
