//! Frames, reports and recording.

use std::ffi::{c_char, c_int, c_void};

use spawnpool::{Budget, OwnerKind};

use crate::config::text;
use crate::failure::{Status, allocating, note, regardless, status};
use crate::stats::Stats;

type Visit<T> = Option<unsafe extern "C" fn(&T, *mut c_void)>;

#[repr(C)]
struct Change {
    path: *const c_char,
    allocs: u64,
    frees: u64,
    heap_bytes: u64,
    live_bytes: isize,
}

#[repr(C)]
struct Overrun {
    path: *const c_char,
    budget: *const Budget,
    limit: usize,
    peak_bytes: usize,
    user_data: usize,
}

#[repr(C)]
struct Entry {
    name: *const c_char,
    kind: c_int,
    depth: usize,
    count: usize,
    count_over_limit: usize,
    limit: usize,
    stats: Stats,
}

/// Shows `visit` a path or a name as a C string. Only a very long one is allocated, so a frame makes no call to the heap.
fn with_c_string(path: &str, visit: impl FnOnce(*const c_char)) {
    let mut short = [0u8; 256];
    if path.len() >= short.len() {
        let Some(long) = regardless(|| format!("{path}\0")) else { return };
        return visit(long.as_ptr().cast());
    }
    short[..path.len()].copy_from_slice(path.as_bytes());
    visit(short.as_ptr().cast());
}

/// # Safety
/// `visit` may be called with `user`.
unsafe fn visit_change(change: &spawnpool::Change, visit: Visit<Change>, user: *mut c_void) {
    let (&spawnpool::Change { allocs, frees, heap_bytes, live_bytes, .. }, Some(visit)) =
        (change, visit)
    else {
        return;
    };
    // SAFETY: it is the caller's function, with the caller's pointer.
    with_c_string(&change.path, |path| unsafe {
        visit(&Change { path, allocs, frees, heap_bytes, live_bytes }, user)
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_mark_frame(visit: Visit<Change>, user: *mut c_void) {
    let (Some(frame), Some(_)) = (regardless(spawnpool::mark_frame), visit) else { return };
    let entries = regardless(|| frame.entries()).unwrap_or_default();
    // SAFETY: it is the caller's function, with the caller's pointer.
    entries.iter().for_each(|change| unsafe { visit_change(change, visit, user) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_mark_frame_active(
    visit: Visit<Change>,
    notify: Visit<Overrun>,
    user: *mut c_void,
) {
    let Some(frame) = regardless(spawnpool::mark_frame) else { return };
    // SAFETY: it is the caller's function, with the caller's pointer.
    frame.active().for_each(|change| unsafe { visit_change(change, visit, user) });
    let Some(notify) = notify else { return };
    for overrun in frame.overruns() {
        let budget = overrun.budget().map_or(std::ptr::null(), std::ptr::from_ref);
        let (limit, peak_bytes) = (overrun.limit().unwrap_or(usize::MAX), overrun.peak_bytes());
        // SAFETY: as above.
        with_c_string(overrun.path(), |path| unsafe {
            notify(
                &Overrun { path, budget, limit, peak_bytes, user_data: overrun.user_data() },
                user,
            )
        });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_report_visit(visit: Visit<Entry>, user: *mut c_void) {
    let (Some(report), Some(visit)) = (regardless(spawnpool::report), visit) else { return };
    for entry in report.entries() {
        let with_name = |name| Entry {
            name,
            kind: match entry.kind {
                OwnerKind::Budget => 0,
                OwnerKind::Arena => 2,
                _ => 1,
            },
            depth: entry.depth,
            count: entry.count,
            count_over_limit: entry.count_over_limit,
            limit: entry.limit.unwrap_or(usize::MAX),
            stats: entry.stats.into(),
        };
        // SAFETY: it is the caller's function, with the caller's pointer.
        with_c_string(&entry.name, |name| unsafe { visit(&with_name(name), user) });
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_report(out: *mut u8, capacity: usize) -> usize {
    let table = regardless(|| spawnpool::report().to_string()).unwrap_or_default();
    // SAFETY: there is that much space.
    unsafe { write_text(&table, out, capacity) }
}

/// Writes as much as fits, and a zero, and gives the whole length.
///
/// # Safety
/// `out` has capacity for `capacity` bytes.
pub(crate) unsafe fn write_text(text: &str, out: *mut u8, capacity: usize) -> usize {
    if let Some(length) = capacity.checked_sub(1).map(|most| text.floor_char_boundary(most)) {
        // SAFETY: there is capacity for that and a zero.
        unsafe {
            out.copy_from_nonoverlapping(text.as_ptr(), length);
            out.add(length).write(0);
        }
    }
    text.len()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_record(path: *const c_char) -> c_int {
    let record = || {
        // SAFETY: it is a C string.
        let path = unsafe { text(path) }?;
        spawnpool::record(&*path)
            .map_err(|error| note(Status::Io, format_args!("cannot record to {path:?}: {error}")))
    };
    status(|| allocating(record, |()| spawnpool::stop_recording()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_mark(name: *const c_char) {
    // SAFETY: it is a C string.
    regardless(|| unsafe { text(name) }.map(|name| spawnpool::mark(&name)));
}

#[repr(C)]
struct ResidentParts {
    bytes: usize,
    parts: [usize; 8],
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_resident() -> ResidentParts {
    let resident = regardless(spawnpool::resident).flatten().unwrap_or_default();
    ResidentParts { bytes: resident.bytes, parts: resident.parts().map(|(_, bytes)| bytes) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_stop_recording() {
    regardless(spawnpool::stop_recording);
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_sample_sites(interval: usize) {
    spawnpool::sample_sites(Some(interval).filter(|&interval| interval > 0));
}
