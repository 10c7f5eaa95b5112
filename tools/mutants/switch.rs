//! Goes into the woven copy of the library. `MUTANT=ID` turns one mutant on, and
//! `MUTANT_TRACE=FILE` lists those that are reached. It runs inside the allocator, so it never allocates.

use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_KNOWN_OFF: [AtomicBool; 1 << 14] = [const { AtomicBool::new(false) }; 1 << 14];

#[inline]
pub const fn is_on(id: usize) -> bool {
    const fn when_compiling(_: usize) -> bool {
        false
    }
    #[inline]
    fn when_running(id: usize) -> bool {
        !IS_KNOWN_OFF[id].load(Relaxed) && look_up(id)
    }
    core::intrinsics::const_eval_select((id,), when_compiling, when_running)
}

fn variable(name: &CStr) -> Option<&'static CStr> {
    // SAFETY: the name is a C string, and so is the result, since no test changes its environment.
    unsafe { libc::getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value)) }
}

#[cold]
fn look_up(id: usize) -> bool {
    static CHOSEN: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
    if *CHOSEN.get_or_init(|| variable(c"MUTANT")?.to_str().ok()?.parse().ok()) == Some(id) {
        return true;
    }
    IS_KNOWN_OFF[id].store(true, Relaxed);
    if let Some(path) = variable(c"MUTANT_TRACE") {
        // SAFETY: the path and the format are C strings, and the format takes one `size_t`.
        unsafe {
            let file = libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_APPEND);
            let mut line = [0; 24];
            let length = libc::snprintf(line.as_mut_ptr(), line.len(), c"%zu\n".as_ptr(), id);
            libc::write(file, line.as_ptr().cast(), length as usize);
            libc::close(file);
        }
    }
    false
}
