//! The owners that events, windows of frames and the peak refer to.

use std::collections::HashMap;

use spawnpool::__private::join_names;

use super::writers::Writers;
use super::{Kind, MAX_DEPTH, Series};

const MAX_PATHS: usize = 1 << 16;

/// The most of something in one frame.
#[derive(Clone, Copy, Default)]
pub(crate) struct Most {
    pub(crate) amount: u64,
    pub(crate) frame: u64,
}

pub(crate) struct Path {
    pub(crate) parent: usize,
    pub(crate) kind: Kind,
    pub(crate) name: String,
    depth: usize,
    pub(crate) writer: usize,
    /// For a budget, from its windows.
    pub(crate) live_by_frame: Series,
    pub(crate) allocs: u64,
    pub(crate) most_allocs: Most,
    pub(crate) most_heap_bytes: Most,
    pub(crate) start_up_allocs: u64,
}

/// The one at 0 is above all others, and has no name.
pub(crate) struct Paths {
    pub(crate) all: Vec<Path>,
    children: HashMap<(usize, Kind, String), usize>,
    pub(crate) windows: u64,
}

impl Path {
    fn new(parent: usize, kind: Kind, name: String, depth: usize, writer: usize) -> Self {
        let (live_by_frame, allocs, most_allocs, most_heap_bytes, start_up_allocs) =
            Default::default();
        Self {
            parent,
            kind,
            name,
            depth,
            writer,
            live_by_frame,
            allocs,
            most_allocs,
            most_heap_bytes,
            start_up_allocs,
        }
    }
}

impl Default for Paths {
    fn default() -> Self {
        let all = vec![Path::new(0, Kind::Budget, String::new(), 0, 0)];
        Self { all, children: HashMap::new(), windows: 0 }
    }
}

impl Paths {
    pub(super) fn add(
        &mut self,
        writers: &mut Writers,
        (own_id, parent): (usize, u64),
        kind: Kind,
        name: String,
    ) -> Result<(), String> {
        let (id, expected) = (self.all.len(), writers.current().paths.len() + 1);
        let parent = writers.current().path(parent)?;
        let depth = self.all[parent].depth + 1;
        if own_id != expected {
            return Err(format!("expected path {expected}, found {own_id}"));
        } else if id == MAX_PATHS || depth > MAX_DEPTH || name.len() > 1600 {
            return Err(format!(
                "there may be {MAX_PATHS} paths, of {MAX_DEPTH} names of 1600 bytes"
            ));
        }
        let name = if parent == 0 { writers.name_at_top(name) } else { name };
        writers.current().paths.push(id as u32);
        self.children.insert((parent, kind, name.clone()), id);
        self.all.push(Path::new(parent, kind, name, depth, writers.current));
        Ok(())
    }

    pub(super) fn rename_tops(&mut self, name: &str) {
        for (id, top) in self.all.iter_mut().enumerate().filter(|(_, path)| path.depth == 1) {
            self.children.remove(&(0, top.kind, std::mem::replace(&mut top.name, name.into())));
            self.children.insert((0, top.kind, name.into()), id);
        }
    }

    pub(super) fn add_window(
        &mut self,
        writers: &mut Writers,
        row: [u64; 9],
    ) -> Result<(), String> {
        let [
            end,
            path,
            lowest,
            above_lowest,
            allocs,
            most_allocs,
            allocs_age,
            most_bytes,
            bytes_age,
        ] = row;
        let before = std::mem::replace(&mut writers.current().window, end);
        if end < before {
            return Err("this window is earlier than the one before it".into());
        }
        self.windows += u64::from(before != end && writers.is_at_host());
        let path = &mut self.all[writers.current().path(path)?];
        path.live_by_frame.push(end, lowest);
        path.live_by_frame.push(end, lowest.saturating_add(above_lowest));
        path.allocs = path.allocs.saturating_add(allocs);
        for (most, amount, age) in [
            (&mut path.most_allocs, most_allocs, allocs_age),
            (&mut path.most_heap_bytes, most_bytes, bytes_age),
        ] {
            if amount > most.amount {
                *most = Most { amount, frame: end.saturating_sub(age) };
            }
        }
        Ok(())
    }

    pub(crate) fn find(&self, names: &[String], kind: Kind) -> Option<usize> {
        names.iter().enumerate().try_fold(0, |parent, (at, name)| {
            let kind = if at + 1 == names.len() { kind } else { Kind::Budget };
            self.children.get(&(parent, kind, name.clone())).copied()
        })
    }

    /// It and those above it.
    pub(crate) fn ancestry(&self, id: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(id), |&id| Some(self.all[id].parent)).take_while(|&id| id != 0)
    }

    pub(crate) fn is_within(&self, id: usize, top: usize) -> bool {
        self.ancestry(id).any(|above| above == top)
    }

    /// Its names, joined by `/`.
    pub(crate) fn name(&self, id: usize) -> String {
        let mut names = Vec::from_iter(self.ancestry(id).map(|id| &*self.all[id].name));
        names.reverse();
        join_names(names)
    }

    /// That of the budget which it is, or is in.
    pub(crate) fn budget_name(&self, id: usize) -> String {
        self.name(if self.all[id].kind == Kind::Budget { id } else { self.all[id].parent })
    }
}
