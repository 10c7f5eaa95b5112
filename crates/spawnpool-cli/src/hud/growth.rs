//! Spots owners whose count of unfreed values only ever rises.

use spawnpool::ReportEntry;

const FRAMES_BETWEEN_LOOKS: u64 = 5;
/// A game that is warming up rises for fewer looks in a row than this.
const SUSPICIOUS_RISES: u32 = 16;

/// The game's tree keeps its shape, so an owner is known by its position in the report.
#[derive(Default)]
pub(super) struct OwnerGrowth {
    owners: Vec<Trend>,
    next_look: u64,
}

#[derive(Clone, Copy, Default)]
struct Trend {
    unfreed: u64,
    rises: u32,
}

impl OwnerGrowth {
    pub(super) fn observe(&mut self, frame: u64, entries: &[ReportEntry]) {
        if frame < self.next_look {
            return;
        }
        self.next_look = frame + FRAMES_BETWEEN_LOOKS;
        self.owners.resize(entries.len(), Trend::default());
        for (trend, entry) in self.owners.iter_mut().zip(entries) {
            let unfreed = entry.stats.allocs - entry.stats.frees;
            trend.rises = if unfreed < trend.unfreed {
                0
            } else {
                trend.rises + u32::from(unfreed > trend.unfreed)
            };
            trend.unfreed = unfreed;
        }
    }

    pub(super) fn is_growing(&self, position: usize) -> bool {
        self.owners.get(position).is_some_and(|trend| trend.rises >= SUSPICIOUS_RISES)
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
