//! Where a moment lies on the page's timeline.
//!
//! A tick is a frame, or a millisecond in a run with no frames. Marks share their tick evenly, so that a level which
//! loads within one frame can still be chosen.

use crate::answers::Selection;
use crate::profile::{Mark, Moment, Profile};

/// JavaScript counts exactly up to about here, with room for the marks' fractions.
const LAST_TICK: u64 = 1 << 32;

pub(super) struct Clock {
    pub(super) has_frames: bool,
    /// One past the last tick. What comes after the last frame has a tick of its own.
    pub(super) end: u64,
    /// The position of each mark.
    pub(super) marks: Vec<f64>,
}

impl Clock {
    pub(super) fn of(profile: &Profile) -> Self {
        let has_frames = profile.frames > 0;
        let last = (if has_frames { profile.frames } else { profile.milliseconds }).min(LAST_TICK);
        let tick = |mark: &Mark| (if has_frames { mark.frame } else { mark.ms }).min(last);
        let mut marks = Vec::<f64>::new();
        for together in profile.marks.chunk_by(|a, b| tick(a) == tick(b)) {
            for rank in 1..=together.len() {
                let position =
                    tick(&together[0]) as f64 + rank as f64 / (together.len() + 1) as f64;
                marks.push(position.max(marks.last().copied().unwrap_or(0.0)));
            }
        }
        Self { has_frames, end: last + 1, marks }
    }

    pub(super) fn position(&self, moment: Moment) -> f64 {
        let tick =
            (if self.has_frames { moment.frame } else { moment.ms }).min(self.end - 1) as f64;
        let (passed, ahead) = self.marks.split_at(self.marks.len().min(moment.marks as usize));
        let tick = ahead.first().map_or(tick, |next| tick.min(next.next_down()));
        passed.last().map_or(tick, |&last| tick.max(last))
    }

    pub(super) fn range_of(&self, selection: &Selection) -> [f64; 2] {
        let frames = &selection.frames;
        let ticks = if self.has_frames { [frames.start, frames.end] } else { [0, self.end] };
        [0, 1].map(|at| {
            selection.marks[at].map_or(ticks[at].min(self.end) as f64, |mark| self.marks[mark])
        })
    }
}
