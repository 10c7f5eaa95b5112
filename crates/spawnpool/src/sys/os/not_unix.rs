//! What only Unix has, or needs care with.

/// There is no `fork` here.
pub(crate) fn at_fork(
    _before: extern "C" fn(),
    _in_parent: extern "C" fn(),
    _in_child: extern "C" fn(),
) {
}

pub(crate) fn is_lone_thread() -> bool {
    false
}

#[cfg(feature = "std")]
pub(crate) use std::thread::sleep;

/// Here a thread keeps its thread-locals and gets its exit call, so none needs an id.
#[cfg(feature = "std")]
pub(crate) fn thread_id() -> usize {
    0
}

#[cfg(feature = "std")]
pub(crate) fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(feature = "std")]
pub(crate) fn variable(name: &core::ffi::CStr) -> Option<std::ffi::OsString> {
    std::env::var_os(name.to_str().ok()?)
}

#[cfg(feature = "std")]
pub(crate) fn identity(_file: &std::fs::File) -> Option<(u64, u64)> {
    None
}

/// A lock here would keep `top` from reading.
#[cfg(feature = "std")]
pub(crate) fn claim(_file: &std::fs::File) -> bool {
    true
}

#[cfg(feature = "std")]
pub(crate) fn claim_for_this_process(_file: &std::fs::File) {}

#[cfg(feature = "std")]
pub(crate) fn file_size_limit() -> Option<u64> {
    None
}

#[cfg(feature = "std")]
pub(crate) fn is_last_thread() -> bool {
    false
}

#[cfg(feature = "std")]
pub(crate) fn arguments() -> std::vec::Vec<std::string::String> {
    std::env::args_os().map(|word| word.to_string_lossy().into()).collect()
}

#[cfg(feature = "std")]
pub(crate) fn split_at_colon(text: &std::ffi::OsStr) -> Option<(&str, &std::ffi::OsStr)> {
    text.to_str()?.split_once(':').map(|(start, rest)| (start, rest.as_ref()))
}
