//! The figures of the whole process: its live bytes, peak, frames and marks.
//!
//! A *guest* is a copy of the library in a game under `spawnpool run`, and its *host* is the `malloc` replacement.
//! While a guest records for `run`, it counts in its host's figures.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sys::link::{self, Host, ProcessTotals};

/// The figures of this copy of the library. The `malloc` replacement shares its own with its guests.
pub static OWN_TOTALS: ProcessTotals = ProcessTotals::new();
/// The number that the host has given our recording, or 0.
static GUEST_NUMBER: AtomicU64 = AtomicU64::new(0);

/// The host and our number there, if we count in its figures.
#[inline]
pub(super) fn as_guest() -> Option<(&'static Host, u64)> {
    match GUEST_NUMBER.load(Relaxed) {
        0 => None,
        number => link::host().map(|host| (host, number)),
    }
}

#[inline]
pub(super) fn totals() -> &'static ProcessTotals {
    as_guest().map_or(&OWN_TOTALS, |(host, _)| host.totals)
}

/// Sets our guest number, and adds our live bytes to the host's figures. The number 0 takes them out again.
pub(super) fn set_guest_number(number: u64) {
    let was_guest = GUEST_NUMBER.swap(number, Relaxed) != 0;
    if let Some(host) = link::host().filter(|_| was_guest != (number != 0)) {
        let bytes = OWN_TOTALS.live_bytes.load(Relaxed) * if was_guest { -1 } else { 1 };
        host.totals.live_bytes.fetch_add(bytes, Relaxed);
        host.totals.guest_bytes.fetch_add(bytes, Relaxed);
    }
}

/// Adds `bytes` to the live bytes, and returns the process's new total.
#[inline]
pub(super) fn add_live_bytes(bytes: isize) -> isize {
    let mut before = OWN_TOTALS.live_bytes.fetch_add(bytes, Relaxed);
    if let Some((host, _)) = as_guest() {
        host.totals.guest_bytes.fetch_add(bytes, Relaxed);
        before = host.totals.live_bytes.fetch_add(bytes, Relaxed);
    }
    before.wrapping_add(bytes)
}

/// The live bytes of all budgets, as far as threads have published them.
pub fn live_bytes() -> usize {
    totals().live_bytes.load(Relaxed).max(0).cast_unsigned()
}

#[inline]
pub(super) fn frames() -> usize {
    totals().frames.load(Relaxed)
}
