//! Follows each owner's live bytes, for the test that a report makes.

use spawnpool::ReportEntry;

use crate::answers::growth::Floors;
use crate::profile::Series;

/// Until then the game is warming up, and everything grows.
const FIRST_JUDGED_FRAME: u64 = 100;
const LEAST_BYTES: f64 = 16384.0;

/// The game's tree keeps its shape, so an owner is known by its position in the report.
#[derive(Default)]
pub(super) struct OwnerGrowth {
    /// The live bytes of each, and whether they grow.
    owners: Vec<(Series, bool)>,
}

impl OwnerGrowth {
    pub(super) fn observe(&mut self, frame: u64, entries: &[ReportEntry]) {
        self.owners.resize(entries.len(), Default::default());
        for ((series, is_growing), entry) in self.owners.iter_mut().zip(entries) {
            series.push(frame, entry.stats.live_bytes as u64);
            *is_growing = frame >= FIRST_JUDGED_FRAME
                && Floors::of(series, frame, 0.0).steady_growth(LEAST_BYTES).is_some();
        }
    }

    pub(super) fn is_growing(&self, position: usize) -> bool {
        self.owners.get(position).is_some_and(|&(_, is_growing)| is_growing)
    }

    /// The deepest budget that is growing.
    pub(super) fn suspect<'a>(&self, entries: &'a [ReportEntry]) -> Option<&'a str> {
        let is_suspect = |(at, entry): &(usize, &ReportEntry)| {
            entry.kind == spawnpool::OwnerKind::Budget && self.is_growing(*at)
        };
        let deepest =
            entries.iter().enumerate().filter(is_suspect).max_by_key(|(_, entry)| entry.depth);
        deepest.map(|(_, entry)| entry.name.as_str())
    }
}
