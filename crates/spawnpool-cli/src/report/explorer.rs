//! The data that the page's script explores: a timeline, and what each site did in each slice of it.
//!
//! Its size is bounded, so that the page of a long run opens as fast as a short one's. `page/explorer.js`
//! describes the same shape.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::folded::{View, values};
use crate::answers::Analysis;
use crate::answers::spikes::Spike;
use crate::failure::Failure;
use crate::profile::{Listener, Moment, Origin, Sample, Source};
use crate::units;

const MOST_COLUMNS: usize = 20_000;
/// By each measure. Any other stack keeps only its line, or else counts among the rest.
const MOST_SITES: usize = 1000;
const MOST_CELLS: usize = 600_000;
const SLICES: (usize, usize) = (100, 1000);
const MOST_DEPTH: usize = 200;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Explored {
    has_frames: bool,
    /// The start, live bytes, peak bytes and most calls of each.
    columns: [Vec<u64>; 4],
    /// The function, and its file and line.
    places: Vec<(String, String)>,
    /// Its places from the innermost, its owner, and its bytes at the peak.
    sites: Vec<(Vec<usize>, String, u64)>,
    /// Where each slice starts, and where the last ends.
    borders: Vec<u64>,
    /// For each slice, five numbers for each site: which, and its calls, bytes, temporary calls and change
    /// in live bytes.
    cells: Vec<Vec<i64>>,
}

struct Slicer<'a, 'p> {
    analysis: &'a mut Analysis<'p>,
    shown: &'a [usize],
    borders: &'a [u64],
    now: Moment,
    cells: Vec<HashMap<usize, [f64; 4], foldhash::fast::RandomState>>,
}

impl Slicer<'_, '_> {
    fn add(&mut self, moment: Moment, (site, thread): (u32, u32), amounts: [f64; 4]) {
        if self.analysis.passes_filter(site, thread) {
            let time = if self.analysis.profile.frames > 0 { moment.frame } else { moment.ms };
            let slice =
                self.borders.partition_point(|&border| border <= time).clamp(1, self.cells.len())
                    - 1;
            let cell = self.cells[slice]
                .entry(self.shown.get(site as usize).copied().unwrap_or(0))
                .or_default();
            cell.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
        }
    }
}

impl Listener for Slicer<'_, '_> {
    fn site_of(&mut self, origin: Origin) -> u32 {
        self.analysis.site_of(origin)
    }

    fn advance_to(&mut self, now: Moment) {
        self.now = now;
    }

    fn allocated(&mut self, sample: &Sample) {
        self.add(
            self.now,
            (sample.site, sample.thread),
            [sample.calls(), sample.bytes(), 0.0, sample.bytes()],
        );
    }

    fn freed(&mut self, sample: &Sample) {
        self.add(self.now, (sample.site, sample.thread), [0.0, 0.0, 0.0, -sample.bytes()]);
        if Analysis::is_temporary(self.analysis.profile, sample.born, self.now) {
            self.add(sample.born, (sample.site, sample.thread), [0.0, 0.0, sample.calls(), 0.0]);
        }
    }

    fn mapped(&mut self, site: u32, thread: u32, bytes: f64) {
        self.add(self.now, (site, thread), [0.0, 0.0, 0.0, bytes]);
    }
}

/// The sites that count most by any measure, or in a spike, and the largest site of the lines that do.
fn kept_sites(analysis: &Analysis<'_>, spikes: &[Spike]) -> BTreeSet<u32> {
    let highest = analysis
        .tallies
        .iter()
        .map(|tally| tally.highest.value + tally.mapped_at_resident_peak)
        .collect();
    let measures = [View::Allocs, View::Bytes, View::Peak].map(|view| values(analysis, view).0);
    let in_spike = |spike: &Spike| analysis.sites_of_interest(spike.frame, MOST_SITES / 50);
    let mut kept = BTreeSet::from_iter(spikes.iter().flat_map(in_spike));
    for measure in measures.into_iter().chain([highest]) {
        let mut sites = Vec::from_iter((0..).zip(measure));
        let lines = analysis.by_line(sites.iter().copied(), |&value| value);
        kept.extend(lines.iter().take(MOST_SITES / 4).map(|line| line.best.0));
        sites.sort_by(|a, b| b.1.total_cmp(&a.1));
        kept.extend(sites.iter().take(MOST_SITES).map(|&(site, _)| site));
    }
    kept
}

