//! Reads the variables, and starts a recording in the one process that `spawnpool run --profile` became.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spawnpool::__private::is_recording;

const SAMPLE_BYTES: usize = 1 << 20;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Whether it is certain that nothing will be recorded from now on.
#[inline]
pub(crate) fn is_unrecorded() -> bool {
    HAS_STARTED.load(Relaxed) && !is_recording()
}

extern "C" fn start() {
    if std::env::var_os("SPAWNPOOL_RUN_NO_HUGE_PAGES").is_some() {
        spawnpool::Global::new().set_huge_pages(false);
    }
    crate::operators::is_direct();
    crate::glibc::foreign::find_functions();
    start_recording();
    HAS_STARTED.store(true, Relaxed);
}

fn start_recording() {
    let Some(request) = std::env::var_os("SPAWNPOOL_RUN_PROFILE") else { return };
    let Some(path) = request.as_bytes().strip_prefix(format!("{}:", std::process::id()).as_bytes())
    else {
        return;
    };
    let path = OsStr::from_bytes(path);
    let interval = std::env::var_os("SPAWNPOOL_SAMPLE").and_then(|bytes| {
        let complain = |_: &_| {
            _ = writeln!(std::io::stderr(), "spawnpool: SPAWNPOOL_SAMPLE must be a number of bytes")
        };
        bytes.to_string_lossy().trim().parse().inspect_err(complain).ok()
    });
    spawnpool::sample_sites(Some(interval.unwrap_or(SAMPLE_BYTES)).filter(|&bytes| bytes > 0));
    if let Err(error) = crate::glibc::keeping_errno(|| spawnpool::record(path)) {
        _ = writeln!(std::io::stderr(), "spawnpool: cannot record to {path:?}: {error}");
    }
}
