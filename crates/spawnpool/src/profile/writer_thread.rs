//! The thread that does all of a recording's writing, so that the game never waits for a disk.
//!
//! It also writes the end. `exit` may be called by a signal handler that has interrupted one of our
//! locks, and a thread that only waits for another can give up.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;
use std::io;
use std::sync::OnceLock;
use std::thread::Thread;
use std::time::Instant;

use super::recording::as_own_work;
use super::stacks;
use super::state::set_recording;
use super::writer::Writer;
use crate::sys::{os, relax};

const PACE: Duration = Duration::from_millis(20);
/// How often it looks whether the game's threads have all ended.
const LOOKS: Duration = Duration::from_millis(500);

type Work = Box<dyn FnOnce() + Send>;
/// Starts a thread, and leaves it detached. `is_games` if what it allocates is the game's.
pub(super) type Spawner = fn(work: Work, is_games: bool) -> io::Result<()>;

#[derive(Default)]
struct Signals {
    thread: OnceLock<Thread>,
    must_end: AtomicBool,
    /// What the process is ending with.
    status: AtomicI32,
    has_ended: AtomicBool,
    steps: AtomicUsize,
}

pub(super) struct WriterThread {
    signals: Arc<Signals>,
    pub(super) process: u32,
}

pub(super) fn spawn_with_std(work: Work, _is_games: bool) -> io::Result<()> {
    std::thread::Builder::new().name("spawnpool".into()).spawn(work).map(drop)
}

impl WriterThread {
    pub(super) fn start(writer: Writer, spawn: Spawner) -> io::Result<Self> {
        let signals = Arc::<Signals>::default();
        let theirs = Arc::clone(&signals);
        let work = move || as_own_work(|| run(writer, &theirs, spawn));
        os::without_signals(|| spawn(Box::new(work), false))?;
        Ok(Self { signals, process: std::process::id() })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.signals.has_ended.load(Relaxed)
    }

    /// Has it write the end, and waits for that unless it gets nowhere for as long as `timeout`.
    pub(super) fn finish(&self, timeout: Duration, status: i32) {
        self.signals.status.store(status, Relaxed);
        self.signals.must_end.store(true, Relaxed);
        self.signals.thread.get().inspect(|thread| thread.unpark());
        let mut last_step = (0, Instant::now());
        for round in (0..=u32::MAX).take_while(|_| !self.has_ended()) {
            match self.signals.steps.load(Relaxed) {
                steps if steps != last_step.0 => last_step = (steps, Instant::now()),
                _ if last_step.1.elapsed() > timeout => return,
                _ => relax(round),
            }
        }
    }
}

fn run(mut writer: Writer, signals: &Signals, spawn: Spawner) {
    signals.thread.get_or_init(std::thread::current);
    // Only now, since a thread calls `malloc` as it starts, and must not then wait for itself.
    stacks::set_reader(true);
    let mut looked = Instant::now();
    let result = loop {
        if !signals.must_end.load(Relaxed) {
            std::thread::park_timeout(PACE);
        }
        // The process would otherwise outlive a game whose threads all end by `pthread_exit`.
        let is_alone =
            looked.elapsed() > LOOKS && (looked = Instant::now(), os::is_last_thread()).1;
        // Another thread calls `exit`, so that the game's handlers are still recorded.
        let must_leave = is_alone && spawn(Box::new(|| std::process::exit(0)), true).is_err();
        let is_last = must_leave || signals.must_end.load(Relaxed);
        let result = writer.step(is_last.then(|| signals.status.load(Relaxed)), || {
            _ = signals.steps.fetch_add(1, Relaxed)
        });
        if is_last || result.is_err() {
            break result;
        }
    };
    stacks::set_reader(false);
    // First, since `exit` does not wait for a recording that has stopped.
    writer.close(result);
    set_recording(false);
    signals.has_ended.store(true, Relaxed);
}
