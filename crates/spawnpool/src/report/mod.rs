//! The budget tree as data.

mod changes;
mod display;
#[cfg(feature = "std")]
pub(crate) mod frames;
mod overrun;

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::hint::black_box;
use core::mem::MaybeUninit;
use core::ops::Range;

use crate::budget::{self, Budget, Finding, OwnerRow, uncharged};
use crate::stats::{OwnerKind, Stats};
pub use changes::{Change, Changes, Checkpoint, checkpoint};
#[cfg(feature = "std")]
pub(crate) use display::bytes as display_bytes;
pub use overrun::Overrun;

/// Deeper owners have no path, and show only in the sums above them. That keeps paths linear.
pub(crate) const MAX_PATH_NAMES: usize = 64;

/// Every budget and named allocator at one moment. Printing it gives a table.
///
/// Siblings of one name and kind are folded into one entry, and so are their children. The table
/// also folds all but the largest of many differently named siblings; the entries leave out nothing.
#[derive(Clone, Debug)]
pub struct Report {
    entries: Vec<ReportEntry>,
}

/// One line of a [`Report`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReportEntry {
    /// The name, exactly as given.
    pub name: String,
    /// Whether it is a budget, or which allocator.
    pub kind: OwnerKind,
    /// 0 at the top. The parent is the nearest earlier entry that is one less deep.
    pub depth: usize,
    /// How many owners were folded into it.
    pub count: usize,
    /// The sum of their limits, if each has one.
    pub limit: Option<usize>,
    /// The sum of their stats, each including all below it.
    pub stats: Stats,
    /// The one of them with the highest peak. The mean of their peaks is `stats.peak_bytes / count`.
    pub largest: Sibling,
    /// The one with the highest peak, among the budgets that have passed a limit of their own or have been refused.
    pub at_limit: Option<Sibling>,
    /// How many of them hold more than their limit.
    pub count_over_limit: usize,
    /// Those, and the ones that did.
    pub(crate) count_ever_over: usize,
    /// For a budget, each of those that were folded into it.
    members: Vec<BudgetTotals>,
    /// The highest of any one of them.
    pub(crate) demand: Option<((usize, usize), usize)>,
}

/// One of the owners that were folded into a [`ReportEntry`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sibling {
    /// How many of the others come before it. Among those of one parent, that is how many are older.
    pub index: usize,
    /// A budget's [`user_data`](Budget::user_data), and otherwise 0.
    pub user_data: usize,
    /// Its own peak.
    pub peak_bytes: usize,
}

/// What one budget and all below it have done so far.
#[derive(Clone, Copy, Debug, Default)]
struct BudgetTotals {
    serial: u32,
    allocs: u64,
    frees: u64,
    turnover: u64,
}

impl ReportEntry {
    fn absorb(&mut self, other: &Self) {
        // The tree is walked from the newest, so `other` comes before those that are here.
        self.largest.index += other.count;
        if other.largest.peak_bytes >= self.largest.peak_bytes {
            self.largest = other.largest;
        }
        let own = self.at_limit.map(|own| Sibling { index: own.index + other.count, ..own });
        self.at_limit = own.into_iter().chain(other.at_limit).max_by_key(|it| it.peak_bytes);
        self.count += other.count;
        self.count_over_limit += other.count_over_limit;
        self.count_ever_over += other.count_ever_over;
        self.limit = self.limit.zip(other.limit).map(|(ours, theirs)| ours.saturating_add(theirs));
        self.stats.add(&other.stats);
        self.demand = self.demand.into_iter().chain(other.demand).max_by_key(|&(_, peak)| peak);
    }
}

impl Report {
    /// The tree, parents before their children, and siblings by name.
    pub fn entries(&self) -> &[ReportEntry] {
        &self.entries
    }
}

/// Reads the whole budget tree, for a HUD or a log.
///
/// It allocates, and takes time linear in the number of budgets and pools. Other threads go on
/// meanwhile, so each budget is read at its own moment. The built-in budget, `default`, is listed
/// once something has used it.
///
/// ```
/// use spawnpool::Budget;
///
/// let ai = Budget::new("ai");
/// let actors: Vec<_> = (0..1000).map(|_| ai.child("actor")).collect();
/// let report = spawnpool::report();
/// let line = report.entries().iter().find(|entry| entry.name == "actor").unwrap();
/// assert_eq!((line.depth, line.count), (1, actors.len()));
/// println!("{report}");
/// ```
pub fn report() -> Report {
    read(None)
}

pub(crate) fn read(top: Option<&Budget>) -> Report {
    budget::end_unused();
    uncharged(|| {
        let mut snapshot = Snapshot::take(top);
        snapshot.sum_upwards();
        Report { entries: snapshot.fold() }
    })
}

/// A copy of the tree, parents first.
struct Snapshot {
    /// Each with the place of its name.
    rows: Vec<(Range<usize>, OwnerRow)>,
    names: String,
}

