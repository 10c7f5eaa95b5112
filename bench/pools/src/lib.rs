//! What the pool benchmarks share.

mod heap_box;

pub use heap_box::{Glibc, Heap, HeapBox, Mimalloc, Ours};
