//! Turns errors and panics into a status and a message for the calling thread.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::io::Write;
use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use spawnpool::__private::identity_of;
use spawnpool::{Budget, ErrorKind};

use crate::emergency::with_emergency_memory;

const MESSAGE_BYTES: usize = 256;

/// Of fixed size, since running out of memory is one of the things to say. It does not keep its budget alive.
#[derive(Clone, Copy)]
struct Failure {
    status: c_int,
    message: [u8; MESSAGE_BYTES],
    /// The budget's identity and its user data.
    budget: Option<((u32, u32), usize)>,
}

thread_local! {
    static LAST: Cell<Failure> = const { Cell::new(Failure { status: 0, message: [0; _], budget: None }) };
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
    LAST.set(Failure { status: status as c_int, message: bytes, budget: None });
    Noted
}

/// For an attempt whose failure is not the caller's.
pub(crate) fn without_noting<T>(attempt: impl FnOnce() -> T) -> T {
    let before = LAST.get();
    let result = attempt();
    LAST.set(before);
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
        let budget = error.budget().map(|budget| (identity_of(&budget), budget.user_data()));
        let noted = note(status, error);
        LAST.set(Failure { budget, ..LAST.get() });
        noted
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

/// As `guarded`, for a call that would abort if the system's heap ran out. It then fails, and `undo` gets its result.
pub(crate) fn allocating<T>(make: impl FnOnce() -> Result<T>, undo: impl FnOnce(T)) -> Result<T> {
    match with_emergency_memory(|| guarded(make)) {
        (Ok(made), true) => {
            with_emergency_memory(|| undo(made));
            Err(note(Status::OutOfMemory, "the system's heap has run out"))
        }
        (result, _) => result,
    }
}

/// As `guarded`, for a call that allocates but has no way to report a failure.
pub(crate) fn regardless<T>(work: impl FnOnce() -> T) -> Option<T> {
    with_emergency_memory(|| guarded(|| Ok(work()))).0.ok()
}

/// Null, or a handle for `destroy`.
pub(crate) fn handle<T>(make: impl FnOnce() -> Result<T>) -> *mut T {
    allocating(|| make().map(Box::new), drop).map_or(null_mut(), Box::into_raw)
}

/// # Safety
/// It is null, or came from `handle` and is not used again.
pub(crate) unsafe fn destroy<T>(handle: *mut T) {
    // SAFETY: passed on from the caller.
    drop((!handle.is_null()).then(|| unsafe { Box::from_raw(handle) }));
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_last_status() -> c_int {
    LAST.get().status
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_last_message() -> *const c_char {
    LAST.with(|last| {
        last.as_ptr().wrapping_byte_add(offset_of!(Failure, message)).cast_const().cast()
    })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_last_budget_is(budget: &Budget) -> c_int {
    LAST.get().budget.is_some_and(|(identity, _)| identity == identity_of(budget)).into()
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_last_user_data() -> usize {
    LAST.get().budget.map_or(0, |(_, user_data)| user_data)
}
