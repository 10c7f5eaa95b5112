//! Turns reports into the lines of a profile, at a bounded rate.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
#[cfg(feature = "sites")]
use core::cmp::Reverse;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::demand::{CLASSES, Peaks, RISEN};
use super::file::ProfileFile;
use super::json::{List, Text};
use super::rows::{MAX_OWNERS, Row, Rows, Sample};
use super::sizes;
use super::state::lock;
use crate::report::{Changes, Report};
use crate::stats::OwnerKind;
use crate::sys::os;

/// Samples come more slowly as a run goes on, down to this pace.
pub(super) const SLOWEST: Duration = Duration::from_secs(1);
const VERSION: u32 = 1;
/// The first frames each have a sample, and then one in this many of those so far.
const FRAME_SAMPLES: u64 = 150;

pub(super) struct Writer {
    pub(super) file: ProfileFile,
    started: Instant,
    frames: u64,
    frame_sampled: u64,
    has_sampled_since_tick: bool,
    rows: Rows,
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
            rows: Rows::new(),
            peaks: Peaks::new(),
            #[cfg(feature = "sites")]
            sites_written: Instant::now(),
        })
    }

    pub(super) fn frame(&mut self, changes: &Changes) -> io::Result<()> {
        self.frames += 1;
        // The first frame holds all of the start-up.
        if self.frames > 1 {
            self.rows.note_frame(changes);
        }
        if self.frames - self.frame_sampled <= self.frames / FRAME_SAMPLES {
            return Ok(());
        }
        (self.frame_sampled, self.has_sampled_since_tick) = (self.frames, true);
        self.sample(false)
    }

    /// Samples by the clock, unless the frames have just done so.
    pub(super) fn tick(&mut self) -> io::Result<()> {
        if core::mem::take(&mut self.has_sampled_since_tick) { Ok(()) } else { self.sample(false) }
    }

    pub(super) fn finish(&mut self) -> io::Result<()> {
        self.sample(true)
    }

    /// One write, so that a killed game cuts at most the last line.
    fn sample(&mut self, is_last: bool) -> io::Result<()> {
        let (mut lines, had_left_out) = (Vec::new(), self.rows.has_left_out);
        let Sample { report, new_owners, rows } = self.rows.sample(is_last);
        for (id, (path, kind)) in new_owners {
            let (kind, path) = (kind_name(kind), List(path.iter().map(|name| Text(name))));
            writeln!(lines, r#"{{"type":"owner","id":{id},"kind":"{kind}","path":{path}}}"#)?;
        }
        self.write_sizes(&report, &mut lines)?;
        #[cfg(feature = "sites")]
        self.write_sites(is_last, &mut lines)?;
        let (ms, frame) = (self.started.elapsed().as_millis(), self.frames);
        let cells = |&(id, Row { stats, busiest_frame, counts, limit }): &(usize, Row)| {
            let bytes = [id, stats.live_bytes, stats.reserved_bytes, stats.peak_bytes];
            let calls = [stats.allocs, stats.frees, stats.refused, stats.overflows, busiest_frame];
            let numbers =
                (bytes.map(|n| n as u64).into_iter().chain(calls)).chain(counts.map(|n| n as u64));
            let limit = limit.map_or("null".into(), |limit| limit.to_string());
            List(numbers.map(|number| number.to_string()).chain([limit]))
        };
        let rows = List(rows.iter().map(cells));
        let full = if self.rows.has_left_out { r#","full":true"# } else { "" };
        if self.rows.has_left_out && !had_left_out {
            os::say(format_args!(
                "spawnpool: a profile holds up to {MAX_OWNERS} paths; other budgets and pools count only in those above them"
            ));
        }
        writeln!(
            lines,
            r#"{{"type":"sample","ms":{ms},"frame":{frame},"last":{is_last}{full},"rows":{rows}}}"#
        )?;
        self.file.append(&lines)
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
