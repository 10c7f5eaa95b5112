//! Gives each budget its line, and brings the lines what the budgets and the tracked heap have done.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::lines::{Lines, ROOT};
use crate::budget::watches::{self, News};
use crate::budget::{BUILT_IN_OWNER, Budget, Node, NodeRef, TreeLock, visit_budgets};
use crate::report::Overrun;
use crate::stats::Activity;
use crate::sys::prefetch_value;
use crate::tracked::{owners, slots};

/// In a label: the budget is too deep for a line of its own, and has that of one above it.
const IS_FOLDED: u32 = 1 << 31;

/// What is known of one owner of the tracked heap.
#[derive(Clone, Copy, Default)]
struct HeapOwner {
    seen: Activity,
    /// `ROOT` until it has been looked up.
    line: u32,
}

pub(super) struct Collector {
    pub(super) lines: Lines,
    /// It has room for a number for each budget.
    heap_owners: Vec<HeapOwner>,
    budget_count: usize,
    /// For each line, the highest of its budgets that went over their limit and then ended.
    pub(super) ended_overruns: BTreeMap<u32, Overrun>,
}

/// Every budget, parents first. `list` keeps them, so that none ends here.
pub(crate) fn list_budgets(list: &mut Vec<NodeRef>) -> impl Iterator<Item = &NodeRef> {
    // Nothing may allocate during a visit, so one that runs out of room is repeated with more.
    loop {
        let (first, mut count) = (list.len(), 0);
        visit_budgets(None, |node, lock| {
            count += 1;
            if list.len() < list.capacity() {
                list.extend(node.upgrade(lock));
            }
        });
        if list.len() < list.capacity() {
            return list[first..].iter();
        }
        list.reserve(count + count / 8 + 8);
    }
}

impl Collector {
    pub(super) fn new() -> Self {
        let (heap_owners, ended_overruns) = Default::default();
        Self { lines: Lines::new(), heap_owners, budget_count: 0, ended_overruns }
    }

    /// Its parent has been added. A second call does nothing.
    pub(super) fn add_budget(&mut self, budget: &Node) {
        let lock = TreeLock::hold();
        let parent = budget.parent().map_or(Some(ROOT), |parent| parent.label(&lock));
        let Some(parent) = parent.filter(|_| budget.label(&lock).is_none()) else { return };
        drop(lock);
        let label = match parent & IS_FOLDED == 0 && self.lines.may_have_children(parent) {
            true => self.lines.child(parent, budget.name()),
            false => parent | IS_FOLDED,
        };
        self.lines.add_budget(label & !IS_FOLDED, budget.owner.get() != Some(BUILT_IN_OWNER));
        self.budget_count += 1;
        self.heap_owners.reserve((self.budget_count + 1).saturating_sub(self.heap_owners.len()));
        if !budget.watch(label, &TreeLock::hold()) {
            return self.lines.remove_budget(label & !IS_FOLDED);
        }
        let slot = budget.owner.get().and_then(slots::get);
        let heap_bytes = slot.map_or(0, |slot| slot.inherited_heap_bytes.get());
        self.lines.add(label & !IS_FOLDED, Activity { heap_bytes, ..Activity::default() });
    }

    pub(super) fn remove_budget(&mut self, budget: &Node) {
        let Some(news) = budget.unwatch(&TreeLock::hold()) else { return };
        let line = news.label & !IS_FOLDED;
        add_news(&mut self.lines, news);
        if let Some((owner, slot)) = budget.owner.get().and_then(|at| Some((at, slots::get(at)?))) {
            let known = self.heap_owners.get_mut(owner as usize).map(core::mem::take);
            self.lines.add(line, slot.activity() - known.unwrap_or_default().seen);
        }
        if budget.hear_alarm() {
            let overrun = self.overrun(budget, line, None);
            let kept = self.ended_overruns.entry(line).or_insert_with(|| overrun.clone());
            if overrun.peak_bytes > kept.peak_bytes {
                *kept = overrun;
            }
        }
        self.lines.remove_budget(line);
        self.budget_count -= 1;
    }

    fn overrun(&self, node: &Node, line: u32, budget: Option<Budget>) -> Overrun {
        let path = self.lines.path(line).clone();
        Overrun {
            path,
            budget,
            limit: node.alarm_limit(),
            peak_bytes: node.peak_bytes(),
            user_data: node.user_data(),
        }
    }

    /// The caller has a reference of its own, so none is dropped here for the last time.
    pub(super) fn overrun_of(&self, budget: &NodeRef) -> Option<Overrun> {
        let line = budget.label(&TreeLock::hold())? & !IS_FOLDED;
        budget.hear_alarm().then(|| self.overrun(budget, line, Some(Budget::of(budget.clone()))))
    }

    /// Threads have published their counts.
    pub(super) fn collect(&mut self) {
        let lines = &mut self.lines;
        watches::read(|news| {
            news.iter().for_each(|news| lines.prefetch(news.label & !IS_FOLDED));
            news.iter().for_each(|&news| add_news(lines, news));
        });
        slots::CHANGED.take_in_batches(|owners| {
            let known = || owners.iter().filter_map(|&owner| self.heap_owners.get(owner as usize));
            known().for_each(|known| prefetch_value(known));
            known().for_each(|known| self.lines.prefetch(known.line));
            owners.iter().for_each(|&owner| _ = self.collect_heap(owner));
        });
    }

    #[inline(always)]
    fn collect_heap(&mut self, owner: u32) -> Option<()> {
        if self.heap_owners.get(owner as usize).is_none_or(|known| known.line == ROOT) {
            self.look_up(owner)?;
        }
        let (known, now) = (&mut self.heap_owners[owner as usize], slots::get(owner)?.activity());
        self.lines.add(known.line, now - core::mem::replace(&mut known.seen, now));
        Some(())
    }

    /// `None` if it is nobody, or is ending. `remove_budget` then takes all that is left.
    #[cold]
    fn look_up(&mut self, owner: u32) -> Option<()> {
        let lock = TreeLock::hold();
        let label = owners::with_budget(owner, |budget| budget.label(&lock))??;
        drop(lock);
        let len = self.heap_owners.len().max(owner as usize + 1);
        self.heap_owners.resize(len, HeapOwner::default());
        self.heap_owners[owner as usize].line = label & !IS_FOLDED;
        Some(())
    }
}

#[inline(always)]
fn add_news(lines: &mut Lines, News { label, own, borrowed, pools_label }: News) {
    lines.add(label & !IS_FOLDED, own);
    match pools_label {
        Some(end) => lines.add_below(end & !IS_FOLDED, label & !IS_FOLDED, borrowed),
        None if label & IS_FOLDED == 0 => lines.add_here_alone(label, borrowed),
        None => {}
    }
}
