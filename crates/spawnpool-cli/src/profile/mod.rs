//! A recorded run, read into a form of bounded size. `docs/profiles.md` gives the format.

mod reader;
mod record;
mod series;
mod sites;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::units;
pub(crate) use reader::Reader;
use record::{Record, Row};
pub(crate) use series::Series;
pub(crate) use sites::Site;
use sites::Sites;

const MAX_OWNERS: usize = 20_000;
const MAX_DEPTH: usize = 64;
const MAX_NAME_BYTES: usize = 64 << 20;
const MAX_SHAPES: usize = 1 << 20;
const MAX_CLASSES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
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
    pub(crate) sites: Sites,
    pub(crate) samples: u64,
    pub(crate) milliseconds: u64,
    pub(crate) frames: u64,
    /// The game ended normally.
    pub(crate) is_complete: bool,
    /// It had no room for some owners.
    pub(crate) is_full: bool,
    name_bytes: usize,
    shapes: usize,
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
    pub(crate) peaks: BTreeMap<(u64, u64), u64>,
}

impl Sizes {
    pub(crate) fn raise(&mut self, shape: (u64, u64), count: u64) {
        let peak = self.peaks.entry(shape).or_default();
        *peak = count.max(*peak);
    }
}

/// Whether a chunk of this class can hold such a value.
pub(crate) fn fits(class: u64, (size, align): (u64, u64)) -> bool {
    size <= class && align <= 1 << (class | 64).trailing_zeros()
}

impl Profile {
    /// Reads a whole file, and warns if its last line is cut short.
    pub(crate) fn read(path: &Path) -> Result<Self, Failure> {
        let mut reader = Reader::open(path)?;
        reader.catch_up()?;
        let (profile, cut_line) = reader.finish()?;
        if let Some(line) = cut_line {
            let path = units::text(&path.to_string_lossy());
            writeln!(
                std::io::stderr(),
                "warning: {path}:{line}: the last line is cut short, and is left out"
            )
            .ok();
        }
        Ok(profile)
    }

    /// Frames make the better clock, since they do not depend on the machine.
    pub(crate) fn runs_by_frames(&self) -> bool {
        self.frames >= 30
    }

    /// The end of the run, in frames or milliseconds.
    pub(crate) fn end(&self) -> u64 {
        if self.runs_by_frames() { self.frames } else { self.milliseconds }
    }

    pub(crate) fn live_bytes<'a>(&self, owner: &'a Owner) -> &'a Series {
        if self.runs_by_frames() { &owner.live_by_frame } else { &owner.live_by_time }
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

    fn add(&mut self, record: Record) -> Result<(), String> {
        match record {
            Record::Owner { id, kind, path } => self.add_owner(id, kind, path)?,
            Record::Sizes { kind, name, classes, peaks } => {
                self.add_sizes(kind, name, classes, peaks)?
            }
            Record::Sites { sites } => self.sites.replace(sites, self.milliseconds),
            Record::Sample { ms, frame, last, full, rows } => {
                if ms < self.milliseconds || frame < self.frames {
                    return Err("this sample is earlier than the one before it".into());
                }
                (self.milliseconds, self.frames, self.is_complete) = (ms, frame, last);
                self.samples += 1;
                self.is_full |= full;
                for row in rows {
                    let unknown = || format!("owner {} has not been introduced", row.id);
                    self.owners.get_mut(row.id).ok_or_else(unknown)?.update(row, ms, frame);
                }
            }
        }
        match (self.name_bytes > MAX_NAME_BYTES, self.shapes > MAX_SHAPES) {
            (true, _) => Err(format!("the names take over {} MiB", MAX_NAME_BYTES >> 20)),
            (_, true) => Err(format!("there are over {MAX_SHAPES} sizes and classes")),
            _ => Ok(()),
        }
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
    ) -> Result<(), String> {
        if classes.len() > MAX_CLASSES || !classes.is_sorted() {
            return Err(format!("classes must ascend, and be at most {MAX_CLASSES}"));
        }
        let sizes = self.sizes.entry((kind, name)).or_insert_with_key(|(_, name)| {
            self.name_bytes += name.len() + size_of::<(String, Sizes)>();
            Sizes::default()
        });
        self.shapes -= sizes.peaks.len() + sizes.classes.len();
        sizes.classes = classes;
        for [size, align, count] in peaks {
            if !align.is_power_of_two() {
                return Err(format!("an alignment must be a power of two, found {align}"));
            }
            sizes.raise((size, align), count);
        }
        self.shapes += sizes.peaks.len() + sizes.classes.len();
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
