//! Locks a budget together with those above it, so that a charge is one step for all of them.
//!
//! Each budget has its own latch, so charges in different trees never wait for each other. Latches
//! are taken from the bottom up. Nothing allocates, frees or panics under one.

use core::ptr;

use super::node::{Node, NodeRef};
use crate::sys::sync::Held;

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
        self.first.ancestry().take_while(move |&node| Some(node) != self.end)
    }

    /// The first budget is latched even if the span is empty.
    #[inline(always)]
    pub(super) fn latch(self) -> Chain<'a> {
        self.first.latch.lock();
        self.nodes().skip(1).for_each(|node| node.latch.lock());
        Chain(self)
    }
}

/// The span is latched while this lives.
pub(super) struct Chain<'a>(Span<'a>);

impl Drop for Chain<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.nodes().skip(1).for_each(|node| node.latch.unlock());
        self.0.first.latch.unlock();
    }
}

/// The same for a fast path, from `first` up to but without `end`, which is at or above it.
///
/// If no latch is busy and each budget `admits`, it calls `act`. If that gives a value, it calls
/// `charge` for each budget. The first latch is left for the caller to release.
#[inline(always)]
pub(super) fn try_with<'a, R>(
    first: &'a Node,
    end: &'a Node,
    admits: impl Fn(&Node) -> bool,
    act: impl FnOnce() -> Option<R>,
    charge: impl Fn(&Node),
) -> Option<(R, Held<'a>)> {
    let held = first.latch.try_hold()?;
    if ptr::eq(first, end) {
        return Some((act()?, held));
    }
    admits(first).then_some(())?;
    let second = first.parent_or(end);
    let mut unlatched = second;
    while !ptr::eq(unlatched, end) && unlatched.latch.try_lock_if(|| admits(unlatched)) {
        unlatched = unlatched.parent_or(end);
    }
    let value = ptr::eq(unlatched, end).then(act).flatten();
    let mut node = second;
    while !ptr::eq(node, unlatched) {
        value.is_some().then(|| charge(node));
        node.latch.unlock();
        node = node.parent_or(end);
    }
    value.inspect(|_| charge(first)).map(|value| (value, held))
}
