//! Starts a recording in the one process that `spawnpool run --profile` became.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const SAMPLE_BYTES: usize = 1 << 20;

static IS_ON: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

extern "C" fn start() {
    extern "C" fn stop() {
        IS_ON.store(false, Relaxed);
    }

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
    match crate::glibc::keeping_errno(|| spawnpool::record(path)) {
        Ok(()) => {
            // SAFETY: it is a plain function.
            unsafe { libc::pthread_atfork(None, None, Some(stop)) };
            IS_ON.store(true, Relaxed);
        }
        Err(error) => {
            _ = writeln!(std::io::stderr(), "spawnpool: cannot record to {path:?}: {error}")
        }
    }
}
