//! The pools' core. `Pool` and `SyncPool` are one implementation with two lock policies.
//!
//! ```text
//! boxes, counted, by_address      what users hold
//! handle, home                    what keeps a pool alive, and where a value goes back to
//! share, share_record, run        one actor's part of a pool; `shares` is the pool's side of those
//! untyped, growth, grants         the slow paths, under the pool's lock
//! state, counts, table            a pool's data
//! class = lanes + chunks          the fast path's stacks (`bin`), in front of bitmaps (`block`, `index`)
//! ```

#[cfg(feature = "allocator-api2")]
mod allocator;
#[cfg_attr(not(feature = "std"), path = "no_bias.rs")]
mod bias;
mod bin;
mod block;
pub(super) mod boxes;
pub(super) mod by_address;
pub(super) mod call_once;
mod chunks;
mod class;
pub(super) mod counted;
mod counts;
mod grants;
mod growth;
pub(super) mod handle;
mod home;
mod index;
mod lane_choice;
mod lanes;
pub(super) mod lock_policy;
pub(super) mod places;
mod run;
mod share;
mod share_record;
mod shares;
mod state;
mod table;
mod untyped;
