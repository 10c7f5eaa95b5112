//! A planted fault: searches take their nodes from a pool, and lose some of them.

use spawnpool::{Config, Pool, PoolBox, Result, SizeClasses};

use super::traits::Scratch;
use crate::data::node::{Entry, Node};

const LOST_IN_EACH_SEARCH: usize = 4;

pub(super) fn node_pool(config: Config) -> Result<Pool> {
    let classes = SizeClasses::new(&[size_of::<Node>().next_multiple_of(8)]);
    Pool::new(&classes, config)
}

impl Scratch for &Pool {
    type Node = PoolBox<Node>;
    type List = Vec<Entry<PoolBox<Node>>>;

    fn node(&self, node: Node) -> Option<PoolBox<Node>> {
        self.try_alloc(node).ok()
    }

    fn list(&self) -> Self::List {
        Vec::new()
    }

    fn discard(&self, open: Self::List) {
        open.into_iter().take(LOST_IN_EACH_SEARCH).for_each(|entry| std::mem::forget(entry.node));
    }
}
