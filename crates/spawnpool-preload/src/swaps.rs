//! Marks a frame at each call that shows one on the screen, and passes the call on.
//!
//! A wrapper takes the place of each such function in the library that has it. So the game finds the functions that
//! it would find alone, and a call is seen however it was looked up.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::mem::transmute;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::Relaxed};

use spawnpool::__private::{LoadedModule, end_frame, for_each_module, is_recording, rebind};

use crate::{recording, tls};

#[derive(Clone, Copy)]
enum Role {
    Swap,
    /// Finds a driver's function, which is in no table of the loader. The number says which argument is the name.
    Lookup(usize),
}

const FUNCTIONS: [(&CStr, Role); 14] = [
    (c"SDL_GL_SwapWindow", Role::Swap),
    (c"SDL_RenderPresent", Role::Swap),
    (c"SDL_UpdateWindowSurface", Role::Swap),
    (c"SDL_GL_SwapBuffers", Role::Swap),
    (c"SDL_Flip", Role::Swap),
    (c"glXSwapBuffers", Role::Swap),
    (c"eglSwapBuffers", Role::Swap),
    (c"glfwSwapBuffers", Role::Swap),
    (c"vkQueuePresentKHR", Role::Swap),
    (c"glXGetProcAddress", Role::Lookup(0)),
    (c"glXGetProcAddressARB", Role::Lookup(0)),
    (c"eglGetProcAddress", Role::Lookup(0)),
    (c"vkGetInstanceProcAddr", Role::Lookup(1)),
    (c"vkGetDeviceProcAddr", Role::Lookup(1)),
];

/// Each has up to four arguments and perhaps a result, all of them integers or pointers.
type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;

macro_rules! wrappers {
    ($($eight:literal)*) => { [$(wrappers!($eight: 0 1 2 3 4 5 6 7)),*].as_flattened() };
    ($eight:literal: $($at:literal)*) => { [$(wrapper::<{ 8 * $eight + $at }> as Function),*] };
}

/// Overlays, layers, drivers and the library that chooses between drivers can each have a function of one name.
const WRAPPERS: &[Function] = wrappers!(0 1 2 3 4 5 6 7);

/// What a wrapper stands in for. It changes only under the loader's lock.
struct Wrapped {
    /// 0 if the wrapper is unused.
    address: AtomicUsize,
    /// The place of its name in `FUNCTIONS`.
    row: AtomicUsize,
}

static WRAPPED: [Wrapped; WRAPPERS.len()] =
    [const { Wrapped { address: AtomicUsize::new(0), row: AtomicUsize::new(0) } }; _];
static LOADS_SEEN: AtomicUsize = AtomicUsize::new(0);

/// The first guest that has marked a frame, which alone ends frames from then on, or 0.
static MARKING_GUEST: AtomicU64 = AtomicU64::new(0);

thread_local!(static FRAMES_ENDED: Cell<usize> = const { Cell::new(0) });

unsafe extern "C-unwind" fn wrapper<const AT: usize>(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
) -> usize {
    // SAFETY: these are the caller's arguments, as they came.
    unsafe { pass_on(&WRAPPED[AT], [first, second, third, fourth]) }
}

/// # Safety
/// The arguments suit the wrapped function.
#[inline(never)]
unsafe fn pass_on(wrapped: &Wrapped, arguments: [usize; 4]) -> usize {
    let (frames_before, [first, second, third, fourth]) = (FRAMES_ENDED.get(), arguments);
    // SAFETY: the function was stored before its wrapper could be found.
    let result = unsafe {
        transmute::<usize, Function>(wrapped.address.load(Relaxed))(first, second, third, fourth)
    };
    match FUNCTIONS[wrapped.row.load(Relaxed)].1 {
        // One library's call may be made by another's, and is then the same frame.
        Role::Swap
            if is_recording()
                && MARKING_GUEST.load(Relaxed) == 0
                && FRAMES_ENDED.get() == frames_before =>
        {
            FRAMES_ENDED.set(frames_before.wrapping_add(1));
            tls::uncounted(|| {
                recording::start_thread(false);
                end_frame();
            });
            result
        }
        Role::Lookup(name_at) if result != 0 && arguments[name_at] != 0 => {
            // SAFETY: a lookup has found something by this C string.
            let name = unsafe { CStr::from_ptr(with_exposed_provenance(arguments[name_at])) };
            wrap_found(name, result)
        }
        _ => result,
    }
}

