//! The pools' core. `Pool` and `SyncPool` are one implementation with two lock policies.
//!
//! ```text
//! boxes, counted, by_address      what users hold
//! handle, owner                   what keeps a pool alive, and where a value goes back to
//! share, share_record, run        one actor's part of a pool; `shares` is the pool's side of those
//! slow_paths, growth, credit      under the pool's lock
//! state, counts, table            a pool's data
//! class = caches + chunks         the fast path's stacks (`bin`), in front of bitmaps (`block`, `index`)
//! ```

#[cfg(any(feature = "allocator-api2", std_allocator))]
mod allocator;
mod bin;
mod block;
pub(super) mod boxes;
pub(super) mod by_address;
mod caches;
pub(super) mod call_once;
mod chunks;
mod class;
pub(super) mod counted;
mod growth;
pub(super) mod handle;
#[cfg_attr(not(feature = "std"), path = "no_handshake.rs")]
mod handshake;
mod index;
pub(super) mod lock_policy;
mod owner;
pub(super) mod places;
mod run;
mod share;
mod share_record;
mod shares;
mod slow_paths;
mod state;
mod table;
