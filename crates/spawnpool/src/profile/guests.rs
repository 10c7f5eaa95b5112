//! Both ends of the [link](crate::sys::link) between the copies of the library in a process under `spawnpool run`.

#![allow(unsafe_code)]

use core::ptr::{from_ref, null_mut};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use super::{recording, resident};
use crate::sys::link::{self, Guest, OwnParts};
use crate::sys::resident::PageTable;
use crate::sys::sync::Lock;

static AS_GUEST: Guest = Guest { measure, finish: recording::finish_at_exit };
static HAS_JOINED: AtomicBool = AtomicBool::new(false);

/// The host's list of its guests. If there are more guests than places, the heaps of the rest count as other mappings.
static GUESTS: [AtomicPtr<Guest>; 64] = [const { AtomicPtr::new(null_mut()) }; _];
/// The lock that the host holds during a call into a guest. The handler of `fork` does not take it: that holds the
/// guests' locks by then, and a call may be waiting for one of them.
static IN_CALL: Lock = Lock::new();
/// The host holds this one instead while guests finish, since their last step measures, and so takes `IN_CALL`.
#[cfg(all(feature = "__unsized", feature = "sites"))]
static IN_FINISH: Lock = Lock::new();

extern "C" fn measure() -> OwnParts {
    resident::own_parts(&PageTable::open())
}

/// Lets the host ask for our heap's parts, if there is a host.
pub(crate) fn join_host() {
    if let Some(host) = link::host().filter(|_| !HAS_JOINED.swap(true, Relaxed)) {
        crate::sys::os::prepare_for_unload();
        (host.set_listed)(&AS_GUEST, true);
    }
}

/// Takes this copy of the library off the host's list, because the plugin that contains it is being unloaded.
pub(crate) fn leave_host() {
    if let Some(host) = link::host().filter(|_| HAS_JOINED.load(Relaxed)) {
        (host.set_listed)(&AS_GUEST, false);
    }
}

fn for_each_guest(mut visit: impl FnMut(&Guest)) {
    // SAFETY: a listed pointer is to a guest's static `AS_GUEST`. Before a guest is unloaded, `set_guest_listed`
    // unlists it and waits for `IN_CALL` and `IN_FINISH`, one of which is held now.
    GUESTS.iter().filter_map(|guest| unsafe { guest.load(Relaxed).as_ref() }).for_each(&mut visit);
}

/// Adds the guests' parts to the host's own.
pub(super) fn with_their_parts(mut sum: OwnParts) -> OwnParts {
    let _held = link::is_host().then(|| IN_CALL.hold());
    for_each_guest(|guest| {
        let parts = (guest.measure)();
        sum.heap_live = (sum.heap_live + parts.heap_live).saturating_sub(parts.recorder_in_malloc);
        sum.heap_free += parts.heap_free;
        sum.pools_live += parts.pools_live;
        sum.pools_spare += parts.pools_spare;
        sum.recorder += parts.recorder;
        sum.recorder_in_data += parts.recorder_in_data;
    });
    sum
}

/// What the `malloc` replacement puts in its `Host`.
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub(crate) mod as_host {
    use super::*;

    /// Lists a guest, or unlists it and waits for any call into it.
    pub extern "C" fn set_guest_listed(guest: &'static Guest, is_listed: bool) {
        let guest = from_ref(guest).cast_mut();
        let (old, new) = if is_listed { (null_mut(), guest) } else { (guest, null_mut()) };
        GUESTS.iter().find(|place| place.compare_exchange(old, new, Relaxed, Relaxed).is_ok());
        if !is_listed {
            drop(IN_CALL.hold());
            drop(IN_FINISH.hold());
        }
    }

    /// The parts of the host and of all guests together.
    pub fn measure_all() -> OwnParts {
        with_their_parts(measure())
    }

    /// Has each guest end its recording, as the process ends. A signal handler may call this, so it waits only briefly:
    /// a longer holder of the lock is another call of this function.
    pub(in crate::profile) fn finish_guests(status: i32) {
        let _held = IN_FINISH.hold_soon();
        for_each_guest(|guest| (guest.finish)(status));
    }

    /// Releases both locks in the child of a `fork`, where the threads that may have held them do not exist.
    pub(in crate::profile) fn forget_calls() {
        // SAFETY: any guard was on the stack of a thread that the child does not have, so it is never dropped.
        drop(unsafe { [IN_CALL.assume_claimed(), IN_FINISH.assume_claimed()] });
    }
}
