//! Pools for values of any type, freed one by one.

mod box_traits;
mod counted;
mod local;
mod peaks;
mod raw;
mod shared;
mod sizing;

pub use counted::{PoolRc, PoolWeak, SyncArc, SyncWeak};
pub use local::Pool;
pub use raw::boxes::{Detach, PoolBox, SyncBox};
pub use raw::by_address::ByAddress;
pub use raw::call_once::CallOnce;
pub use raw::places::Remember;
pub use shared::SyncPool;