impl Snapshot {
    /// Nothing may allocate during a walk, so one that runs out of space is repeated with more.
    fn take(top: Option<&Budget>) -> Self {
        let (mut row_count, mut name_bytes, mut depths) = (32, 512, 8);
        loop {
            let mut rows: Vec<(_, OwnerRow)> = Vec::with_capacity(row_count + row_count / 8);
            let mut names = String::with_capacity(name_bytes + name_bytes / 8);
            // A page fault under the tree's lock would hold up other threads, most of all a huge page's.
            black_box(rows.spare_capacity_mut()).fill_with(MaybeUninit::zeroed);
            names.extend(core::iter::repeat_n(' ', names.capacity()));
            black_box(&mut names).clear();
            // The row of the last budget at each depth.
            let mut path = alloc::vec![0; depths + depths / 8];
            (row_count, name_bytes, depths) = (0, 0, 0);
            budget::for_each_owner(top.map(Budget::node), |finding| match finding {
                Finding::Owner(name, owner) => {
                    (row_count, name_bytes) = (row_count + 1, name_bytes + name.len());
                    depths = depths.max(owner.depth + 1);
                    let has_space = row_count <= rows.capacity() && name_bytes <= names.capacity();
                    if has_space && depths <= path.len() {
                        path[owner.depth] = rows.len();
                        rows.push((names.len()..name_bytes, owner));
                        names.push_str(name);
                    }
                }
                Finding::Share(depths, share) => {
                    for &at in path.get(depths).unwrap_or_default() {
                        if let Some((_, row)) = rows.get_mut(at) {
                            row.shares.add(share);
                        }
                    }
                }
                Finding::More(depth, stats, turnover) => {
                    if let Some((_, row)) = path.get(depth).and_then(|&at| rows.get_mut(at)) {
                        row.stats.add_activity(&stats);
                        row.turnover = row.turnover.wrapping_add(turnover);
                    }
                }
            });
            if rows.len() == row_count {
                // The built-in budget comes last, and is a row alone unless a named pool uses it.
                rows.pop_if(|(_, last)| {
                    top.is_none() && last.depth == 0 && last.stats == Stats::default()
                });
                return Self { rows, names };
            }
        }
    }

    /// Makes each budget include the budgets below it.
    fn sum_upwards(&mut self) {
        let deepest = self.rows.iter().map(|(_, row)| row.depth).max().unwrap_or(0);
        let mut sums = alloc::vec![(Stats::default(), 0u64); deepest + 2];
        for (_, row) in self.rows.iter_mut().rev().filter(|(_, row)| row.kind == OwnerKind::Budget)
        {
            let (activity, turnover) = core::mem::take(&mut sums[row.depth + 1]);
            row.stats.add_activity(&activity);
            row.turnover = row.turnover.wrapping_add(turnover);
            let sum = &mut sums[row.depth];
            sum.0.add_activity(&row.stats);
            sum.1 = sum.1.wrapping_add(row.turnover);
            row.shares.complete(&mut row.stats);
        }
    }

    fn fold(&self) -> Vec<ReportEntry> {
        type Children<'a> = BTreeMap<(&'a str, OwnerKind), usize>;
        // Index 0 stands above the top of the tree.
        let mut folded: Vec<(Option<ReportEntry>, Children<'_>)> =
            alloc::vec![(None, Children::new())];
        let mut path = alloc::vec![0];
        for (name, owner) in &self.rows {
            let OwnerRow { kind, serial, depth, limit, stats, turnover, demand, .. } = *owner;
            let (name, fresh) = (&self.names[name.clone()], folded.len());
            path.truncate(depth + 1);
            let index = *folded[path[depth]].1.entry((name, kind)).or_insert(fresh);
            path.push(index);
            let is_over = limit.is_some_and(|limit| stats.reserved_bytes > limit);
            let largest =
                Sibling { index: 0, user_data: owner.user_data, peak_bytes: stats.peak_bytes };
            let is_at_limit = is_over || owner.has_passed_limit || stats.refused > 0;
            let entry = ReportEntry {
                name: String::new(),
                kind,
                depth,
                count: 1,
                largest,
                at_limit: (is_at_limit && kind == OwnerKind::Budget).then_some(largest),
                count_over_limit: is_over.into(),
                count_ever_over: (is_over || owner.has_passed_limit).into(),
                limit,
                stats,
                members: Vec::new(),
                demand,
            };
            match folded.get_mut(index) {
                Some((Some(sum), _)) => sum.absorb(&entry),
                _ => {
                    folded.push((Some(ReportEntry { name: name.into(), ..entry }), Children::new()))
                }
            }
            if let (OwnerKind::Budget, Some(entry)) = (kind, &mut folded[index].0) {
                entry.members.push(BudgetTotals {
                    serial,
                    allocs: stats.allocs,
                    frees: stats.frees,
                    turnover,
                });
            }
        }
        let (mut entries, mut pending) = (Vec::with_capacity(folded.len()), alloc::vec![0]);
        while let Some(index) = pending.pop() {
            let (entry, children) = &mut folded[index];
            entries.extend(entry.take());
            pending.extend(children.values().rev());
        }
        entries
    }
}
