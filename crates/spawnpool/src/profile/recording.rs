//! The start and the end of a recording.

use core::sync::atomic::AtomicBool;
use core::time::Duration;
use std::io;
use std::path::Path;

use super::file::ProfileFile;
use super::process::{ProcessPart, RunRequest};
use super::state::{follow_budgets, is_fork_child, set_recording};
use super::writer::{Writer, complain};
use super::writer_thread::{WriterThread, spawn_with_std};
use super::{ended, frame_log, guests, peak, process, sizes, stacks, totals};
use crate::budget::uncharged;
use crate::sys::sync::Mutex;
use crate::sys::{exits, fork, link, os};

/// How long `exit` waits for a writer that makes no progress. The first time applies if a signal has interrupted the
/// exiting thread where it may hold a lock that the writer needs, and the second otherwise.
const TIMEOUT: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(1500)];

/// The recording in progress. The child of a `fork` never blocks on this lock, since its holder may not exist there.
static CURRENT: Mutex<Option<Recording>> = Mutex::new(None);
pub(super) static HAS_READ_ENVIRONMENT: AtomicBool = AtomicBool::new(false);

struct Recording {
    thread: WriterThread,
    /// Whether `spawnpool run` asked for this recording. If so, it gives way to one that the game asks for.
    is_for_run: bool,
}

/// Records the rest of the run to a file, for `spawnpool report`, `top` and `tune`.
///
/// Setting `SPAWNPOOL_PROFILE=FILE` does the same with no call. Start before making pools and arenas:
/// the values in older ones are not recorded. With the `sites` feature it samples call stacks. It runs
/// one thread, and ends with the process or at [`stop_recording`]. If a later write fails, that is
/// printed once and the game goes on.
pub fn record(path: impl AsRef<Path>) -> io::Result<()> {
    super::hooks::start_once(false);
    start(false, || ProfileFile::create(path.as_ref()))
}

fn start(is_for_run: bool, open: impl FnOnce() -> io::Result<ProfileFile>) -> io::Result<()> {
    guests::join_host();
    as_own_work(|| {
        if is_fork_child() {
            return Err(io::Error::other("the child of a process that records cannot record"));
        }
        let mut current = CURRENT.lock();
        if current.as_ref().is_some_and(|other| !other.is_for_run && !other.thread.has_ended()) {
            return Err(io::Error::other("this run has a recording already"));
        }
        let file = open()?;
        current.take().inspect(|other| other.thread.finish(Duration::MAX, 0));
        follow_budgets();
        let admission = link::host().filter(|_| is_for_run).map(|host| (host.admit)());
        totals::set_guest_number(admission.as_ref().map_or(0, |admission| admission.guest_number));
        begin();
        let writer = Writer::new(file, ProcessPart::Budgets, admission);
        let thread =
            WriterThread::start(writer, spawn_with_std).inspect_err(|_| set_recording(false))?;
        *current = Some(Recording { thread, is_for_run });
        drop(current);
        exits::at_exit_with_status(finish_at_exit);
        // Under `spawnpool run`, the host catches an abrupt exit and tells its guests.
        if link::host().is_none() {
            exits::at_abrupt_exit(finish_at_exit);
        }
        Ok(())
    })
}

/// Keeps what `work` allocates out of every count.
pub(super) fn as_own_work<R>(work: impl FnOnce() -> R) -> R {
    // The host is looked up first, since `uncharged` can only tell a host that has been found to skip these calls.
    link::host();
    uncharged(work)
}

/// Starts to note what happens, in memory.
fn begin() {
    follow_budgets();
    process::renew_id();
    sizes::restart();
    ended::restart();
    frame_log::restart();
    stacks::restart();
    peak::restart();
    set_recording(true);
}

/// Writes the end of the recording and closes the file. A process that exits normally need not call it.
pub fn stop_recording() {
    if !is_fork_child() {
        super::sampler::publish();
        uncharged(|| CURRENT.lock().take().map(|current| current.thread.finish(Duration::MAX, 0)));
    }
}

/// Ends the recording as the process exits. A signal handler may call this, so it neither allocates nor frees, and
/// never waits long for a lock.
pub(super) extern "C" fn finish_at_exit(status: i32) {
    #[cfg(windows)]
    if os::is_process_ending() {
        return;
    }
    // The child of a `vfork` shares our memory, and runs no handler of `fork`.
    let current = CURRENT.lock_soon().filter(|_| !is_fork_child());
    if let Some(Some(current)) = current.as_deref()
        && current.thread.process == std::process::id()
    {
        current.thread.finish(TIMEOUT[usize::from(!fork::is_interrupted())], status);
    }
}

