//! spawnpool for C and C++.
//!
//! `include/spawnpool.h` describes each function, and is the safety contract of each: a handle is
//! one that was made here and not yet destroyed, a string ends in a zero, and only the pointers
//! that it names may be null.

mod arena;
mod budget;
mod checkpoints;
mod config;
mod emergency;
mod failure;
mod fast_paths;
mod handles;
mod heap;
mod listed;
mod modules;
mod pool;
mod report;
mod source;
mod stats;

#[unsafe(no_mangle)]
extern "C" fn spawnpool_version() -> u32 {
    let parts = env!("CARGO_PKG_VERSION").split(['.', '-']).take(3);
    parts.fold(0, |version, part| 1000 * version + part.parse().unwrap_or(0))
}
