//! Threads and clocks from `std` alone.

pub(crate) fn has_process_fence() -> bool {
    false
}

pub(crate) fn try_fence_all_threads() -> bool {
    false
}

/// There is no such hook here, so a recording ends with its last sample or at `stop_recording`.
pub(crate) fn at_exit(_last: extern "C" fn()) {}

/// A clock that wraps, and stands still where there is none.
pub(crate) fn milliseconds() -> usize {
    static START: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();
    match cfg!(target_os = "unknown") {
        true => 0,
        false => START.get_or_init(std::time::Instant::now).elapsed().as_millis() as usize,
    }
}

pub(crate) fn is_real_time() -> bool {
    false
}

/// All is one module here.
pub(crate) fn module_start(_address: usize) -> usize {
    0
}

#[cfg(windows)]
pub(crate) fn is_process_ending() -> bool {
    false
}

pub(crate) fn with_stderr<R>(write: impl FnOnce(&mut dyn std::io::Write) -> R) -> R {
    write(&mut std::io::stderr())
}

#[cfg(feature = "sites")]
pub(crate) fn thread_name() -> [u8; 32] {
    [0; _]
}
