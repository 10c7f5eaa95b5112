//! Lets a recording write its end however the process chooses to end.
//!
//! The calls that skip the handlers of `exit` are led to us, by a change to the loader's tables. Only a process that
//! is recorded has that done.

#[cfg_attr(
    all(feature = "sites", target_os = "linux", target_env = "gnu", not(miri)),
    path = "glibc.rs"
)]
#[cfg_attr(all(windows, not(miri)), path = "windows.rs")]
#[cfg_attr(
    any(miri, not(any(windows, all(feature = "sites", target_os = "linux", target_env = "gnu")))),
    path = "no_redirection.rs"
)]
mod system;

pub(crate) use system::{at_abrupt_exit, at_exit_with_status, forget_abrupt_exit};

/// It gets the status of the process, or 0 where that is not known. Every call here must be given the same one.
pub(crate) type Finish = extern "C" fn(i32);
