//! Turns what has been noted into the lines of a profile, at a bounded rate.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use super::demand::WrittenSizes;
use super::file::ProfileFile;
use super::frame_log::Unwritten;
use super::json::{JsonArray, Text, kind_name};
use super::packed::Packed;
use super::peak::Period;
use super::process::{Process, ProcessPart};
use super::rows::{Largest, MAX_OWNERS, Row, Rows, Sample, Thoroughness};
use super::totals::{as_guest, frames};
use super::{paths, peak, resident, stacks};
use crate::sys::link::Admission;
use crate::sys::os;
use crate::sys::resident::{PageTable, survey};

/// The shortest and the longest time between samples. The time grows from one to the other as a run goes on.
const PACES: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];
/// Stacks are written ahead of the next sample once they take this much.
const BATCH_BYTES: usize = 256 * 1024;

/// The bounds on the time between readings of the resident size, as multiples of what a reading costs. Readings thus
/// take a hundredth of the time, or up to a tenth in a young run, since it takes some fifty to see steady growth.
const READING_GAPS: [u32; 2] = [10, 100];

pub(super) static IS_OUT_OF_MEMORY: AtomicBool = AtomicBool::new(false);

pub(super) struct Writer {
    file: ProfileFile,
    process: Process,
    started: Instant,
    next_sample: Duration,
    /// When the next thorough sample is due, in which every owner that has changed gets a row.
    next_thorough: Duration,
    next_reading: Duration,
    /// The highest resident size that the OS has reported, either before the recording or as last written.
    resident_peak: usize,
    rows: Rows,
    sizes: WrittenSizes,
    stacks: stacks::Output,
    frame_log: Unwritten,
    /// How many paths have been written. The next three fields likewise hold the latest figures for the file.
    paths: usize,
    frames: usize,
    allocs: u64,
    peak_bytes: usize,
    lines: Vec<u8>,
}

pub(super) fn complain(path: &Path, error: &io::Error) {
    os::say(format_args!("spawnpool: cannot record to {path:?}: {error}"));
}

impl Writer {
    pub(super) fn new(file: ProfileFile, part: ProcessPart, admission: Option<Admission>) -> Self {
        let (rows, sizes, stacks, frame_log, lines) = Default::default();
        let (next_sample, next_thorough, paths, frames, allocs, peak_bytes) = Default::default();
        let (process, started) = (Process::this(part, admission), super::frame_log::started());
        let before = (part == ProcessPart::Budgets && as_guest().is_none())
            .then(|| survey(&PageTable::open()));
        Self {
            file,
            process,
            started,
            next_sample,
            next_thorough,
            next_reading: Duration::ZERO,
            resident_peak: before.flatten().map_or(0, |before| before.peak_bytes),
            rows,
            sizes,
            stacks,
            frame_log,
            paths,
            frames,
            allocs,
            peak_bytes,
            lines,
        }
    }

    /// Writes what is due. `status` is the process's exit status in the last step, and `None` before. `progress` is
    /// called between the parts of a step, to show that the writer is not stuck.
    pub(super) fn step(&mut self, status: Option<i32>, progress: impl Fn()) -> io::Result<()> {
        let is_last = status.is_some();
        let (waiting, now) = (self.stacks.drain(), self.started.elapsed());
        let is_due = is_last || now >= self.next_sample;
        // Events are written ahead of the last sample, which never comes if it needs a lock that the exiting thread
        // holds.
        if is_last || waiting > BATCH_BYTES {
            self.add_events(false);
            self.write()?;
        }
        progress();
        if is_due {
            let thoroughness = match () {
                _ if is_last => Thoroughness::Last,
                _ if now >= self.next_thorough => Thoroughness::AllChanges,
                _ => Thoroughness::LargestChanges,
            };
            let sample = self.rows.sample(thoroughness);
            progress();
            // The pace is at least 20 times what this sample took, so that a large tree takes at most a twentieth of
            // the time.
            let pace =
                (now / 100).clamp(PACES[0], PACES[1]).max(20 * (self.started.elapsed() - now));
            self.next_sample = now + pace;
            if thoroughness == Thoroughness::AllChanges {
                self.next_thorough =
                    now + now / (40_000 / (1 + sample.rows.len() as u32)).clamp(4, 50);
            }
            if is_last || now >= self.next_reading {
                let before = self.started.elapsed();
                self.add_reading(is_last)?;
                let cost = self.started.elapsed() - before;
                let [least, most] = READING_GAPS.map(|factor| factor * cost);
                self.next_reading = now + (now / 50).clamp(least, most);
                progress();
            }
            self.add_events(is_last);
            self.add_peak(thoroughness != Thoroughness::LargestChanges)?;
            self.add_sample(sample, status)?;
            self.write()?;
            if !is_last && IS_OUT_OF_MEMORY.load(Relaxed) {
                return Err(io::Error::other("the process has no memory left for the recorder"));
            }
        }
        Ok(())
    }

    /// Adds a reading of the resident size. A guest adds none, since its host's reading covers the whole process.
    fn add_reading(&mut self, is_last: bool) -> io::Result<()> {
        let own_bytes = self.stacks.own_bytes() + self.rows.own_bytes() + self.lines.capacity();
        resident::note_writer(
            own_bytes,
            self.file.path.as_os_str().as_encoded_bytes().as_ptr().addr(),
        );
        self.stacks.look_for_pins(is_last);
        if as_guest().is_some() {
            return Ok(());
        }
        let table = PageTable::open();
        let Some((resident, survey)) = resident::read(&table) else { return Ok(()) };
        self.stacks.measure_mappings(&table, &survey);
        let highest = if survey.peak_bytes > self.resident_peak { survey.peak_bytes } else { 0 };
        self.resident_peak = self.resident_peak.max(highest);
        let (ms, frame) = (self.started.elapsed().as_millis(), frames());
        let parts = JsonArray(resident.parts().into_iter().map(|(_, bytes)| bytes));
        writeln!(
            self.lines,
            r#"{{"type":"resident","ms":{ms},"frame":{frame},"highest":{highest},"parts":{parts}}}"#
        )
    }

