//! Turns errors and panics into a status and a message for the calling thread.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use spawnpool::ErrorKind;

const MESSAGE_BYTES: usize = 256;

thread_local! {
    /// Of fixed size, since running out of memory is one of the things to say.
    static LAST: (Cell<c_int>, Cell<[u8; MESSAGE_BYTES]>) = const { (Cell::new(0), Cell::new([0; MESSAGE_BYTES])) };
}

#[derive(Clone, Copy)]
pub(crate) enum Status {
    Full = 1,
    DoesNotFit,
    OverBudget,
    OutOfMemory,
    BadConfig,
    Io,
    Internal,
    Grew,
    Allocated,
}

/// Proof that a failure has been noted.
pub(crate) struct Noted;

pub(crate) type Result<T> = std::result::Result<T, Noted>;

#[cold]
pub(crate) fn note(status: Status, message: impl Display) -> Noted {
    let mut bytes = [0; MESSAGE_BYTES];
    // A longer message is cut, before the character that does not fit.
    write!(&mut bytes[..MESSAGE_BYTES - 1], "{message}").ok();
    let whole = bytes.utf8_chunks().next().map_or(0, |chunk| chunk.valid().len());
    bytes[whole..].fill(0);
    LAST.with(|last| (last.0.set(status as c_int), last.1.set(bytes)));
    Noted
}

/// For an attempt whose failure is not the caller's.
pub(crate) fn without_noting<T>(attempt: impl FnOnce() -> T) -> T {
    let (status, message) = LAST.with(|last| (last.0.get(), last.1.get()));
    let result = attempt();
    LAST.with(|last| (last.0.set(status), last.1.set(message)));
    result
}

impl From<spawnpool::Error> for Noted {
    #[cold]
    fn from(error: spawnpool::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Full => Status::Full,
            ErrorKind::DoesNotFit => Status::DoesNotFit,
            ErrorKind::OverBudget => Status::OverBudget,
            ErrorKind::OutOfMemory => Status::OutOfMemory,
            _ => Status::BadConfig,
        };
        note(status, error)
    }
}

#[inline(always)]
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(note(Status::Internal, "spawnpool panicked")))
}

pub(crate) fn status(work: impl FnOnce() -> Result<()>) -> c_int {
    guarded(work).map_or_else(|Noted| spawnpool_last_status(), |()| 0)
}

/// Null, or a handle for `destroy`.
pub(crate) fn handle<T>(make: impl FnOnce() -> Result<T>) -> *mut T {
    guarded(make).map_or(null_mut(), |value| Box::into_raw(Box::new(value)))
}

/// # Safety
/// It is null, or came from `handle` and is not used again.
pub(crate) unsafe fn destroy<T>(handle: *mut T) {
    // SAFETY: passed on from the caller.
    drop((!handle.is_null()).then(|| unsafe { Box::from_raw(handle) }));
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_last_status() -> c_int {
    LAST.with(|last| last.0.get())
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_last_message() -> *const c_char {
    LAST.with(|last| last.1.as_ptr().cast_const().cast())
}
