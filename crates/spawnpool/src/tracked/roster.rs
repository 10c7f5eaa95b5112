//! The counters of the threads that live now, and the ways to have them publish.
//!
//! A thread that ends publishes all that it has, and leaves its counters to the next. No reader looks
//! at them meanwhile.

use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::counters::{Counters, DOUBT_BYTES};
use super::pending::Pending;
use super::slots::{self, ALARMED, NEAR_LIMIT, NOBODY, Slot};
use crate::budget::BUILT_IN_OWNER;
use crate::raw::{Table, leak_on_system_heap, set_bits};
use crate::sys::sync::{Held, Lock, Marks, OnceRef};
use crate::sys::{Locking, fork, os};

/// Any thread after the first 65,536 at a time publishes each call by itself.
static COUNTERS: Table<OnceRef<Counters>, 64> = Table::new();
/// A bit for each of those that a thread has.
static IN_USE: Table<Marks, 1> = Table::new();
static WORD_COUNT: AtomicU32 = AtomicU32::new(0);
static LIVE_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Held to join or leave, so that a `fork` finds them all.
static DOOR: Lock = Lock::new();

#[inline]
pub(super) fn live() -> impl Iterator<Item = &'static Counters> {
    let numbers = |word: u32| {
        set_bits(IN_USE.get(word).map_or(0, Marks::get)).map(move |bit| word * 64 + bit as u32)
    };
    (0..WORD_COUNT.load(Relaxed)).flat_map(numbers).filter_map(|number| COUNTERS.get(number)?.get())
}

/// Counters that no other thread counts in until `leave`. `None` if there is no memory.
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub(crate) fn join() -> Option<&'static Counters> {
    fork::register();
    let _locking = Locking::begin();
    join_with(&DOOR.hold())
}

/// The same, unless that would take waiting.
pub(super) fn try_join() -> Option<&'static Counters> {
    fork::register();
    let _locking = Locking::begin();
    join_with(&DOOR.try_hold()?)
}

fn join_with(_door: &Held<'_>) -> Option<&'static Counters> {
    slots::prepare(BUILT_IN_OWNER)?;
    let mut words = (0..).map_while(|word| Some((word, IN_USE.get_or_make(word)?)));
    let (word, in_use) = words.find(|(_, in_use)| in_use.get() != u64::MAX)?;
    let number = word * 64 + in_use.get().trailing_ones();
    let place = COUNTERS.get_or_make(number)?;
    if place.get().is_none() {
        let counters = leak_on_system_heap(1)?.first_mut()?;
        *counters = Counters::new(number, Some(Pending::new()?));
        place.set(counters);
    }
    place.get()?.thread.set(os::thread_id());
    WORD_COUNT.fetch_max(word + 1, Relaxed);
    LIVE_COUNT.fetch_add(1, Relaxed);
    in_use.add(1 << (number % 64));
    place.get()
}

pub(crate) fn leave(counters: &Counters) {
    let _locking = Locking::begin();
    let _door = DOOR.hold();
    counters.set_fast_paths(false);
    counters.scope.store(NOBODY, Relaxed);
    counters.read(Pending::publish_all);
    IN_USE.get(counters.number / 64).inspect(|in_use| in_use.remove(1 << (counters.number % 64)));
    LIVE_COUNT.fetch_sub(1, Relaxed);
}

/// The most that all threads can have left unpublished for one budget.
#[inline]
pub fn doubt() -> usize {
    LIVE_COUNT.load(Relaxed) * DOUBT_BYTES
}

pub(crate) fn publish_all() {
    // What one thread has freed must come before what another has allocated, or a peak would have both.
    if LIVE_COUNT.load(Relaxed) > 1 {
        live().for_each(|counters| counters.read(Pending::publish_falls));
    }
    live().for_each(|counters| counters.read(Pending::publish_all));
    check_limits(Patience::Waits);
}

/// Asks only the threads that may have allocated at or below `owner`, which for an actor is mostly one.
/// The caller may take room that they have counted on, so their next calls take the slow path.
pub(super) fn publish_allocs(owner: u32) {
    let Some(slot) = slots::get(owner) else { return };
    let threads = slot.threads.get();
    for counters in live().filter(|counters| threads & counters.bit() != 0) {
        counters.read(|pending| {
            pending.publish(owner);
            let is_still_here = || slots::ancestry(counters.owner()).any(|(at, _)| at == owner);
            if counters.bit() != 1 << 63 && !is_still_here() {
                slot.threads.remove(counters.bit());
            } else {
                counters.set_fast_paths(false);
            }
        });
    }
}

/// What to do about a thread whose counters are locked.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    Waits,
    /// For inside the allocator.
    None,
}

/// Gives how many threads it had to leave out.
fn publish(owner: u32, patience: Patience) -> usize {
    let publish = |pending: &mut Pending| pending.publish(owner);
    let is_left_out = |counters: &&Counters| match patience {
        Patience::Waits => (counters.read(publish), false).1,
        Patience::None => !counters.try_read(publish),
    };
    live().filter(is_left_out).count()
}

/// The least that an owner's heap bytes can be, and what they seem to be at most.
///
/// Threads are read one after another, so one pass can see an allocation and miss the free that came
/// before it. A second pass has those frees, and the allocations that it adds are taken off again.
fn heap_bytes(owner: u32, slot: &Slot, patience: Patience) -> [usize; 2] {
    publish(owner, patience);
    let before = slot.turnover();
    let unseen = publish(owner, patience) * DOUBT_BYTES;
    let bytes = slot.meter.heap_bytes();
    let racing = usize::try_from(slot.turnover().wrapping_sub(before)).unwrap_or(usize::MAX);
    [bytes.saturating_sub(racing.saturating_add(unseen).min(doubt())), bytes.saturating_add(unseen)]
}

pub(super) fn least_heap_bytes(owner: u32) -> usize {
    slots::get(owner).map_or(0, |slot| heap_bytes(owner, slot, Patience::Waits)[0])
}

/// Asks the threads about each budget that seems to have crossed its limit.
#[inline]
pub(super) fn check_limits(patience: Patience) {
    if NEAR_LIMIT.has_any() {
        NEAR_LIMIT.take().for_each(|owner| check_limit(owner, patience));
    }
}

/// If it is still not sure, the next frame asks again.
#[cold]
pub(crate) fn check_limit(owner: u32, patience: Patience) {
    if let Some(slot) = slots::get(owner).filter(|slot| slot.meter.has_crossed_limit()) {
        slot.meter.update_alarm(heap_bytes(owner, slot, patience));
        ALARMED.mark(owner);
    }
}

/// Sends each thread's next call down the slow path.
pub(crate) fn shut_fast_paths() {
    live().for_each(|counters| counters.set_fast_paths(false));
}

pub(super) fn is_interrupted() -> bool {
    let thread = os::thread_id();
    live().any(|counters| counters.thread.get() == thread && counters.draining.is_busy())
}

pub(super) fn forget_other_threads() {
    for counters in live().filter(|counters| counters.thread.get() != os::thread_id()) {
        counters.thread.set(0);
        counters.scope.store(NOBODY, Relaxed);
    }
}

pub(super) fn set_frozen(is_frozen: bool) {
    if is_frozen {
        DOOR.set_frozen(true);
    }
    live().for_each(|counters| counters.set_frozen(is_frozen));
    if !is_frozen {
        DOOR.set_frozen(false);
    }
}
