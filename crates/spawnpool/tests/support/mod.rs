//! Sources and values that let a test see what an allocator did.

#![allow(dead_code, reason = "each test program uses a part")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use proptest::test_runner::RngSeed;

/// A source that checks every free, and can be made to fail.
#[derive(Default)]
pub(crate) struct Watched {
    held: Mutex<BTreeMap<usize, Layout>>,
    calls: AtomicUsize,
    /// Calls from this number on fail, unless it is 0.
    fails_from: AtomicUsize,
    highest: AtomicUsize,
}

impl Watched {
    pub(crate) fn new() -> &'static Self {
        Box::leak(Box::default())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.held.lock().unwrap().values().map(Layout::size).sum()
    }

    pub(crate) fn highest_bytes(&self) -> usize {
        self.highest.load(SeqCst)
    }

    pub(crate) fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    pub(crate) fn fail_after(&self, calls: usize) {
        self.fails_from.store(self.calls() + calls + 1, SeqCst);
    }

    pub(crate) fn recover(&self) {
        self.fails_from.store(0, SeqCst);
    }
}

// SAFETY: it passes on what `System` gives, or fails.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if (1..=self.calls.fetch_add(1, SeqCst) + 1).contains(&self.fails_from.load(SeqCst)) {
            return std::ptr::null_mut();
        }
        // SAFETY: passed on from the caller.
        let memory = unsafe { System.alloc(layout) };
        if !memory.is_null() {
            self.held.lock().unwrap().insert(memory.addr(), layout);
            self.highest.fetch_max(self.bytes(), SeqCst);
        }
        memory
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        if self.held.lock().unwrap().remove(&memory.addr()) != Some(layout) {
            eprintln!("freed {memory:p} with {layout:?}, which is not how it was taken");
            std::process::abort();
        }
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(memory, layout) }
    }
}

// SAFETY: both calls are passed on.
unsafe impl GlobalAlloc for &Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on from the caller.
        unsafe { Watched::alloc(self, layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { Watched::dealloc(self, memory, layout) }
    }
}

/// Counts the drops of the values that it makes.
#[derive(Clone, Default)]
pub(crate) struct Drops(Arc<AtomicUsize>);

pub(crate) struct Counted {
    drops: Drops,
    panics: bool,
}

impl Drops {
    pub(crate) fn value(&self) -> Counted {
        Counted { drops: self.clone(), panics: false }
    }

    /// A value whose destructor panics.
    pub(crate) fn bomb(&self) -> Counted {
        Counted { drops: self.clone(), panics: true }
    }

    pub(crate) fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.drops.0.fetch_add(1, SeqCst);
        assert!(!self.panics, "a destructor that panics");
    }
}

pub(crate) fn panics<R>(work: impl FnOnce() -> R) -> bool {
    catch_unwind(AssertUnwindSafe(work)).is_err()
}

/// A buffer that starts at a multiple of 64.
pub(crate) fn buffer(len: usize) -> &'static mut [MaybeUninit<u8>] {
    let memory = Vec::leak(vec![MaybeUninit::uninit(); len + 63]);
    let skip = memory.as_ptr().align_offset(64);
    &mut memory[skip..skip + len]
}

/// The same cases on every run.
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

pub(crate) struct Rng(pub(crate) u64);

impl Rng {
    pub(crate) fn below(&mut self, n: usize) -> usize {
        self.0 = self.0.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
        (((self.0 >> 32) * n as u64) >> 32) as usize
    }

    pub(crate) fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|at| items.swap(at, self.below(at + 1)));
    }
}

/// Runs `check` in a child process, and says whether it returned true within a minute.
#[cfg(unix)]
pub(crate) fn holds_after_fork(check: impl FnOnce() -> bool) -> bool {
    // SAFETY: the child runs only `check`, and never returns into the test harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(i32::from(!catch_unwind(AssertUnwindSafe(check)).unwrap_or(false)));
        }
        let mut status = -1;
        child > 0 && libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}
