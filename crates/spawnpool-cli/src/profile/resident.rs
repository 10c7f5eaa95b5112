//! The readings of a process's resident size.

use serde::{Deserialize, Serialize};

use super::Series;

/// Past this many, each two neighbours give way to the higher.
const MAX_READINGS: usize = 4096;

/// In the order of the file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    HeapLive,
    HeapFree,
    PoolsLive,
    PoolsSpare,
    Stacks,
    CodeAndFiles,
    OtherMappings,
    Recorder,
}

impl Part {
    pub(crate) const ALL: [Self; 8] = [
        Self::HeapLive,
        Self::HeapFree,
        Self::PoolsLive,
        Self::PoolsSpare,
        Self::Stacks,
        Self::CodeAndFiles,
        Self::OtherMappings,
        Self::Recorder,
    ];

    /// What stands for it where an owner's path would.
    pub(crate) fn as_owner(self) -> String {
        format!("[{}]", self.title())
    }

    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::HeapLive => "live heap",
            Self::HeapFree => "free heap",
            Self::PoolsLive => "live in pools",
            Self::PoolsSpare => "spare in pools",
            Self::Stacks => "stacks",
            Self::CodeAndFiles => "code and files",
            Self::OtherMappings => "other mappings",
            Self::Recorder => "the recorder",
        }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) struct Reading {
    pub(crate) ms: u64,
    pub(crate) frame: u64,
    /// The most that the OS has counted, if that has risen since the reading before.
    highest: u64,
    pub(crate) parts: [u64; Part::ALL.len()],
}

impl Reading {
    pub(crate) fn bytes(&self) -> u64 {
        self.parts.into_iter().fold(0, u64::saturating_add)
    }
}

/// The most that was resident, which may have come and gone between two readings.
#[derive(Clone, Default)]
pub(crate) struct ResidentPeak {
    pub(crate) bytes: u64,
    /// The higher of the readings on each side of it.
    pub(crate) nearest: Reading,
    /// The frames of the reading before the process rose to about this size, and of the one that saw the peak.
    pub(crate) frames: (u64, u64),
    /// How much of the free heap in `nearest` was freed between those two.
    pub(crate) just_freed: u64,
}

#[derive(Default)]
pub(crate) struct Readings {
    pub(crate) count: u64,
    pub(crate) last: Reading,
    pub(crate) peak: ResidentPeak,
    /// The peak after its last large rise, and the reading before that rise.
    rise: (u64, Reading),
    /// Enough of them for a chart.
    pub(crate) kept: Vec<Reading>,
    /// Each that is kept stands for two to this power.
    shift: u32,
    pub(super) by_frame: [Series; Part::ALL.len()],
    pub(super) by_time: [Series; Part::ALL.len()],
}

fn higher(one: Reading, other: Reading) -> Reading {
    if other.bytes() > one.bytes() { other } else { one }
}

impl Readings {
    pub(super) fn add(&mut self, reading: Reading) -> Result<(), String> {
        let before = std::mem::replace(&mut self.last, reading);
        if reading.ms < before.ms || reading.frame < before.frame {
            return Err("this reading is earlier than the one before it".into());
        }
        let bytes = reading.bytes().max(reading.highest);
        if bytes > self.peak.bytes {
            // The recorder's own growth lifts the peak a little at later readings, which is no new peak of the game's.
            if bytes - self.rise.0 > bytes / 50 {
                self.rise = (bytes, before);
            }
            let (nearest, start) = (higher(reading, before), self.rise.1);
            let frames = (start.frame, reading.frame);
            let [free, free_before] = [nearest, start].map(|it| it.parts[Part::HeapFree as usize]);
            let just_freed = free.saturating_sub(free_before);
            self.peak = ResidentPeak { bytes, nearest, frames, just_freed };
        }
        for (at, bytes) in reading.parts.into_iter().enumerate() {
            self.by_frame[at].push(reading.frame, bytes);
            self.by_time[at].push(reading.ms, bytes);
        }
        self.keep(reading);
        Ok(())
    }

    fn keep(&mut self, reading: Reading) {
        if self.count >> self.shift == MAX_READINGS as u64 {
            self.kept = self.kept.chunks(2).map(|pair| higher(pair[0], pair[1])).collect();
            self.shift += 1;
        }
        match self.kept.last_mut().filter(|_| !self.count.is_multiple_of(1 << self.shift)) {
            Some(last) => *last = higher(*last, reading),
            None => self.kept.push(reading),
        }
        self.count += 1;
    }
}

#[test]
fn many_readings_stay_few_and_keep_the_highest() {
    let mut readings = Readings::default();
    for ms in 0..100_000 {
        let parts = [if ms == 77_777 { 9 } else { 1 }; _];
        readings.add(Reading { ms, frame: 0, highest: 0, parts }).unwrap();
    }
    assert!(readings.kept.len() <= MAX_READINGS);
    assert!(readings.kept.iter().any(|reading| reading.ms == 77_777));
    assert_eq!((readings.peak.bytes, readings.peak.nearest.ms), (72, 77_777));
}

#[test]
fn what_is_freed_over_several_readings_counts_for_the_peak_that_they_share() {
    let mut readings = Readings::default();
    for (ms, live, free) in [(0, 1000, 0), (1, 35_000, 28_000), (2, 10, 63_000)] {
        let mut reading = Reading { ms, ..Reading::default() };
        (reading.parts[Part::HeapLive as usize], reading.parts[Part::HeapFree as usize]) =
            (live, free);
        readings.add(reading).unwrap();
    }
    assert_eq!((readings.peak.bytes, readings.peak.just_freed), (63_010, 63_000));
}
