//! A recorded run, read into a form of bounded size. `docs/profiles.md` gives the format.

mod code;
mod events;
mod lines;
mod owner;
mod packed;
mod paths;
mod processes;
mod provenance;
mod reader;
mod record;
mod resident;
mod series;
mod sizes;
mod timeline;
mod version_1;
mod writers;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

pub(crate) use code::{Code, Inside, Module, Named, Place};
pub(crate) use events::{Listener, Moment, Origin, Sample};
pub(crate) use lines::Source;
pub(crate) use owner::Owner;
use packed::each_row;
pub(crate) use paths::Most;
use paths::Paths;
use processes::Processes;
pub(crate) use processes::{Process, WHY_NOT_RECORDED};
pub(crate) use provenance::{Lack, Provenance, Unnamed, file_name};
pub(crate) use reader::Reader;
use record::{OwnerSample, Record, Row, RunMarks};
pub(crate) use resident::{Part, Reading, Readings};
pub(crate) use series::Series;
pub(crate) use sizes::{Runs, Sizes, fits};
pub(crate) use timeline::Column;
use timeline::Timeline;
use version_1::ListedSites;
pub(crate) use version_1::Site;
pub(crate) use writers::HOST_NAME;
use writers::Writers;

/// Those of one writer.
const MAX_OWNERS: usize = 20_000;
const MAX_MARKS: usize = 100_000;
const MAX_DEPTH: usize = 64;
const MAX_NAME_BYTES: usize = 64 << 20;
const MAX_SHAPES: usize = 1 << 20;
/// Those of all pools together.
const MAX_ALL_CLASSES: usize = 1 << 22;
const MAX_CLASSES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Budget,
    Pool,
    ObjectPool,
    Arena,
    Heap,
    /// These two are only the sources of lines.
    #[serde(skip_deserializing)]
    Mapping,
    #[serde(skip_deserializing)]
    Stack,
}

impl Kind {
    /// The part of the resident size that its lines are in, if they are outside all budgets.
    pub(crate) fn unowned_part(self) -> Option<Part> {
        match self {
            Self::Mapping => Some(Part::OtherMappings),
            Self::Stack => Some(Part::Stacks),
            _ => None,
        }
    }

    /// Whether the lines of this source can be what makes a part grow.
    pub(crate) fn is_in(self, part: Part) -> bool {
        match part {
            Part::HeapLive => self == Self::Heap,
            Part::PoolsLive => matches!(self, Self::Pool | Self::ObjectPool | Self::Arena),
            Part::OtherMappings | Part::CodeAndFiles => self == Self::Mapping,
            Part::Stacks => self == Self::Stack,
            Part::HeapFree | Part::PoolsSpare | Part::Recorder => false,
        }
    }

    /// What follows a name.
    pub(crate) fn tag(self) -> &'static str {
        match self {
            Self::Budget | Self::Heap | Self::Mapping | Self::Stack => "",
            Self::Pool => " [pool]",
            Self::ObjectPool => " [objects]",
            Self::Arena => " [arena]",
        }
    }
}

#[derive(Default)]
pub(crate) struct Profile {
    pub(crate) owners: Vec<Owner>,
    pub(crate) sizes: BTreeMap<(Kind, String), Sizes>,
    pub(crate) sites: ListedSites,
    pub(crate) samples: u64,
    pub(crate) milliseconds: u64,
    pub(crate) frames: u64,
    /// The game ended normally.
    pub(crate) is_complete: bool,
    /// What it exited with.
    pub(crate) status: i32,
    /// It had no room for some owners.
    pub(crate) is_full: bool,
    name_bytes: usize,
    shapes: usize,
    classes: usize,
    version: u64,
    /// The bytes of the file that have been read.
    length: u64,
    pub(crate) processes: Processes,
    pub(crate) paths: Paths,
    pub(crate) code: Code,
    pub(crate) by_frame: Timeline,
    pub(crate) by_time: Timeline,
    pub(crate) peak: MarkedPeak,
    pub(crate) lost_events: u64,
    pub(crate) resident: Readings,
    pub(crate) marks: Vec<Mark>,
    /// From thread 1 on: its writer and its name. One writer's threads of one name are one thread.
    pub(crate) threads: Vec<(usize, String)>,
    thread_numbers: HashMap<(usize, String), u32>,
    writers: Writers,
    /// The live bytes and the allocs of the owners at the top.
    totals: [u64; 2],
    /// Those that `by_time` has.
    timed_allocs: u64,
}

