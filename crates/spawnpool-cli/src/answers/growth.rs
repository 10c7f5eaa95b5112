//! The lines that grow steadily.
//!
//! It is the owners' test of `report/leaks.rs`, made coarser for estimates: a line's floor must rise from
//! one stretch of the run to the next, and in all by more than its samples could by chance.

use std::ops::AddAssign;

use super::entry::LineSum;
use super::tally::CHECKPOINTS;
use super::{Analysis, Estimate, Tally};
use crate::profile::Profile;

/// The checkpoints run from the first of these parts of the run to the second.
const STRETCH: (f64, f64) = (0.15, 0.96);
const FLOORS: usize = 5;

pub(super) fn checkpoint_time(profile: &Profile, checkpoint: usize) -> u64 {
    let part = STRETCH.0 + (STRETCH.1 - STRETCH.0) * checkpoint as f64 / (CHECKPOINTS - 1) as f64;
    (part * profile.end() as f64) as u64
}

/// From the first checkpoint to the last, in frames or milliseconds.
pub(crate) fn span(profile: &Profile) -> std::ops::Range<u64> {
    checkpoint_time(profile, 0)..checkpoint_time(profile, CHECKPOINTS - 1)
}

/// Live bytes at each checkpoint.
#[derive(Clone, Copy, Default)]
pub(crate) struct Course {
    bytes: [f64; CHECKPOINTS],
    doubts: [f64; 3],
    was_resized: bool,
}

impl AddAssign for Course {
    fn add_assign(&mut self, other: Self) {
        self.bytes.iter_mut().zip(other.bytes).for_each(|(ours, theirs)| *ours += theirs);
        self.doubts.iter_mut().zip(other.doubts).for_each(|(ours, theirs)| *ours += theirs);
        self.was_resized = self.was_resized.max(other.was_resized);
    }
}

impl Course {
    pub(crate) fn of(tally: &Tally) -> Self {
        Self {
            bytes: tally.checkpoints.map(f64::from),
            doubts: tally.doubts.map(f64::from),
            was_resized: tally.was_resized,
        }
    }

    pub(crate) fn negated(&self) -> Self {
        Self { bytes: self.bytes.map(|bytes| -bytes), ..*self }
    }

    pub(crate) fn growth(&self) -> f64 {
        self.bytes[CHECKPOINTS - 1] - self.bytes[0]
    }

    /// From the first checkpoint or from the middle one: the growth, and the steps between its floors.
    fn since(&self, is_late: bool) -> (Estimate, Vec<f64>) {
        let bytes = &self.bytes[usize::from(is_late) * CHECKPOINTS / 2..];
        let floor = |stretch: &[f64]| stretch.iter().copied().fold(f64::MAX, f64::min);
        let floors = Vec::from_iter(bytes.chunks(bytes.len() / FLOORS).map(floor));
        let variance = self.doubts[usize::from(is_late)] + self.doubts[2];
        let steps = floors.windows(2).map(|pair| pair[1] - pair[0]).collect();
        (Estimate { value: bytes[bytes.len() - 1] - bytes[0], variance }, steps)
    }

    /// Whether it fits the steady growth that its owner is known to have.
    pub(crate) fn shares_in_growth(&self) -> bool {
        let steps = || self.bytes.windows(2).map(|pair| pair[1] - pair[0]);
        let doubles = self.was_resized
            && steps().all(|step| step >= 0.0)
            && steps().filter(|&step| step > 0.0).count() >= 2;
        let rises = |(growth, steps): (Estimate, Vec<f64>)| {
            let rising = steps.iter().filter(|&&step| step > growth.value / 50.0).count();
            growth.is_above_noise(2.0)
                && rising >= FLOORS - 2
                && steps.iter().all(|&step| step > -growth.value / 10.0)
        };
        doubles || rises(self.since(false)) || rises(self.since(true))
    }

    /// Whether it is a leak on its own evidence: an even rise that does not slow down, and is far beyond chance.
    pub(crate) fn leaks(&self) -> bool {
        let (growth, steps) = self.since(false);
        let rising = self.bytes.windows(2).filter(|pair| pair[1] > pair[0]).count();
        let is_even = steps.iter().all(|&step| (0.08..0.45).contains(&(step / growth.value)));
        growth.is_above_noise(5.0)
            && growth.value >= 1024.0
            && is_even
            && steps[3] >= 0.5 * steps[0]
            && 4 * rising >= 3 * CHECKPOINTS
    }
}

impl Analysis<'_> {
    /// The courses of the lines, over their sites whose path is wanted, those that grew most first.
    pub(crate) fn courses(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<LineSum<Course>> {
        let wanted = self
            .each_tally()
            .filter(|&(site, _)| is_wanted(self.sites.all[site as usize].origin.path as usize));
        self.by_line(wanted.map(|(site, tally)| (site, Course::of(tally))), Course::growth)
    }
}

#[test]
fn a_leak_shares_in_growth_and_a_load_a_working_set_or_a_few_samples_do_not() {
    let course = |variance, bytes: fn(usize) -> usize| Course {
        bytes: std::array::from_fn(|at| bytes(at) as f64),
        doubts: [0.0, 0.0, variance],
        was_resized: false,
    };
    let verdicts = [
        course(0.0, |at| 1000 * at),
        course(0.0, |at| 1000 * at.saturating_sub(10)),
        course(0.0, |at| if at > 12 { 1 << 20 } else { 0 }),
        course(0.0, |at| at * 7919 % 23 * 1000),
        course(1e8, |at| 1000 * at),
    ];
    assert_eq!(verdicts.map(|course| course.shares_in_growth()), [true, true, false, false, false]);
    assert_eq!(verdicts.map(|course| course.leaks()), [true, false, false, false, false]);
}
