//! Sizes the runs of a pool's shares.

use crate::profile::Runs;

/// The sizes that a first run can have, and the room in a further one.
const FIRST_BYTES: [u64; 7] = [64, 128, 192, 256, 320, 384, 448];
const FURTHER_BYTES: u64 = 480;
/// A first run holds the peak of all but one in this many shares.
const SHARES_FOR_AN_OUTLIER: u64 = 8;

/// What a plan reserves, before its headroom.
pub(super) struct PlannedRuns {
    pub(super) shares: u64,
    pub(super) first_bytes: u64,
    pub(super) further: u64,
}

impl PlannedRuns {
    /// `more_bytes` is what the values will take beyond what they did, if the plan's classes are coarser.
    pub(super) fn of(recorded: &Runs, more_bytes: u64) -> Self {
        let over = |bytes: u64| recorded.over.get(&bytes).copied().unwrap_or(0);
        let largest = FIRST_BYTES[FIRST_BYTES.len() - 1];
        let holds_most =
            |&bytes: &u64| more_bytes == 0 && over(bytes) <= over(0) / SHARES_FOR_AN_OUTLIER;
        let first_bytes = FIRST_BYTES.into_iter().find(holds_most).unwrap_or(largest);
        // The recorded first runs may have been large enough for shares that this one is too small for.
        let outliers = over(first_bytes).saturating_sub(over(largest));
        let for_coarser_classes = more_bytes.div_ceil(FURTHER_BYTES / 2);
        let further = recorded.further.saturating_add(outliers).saturating_add(for_coarser_classes);
        Self { shares: recorded.shares, first_bytes, further }
    }

    pub(super) fn bytes(&self) -> u64 {
        let first = self.shares.saturating_mul(self.first_bytes);
        first.saturating_add(self.further.saturating_mul(FURTHER_BYTES))
    }
}

#[test]
fn a_first_run_holds_most_shares_and_the_others_get_further_runs() {
    let over = [(0, 800), (64, 700), (128, 90), (192, 90), (448, 10)].into();
    let recorded = Runs { shares: 1000, over, further: 30, ..Runs::default() };
    let sizes = |more_bytes| {
        let PlannedRuns { shares, first_bytes, further } = PlannedRuns::of(&recorded, more_bytes);
        (shares, first_bytes, further)
    };
    assert_eq!([sizes(0), sizes(2400)], [(1000, 128, 110), (1000, 448, 40)]);
}
