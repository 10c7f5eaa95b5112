//! Gives each budget its line, and brings the lines what budgets and allocators have done.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::lines::{Lines, ROOT};
use crate::budget::{Budget, Delta, Node, deltas};
use crate::report::Overrun;
use crate::sys::BUILT_IN;

/// In a budget's line: it is too deep for one of its own, and has that of a budget above it.
const IS_FOLDED: u32 = 1 << 31;

pub(super) struct Collector {
    pub(super) lines: Lines,
    /// The numbers of the budgets whose alarm has rung.
    pub(super) alarmed: BTreeSet<u32>,
    /// For each line, the highest of its budgets that went over their limit and then ended.
    pub(super) ended_overruns: BTreeMap<u32, Overrun>,
}

impl Collector {
    pub(super) fn new() -> Self {
        Self { lines: Lines::new(), alarmed: BTreeSet::new(), ended_overruns: BTreeMap::new() }
    }

    /// Its parent has been added. A second call does nothing.
    pub(super) fn add_budget(&mut self, budget: &Budget) {
        let node = budget.node();
        if node.line() != 0 {
            return;
        }
        let parent = node.parent().map_or(ROOT, Node::line);
        let line = match parent & IS_FOLDED == 0 && self.lines.reserve_child(parent) {
            true => self.lines.child(parent, budget.name()),
            false => parent | IS_FOLDED,
        };
        self.lines.add_budget(line & !IS_FOLDED, node.number() != BUILT_IN);
        let borrowed = node.begin_deltas(line);
        if line & IS_FOLDED == 0 {
            self.lines.add_here_alone(line, borrowed);
        }
    }

    pub(super) fn remove_budget(&mut self, budget: &'static Node) {
        let line = budget.line() & !IS_FOLDED;
        self.add(&budget.end_deltas());
        self.alarmed.remove(&budget.number());
        if budget.alarm.read() {
            let overrun = self.overrun(budget, line, None);
            let kept = self.ended_overruns.entry(line).or_insert_with(|| overrun.clone());
            if overrun.peak_bytes > kept.peak_bytes {
                *kept = overrun;
            }
        }
        self.lines.remove_budget(line);
    }

    fn overrun(&self, node: &'static Node, line: u32, budget: Option<Budget>) -> Overrun {
        let (path, limit) = (self.lines.path(line).clone(), node.alarm_limit());
        Overrun {
            path,
            budget,
            limit,
            peak_bytes: node.peak_bytes(),
            user_data: node.user_data.get(),
        }
    }

    /// It drops no budget. One that is ending is left to `remove_budget`.
    pub(super) fn take_overruns(&mut self, overruns: &mut Vec<Overrun>) {
        for node in core::mem::take(&mut self.alarmed).into_iter().filter_map(Node::with_number) {
            if let budget @ Some(_) = node.upgrade() {
                node.alarm.read();
                overruns.push(self.overrun(node, node.line() & !IS_FOLDED, budget));
            }
        }
        overruns.extend(core::mem::take(&mut self.ended_overruns).into_values());
    }

    /// Gives the budgets that did anything and have no reference, which may be ready to end.
    pub(super) fn collect(&mut self) -> Vec<&'static Node> {
        let mut orphans = Vec::new();
        deltas::read(|deltas| {
            deltas.iter().for_each(|delta| self.lines.prefetch(delta.line & !IS_FOLDED));
            for delta in deltas {
                self.add(delta);
                let Some(node) = delta.notable else { continue };
                self.alarmed.extend(node.alarm.is_unread().then(|| node.number()));
                orphans.extend(node.has_no_reference().then_some(node));
            }
        });
        orphans
    }

    #[inline(always)]
    pub(super) fn add(&mut self, &Delta { line, own, borrowed, pools_line, .. }: &Delta) {
        self.lines.add(line & !IS_FOLDED, own);
        if borrowed != Default::default() {
            self.lines.add_below(pools_line & !IS_FOLDED, line & !IS_FOLDED, borrowed);
        }
    }
}
