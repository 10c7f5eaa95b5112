//! Lets any module of the process delete a block of ours.
//!
//! A replaced `operator delete` does not bind a module that has its own C++ library, and on Windows binds no other
//! module at all. Their `delete` ends in `free`. So we put a function in its place that takes our blocks, and passes
//! the others on.

#[cfg(any(target_os = "linux", target_os = "android", target_os = "freebsd"))]
mod elf;
#[cfg(windows)]
mod windows;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::failure::status;

#[unsafe(no_mangle)]
extern "C" fn spawnpool_detail_share_heap() -> c_int {
    status(|| {
        #[cfg(any(target_os = "linux", target_os = "android", target_os = "freebsd"))]
        elf::share();
        #[cfg(windows)]
        windows::share()?;
        Ok(())
    })
}

/// Whether the replaced operators leave all blocks to a sanitizer.
pub(crate) static HAS_SANITIZER: AtomicBool = AtomicBool::new(false);

/// For a sanitizer that the header cannot see, such as one that is only linked.
#[unsafe(no_mangle)]
extern "C" fn spawnpool_detail_has_sanitizer() -> c_int {
    #[cfg(any(target_os = "linux", target_os = "android", target_os = "freebsd"))]
    HAS_SANITIZER.store(elf::has_sanitizer(), Relaxed);
    HAS_SANITIZER.load(Relaxed).into()
}
