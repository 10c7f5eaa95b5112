//! Joins the copies of this library in a process that `spawnpool run` records.
//!
//! The `malloc` replacement is the *host*. Each program or plugin that links the library has a copy of its own, a
//! *guest*, with its own heap and budgets. They share the figures of the whole process, so that it has one total.
//!
//! The two may be of different releases. A change to any type here needs a new number in the host's exported name.

#![allow(unsafe_code)]
#![allow(unreachable_pub, reason = "parts of it are public only for the `malloc` replacement")]

use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::Relaxed};

use super::sync::OncePointer;

/// What all copies count together.
#[repr(C)]
pub struct ProcessTotals {
    pub(crate) live_bytes: AtomicIsize,
    /// The highest live bytes since the run, the frame and the sample began.
    pub(crate) highest: [AtomicIsize; 3],
    /// How many times the live bytes have been higher than ever, and the frame of the last time.
    pub(crate) peaks: AtomicUsize,
    pub(crate) peak_frame: AtomicUsize,
    /// How many have ended, which is also the number of the current one.
    pub(crate) frames: AtomicUsize,
    pub(crate) marks: AtomicUsize,
    /// The guests' part of the live bytes, and their allocs, frees and heap bytes in this frame.
    pub(crate) guest_bytes: AtomicIsize,
    pub(crate) guest_activity: [AtomicUsize; 3],
}

/// The resident bytes that one copy can account for.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct OwnParts {
    pub(crate) heap_live: usize,
    pub(crate) heap_free: usize,
    pub(crate) pools_live: usize,
    pub(crate) pools_spare: usize,
    pub(crate) recorder: usize,
    /// How much of the recorder's is in blocks from `malloc`, and how much in static data.
    pub(crate) recorder_in_malloc: usize,
    pub(crate) recorder_in_data: usize,
}

/// What the host may call in a guest.
#[repr(C)]
pub struct Guest {
    pub(crate) measure: extern "C" fn() -> OwnParts,
    /// Writes the end of its recording, for a process that ends with this status.
    pub(crate) finish: extern "C" fn(i32),
}

/// What a guest's recording starts from.
#[repr(C)]
pub struct Admission {
    pub(crate) process_id: u64,
    /// Tells the guest's lines from the host's and from those of other guests.
    pub(crate) guest_number: u64,
    pub(crate) elapsed_ms: u64,
}

/// What a guest may call in the host, which is never unloaded.
#[repr(C)]
pub struct Host {
    /// The figures to count in.
    pub totals: &'static ProcessTotals,
    /// Lists a guest, or with `false` unlists it and waits for any call into it.
    pub set_listed: extern "C" fn(&'static Guest, bool),
    /// Starts the host's writer, if it has none yet.
    pub admit: extern "C" fn() -> Admission,
    /// Calls a function with an argument, and leaves what it gets from `malloc` uncounted.
    pub uncounted: unsafe extern "C-unwind" fn(unsafe extern "C-unwind" fn(*mut ()), *mut ()),
    /// The mapping from one address to the other is the guest's own, and not the game's.
    pub disown: extern "C" fn(usize, usize),
    /// The guest of this number has marked a frame.
    pub end_frame: extern "C" fn(u64),
    /// Takes the start and the length of a name in UTF-8.
    pub mark: unsafe extern "C" fn(*const u8, usize),
    /// Gives the parts of the host and of all guests together.
    pub measure: extern "C" fn() -> OwnParts,
}

static HOST: OncePointer<Host> = OncePointer::new();
static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
static IS_HOST: AtomicBool = AtomicBool::new(false);

/// Must come before this copy's heap is used.
#[cfg(all(feature = "__unsized", feature = "sites"))]
pub fn become_host() {
    IS_HOST.store(true, Relaxed);
}

pub(crate) fn is_host() -> bool {
    IS_HOST.load(Relaxed)
}

/// `None` unless this copy is a guest. It does not use the global allocator.
#[inline]
pub(crate) fn host() -> Option<&'static Host> {
    if !HAS_LOOKED.load(Relaxed) {
        // Threads that race each look, so that none goes on without the answer.
        // The host knows what it is by the time that it has answered.
        if let Some(found) = (!is_host()).then(look_up).flatten().filter(|_| !is_host()) {
            HOST.set(NonNull::from(found));
        }
        HAS_LOOKED.store(true, Relaxed);
    }
    known_host()
}

/// `None` also if nothing has looked for it yet. Looking takes the loader's lock, and this may be called under ours.
#[inline]
pub(crate) fn known_host() -> Option<&'static Host> {
    // SAFETY: it came from a static reference.
    HOST.get().map(|host| unsafe { host.as_ref() })
}

#[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
#[cold]
fn look_up() -> Option<&'static Host> {
    type Find = extern "C" fn() -> Option<&'static Host>;
    // SAFETY: the names are C strings, and the host exports a function of this type. A failure must not show in the
    // game's next `dlerror`.
    unsafe {
        NonNull::new(libc::getenv(c"SPAWNPOOL_RUN_PROFILE".as_ptr()))?;
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"spawnpool_run_host_1".as_ptr());
        if found.is_null() {
            libc::dlerror();
        }
        core::mem::transmute::<*mut core::ffi::c_void, Option<Find>>(found)?()
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu", not(miri))))]
fn look_up() -> Option<&'static Host> {
    None
}

/// Keeps the host from taking a mapping of ours for the game's.
pub(crate) fn disown(mapping: Range<usize>) {
    if let Some(host) = host() {
        (host.disown)(mapping.start, mapping.end);
    }
}

/// Runs `work`, whose blocks from `malloc` are counted here already or belong to the recorder.
#[inline]
pub(crate) fn uncounted_by<R>(host: Option<&Host>, work: impl FnOnce() -> R) -> R {
    unsafe extern "C-unwind" fn call(work: *mut ()) {
        // SAFETY: it is the closure below.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    let Some(host) = host else { return work() };
    let (mut work, mut result) = (Some(work), None);
    let mut once: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
    // SAFETY: the host calls `call` once, with this pointer, before it returns.
    unsafe {
        (host.uncounted)(call, (&raw mut once).cast());
        result.unwrap_unchecked()
    }
}

impl Host {
    pub(crate) fn mark(&self, name: &str) {
        // SAFETY: the text has this length, and is UTF-8.
        unsafe { (self.mark)(name.as_ptr(), name.len()) }
    }
}

impl ProcessTotals {
    pub(crate) const fn new() -> Self {
        Self {
            live_bytes: AtomicIsize::new(0),
            highest: [const { AtomicIsize::new(0) }; _],
            peaks: AtomicUsize::new(0),
            peak_frame: AtomicUsize::new(0),
            frames: AtomicUsize::new(0),
            marks: AtomicUsize::new(0),
            guest_bytes: AtomicIsize::new(0),
            guest_activity: [const { AtomicUsize::new(0) }; _],
        }
    }
}
