//! The pass over the events that fills the tallies.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::growth::checkpoint_time;
use super::sizes::{Habits, rounded};
use super::tally::{CHECKPOINTS, Estimate, Held, Tally};
use super::{CallTree, SampledSites};
use crate::failure::Failure;
use crate::profile::{Kind, Listener, Moment, Origin, Profile, Sample, Source};

/// Without frames, what is freed this soon is temporary.
const SHORT_LIFE_MS: u64 = 16;

/// The part of the run that is asked about.
#[derive(Clone)]
pub(crate) struct Frames {
    pub(crate) range: Range<u64>,
    /// The user chose it, so the peak is the highest moment within it.
    pub(crate) is_chosen: bool,
}

impl Frames {
    pub(crate) const ALL: Self = Self { range: 0..u64::MAX, is_chosen: false };

    /// Without the start-up and the shutdown, if the run has frames to tell them by.
    pub(crate) fn of_play(profile: &Profile) -> Self {
        match profile.frames {
            ..2 => Self::ALL,
            frames => Self { range: 1..frames, is_chosen: false },
        }
    }
}

/// The peak that the game marked, and that of the samples.
const MARKED: usize = 0;
const SAMPLED: usize = 1;

pub(crate) struct Analysis<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) frames: Frames,
    pub(crate) sites: SampledSites,
    /// By site.
    pub(crate) tallies: Vec<Tally>,
    /// By line.
    pub(super) habits: Vec<Habits>,
    pub(crate) samples: u64,
    /// Every call was sampled.
    pub(crate) is_exact: bool,
    /// For each frame that was asked about, the calls and bytes of each site.
    pub(super) in_frames: HashMap<u64, HashMap<u32, [f64; 2]>>,
    /// For each small size of the heap, rounded: the calls, and the bytes that they asked for.
    pub(crate) asked: BTreeMap<u64, [f64; 2]>,
    pub(super) now: Moment,
    /// The highest of the samples in the range, with their padding.
    pub(super) sampled_peak: (f64, Moment),
    peaks: [u64; 2],
    /// The game has marked a peak, which lasts until the next free.
    is_at_marked_peak: bool,
    live_bytes: f64,
    checkpoints: usize,
    /// 0 before the range, 1 within it and 2 after it.
    stage: u8,
}

impl<'a> Analysis<'a> {
    /// It also keeps what allocated in each of the frames `of_interest`.
    pub(crate) fn of(
        (source, profile): (&Source, &'a Profile),
        tree: CallTree,
        frames: Frames,
        of_interest: impl Iterator<Item = u64>,
    ) -> Result<Self, Failure> {
        let (tallies, habits, samples, asked, now, sampled_peak) = Default::default();
        let (peaks, is_at_marked_peak, live_bytes, checkpoints, stage) = Default::default();
        let (sites, in_frames) =
            (SampledSites::new(tree), of_interest.map(|frame| (frame, HashMap::new())).collect());
        let mut this = Self {
            profile,
            frames,
            sites,
            tallies,
            habits,
            samples,
            is_exact: true,
            in_frames,
            asked,
            now,
            sampled_peak,
            peaks,
            is_at_marked_peak,
            live_bytes,
            checkpoints,
            stage,
        };
        this.advance_to(Moment::default());
        profile.replay(source, &mut this)?;
        this.settle_marked_peak();
        let last = Moment {
            frame: this.now.frame.max(profile.frames),
            ms: this.now.ms.max(profile.milliseconds),
        };
        this.advance_to(Moment { frame: u64::MAX, ms: u64::MAX });
        this.now = last;
        this.is_exact &= this.samples > 0 && profile.lost_events == 0;
        Ok(this)
    }

    /// Whether the peak is that of the samples, and not the one that the game marked.
    pub(super) fn has_own_peak(&self) -> bool {
        self.frames.is_chosen || self.is_exact
    }

    pub(crate) fn at_peak(&self, tally: &Tally) -> Held {
        tally.at_peak(if self.has_own_peak() { SAMPLED } else { MARKED }, self.peaks)
    }

    /// For each frame that was asked about, this many of the sites with most calls, and with most bytes.
    pub(crate) fn sites_of_interest(&self, most: usize) -> impl Iterator<Item = u32> {
        self.in_frames.values().flat_map(|sites| [(sites, 0), (sites, 1)]).flat_map(
            move |(sites, by)| {
                let mut sites = Vec::from_iter(sites);
                sites.sort_by(|a, b| b.1[by].total_cmp(&a.1[by]).then(a.0.cmp(b.0)));
                sites.into_iter().take(most).map(|(&site, _)| site)
            },
        )
    }

    /// How many the range has, if the run has any.
    pub(crate) fn frame_count(&self) -> Option<f64> {
        let Range { start, end } = self.frames.range;
        (self.profile.frames > 0)
            .then(|| end.min(self.profile.frames).saturating_sub(start).max(1) as f64)
    }

    /// In frames if the run has any, and otherwise in milliseconds.
    pub(super) fn clock(&self, moment: Moment) -> f64 {
        (if self.profile.frames > 0 { moment.frame } else { moment.ms }) as f64
    }

    pub(crate) fn is_temporary(profile: &Profile, born: Moment, now: Moment) -> bool {
        if profile.frames > 0 { born.frame == now.frame } else { now.ms - born.ms <= SHORT_LIFE_MS }
    }

    fn settle_marked_peak(&mut self) {
        self.peaks[MARKED] += u64::from(std::mem::take(&mut self.is_at_marked_peak));
    }

    fn change(&mut self, sample: &Sample, sign: i8) {
        self.tallies[sample.site as usize].change(sample, sign, self.peaks);
        self.live_bytes +=
            f64::from(sign) * sample.calls() * (sample.size as f64 + f64::from(sample.padding));
        let (now, born, calls) =
            (self.clock(self.now), self.clock(sample.born), f64::from(sign) * sample.calls());
        let habits = &mut self.habits[self.sites.all[sample.site as usize].line as usize];
        habits.lifetimes += sample.calls() * (now - born);
        habits.births += calls * born;
        habits.live_count += Estimate { value: calls, variance: calls * (sample.calls() - 1.0) };
        if sign > 0 {
            habits.highest_count.raise(habits.live_count);
        }
    }

    fn look_for_peak(&mut self) {
        if self.live_bytes > self.sampled_peak.0 && (self.stage == 1 || !self.frames.is_chosen) {
            self.sampled_peak = (self.live_bytes, self.now);
            self.peaks[SAMPLED] += 1;
        }
    }
}

impl Listener for Analysis<'_> {
    fn site_of(&mut self, origin: Origin) -> u32 {
        let site = self.sites.number_of(origin);
        self.tallies.resize_with(self.sites.all.len(), Tally::default);
        self.habits.resize_with(self.sites.lines.len(), Habits::default);
        site
    }

