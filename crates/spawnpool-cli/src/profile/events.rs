//! A later pass over a profile: the samples of one process and their frees, in their order.

use std::collections::{HashMap, VecDeque};

use super::lines::{Lines, Sink, Source};
use super::packed::Numbers;
use super::record::Record;
use super::writers::Writer;
use super::{Kind, Profile};
use crate::failure::Failure;

const SOURCES: [Kind; 4] = [Kind::Heap, Kind::Pool, Kind::ObjectPool, Kind::Arena];
const WEIGHT_UNITS: f64 = 256.0;
/// With this many bytes of events waiting for those of an idle writer, they go first.
const MAX_WAITING_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    /// How many marks have been made.
    pub(crate) marks: u64,
    pub(crate) frame: u64,
    pub(crate) ms: u64,
}

impl Moment {
    pub(crate) const NEVER: Self = Self { marks: u64::MAX, frame: u64::MAX, ms: u64::MAX };
}

/// Where a sample came from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    /// In the tree of calls.
    pub(crate) node: u32,
    /// 0 for a mapping or a thread's stack, which no budget owns.
    pub(crate) path: u32,
    /// The scope in which a block was resized, and otherwise the path again.
    pub(crate) scope: u32,
    pub(crate) source: Kind,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    /// What the listener calls its origin.
    pub(crate) site: u32,
    pub(crate) thread: u32,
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

    /// What is resident of a site's mappings or thread stacks has changed by this much.
    fn mapped(&mut self, site: u32, thread: u32, bytes: f64);

    /// This writer has seen that the live bytes are higher than ever.
    fn peak(&mut self, _writer: usize) {}

    /// This writer has looked over its heap, and the calls of `pins` that follow are what it found.
    fn survey(&mut self, _writer: usize) {}

    /// A live sample keeps this many free bytes resident.
    fn pins(&mut self, _sample: &Sample, _bytes: f64) {}
}

/// How far one writer's events have been taken.
struct Cursor<'a> {
    writer: &'a Writer,
    writes_left: u64,
    /// Its lines that have been read, and how much of the first has been taken.
    waiting: VecDeque<String>,
    taken: usize,
    now: Moment,
    origin: Origin,
    thread: u32,
    samples_in_a_pin: f32,
    samples: u64,
    live: HashMap<u64, Sample, foldhash::fast::RandomState>,
}

impl<'a> Cursor<'a> {
    fn new(writer: &'a Writer) -> Self {
        Self {
            writer,
            writes_left: writer.writes,
            waiting: VecDeque::new(),
            taken: 0,
            now: Moment { ms: writer.start_ms, ..Moment::default() },
            origin: Origin { node: 0, path: 0, scope: 0, source: Kind::Heap },
            thread: 0,
            samples_in_a_pin: 1.0,
            samples: 0,
            live: HashMap::default(),
        }
    }

    fn number_of(&self, age: u64) -> Option<u64> {
        self.samples.checked_sub(age)?.checked_sub(1)
    }

    /// Returns whether time has passed.
    fn take_event(
        &mut self,
        numbers: &mut Numbers<'_>,
        (listener, position): (&mut impl Listener, usize),
        now: Moment,
    ) -> Result<bool, String> {
        let first = numbers.next()?;
        match (first % 8, first / 8) {
            (0, node) => {
                let [size, padding, weight] = numbers.row()?;
                let sample = Sample {
                    site: listener.site_of(Origin { node: self.writer.node(node)?, ..self.origin }),
                    thread: self.thread,
                    is_resized: padding % 2 == 1,
                    size,
                    padding: (padding / 2) as u32,
                    weight: (1.0 + weight as f64 / WEIGHT_UNITS) as f32,
                    born: now,
                };
                listener.allocated(&sample);
                self.live.insert(self.samples, sample);
                self.samples += 1;
            }
            (1, age) => {
                let sample = self.number_of(age).and_then(|sample| self.live.remove(&sample));
                listener.freed(&sample.ok_or("a sample is freed that is not live")?);
            }
            (2, path) => {
                let [source, scope] = numbers.row()?;
                let [path, scope] = [path, scope].map(|path| self.writer.path(path));
                let source =
                    *SOURCES.get(source as usize).ok_or("a sample has an unknown source")?;
                self.origin = Origin { node: 0, path: path? as u32, scope: scope? as u32, source };
            }
            (3, frames) => {
                self.now.frame = self.now.frame.saturating_add(frames);
                self.now.ms = self.now.ms.saturating_add(numbers.next()?);
                return Ok(true);
            }
            (4, _) => listener.peak(position),
            (5, thread) => self.thread = self.writer.thread(thread)?,
            (6, node) => {
                let [is_stack, change] = numbers.row()?;
                let source = if is_stack == 1 { Kind::Stack } else { Kind::Mapping };
                let origin = Origin { node: self.writer.node(node)?, path: 0, scope: 0, source };
                let (site, sign) =
                    (listener.site_of(origin), if change % 2 == 1 { -1.0 } else { 1.0 });
                listener.mapped(site, self.thread, sign * (change / 2) as f64);
            }
            (7, 0) => {
                self.now.marks = self.now.marks.max(numbers.next()?);
                return Ok(true);
            }
            (7, 1) => {
                self.samples_in_a_pin = numbers.next()? as f32;
                listener.survey(position);
            }
            (7, 2) => {
                let [age, factor] = numbers.row()?;
                let sample = self.number_of(age).and_then(|sample| self.live.get(&sample));
                let sample = sample.ok_or("a sample that is not live pins memory")?;
                let sample = &Sample { weight: sample.weight * self.samples_in_a_pin, ..*sample };
                let own_bytes = sample.bytes() + sample.calls() * f64::from(sample.padding);
                listener.pins(sample, own_bytes * factor as f64 / WEIGHT_UNITS);
            }
            _ => return Err(format!("an event has the unknown type {first}")),
        }
        Ok(false)
    }
}