/// A moment that the game has named.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Mark {
    pub(crate) name: String,
    pub(crate) frame: u64,
    pub(crate) ms: u64,
    pub(crate) live_bytes: u64,
}

/// The run's peak, as the game counted it.
#[derive(Default)]
pub(crate) struct MarkedPeak {
    pub(crate) bytes: u64,
    pub(crate) frame: u64,
    /// What each path had, with those below it.
    pub(crate) shares: BTreeMap<usize, u64>,
}

impl Profile {
    /// What frames and events call it.
    pub(crate) fn path_of(&self, owner: &Owner) -> Option<usize> {
        self.paths.find(&owner.path, owner.kind)
    }

    /// Frames make the better clock, since they do not depend on the machine.
    pub(crate) fn runs_by_frames(&self) -> bool {
        self.frames >= 30
    }

    /// The end of the run, in frames or milliseconds.
    pub(crate) fn end(&self) -> u64 {
        if self.runs_by_frames() { self.frames } else { self.milliseconds }
    }

    /// By the same clock.
    pub(crate) fn time_of(&self, moment: Moment) -> u64 {
        if self.runs_by_frames() { moment.frame } else { moment.ms }
    }

    pub(crate) fn live_bytes<'a>(&'a self, owner: &'a Owner) -> &'a Series {
        if self.runs_by_frames() { self.live_by_frame(owner) } else { &owner.live_by_time }
    }

    pub(crate) fn live_by_frame<'a>(&'a self, owner: &'a Owner) -> &'a Series {
        self.windows_of(owner).map_or(&owner.live_by_frame, |path| &path.live_by_frame)
    }

    /// A budget has none if only its host marks frames.
    pub(crate) fn windows_of(&self, owner: &Owner) -> Option<&paths::Path> {
        let path = &self.paths.all[self.path_of(owner)?];
        (!path.live_by_frame.is_empty()).then_some(path)
    }

    pub(crate) fn resident_bytes(&self, part: Part) -> &Series {
        let Readings { by_frame, by_time, .. } = &self.resident;
        &(if self.runs_by_frames() { by_frame } else { by_time })[part as usize]
    }

    /// Those of all owners, as last written.
    pub(crate) fn last_live_bytes(&self) -> u64 {
        self.totals[0]
    }

    /// That of its budget, pool or arena, or else of its part of the resident size.
    pub(crate) fn owner_name(&self, origin: Origin) -> String {
        match origin.source.unowned_part() {
            Some(part) => part.as_owner(),
            None => self.paths.name(origin.path as usize),
        }
    }

    /// How many points the best of those series can have.
    pub(crate) fn readings(&self) -> u64 {
        if self.runs_by_frames() { self.samples.max(self.paths.windows) } else { self.samples }
    }

    /// The owners, each followed by those below it.
    pub(crate) fn tree(&self) -> Vec<&Owner> {
        let mut owners: Vec<_> = self.owners.iter().collect();
        owners.sort_by_key(|owner| {
            let (name, above) = owner.path.split_last().expect("a path is not empty");
            let above = above.iter().map(|name| (name, Kind::Budget));
            above.chain([(name, owner.kind)]).collect::<Vec<_>>()
        });
        owners
    }

