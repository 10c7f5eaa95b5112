//! Locks a budget together with those above it, so that a charge is one step for all of them.
//!
//! Each budget has its own lock, so charges in different trees never wait for each other. They are
//! taken from the bottom up. Nothing allocates, frees or panics under one.

use core::ptr;

use super::node::Node;

/// A budget and those above it, up to but without `end`. The caller keeps them alive.
#[derive(Clone, Copy)]
pub(super) struct Chain {
    pub(super) first: &'static Node,
    pub(super) end: Option<&'static Node>,
}

impl Chain {
    pub(super) fn to_top(first: &'static Node) -> Self {
        Self { first, end: None }
    }

    #[inline(always)]
    pub(super) fn nodes(self) -> impl Iterator<Item = &'static Node> {
        // `take_while` is avoided, since it would put a function call in each loop over the chain.
        let (mut ancestry, end) = (self.first.ancestry(), self.end.map(ptr::from_ref));
        core::iter::from_fn(move || {
            ancestry.next().filter(|&node| Some(ptr::from_ref(node)) != end)
        })
    }

    /// Locks every budget in the chain. The first budget is locked even if the chain is empty.
    #[inline(always)]
    pub(super) fn lock(self) -> LockedChain {
        let end = self
            .end
            .and_then(|end| if ptr::eq(end, self.first) { end.parent() } else { Some(end) });
        let chain = Self { end, ..self };
        for node in chain.nodes() {
            node.lock.lock();
        }
        LockedChain(chain)
    }
}

pub(super) struct LockedChain(Chain);

impl Drop for LockedChain {
    #[inline(always)]
    fn drop(&mut self) {
        for node in self.0.nodes() {
            node.lock.unlock();
        }
    }
}
