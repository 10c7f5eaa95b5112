//! Numbers the sites and the lines that samples come from.
//!
//! A site is a whole stack with an owner. A line is all the sites whose stacks end alike, so one that is
//! reached in a thousand ways is still seen as one.

use std::collections::HashMap;

use super::CallTree;
use super::call_tree::ModuleName;
use crate::profile::{Inside, Kind, Origin};

/// Past this, a new stack counts as the first of its line.
const MAX_SITES: usize = 400_000;

type Map<K> = HashMap<K, u32, foldhash::fast::RandomState>;

pub(crate) struct SampledSite {
    /// Its node is one of the `CallTree`.
    pub(crate) origin: Origin,
    pub(crate) line: u32,
    pub(crate) inside: Inside,
}

pub(crate) struct SampledSites {
    pub(crate) tree: CallTree,
    pub(crate) all: Vec<SampledSite>,
    /// The calls and the source of each.
    pub(crate) lines: Vec<(Vec<u32>, Kind)>,
    by_origin: Map<(Origin, Inside)>,
    by_calls: Map<(Vec<u32>, Kind)>,
    /// The first node of each line.
    examples: Vec<u32>,
}

impl SampledSites {
    pub(crate) fn new(tree: CallTree) -> Self {
        let (all, lines, by_origin, by_calls, examples) = Default::default();
        Self { tree, all, lines, by_origin, by_calls, examples }
    }

    /// That of its call, or of the caller if the call is a wrapper, such as `SDL_malloc`.
    pub(crate) fn module_of(&self, line: u32) -> &ModuleName {
        let calls = &self.lines[line as usize].0;
        self.tree.module_of(*calls.get(1).unwrap_or(&calls[0]))
    }

    /// `raw` has a node of the profile's own tree.
    pub(crate) fn number_of(&mut self, raw: Origin) -> u32 {
        let (node, inside) = self.tree.of_raw(raw.node);
        if let Some(&site) = self.by_origin.get(&(Origin { node, ..raw }, inside)) {
            return site;
        }
        let line =
            *self.by_calls.entry((self.tree.line(node), raw.source)).or_insert_with_key(|key| {
                self.lines.push(key.clone());
                self.examples.push(node);
                self.lines.len() as u32 - 1
            });
        let node = if self.all.len() < MAX_SITES { node } else { self.examples[line as usize] };
        let origin = Origin { node, ..raw };
        *self.by_origin.entry((origin, inside)).or_insert_with(|| {
            self.all.push(SampledSite { origin, line, inside });
            self.all.len() as u32 - 1
        })
    }
}
