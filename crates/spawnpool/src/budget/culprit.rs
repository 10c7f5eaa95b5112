//! The call that allocated inside `assert_no_alloc`.

use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;
use std::backtrace::{Backtrace, BacktraceStatus};
use std::time::Instant;

use super::scope::uncharged;
use crate::hidden::{is_hidden_file, is_in_hidden_crate};

const MOST_CALLS: usize = 12;

pub(super) struct Culprit {
    bytes: usize,
    stack: Backtrace,
}

impl Culprit {
    /// Captures the current stack, if that is safe. This runs inside the allocator, and itself allocates.
    #[cold]
    pub(super) fn capture(bytes: usize) -> Self {
        let stack = if may_capture() { Backtrace::force_capture() } else { Backtrace::disabled() };
        Self { bytes, stack }
    }
}

/// Whether a backtrace can be taken without a deadlock. `std` allocates under the one lock of its backtraces, so this
/// thread may be holding that lock, as it does while it makes an `anyhow` error. Only another thread can safely try it.
fn may_capture() -> bool {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let probe = Arc::new(());
    let held = Arc::clone(&probe);
    let try_lock = move || drop((uncharged(Backtrace::force_capture), held));
    if std::thread::panicking() || std::thread::Builder::new().spawn(try_lock).is_err() {
        return false;
    }
    let start = Instant::now();
    while Arc::strong_count(&probe) > 1 {
        if start.elapsed() > TIMEOUT {
            return false;
        }
        crate::sys::os::sleep(Duration::from_millis(1));
    }
    true
}

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} B", self.bytes)?;
        if self.stack.status() != BacktraceStatus::Captured {
            return Ok(());
        }
        for (name, place) in users_calls(&self.stack.to_string().replace('\\', "/")) {
            write!(f, "\n  in {name}")?;
            place.iter().try_for_each(|place| write!(f, " at {place}"))?;
        }
        Ok(())
    }
}

/// A function, with its file and line if it has them.
type NamedCall<'a> = (&'a str, Option<&'a str>);

fn calls_in(backtrace: &str) -> Vec<NamedCall<'_>> {
    let mut calls: Vec<NamedCall<'_>> = Vec::new();
    for line in backtrace.lines().map(str::trim) {
        match (line.strip_prefix("at "), calls.last_mut()) {
            (Some(place), Some(call)) => call.1 = Some(place),
            _ => {
                let numbered = line.split_once(": ").filter(|(at, _)| at.parse::<u32>().is_ok());
                let name = numbered.map_or(line, |(_, name)| name).trim_start_matches(['<', '&']);
                calls.push((name.split('<').next().unwrap_or(name), None));
            }
        }
    }
    calls
}

/// Returns the calls between the allocator and `assert_no_alloc`, without ours and the standard library's.
fn users_calls(backtrace: &str) -> Vec<NamedCall<'_>> {
    let calls = calls_in(backtrace);
    let our_folder = calls.iter().find_map(|call| Some(call.1?.split_once("budget/culprit.rs")?.0));
    let is_library = |&(name, place): &NamedCall<'_>| match place {
        _ if name.starts_with("__rust") && is_in_hidden_crate(name) => true,
        _ if name.starts_with("operator new")
            || place.is_none() && name.starts_with("spawnpool_") && !name.contains("::") =>
        {
            true
        }
        Some(place) => {
            is_hidden_file(place) || our_folder.is_some_and(|folder| place.starts_with(folder))
        }
        // An inlined call with no line has a bare name, which could be anybody's.
        None => is_in_hidden_crate(name) || our_folder.is_some() && !name.contains("::"),
    };
    let guard =
        calls.iter().position(|call| call.0.ends_with("assert_no_alloc") && is_library(call));
    // If the closure was inlined into `assert_no_alloc`, no user's call comes before that, so its callers are shown.
    let end = guard.filter(|&guard| !calls[..guard].iter().all(is_library)).unwrap_or(calls.len());
    calls[..end].iter().filter(|call| !is_library(call)).take(MOST_CALLS).copied().collect()
}
