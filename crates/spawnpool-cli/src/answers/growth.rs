//! The one test for steady growth: of an owner, a line or a part of the resident size.
//!
//! The run is cut into a hundred cells, and only the lowest value in each counts, since what has leaked is there even
//! at the quietest moment. A leak lifts that floor evenly, or by the same step again and again, and has not stopped.
//! A load stops, a cache rises less and less, and churn leaves the floor flat.

use std::ops::{AddAssign, Neg, Range};

use crate::profile::Series;

const CELLS: usize = 100;
/// The cells from here on may hold the shutdown.
const PLAY_ENDS: usize = 96;
/// Those before this may hold the warm-up.
const WARM: usize = 16;
const WINDOWS: usize = 10;
/// The stretches in which an even rise is looked for: the first cell, and the cells in each of its windows.
const STRETCHES: [(usize, usize); 7] =
    [(WARM, 8), (46, 5), (66, 3), (76, 2), (80, 2), (86, 1), (90, 1)];
/// A rise that takes more cells is no step.
const LONGEST_STEP: usize = 12;
/// A few steps, or a short stretch, are more easily chance than a long rise, and so must come to this much.
const LEAST_BRIEF_BYTES: f64 = 16384.0;
/// With fewer readings, nothing is judged.
pub(crate) const LEAST_READINGS: u64 = 20;

/// The ends of the warm-up and of play, in a run of this length.
pub(crate) fn play(end: u64) -> [u64; 2] {
    [WARM, PLAY_ENDS].map(|cell| start_of(cell, end))
}

fn start_of(cell: usize, end: u64) -> u64 {
    (cell as u128 * u128::from(end) / CELLS as u128) as u64
}

/// The lowest bytes in each cell.
#[derive(Clone)]
pub(crate) struct Floors {
    bytes: [f64; CELLS],
    /// That of the bytes at their highest, if they are estimates.
    variance: f64,
}

pub(crate) struct Growth {
    pub(crate) bytes: f64,
    /// The part of the run over which it gained those.
    pub(crate) part_of_run: f64,
    /// It came in steps, and this many.
    pub(crate) steps: Option<usize>,
    /// The floor of each of these is above that of the one before.
    stages: Vec<Range<usize>>,
}

impl Default for Floors {
    fn default() -> Self {
        Self { bytes: [0.0; CELLS], variance: 0.0 }
    }
}

impl AddAssign for Floors {
    fn add_assign(&mut self, other: Self) {
        self.bytes.iter_mut().zip(other.bytes).for_each(|(ours, theirs)| *ours += theirs);
        self.variance += other.variance;
    }
}

impl Neg for Floors {
    type Output = Self;

    fn neg(self) -> Self {
        Self { bytes: self.bytes.map(|bytes| -bytes), ..self }
    }
}

impl Floors {
    /// `end` is that of the run, by the clock of the series.
    pub(crate) fn of(series: &Series, end: u64, variance: f64) -> Self {
        let floor = |cell| series.lowest_in(start_of(cell, end)..start_of(cell + 1, end)) as f64;
        Self { bytes: std::array::from_fn(floor), variance }
    }

    fn lowest_in(&self, cells: Range<usize>) -> f64 {
        self.bytes[cells].iter().copied().fold(f64::MAX, f64::min)
    }

    fn highest_in(&self, cells: Range<usize>) -> f64 {
        self.bytes[cells].iter().copied().fold(f64::MIN, f64::max)
    }

    pub(crate) fn is_beyond_chance(&self, gain: f64) -> bool {
        gain > 2.0 * self.variance.sqrt()
    }

    /// Growth of at least `least_bytes`, and far beyond what samples could show by chance.
    pub(crate) fn steady_growth(&self, least_bytes: f64) -> Option<Growth> {
        let least = least_bytes.max(5.0 * self.variance.sqrt());
        if self.highest_in(0..CELLS) - self.lowest_in(0..CELLS) < 0.6 * least {
            return None;
        }
        let even = STRETCHES.into_iter().find_map(|stretch| self.even_rise(stretch, least));
        even.or_else(|| self.in_steps(least.max(LEAST_BRIEF_BYTES)))
    }

    fn windows(&self, (first, width): (usize, usize)) -> [f64; WINDOWS] {
        std::array::from_fn(|at| self.lowest_in(first + at * width..first + (at + 1) * width))
    }