/// Applies the `SPAWNPOOL_*` variables. This runs once: at the first use of a budget or of `Tracked`, or before the
/// game's own `record`.
pub(super) fn read_environment(may_record: bool) {
    uncharged(|| {
        stacks::read_variable();
        if !may_record {
        } else if let Some(path) =
            os::variable(c"SPAWNPOOL_PROFILE").filter(|path| !path.is_empty())
        {
            record(&path).unwrap_or_else(|error| complain(path.as_ref(), &error));
        } else if let Some(request) = RunRequest::from_environment() {
            start(true, || ProfileFile::join(&request, false))
                .unwrap_or_else(|error| complain(&request.path, &error));
        }
    });
}

/// Recording for the `malloc` replacement, which starts in two steps. Calls are noted in memory from the very first,
/// which may come before any constructor. The file is opened and the thread started only when that is safe and worth
/// it.
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub(crate) mod under_run {
    use core::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::profile::writer_thread::Spawner;

    /// Starts to note calls if `spawnpool run` has asked for a recording, and returns whether it has.
    pub fn begin_noting() -> bool {
        HAS_READ_ENVIRONMENT.store(true, Relaxed);
        stacks::hide_own_module();
        let is_asked = RunRequest::from_environment().is_some();
        if is_asked {
            stacks::read_variable();
            begin();
        }
        is_asked
    }

    /// Whether this is the process that `spawnpool run` started as the game, and not one of its descendants.
    pub fn is_first_process() -> bool {
        RunRequest::from_environment().is_some_and(|request| request.is_first)
    }

    /// Starts a recording of its own in the child of a `fork`. Returns false if that cannot be done.
    pub fn begin_noting_in_child() -> bool {
        let is_sound = !fork::is_interrupted()
            && CURRENT.try_lock().map(|mut current| core::mem::forget(current.take())).is_some()
            && stacks::forget_parent().is_some();
        if is_sound {
            guests::as_host::forget_calls();
            crate::profile::state::set_fork_child(false);
            begin();
        }
        is_sound
    }

    /// Registers `finish` for the ways of ending a process that skip the handlers of `exit`, such as `_exit`.
    pub fn at_abrupt_exit(finish: extern "C" fn(i32)) {
        exits::at_abrupt_exit(finish);
    }

    /// Returns the identity under which the guest with this number writes its lines.
    pub fn admission(guest_number: u64) -> link::Admission {
        let elapsed_ms = frame_log::started().elapsed().as_millis() as u64;
        link::Admission { process_id: process::id(), guest_number, elapsed_ms }
    }

    /// Has the writer end the recording with a message, while the game goes on. This call does not allocate.
    pub fn stop_for_lack_of_memory() {
        crate::profile::writer::IS_OUT_OF_MEMORY.store(true, Relaxed);
    }

    /// Where a process's recording goes. The path is kept, since the game may later change its environment.
    pub struct Destination(RunRequest);

    impl Destination {
        /// `None` unless `run` has asked for a recording.
        pub fn from_environment() -> Option<Self> {
            RunRequest::from_environment().map(Self)
        }

        fn open(&self, is_leader: bool) -> io::Result<Writer> {
            Ok(Writer::new(ProfileFile::join(&self.0, is_leader)?, ProcessPart::Malloc, None))
        }

        /// Opens the file, and starts the thread.
        pub fn start_writing(&self, is_leader: bool, spawn: Spawner) {
            let _locking = crate::sys::thread::Locking::begin();
            match self.open(is_leader).and_then(|writer| WriterThread::start(writer, spawn)) {
                Ok(thread) => *CURRENT.lock() = Some(Recording { thread, is_for_run: true }),
                Err(error) => {
                    set_recording(false);
                    complain(&self.0.path, &error);
                }
            }
        }

        /// Ends the recording at `exit`. A process that never started the writer's thread writes everything now.
        pub fn finish(&self, has_thread: bool, status: i32) {
            guests::as_host::finish_guests(status);
            if has_thread {
                finish_at_exit(status);
            } else if !fork::is_interrupted() && !stacks::is_busy() {
                // The game did not ask for this write, so a failure is not reported: a sandbox may simply forbid it.
                let write = || self.open(false)?.step(Some(status), || ());
                os::without_signals(write).ok();
            }
        }
    }
}