    /// Ends the writing. `result` is that of the last step: after an error, it is reported and what is left is
    /// discarded.
    pub(super) fn close(mut self, result: io::Result<()>) {
        if let Err(error) = result {
            complain(&self.file.path, &error);
            self.add_events(true);
        }
    }

    fn add_events(&mut self, is_last: bool) {
        self.stacks.move_to(&mut self.lines, is_last);
        self.frames = self.frame_log.take_over(is_last);
        self.frame_log.move_to(&mut self.lines);
    }

    /// Appends the gathered lines to the file, after the process's line and any new paths, to which they refer.
    fn write(&mut self) -> io::Result<()> {
        // Another process may have been killed in the middle of a line.
        let mut start = Vec::from(if self.file.is_shared { "\n" } else { "" });
        start.extend(self.process.line(peak::of_run().0, self.allocs, self.frames).bytes());
        self.add_paths(&mut start)?;
        self.lines.splice(..0, start);
        self.file.append(&self.lines)?;
        self.lines.clear();
        Ok(())
    }

    fn add_paths(&mut self, lines: &mut Vec<u8>) -> io::Result<()> {
        while let new @ [_, ..] = &paths::after(self.paths)[..] {
            for (id, path) in (self.paths + 1..).zip(new) {
                let (parent, kind, name) =
                    (path.parent.index(), kind_name(path.kind), Text(&path.name));
                writeln!(
                    lines,
                    r#"{{"type":"path","id":{id},"parent":{parent},"kind":"{kind}","name":{name}}}"#
                )?;
            }
            self.paths += new.len();
        }
        Ok(())
    }

    /// Adds the run's peak if that has risen. A rise of 2% or less waits for a thorough sample.
    fn add_peak(&mut self, is_thorough: bool) -> io::Result<()> {
        let (bytes, frame) = peak::of_run();
        if bytes > self.peak_bytes + if is_thorough { 0 } else { self.peak_bytes / 50 } {
            self.peak_bytes = bytes;
            let mut shares = Packed::new("peak_shares");
            for path in 1..=paths::count() {
                if let share @ 1.. = peak::share_of(path) {
                    shares.push([path as u64, share as u64]);
                }
            }
            writeln!(self.lines, r#"{{"type":"peak","bytes":{bytes},"frame":{frame}}}"#)?;
            shares.move_to(&mut self.lines);
        }
        Ok(())
    }

    fn add_sample(&mut self, sample: Sample, status: Option<i32>) -> io::Result<()> {
        let is_last = status.is_some();
        let (Sample { report, new_owners, rows, is_newly_full }, lines) = (sample, &mut self.lines);
        for (id, (path, kind)) in new_owners {
            let (kind, path) = (kind_name(kind), JsonArray(path.iter().map(|name| Text(name))));
            writeln!(lines, r#"{{"type":"owner","id":{id},"kind":"{kind}","path":{path}}}"#)?;
        }
        self.sizes.add_risen(&report, lines)?;
        let tops = report.entries().iter().filter(|entry| entry.depth == 0);
        self.allocs = self.allocs.max(tops.map(|entry| entry.stats.allocs).sum());
        let cells = |&(id, Row { stats, counts, limit, largest, at_limit }): &(usize, Row)| {
            let bytes = [id, stats.live_bytes, stats.reserved_bytes, stats.peak_bytes];
            let calls = [stats.allocs, stats.frees, stats.refused, stats.overflows, 0];
            let numbers =
                (bytes.map(|n| n as u64).into_iter().chain(calls)).chain(counts.map(|n| n as u64));
            let or_null =
                |number: Option<usize>| number.map_or("null".into(), |number| number.to_string());
            let has_siblings = counts[0] != 1 || largest.index.is_none() || at_limit.is_some();
            let largest = has_siblings.then_some(largest).into_iter().chain(at_limit);
            let largest = largest.flat_map(|Largest { peak_bytes, user_data, index }| {
                [Some(peak_bytes), Some(user_data), index]
            });
            JsonArray(
                numbers
                    .map(|number| number.to_string())
                    .chain([limit].into_iter().chain(largest).map(or_null)),
            )
        };
        if is_newly_full {
            os::say(format_args!(
                "spawnpool: a profile holds up to {MAX_OWNERS} paths; other budgets and pools count only in those above them"
            ));
        }
        let highest = if as_guest().is_some() { 0 } else { Period::Sample.take_highest() };
        let mut more = format!(r#","highest":{highest}"#);
        if let Some(status) = status.filter(|&status| status != 0) {
            more += &format!(r#","status":{status}"#);
        }
        more += if self.rows.has_left_out { r#","full":true"# } else { "" };
        if let lost @ 1.. = stacks::lost() {
            more += &format!(r#","lost":{lost}"#);
        }
        let (ms, frame, rows) =
            (self.started.elapsed().as_millis(), self.frames, JsonArray(rows.iter().map(cells)));
        writeln!(
            lines,
            r#"{{"type":"sample","ms":{ms},"frame":{frame},"last":{is_last}{more},"rows":{rows}}}"#
        )
    }
}