    fn add_record(&mut self, record: Record) -> Result<(), String> {
        match record {
            Record::Owner { id, kind, path } => self.add_owner(id, kind, path)?,
            Record::Sizes { kind, name, classes, peaks, runs } => {
                self.add_sizes(kind, name, classes, peaks, runs)?
            }
            Record::Sites { sites } => self.sites.replace(sites, self.milliseconds),
            Record::Sample(sample) => self.add_sample(sample)?,
            Record::Path { id, parent, kind, name } => {
                self.paths.add(&mut self.writers, (id, parent), kind, name)?
            }
            Record::Module { id, module } => {
                self.code.add_module(self.writers.current, id, module)?
            }
            Record::Names { calls } => self.code.stored_names.extend(calls),
            Record::Stacks { data } => {
                each_row(&data, |row| self.code.add_node(&mut self.writers, row))?
            }
            Record::Windows { data } => {
                each_row(&data, |row| self.paths.add_window(&mut self.writers, row))?
            }
            Record::Frames { data } => {
                each_row(&data, |row| (self.by_frame.add_frame(row), Ok(())).1)?;
                self.frames = self.frames.max(self.by_frame.end());
            }
            Record::StartUp { data } => each_row(&data, |[path, allocs]| {
                self.writers
                    .current()
                    .path(path)
                    .map(|path| self.paths.all[path].start_up_allocs = allocs)
            })?,
            Record::Peak { bytes, frame } => self.add_peak(bytes, frame),
            Record::PeakShares { data } => each_row(&data, |[path, bytes]| {
                self.writers
                    .current()
                    .path(path)
                    .map(|path| _ = self.peak.shares.insert(path, bytes))
            })?,
            Record::Resident(reading) => self.resident.add(reading)?,
            Record::Mark(_) if self.marks.len() == MAX_MARKS => {
                return Err(format!("there are over {MAX_MARKS} marks"));
            }
            Record::Mark(mark) => {
                self.name_bytes += mark.name.len();
                self.marks.push(mark);
            }
            Record::Thread { name } => self.add_thread(name),
            Record::Process(_) | Record::Events { .. } => {}
        }
        self.upgrade();
        match (
            self.name_bytes > MAX_NAME_BYTES,
            self.shapes > MAX_SHAPES || self.classes > MAX_ALL_CLASSES,
        ) {
            (true, _) => Err(format!("the names take over {} MiB", MAX_NAME_BYTES >> 20)),
            (_, true) => {
                Err(format!("there are over {MAX_SHAPES} sizes or {MAX_ALL_CLASSES} classes"))
            }
            _ => Ok(()),
        }
    }

    fn add_thread(&mut self, name: String) {
        let key = (self.writers.current, name);
        let number = *self.thread_numbers.entry(key).or_insert_with_key(|key| {
            self.name_bytes += key.1.len() + size_of_val(key);
            self.threads.push(key.clone());
            self.threads.len() as u32
        });
        self.writers.current().threads.push(number);
    }

    /// Each writer has the whole process's peak, and follows it with its own shares.
    fn add_peak(&mut self, bytes: u64, frame: u64) {
        self.writers.current().peak_bytes = bytes;
        let Writers { all, current, .. } = &self.writers;
        let is_outdated =
            |at: usize| at == *current || all[at].has_ended && all[at].peak_bytes < bytes;
        self.peak.shares.retain(|&path, _| !is_outdated(self.paths.all[path].writer));
        if bytes >= self.peak.bytes {
            (self.peak.bytes, self.peak.frame) = (bytes, frame);
        }
    }