    fn even_rise(&self, stretch @ (first, width): (usize, usize), least: f64) -> Option<Growth> {
        let (floors, cells) = (self.windows(stretch), width * WINDOWS);
        let steps = differences(&floors);
        let (usual, early, late) = (median(&steps), median(&steps[..3]), median(&steps[6..]));
        // A load among the steps is no part of the rate.
        let ordinary = Vec::from_iter(steps.iter().filter(|step| step.abs() <= 3.0 * usual));
        let mean = ordinary.iter().copied().sum::<f64>() / ordinary.len().max(1) as f64;
        let (bytes, pace) = (mean * WINDOWS as f64, mean / width as f64);
        let is_even = steps.iter().filter(|&&step| step < usual / 5.0).count() <= 1
            && late >= 0.45 * usual.max(early)
            && floors[WINDOWS - 1] - floors[0] >= 0.6 * bytes;
        // A late one must be new. Otherwise it is one tooth of a saw, or the tail of a cache that fills.
        let earlier_pace = median(&differences(&self.windows((22, 3)))) / 3.0;
        let is_new = || {
            bytes >= LEAST_BRIEF_BYTES
                && self.highest_in(0..first) < floors[WINDOWS / 2]
                && earlier_pace < pace / 2.0
        };
        let is_slowing =
            first > WARM && late < 0.7 * early && early / (width as f64) < earlier_pace;
        // A fall at the very end is the shutdown. A few samples can leave a gap there by chance.
        let (expected, sample_bytes) = (7.0 * pace, self.variance / bytes);
        let has_stopped = (self.bytes[98] - self.bytes[91]).abs() < expected / 5.0
            && expected > 4.0 * sample_bytes;
        let stage = |at| first + 2 * at * width..first + 2 * (at + 1) * width;
        (bytes >= least
            && is_even
            && !has_stopped
            && !is_slowing
            && (first < CELLS / 2 || is_new()))
        .then(|| {
            let (part_of_run, stages) = (cells as f64 / CELLS as f64, (0..WINDOWS / 2).map(stage));
            Growth { bytes, part_of_run, steps: None, stages: stages.collect() }
        })
    }

    /// What is never given back after each cell.
    fn kept(&self) -> Vec<f64> {
        (0..PLAY_ENDS).map(|cell| self.lowest_in(cell..PLAY_ENDS)).collect()
    }

    /// The rises that are never given back, each with the cells that it took.
    fn lasting_steps(&self) -> Vec<(Range<usize>, f64)> {
        let kept = self.kept();
        let wobbles = Vec::from_iter(differences(&self.bytes).into_iter().map(f64::abs));
        let (least, mut steps) = (4.0 * median(&wobbles), Vec::<(Range<usize>, f64)>::new());
        for (cell, rise) in (1..).zip(differences(&kept)).filter(|&(_, rise)| rise > least) {
            match steps.last_mut() {
                Some((cells, sum)) if cells.end == cell => {
                    (cells.end, *sum) = (cell + 1, *sum + rise)
                }
                _ => steps.push((cell..cell + 1, rise)),
            }
        }
        steps.retain(|(cells, _)| cells.len() <= LONGEST_STEP);
        steps
    }

