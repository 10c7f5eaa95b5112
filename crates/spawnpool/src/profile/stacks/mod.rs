//! Sampled allocations, each with its whole stack as raw addresses.
//!
//! A thread chooses a call (`chance.rs`), walks its stack (`capture.rs`) and queues it (`events.rs`,
//! `channel.rs`).
//! It takes no lock for that, and names nothing. The writer's thread reads the queue (`reader.rs`), and
//! packs it for the file (`encoder.rs`). Only `sites()` looks names up (`symbols.rs`).

mod capture;
mod chance;
mod channel;
mod encoder;
mod events;
mod modules;
mod output;
mod rate;
mod reader;
mod sites;
pub(crate) mod symbols;

pub(crate) use capture::Stacks;
pub(super) use channel::{lost, note_peak, set_reader};
pub(super) use events::{Allocation, note_free};
pub(super) use output::Output;
pub(super) use rate::{has_interval, note_change_of_rate, read_variable};
pub(super) use reader::restart;
#[cfg(feature = "__unsized")]
pub(super) use reader::{forget_parent, is_busy};
pub use sites::{Site, sample_sites, sites};
#[cfg(feature = "__unsized")]
pub(crate) use {capture::hide_own_module, channel::is_reader, events::Call};

pub(super) fn set_frozen(is_frozen: bool) {
    reader::set_frozen(is_frozen);
    channel::set_frozen(is_frozen);
}
