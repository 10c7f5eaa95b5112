//! The resident size of the process, in parts that sum to it.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::answers::holders::Pin;
use crate::answers::peak::Holder;
use crate::profile::{Part, Profile, Reading};
use crate::units;

#[derive(Serialize)]
pub(crate) struct Resident {
    pub(crate) peak: ResidentSize,
    /// The last reading.
    pub(crate) end: ResidentSize,
    /// The lines that mapped memory or started threads, with what was resident of that at the peak.
    pub(crate) mappings: Vec<Holder>,
    pub(crate) pins: Vec<Pin>,
}

#[derive(Serialize)]
pub(crate) struct ResidentSize {
    pub(crate) bytes: u64,
    pub(crate) frame: Option<u64>,
    pub(crate) seconds: f64,
    pub(crate) parts: PartSizes,
}

pub(crate) struct PartSizes {
    pub(crate) known: [u64; Part::ALL.len()],
    /// What the OS counted at a peak that no reading saw, and that the live bytes do not explain.
    pub(crate) between_readings: u64,
}

impl Serialize for PartSizes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        Part::ALL
            .iter()
            .zip(&self.known)
            .try_for_each(|(part, bytes)| map.serialize_entry(part, bytes))?;
        map.serialize_entry("between_readings", &self.between_readings)?;
        map.end()
    }
}

impl ResidentSize {
    fn of(reading: &Reading, profile: &Profile) -> Self {
        Self {
            bytes: reading.bytes(),
            frame: (profile.frames > 0).then_some(reading.frame),
            seconds: reading.ms as f64 / 1e3,
            parts: PartSizes { known: reading.parts, between_readings: 0 },
        }
    }

    /// The game has counted the peak of its live bytes. If that came between the same two readings, it is the cause.
    fn at_peak(profile: &Profile) -> Self {
        let peak = &profile.resident.peak;
        let mut size = Self::of(&peak.nearest, profile);
        let (mut unseen, known) = (peak.bytes - size.bytes, &mut size.parts.known);
        let live = known[Part::HeapLive as usize].saturating_add(known[Part::PoolsLive as usize]);
        if (peak.frames.0..=peak.frames.1).contains(&profile.peak.frame) {
            let missed = profile.peak.bytes.saturating_sub(live);
            let explained = unseen.min(missed);
            // The heap does not grow while it has free memory. So if it grew, what the reading saw as free was live.
            let free = if explained > 0 { known[Part::HeapFree as usize] } else { peak.just_freed };
            let reused = free.min(missed - explained);
            known[Part::HeapFree as usize] -= reused;
            known[Part::HeapLive as usize] += explained + reused;
            unseen -= explained;
            size.frame = size
                .frame
                .map(|frame| if explained + reused > 0 { profile.peak.frame } else { frame });
        }
        (size.bytes, size.parts.between_readings) = (peak.bytes, unseen);
        size
    }

    fn amounts(&self) -> impl Iterator<Item = u64> {
        [self.bytes].into_iter().chain(self.parts.known).chain([self.parts.between_readings])
    }

    /// Its parts in one line, the largest first.
    pub(crate) fn sentence(&self) -> String {
        let mut parts =
            Vec::from_iter(Part::ALL.into_iter().zip(self.parts.known).filter(|part| part.1 > 0));
        parts.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
        let parts =
            parts.iter().map(|&(part, bytes)| format!("{} {}", part.title(), units::bytes(bytes)));
        format!("{} resident: {}", units::bytes(self.bytes), Vec::from_iter(parts).join(", "))
    }
}

impl Resident {
    /// `None` if the game's system, or its version of the library, gave no readings.
    pub(super) fn of(profile: &Profile) -> Option<Self> {
        (profile.resident.count > 0).then(|| Self {
            peak: ResidentSize::at_peak(profile),
            end: ResidentSize::of(&profile.resident.last, profile),
            mappings: Vec::new(),
            pins: Vec::new(),
        })
    }

    pub(super) fn title(&self) -> String {
        let when = self
            .peak
            .frame
            .map_or(format!("at {:.1} s", self.peak.seconds), |frame| format!("in frame {frame}"));
        format!("Resident memory, as the OS counts it, was highest {when}")
    }

    /// A row of headings, one for the whole, and one for each part that is ever there.
    pub(super) fn table(&self) -> Vec<[String; 4]> {
        let titles = ["in all"]
            .into_iter()
            .chain(Part::ALL.map(Part::title))
            .chain(["between two readings"]);
        let rows = titles
            .zip(self.peak.amounts().zip(self.end.amounts()))
            .filter(|&(_, both)| both != (0, 0));
        let rows = rows.map(|(title, (peak, end))| {
            let share = units::percent(peak as f64 / self.peak.bytes.max(1) as f64);
            [title.into(), units::bytes(peak), share, units::bytes(end)]
        });
        [["part", "then", "share", "at the end"].map(String::from)]
            .into_iter()
            .chain(rows)
            .collect()
    }
}
