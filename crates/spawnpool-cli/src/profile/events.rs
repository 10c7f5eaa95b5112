//! A later pass over a profile: the samples of one process and their frees, in their order.

use std::collections::HashMap;

use super::lines::{Lines, Sink, Source};
use super::packed::Numbers;
use super::record::Record;
use super::{Kind, Profile};
use crate::failure::Failure;

const SOURCES: [Kind; 4] = [Kind::Heap, Kind::Pool, Kind::ObjectPool, Kind::Arena];
const WEIGHT_UNITS: f64 = 256.0;

#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    pub(crate) frame: u64,
    pub(crate) ms: u64,
}

/// Where a sample came from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    /// In the tree of calls.
    pub(crate) node: u32,
    pub(crate) path: u32,
    /// The scope in which a block was resized, and otherwise the path again.
    pub(crate) scope: u32,
    pub(crate) source: Kind,
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// What the listener calls its origin.
    pub(crate) site: u32,
    pub(crate) is_resized: bool,
    pub(crate) size: u64,
    pub(crate) padding: u32,
    /// How many calls it stands for.
    pub(crate) weight: f32,
    pub(crate) born: Moment,
}

impl Sample {
    pub(crate) fn calls(&self) -> f64 {
        self.weight.into()
    }

    pub(crate) fn bytes(&self) -> f64 {
        self.calls() * self.size as f64
    }
}

pub(crate) trait Listener {
    fn site_of(&mut self, origin: Origin) -> u32;

    /// It never goes back.
    fn advance_to(&mut self, now: Moment);

    fn allocated(&mut self, sample: &Sample);

    fn freed(&mut self, sample: &Sample);

    /// The live bytes are higher than ever.
    fn peak(&mut self) {}
}

struct Replay<'a, L> {
    profile: &'a Profile,
    listener: &'a mut L,
    process: Option<u64>,
    now: Moment,
    origin: Origin,
    samples: u64,
    live: HashMap<u64, Sample, foldhash::fast::RandomState>,
}

impl<L: Listener> Replay<'_, L> {
    fn take_event(&mut self, numbers: &mut Numbers<'_>) -> Result<(), String> {
        let first = numbers.next()?;
        match (first % 8, first / 8) {
            (0, node) => {
                let [size, padding, weight] = numbers.row()?;
                if node > self.profile.code.nodes.len() as u64 {
                    return Err(format!("stack {node} has not been introduced"));
                }
                let sample = Sample {
                    site: self.listener.site_of(Origin { node: node as u32, ..self.origin }),
                    is_resized: padding % 2 == 1,
                    size,
                    padding: (padding / 2) as u32,
                    weight: (1.0 + weight as f64 / WEIGHT_UNITS) as f32,
                    born: self.now,
                };
                self.listener.allocated(&sample);
                self.live.insert(self.samples, sample);
                self.samples += 1;
            }
            (1, age) => {
                let sample =
                    self.samples.checked_sub(age + 1).and_then(|sample| self.live.remove(&sample));
                self.listener.freed(&sample.ok_or("a sample is freed that is not live")?);
            }
            (2, path) => {
                let [source, scope] = numbers.row()?;
                let [path, scope] = [path, scope].map(|path| self.profile.paths.known(path));
                let source =
                    *SOURCES.get(source as usize).ok_or("a sample has an unknown source")?;
                self.origin = Origin { node: 0, path: path? as u32, scope: scope? as u32, source };
            }
            (3, frames) => {
                let Moment { frame, ms } = self.now;
                self.now = Moment {
                    frame: frame.saturating_add(frames),
                    ms: ms.saturating_add(numbers.next()?),
                };
                self.listener.advance_to(self.now);
            }
            (4, _) => self.listener.peak(),
            (other, _) => return Err(format!("an event has the unknown type {other}")),
        }
        Ok(())
    }
}

impl<L: Listener> Sink for Replay<'_, L> {
    fn wants(&self, kind: &str) -> bool {
        kind == "events" && self.process == self.profile.processes.chosen_id()
    }

    fn add(&mut self, record: Record) -> Result<(), String> {
        match record {
            Record::Process(process) => self.process = Some(process.id),
            Record::Events { data } if self.wants("events") => {
                let mut numbers = Numbers::of(&data);
                while numbers.has_more() {
                    self.take_event(&mut numbers)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Profile {
    /// It reads no further than the first pass did, since the game may still be writing.
    pub(crate) fn replay(
        &self,
        source: &Source,
        listener: &mut impl Listener,
    ) -> Result<(), Failure> {
        let origin = Origin { node: 0, path: 0, scope: 0, source: Kind::Heap };
        let (process, now, samples, live) = Default::default();
        let mut replay = Replay { profile: self, listener, process, now, origin, samples, live };
        let mut lines = Lines::open(source)?;
        lines.catch_up("adding up", self.length, &mut replay)?;
        lines.finish(&mut replay).map(drop)
    }
}
