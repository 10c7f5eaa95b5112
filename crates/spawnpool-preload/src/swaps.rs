//! Marks a frame at each call that shows one on the screen, and passes the call on.
//!
//! A wrapper takes the place of each such function in the library that has it. So the game finds the functions that
//! it would find alone, and a call is seen however it was looked up.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use spawnpool::__private::{LoadedModule, end_frame, for_each_module, is_recording, rebind};

use crate::{recording, tls};

const NAMES: [&CStr; 9] = [
    c"SDL_GL_SwapWindow",
    c"SDL_RenderPresent",
    c"SDL_UpdateWindowSurface",
    c"SDL_GL_SwapBuffers",
    c"SDL_Flip",
    c"glXSwapBuffers",
    c"eglSwapBuffers",
    c"glfwSwapBuffers",
    c"vkQueuePresentKHR",
];

/// Each has up to four arguments and perhaps a result, all of them integers or pointers.
type Swap = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;

macro_rules! wrappers {
    ($($at:literal)*) => { [$(wrapper::<$at>),*] };
}

/// An overlay, a driver and the library that chooses between drivers can each have a function of one name.
static WRAPPERS: [Swap; 32] = wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
/// The function that each wrapper calls, or 0. These two change only under the loader's lock.
static WRAPPED: [AtomicUsize; WRAPPERS.len()] = [const { AtomicUsize::new(0) }; _];
static LOADS_SEEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// One library's call may be made by another's, and is then the same frame.
    static IS_SWAPPING: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C-unwind" fn wrapper<const AT: usize>(
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
) -> usize {
    // SAFETY: it was stored before this wrapper could be found, and gets the caller's arguments as they came.
    swap(&|| unsafe {
        std::mem::transmute::<usize, Swap>(WRAPPED[AT].load(Relaxed))(first, second, third, fourth)
    })
}

#[inline(never)]
fn swap(real: &dyn Fn() -> usize) -> usize {
    if !is_recording() || IS_SWAPPING.replace(true) {
        return real();
    }
    let result = real();
    tls::uncounted(|| {
        recording::start_thread(false);
        end_frame();
    });
    IS_SWAPPING.set(false);
    result
}

fn is_loaded(address: usize) -> bool {
    let mut is_found = false;
    for_each_module(|module| is_found |= module.contains(address));
    is_found
}

/// The wrapper that already calls this function, or else one whose function is gone.
fn wrapper_for(function: usize) -> Option<usize> {
    let find = |is_fit: &dyn Fn(usize) -> bool| {
        WRAPPED.iter().position(|wrapped| is_fit(wrapped.load(Relaxed)))
    };
    let at = find(&|wrapped| wrapped == function)
        .or_else(|| find(&|wrapped| wrapped == 0))
        .or_else(|| find(&|wrapped| !is_loaded(wrapped)))?;
    WRAPPED[at].store(function, Relaxed);
    Some(WRAPPERS[at] as usize)
}

/// `on_wrapped` gets each name, its function and its wrapper.
fn wrap_in(module: &LoadedModule, mut on_wrapped: impl FnMut((&'static CStr, usize, usize))) {
    for name in NAMES {
        // A definition that leads elsewhere has its wrapper already.
        if let Some(definition) = module.definition(name)
            && module.contains(definition.address)
            && let Some(wrapper) = wrapper_for(definition.address)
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
            LOADER.store(std::ptr::with_exposed_provenance_mut(state), Relaxed);
        }
        wrap_in(module, |change| changes.push(change));
    });
    if !changes.is_empty() {
        // SAFETY: each wrapper passes its call on, and the game has not begun.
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
