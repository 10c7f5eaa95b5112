//! Carries events from the game's threads to the reader, and decides what is dropped when the reader falls behind.
//!
//! At the default rate no thread waits. What finds no space goes to a spare queue, and small samples are
//! thinned as that fills. At a rate that the user has chosen, a thread first waits for space.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::OnceLock;
use std::thread::Thread;
use std::time::{Duration, Instant};

use super::rate::has_interval;
use super::reader;
use crate::sys::sync::{Mutex, Queue};
use crate::sys::thread::Locking;
use crate::sys::{os, relax};

const WORDS: usize = 1 << 15;
const WAKES_READER: usize = WORDS / 4;
const FREED_AT_ONCE: u64 = WORDS as u64 / 16;
/// The size of the spare queue. Its pages are touched only as far as they have been needed.
const SPARE_WORDS: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: Queue<WORDS> = Queue::new();
/// The queue for events that found `QUEUE` full. Each starts with the position that it would have had there, so that
/// the reader can merge the two in order.
static SPARE: Queue<SPARE_WORDS> = Queue::new();
static READER: Mutex<Option<Thread>> = Mutex::new(None);
/// The id of the reader's thread, which may itself call `malloc` and must not then wait for itself.
static READER_ID: AtomicUsize = AtomicUsize::new(usize::MAX);
static IS_READER_CALLED: AtomicBool = AtomicBool::new(false);
/// Set when a wait for space has timed out, so that no thread waits again until the reader has made progress.
static IS_STALLED: AtomicBool = AtomicBool::new(false);
static FORKS: AtomicUsize = AtomicUsize::new(0);
static LOST: AtomicUsize = AtomicUsize::new(0);
/// One more than the queue's position at the run's latest peak, or 0 once the reader has taken that.
static PEAK: AtomicU64 = AtomicU64::new(0);

/// Nanoseconds since the first call.
pub(super) fn now() -> u64 {
    static START: OnceLock<Instant> = OnceLock::new();
    match cfg!(target_os = "unknown") {
        true => 0,
        false => START.get_or_init(Instant::now).elapsed().as_nanos() as u64,
    }
}

/// Queues the event made of `start` and `rest`, and returns whether it found space. Samples may fill only half of the
/// spare queue. The rest is for events such as frees, without which the samples would mislead.
#[inline]
pub(super) fn send(start: &[u64], rest: &[u64], is_sample: bool) -> bool {
    match QUEUE.push(start, rest, WORDS) {
        Some(..WAKES_READER) => true,
        Some(_) => (call_reader(), true).1,
        None => has_interval() && push_later(start, rest) || push_spare(start, rest, is_sample),
    }
}

pub(super) fn addresses() -> [core::ops::Range<usize>; 2] {
    let queues = [
        ((&raw const QUEUE).addr(), size_of_val(&QUEUE)),
        ((&raw const SPARE).addr(), size_of_val(&SPARE)),
    ];
    queues.map(|(start, bytes)| start..start + bytes)
}

pub(super) fn note_peak() {
    PEAK.store(QUEUE.end() + 1, Relaxed);
}

/// Returns how many times the chance of keeping a small sample should be halved, given how far behind the reader is.
#[inline]
pub(super) fn backlog() -> u32 {
    (spare_words() / WORDS).checked_ilog2().map_or(0, |doublings| 2 * doublings + 1)
}

#[inline]
fn spare_words() -> usize {
    SPARE.end().saturating_sub(SPARE.start()) as usize
}

pub(super) fn has_space() -> bool {
    spare_words() < SPARE_WORDS / 4 * 3
}

#[cold]
#[inline(never)]
fn push_later(start: &[u64], rest: &[u64]) -> bool {
    let end = now() + TIMEOUT.as_nanos() as u64;
    let is_reader = is_reader();
    for round in (0..).take_while(|_| now() < end && !IS_STALLED.load(Relaxed) && !is_reader) {
        call_reader();
        if QUEUE.push(start, rest, WORDS).is_some() {
            return true;
        }
        relax(round);
    }
    IS_STALLED.fetch_or(!is_reader, Relaxed);
    false
}

#[cold]
#[inline(never)]
fn push_spare(start: &[u64], rest: &[u64], is_sample: bool) -> bool {
    let mut first = [QUEUE.end(); 8];
    first[1..=start.len()].copy_from_slice(start);
    let is_queued =
        SPARE.push(&first[..=start.len()], rest, SPARE_WORDS >> u8::from(is_sample)).is_some();
    call_reader();
    LOST.fetch_add((!is_queued).into(), Relaxed);
    is_queued
}

