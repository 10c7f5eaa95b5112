//! What each site did in each slice of the run.
//!
//! A slice is one frame if the page has room for that. Otherwise slices are wider, so that the page of a long run opens
//! as fast as a short one's; but a spike, the peak and a mark always have borders of their own.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::clock::Clock;
use super::stacks::Stacks;
use crate::answers::Analysis;
use crate::failure::Failure;
use crate::profile::{Listener, Moment, Origin, Sample, Source};

const MOST_CELLS: usize = 500_000;

type Hasher = foldhash::fast::RandomState;

/// The slices in which something happened. The others are left out.
#[derive(Serialize)]
pub(super) struct Slices {
    /// Slices start at the multiples of this, and at the `borders`.
    width: u64,
    borders: Vec<f64>,
    starts: Vec<f64>,
    /// The most that the samples had live in each, with their padding.
    highs: Vec<i64>,
    /// For each, six numbers for each site: which, its calls, bytes and temporary calls, and the change in its
    /// live bytes by the slice's end and by the slice's high.
    cells: Vec<Vec<i64>>,
}

#[derive(Default)]
struct Slice {
    start: f64,
    high: f64,
    /// How often `high` has risen.
    rises: u64,
    cells: HashMap<u32, SliceCell, Hasher>,
}

#[derive(Default)]
struct SliceCell {
    calls: f64,
    bytes: f64,
    temporary: f64,
    change: f64,
    /// A value of `Slice::rises`, and what `change` was at that rise. It is written only when the cell next changes, so
    /// that a new high need not visit every cell.
    at_high: (u64, f64),
}

impl SliceCell {
    fn change_by(&self, rise: u64) -> f64 {
        if self.at_high.0 == rise { self.at_high.1 } else { self.change }
    }
}

/// What both passes over the events need.
struct Pass<'a, 'p, Work> {
    analysis: &'a mut Analysis<'p>,
    stacks: &'a Stacks,
    clock: &'a Clock,
    now: Moment,
    work: Work,
}

trait PassWork {
    /// `sites` has the shown site, and that of its padding. The sample is `None` for a mapping.
    fn add(&mut self, position: f64, sites: [u32; 2], sample: Option<&Sample>, amount: f64);

    fn add_temporary(&mut self, _born: f64, _site: u32, _calls: f64) {}
}

impl<Work: PassWork> Pass<'_, '_, Work> {
    fn shown(&self, site: u32, thread: u32) -> Option<[u32; 2]> {
        let shown = self.stacks.shown.get(site as usize).copied();
        shown.filter(|_| self.analysis.passes_filter(site, thread))
    }
}

impl<Work: PassWork> Listener for Pass<'_, '_, Work> {
    fn site_of(&mut self, origin: Origin) -> u32 {
        self.analysis.site_of(origin)
    }

    fn advance_to(&mut self, now: Moment) {
        self.now = now;
    }

    fn allocated(&mut self, sample: &Sample) {
        if let Some(sites) = self.shown(sample.site, sample.thread) {
            self.work.add(self.clock.position(self.now), sites, Some(sample), sample.calls());
        }
    }

    fn freed(&mut self, sample: &Sample) {
        if let Some(sites) = self.shown(sample.site, sample.thread) {
            self.work.add(self.clock.position(self.now), sites, Some(sample), -sample.calls());
            if Analysis::is_temporary(self.analysis.profile, sample.born, self.now) {
                self.work.add_temporary(self.clock.position(sample.born), sites[0], sample.calls());
            }
        }
    }

    fn mapped(&mut self, site: u32, thread: u32, bytes: f64) {
        if let Some(sites) = self.shown(site, thread) {
            self.work.add(self.clock.position(self.now), sites, None, bytes);
        }
    }
}

/// Finds the narrowest slices whose cells fit.
#[derive(Default)]
struct Narrowest {
    /// The width is two to this power.
    shift: u32,
    cells: HashSet<(u64, u32), Hasher>,
}

impl PassWork for Narrowest {
    fn add(&mut self, position: f64, sites: [u32; 2], _: Option<&Sample>, _: f64) {
        self.cells.extend(sites.map(|site| (position as u64 >> self.shift, site)));
        while self.cells.len() > MOST_CELLS && position as u64 >> self.shift > 0 {
            self.cells = self.cells.iter().map(|&(slice, site)| (slice / 2, site)).collect();
            self.shift += 1;
        }
    }
}

