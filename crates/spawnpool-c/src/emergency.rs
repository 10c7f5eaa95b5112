//! Lets a call fail when the system's heap has run out, where Rust would abort.
//!
//! Most of Rust's allocations cannot fail. So a call that makes a handle finishes on memory that is kept for this,
//! and then drops what it made. Pools and arenas do not need it: their own allocations can fail.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::RwLock;

const UNIT: usize = 64;
const UNITS: usize = (1 << 20) / UNIT;

/// Its pages are not resident until they are needed.
#[repr(align(4096))]
struct Memory(UnsafeCell<[u8; UNITS * UNIT]>);

// SAFETY: a unit is used only by the thread that has set its flag in `IS_TAKEN`.
unsafe impl Sync for Memory {}

static MEMORY: Memory = Memory(UnsafeCell::new([0; _]));
static IS_TAKEN: RwLock<[bool; UNITS]> = RwLock::new([false; _]);

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Forbidden,
    Allowed,
    Needed,
}

thread_local! {
    static USE: Cell<Use> = const { Cell::new(Use::Forbidden) };
}

/// Runs `work`, which must not unwind. Also says whether the system's heap refused any of its allocations.
#[inline]
pub(crate) fn with_emergency_memory<T>(work: impl FnOnce() -> T) -> (T, bool) {
    let outer = USE.replace(Use::Allowed);
    let result = work();
    (result, USE.replace(outer) == Use::Needed)
}

#[cold]
fn take(layout: Layout) -> *mut u8 {
    if USE.get() == Use::Forbidden || layout.align() > align_of::<Memory>() {
        return null_mut();
    }
    USE.set(Use::Needed);
    let (count, step) = (layout.size().div_ceil(UNIT), layout.align().div_ceil(UNIT));
    with_flags(|flags| {
        let is_free = |first: &usize| !flags[*first..][..count].contains(&true);
        let first = (0..=UNITS.checked_sub(count)?).step_by(step).find(is_free)?;
        flags[first..][..count].fill(true);
        Some(MEMORY.0.get().cast::<u8>().wrapping_add(first * UNIT))
    })
    .unwrap_or(null_mut())
}

/// On some systems a `Mutex` allocates, and so does a wait for this lock.
#[cold]
fn with_flags<T>(work: impl FnOnce(&mut [bool; UNITS]) -> T) -> T {
    loop {
        match IS_TAKEN.try_write() {
            Ok(mut flags) => return work(&mut flags),
            Err(_) => std::thread::yield_now(),
        }
    }
}

/// `None` for a block of the system's heap.
#[inline]
fn units_of(memory: *mut u8, layout: Layout) -> Option<Range<usize>> {
    let first = memory.addr().wrapping_sub(MEMORY.0.get().addr()) / UNIT;
    (first < UNITS).then(|| first..first + layout.size().div_ceil(UNIT))
}

struct SystemOrEmergency;

#[global_allocator]
static ALLOCATOR: SystemOrEmergency = SystemOrEmergency;

// SAFETY: a block is either the system's, or is units of `MEMORY` that it alone has claimed. Its address says which.
unsafe impl GlobalAlloc for SystemOrEmergency {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's size is not zero.
        let memory = unsafe { System.alloc(layout) };
        if memory.is_null() { take(layout) } else { memory }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's size is not zero, and what `take` gives has that size.
        unsafe {
            let mut memory = System.alloc_zeroed(layout);
            if memory.is_null() {
                memory = take(layout);
                if !memory.is_null() {
                    memory.write_bytes(0, layout.size());
                }
            }
            memory
        }
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        match units_of(memory, layout) {
            Some(units) => with_flags(|flags| flags[units].fill(false)),
            // SAFETY: a block outside `MEMORY` came from the system, with this layout.
            None => unsafe { System.dealloc(memory, layout) },
        }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the new size. Only the system's blocks go to the system, and
        // the copy is no longer than either block.
        unsafe {
            if units_of(memory, layout).is_none() {
                let resized = System.realloc(memory, layout, size);
                if !resized.is_null() {
                    return resized;
                }
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(memory, size.min(layout.size()));
                self.dealloc(memory, layout);
            }
            moved
        }
    }
}