    fn advance_to(&mut self, now: Moment) {
        if self.stage == 0 && now.frame >= self.frames.range.start {
            self.tallies.iter_mut().for_each(|tally| tally.at_start = tally.live.bytes);
            (self.stage, self.now.frame) = (1, self.frames.range.start);
            self.look_for_peak();
        }
        if self.stage == 1 && now.frame >= self.frames.range.end {
            self.tallies.iter_mut().for_each(|tally| tally.at_end = tally.live.bytes);
            self.stage = 2;
        }
        let time = if self.profile.runs_by_frames() { now.frame } else { now.ms };
        while self.checkpoints < CHECKPOINTS
            && time >= checkpoint_time(self.profile, self.checkpoints)
        {
            let doubt =
                [0, CHECKPOINTS / 2, CHECKPOINTS - 1].iter().position(|&at| at == self.checkpoints);
            for tally in &mut self.tallies {
                tally.checkpoints[self.checkpoints] = tally.live.bytes.value as f32;
                doubt.inspect(|&at| tally.doubts[at] = tally.live.bytes.variance as f32);
            }
            self.checkpoints += 1;
        }
        self.now = now;
    }

    fn allocated(&mut self, sample: &Sample) {
        self.change(sample, 1);
        self.look_for_peak();
        (self.samples, self.is_exact) = (self.samples + 1, self.is_exact && sample.weight == 1.0);
        let (site, tally) =
            (&self.sites.all[sample.site as usize], &mut self.tallies[sample.site as usize]);
        tally.allocated_bytes += sample.bytes();
        tally.was_resized |= sample.is_resized || site.grows_a_list;
        let add =
            |sums: &mut [f64; 2]| *sums = [sums[0] + sample.calls(), sums[1] + sample.bytes()];
        if site.origin.source == Kind::Heap && sample.size <= 512 {
            add(self.asked.entry(rounded(sample.size)).or_default());
        }
        if let Some(sites) = self.in_frames.get_mut(&self.now.frame) {
            add(sites.entry(sample.site).or_default());
        }
        if self.stage == 1 {
            tally.calls += Estimate::of(sample, 1.0);
            tally.bytes += sample.bytes();
            self.habits[site.line as usize].add(sample, site.grows_a_list);
        }
    }

    fn freed(&mut self, sample: &Sample) {
        self.settle_marked_peak();
        self.change(sample, -1);
        if self.frames.range.contains(&sample.born.frame)
            && Self::is_temporary(self.profile, sample.born, self.now)
        {
            self.tallies[sample.site as usize].temporary += sample.calls();
        }
    }

    /// The block that made the peak is counted before it is sampled.
    fn peak(&mut self) {
        self.is_at_marked_peak = true;
    }
}
