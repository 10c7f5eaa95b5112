//! The pass over the events that fills the tallies.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::courses::Course;
use super::sizes::{Habits, SLICES, rounded};
use super::spikes::InFrame;
use super::tally::{Estimate, Held, Tally};
use super::{CallTree, Filter, SampledSites, Selection, growth};
use crate::failure::Failure;
use crate::profile::{Kind, Listener, Moment, Origin, Profile, Sample, Source};

/// Without frames, what is freed this soon is temporary.
const SHORT_LIFE_MS: u64 = 16;

/// The peak that the game marked, and that of the samples.
const MARKED: usize = 0;
const SAMPLED: usize = 1;

/// The peaks that one writer has marked.
#[derive(Clone, Copy, Default)]
struct MarkedPeaks {
    count: u64,
    /// There is one more, which lasts until the next free.
    is_open: bool,
}

/// For each sample that pins free room: its site, and those bytes, its calls and its own bytes.
pub(super) type PinSurvey = Vec<(u32, [f64; 3])>;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Before,
    Within,
    After,
}

pub(crate) struct Analysis<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) selection: Selection,
    pub(crate) sites: SampledSites,
    /// By site.
    pub(crate) tallies: Vec<Tally>,
    pub(super) thread_tallies: Vec<Tally>,
    /// By line.
    pub(super) habits: Vec<Habits>,
    pub(super) courses: Vec<Course>,
    /// By line and path.
    course_numbers: HashMap<(u32, u32), u32>,
    /// For each site: its course, and whether its module passes the filter.
    of_site: Vec<(u32, bool)>,
    passing_threads: Vec<bool>,
    pub(crate) samples: u64,
    /// Every call was sampled.
    pub(crate) is_exact: bool,
    /// For each frame that was asked about, what each site did.
    pub(super) in_frames: HashMap<u64, HashMap<u32, InFrame>>,
    /// For each small size of the heap, rounded: the calls, and the bytes that they asked for.
    pub(crate) asked: BTreeMap<u64, [f64; 2]>,
    /// For each writer: the survey that found most before the latest, and the latest.
    pub(super) surveys: Vec<[PinSurvey; 2]>,
    pub(super) now: Moment,
    /// Those of the selection.
    pub(super) times: Range<u64>,
    /// The highest of the samples in the selection, with their padding.
    pub(super) sampled_peak: (f64, Moment),
    sampled_peaks: u64,
    marked_peaks: Vec<MarkedPeaks>,
    live_bytes: f64,
    /// How far those rose within the selection.
    sampled_growth: f64,
    stage: Stage,
    /// How many of `Tally::in_play` have been set.
    moments_in_play: usize,
    is_past_resident_peak: bool,
}

