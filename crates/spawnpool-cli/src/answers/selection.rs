//! The part of a run that is asked about.

use std::ops::Range;

use crate::profile::{Moment, Profile};

#[derive(Clone)]
pub(crate) struct Selection {
    pub(crate) frames: Range<u64>,
    /// The positions of the marks at which it begins and ends, within its first frame and its last.
    pub(crate) marks: [Option<usize>; 2],
    /// The user chose the stretch.
    pub(crate) is_chosen: bool,
    pub(crate) filter: Filter,
}

#[derive(Clone, clap::Args)]
pub(crate) struct Filter {
    /// Look only at the lines in a program or library whose file name contains this; it may be given more than once
    #[arg(long = "module", value_name = "NAME")]
    pub(crate) modules: Vec<String>,
    /// Look only at what a thread allocated whose name contains this; it may be given more than once
    #[arg(long = "thread", value_name = "NAME")]
    pub(crate) threads: Vec<String>,
}

impl Filter {
    pub(crate) fn is_empty(&self) -> bool {
        self.modules.is_empty() && self.threads.is_empty()
    }

    /// `parts` is either of its lists.
    pub(crate) fn passes(parts: &[String], name: &str) -> bool {
        parts.is_empty() || parts.iter().any(|part| name.contains(part))
    }
}

impl Selection {
    pub(crate) const ALL: Self = Self {
        frames: 0..u64::MAX,
        marks: [None; 2],
        is_chosen: false,
        filter: Filter { modules: Vec::new(), threads: Vec::new() },
    };

    /// Without the start-up and the shutdown, if the run has frames to tell them by.
    pub(crate) fn of_play(profile: &Profile) -> Self {
        match profile.frames {
            ..2 => Self::ALL,
            frames => Self { frames: 1..frames, ..Self::ALL },
        }
    }

    /// Whether it has a peak of its own, which only the samples can give.
    pub(crate) fn is_narrowed(&self) -> bool {
        self.is_chosen || !self.filter.is_empty()
    }

    pub(super) fn has_begun(&self, now: Moment) -> bool {
        self.marks[0].map_or(now.frame >= self.frames.start, |mark| now.marks > mark as u64)
    }

    pub(super) fn has_ended(&self, now: Moment) -> bool {
        self.marks[1].map_or(now.frame >= self.frames.end, |mark| now.marks > mark as u64)
    }

    /// What the game counted before it and after it.
    pub(super) fn live_bytes(&self, profile: &Profile) -> [u64; 2] {
        let [first, last] = self.marks.map(|mark| mark.map(|at| profile.marks[at].live_bytes));
        let at_the_end = match profile.frames {
            0 => profile.last_live_bytes(),
            frames => profile.by_frame.live_before(self.frames.end.min(frames)),
        };
        [
            first.unwrap_or(profile.by_frame.live_before(self.frames.start)),
            last.unwrap_or(at_the_end),
        ]
    }

    /// By the game's count, no moment of it had more live bytes than this.
    pub(super) fn ceiling(&self, profile: &Profile) -> u64 {
        let Range { start, end } = self.frames;
        let columns = profile.by_frame.columns.iter().filter(|it| it.start < end && it.end > start);
        let highest = columns.map(|column| column.peak_bytes).max();
        highest.filter(|_| end <= profile.frames).unwrap_or(profile.peak.bytes)
    }

    /// In frames if the run has any, and otherwise in milliseconds.
    pub(super) fn times(&self, profile: &Profile) -> Range<u64> {
        let [start, end] = self.marks.map(|mark| mark.map(|mark| profile.marks[mark].ms));
        match profile.frames {
            0 => start.unwrap_or(0)..end.unwrap_or(profile.milliseconds).saturating_add(1),
            frames => self.frames.start..self.frames.end.min(frames),
        }
    }
}
