//! The sampling rate, which all threads share.

use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use crate::profile::state::{is_recording, update_profiling};
use crate::sys::os;

const NOT_CHOSEN: usize = usize::MAX;

/// The mean bytes between samples, if the user has chosen a rate. 0 turns sampling off.
static INTERVAL: AtomicUsize = AtomicUsize::new(NOT_CHOSEN);
/// Each step of this counter halves the threads' counts of recent calls, so that they sample more again.
static AGE: AtomicU32 = AtomicU32::new(0);
/// A counter that is incremented whenever the rate or the age changes, so that each thread recomputes its chances.
static VERSION: AtomicU32 = AtomicU32::new(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rate {
    Never,
    Adaptive,
    /// With 1, every call is sampled.
    Bytes(usize),
}

pub(super) fn rate() -> Rate {
    match INTERVAL.load(Relaxed) {
        NOT_CHOSEN if is_recording() => Rate::Adaptive,
        NOT_CHOSEN | 0 => Rate::Never,
        bytes => Rate::Bytes(bytes),
    }
}

pub(in crate::profile) fn has_interval() -> bool {
    matches!(rate(), Rate::Bytes(_))
}

pub(super) fn set_interval(bytes: usize) {
    INTERVAL.store(bytes.min(1 << 30), Relaxed);
    update_profiling();
}

pub(in crate::profile) fn read_variable() {
    let Some(text) = os::variable(c"SPAWNPOOL_SAMPLE") else { return };
    match text.to_string_lossy().trim() {
        word if word.eq_ignore_ascii_case("exact") => set_interval(1),
        number => number.parse().map(set_interval).unwrap_or_else(|_| {
            os::say(format_args!(
                "spawnpool: SPAWNPOOL_SAMPLE must be a number of bytes, or exact"
            ));
        }),
    }
}

#[inline(always)]
pub(super) fn version() -> u32 {
    VERSION.load(Relaxed)
}

pub(in crate::profile) fn note_change_of_rate() {
    VERSION.fetch_add(1, Relaxed);
}

pub(super) fn age() -> u32 {
    AGE.load(Relaxed)
}

pub(super) fn advance_age(steps: u32) {
    AGE.fetch_add(steps, Relaxed);
    note_change_of_rate();
}
