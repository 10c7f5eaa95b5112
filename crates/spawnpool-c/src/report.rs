//! Frames, reports and recording.

use std::ffi::{c_char, c_int, c_void};

use spawnpool::OwnerKind;

use crate::config::text;
use crate::failure::{Status, guarded, note, status};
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
struct Entry {
    name: *const c_char,
    kind: c_int,
    depth: usize,
    count: usize,
    count_over_limit: usize,
    limit: usize,
    stats: Stats,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_mark_frame(visit: Visit<Change>, user: *mut c_void) {
    let (Ok(frame), Some(visit)) = (guarded(|| Ok(spawnpool::mark_frame())), visit) else { return };
    for &spawnpool::Change { ref path, allocs, frees, heap_bytes, live_bytes, .. } in
        frame.entries()
    {
        let path = format!("{path}\0");
        // SAFETY: it is the caller's function, with the caller's pointer.
        unsafe {
            visit(
                &Change { path: path.as_ptr().cast(), allocs, frees, heap_bytes, live_bytes },
                user,
            )
        };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_report_visit(visit: Visit<Entry>, user: *mut c_void) {
    let (Ok(report), Some(visit)) = (guarded(|| Ok(spawnpool::report())), visit) else { return };
    for entry in report.entries() {
        let name = format!("{}\0", entry.name);
        let entry = Entry {
            name: name.as_ptr().cast(),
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
        unsafe { visit(&entry, user) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_report(out: *mut u8, room: usize) -> usize {
    let table = guarded(|| Ok(spawnpool::report().to_string())).unwrap_or_default();
    if let Some(length) = room.checked_sub(1).map(|most| table.floor_char_boundary(most)) {
        // SAFETY: there is room for that and a zero.
        unsafe {
            out.copy_from_nonoverlapping(table.as_ptr(), length);
            out.add(length).write(0);
        }
    }
    table.len()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_record(path: *const c_char) -> c_int {
    status(|| {
        // SAFETY: it is a C string.
        let path = unsafe { text(path) }?;
        spawnpool::record(&*path)
            .map_err(|error| note(Status::Io, format_args!("cannot record to {path:?}: {error}")))
    })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_stop_recording() {
    guarded(|| {
        spawnpool::stop_recording();
        Ok(())
    })
    .ok();
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_sample_sites(interval: usize) {
    spawnpool::sample_sites(Some(interval).filter(|&interval| interval > 0));
}
