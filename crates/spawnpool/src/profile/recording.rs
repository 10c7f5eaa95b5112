//! Frames, and the start and end of a recording.

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;

use super::file::ProfileFile;
use super::state::{is_fork_child, is_recording, lock, set_recording};
use super::writer::{SLOWEST, Writer};
use crate::report::{Changes, frames};
use crate::sys::os;
use crate::tracked::uncharged;

/// The time between samples at the start of a run.
const FASTEST: Duration = Duration::from_millis(20);

static WRITER: Mutex<Option<Writer>> = Mutex::new(None);
/// How many have been started.
static RECORDINGS: AtomicU32 = AtomicU32::new(0);

/// Ends a frame, and gives what each budget did in it. A recording gets the same.
///
/// It also tells of [overruns](Changes::overruns). It takes time for the budgets and pools that were
/// used, and none for the idle. Once warm it does not allocate. The first call visits every budget, and
/// gives all that those which still live have done so far. While a run is recorded, some frames also take a [`report`](crate::report()).
///
/// ```
/// let ai = spawnpool::Budget::new("ai");
/// spawnpool::mark_frame();
/// let _plan = ai.charge(100);
/// let frame = spawnpool::mark_frame();
/// let change = frame.active().find(|change| change.path == "ai").unwrap();
/// assert_eq!((change.allocs, change.live_bytes), (1, 100));
/// ```
pub fn mark_frame() -> Changes {
    recorded(frames::end_frame(true))
}

fn recorded(changes: Changes) -> Changes {
    write(|writer| writer.frame(&changes));
    changes
}

/// Marks a frame if the run is recorded, and gives the counts and live bytes of all budgets so far.
pub fn end_frame() -> crate::stats::Stats {
    if is_recording() {
        recorded(frames::end_frame(false));
    }
    frames::total()
}

/// Records the rest of the run to a file, for `spawnpool report`, `top` and `tune`.
///
/// Setting `SPAWNPOOL_PROFILE=FILE` does the same with no call. Start before making pools: the
/// sizes in an older pool are not recorded. It runs one thread, and ends with the process or at
/// [`stop_recording`]. If a later write fails, that is printed once and the game goes on.
pub fn record(path: impl AsRef<Path>) -> io::Result<()> {
    uncharged(|| {
        if is_fork_child() {
            return Err(io::Error::other("the child of a process that records cannot record"));
        }
        let mut writer = lock(&WRITER);
        if writer.is_some() {
            return Err(io::Error::other("this run has a recording already"));
        }
        let opened = Writer::new(ProfileFile::create(path.as_ref())?)?;
        let number = RECORDINGS.load(Relaxed) + 1;
        let thread = std::thread::Builder::new().name("spawnpool".into());
        RECORDINGS.store(number, Relaxed);
        os::without_signals(|| thread.spawn(move || uncharged(|| tick_during(number))))?;
        *writer = Some(opened);
        super::sizes::restart();
        set_recording(true);
        os::at_exit(finish);
        Ok(())
    })
}

fn tick_during(recording: u32) {
    let started = std::time::Instant::now();
    loop {
        std::thread::sleep((started.elapsed() / 100).clamp(FASTEST, SLOWEST));
        if lock(&WRITER).is_none() || RECORDINGS.load(Relaxed) != recording {
            return;
        }
        write(Writer::tick);
    }
}

/// Writes a last sample and closes the file. A process that exits normally need not call it.
pub fn stop_recording() {
    write(|writer| writer.finish().map(|()| set_recording(false)));
}

extern "C" fn finish() {
    stop_recording();
}

fn write(work: impl FnOnce(&mut Writer) -> io::Result<()>) {
    if is_recording() {
        uncharged(|| {
            let mut slot = lock(&WRITER);
            let Some(writer) = slot.as_mut() else { return };
            if let Err(error) = work(writer) {
                set_recording(false);
                complain(&writer.file.path, &error);
            }
            slot.take_if(|_| !is_recording());
        });
    }
}

fn complain(path: &Path, error: &io::Error) {
    os::say(format_args!("spawnpool: cannot record to {path:?}: {error}"));
}

/// Called once, at the first use of a budget or of `Tracked`.
pub(super) fn start_from_environment() {
    uncharged(|| {
        #[cfg(feature = "sites")]
        if let Some(interval) = os::variable(c"SPAWNPOOL_SAMPLE") {
            match interval.to_string_lossy().trim().parse() {
                Ok(bytes) => super::sites::sample_sites(Some(bytes).filter(|&bytes| bytes > 0)),
                Err(_) => {
                    os::say(format_args!("spawnpool: SPAWNPOOL_SAMPLE must be a number of bytes"))
                }
            }
        }
        #[cfg(not(feature = "sites"))]
        if os::variable(c"SPAWNPOOL_SAMPLE").is_some_and(|interval| interval != "0") {
            os::say(format_args!("spawnpool: SPAWNPOOL_SAMPLE needs the `sites` feature"));
        }
        if let Some(path) = os::variable(c"SPAWNPOOL_PROFILE").filter(|path| !path.is_empty())
            && RECORDINGS.load(Relaxed) == 0
            && let Err(error) = record(&path)
        {
            complain(path.as_ref(), &error);
        }
    });
}
