//! Tells the recorder of the mappings and the threads that the game makes, and passes each call on.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{MAP_FAILED, off_t, pthread_attr_t, pthread_t};
use spawnpool::__private::{MallocTracker, for_each_module, is_recording, rebind_where};

use crate::recording;
use crate::tls::in_library;

const NAMES: [&CStr; 4] = [c"mmap", c"munmap", c"mremap", c"pthread_create"];
/// The functions that ours pass their calls to. They are stored before ours can be found.
static NEXT: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; _];

type Map = unsafe extern "C" fn(usize, usize, c_int, c_int, c_int, off_t) -> *mut c_void;
type Unmap = unsafe extern "C" fn(usize, usize) -> c_int;
type Remap = unsafe extern "C" fn(usize, usize, usize, c_int, ...) -> *mut c_void;
type Create = unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, usize, usize) -> c_int;

/// For the constructor of a process that is recorded. Our own calls still go straight to the C library.
pub(crate) fn wrap() {
    let ours =
        [map as *const (), unmap as _, remap as _, create_thread as _].map(<*const ()>::addr);
    let mut changes = Vec::new();
    for_each_module(|module| {
        // Before glibc 2.34, threads have a library of their own.
        if [&b"libc.so.6"[..], b"libpthread.so.0"].contains(&module.file_name()) {
            for ((name, next), ours) in NAMES.into_iter().zip(&NEXT).zip(ours) {
                if let Some(theirs) = module.definition(name) {
                    next.store(theirs.address, Relaxed);
                    changes.push((name, theirs.address, ours));
                    changes.extend((name == c"mmap").then_some((c"mmap64", theirs.address, ours)));
                }
            }
        }
    });
    // SAFETY: each of ours passes its call on, and we are never unloaded.
    unsafe { rebind_where(&changes, |module| !module.contains(ours[0])) };
}

fn pages(start: usize, bytes: usize) -> Range<usize> {
    // SAFETY: the call takes no pointers.
    let page = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    start..start.saturating_add(bytes.checked_next_multiple_of(page).unwrap_or(0))
}

#[inline(always)]
fn tell(work: impl FnOnce(MallocTracker<'_>)) {
    if is_recording() {
        in_library(|| MallocTracker::with(work));
    }
}

unsafe extern "C" fn map(
    hint: usize,
    bytes: usize,
    rights: c_int,
    flags: c_int,
    file: c_int,
    offset: off_t,
) -> *mut c_void {
    // SAFETY: here and below, the function has this type, and gets the caller's arguments as they came.
    let memory = unsafe {
        transmute::<usize, Map>(NEXT[0].load(Relaxed))(hint, bytes, rights, flags, file, offset)
    };
    if memory != MAP_FAILED {
        tell(|tracker| {
            tracker.mapped(pages(memory.addr(), bytes), false);
            if rights & libc::PROT_WRITE != 0 {
                recording::after_mapping(bytes);
            }
        });
    }
    memory
}

unsafe extern "C" fn unmap(start: usize, bytes: usize) -> c_int {
    tell(|tracker| tracker.unmapping(pages(start, bytes)));
    // SAFETY: as in `map`.
    unsafe { transmute::<usize, Unmap>(NEXT[1].load(Relaxed))(start, bytes) }
}

/// The last argument is optional. On both of our processors it is passed as any other is.
unsafe extern "C" fn remap(
    start: usize,
    old: usize,
    new: usize,
    flags: c_int,
    to: usize,
) -> *mut c_void {
    tell(|tracker| tracker.unmapping(pages(start, old)));
    // SAFETY: as in `map`.
    let memory =
        unsafe { transmute::<usize, Remap>(NEXT[2].load(Relaxed))(start, old, new, flags, to) };
    let now = if memory == MAP_FAILED { pages(start, old) } else { pages(memory.addr(), new) };
    tell(|tracker| tracker.mapped(now, false));
    memory
}

unsafe extern "C" fn create_thread(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: usize,
    argument: usize,
) -> c_int {
    // SAFETY: as in `map`.
    let status = unsafe {
        transmute::<usize, Create>(NEXT[3].load(Relaxed))(thread, attributes, start, argument)
    };
    if status == 0 {
        tell(|tracker| {
            // In glibc, a thread's id is the address of its record, at the top of its stack.
            if let Some(record) = read_word(thread) {
                tracker.mapped(record..record.saturating_add(1), true);
            }
        });
    }
    status
}

/// A new thread may have freed the variable by now, so the kernel is asked first whether it is still mapped.
fn read_word(place: *mut pthread_t) -> Option<usize> {
    // SAFETY: the word can be read. If it has been reused, its value is only looked up among the stacks.
    spawnpool::__private::is_readable(place.addr())
        .then(|| unsafe { place.read_volatile() } as usize)
}
