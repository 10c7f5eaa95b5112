//! Turns reports into the lines of a profile, at a bounded rate.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cmp::Reverse;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::demand::{CLASSES, ENDED_TOPS, Peaks, RISEN};
use super::file::ProfileFile;
use super::json::{List, Text};
use super::sizes;
use super::state::lock;
use crate::report::{Changes, Report, report};
use crate::stats::OwnerKind;

/// Samples come more slowly as a run goes on, down to this pace.
pub(super) const SLOWEST: Duration = Duration::from_secs(1);
const VERSION: u32 = 1;
/// A sample has the owners that changed most. The others catch up in a later one.
const MAX_ROWS: usize = 100;
/// Owners beyond this many show only in the sums above them.
const MAX_OWNERS: usize = 20_000;
/// The first frames each have a sample, and then one in this many of those so far.
const FRAME_SAMPLES: u64 = 150;

/// Live, reserved and peak bytes; allocs, frees, refusals and overflows; the most allocs in one
/// frame; how many it stands for, how many of those are over their limit, and how many are or have
/// been; and its limit plus one, or 0.
type Row = [u64; 12];

pub(super) struct Writer {
    pub(super) file: ProfileFile,
    started: Instant,
    frames: u64,
    frame_sampled: u64,
    has_sampled_since_tick: bool,
    /// For each budget, the most allocs in a frame since it was last written.
    busiest_frames: BTreeMap<String, u64>,
    /// Each owner's number, and its row as last written.
    owners: BTreeMap<(Vec<String>, OwnerKind), (usize, Row)>,
    peaks: Peaks,
    #[cfg(feature = "sites")]
    sites_written: Instant,
}

fn kind_name(kind: OwnerKind) -> &'static str {
    match kind {
        OwnerKind::Budget => "budget",
        OwnerKind::Pool => "pool",
        OwnerKind::ObjectPool => "object_pool",
        OwnerKind::Arena => "arena",
    }
}

impl Writer {
    pub(super) fn new(mut file: ProfileFile) -> io::Result<Self> {
        file.append(
            format!("{{\"format\":\"spawnpool-profile\",\"version\":{VERSION}}}\n").as_bytes(),
        )?;
        Ok(Self {
            file,
            started: Instant::now(),
            frames: 0,
            frame_sampled: 0,
            has_sampled_since_tick: false,
            busiest_frames: BTreeMap::new(),
            owners: BTreeMap::new(),
            peaks: Peaks::new(),
            #[cfg(feature = "sites")]
            sites_written: Instant::now(),
        })
    }

    pub(super) fn frame(&mut self, now: &Report, changes: &Changes) -> io::Result<()> {
        self.frames += 1;
        // The first frame holds all of the start-up.
        for change in changes.entries().iter().filter(|change| change.allocs > 0 && self.frames > 1)
        {
            let most = self.busiest_frames.entry(change.path.clone()).or_default();
            *most = change.allocs.max(*most);
        }
        if self.frames - self.frame_sampled <= self.frames / FRAME_SAMPLES {
            return Ok(());
        }
        (self.frame_sampled, self.has_sampled_since_tick) = (self.frames, true);
        self.sample(now, false)
    }