    fn add_sample(&mut self, sample: OwnerSample) -> Result<(), String> {
        let OwnerSample { ms, frame, last, status, full, highest, lost, rows } = sample;
        let (is_host, writer) = (self.writers.is_at_host(), self.writers.current());
        let ms = ms.saturating_add(writer.start_ms);
        if ms < writer.ms || frame < self.frames && self.by_frame.end() == 0 && is_host {
            return Err("this sample is earlier than the one before it".into());
        }
        self.lost_events = self.lost_events.saturating_add(lost.saturating_sub(writer.lost_events));
        (writer.ms, writer.has_ended, writer.lost_events) = (ms, last, lost);
        self.is_full |= full;
        if !is_host {
            return self.add_rows(rows, ms, frame.max(self.frames));
        }
        (self.milliseconds, self.frames) = (ms, frame.max(self.frames));
        (self.is_complete, self.status) = (last, status);
        self.samples += 1;
        self.add_rows(rows, ms, self.frames)?;
        let [live_bytes, allocs] = self.totals;
        let allocs = allocs.saturating_sub(std::mem::replace(&mut self.timed_allocs, allocs));
        self.by_time.add_stretch(ms, live_bytes, highest, allocs);
        Ok(())
    }

    fn add_rows(&mut self, rows: Vec<Row>, ms: u64, frame: u64) -> Result<(), String> {
        for row in rows {
            let unknown = || format!("owner {} has not been introduced", row.id);
            let owner =
                &mut self.owners[*self.writers.current().owners.get(row.id).ok_or_else(unknown)?];
            if owner.path.len() == 1 {
                let changes =
                    [(owner.row.live_bytes, row.live_bytes), (owner.row.allocs, row.allocs)];
                for (total, (old, new)) in self.totals.iter_mut().zip(changes) {
                    *total = total.wrapping_sub(old).wrapping_add(new);
                }
            }
            owner.update(row, ms, frame);
        }
        Ok(())
    }

    fn add_owner(&mut self, id: usize, kind: Kind, mut path: Vec<String>) -> Result<(), String> {
        let expected = self.writers.current().owners.len();
        if id != expected {
            return Err(format!("expected owner {expected}, found {id}"));
        } else if id == MAX_OWNERS {
            return Err(format!("there are over {MAX_OWNERS} owners"));
        } else if !(1..=MAX_DEPTH).contains(&path.len()) {
            return Err(format!("a path needs 1 to {MAX_DEPTH} names, found {}", path.len()));
        }
        path[0] = self.writers.name_at_top(std::mem::take(&mut path[0]));
        self.writers.current().owners.push(self.owners.len());
        self.name_bytes += path.iter().map(String::len).sum::<usize>();
        let (row, live_by_frame, live_by_time) = Default::default();
        self.owners.push(Owner {
            path,
            kind,
            row,
            start_up_allocs: 0,
            live_by_frame,
            live_by_time,
        });
        Ok(())
    }

    fn add_sizes(
        &mut self,
        kind: Kind,
        name: String,
        classes: Vec<u64>,
        peaks: Vec<[u64; 3]>,
        runs: RunMarks,
    ) -> Result<(), String> {
        if classes.len() > MAX_CLASSES || !classes.is_sorted() {
            return Err(format!("classes must ascend, and be at most {MAX_CLASSES}"));
        }
        let is_a_hosts = self.writers.is_at_host() && self.writer_count() > 1;
        let name = if is_a_hosts { HOST_NAME.into() } else { name };
        let sizes = self.sizes.entry((kind, name)).or_insert_with_key(|(_, name)| {
            self.name_bytes += name.len() + size_of::<(String, Sizes)>();
            Sizes::default()
        });
        self.shapes -= sizes.peaks.len() + sizes.runs.over.len();
        self.classes = self.classes - sizes.classes.len() + classes.len();
        sizes.classes = classes;
        let in_chunks = peaks.into_iter().map(|[size, align, count]| [size, align, count, 0]);
        let in_runs = runs.peaks.into_iter().map(|[size, align, count]| [size, align, 0, count]);
        for [size, align, in_chunks, in_runs] in in_chunks.chain(in_runs) {
            if !align.is_power_of_two() {
                return Err(format!("an alignment must be a power of two, found {align}"));
            }
            sizes.raise((size, align), in_chunks, in_runs);
        }
        sizes.runs.raise(runs.shares, runs.further, runs.over.into_iter());
        self.shapes += sizes.peaks.len() + sizes.runs.over.len();
        Ok(())
    }
}
