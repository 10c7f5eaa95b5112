//! loom interleaves all the code that orders memory. The library's own files are compiled here on
//! loom's atomics, and loom fails a model if two threads touch a `Cell` with no order between them.

// The result is the same everywhere, and the tools do not build everywhere.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
#![allow(dead_code, unreachable_pub, reason = "the models use a part of each file")]

mod models;
mod queue;
mod sync;
#[path = "../../src/heap/totals.rs"]
mod totals;

mod sys {
    pub(crate) use crate::sync;

    pub(crate) mod fork {
        pub(crate) fn stand_in() -> Option<&'static crate::sync::Lock> {
            None
        }
    }

    pub(crate) fn unlikely() {}

    pub(crate) fn relax(_round: u32) {
        loom::thread::yield_now();
    }
}