struct Replay<'a, L> {
    profile: &'a Profile,
    listener: &'a mut L,
    cursors: Vec<Cursor<'a>>,
    /// The one whose lines are being read, if they are this process's.
    current: Option<usize>,
    waiting_bytes: usize,
    now: Moment,
}

impl<L: Listener> Replay<'_, L> {
    /// Takes events, the earliest first, until the next may be one that has not been read.
    fn drain(&mut self) -> Result<(), String> {
        loop {
            let is_patient = self.waiting_bytes < MAX_WAITING_BYTES;
            let mut turns = [(Moment::NEVER, true, usize::MAX); 2];
            for (at, cursor) in self.cursors.iter().enumerate() {
                let may_get_more = cursor.writes_left > 0 || self.current == Some(at);
                if !cursor.waiting.is_empty() || may_get_more && is_patient {
                    let turn = (cursor.now, cursor.waiting.is_empty(), at);
                    turns = [turns[0].min(turn), turns[1].min(turns[0].max(turn))];
                }
            }
            match turns {
                [(_, false, earliest), (limit, ..)] => self.take_turn(earliest, limit)?,
                _ => return Ok(()),
            }
        }
    }

    /// Takes one writer's events, until its line ends or its time passes `limit`.
    fn take_turn(&mut self, position: usize, limit: Moment) -> Result<(), String> {
        let cursor = &mut self.cursors[position];
        let line = cursor.waiting.pop_front().unwrap_or_default();
        let (mut numbers, mut has_time_passed) = (Numbers::of(&line[cursor.taken..]), true);
        while numbers.has_more() {
            if has_time_passed {
                if cursor.now > limit {
                    cursor.taken = line.len() - numbers.digits_left();
                    cursor.waiting.push_front(line);
                    return Ok(());
                }
                self.now = Moment {
                    marks: self.now.marks.max(cursor.now.marks),
                    frame: self.now.frame.max(cursor.now.frame),
                    ms: self.now.ms.max(cursor.now.ms),
                };
                self.listener.advance_to(self.now);
            }
            has_time_passed =
                cursor.take_event(&mut numbers, (self.listener, position), self.now)?;
        }
        cursor.taken = 0;
        self.waiting_bytes -= line.len();
        Ok(())
    }
}

impl<L: Listener> Sink for Replay<'_, L> {
    fn wants(&self, kind: &str) -> bool {
        kind == "events" && self.current.is_some()
    }

    fn add(&mut self, record: Record) -> Result<(), String> {
        match (record, self.current) {
            (Record::Process(line), _) => {
                let is_chosen = Some(line.id) == self.profile.processes.chosen_id();
                let position = self.profile.writers.positions.get(&line.guest);
                self.current = position.copied().filter(|_| is_chosen);
                if let Some(cursor) = self.current.map(|at| &mut self.cursors[at]) {
                    cursor.writes_left = cursor.writes_left.saturating_sub(1);
                }
            }
            (Record::Events { data }, Some(at)) => {
                self.waiting_bytes += data.len();
                self.cursors[at].waiting.push_back(data);
                self.drain()?;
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
        let mut replay = Replay {
            profile: self,
            listener,
            cursors: self.writers.all.iter().map(Cursor::new).collect(),
            current: self.processes.chosen_id().is_none().then_some(0),
            waiting_bytes: 0,
            now: Moment::default(),
        };
        let mut lines = Lines::open(source)?;
        lines.catch_up("adding up", self.length, &mut replay)?;
        lines.finish(&mut replay)?;
        replay.current = None;
        replay.cursors.iter_mut().for_each(|cursor| cursor.writes_left = 0);
        replay.drain().map_err(|cause| Failure::in_file(&source.path, 0, cause))
    }
}
