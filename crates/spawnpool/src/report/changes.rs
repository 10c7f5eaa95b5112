//! What has changed since a checkpoint, or in a frame.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

#[cfg(feature = "std")]
use super::frames::SharedFrame;
use super::{MAX_PATH_NAMES, Overrun, Report, ReportEntry, read};
use crate::budget::{Budget, uncharged};
use crate::stats::{Activity, OwnerKind};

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
/// Siblings of one name count as one, and budgets more than 64 levels down show only in the sums above
/// them. Since a checkpoint, what a budget did before it ended shows in its parent alone, so keep those
/// at the top alive. A frame also lists the budgets that ended in it.
#[derive(Clone, Default)]
pub struct Changes {
    /// Those since a checkpoint.
    entries: Vec<Change>,
    #[cfg(feature = "std")]
    frame: Option<SharedFrame>,
}

/// What one budget, with all below it, did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Its name, after those above it, joined by `/`. A `/` within a name is written `%2F`.
    pub path: String,
    /// Values allocated, in pools, arenas and the tracked heap.
    pub allocs: u64,
    /// Values freed.
    pub frees: u64,
    /// Bytes allocated on the tracked heap, whether or not they were freed again.
    pub heap_bytes: u64,
    /// How far its live bytes rose or fell.
    pub live_bytes: isize,
}

impl Change {
    #[inline(always)]
    pub(super) fn new(path: String, activity: Activity) -> Self {
        let Activity { allocs, frees, heap_bytes, live_bytes } = activity;
        Self { path, allocs, frees, heap_bytes, live_bytes }
    }

    #[cfg(feature = "std")]
    pub(super) fn activity(&self) -> Activity {
        let Self { allocs, frees, heap_bytes, live_bytes, .. } = *self;
        Activity { allocs, frees, heap_bytes, live_bytes }
    }
}

impl Report {
    /// Each entry with the names that lead to it.
    pub(crate) fn with_paths(&self) -> impl Iterator<Item = (Vec<&str>, &ReportEntry)> {
        let mut path = Vec::new();
        self.entries.iter().filter(|entry| entry.depth < MAX_PATH_NAMES).map(move |entry| {
            path.truncate(entry.depth);
            path.push(entry.name.as_str());
            (path.clone(), entry)
        })
    }
}

impl Changes {
    #[cfg(feature = "std")]
    pub(super) fn of_frame(frame: SharedFrame) -> Self {
        Self { entries: Vec::new(), frame: Some(frame) }
    }

    fn between(before: &Report, after: &Report) -> Self {
        let is_budget = |(_, entry): &(_, &ReportEntry)| entry.kind == OwnerKind::Budget;
        uncharged(|| {
            let earlier: BTreeMap<_, _> = before.with_paths().filter(is_budget).collect();
            let members = before.entries.iter().flat_map(|entry| &entry.members);
            let members: BTreeMap<_, _> = members.map(|member| (member.serial, *member)).collect();
            let change = |(path, now): (Vec<&str>, &ReportEntry)| {
                let was_live = earlier.get(&path).map_or(0, |entry| entry.stats.live_bytes);
                let live_bytes = now.stats.live_bytes.wrapping_sub(was_live).cast_signed();
                let mut change = Change::new(
                    crate::path::join_names(&path),
                    Activity { live_bytes, ..Activity::default() },
                );
                for now in &now.members {
                    let then = members.get(&now.serial).copied().unwrap_or_default();
                    change.allocs += now.allocs.saturating_sub(then.allocs);
                    change.frees += now.frees.saturating_sub(then.frees);
                    let turnover = now.turnover.saturating_sub(then.turnover);
                    change.heap_bytes = change.heap_bytes.saturating_add(turnover);
                }
                change
            };
            Self {
                entries: after.with_paths().filter(is_budget).map(change).collect(),
                #[cfg(feature = "std")]
                frame: None,
            }
        })
    }

    /// Every budget, parents before their children.
    ///
    /// For a frame, the first call takes time linear in the number of paths. It leaves out an idle budget
    /// that has ended by then.
    pub fn entries(&self) -> &[Change] {
        #[cfg(feature = "std")]
        if let Some(frame) = &self.frame {
            return frame.all();
        }
        &self.entries
    }

    /// The budgets that did anything, parents before their children. The idle ones cost a frame nothing.
    pub fn active(&self) -> impl Iterator<Item = &Change> {
        let changes = &self.entries[..];
        #[cfg(feature = "std")]
        let changes = self.frame.as_ref().map_or(changes, |frame| frame.active());
        changes.iter().filter(|change| change.allocs + change.frees > 0 || change.live_bytes != 0)
    }

    /// The budgets that hold more live bytes than before.
    pub fn grown(&self) -> impl Iterator<Item = &Change> {
        self.in_tree_order(|change| change.live_bytes > 0).into_iter()
    }

    fn in_tree_order(&self, is_wanted: fn(&&Change) -> bool) -> Vec<&Change> {
        let mut changes = uncharged(|| Vec::from_iter(self.active().filter(is_wanted)));
        if self.entries.is_empty() {
            changes.sort_unstable_by(|one, other| one.path.split('/').cmp(other.path.split('/')));
        }
        changes
    }

    /// The budgets that went over their limit in this frame, even if they are back within it. A
    /// checkpoint's changes have none.
    ///
    /// The tracked heap, a charge by hand or a lowered limit can do that. A refusal is no overrun. One
    /// that stays over is listed once, and of the ended budgets of one path, only the highest.
    ///
    /// ```
    /// let textures = spawnpool::Budget::new("textures");
    /// textures.set_limit(Some(1000));
    /// drop(textures.charge(1500));
    ///
    /// let frame = spawnpool::mark_frame();
    /// let overrun = frame.overruns().next().unwrap();
    /// assert_eq!((overrun.budget(), overrun.peak_bytes()), (Some(&textures), 1500));
    /// ```
    pub fn overruns(&self) -> impl Iterator<Item = &Overrun> {
        let overruns: &[Overrun] = &[];
        #[cfg(feature = "std")]
        let overruns = self.frame.as_ref().map_or(overruns, |frame| &frame.overruns);
        overruns.iter()
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").field("entries", &self.entries()).finish_non_exhaustive()
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_LINES: usize = 40;
        let mut active = self.in_tree_order(|_| true);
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
