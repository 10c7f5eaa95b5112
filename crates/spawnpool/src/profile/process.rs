//! Identifies the process that is writing. Under `spawnpool run`, every process adds its own lines to one file.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use super::json::{JsonArray, Text};
use crate::sys::link::Admission;
use crate::sys::os;

const MOST_ARGUMENTS: usize = 32;

/// What `spawnpool run --profile` asks of the game and of all that it starts.
pub(crate) struct RunRequest {
    pub(crate) path: PathBuf,
    /// Whether this is the process that `spawnpool run` started as the game, and not one of its descendants.
    #[cfg_attr(not(all(feature = "__unsized", feature = "sites")), expect(dead_code))]
    pub(crate) is_first: bool,
}

impl RunRequest {
    /// Reads `SPAWNPOOL_RUN_PROFILE`, which holds the first process's id, a colon and the path.
    pub(crate) fn from_environment() -> Option<Self> {
        let request = os::variable(c"SPAWNPOOL_RUN_PROFILE")?;
        let (first, path) = os::split_at_colon(&request)?;
        Some(Self { path: path.into(), is_first: first.parse() == Ok(std::process::id()) })
    }
}

/// Whose memory a recording has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProcessPart {
    /// The budgets of a program that links us.
    Budgets,
    /// What the `malloc` replacement serves.
    #[cfg_attr(not(all(feature = "__unsized", feature = "sites")), allow(dead_code))]
    Malloc,
}

/// The id that tells this process from all others in the file, and from itself before an `exec`.
static ID: AtomicU64 = AtomicU64::new(0);

/// Makes an id for a new recording, from the process id and the clock.
pub(super) fn renew_id() {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let nanoseconds = now.map_or(0, |now| now.as_nanos() as u64);
    ID.store(
        ((u64::from(std::process::id()) << 31) + nanoseconds % (1 << 31)) % (1 << 53),
        Relaxed,
    );
}

pub(super) fn id() -> u64 {
    ID.load(Relaxed)
}

pub(super) struct Process {
    /// The JSON keys that say which process, and which guest in it, a write comes from.
    identity: String,
    /// The further JSON keys that only the first `process` line has.
    introduction: String,
}

impl Process {
    /// Describes the current process. A guest passes the `admission` that its host gave it, and writes under the host's
    /// id.
    pub(super) fn this(part: ProcessPart, admission: Option<Admission>) -> Self {
        let words = Vec::from_iter(os::arguments().into_iter().take(MOST_ARGUMENTS));
        let (pid, name) = (std::process::id(), name());
        let command = JsonArray(words.iter().map(|word| Text(word)));
        let part = if part == ProcessPart::Malloc { "malloc" } else { "budgets" };
        let identity = match admission {
            Some(Admission { process_id, guest_number, elapsed_ms }) => {
                format!(r#""id":{process_id},"guest":{guest_number},"guest_ms":{elapsed_ms}"#)
            }
            None => format!(r#""id":{}"#, id()),
        };
        let introduction =
            format!(r#","pid":{pid},"name":{},"command":{command},"part":"{part}""#, Text(&name));
        Self { identity, introduction }
    }

    /// Returns the `process` line that starts each write. Its figures let a reader choose among processes.
    pub(super) fn line(&mut self, peak_bytes: usize, allocs: u64, frames: usize) -> String {
        let (id, first) = (&self.identity, core::mem::take(&mut self.introduction));
        format!(
            r#"{{"type":"process",{id},"peak_bytes":{peak_bytes},"allocs":{allocs},"frames":{frames}{first}}}"#
        ) + "\n"
    }
}

/// Returns the name of the program's file.
pub(crate) fn name() -> String {
    os::program_path().file_name().unwrap_or_default().to_string_lossy().into()
}
