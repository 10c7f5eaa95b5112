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

/// What a new arena reserves.
fn planned_bytes(config: &Config) -> usize {
    match config.planned(OwnerKind::Arena) {
        Some(Planned::Bytes(bytes)) => bytes,
        _ => 0,
    }
}