impl<'a> Analysis<'a> {
    /// It also keeps what allocated in each of the frames `of_interest`.
    pub(crate) fn of(
        (source, profile): (&Source, &'a Profile),
        tree: CallTree,
        selection: Selection,
        of_interest: impl Iterator<Item = u64>,
    ) -> Result<Self, Failure> {
        let threads = || {
            [(0, "")]
                .into_iter()
                .chain(profile.threads.iter().map(|(writer, name)| (*writer, &**name)))
        };
        let passes = |(_, name)| Filter::passes(&selection.filter.threads, name);
        let mut this = Self {
            profile,
            sites: SampledSites::new(tree),
            tallies: Vec::new(),
            thread_tallies: threads().map(|(writer, _)| Tally::of_writer(writer)).collect(),
            habits: Vec::new(),
            courses: Vec::new(),
            course_numbers: HashMap::new(),
            of_site: Vec::new(),
            passing_threads: threads().map(passes).collect(),
            samples: 0,
            is_exact: true,
            in_frames: of_interest.map(|frame| (frame, HashMap::new())).collect(),
            asked: BTreeMap::new(),
            surveys: vec![Default::default(); profile.writer_count()],
            now: Moment::default(),
            times: selection.times(profile),
            sampled_peak: Default::default(),
            sampled_peaks: 0,
            marked_peaks: vec![MarkedPeaks::default(); profile.writer_count()],
            live_bytes: 0.0,
            sampled_growth: 0.0,
            stage: Stage::Before,
            moments_in_play: 0,
            is_past_resident_peak: false,
            selection,
        };
        this.advance_to(Moment::default());
        profile.replay(source, &mut this)?;
        (0..profile.writer_count()).for_each(|writer| this.settle_marked_peak(writer));
        this.courses.iter_mut().for_each(Course::settle);
        let last = Moment {
            frame: this.now.frame.max(profile.frames),
            ms: this.now.ms.max(profile.milliseconds),
            ..this.now
        };
        this.advance_to(Moment::NEVER);
        this.now = last;
        this.is_exact &= this.samples > 0 && profile.lost_events == 0;
        this.fit_growth_to_count();
        Ok(this)
    }

    /// A line that makes megabytes anew in each frame seems to gain or lose some, by which of them were sampled. The game
    /// has counted the total, so a gap that noise explains is taken from the sites, each as it is noisy.
    fn fit_growth_to_count(&mut self) {
        let [before, after] = self.selection.live_bytes(self.profile);
        let gap = after as f64 - before as f64 - self.sampled_growth;
        let variance: f64 = self.tallies.iter().map(|tally| tally.growth.variance.max(0.0)).sum();
        if self.selection.filter.is_empty() && gap.abs() < 4.0 * variance.sqrt() {
            for Tally { growth, .. } in &mut self.tallies {
                growth.value += gap * growth.variance.max(0.0) / variance;
            }
        }
    }

    /// Whether the peak is that of the samples, and not the one that the game marked. The events of two writers
    /// are in order only to the millisecond.
    pub(super) fn has_own_peak(&self) -> bool {
        self.selection.is_narrowed() || self.is_exact && self.profile.writer_count() == 1
    }

    fn peaks(&self, writer: usize) -> [u64; 2] {
        [self.marked_peaks[writer].count, self.sampled_peaks]
    }

    pub(crate) fn at_peak(&self, tally: &Tally) -> Held {
        tally.at_peak(if self.has_own_peak() { SAMPLED } else { MARKED }, self.peaks(tally.writer))
    }

    /// For a frame that was asked about, this many of the sites with most calls, and with most bytes.
    pub(crate) fn sites_of_interest(&self, frame: u64, most: usize) -> impl Iterator<Item = u32> {
        let measures: [fn(&InFrame) -> f64; 2] = [|did| did.calls, |did| did.bytes];
        measures.into_iter().flat_map(move |measure| {
            let mut sites = Vec::from_iter(self.in_frames.get(&frame).into_iter().flatten());
            sites.sort_by(|a, b| measure(b.1).total_cmp(&measure(a.1)).then(a.0.cmp(b.0)));
            sites.into_iter().take(most).map(|(&site, _)| site)
        })
    }

    /// How many the selection has, if the run has any.
    pub(crate) fn frame_count(&self) -> Option<f64> {
        (self.profile.frames > 0).then(|| self.duration() as f64)
    }

    /// That of the selection, by `clock`.
    pub(super) fn duration(&self) -> u64 {
        self.times.end.saturating_sub(self.times.start).max(1)
    }

    /// In frames if the run has any, and otherwise in milliseconds.
    pub(super) fn clock(&self, moment: Moment) -> f64 {
        (if self.profile.frames > 0 { moment.frame } else { moment.ms }) as f64
    }

    pub(crate) fn is_temporary(profile: &Profile, born: Moment, now: Moment) -> bool {
        if profile.frames > 0 { born.frame == now.frame } else { now.ms - born.ms <= SHORT_LIFE_MS }
    }

    pub(crate) fn passes_filter(&self, site: u32, thread: u32) -> bool {
        self.of_site[site as usize].1 && self.passing_threads[thread as usize]
    }

    fn settle_marked_peak(&mut self, writer: usize) {
        let peaks = &mut self.marked_peaks[writer];
        peaks.count += u64::from(std::mem::take(&mut peaks.is_open));
    }

    fn add_to_course(&mut self, site: u32, change: Estimate, is_resize: bool) {
        let course = &mut self.courses[self.of_site[site as usize].0 as usize];
        course.add(self.profile.time_of(self.now), change, is_resize);
    }

    fn change(&mut self, sample: &Sample, sign: i8) {
        let peaks = self.peaks(self.tallies[sample.site as usize].writer);
        self.tallies[sample.site as usize].change(sample, sign, peaks);
        self.thread_tallies[sample.thread as usize].change(sample, sign, peaks);
        let (bytes, is_new, sign) =
            (Estimate::of(sample, sample.size as f64), sign > 0, f64::from(sign));
        let change = Estimate { value: sign * bytes.value, variance: sign * bytes.variance };
        self.add_to_course(sample.site, change, is_new && sample.is_resized);
        if let Some(sites) = self.in_frames.get_mut(&self.now.frame) {
            let source = self.sites.all[sample.site as usize].origin.source;
            sites.entry(sample.site).or_default().add(sample, is_new, source);
        }
        let (now, born, calls) =
            (self.clock(self.now), self.clock(sample.born), sign * sample.calls());
        let with_padding = calls * (sample.size as f64 + f64::from(sample.padding));
        self.live_bytes += with_padding;
        if self.stage == Stage::Within {
            let is_older = !self.selection.has_begun(sample.born);
            let variance = if is_older { bytes.variance } else { change.variance };
            self.tallies[sample.site as usize].growth += Estimate { variance, ..change };
            self.sampled_growth += with_padding;
        }
        let habits = &mut self.habits[self.sites.all[sample.site as usize].line as usize];
        habits.lifetimes += sample.calls() * (now - born);
        habits.births += calls * born;
        habits.live_count += Estimate { value: calls, variance: calls * (sample.calls() - 1.0) };
        if is_new {
            habits.highest_count.raise(habits.live_count);
        }
    }

    fn look_for_peak(&mut self) {
        let counts = self.stage == Stage::Within || !self.selection.is_chosen;
        if self.live_bytes > self.sampled_peak.0 && counts {
            self.sampled_peak = (self.live_bytes, self.now);
            self.sampled_peaks += 1;
        }
    }
}

impl Listener for Analysis<'_> {
    fn site_of(&mut self, origin: Origin) -> u32 {
        let number = self.sites.number_of(origin);
        if number as usize == self.tallies.len() {
            let site = &self.sites.all[number as usize];
            self.tallies
                .push(Tally::of_writer(self.profile.paths.all[origin.path as usize].writer));
            self.habits.resize_with(self.sites.lines.len(), Habits::default);
            let course =
                *self.course_numbers.entry((site.line, origin.path)).or_insert_with(|| {
                    self.courses.push(Course::default());
                    self.courses.len() as u32 - 1
                });
            self.courses[course as usize].sites.push(number);
            self.courses[course as usize].is_a_list |= site.inside.grows_a_list;
            let module = &self.sites.module_of(site.line).name;
            self.of_site.push((course, Filter::passes(&self.selection.filter.modules, module)));
        }
        number
    }

