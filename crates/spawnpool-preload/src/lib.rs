//! The `malloc` replacement behind `spawnpool run`. The command builds it into a shared library.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SPAWNPOOL_RUN_PROFILE` | the first process's id, a colon, and the file that every process records to |
//! | `SPAWNPOOL_RUN_NO_HUGE_PAGES` | if it is set, the heap asks for no huge pages |
//! | `SPAWNPOOL_SAMPLE` | the bytes between sampled stacks while recording; 0 for none, and 1 for every call |

#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

mod blocks;
mod calls;
mod counting;
mod deep_binding;
mod exec;
mod fork;
mod glibc;
mod history;
mod host;
mod mappings;
mod operators;
mod recording;
mod settings;
mod spawning;
mod statistics;
mod swaps;
mod tls;

/// Our own allocations stay out of the game's heap and counts, and so cannot recurse.
#[global_allocator]
static OWN_HEAP: glibc::Glibc = glibc::Glibc;
