//! Where the blocks of pools and arenas come from: sources, buffers, and the rules for growing.

mod account;
mod buffer;
mod config;
mod growth;
mod recorded;
mod registration;
mod source;

pub(crate) use account::Account;
pub use config::Config;
pub(crate) use config::Policy;
pub(crate) use registration::{AllocatorState, Backed, register};
pub(crate) use source::Source;
