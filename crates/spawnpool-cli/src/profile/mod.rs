//! A recorded run, read into a form of bounded size. `docs/profiles.md` gives the format.

mod code;
mod events;
mod lines;
mod packed;
mod paths;
mod processes;
mod reader;
mod record;
mod series;
mod timeline;
mod version_1;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use code::{Code, Module, Named, Place};
pub(crate) use events::{Listener, Moment, Origin, Sample};
pub(crate) use lines::Source;
use packed::each_row;
pub(crate) use paths::Most;
use paths::Paths;
use processes::Processes;
pub(crate) use processes::{Process, WHY_NOT_RECORDED};
pub(crate) use reader::Reader;
use record::{Record, Row, RunMarks};
pub(crate) use series::Series;
pub(crate) use timeline::Column;
use timeline::Timeline;
use version_1::ListedSites;
pub(crate) use version_1::Site;

const MAX_OWNERS: usize = 20_000;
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
}

impl Kind {
    /// What follows a name.
    pub(crate) fn tag(self) -> &'static str {
        match self {
            Self::Budget | Self::Heap => "",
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
    /// The live bytes and the allocs of the owners at the top.
    totals: [u64; 2],
}

/// The run's peak, as the game counted it.
#[derive(Default)]
pub(crate) struct MarkedPeak {
    pub(crate) bytes: u64,
    pub(crate) frame: u64,
    /// What each path had, with those below it.
    pub(crate) shares: BTreeMap<usize, u64>,
}

pub(crate) struct Owner {
    pub(crate) path: Vec<String>,
    pub(crate) kind: Kind,
    /// As last written, but with the highest peak, busiest frame, `count` and `count_ever_over`, and
    /// the limit that goes with that count.
    pub(crate) row: Row,
    /// Its allocations before the first frame ended.
    pub(crate) start_up_allocs: u64,
    live_by_frame: Series,
    live_by_time: Series,
}

/// The most values of each size and alignment that one allocator of a name has held.
#[derive(Clone, Default)]
pub(crate) struct Sizes {
    pub(crate) classes: Vec<u64>,
    /// In chunks and in runs together.
    pub(crate) peaks: BTreeMap<(u64, u64), u64>,
    pub(crate) runs: Runs,
}

/// The same for a pool's shares.
#[derive(Clone, Default)]
pub(crate) struct Runs {
    pub(crate) peaks: BTreeMap<(u64, u64), u64>,
    pub(crate) shares: u64,
    /// How many shares had a peak of over this many bytes.
    pub(crate) over: BTreeMap<u64, u64>,
    pub(crate) further: u64,
}

impl Sizes {
    /// The mark of the values that were not in runs.
    pub(crate) fn in_chunks(&self, shape: (u64, u64)) -> u64 {
        let [all, in_runs] = [&self.peaks, &self.runs.peaks]
            .map(|peaks| peaks.get(&shape).map_or(0, |&count| count));
        all.saturating_sub(in_runs)
    }

