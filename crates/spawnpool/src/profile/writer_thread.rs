//! The thread that does all of a recording's writing, so that the game never waits for a disk.
//!
//! This thread also writes the end of the file. `exit` may be called by a signal handler whose thread holds one of our
//! locks. That thread would deadlock if it wrote the end itself, but it can give up waiting for another.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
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
/// How often the writer checks whether all the game's threads have ended.
const LOOKS: Duration = Duration::from_millis(500);

type Work = Box<dyn FnOnce() + Send>;
/// Starts a detached thread. `is_games` says whether what the thread allocates counts as the game's.
pub(super) type Spawner = fn(work: Work, is_games: bool) -> io::Result<()>;

#[derive(Default)]
struct Signals {
    thread: OnceLock<Thread>,
    /// The exit status of the process, once the thread must end.
    status: OnceLock<i32>,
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

    /// Tells the thread to write the end, and waits for that. The wait is given up after `timeout` without progress.
    pub(super) fn finish(&self, timeout: Duration, status: i32) {
        _ = self.signals.status.set(status);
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
    // The thread becomes the reader only now, since it calls `malloc` as it starts, and must not then wait for itself.
    stacks::set_reader(true);
    let mut looked = Instant::now();
    let result = loop {
        if signals.status.get().is_none() {
            std::thread::park_timeout(PACE);
        }
        // If the game's threads all end by `pthread_exit`, this thread alone would keep the process alive.
        let must_look = looked.elapsed() > LOOKS;
        if must_look {
            looked = Instant::now();
        }
        let is_alone = must_look && os::is_last_thread();
        // A new thread calls `exit`, so that this one can still record the game's exit handlers.
        let must_leave = is_alone && spawn(Box::new(|| std::process::exit(0)), true).is_err();
        let status = signals.status.get().copied().or(must_leave.then_some(0));
        let result = writer.step(status, || _ = signals.steps.fetch_add(1, Relaxed));
        if status.is_some() || result.is_err() {
            break result;
        }
    };
    stacks::set_reader(false);
    // `close` comes before `set_recording`, since `exit` does not wait for a recording that has stopped.
    writer.close(result);
    set_recording(false);
    signals.has_ended.store(true, Relaxed);
}
