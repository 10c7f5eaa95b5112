//! The recorder. The game's threads note raw events, one thread writes them, and the `spawnpool` command analyses the
//! file. `docs/profiles.md` gives the format.
//!
//! ```text
//! an allocation   sampler.rs    now and then its stack, into a queue (stacks/)
//! a change        peak.rs       the live bytes of each path, and what they were at the run's peak
//! a frame         frame_log.rs  its totals, and the extremes of each budget
//! the clock       rows.rs       a report's figures
//!                 resident.rs   what the OS says of the whole process
//!                 writer.rs     all of those, as lines
//! ```

mod demand;
mod ended;
mod file;
mod frame_log;
#[cfg_attr(
    not(all(feature = "__unsized", feature = "sites")),
    allow(unreachable_pub, unused_imports)
)]
pub(crate) mod guests;
mod hooks;
mod json;
mod packed;
mod paths;
mod peak;
pub(crate) mod process;
#[cfg_attr(not(all(feature = "__unsized", feature = "sites")), allow(unreachable_pub))]
pub(crate) mod recording;
mod resident;
mod rows;
pub(crate) mod sampler;
pub(crate) mod sizes;
#[cfg_attr(feature = "sites", path = "stacks/mod.rs")]
#[cfg_attr(not(feature = "sites"), path = "no_stacks.rs")]
pub(crate) mod stacks;
#[cfg_attr(not(all(feature = "__unsized", feature = "sites")), allow(unreachable_pub))]
pub(crate) mod state;
#[cfg_attr(not(all(feature = "__unsized", feature = "sites")), allow(unreachable_pub))]
pub(crate) mod totals;
mod writer;
mod writer_thread;

pub use frame_log::{end_frame, mark, mark_frame};
pub(crate) use guests::{join_host, leave_host};
pub(crate) use hooks::{set_frozen, stop_in_child};
pub use recording::{record, stop_recording};
pub use resident::{Resident, resident};
#[cfg(feature = "sites")]
pub use stacks::{Site, sample_sites, sites};
