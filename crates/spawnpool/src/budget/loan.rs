//! Charges a budget for values that are in the blocks of a pool further up.
//!
//! The pool's budget, the lender, has paid for the blocks. So each value is charged only to the
//! budgets below the lender, and those from the lender up count each byte once.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::balance::Borrowed;
use super::chain::{self, Span};
use super::handle::Budget;
use super::limits;
use super::node::Node;
use crate::error::{Error, Result};
use crate::stats::Stats;
use crate::sys::sync::{Gauge, Held};

/// Every call names the same lender: its budget, or one above. The latch of its budget guards it.
///
/// There may be one for each of 100,000 actors, so it is small, and is not listed in its budget.
pub(crate) struct Loan {
    budget: Budget,
    values: Borrowed,
    peak: Gauge,
    refused: AtomicU32,
    handles: AtomicU32,
}

impl Loan {
    /// It has one handle.
    pub(crate) fn new(budget: &Budget) -> Self {
        Self {
            budget: budget.clone(),
            values: Borrowed::new(),
            peak: Gauge::new(0),
            refused: AtomicU32::new(0),
            handles: AtomicU32::new(1),
        }
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }

    #[inline(always)]
    fn span<'a>(&'a self, lender: &'a Budget) -> Span<'a> {
        Span { first: self.budget.node(), end: Some(lender.node()) }
    }

    /// Whether the limits below the lender would admit `bytes` more now.
    pub(crate) fn check(&self, lender: &Budget, bytes: usize) -> Result<()> {
        limits::check_span(self.span(lender), bytes)
    }

    /// Charges one value, if that needs no waiting and no call, the limits admit it, and `alloc`
    /// then gives it. `alloc` runs under the latches, and so must not wait either.
    #[inline(always)]
    pub(crate) fn borrow_at_once<R>(
        &self,
        lender: &Budget,
        bytes: usize,
        alloc: impl FnOnce() -> Option<R>,
    ) -> Option<R> {
        let (first, lender): (&Node, &Node) = (self.budget.node(), lender.node());
        let value = chain::try_with(
            first,
            lender,
            |node| node.plainly_admits(bytes),
            alloc,
            |node| {
                node.set_plain_bytes(node.block_bytes() + bytes);
                node.balance.borrowed.add(bytes);
            },
        );
        value.map(|(value, _held)| {
            self.count(bytes);
            value
        })
    }

    /// Charges one value in any case. `alloc` runs under no latch.
    pub(crate) fn borrow<R>(
        &self,
        lender: &Budget,
        bytes: usize,
        alloc: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let span = self.span(lender);
        limits::count_down(span.first)?;
        limits::admit_span(span, bytes, true)?;
        let outcome = alloc();
        let _chain = span.latch();
        span.nodes().for_each(|node| node.balance.pending.sub(bytes));
        let value = outcome?;
        for node in span.nodes() {
            node.raise_block_bytes(bytes);
            node.balance.borrowed.add(bytes);
            node.watched.note_use();
        }
        self.count(bytes);
        Ok(value)
    }

    #[inline(always)]
    fn count(&self, bytes: usize) {
        self.peak.raise_to(self.values.bytes() + bytes);
        self.values.add(bytes);
    }

    /// Also says whether no handle and no value is left. Another thread may end the loan as soon as
    /// the guard is dropped.
    #[inline(always)]
    pub(crate) fn repay<'a>(&'a self, lender: &'a Budget, bytes: usize) -> (Held<'a>, bool) {
        let (first, lender): (&Node, &Node) = (self.budget.node(), lender.node());
        let held = first.latch.hold();
        let mut node = first;
        while !core::ptr::eq(node, lender) {
            let _held = (!core::ptr::eq(node, first)).then(|| node.latch.hold());
            node.lower_block_bytes(bytes);
            node.balance.borrowed.remove(bytes);
            node.watched.note_use();
            node = node.parent_or(lender);
        }
        self.values.remove(bytes);
        (held, self.is_over())
    }

    pub(crate) fn add_handle(&self) {
        let _held = self.budget.node().latch.hold();
        // One that has this many is never ended.
        self.handles.store(self.handles.load(Relaxed).saturating_add(1), Relaxed);
    }

    /// Gives what `repay` does.
    pub(crate) fn remove_handle(&self) -> (Held<'_>, bool) {
        let held = self.budget.node().latch.hold();
        let handles = self.handles.load(Relaxed);
        self.handles.store(handles - u32::from(handles < u32::MAX), Relaxed);
        (held, self.is_over())
    }

    #[inline(always)]
    fn is_over(&self) -> bool {
        self.handles.load(Relaxed) == 0 && {
            let Stats { allocs, frees, .. } = self.values.stats();
            allocs == frees
        }
    }

    /// Counts a refusal, and gives it back.
    pub(crate) fn refuse(&self, error: Error) -> Error {
        let node = self.budget.node();
        let _held = node.latch.hold();
        node.balance.refused.increment();
        self.refused.store(self.refused.load(Relaxed).saturating_add(1), Relaxed);
        error
    }

    pub(crate) fn stats(&self) -> Stats {
        let (values, refused) = (self.values.stats(), self.refused.load(Relaxed).into());
        let peak_bytes = self.peak.get().max(values.live_bytes);
        Stats { refused, peak_bytes, reserved_bytes: values.live_bytes, ..values }
    }
}
