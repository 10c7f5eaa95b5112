//! What a game that links the library may call here, so that the process has one total.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spawnpool::__private::{
    Admission, Host, MallocTracker, OWN_TOTALS, OwnParts, admission, is_recording, measure_all,
    set_guest_listed,
};

use crate::tls::{in_library, uncounted};
use crate::{recording, swaps};

static HOST: Host = Host {
    totals: &OWN_TOTALS,
    set_listed: set_guest_listed,
    admit,
    uncounted: call_uncounted,
    disown,
    end_frame: swaps::end_guests_frame,
    mark,
    measure,
};

#[unsafe(no_mangle)]
extern "C" fn spawnpool_run_host_1() -> Option<&'static Host> {
    in_library(recording::before_call);
    is_recording().then_some(&HOST)
}

extern "C" fn admit() -> Admission {
    static GUESTS: AtomicU64 = AtomicU64::new(0);
    recording::start_thread_soon();
    admission(GUESTS.fetch_add(1, Relaxed) + 1)
}

unsafe extern "C-unwind" fn call_uncounted(
    work: unsafe extern "C-unwind" fn(*mut ()),
    argument: *mut (),
) {
    // SAFETY: the guest gives a function with its argument.
    uncounted(|| unsafe { work(argument) });
}

extern "C" fn disown(start: usize, end: usize) {
    if is_recording() {
        in_library(|| MallocTracker::with(|tracker| tracker.unmapping(start..end)));
    }
}

unsafe extern "C" fn mark(name: *const u8, length: usize) {
    // SAFETY: the guest gives the parts of a `str`.
    let name = unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(name, length)) };
    uncounted(|| spawnpool::mark(name));
}

extern "C" fn measure() -> OwnParts {
    uncounted(measure_all)
}