impl Explored {
    pub(super) fn of(
        source: &Source,
        analysis: &mut Analysis<'_>,
        spikes: &[Spike],
    ) -> Result<Self, Failure> {
        let (profile, has_frames) = (analysis.profile, analysis.profile.frames > 0);
        let (mut places, mut positions) =
            (vec![("[other stacks]".to_owned(), String::new())], HashMap::new());
        let mut sites = vec![(vec![0], String::new(), 0)];
        let (mut shown, mut of_line) = (vec![0; analysis.sites.all.len()], HashMap::new());
        for number in kept_sites(analysis, spikes) {
            let (site, tree) = (&analysis.sites.all[number as usize], &analysis.sites.tree);
            let position = |place: u32| {
                *positions.entry(place).or_insert_with(|| {
                    let place = &tree.places[place as usize];
                    let source = place.source.as_ref().map(|(file, line)| format!("{file}:{line}"));
                    places.push((
                        units::text(&place.function),
                        units::text(&source.unwrap_or_default()),
                    ));
                    places.len() - 1
                })
            };
            let stack = Vec::from_iter(tree.stack(site.origin.node).take(MOST_DEPTH).map(position));
            let line = &stack[..analysis.sites.lines[site.line as usize].0.len()];
            of_line.entry(site.line).or_insert_with(|| {
                sites.push(([line, &[0]].concat(), String::new(), 0));
                sites.len() - 1
            });
            shown[number as usize] = sites.len();
            sites.push((stack, units::text(&profile.owner_name(site.origin)), 0));
        }
        let (at_peak, rest) = values(analysis, View::Peak);
        for ((shown, site), bytes) in shown.iter_mut().zip(&analysis.sites.all).zip(at_peak) {
            *shown =
                if *shown > 0 { *shown } else { of_line.get(&site.line).copied().unwrap_or(0) };
            sites[*shown].2 = (bytes as u64).saturating_add(sites[*shown].2);
        }
        for (name, bytes) in rest {
            sites.push((vec![places.len()], String::new(), bytes));
            places.push((name.into(), String::new()));
        }

        // What comes after the last frame has a slice of its own.
        let end = (if has_frames { profile.frames } else { profile.milliseconds }).min(1 << 52);
        let slices = (MOST_CELLS / sites.len()).clamp(SLICES.0, SLICES.1) as u64;
        let even = (0..end).step_by(end.div_ceil(slices).max(1) as usize);
        let own = spikes
            .iter()
            .flat_map(|spike| [spike.frame, spike.frame.saturating_add(1)])
            .filter(|&frame| frame < end);
        let borders =
            Vec::from_iter(BTreeSet::from_iter(even.chain(own).chain([0, 1, end, end + 1])));
        let (now, cells) = (Moment::default(), vec![HashMap::default(); borders.len() - 1]);
        let mut slicer = Slicer { analysis, shown: &shown, borders: &borders, now, cells };
        profile.replay(source, &mut slicer)?;
        let flatten = |slice: HashMap<usize, [f64; 4], _>| {
            let mut cells = Vec::from_iter(slice);
            cells.sort_by_key(|&(site, _)| site);
            let numbers = |(site, sums): (usize, [f64; 4])| {
                [site as i64].into_iter().chain(sums.map(|sum| sum.round() as i64))
            };
            cells.into_iter().flat_map(numbers).collect()
        };
        let cells = slicer.cells.into_iter().map(flatten).collect();

        let columns =
            if has_frames { &profile.by_frame } else { &profile.by_time }.in_columns(MOST_COLUMNS);
        let of = |read: fn(&crate::profile::Column) -> u64| columns.iter().map(read).collect();
        let columns = [
            of(|at| at.start),
            of(|at| at.live_bytes),
            of(|at| at.peak_bytes),
            of(|at| at.most_allocs.amount),
        ];
        Ok(Self { has_frames, columns, places, sites, borders, cells })
    }
}