    /// A leak at each level, or a list that doubles ever more seldom.
    fn in_steps(&self, least: f64) -> Option<Growth> {
        let mut steps = self.lasting_steps();
        let (latest, latest_bytes) = steps.last()?.clone();
        let sizes = Vec::from_iter(steps.iter().map(|step| step.1));
        // The most that was held for a while and then freed. Where there is some, the steps of a working set's lows
        // look like a leak's, so they must be equal, and small beside it, as they are beside a level's load.
        let swing = self.bytes.iter().zip(self.kept()).map(|(held, kept)| held - kept);
        let swing = swing.fold(0.0, f64::max);
        let is_clean = |step: f64| swing <= step / 2.0;
        let doubles = sizes.last_chunk::<4>().is_some_and(|last| {
            last.windows(2).all(|pair| (1.7..2.3).contains(&(pair[1] / pair[0])))
        });
        if doubles {
            steps.drain(..steps.len() - 4);
        } else {
            // The start-up counts only if it left just as much as a level does.
            let usual = median(sizes.get(1..).filter(|later| later.len() >= 2)?);
            let usual = if sizes.len() == 3 { sizes[1].min(usual) } else { usual };
            steps.retain(|(cells, bytes)| {
                let tolerance = if cells.start < 5 || !is_clean(usual) { 1.25 } else { 3.0 };
                (usual / tolerance..=usual * tolerance).contains(bytes)
            });
        }
        let [(first, first_bytes), _, .., (last, last_bytes)] = &steps[..] else { return None };
        let gaps = steps.windows(2).map(|pair| pair[1].0.start - pair[0].0.start);
        let longest_wait = gaps.max()? as f64 * if doubles { 2.2 } else { 1.3 };
        let (span, bytes) =
            (last.start - first.start, steps.iter().map(|step| step.1).sum::<f64>());
        // The last level's leak may hide in its load, which the run did not live to free.
        let hides_one = latest_bytes > *last_bytes
            && latest.start.saturating_sub(last.start) as f64 <= longest_wait + 2.0;
        let quiet_since = if hides_one { latest.end } else { last.end };
        let is_steady = span >= CELLS / 4
            && (doubles || 2 * steps.len() >= sizes.len())
            && *last_bytes >= first_bytes / 2.5
            && (PLAY_ENDS - quiet_since) as f64 <= longest_wait + 2.0
            && (is_clean(*last_bytes) || swing >= 4.0 * last_bytes);
        let ends = steps.iter().skip(1).map(|step| step.0.start).chain([PLAY_ENDS]);
        let landings = steps.iter().zip(ends).map(|(step, end)| (step.0.end + end) / 2);
        let stages = [first.start.saturating_sub(3)].into_iter().chain(landings);
        (is_steady && bytes >= least).then(|| Growth {
            bytes,
            part_of_run: (span * steps.len()) as f64 / ((steps.len() - 1) * CELLS) as f64,
            steps: Some(steps.len()),
            stages: stages.map(|cell| cell.min(PLAY_ENDS - 1)..PLAY_ENDS).collect(),
        })
    }
}

impl Growth {
    /// For each frame or millisecond, in a run of this length.
    pub(crate) fn rate(&self, end: u64) -> f64 {
        self.bytes / (self.part_of_run * end as f64)
    }

    fn rises_of(&self, line: &Floors) -> Vec<f64> {
        differences(&Vec::from_iter(self.stages.iter().map(|stage| line.lowest_in(stage.clone()))))
    }

    /// What a line gained meanwhile, steadily or not.
    pub(crate) fn gain_of(&self, line: &Floors) -> f64 {
        // The floors of even stages leave out the last one's own rise.
        let stages = self.stages.len() as f64;
        let scale = if self.steps.is_some() { 1.0 } else { stages / (stages - 1.0) };
        self.rises_of(line).iter().sum::<f64>() * scale
    }

    /// Whether a line rose along with it, as a load in the same owner does not. A list rises only when it is full.
    pub(crate) fn is_shared_by(&self, line: &Floors, is_a_list: bool) -> bool {
        let rises = self.rises_of(line);
        let gain: f64 = rises.iter().sum();
        let count = rises.iter().filter(|&&rise| rise > gain / 50.0).count();
        line.is_beyond_chance(gain)
            && (3 * count >= 2 * rises.len() || is_a_list && count >= 2)
            && rises.iter().all(|&rise| rise > -gain / 10.0)
    }

    /// `is_shared_by` for a line with only a handful of samples, which leave some stages empty by chance. Such a line
    /// counts if it rose in at least two stages and never fell.
    pub(crate) fn is_sparsely_shared_by(&self, line: &Floors) -> bool {
        let rises = self.rises_of(line);
        !line.is_beyond_chance(rises.iter().sum::<f64>() / 2.0)
            && rises.iter().filter(|&&rise| rise > 0.0).count() >= 2
            && line.bytes[..PLAY_ENDS].is_sorted()
    }
}

