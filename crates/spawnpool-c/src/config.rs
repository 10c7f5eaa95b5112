//! Reads the caller's arguments: configs, plans, names and layouts.

use std::alloc::Layout;
use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use spawnpool::{Budget, Plan};

use crate::failure::{Noted, Result, Status, destroy, handle, note};

const NO_GROWTH: u32 = 1;
const NO_FALLBACK: u32 = 2;
const THREAD_SAFE: u32 = 4;

#[repr(C)]
pub(crate) struct Config<'a> {
    budget: Option<&'a Budget>,
    name: *const c_char,
    plan: Option<&'a Plan>,
    buffer: Option<NonNull<MaybeUninit<u8>>>,
    buffer_size: usize,
    flags: u32,
    unused: [usize; 4],
}

/// Also says whether it asks for thread safety.
///
/// # Safety
/// Its name and buffer are as the header says.
pub(crate) unsafe fn read(raw: Option<&Config<'_>>) -> Result<(spawnpool::Config, bool)> {
    let mut config = spawnpool::Config::new();
    let Some(raw) = raw else { return Ok((config, false)) };
    if raw.flags & !(NO_GROWTH | NO_FALLBACK | THREAD_SAFE) != 0 || raw.unused != [0; 4] {
        return Err(note(
            Status::BadConfig,
            "the config has unknown flags or fields; start from all zeroes",
        ));
    } else if raw.buffer_size > if raw.buffer.is_some() { isize::MAX as usize } else { 0 } {
        return Err(note(
            Status::BadConfig,
            format_args!("there is no buffer of {} B", raw.buffer_size),
        ));
    }
    config = raw.budget.into_iter().fold(config, spawnpool::Config::budget);
    config = raw.plan.into_iter().fold(config, spawnpool::Config::plan);
    if !raw.name.is_null() {
        // SAFETY: passed on from the caller.
        config = config.name(&unsafe { text(raw.name) }?);
    }
    if let Some(buffer) = raw.buffer {
        // SAFETY: the buffer outlives its user, which forgets it when destroyed.
        config = config
            .buffer(unsafe { NonNull::slice_from_raw_parts(buffer, raw.buffer_size).as_mut() });
    }
    config = if raw.flags & NO_GROWTH != 0 { config.no_growth() } else { config };
    config = if raw.flags & NO_FALLBACK != 0 { config.no_fallback() } else { config };
    Ok((config, raw.flags & THREAD_SAFE != 0))
}

/// # Safety
/// It is null, or a C string that outlives the result.
pub(crate) unsafe fn text<'a>(string: *const c_char) -> Result<Cow<'a, str>> {
    match string.is_null() {
        true => Err(note(Status::BadConfig, "expected a string, found NULL")),
        // SAFETY: passed on from the caller.
        false => Ok(unsafe { CStr::from_ptr(string) }.to_string_lossy()),
    }
}

/// A type's alignment divides its size.
#[inline(always)]
pub(crate) fn natural_align(size: usize) -> usize {
    1 << (size.max(1) | 16).trailing_zeros()
}

/// Its size is not zero.
#[inline(always)]
pub(crate) fn layout(size: usize, align: usize) -> Result<Layout> {
    #[cold]
    fn impossible(size: usize, align: usize) -> Noted {
        match align.is_power_of_two() {
            true => {
                note(Status::OutOfMemory, format_args!("{size} B is more than can be addressed"))
            }
            false => note(
                Status::BadConfig,
                format_args!("an alignment must be a power of two, found {align}"),
            ),
        }
    }
    Layout::from_size_align(size.max(1), align).map_err(|_| impossible(size, align))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_plan_parse(text: *const u8, length: usize) -> *mut Plan {
    let bytes = match text.is_null() {
        true => &[],
        // SAFETY: the text has that length.
        false => unsafe { std::slice::from_raw_parts(text, length) },
    };
    let not_text = |_| note(Status::BadConfig, "not a plan: it must be saved as UTF-8");
    handle(|| Ok(Plan::parse(str::from_utf8(bytes).map_err(not_text)?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_plan_contains(plan: &Plan, name: *const c_char) -> c_int {
    // SAFETY: it is a C string.
    unsafe { text(name) }.is_ok_and(|name| plan.contains(&name)).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_plan_destroy(plan: *mut Plan) {
    // SAFETY: it is null or a handle.
    unsafe { destroy(plan) }
}
