//! The heap's unsafe core. From the top down:
//!
//! ```text
//! global_alloc  malloc      the entry points for Rust and for C, with `dynamic_std` to stop where they cannot work
//! process                   the one heap of the process, and each thread's cache
//! tiers                     sends a layout to a cache, a page, a span, `large` or the fallback
//! cache  bin                a thread's stacks of chunks, and its share of the chores
//! chunk_calls  span_calls   choose a shard, with `mailbox` and `deferred` for the frees that do not take its lock
//! heap                      all the shards
//! residency                 how much stays resident
//! shard  pages  spans       one shard's pages and regions, with `frames` to ask for huge pages
//! region  lists             the bookkeeping at the start of each mapping
//! tags  extents  headed     side tables: a block's owner, and its size for C's `free`
//! survey  mapped            what is resident, for the recorder
//! ```

mod bin;
pub(super) mod cache;
mod chunk_calls;
mod chunk_ranges;
mod deferred;
mod dynamic_std;
#[cfg_attr(
    not(feature = "__unsized"),
    allow(dead_code, unreachable_pub, reason = "only C has no sizes")
)]
pub(super) mod extents;
mod frames;
pub(super) mod global_alloc;
#[cfg_attr(
    not(feature = "__unsized"),
    allow(dead_code, unreachable_pub, reason = "only C has no sizes")
)]
pub(super) mod headed;
mod heap;
mod large;
mod lists;
mod mailbox;
#[cfg(feature = "__unsized")]
pub(super) mod malloc;
mod mapped;
mod pages;
pub(super) mod process;
mod region;
mod residency;
mod shard;
mod span_calls;
mod spans;
pub(super) mod survey;
pub(crate) mod tags;
// These tests make heaps of their own and look at blocks without guards, so they cannot run with checks on.
#[cfg(all(test, not(feature = "checks")))]
mod tests;
mod tiers;