struct Slicer<'a> {
    width: u64,
    borders: &'a [f64],
    live_bytes: f64,
    slices: Vec<Slice>,
    /// Where the last of those ends.
    end: f64,
}

impl Slicer<'_> {
    fn slice_at(&mut self, position: f64) -> &mut Slice {
        if position >= self.end {
            let even = position as u64 / self.width * self.width;
            let (passed, ahead) =
                self.borders.split_at(self.borders.partition_point(|&it| it <= position));
            let start = passed.last().map_or(0.0, |&border| border).max(even as f64);
            self.end =
                ahead.first().map_or(f64::MAX, |&border| border).min((even + self.width) as f64);
            self.slices.push(Slice { start, high: self.live_bytes, ..Slice::default() });
        }
        self.slices.last_mut().expect("the first position is past the end")
    }
}

impl Slice {
    fn change(&mut self, site: u32, bytes: f64) -> &mut SliceCell {
        let cell = self.cells.entry(site).or_default();
        cell.at_high = (self.rises, cell.change_by(self.rises));
        cell.change += bytes;
        cell
    }

    /// What rounding takes from a site's sums is carried to its next cell, so that it does not add up.
    fn numbers(self, carried: &mut [[f64; 4]]) -> Vec<i64> {
        let mut cells = Vec::from_iter(self.cells);
        cells.sort_by_key(|&(site, _)| site);
        let numbers = |(site, cell): (u32, SliceCell)| {
            let (sums, carried) = (
                [cell.calls, cell.bytes, cell.temporary, cell.change],
                &mut carried[site as usize],
            );
            let at_high = (cell.change_by(self.rises) + carried[3]).round();
            let rounded: [f64; 4] = std::array::from_fn(|at| {
                let sum = sums[at] + carried[at];
                carried[at] = sum - sum.round();
                sum.round()
            });
            [site.into()].into_iter().chain(rounded).chain([at_high]).map(|sum| sum as i64)
        };
        cells.into_iter().flat_map(numbers).collect()
    }
}

impl PassWork for Slicer<'_> {
    /// The amount is in calls, and below 0 for a free. For a mapping it is in bytes.
    fn add(
        &mut self,
        position: f64,
        [site, of_padding]: [u32; 2],
        sample: Option<&Sample>,
        amount: f64,
    ) {
        let Some(sample) = sample else {
            self.slice_at(position).change(site, amount);
            return;
        };
        let (bytes, padding) = (amount * sample.size as f64, amount * f64::from(sample.padding));
        let live_bytes = self.live_bytes + bytes + padding;
        let slice = self.slice_at(position);
        let cell = slice.change(site, bytes);
        cell.calls += amount.max(0.0);
        cell.bytes += bytes.max(0.0);
        if padding != 0.0 {
            slice.change(of_padding, padding);
        }
        if live_bytes > slice.high {
            (slice.high, slice.rises) = (live_bytes, slice.rises + 1);
        }
        self.live_bytes = live_bytes;
    }

    fn add_temporary(&mut self, born: f64, site: u32, calls: f64) {
        let after = self.slices.partition_point(|slice| slice.start <= born);
        self.slices[after.saturating_sub(1)].cells.entry(site).or_default().temporary += calls;
    }
}

impl Slices {
    pub(super) fn of(
        source: &Source,
        analysis: &mut Analysis<'_>,
        (stacks, clock): (&Stacks, &Clock),
        mut borders: Vec<f64>,
    ) -> Result<Self, Failure> {
        let (profile, now) = (analysis.profile, Moment::default());
        let mut first = Pass { analysis, stacks, clock, now, work: Narrowest::default() };
        // A sample and its free make at most four cells.
        if 4 * first.analysis.samples > MOST_CELLS as u64 {
            profile.replay(source, &mut first)?;
        }
        borders.sort_by(f64::total_cmp);
        borders.dedup();
        let width = 1 << first.work.shift;
        let work =
            Slicer { width, borders: &borders, live_bytes: 0.0, slices: Vec::new(), end: 0.0 };
        let mut second = Pass { analysis: first.analysis, stacks, clock, now, work };
        profile.replay(source, &mut second)?;
        let (slices, mut carried) = (second.work.slices, vec![[0.0; 4]; stacks.sites.len()]);
        Ok(Self {
            width,
            starts: slices.iter().map(|slice| slice.start).collect(),
            highs: slices.iter().map(|slice| slice.high.round() as i64).collect(),
            cells: slices.into_iter().map(|slice| slice.numbers(&mut carried)).collect(),
            borders,
        })
    }
}
