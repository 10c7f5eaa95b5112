//! A call at a thread's end, by the destructor of one of `std`'s thread-locals.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

type Call = (unsafe fn(NonNull<()>), NonNull<()>);

struct Pending(Cell<Option<Call>>);

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some((callback, argument)) = self.0.take() {
            // SAFETY: whoever stored them vouched for this call.
            unsafe { callback(argument) };
        }
    }
}

std::thread_local!(static PENDING: Pending = const { Pending(Cell::new(None)) });

/// Returns whether the call will be made.
///
/// # Safety
/// `callback` may be called with `argument` on this thread.
#[inline(never)]
pub(crate) unsafe fn call_at_thread_exit(
    callback: unsafe fn(NonNull<()>),
    argument: NonNull<()>,
) -> bool {
    PENDING.try_with(|pending| pending.0.set(Some((callback, argument)))).is_ok()
}

/// These systems unload nothing.
pub(crate) fn prepare_for_unload() {}