    /// Samples by the clock, unless the frames have just done so.
    pub(super) fn tick(&mut self) -> io::Result<()> {
        if core::mem::take(&mut self.has_sampled_since_tick) {
            Ok(())
        } else {
            self.sample(&report(), false)
        }
    }

    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.sample(&report(), true)
    }

    /// One write, so that a killed game cuts at most the last line.
    fn sample(&mut self, now: &Report, is_last: bool) -> io::Result<()> {
        let mut lines = Vec::new();
        let rows = self.changed_rows(now, is_last, &mut lines)?;
        self.write_sizes(now, &mut lines)?;
        #[cfg(feature = "sites")]
        self.write_sites(is_last, &mut lines)?;
        let (ms, frame) = (self.started.elapsed().as_millis(), self.frames);
        let cells = |&(id, [counts @ .., limit]): &(usize, Row)| {
            let limit = limit.checked_sub(1).map_or("null".into(), |limit| limit.to_string());
            List(
                [id as u64].into_iter().chain(counts).map(|count| count.to_string()).chain([limit]),
            )
        };
        let rows = List(rows.iter().map(cells));
        writeln!(
            lines,
            r#"{{"type":"sample","ms":{ms},"frame":{frame},"last":{is_last},"rows":{rows}}}"#
        )?;
        self.file.append(&lines)
    }

    /// Also introduces the owners that are new.
    fn changed_rows(
        &mut self,
        now: &Report,
        is_last: bool,
        lines: &mut Vec<u8>,
    ) -> io::Result<Vec<(usize, Row)>> {
        // An owner that has ended keeps its counts, and has freed everything.
        let ended = |&(_, row): &(usize, Row)| {
            [0, 0, row[2], row[3], row[3], row[5], row[6], 0, 0, 0, 0, 0]
        };
        let mut current: BTreeMap<_, Row> =
            self.owners.iter().map(|(key, known)| (key.clone(), ended(known))).collect();
        for (name, last) in core::mem::take(&mut *lock(&ENDED_TOPS)) {
            let row = current.entry((Vec::from([name]), OwnerKind::Budget)).or_default();
            let counts =
                [last.peak_bytes as u64, last.allocs, last.frees, last.refused, last.overflows];
            row[2..].iter_mut().zip(counts).for_each(|(known, last)| *known = last.max(*known));
        }
        let busiest_frames = core::mem::take(&mut self.busiest_frames);
        for (path, entry) in now.with_paths() {
            let (stats, is_budget) = (entry.stats, entry.kind == OwnerKind::Budget);
            let busiest =
                busiest_frames.get(&path.join("/")).filter(|_| is_budget).copied().unwrap_or(0);
            let [live, reserved, peak, count] =
                [stats.live_bytes, stats.reserved_bytes, stats.peak_bytes, entry.count]
                    .map(|n| n as u64);
            let limit = entry.limit.map_or(0, |limit| (limit as u64).saturating_add(1));
            let row = [
                live,
                reserved,
                peak,
                stats.allocs,
                stats.frees,
                stats.refused,
                stats.overflows,
                busiest,
                count,
                entry.count_over_limit as u64,
                entry.count_ever_over as u64,
                limit,
            ];
            current.insert((path.iter().map(ToString::to_string).collect(), entry.kind), row);
        }

        let written = |key: &_| self.owners.get(key).map(|&(_, row)| row);
        let mut changed: Vec<_> =
            current.into_iter().filter(|(key, row)| written(key) != Some(*row)).collect();
        // Tops first, so that the totals are always there.
        changed.sort_by_cached_key(|(key, row)| {
            (key.0.len() > 1, Reverse(row[0].abs_diff(written(key).map_or(0, |old| old[0]))))
        });
        changed.truncate(if is_last { MAX_OWNERS } else { MAX_ROWS });

        let mut rows = Vec::new();
        for (key, row) in changed {
            let next = self.owners.len();
            let id = match self.owners.get(&key) {
                Some(&(id, _)) => id,
                None if next == MAX_OWNERS => continue,
                None => {
                    let (kind, path) =
                        (kind_name(key.1), List(key.0.iter().map(|name| Text(name))));
                    writeln!(
                        lines,
                        r#"{{"type":"owner","id":{next},"kind":"{kind}","path":{path}}}"#
                    )?;
                    next
                }
            };
            self.owners.insert(key, (id, row));
            rows.push((id, row));
        }
        Ok(rows)
    }

    /// A line for each name whose high-water marks have risen.
    fn write_sizes(&mut self, now: &Report, lines: &mut Vec<u8>) -> io::Result<()> {
        let noted = core::mem::take(&mut *lock(&RISEN));
        let living = now.entries().iter().filter_map(|entry| {
            entry.demand.map(|(shape, count)| ((entry.name.clone(), entry.kind, shape), count))
        });
        // No budget has sizes of its own, so that kind stands for the heap.
        let heap =
            sizes::peaks().map(|(shape, count)| (("heap".into(), OwnerKind::Budget, shape), count));
        let mut risen = BTreeMap::<_, Vec<[usize; 3]>>::new();
        for (key, count) in noted.into_iter().chain(living).chain(heap) {
            if count > self.peaks.get(&key).copied().unwrap_or(0) {
                risen.entry((key.0.clone(), key.1)).or_default().push([key.2.0, key.2.1, count]);
                self.peaks.insert(key, count);
            }
        }
        for ((name, kind), peaks) in risen {
            let (kind, classes) = match kind {
                OwnerKind::Budget => ("heap", sizes::classes().collect()),
                OwnerKind::Pool => ("pool", lock(&CLASSES).get(&name).cloned().unwrap_or_default()),
                _ => (kind_name(kind), Vec::new()),
            };
            let classes = List(classes.iter());
            let (name, peaks) = (Text(&name), List(peaks.iter().map(|peak| List(peak.iter()))));
            writeln!(
                lines,
                r#"{{"type":"sizes","kind":"{kind}","name":{name},"classes":{classes},"peaks":{peaks}}}"#
            )?;
        }
        Ok(())
    }

    /// The sites that hold, have held and churn the most, ever more seldom.
    #[cfg(feature = "sites")]
    fn write_sites(&mut self, is_last: bool, lines: &mut Vec<u8>) -> io::Result<()> {
        const EACH: usize = 16;
        if !is_last && self.sites_written.elapsed() < (self.started.elapsed() / 10).max(SLOWEST) {
            return Ok(());
        }
        self.sites_written = Instant::now();
        let mut sites = super::sites::sites();
        if let Some(rest) = sites.get_mut(EACH..) {
            rest.sort_by_key(|site| Reverse(site.peak_bytes));
        }
        if let Some(rest) = sites.get_mut(2 * EACH..) {
            rest.sort_by_key(|site| Reverse(site.allocated_bytes));
        }
        let describe = |site: &super::sites::Site| {
            let (budget, stack) =
                (Text(&site.budget), List(site.stack.iter().map(|call| Text(call))));
            format!(
                r#"{{"budget":{budget},"live_bytes":{},"peak_bytes":{},"allocated_bytes":{},"stack":{stack}}}"#,
                site.live_bytes, site.peak_bytes, site.allocated_bytes
            )
        };
        match sites[..] {
            [] => Ok(()),
            _ => writeln!(
                lines,
                r#"{{"type":"sites","sites":{}}}"#,
                List(sites.iter().take(3 * EACH).map(describe))
            ),
        }
    }
}
