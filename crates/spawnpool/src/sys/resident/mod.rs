//! What the OS says of the process's memory: how much is resident, and where.

use alloc::vec::Vec;
use core::ops::Range;

#[cfg_attr(all(any(target_os = "linux", target_os = "android"), not(miri)), path = "linux.rs")]
#[cfg_attr(all(windows, not(miri)), path = "windows.rs")]
#[cfg_attr(
    any(miri, not(any(target_os = "linux", target_os = "android", windows))),
    path = "no_survey.rs"
)]
mod system;

pub(crate) use system::{PageTable, survey};

pub(crate) const CAN_SURVEY: bool =
    cfg!(all(any(target_os = "linux", target_os = "android", windows), not(miri)));

/// Each list of addresses is in order.
#[derive(Default)]
pub(crate) struct Survey {
    pub(crate) bytes: usize,
    /// The most that the process has ever had.
    pub(crate) peak_bytes: usize,
    /// Of code, static data and mapped files.
    pub(crate) file_bytes: usize,
    pub(crate) stacks: Vec<Range<usize>>,
    /// All that is mapped, apart from ranges that allow no access.
    #[cfg_attr(
        not(feature = "sites"),
        allow(dead_code, reason = "only mappings with stacks need it")
    )]
    pub(crate) accessible: Vec<Range<usize>>,
}
