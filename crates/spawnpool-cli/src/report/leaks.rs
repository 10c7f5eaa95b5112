//! Tells steady growth from a level load, a cache that fills, and churn.
//!
//! A stretch of the run is cut into windows, and only the lowest value in each counts, since what
//! has leaked is there even at the quietest moment. A leak lifts that floor in nearly every window,
//! as much at the end as at the start. A load lifts it in a few, and a cache less and less.

use crate::profile::{Owner, Profile, Series};

const WINDOWS: usize = 10;
/// The stretches that are judged, as parts of the run: without warm-up and shutdown, the second half, and
/// the last quarter.
const STRETCHES: [(f64, f64); 3] = [(0.15, 0.96), (0.5, 0.96), (0.73, 0.96)];
const LEAST_GROWTH_BYTES: f64 = 1024.0;
/// With fewer samples, nothing is judged.
pub(super) const LEAST_SAMPLES: u64 = 20;

pub(super) struct Growth<'a> {
    pub(super) owner: &'a Owner,
    /// Bytes for each frame or millisecond.
    pub(super) rate: f64,
    pub(super) bytes: f64,
}

/// The owners that grow steadily, fastest first, but for those that the growth below them explains.
pub(super) fn suspects(profile: &Profile) -> Vec<Growth<'_>> {
    let growth = |owner| {
        let (rate, bytes) = steady_growth(profile.live_bytes(owner), profile.end())?;
        Some(Growth { owner, rate, bytes })
    };
    let tree = profile.tree().into_iter().filter(|_| profile.readings() >= LEAST_SAMPLES);
    // From the leaves up, so that those below an owner are the last that were found.
    let mut found: Vec<Growth<'_>> = Vec::new();
    for growth in tree.rev().filter_map(growth) {
        let is_below = |other: &&Growth<'_>| other.owner.budget().starts_with(&growth.owner.path);
        let explained: f64 = found.iter().rev().take_while(is_below).map(|other| other.rate).sum();
        if explained < growth.rate / 2.0 {
            found.push(growth);
        }
    }
    found.sort_by(|a, b| b.rate.total_cmp(&a.rate));
    found
}

/// The rate, and what that comes to over the stretch.
fn steady_growth(series: &Series, end: u64) -> Option<(f64, f64)> {
    in_even_steps(series, end).or_else(|| by_doubling(series, end))
}

/// A list that grows steadily doubles its memory, ever more seldom.
fn by_doubling(series: &Series, end: u64) -> Option<(f64, f64)> {
    // Two tries, since a doubling may fall on a border.
    [0.96, 0.88].into_iter().find_map(|last| {
        let times = [16.0, 8.0, 4.0, 2.0, 1.0].map(|part| last * end as f64 / part);
        let floors = times.map(|time| series.lowest_in(time as u64..(time * 1.03) as u64) as f64);
        let steps: Vec<f64> = floors.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let doubles =
            steps.windows(2).all(|pair| (1.7 * pair[0]..2.3 * pair[0]).contains(&pair[1]));
        let bytes = floors[4] - floors[0];
        (doubles && bytes >= LEAST_GROWTH_BYTES).then_some((bytes / (times[4] - times[0]), bytes))
    })
}

fn in_even_steps(series: &Series, end: u64) -> Option<(f64, f64)> {
    STRETCHES.iter().find_map(|&(from, to)| {
        let width = (to - from) * end as f64 / WINDOWS as f64;
        let border = |window: usize| (from * end as f64 + width * window as f64) as u64;
        let floors: [f64; WINDOWS] = std::array::from_fn(|window| {
            series.lowest_in(border(window)..border(window + 1)) as f64
        });
        let steps: Vec<f64> = floors.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let usual = median(&steps);
        let (early, late) = (median(&steps[..3]), median(&steps[steps.len() - 3..]));
        let stalls = steps.iter().filter(|&&step| step < usual / 5.0).count();
        let bytes = usual * WINDOWS as f64;
        // A late one must be new. Otherwise it is one tooth of a saw, or the tail of a cache that fills.
        let earlier = || series.points().filter(|&(time, _)| time < border(0));
        let floor_at = |part: f64| series.before((part * end as f64) as u64) as f64;
        let is_new = || {
            earlier().all(|(_, high)| (high as f64) < floors[WINDOWS / 2])
                && floor_at(0.5) - floor_at(0.25) < bytes / 2.0
        };
        let is_steady = stalls <= 1
            && (from <= 0.5 || is_new())
            && late >= 0.45 * usual.max(early)
            && floors[WINDOWS - 1] - floors[0] >= 0.6 * bytes
            && steps[steps.len() - 1] > 0.0;
        (is_steady && bytes >= LEAST_GROWTH_BYTES).then_some((usual / width, bytes))
    })
}

fn median(values: &[f64]) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rate(value: impl Fn(u64) -> u64) -> Option<f64> {
        let mut series = Series::default();
        (0..10_000).for_each(|frame| series.push(frame, value(frame)));
        steady_growth(&series, 10_000).map(|(rate, _)| rate.round())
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
        assert_eq!(rate(|frame| 8 * frame), Some(8.0));
        assert_eq!(rate(|frame| (1 << 30) + 8 * frame + frame % 50 * 10_000), Some(8.0));
        assert_eq!(rate(|frame| 8 * frame + noise(frame)), Some(8.0));
        assert_eq!(rate(|frame| 8 * frame + if frame > 4000 { 50 << 20 } else { 0 }), Some(8.0));
        assert_eq!(rate(|frame| 8 * frame.saturating_sub(4500)), Some(8.0));
        assert_eq!(rate(|frame| if frame < 9900 { 8 * frame } else { 0 }), Some(8.0));
    }

    #[test]
    fn a_list_that_keeps_doubling_is_found() {
        for each_frame in 20..60 {
            assert!(
                rate(|frame| 5000 + (each_frame * frame).next_power_of_two()).is_some(),
                "{each_frame}"
            );
        }
    }

    #[test]
    fn loads_caches_and_churn_are_no_leaks() {
        for at in (0..10_000).step_by(250) {
            assert_eq!(
                rate(|frame| (frame.clamp(at, at + 500) - at) << 16),
                None,
                "a load at {at}"
            );
            assert_eq!(rate(|frame| 800 * frame.min(at * 3 / 4)), None, "a cache full at {at}");
            assert_eq!(rate(|frame| frame % (at / 3 + 1) * 100), None, "a period of {at} / 3");
        }
        assert_eq!(rate(|frame| (1e7 * (1.0 - (frame as f64 / -2000.0).exp())) as u64), None);
        assert_eq!(rate(|frame| (frame / 3000) << 24), None);
        assert_eq!(rate(noise), None);
    }
}
