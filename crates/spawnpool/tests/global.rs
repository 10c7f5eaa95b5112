//! `Global` against the faults of other allocators.

#![cfg(target_os = "linux")]

#[path = "support/heap_hazards.rs"]
mod hazards;
mod support;

use spawnpool::Global as Heap;
