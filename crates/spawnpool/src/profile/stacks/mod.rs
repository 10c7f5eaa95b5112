//! Sampled allocations, each with its whole stack as raw addresses.
//!
//! A thread chooses a call (`chance.rs`), walks its stack (`capture.rs`) and queues it (`events.rs`, `channel.rs`). The
//! thread waits for no lock, and looks up no names. The writer's thread reads the queue (`reader.rs`), and packs it for
//! the file (`encoder.rs`). Only `sites()` looks names up (`symbols.rs`).

mod capture;
mod chance;
mod channel;
mod encoder;
mod events;
mod mappings;
mod modules;
mod output;
mod rate;
mod reader;
mod sites;
pub(crate) mod symbols;

pub(crate) use capture::Stacks;
pub(super) use channel::{lost, set_reader};
pub(super) use events::{Allocation, note_free, note_mark};
pub(super) use output::Output;
pub(super) use rate::{has_interval, note_change_of_rate, read_variable};
pub(super) use reader::restart;
#[cfg(feature = "__unsized")]
pub(super) use reader::{forget_parent, is_busy};
pub use sites::{Site, sample_sites, sites};
#[cfg(feature = "__unsized")]
pub(crate) use {
    capture::hide_own_module,
    channel::{is_reader, note_lost},
    events::{Call, note_unmapped},
};

pub(super) fn set_frozen(is_frozen: bool) {
    reader::set_frozen(is_frozen);
    channel::set_frozen(is_frozen);
}

/// Returns the resident bytes of the queues, which are static data, and those of the threads' workspaces.
pub(super) fn resident_bytes(table: &crate::sys::resident::PageTable) -> (usize, usize) {
    let queues =
        channel::addresses().into_iter().filter(|_| crate::profile::state::has_ever_profiled());
    (queues.map(|queue| table.resident_in(queue)).sum(), capture::workspace_bytes())
}
