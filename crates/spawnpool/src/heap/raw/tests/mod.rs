//! Tests on private heaps, with caches that stand for threads.

mod caches;
#[cfg(target_os = "linux")]
mod huge_pages;
mod placement;
#[cfg(unix)]
mod residency;
#[cfg(unix)]
mod sharing;
mod world;

use core::alloc::Layout;
use std::boxed::Box;
use std::collections::BTreeSet;
use std::vec::Vec;

use super::heap::Heap;
use super::region::Page;
use super::residency::WINDOW_MS;
use super::spans::{PAGE, rank_of};
use crate::heap::route::{MAX_SPAN, PAGE_BYTES, Route};
use world::World;

/// A heap is large, and under a sanitizer a test's stack has room for only one.
#[inline(never)]
fn new_heap() -> Box<Heap> {
    Box::new(const { Heap::new() })
}