    pub(crate) fn raise(&mut self, shape: (u64, u64), in_chunks: u64, in_runs: u64) {
        let in_chunks = in_chunks.max(self.in_chunks(shape));
        let in_runs = in_runs.max(self.runs.peaks.get(&shape).map_or(0, |&count| count));
        self.peaks.insert(shape, in_chunks.saturating_add(in_runs));
        self.runs.peaks.extend((in_runs > 0).then_some((shape, in_runs)));
    }
}

impl Runs {
    pub(crate) fn raise(
        &mut self,
        shares: u64,
        further: u64,
        over: impl Iterator<Item = (u64, u64)>,
    ) {
        (self.shares, self.further) = (self.shares.max(shares), self.further.max(further));
        for (bytes, count) in over {
            let peak = self.over.entry(bytes).or_default();
            *peak = count.max(*peak);
        }
    }
}

/// Whether a chunk of this class can hold such a value.
pub(crate) fn fits(class: u64, (size, align): (u64, u64)) -> bool {
    size <= class && align <= 1 << (class | 64).trailing_zeros()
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

    pub(crate) fn live_bytes<'a>(&'a self, owner: &'a Owner) -> &'a Series {
        match self.path_of(owner).filter(|_| owner.kind == Kind::Budget) {
            _ if !self.runs_by_frames() => &owner.live_by_time,
            Some(path) => &self.paths.all[path].live_by_frame,
            None => &owner.live_by_frame,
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
            Record::Sample { ms, frame, last, full, highest, lost, rows } => {
                if ms < self.milliseconds || frame < self.frames && self.by_frame.end() == 0 {
                    return Err("this sample is earlier than the one before it".into());
                }
                (self.milliseconds, self.frames, self.is_complete) =
                    (ms, frame.max(self.frames), last);
                self.samples += 1;
                (self.is_full, self.lost_events) = (self.is_full || full, lost);
                self.add_rows(rows, highest)?;
            }
            Record::Path { id, parent, kind, name } => self.paths.add(id, parent, kind, name)?,
            Record::Module { id, module } => self.code.add_module(id, module)?,
            Record::Names { calls } => self.code.stored_names.extend(calls),
            Record::Stacks { data } => each_row(&data, |row| self.code.add_node(row))?,
            Record::Windows { data } => each_row(&data, |row| self.paths.add_window(row))?,
            Record::Frames { data } => {
                each_row(&data, |row| (self.by_frame.add_frame(row), Ok(())).1)?;
                self.frames = self.frames.max(self.by_frame.end());
            }
            Record::StartUp { data } => each_row(&data, |[path, allocs]| {
                self.paths.known(path).map(|path| self.paths.all[path].start_up_allocs = allocs)
            })?,
            Record::Peak { bytes, frame } => {
                self.peak = MarkedPeak { bytes, frame, shares: BTreeMap::new() }
            }
            Record::PeakShares { data } => each_row(&data, |[path, bytes]| {
                self.paths.known(path).map(|path| _ = self.peak.shares.insert(path, bytes))
            })?,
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

    fn add_rows(&mut self, rows: Vec<Row>, highest: u64) -> Result<(), String> {
        let allocs_before = self.totals[1];
        for row in rows {
            let unknown = || format!("owner {} has not been introduced", row.id);
            let owner = self.owners.get_mut(row.id).ok_or_else(unknown)?;
            if owner.path.len() == 1 {
                let changes =
                    [(owner.row.live_bytes, row.live_bytes), (owner.row.allocs, row.allocs)];
                for (total, (old, new)) in self.totals.iter_mut().zip(changes) {
                    *total = total.wrapping_sub(old).wrapping_add(new);
                }
            }
            owner.update(row, self.milliseconds, self.frames);
        }
        let [live_bytes, allocs] = self.totals;
        self.by_time.add_stretch(
            self.milliseconds,
            live_bytes,
            highest,
            allocs.saturating_sub(allocs_before),
        );
        Ok(())
    }

    fn add_owner(&mut self, id: usize, kind: Kind, path: Vec<String>) -> Result<(), String> {
        if id != self.owners.len() {
            return Err(format!("expected owner {}, found {id}", self.owners.len()));
        } else if id == MAX_OWNERS {
            return Err(format!("there are over {MAX_OWNERS} owners"));
        } else if !(1..=MAX_DEPTH).contains(&path.len()) {
            return Err(format!("a path needs 1 to {MAX_DEPTH} names, found {}", path.len()));
        }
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

impl Owner {
    fn update(&mut self, row: Row, ms: u64, frame: u64) {
        self.live_by_frame.push(frame, row.live_bytes);
        self.live_by_time.push(ms, row.live_bytes);
        if frame <= 1 {
            self.start_up_allocs = row.allocs;
        }
        let old = self.row;
        self.row = Row {
            peak_bytes: row.peak_bytes.max(old.peak_bytes),
            busiest_frame: row.busiest_frame.max(old.busiest_frame),
            count: row.count.max(old.count),
            count_ever_over: row.count_ever_over.max(old.count_ever_over),
            limit: if row.count < old.count { old.limit } else { row.limit },
            ..row
        };
    }

    pub(crate) fn name(&self) -> &str {
        self.path.last().expect("a path is not empty")
    }

    /// The names that lead to the budget that it is, or is in.
    pub(crate) fn budget(&self) -> &[String] {
        &self.path[..self.path.len() - usize::from(self.kind != Kind::Budget)]
    }
}
