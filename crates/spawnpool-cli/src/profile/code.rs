//! The game's code as a profile has it: modules, a tree of raw calls, and any names that were stored.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::writers::Writers;

/// Some 4 GiB of a file.
const MAX_NODES: usize = 1 << 28;
const MAX_MODULES: u64 = 1 << 16;

#[derive(Clone, Deserialize, PartialEq, Eq, Hash)]
pub(crate) struct Module {
    pub(crate) path: String,
    pub(crate) build_id: String,
    /// Of its file, in microseconds.
    pub(crate) bytes: u64,
    pub(crate) modified: u64,
}

/// A module's id, and an address in its file that is within the call.
pub(crate) type Call = (u64, u64);

#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub(crate) struct Place {
    pub(crate) function: String,
    /// A file and a line.
    pub(crate) source: Option<(String, u32)>,
}

/// What is at an address.
#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Named {
    /// The game's own, the innermost first. There are several where functions were inlined.
    pub(crate) places: Vec<Place>,
    #[serde(flatten)]
    pub(crate) inside: Inside,
}

/// What the hidden calls within the innermost of the game's were doing.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub(crate) struct Inside {
    /// A standard container moves to larger memory.
    pub(crate) grows_a_list: bool,
    /// We make a record of our own, such as a budget's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_bookkeeping: bool,
}

impl Inside {
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            grows_a_list: self.grows_a_list || other.grows_a_list,
            is_bookkeeping: self.is_bookkeeping || other.is_bookkeeping,
        }
    }
}

#[derive(Default)]
pub(crate) struct Code {
    pub(crate) modules: HashMap<u64, Module>,
    /// Each different one.
    pub(crate) calls: Vec<Call>,
    positions: HashMap<Call, u32>,
    /// From node 1 on: its caller's node, and its position in `calls`.
    pub(crate) nodes: Vec<(u32, u32)>,
    pub(crate) stored_names: HashMap<Call, Named>,
}

impl Code {
    /// Each writer has `MAX_MODULES` ids of its own.
    pub(super) fn add_module(
        &mut self,
        writer: usize,
        id: u64,
        module: Module,
    ) -> Result<(), String> {
        if id >= MAX_MODULES || module.path.len() + module.build_id.len() > 4096 {
            return Err(format!("there may be {MAX_MODULES} modules, with paths of 4096 bytes"));
        }
        self.modules.insert(writer as u64 * MAX_MODULES + id, module);
        Ok(())
    }

    pub(super) fn add_node(
        &mut self,
        writers: &mut Writers,
        [distance, module, offset]: [u64; 3],
    ) -> Result<(), String> {
        let module = module.saturating_add(writers.current as u64 * MAX_MODULES);
        let writer = writers.current();
        let caller = (writer.nodes.len() as u64).checked_sub(distance);
        let caller = writer.node(caller.ok_or("a call comes before its caller")?)?;
        if self.nodes.len() == MAX_NODES {
            return Err(format!("there are over {MAX_NODES} calls in stacks"));
        }
        let position = *self.positions.entry((module, offset)).or_insert_with(|| {
            self.calls.push((module, offset));
            self.calls.len() as u32 - 1
        });
        self.nodes.push((caller, position));
        writer.nodes.push(self.nodes.len() as u32);
        Ok(())
    }
}