pub(crate) extern "C" fn end_guests_frame(guest: u64) {
    let first = MARKING_GUEST.compare_exchange(0, guest, Relaxed, Relaxed);
    // A swap has ended this frame already, if the game swaps and then marks.
    let is_ended = first.is_ok() && FRAMES_ENDED.get() > 0;
    if first.err().is_none_or(|first| first == guest) && !is_ended {
        tls::uncounted(end_frame);
    }
}

/// What to give the game for a function that it has looked up.
fn wrap_found(name: &CStr, function: usize) -> usize {
    let Some(row) = FUNCTIONS.iter().position(|(known, _)| *known == name) else { return function };
    if WRAPPERS.iter().any(|&wrapper| wrapper as usize == function) {
        return function;
    }
    let mut wrapper = None;
    // The walk is only for the loader's lock.
    for_each_module(|_| wrapper = wrapper.or_else(|| wrapper_for(function, row)));
    wrapper.unwrap_or(function)
}

fn is_loaded(address: usize) -> bool {
    let mut is_found = false;
    for_each_module(|module| is_found |= module.contains(address));
    is_found
}

/// The wrapper that already calls this function, or else one whose function is gone.
fn wrapper_for(function: usize, row: usize) -> Option<usize> {
    let find = |is_fit: &dyn Fn(usize, usize) -> bool| {
        WRAPPED.iter().position(|it| is_fit(it.address.load(Relaxed), it.row.load(Relaxed)))
    };
    let at = find(&|address, its_row| (address, its_row) == (function, row))
        .or_else(|| find(&|address, _| address == 0))
        .or_else(|| find(&|address, _| !is_loaded(address)))?;
    WRAPPED[at].address.store(function, Relaxed);
    WRAPPED[at].row.store(row, Relaxed);
    Some(WRAPPERS[at] as usize)
}

/// `on_wrapped` gets each name, its function and its wrapper.
fn wrap_in(module: &LoadedModule, mut on_wrapped: impl FnMut((&'static CStr, usize, usize))) {
    for (row, (name, _)) in FUNCTIONS.into_iter().enumerate() {
        // A definition that leads elsewhere has its wrapper already.
        if let Some(definition) = module.definition(name)
            && module.contains(definition.address)
            && let Some(wrapper) = wrapper_for(definition.address, row)
        {
            // SAFETY: the wrapper passes the call on, and we are never unloaded.
            unsafe { definition.redirect(wrapper) };
            on_wrapped((name, definition.address, wrapper));
        }
    }
}

/// For the constructor.
pub(crate) fn wrap_loaded() {
    let mut changes = Vec::new();
    for_each_module(|module| {
        LOADS_SEEN.store(module.loads_in_process(), Relaxed);
        if let Some(state) = module.loader_state() {
            LOADER.store(with_exposed_provenance_mut(state), Relaxed);
        }
        wrap_in(module, |change| changes.push(change));
    });
    if !changes.is_empty() {
        // SAFETY: each wrapper passes its call on, and we are never unloaded.
        unsafe { rebind(&changes) };
    }
}

/// The start of `r_debug` in `link.h`, by which the loader tells a debugger what it is doing.
#[repr(C)]
struct LoaderState {
    version: c_int,
    modules: usize,
    breakpoint: usize,
    activity: c_int,
}

static IDLE: LoaderState = LoaderState { version: 0, modules: 0, breakpoint: 0, activity: 0 };
/// It stays `IDLE` in a process that is not recorded.
static LOADER: AtomicPtr<LoaderState> = AtomicPtr::new((&raw const IDLE).cast_mut());

/// Whether `dlopen` is mapping libraries. It then calls `malloc` once more before it binds anything to them.
#[inline(always)]
pub(crate) fn is_loading() -> bool {
    const RT_ADD: c_int = 1;
    // SAFETY: the loader keeps its state for good, for reading at any time.
    unsafe { (&raw const (*LOADER.load(Relaxed)).activity).read_volatile() == RT_ADD }
}

/// A child that is forked during another thread's `dlopen` has a loader that stays busy, and perhaps locked, for good.
pub(crate) fn note_fork_in_child() {
    if is_loading() {
        LOADER.store((&raw const IDLE).cast_mut(), Relaxed);
    }
}

/// For an allocation while `is_loading`.
#[cold]
pub(crate) fn wrap_newly_loaded() {
    // The outer walk holds the loader's lock over both inner ones. The newest modules are the last.
    for_each_module(|any| {
        let loads = any.loads_in_process();
        let new = loads.wrapping_sub(LOADS_SEEN.swap(loads, Relaxed));
        if new > 0 {
            let mut left = 0;
            for_each_module(|_| left += 1);
            for_each_module(|module| {
                if left <= new {
                    wrap_in(module, drop);
                }
                left -= 1;
            });
        }
    });
}
