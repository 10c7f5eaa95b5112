//! The writer's end: takes the packed samples, and paces sampling by what they cost the file.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use std::time::{Duration, Instant, UNIX_EPOCH};

use super::modules::Loaded;
use super::rate;
use super::reader::with_reader;
use crate::profile::json::Text;
use crate::sys::stack::file_of;

/// Samples may take this much at once, and then this much a second, which is 43 MB an hour.
const FIRST_BYTES: u64 = 3 << 20;
const BYTES_A_SECOND: u64 = 12_000;
const SHORTEST_AGE: Duration = Duration::from_millis(250);

pub(in crate::profile) struct Output {
    started: Instant,
    aged: Instant,
    bytes: u64,
    /// How many of the reader's have been described.
    modules: usize,
    module_lines: String,
}

impl Default for Output {
    fn default() -> Self {
        let now = Instant::now();
        Self { started: now, aged: now, bytes: 0, modules: 0, module_lines: String::new() }
    }
}

impl Output {
    /// Reads the queue, and gives how many bytes wait to be written.
    pub(in crate::profile) fn drain(&mut self) -> usize {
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

    pub(in crate::profile) fn move_to(&mut self, lines: &mut Vec<u8>, is_last: bool) {
        let before = lines.len();
        let new = with_reader(|reader| {
            if let Some(encoder) = &mut reader.encoder {
                encoder.stacks.move_to(lines);
                encoder.events.move_to(lines);
            }
            reader.encoder.take_if(|_| is_last);
            reader.modules[self.modules..].to_vec()
        });
        self.bytes += (lines.len() - before) as u64;
        self.describe(&new);
        lines.splice(before..before, core::mem::take(&mut self.module_lines).into_bytes());
    }

    /// The length and time of a file tell whether it is still the same, if it has no build id.
    fn describe(&mut self, modules: &[Loaded]) {
        for Loaded { number, name, build_id, bias, offset, .. } in modules {
            let file = file_of(name, bias + offset);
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
            self.module_lines += &format!(
                r#"{{"type":"module","id":{number},"path":{path},"build_id":"{build_id}","bytes":{bytes},"modified":{modified}}}"#
            );
            self.module_lines.push('\n');
        }
        self.modules += modules.len();
    }
}
