//! Turns what has been noted into the lines of a profile, at a bounded rate.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use super::demand::WrittenSizes;
use super::file::ProfileFile;
use super::frame_log::Unwritten;
use super::json::{JsonArray, Text, kind_name};
use super::packed::Packed;
use super::process::{Process, ProcessPart};
use super::rows::{MAX_OWNERS, Row, Rows, Sample, Thoroughness};
use super::{paths, peak, stacks};
use crate::sys::os;

/// Samples come more slowly as a run goes on, from the first pace down to the second.
const PACES: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];
/// Stacks are written ahead of the next sample once they take this much.
const BATCH_BYTES: usize = 256 * 1024;

pub(super) struct Writer {
    file: ProfileFile,
    process: Process,
    started: Instant,
    next_sample: Duration,
    /// When every owner that has changed gets a row again.
    next_thorough: Duration,
    rows: Rows,
    sizes: WrittenSizes,
    stacks: stacks::Output,
    frame_log: Unwritten,
    /// What has been written of each.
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
    pub(super) fn new(file: ProfileFile, part: ProcessPart) -> Self {
        let (rows, sizes, stacks, frame_log, lines) = Default::default();
        let (next_sample, next_thorough, paths, frames, allocs, peak_bytes) = Default::default();
        let (process, started) = (Process::this(part), super::frame_log::started());
        Self {
            file,
            process,
            started,
            next_sample,
            next_thorough,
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

    /// Writes what is due. It calls `progress` between its parts.
    pub(super) fn step(&mut self, is_last: bool, progress: impl Fn()) -> io::Result<()> {
        let (waiting, now) = (self.stacks.drain(), self.started.elapsed());
        let is_due = is_last || now >= self.next_sample;
        // The last sample may never come, if it needs a lock that `exit` has interrupted.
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
            // Reading a large tree takes at most a twentieth of the time.
            let pace =
                (now / 100).clamp(PACES[0], PACES[1]).max(20 * (self.started.elapsed() - now));
            self.next_sample = now + pace;
            if thoroughness == Thoroughness::AllChanges {
                self.next_thorough =
                    now + now / (40_000 / (1 + sample.rows.len() as u32)).clamp(4, 50);
            }
            self.add_events(is_last);
            self.add_peak(thoroughness != Thoroughness::LargestChanges)?;
            self.add_sample(sample, is_last)?;
            self.write()?;
        }
        Ok(())
    }

    /// `result` is that of the last step.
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

    /// The process's line and the paths that are new go before the lines that refer to them.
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

    /// A peak that has hardly risen waits for a thorough sample.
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

    fn add_sample(&mut self, sample: Sample, is_last: bool) -> io::Result<()> {
        let (Sample { report, new_owners, rows, is_newly_full }, lines) = (sample, &mut self.lines);
        for (id, (path, kind)) in new_owners {
            let (kind, path) = (kind_name(kind), JsonArray(path.iter().map(|name| Text(name))));
            writeln!(lines, r#"{{"type":"owner","id":{id},"kind":"{kind}","path":{path}}}"#)?;
        }
        self.sizes.add_risen(&report, lines)?;
        let tops = report.entries().iter().filter(|entry| entry.depth == 0);
        self.allocs = self.allocs.max(tops.map(|entry| entry.stats.allocs).sum());
        let cells = |&(id, Row { stats, counts, limit }): &(usize, Row)| {
            let bytes = [id, stats.live_bytes, stats.reserved_bytes, stats.peak_bytes];
            let calls = [stats.allocs, stats.frees, stats.refused, stats.overflows, 0];
            let numbers =
                (bytes.map(|n| n as u64).into_iter().chain(calls)).chain(counts.map(|n| n as u64));
            let limit = limit.map_or("null".into(), |limit| limit.to_string());
            JsonArray(numbers.map(|number| number.to_string()).chain([limit]))
        };
        if is_newly_full {
            os::say(format_args!(
                "spawnpool: a profile holds up to {MAX_OWNERS} paths; other budgets and pools count only in those above them"
            ));
        }
        let mut more = format!(r#","highest":{}"#, peak::IN_SAMPLE.take());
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
