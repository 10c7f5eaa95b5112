//! Locks a budget together with those above it, so that a charge is one step for all of them.
//!
//! Each budget has its own latch, so charges in different trees never wait for each other. Latches
//! are taken from the bottom up. Nothing allocates, frees or panics under one.

use super::node::NodeRef;

/// A budget and those above it, up to but without `end`.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub(super) first: &'a NodeRef,
    pub(super) end: Option<&'a NodeRef>,
}

impl<'a> Span<'a> {
    pub(super) fn to_top(first: &'a NodeRef) -> Self {
        Self { first, end: None }
    }

    #[inline(always)]
    pub(super) fn nodes(self) -> impl Iterator<Item = &'a NodeRef> {
        // `take_while` would put a call in each loop over it.
        let mut ancestry = self.first.ancestry();
        core::iter::from_fn(move || ancestry.next().filter(|&node| Some(node) != self.end))
    }

    /// The first budget is latched even if the span is empty.
    #[inline(always)]
    pub(super) fn latch(self) -> Chain<'a> {
        for node in self.latched() {
            node.latch.lock();
        }
        Chain(self)
    }

    /// Its budgets, or the first alone if the span is empty.
    #[inline(always)]
    fn latched(self) -> impl Iterator<Item = &'a NodeRef> {
        let end = self
            .end
            .and_then(|end| if end == self.first { end.ancestry().nth(1) } else { Some(end) });
        Self { end, ..self }.nodes()
    }
}

/// The span is latched while this lives.
pub(super) struct Chain<'a>(Span<'a>);

impl Drop for Chain<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        for node in self.0.latched() {
            node.latch.unlock();
        }
    }
}
