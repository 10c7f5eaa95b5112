//! The only code that knows which system it runs on.
//!
//! Miri cannot run most of our system calls, so it gets the portable layer, which needs `std` alone. So does
//! Emscripten, which counts as Unix but has no `pthread_atfork` and cannot unmap part of a mapping.

#[cfg(feature = "std")]
#[cfg_attr(all(unix, not(target_os = "emscripten"), not(miri)), path = "unix.rs")]
#[cfg_attr(all(windows, not(miri)), path = "windows.rs")]
#[cfg_attr(any(miri, target_os = "emscripten", not(any(unix, windows))), path = "portable.rs")]
mod system;

#[cfg(feature = "std")]
#[cfg_attr(all(unix, not(target_os = "emscripten"), not(miri)), path = "unix_memory.rs")]
#[cfg_attr(all(windows, not(miri)), path = "windows_memory.rs")]
#[cfg_attr(
    any(miri, target_os = "emscripten", not(any(unix, windows))),
    path = "portable_memory.rs"
)]
mod memory;

#[cfg(feature = "std")]
#[cfg_attr(all(target_os = "linux", not(miri)), path = "linux_paging.rs")]
#[cfg_attr(not(all(target_os = "linux", not(miri))), path = "no_paging.rs")]
mod paging;

#[cfg(feature = "std")]
#[cfg_attr(all(unix, not(target_os = "emscripten"), not(miri)), path = "unix_exit.rs")]
#[cfg_attr(all(windows, not(miri)), path = "windows_exit.rs")]
#[cfg_attr(any(miri, target_os = "emscripten", not(any(unix, windows))), path = "std_exit.rs")]
mod exit;

#[cfg(feature = "std")]
#[cfg_attr(
    not(all(
        any(target_os = "linux", windows),
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(miri)
    )),
    path = "no_thread_pointer.rs"
)]
#[cfg_attr(windows, path = "windows_thread_pointer.rs")]
mod thread_pointer;

#[cfg(not(all(feature = "std", unix, not(target_os = "emscripten"), not(miri))))]
mod not_unix;

#[cfg(not(all(feature = "std", unix, not(target_os = "emscripten"), not(miri))))]
pub(crate) use not_unix::*;
#[cfg(feature = "std")]
pub(crate) use {exit::*, memory::*, paging::*, system::*, thread_pointer::*};

#[cfg(feature = "std")]
use super::sync::HAS_PROCESS_FENCE;

#[cfg(feature = "std")]
pub(crate) const HAS_VIRTUAL_MEMORY: bool =
    cfg!(all(any(unix, windows), not(target_os = "emscripten"), not(miri)));

/// Whether memory reads as zeroes after `discard`.
#[cfg(feature = "std")]
pub(crate) const DISCARD_ZEROES: bool =
    cfg!(any(target_os = "linux", target_os = "android", target_vendor = "apple"));

/// What `Global` maps at once. Without virtual memory all of it is resident, so it is smaller.
#[cfg(feature = "std")]
pub(crate) const REGION_BYTES: usize = if HAS_VIRTUAL_MEMORY { 16 << 20 } else { 2 << 20 };

/// The end of a mapping that is not ours. The system allocator needs space there for the next one's
/// header, or it would leave a gap as large as a mapping.
#[cfg(feature = "std")]
pub(crate) const MISSING_TAIL_BYTES: usize = if HAS_VIRTUAL_MEMORY { 0 } else { 64 };

/// Whether memory can move to another address without a copy, and have transparent huge pages.
#[cfg(feature = "std")]
pub(crate) const HAS_MOVABLE_PAGES: bool = cfg!(target_os = "linux") && HAS_VIRTUAL_MEMORY;

/// How `move_pages` went.
#[cfg(feature = "std")]
#[cfg_attr(
    not(all(target_os = "linux", not(miri))),
    allow(dead_code, reason = "only Linux moves pages")
)]
pub(crate) enum Move {
    Done,
    /// Both ranges are as they were.
    Refused,
    /// It failed, and the destination may be another's by now. It must be neither used nor unmapped.
    Lost,
}

/// Writes a line to standard error. There is nobody left to tell if that fails.
#[cfg(feature = "std")]
pub(crate) fn say(line: core::fmt::Arguments<'_>) {
    with_stderr(|out| writeln!(out, "{line}")).ok();
}

/// Empty if it is not known. On Linux, `std` does not know it once the first thread has ended.
#[cfg(feature = "std")]
pub(crate) fn program_path() -> std::path::PathBuf {
    std::env::current_exe()
        .or_else(|_| std::fs::read_link("/proc/thread-self/exe"))
        .unwrap_or_default()
}

/// Prints `cause`, and ends the process without unwinding.
#[cold]
pub(crate) fn abort(cause: impl core::fmt::Display) -> ! {
    #[cfg(feature = "std")]
    {
        say(format_args!("spawnpool: {cause}"));
        std::process::abort()
    }
    #[cfg(not(feature = "std"))]
    {
        // A panic cannot unwind out of such a function.
        extern "C" fn panic_for_good(cause: &&dyn core::fmt::Display) -> ! {
            panic!("spawnpool: {cause}")
        }
        panic_for_good(&(&cause as _))
    }
}

/// Whether `fence_other_threads` is quick. The first call can take milliseconds.
pub(crate) fn can_fence_other_threads() -> bool {
    #[cfg(feature = "std")]
    if HAS_PROCESS_FENCE {
        return has_process_fence();
    }
    true
}

/// The other side of `sync::light_fence`. Where the system never has such a call, that is a full fence.
pub(crate) fn fence_other_threads() {
    #[cfg(feature = "std")]
    if HAS_PROCESS_FENCE && !try_fence_all_threads() {
        // A sandbox has taken the call away. No processor holds a store back for this long.
        sleep(core::time::Duration::from_millis(1));
    }
    super::sync::full_fence();
}
