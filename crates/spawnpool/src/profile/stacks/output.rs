//! The writer's side of sampling: it takes the packed samples, and paces sampling by what they add to the file.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::events::{self, Moment};
use super::modules::Loaded;
use super::rate;
use super::reader::with_reader;
use crate::heap::{self, SparsePages};
use crate::profile::json::Text;
use crate::sys::resident::{PageTable, Survey};
use crate::sys::stack::file_of;

/// Samples may take `FIRST_BYTES` of the file at once, and then `BYTES_A_SECOND`, which is 43 MB an hour.
const FIRST_BYTES: u64 = 3 << 20;
const BYTES_A_SECOND: u64 = 12_000;
/// The search for pins is skipped unless live blocks keep more than this many free bytes resident in the heap's pages.
const LEAST_PINNED: usize = 4 << 20;
const SHORTEST_AGE: Duration = Duration::from_millis(250);

pub(in crate::profile) struct Output {
    started: Instant,
    aged: Instant,
    bytes: u64,
    /// How many of the reader's modules and thread names have been described in lines.
    modules: usize,
    threads: usize,
    /// The lines that describe new modules and threads, which are written before the samples that refer to them.
    introductions: String,
    /// The heap's pinned bytes at the last look. `most_surveyed` is the highest figure for which pins have been
    /// written.
    pinned: usize,
    most_surveyed: usize,
}

impl Default for Output {
    fn default() -> Self {
        let now = Instant::now();
        let (bytes, modules, threads, introductions, pinned, most_surveyed) = Default::default();
        Self {
            started: now,
            aged: now,
            bytes,
            modules,
            threads,
            introductions,
            pinned,
            most_surveyed,
        }
    }
}

impl Output {
    /// Reads the queue, and gives how many bytes wait to be written.
    pub(in crate::profile) fn drain(&mut self) -> usize {
        events::catch_up();
        let (waiting, new) = with_reader(|reader| {
            let waiting =
                reader.encoder.as_ref().map(|encoder| encoder.events.len() + encoder.stacks.len());
            (waiting.unwrap_or(0), reader.modules[self.modules..].to_vec())
        });
        self.describe(&new);
        let allowed = FIRST_BYTES + BYTES_A_SECOND * self.started.elapsed().as_secs();
        if self.aged.elapsed() >= SHORTEST_AGE && self.bytes + (waiting as u64) < allowed {
            self.aged = Instant::now();
            rate::advance_age(1);
        }
        waiting
    }

    pub(in crate::profile) fn own_bytes(&self) -> usize {
        with_reader(|reader| reader.own_bytes())
    }

    pub(in crate::profile) fn measure_mappings(&self, table: &PageTable, survey: &Survey) {
        with_reader(|reader| {
            reader.mappings.measure_all(table, survey);
            if let Some(encoder) = &mut reader.encoder {
                encoder.advance_to(Moment::now());
                reader.mappings.write_changes(encoder);
            }
        });
    }

    /// Writes which samples keep free room resident, if that room has grown enough. The search waits until the figure
    /// has settled, since in the middle of a mass free every remaining block seems to pin its page.
    pub(in crate::profile) fn look_for_pins(&mut self, is_last: bool) {
        let pinned = heap::pinned_bytes();
        let has_settled =
            core::mem::replace(&mut self.pinned, pinned).abs_diff(pinned) < pinned / 16;
        if (has_settled || is_last) && pinned > LEAST_PINNED.max(self.most_surveyed / 8 * 9) {
            self.most_surveyed = pinned;
            let pages = SparsePages::find();
            with_reader(|reader| reader.add_pins(&pages));
        }
    }

    pub(in crate::profile) fn move_to(&mut self, lines: &mut Vec<u8>, is_last: bool) {
        let before = lines.len();
        events::catch_up();
        let new = with_reader(|reader| {
            if let Some(encoder) = &mut reader.encoder {
                encoder.stacks.move_to(lines);
                encoder.events.move_to(lines);
            }
            reader.encoder.take_if(|_| is_last);
            for name in &reader.thread_names[self.threads..] {
                let name = String::from_utf8_lossy(name);
                let name = Text(name.trim_end_matches('\0'));
                self.introductions += &format!("{{\"type\":\"thread\",\"name\":{name}}}\n");
            }
            self.threads = reader.thread_names.len();
            reader.modules[self.modules..].to_vec()
        });
        self.bytes += (lines.len() - before) as u64;
        self.describe(&new);
        lines.splice(before..before, core::mem::take(&mut self.introductions).into_bytes());
    }

    /// Adds a line for each module. For a file with no build id, its length and modification time show whether it has
    /// changed since.
    fn describe(&mut self, modules: &[Loaded]) {
        for Loaded { number, name, build_id, .. } in modules {
            let file = file_of(name);
            let stamp = file.metadata().ok().and_then(|file| {
                Some((
                    file.len(),
                    file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_micros(),
                ))
            });
            let (bytes, modified) = stamp.unwrap_or_default();
            let build_id = String::from_iter(build_id.iter().map(|byte| format!("{byte:02x}")));
            let path = file.to_string_lossy();
            let path = Text(&path);
            self.introductions += &format!(
                r#"{{"type":"module","id":{number},"path":{path},"build_id":"{build_id}","bytes":{bytes},"modified":{modified}}}"#
            );
            self.introductions.push('\n');
        }
        self.modules += modules.len();
    }
}
