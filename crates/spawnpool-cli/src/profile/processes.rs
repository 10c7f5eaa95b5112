//! The processes that wrote to one profile, and which of them matters.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::units;

/// Past this many, the lesser half is forgotten.
const MAX_PROCESSES: usize = 20_000;
/// In weighing a process, a call counts as this many bytes of its peak.
const BYTES_FOR_A_CALL: u64 = 64;

/// What can keep a game out of a profile that `run` makes.
pub(crate) const WHY_NOT_RECORDED: &str = "the game is static, 32-bit or setuid, \
    or a launcher out of our reach dropped LD_PRELOAD, so it was not recorded";

/// It starts each write. Only the first of a process has its name.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Process {
    #[serde(skip_serializing)]
    pub(crate) id: u64,
    pub(crate) pid: Option<u64>,
    pub(crate) name: String,
    pub(crate) command: Vec<String>,
    /// `malloc` under `run`, `budgets` for a program that links the library, or `both`.
    pub(crate) part: String,
    pub(crate) peak_bytes: u64,
    pub(crate) allocs: u64,
    pub(crate) frames: u64,
    /// Which copy of the library wrote the line, and when that began.
    #[serde(skip_serializing)]
    pub(super) guest: u64,
    #[serde(skip_serializing)]
    pub(super) guest_ms: u64,
    #[serde(skip)]
    allocs_by_writer: HashMap<u64, u64>,
}

impl Process {
    fn update(&mut self, line: &Self) {
        (self.peak_bytes, self.frames) =
            (self.peak_bytes.max(line.peak_bytes), self.frames.max(line.frames));
        let before = self.allocs_by_writer.entry(line.guest).or_default();
        self.allocs = self.allocs.saturating_add(line.allocs.saturating_sub(*before));
        *before = line.allocs.max(*before);
        if line.guest != 0 {
            self.part = "both".into();
        }
    }

    /// Whether `--process` may call it this.
    fn answers_to(&self, word: &str) -> bool {
        let pid = self.pid.unwrap_or(0).to_string();
        let is_its_part = |part| {
            part == self.part || self.part == "both" && ["malloc", "budgets"].contains(&part)
        };
        word == self.name
            || word == pid
            || word.split_once(':').is_some_and(|(id, part)| id == pid && is_its_part(part))
    }

    pub(crate) fn weight(&self) -> u64 {
        self.peak_bytes.saturating_add(self.allocs.saturating_mul(BYTES_FOR_A_CALL))
    }

    /// Whether it is as small as a shell or a tool under `run`.
    pub(crate) fn is_minor(&self) -> bool {
        self.part == "malloc" && self.frames == 0 && self.peak_bytes < 4 << 20
    }

    /// What `--process` takes for it.
    pub(crate) fn key(&self) -> String {
        format!("{}:{}", self.pid.unwrap_or(0), self.part)
    }

    pub(crate) fn label(&self) -> String {
        format!("{} ({})", units::short_text(&self.name), units::short_text(&self.key()))
    }
}

#[derive(Default)]
pub(crate) struct Processes {
    /// In the order in which they began to write.
    all: Vec<Process>,
    positions: HashMap<u64, usize>,
    chosen: Option<u64>,
    current: Option<u64>,
}

impl Processes {
    pub(super) fn choosing(chosen: Option<u64>) -> Self {
        Self { chosen, ..Self::default() }
    }

    pub(super) fn is_at_chosen(&self) -> bool {
        self.current == self.chosen
    }

    pub(crate) fn chosen_id(&self) -> Option<u64> {
        self.chosen
    }

    pub(crate) fn chosen(&self) -> Option<&Process> {
        Some(&self.all[*self.positions.get(&self.chosen?)?])
    }

    /// One that comes with no name is left over from an earlier run, and is passed over.
    pub(super) fn add(&mut self, mut line: Process) {
        self.current = Some(line.id);
        if let Some(&at) = self.positions.get(&line.id) {
            self.all[at].update(&line);
        } else if line.pid.is_some() {
            if self.all.len() == MAX_PROCESSES {
                self.forget_the_lesser();
            }
            self.chosen.get_or_insert(line.id);
            self.positions.insert(line.id, self.all.len());
            line.command.truncate(32);
            let texts = line.command.iter_mut().chain([&mut line.name, &mut line.part]);
            texts.for_each(|text| *text = text.chars().take(400).collect());
            let mut process = Process { allocs: 0, ..line.clone() };
            process.update(&line);
            self.all.push(process);
        }
    }

    fn forget_the_lesser(&mut self) {
        let least = self.heaviest()[MAX_PROCESSES / 2].weight();
        self.all.retain(|process| process.weight() > least || Some(process.id) == self.chosen);
        self.positions =
            self.all.iter().enumerate().map(|(at, process)| (process.id, at)).collect();
    }

    pub(crate) fn heaviest(&self) -> Vec<&Process> {
        let mut all = Vec::from_iter(&self.all);
        all.sort_by_key(|process| std::cmp::Reverse(process.weight()));
        all
    }

    /// The id of the one that matters, among those of this name, process id or key.
    ///
    /// That is one with frames, and then the heaviest. A later one must be clearly heavier, since the
    /// child of a `fork` starts with its parent's figures. Version 2 has a process's own
    /// budgets apart from its `malloc`, and they win.
    pub(crate) fn best(&self, wanted: Option<&str>) -> Result<Option<u64>, String> {
        let is_wanted = |process: &&Process| wanted.is_none_or(|word| process.answers_to(word));
        let candidates = || self.all.iter().filter(is_wanted);
        let rank = |process: &Process, factor: f64| {
            (process.frames >= 30, process.weight() as f64 * factor)
        };
        let best = candidates()
            .reduce(|best, other| if rank(other, 1.0) > rank(best, 1.25) { other } else { best });
        let own_budgets = |best: &Process| {
            let is_own = |other: &&Process| (other.pid, &other.name) == (best.pid, &best.name);
            let own =
                candidates().filter(is_own).filter(|own| own.part == "budgets" && own.allocs > 0);
            own.max_by_key(|own| own.weight()).map_or(best.id, |own| own.id)
        };
        match (best, wanted) {
            (None, Some(wanted)) => {
                let some = Vec::from_iter(self.heaviest().into_iter().take(5).map(Process::label));
                Err(format!("it has no process {wanted:?}; its largest are: {}", some.join(", ")))
            }
            _ => Ok(best.map(own_budgets)),
        }
    }
}