fn differences(values: &[f64]) -> Vec<f64> {
    values.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn median(values: &[f64]) -> f64 {
    *values.to_vec().select_nth_unstable_by(values.len() / 2, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;

    const END: u64 = 10_000;

    fn floors(variance: f64, value: impl Fn(u64) -> u64) -> Floors {
        let mut series = Series::default();
        (0..END).for_each(|frame| series.push(frame, value(frame)));
        Floors::of(&series, END, variance)
    }

    fn rate(value: impl Fn(u64) -> u64) -> Option<f64> {
        floors(0.0, value).steady_growth(1024.0).map(|growth| growth.rate(END))
    }

    #[track_caller]
    fn assert_rate(expected: f64, value: impl Fn(u64) -> u64) {
        let rate = rate(value).expect("it grows");
        assert!((0.7..1.4).contains(&(rate / expected)), "{rate}");
    }

    fn noise(frame: u64) -> u64 {
        frame
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            .rotate_left(29)
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            >> 48
    }

    #[test]
    fn slow_growth_is_found_under_churn_loads_and_a_large_heap() {
        assert_rate(8.0, |frame| 8 * frame);
        assert_rate(8.0, |frame| (1 << 30) + 8 * frame + frame % 50 * 10_000);
        assert_rate(8.0, |frame| 8 * frame + noise(frame));
        assert_rate(8.0, |frame| 8 * frame + if frame > 4000 { 50 << 20 } else { 0 });
        assert_rate(8.0, |frame| if frame < 9900 { 8 * frame } else { 0 });
    }

    #[test]
    fn a_leak_is_found_whenever_it_starts_and_a_load_is_none_once_it_has_ended() {
        for at in (0..=9000).step_by(100) {
            assert_rate(800.0, |frame| (1 << 20) + 800 * frame.saturating_sub(at));
            assert_eq!(rate(|frame| 800 * frame.min(at)), None, "a load up to {at}");
        }
    }

    #[test]
    fn a_leak_at_each_of_a_few_levels_is_found() {
        for levels in 3..40 {
            let length = END.div_ceil(levels);
            let lost = |frame: u64| (1 + frame / length) << 20;
            assert_rate((1 << 20) as f64 / length as f64, lost);
            let level =
                |frame: u64| if frame % length < 20 { 0 } else { (frame / length % 3 + 1) << 26 };
            assert!(levels < 5 || rate(|frame| lost(frame) + level(frame)).is_some(), "{levels}");
            assert_eq!(rate(level), None, "{levels}");
        }
    }

    #[test]
    fn a_list_that_keeps_doubling_is_found() {
        for each_frame in 20..60 {
            let list = |frame: u64| 5000 + (each_frame * frame).next_power_of_two();
            assert!(rate(list).is_some(), "{each_frame}");
            assert_eq!(rate(|frame| list(frame.min(2000))), None, "{each_frame}");
        }
    }

    #[test]
    fn loads_caches_and_churn_are_no_leaks() {
        for at in (0..END).step_by(250) {
            let load = |frame: u64| (frame.clamp(at, at + 500) - at) << 16;
            assert_eq!(rate(load), None, "a load at {at}");
            assert_eq!(rate(|frame| frame % (at / 3 + 1) * 100), None, "a period of {at} / 3");
        }
        for frames in [1000.0, 2000.0, 3300.0, 4000.0] {
            let cache = |frame: u64| (1e7 * (1.0 - (frame as f64 / -frames).exp())) as u64;
            assert_eq!(rate(cache), None, "a cache that has two thirds after {frames}");
        }
        assert_eq!(rate(|frame| (frame % 5000 / 1300) << 24), None, "two levels in stages");
        assert_eq!(rate(|frame| (frame.min(4000) / 1000) << 24), None, "four early loads");
        assert_eq!(rate(noise), None);
    }

    #[test]
    fn a_leak_shares_in_growth_and_a_load_a_working_set_or_a_few_samples_do_not() {
        let growth = floors(0.0, |frame| 8 * frame).steady_growth(1024.0).unwrap();
        let lines = [
            floors(0.0, |frame| 2 * frame),
            floors(0.0, |frame| if frame > 6000 { 1 << 20 } else { 0 }),
            floors(0.0, |frame| frame / 500 * 7919 % 23 * 1000),
            floors(1e8, |frame| 2 * frame),
        ];
        let shares = lines.each_ref().map(|line| growth.is_shared_by(line, false));
        assert_eq!(shares, [true, false, false, false]);
        assert_eq!(lines.map(|line| line.steady_growth(1024.0).is_some()), shares);
    }

    #[test]
    fn a_handful_of_samples_share_in_growth_if_they_are_spread_out_and_never_freed() {
        let growth = floors(0.0, |frame| 8 * frame).steady_growth(1024.0).unwrap();
        let shares = |variance: f64, lives: &[Range<u64>]| {
            let live = |frame| lives.iter().filter(|life| life.contains(&frame)).count() as u64;
            let line = floors(variance, |frame| 30_000 * live(frame));
            assert!(!growth.is_shared_by(&line, false));
            growth.is_sparsely_shared_by(&line)
        };
        assert!(shares(2e9, &[2500..END, 7000..END]));
        assert!(!shares(2e9, &[6900..END, 7000..END]), "one load");
        assert!(!shares(0.0, &[2500..END, 7000..END]), "two loads, which were counted");
        assert!(!shares(2e9, &[1000..2000, 2500..END, 7000..END]), "a working set");
    }
}
