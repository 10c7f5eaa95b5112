//! The heap's unsafe core. From the top down:
//!
//! ```text
//! global_alloc  malloc      the entry points for Rust and for C
//! process                   the one heap of the process, and each thread's cache
//! tiers                     sends a layout to a cache, a page, a span or the fallback
//! cache                     a thread's stacks of chunks
//! heap  residency  reserve  all the shards, and how much of them stays resident
//! shard  pages  spans       one shard's pages and regions, with `purge` to return their memory
//! region  lists             the bookkeeping at the start of each mapping
//! tags  extents  headed     side tables: a block's owner, and its size for C's `free`
//! ```

mod cache;
#[cfg_attr(
    not(feature = "__unsized"),
    allow(dead_code, unreachable_pub, reason = "only C has no sizes")
)]
pub(super) mod extents;
pub(super) mod global_alloc;
#[cfg_attr(
    not(feature = "__unsized"),
    allow(dead_code, unreachable_pub, reason = "only C has no sizes")
)]
pub(super) mod headed;
mod heap;
mod lists;
#[cfg(feature = "__unsized")]
pub(super) mod malloc;
mod pages;
pub(super) mod process;
mod purge;
mod region;
mod reserve;
mod residency;
mod shard;
mod spans;
pub(crate) mod tags;
// They look at bare blocks, on heaps of their own.
#[cfg(all(test, not(feature = "checks")))]
mod tests;
mod tiers;
