//! The recorder: samples, stacks, sizes, and the file. `docs/profiles.md` gives the format.

mod demand;
mod ended;
mod file;
mod hooks;
mod json;
mod recording;
mod rows;
pub(crate) mod sampler;
#[cfg(feature = "sites")]
mod sites;
pub(crate) mod sizes;
#[cfg_attr(not(all(feature = "__unsized", feature = "sites")), allow(unreachable_pub))]
pub(crate) mod state;
#[cfg(feature = "sites")]
mod symbols;
mod writer;

pub use recording::{end_frame, mark_frame, record, stop_recording};
#[cfg(feature = "sites")]
pub use sites::{Site, sample_sites, sites};
