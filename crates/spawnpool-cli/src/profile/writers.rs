//! The copies of the library that wrote one process's lines.
//!
//! Under `spawnpool run`, a game that links us has two: the `malloc` replacement, which is the host, and its own, a guest.
//! Each numbers its owners, paths, stacks and threads by itself. They are read into one set.

use std::collections::{BTreeMap, HashMap};

use super::{Kind, Profile};

const MAX_WRITERS: usize = 4096;
/// What the host's one budget and its heap are called beside a guest's.
pub(crate) const HOST_NAME: &str = "malloc";

#[derive(Default)]
pub(super) struct Writer {
    /// When it began, by the host's clock.
    pub(super) start_ms: u64,
    pub(super) writes: u64,
    pub(super) has_ended: bool,
    /// As last written.
    pub(super) ms: u64,
    pub(super) window: u64,
    pub(super) peak_bytes: u64,
    pub(super) lost_events: u64,
    /// The profile's numbers for its own. Owners count from 0, and the others from 1.
    pub(super) owners: Vec<usize>,
    pub(super) paths: Vec<u32>,
    pub(super) nodes: Vec<u32>,
    pub(super) threads: Vec<u32>,
}

impl Writer {
    pub(super) fn path(&self, own: u64) -> Result<usize, String> {
        translate(&self.paths, own, "path").map(|path| path as usize)
    }

    pub(super) fn node(&self, own: u64) -> Result<u32, String> {
        translate(&self.nodes, own, "stack")
    }

    pub(super) fn thread(&self, own: u64) -> Result<u32, String> {
        translate(&self.threads, own, "thread")
    }
}

fn translate(numbers: &[u32], own: u64, what: &str) -> Result<u32, String> {
    let Some(at) = own.checked_sub(1) else { return Ok(0) };
    let number = usize::try_from(at).ok().and_then(|at| numbers.get(at));
    number.copied().ok_or_else(|| format!("{what} {own} has not been introduced"))
}

pub(super) struct Writers {
    /// The host, or the only writer, is the first.
    pub(super) all: Vec<Writer>,
    /// By guest number.
    pub(super) positions: BTreeMap<u64, usize>,
    /// The one whose lines are being read.
    pub(super) current: usize,
    /// Which of them first used each name at the top.
    first_users: HashMap<String, usize>,
}

impl Default for Writers {
    fn default() -> Self {
        let (all, positions) = (vec![Writer::default()], BTreeMap::from([(0, 0)]));
        Self { all, positions, current: 0, first_users: HashMap::new() }
    }
}

impl Writers {
    pub(super) fn current(&mut self) -> &mut Writer {
        &mut self.all[self.current]
    }

    pub(super) fn is_at_host(&self) -> bool {
        self.current == 0
    }

    /// Two guests may both have a budget of one name, and their figures must not mix.
    pub(super) fn name_at_top(&mut self, name: String) -> String {
        match self.current {
            0 if self.all.len() == 1 => name,
            0 => HOST_NAME.into(),
            guest if *self.first_users.entry(name.clone()).or_insert(guest) == guest => name,
            guest => format!("{name} #{guest}"),
        }
    }
}

impl Profile {
    /// For each `process` line. The host's guest number is 0.
    pub(super) fn begin_write(&mut self, guest: u64, start_ms: u64) -> Result<(), String> {
        let next = self.writers.all.len();
        self.writers.current = *self.writers.positions.entry(guest).or_insert(next);
        if self.writers.current == MAX_WRITERS {
            return Err(format!("a process has over {MAX_WRITERS} copies of the library"));
        } else if self.writers.current == next {
            if next == 1 {
                self.rename_the_hosts();
            }
            self.writers.all.push(Writer { start_ms, ..Writer::default() });
        }
        self.writers.current().writes += 1;
        Ok(())
    }

    /// Until a guest came, they had the names that the guest's own will have.
    fn rename_the_hosts(&mut self) {
        self.writers.first_users.insert(HOST_NAME.into(), 0);
        self.owners.iter_mut().for_each(|owner| owner.path[0] = HOST_NAME.into());
        self.paths.rename_tops(HOST_NAME);
        let heap = std::mem::take(&mut self.sizes).into_values();
        self.sizes.extend(heap.map(|sizes| ((Kind::Heap, HOST_NAME.into()), sizes)));
    }

    pub(crate) fn has_windows(&self, writer: usize) -> bool {
        self.writers.all[writer].window > 0
    }

    pub(crate) fn writer_count(&self) -> usize {
        self.writers.all.len()
    }
}
