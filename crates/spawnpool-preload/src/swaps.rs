//! Marks a frame at each call that shows one on the screen, and passes the call on.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use spawnpool::__private::{end_frame, is_recording};

use crate::{glibc, recording, tls};

/// Each has up to four arguments and perhaps a result, all of them integers or pointers.
type Swap = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;

thread_local! {
    /// One library's call may be made by another's, and is then the same frame.
    static IS_SWAPPING: Cell<bool> = const { Cell::new(false) };
}

macro_rules! swaps {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(first: usize, second: usize, third: usize, fourth: usize) -> usize {
            static REAL: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
            let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
            if REAL.load(Relaxed).is_null() {
                REAL.store(name.map_or(null_mut(), find), Relaxed);
            }
            // SAFETY: it is the function of this name, and gets the caller's arguments as they came.
            swap(|| unsafe {
                let real = std::mem::transmute::<*mut c_void, Option<Swap>>(REAL.load(Relaxed));
                real.map_or(0, |real| real(first, second, third, fourth))
            })
        }
    )*};
}

swaps!(
    SDL_GL_SwapWindow,
    SDL_RenderPresent,
    SDL_UpdateWindowSurface,
    SDL_GL_SwapBuffers,
    SDL_Flip,
    glXSwapBuffers,
    eglSwapBuffers,
    glfwSwapBuffers,
    vkQueuePresentKHR
);

fn swap(real: impl FnOnce() -> usize) -> usize {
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

/// The function that ours hides, or null. Its library then stays loaded.
///
/// One that a plugin has brought along is not in the global scope, so every library is asked in turn.
#[cold]
fn find(name: &CStr) -> *mut c_void {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: these are the loader's record, which has a C string, and the list below.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut libraries = Vec::<CString>::new();
    // SAFETY: the names are C strings, and a handle is used only if it was given.
    tls::uncounted(|| unsafe {
        libc::dl_iterate_phdr(Some(add), (&raw mut libraries).cast());
        let module_of = |function: *const c_void| {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(function, &mut info);
            info.dli_fbase
        };
        let in_library = |library: &CString| {
            let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let function =
                if handle.is_null() { handle } else { libc::dlsym(handle, name.as_ptr()) };
            let is_real =
                !function.is_null() && module_of(function) != module_of(find as *const c_void);
            if !is_real && !handle.is_null() {
                libc::dlclose(handle);
            }
            is_real.then_some(function)
        };
        let next = glibc::hidden(name);
        let mut others =
            libraries.iter().filter(|library| !library.is_empty()).filter_map(in_library);
        let found = others.find(|&function| next.is_null() || function == next);
        libc::dlerror();
        found.unwrap_or(next)
    })
}