/// Wakes the reader's thread. If there is none, the caller reads the queue itself.
#[inline(never)]
fn call_reader() {
    if IS_READER_CALLED.load(Relaxed) {
        return;
    }
    let _locking = Locking::begin();
    let has_thread = READER.try_lock().is_none_or(|thread| {
        IS_READER_CALLED.store(thread.is_some(), Relaxed);
        thread.as_ref().inspect(|thread| thread.unpark()).is_some()
    });
    if !has_thread {
        reader::read_unless_busy();
    }
}

/// Registers or unregisters the calling thread as the reader. The writer's thread calls this as it starts and ends.
pub(in crate::profile) fn set_reader(is_reading: bool) {
    READER_ID.store(if is_reading { os::thread_id() } else { usize::MAX }, Relaxed);
    let thread = is_reading.then(std::thread::current);
    let before = core::mem::replace(&mut *READER.lock(), thread);
    IS_READER_CALLED.store(false, Relaxed);
    drop(before);
}

pub(crate) fn is_reader() -> bool {
    os::thread_id() != 0 && READER_ID.load(Relaxed) == os::thread_id()
}

/// How many events have found no space.
pub(in crate::profile) fn lost() -> usize {
    LOST.load(Relaxed)
}

/// Counts a call that could not be recorded for lack of memory, and prints a warning the first time.
#[cold]
pub(crate) fn note_lost() {
    static HAS_SAID: AtomicBool = AtomicBool::new(false);
    LOST.fetch_add(1, Relaxed);
    if !HAS_SAID.swap(true, Relaxed) {
        os::say(format_args!(
            "spawnpool: the process has no memory left for the recorder, so the profile will miss some calls"
        ));
    }
}

pub(super) fn forget_losses() {
    LOST.store(0, Relaxed);
}

/// Shows `visit` the words of each event, and `None` at the peak. One thread at a time may call it.
#[inline]
pub(super) fn receive(words: &mut Vec<u64>, mut visit: impl FnMut(Option<&[u64]>)) {
    IS_READER_CALLED.store(false, Relaxed);
    let (end, mut peak) = (QUEUE.end(), PEAK.swap(0, Relaxed).checked_sub(1));
    let first = QUEUE.start();
    let (mut at, mut freed) = (first, first);
    while at < end {
        words.clear();
        let Some(next) = QUEUE.read(at, words).filter(|_| receive_spare(at, &mut visit)) else {
            break;
        };
        peak.take_if(|peak| *peak <= at).inspect(|_| visit(None));
        visit(Some(words));
        at = next;
        if at - freed > FREED_AT_ONCE {
            QUEUE.free_up_to(at);
            freed = at;
        }
    }
    QUEUE.free_up_to(at);
    peak.inspect(|_| visit(None));
    receive_spare(at, &mut visit);
    if at > first {
        IS_STALLED.store(false, Relaxed);
    }
}

/// Visits the spare queue's events that belong before `position`. Returns false if an event that may belong there is
/// still being written.
#[inline]
fn receive_spare(position: u64, visit: &mut impl FnMut(Option<&[u64]>)) -> bool {
    let (mut words, end) = (Vec::new(), SPARE.end());
    while SPARE.start() < end {
        let Some(next) = SPARE.read(SPARE.start(), &mut words) else { return false };
        if words[0] > position {
            break;
        }
        visit(Some(&words[1..]));
        SPARE.free_up_to(next);
        words.clear();
    }
    true
}

/// Returns how many times `forget_parent` has run. After a change, the reader has lost all that was queued before.
#[inline]
pub(super) fn forks() -> usize {
    FORKS.load(Relaxed)
}

/// Empties the queues in the child of a `fork`, which has neither the reader's thread nor those that were sending.
#[cfg(feature = "__unsized")]
pub(super) fn forget_parent() {
    QUEUE.free_up_to(QUEUE.end());
    SPARE.free_up_to(SPARE.end());
    FORKS.fetch_add(1, Relaxed);
    core::mem::forget(READER.lock().take());
    READER_ID.store(usize::MAX, Relaxed);
    IS_READER_CALLED.store(false, Relaxed);
}

pub(super) fn set_frozen(is_frozen: bool) {
    READER.set_frozen(is_frozen);
}
