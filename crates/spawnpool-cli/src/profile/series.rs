//! A value over time, in a bounded number of points.

use std::ops::Range;

const MAX_POINTS: u64 = 256;

/// It holds its value from each point to the next, and is 0 before the first.
#[derive(Clone, Default)]
pub(crate) struct Series {
    points: Vec<Point>,
    /// Points whose times agree above this bit are merged.
    shift: u32,
}

#[derive(Clone, Copy)]
struct Point {
    time: u64,
    lowest: u64,
    last: u64,
}

impl Series {
    /// Times never fall.
    pub(crate) fn push(&mut self, time: u64, value: u64) {
        while time >> self.shift >= MAX_POINTS {
            self.shift += 1;
            std::mem::take(&mut self.points).into_iter().for_each(|point| self.merge(point));
        }
        self.merge(Point { time, lowest: value, last: value });
    }

    fn merge(&mut self, point: Point) {
        match self.points.last_mut() {
            Some(last) if last.time >> self.shift == point.time >> self.shift => {
                (last.lowest, last.last) = (last.lowest.min(point.lowest), point.last);
            }
            _ => self.points.push(point),
        }
    }

    /// Its value just before `time`.
    pub(crate) fn before(&self, time: u64) -> u64 {
        let earlier = &self.points[..self.points.partition_point(|point| point.time < time)];
        earlier.last().map_or(0, |point| point.last)
    }

    pub(crate) fn lowest_in(&self, times: Range<u64>) -> u64 {
        let later = &self.points[self.points.partition_point(|point| point.time < times.start)..];
        let within = later.iter().take_while(|point| point.time < times.end);
        within.map(|point| point.lowest).fold(self.before(times.start), u64::min)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.points.is_empty()
    }

    pub(crate) fn points(&self) -> impl Iterator<Item = (u64, u64)> {
        self.points.iter().map(|point| (point.time, point.last))
    }
}

#[test]
fn a_long_series_stays_short_and_keeps_its_dips() {
    let mut series = Series::default();
    (0..1_000_000).for_each(|time| series.push(time, if time == 500_001 { 3 } else { 10 + time }));
    assert!(series.points().count() <= MAX_POINTS as usize);
    assert_eq!((series.lowest_in(400_000..600_000), series.before(u64::MAX)), (3, 1_000_009));
}
