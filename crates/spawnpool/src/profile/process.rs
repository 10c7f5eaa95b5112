//! Who is writing. Under `spawnpool run`, every process adds its own lines to one file.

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
    /// This is the process that `run` became.
    #[cfg_attr(not(all(feature = "__unsized", feature = "sites")), expect(dead_code))]
    pub(crate) is_first: bool,
}

impl RunRequest {
    /// The variable has a process id, a colon and the path.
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

/// Tells a process from all others in the file, and from the same process before an `exec`.
static ID: AtomicU64 = AtomicU64::new(0);

/// For each new recording.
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
    /// The keys that say whose a write is.
    identity: String,
    /// For its first line.
    introduction: String,
}

impl Process {
    /// A guest has been admitted by its host, and writes under that one's id.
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

    /// The line that starts each of its writes. Its figures let a reader choose among processes.
    pub(super) fn line(&mut self, peak_bytes: usize, allocs: u64, frames: usize) -> String {
        let (id, first) = (&self.identity, core::mem::take(&mut self.introduction));
        format!(
            r#"{{"type":"process",{id},"peak_bytes":{peak_bytes},"allocs":{allocs},"frames":{frames}{first}}}"#
        ) + "\n"
    }
}

/// That of the program's file.
pub(crate) fn name() -> String {
    os::program_path().file_name().unwrap_or_default().to_string_lossy().into()
}
