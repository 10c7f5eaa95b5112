//! Values that are all freed at once.

mod calls;
mod local;
mod raw;
mod ring;
mod shared;

pub use local::Arena;
pub use raw::Kept;
#[cfg(feature = "std")]
pub(crate) use raw::unscoped;
pub use ring::RingArena;
pub use shared::SyncArena;

use crate::backing::Config;
use crate::plan::Planned;
use crate::stats::OwnerKind;

/// The bytes that a new arena reserves at once: those that the config's plan gives for it, or 0.
fn planned_bytes(config: &Config) -> usize {
    match config.planned(OwnerKind::Arena) {
        Some(Planned::Bytes(bytes)) => bytes,
        _ => 0,
    }
}
