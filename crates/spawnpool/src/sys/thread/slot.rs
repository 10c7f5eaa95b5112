//! A thread's pointer to its state, read in a way that is safe on a fiber.
//!
//! A compiler takes a thread-local's address to be constant within a function, and keeps it in a
//! register across calls. So we never show it that address in code that may be inlined.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use super::state::{NOT_STARTED, ThreadState};
use crate::sys::os;

std::thread_local! {
    static SLOT: Cell<*const ThreadState> = const { Cell::new(&NOT_STARTED) };
    static KEPT_WORD: Cell<u64> = const { Cell::new(0) };
}

/// From the thread pointer to the slot, if that is known to be the same on all threads. Otherwise 0.
static OFFSET: AtomicIsize = AtomicIsize::new(0);

/// Reads the slot without a call, where it can.
#[inline(always)]
pub(super) fn get_inline() -> Option<*const ThreadState> {
    if !os::HAS_THREAD_POINTER {
        return Some(get_by_call());
    }
    let offset = OFFSET.load(Relaxed);
    #[allow(unused_unsafe, reason = "it reads nothing where there is no thread pointer")]
    // SAFETY: every thread has its slot at this offset.
    (offset != 0).then(|| unsafe { os::read_thread_word(offset) }.cast())
}

#[inline(always)]
pub(super) fn get() -> *const ThreadState {
    get_inline().unwrap_or_else(|| {
        crate::sys::unlikely();
        get_by_call()
    })
}

/// It is `extern "C"` so that callers know that it cannot unwind.
#[inline(never)]
extern "C" fn get_by_call() -> *const ThreadState {
    // SAFETY: the slot is this thread's own. A volatile read keeps two calls from being merged.
    SLOT.with(|slot| unsafe { slot.as_ptr().read_volatile() })
}

#[inline(never)]
pub(super) fn set(state: *const ThreadState) {
    SLOT.with(|slot| {
        slot.set(state);
        if OFFSET.load(Relaxed) == 0
            && let Some(offset) = os::fixed_thread_offset(slot.as_ptr().expose_provenance())
        {
            OFFSET.store(offset, Relaxed);
        }
    });
}

/// For a constructor. It lets a library that was loaded with the program read the slot without a call.
#[cfg(feature = "__unsized")]
pub(crate) fn find_offset_in_library() {
    let offset = SLOT.with(|slot| os::early_library_offset(slot.as_ptr().expose_provenance()));
    offset.inspect(|&offset| OFFSET.store(offset, Relaxed));
}

/// A word that outlives the thread's state. It starts as 0.
#[inline(never)]
pub(crate) fn kept_word() -> u64 {
    // SAFETY: as in `get_by_call`.
    KEPT_WORD.with(|word| unsafe { word.as_ptr().read_volatile() })
}

#[inline(never)]
pub(crate) fn set_kept_word(word: u64) {
    KEPT_WORD.set(word);
}

#[cfg(all(target_os = "linux", target_arch = "x86_64", not(miri)))]
#[test]
fn a_program_reads_each_threads_slot_without_a_call() {
    let both = || super::with(|state| (get_inline(), Some(core::ptr::from_ref(state))));
    let agree = move || both().0 == both().1;
    assert!(agree() && std::thread::spawn(agree).join().unwrap());
}