    fn advance_to(&mut self, now: Moment) {
        if self.stage == Stage::Before && self.selection.has_begun(now) {
            (self.stage, self.now.frame) = (Stage::Within, self.selection.frames.start);
            self.look_for_peak();
        }
        if self.stage == Stage::Within && self.selection.has_ended(now) {
            self.tallies.iter_mut().for_each(|tally| tally.at_end = tally.held());
            self.stage = Stage::After;
        }
        for (at, time) in growth::play(self.profile.end()).into_iter().enumerate() {
            if self.moments_in_play == at && self.profile.time_of(now) >= time {
                self.tallies.iter_mut().for_each(|tally| tally.in_play[at] = tally.held().value);
                self.moments_in_play += 1;
            }
        }
        if !self.is_past_resident_peak && now.ms > self.profile.resident.peak.nearest.ms {
            self.tallies.iter_mut().for_each(|tally| tally.mapped_at_resident_peak = tally.mapped);
            self.is_past_resident_peak = true;
        }
        self.now = now;
    }

    fn allocated(&mut self, sample: &Sample) {
        (self.samples, self.is_exact) = (self.samples + 1, self.is_exact && sample.weight == 1.0);
        if !self.passes_filter(sample.site, sample.thread) {
            return;
        }
        self.change(sample, 1);
        self.look_for_peak();
        let elapsed = self.clock(self.now) - self.times.start as f64;
        let slice = ((elapsed * SLICES as f64 / self.duration() as f64) as usize).min(SLICES - 1);
        let (site, tally) =
            (&self.sites.all[sample.site as usize], &mut self.tallies[sample.site as usize]);
        tally.allocated_bytes += sample.bytes();
        if site.origin.source == Kind::Heap && sample.size <= 512 {
            let sums = self.asked.entry(rounded(sample.size)).or_default();
            *sums = [sums[0] + sample.calls(), sums[1] + sample.bytes()];
        }
        if self.stage == Stage::Within {
            for tally in [tally, &mut self.thread_tallies[sample.thread as usize]] {
                tally.calls += Estimate::of(sample, 1.0);
                tally.bytes += sample.bytes();
            }
            self.habits[site.line as usize].add(sample, site.inside.grows_a_list, slice);
        }
    }

    fn freed(&mut self, sample: &Sample) {
        self.settle_marked_peak(self.tallies[sample.site as usize].writer);
        if !self.passes_filter(sample.site, sample.thread) {
            return;
        }
        self.change(sample, -1);
        if self.selection.has_begun(sample.born)
            && !self.selection.has_ended(sample.born)
            && Self::is_temporary(self.profile, sample.born, self.now)
        {
            self.tallies[sample.site as usize].temporary += sample.calls();
        }
    }

    fn mapped(&mut self, site: u32, thread: u32, bytes: f64) {
        if self.passes_filter(site, thread) {
            let tally = &mut self.tallies[site as usize];
            tally.mapped += bytes;
            tally.growth.value += if self.stage == Stage::Within { bytes } else { 0.0 };
            self.add_to_course(site, Estimate { value: bytes, variance: 0.0 }, false);
        }
    }

    /// The block that made the peak is counted before it is sampled.
    fn peak(&mut self, writer: usize) {
        self.marked_peaks[writer].is_open = true;
    }

    fn survey(&mut self, writer: usize) {
        let [best, latest] = &mut self.surveys[writer];
        let latest = std::mem::take(latest);
        if pinned_in(&latest) > pinned_in(best) {
            *best = latest;
        }
    }

    fn pins(&mut self, sample: &Sample, bytes: f64) {
        if self.passes_filter(sample.site, sample.thread) {
            let [_, latest] = &mut self.surveys[self.tallies[sample.site as usize].writer];
            latest.push((sample.site, [bytes, sample.calls(), sample.bytes()]));
        }
    }
}

pub(super) fn pinned_in(survey: &PinSurvey) -> u64 {
    survey.iter().map(|(_, [bytes, ..])| bytes).sum::<f64>() as u64
}
