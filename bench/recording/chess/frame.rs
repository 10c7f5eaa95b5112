//! A frame arena for `chess-engine`. `advice.sh` adds it to that crate.

extern crate std;

use core::cell::UnsafeCell;

use spawnpool::{Arena, Config};

pub type List<T> = allocator_api2::vec::Vec<T, &'static Arena>;

std::thread_local! {
    static ARENA: &'static UnsafeCell<Arena> =
        std::boxed::Box::leak(UnsafeCell::new(Arena::new(Config::new()).unwrap()).into());
}

pub fn list<T>() -> List<T> {
    // SAFETY: only `reset` changes it, while there is no list.
    List::new_in(unsafe { &*ARENA.with(|arena| arena.get()) })
}

/// # Safety
/// This thread has no list.
pub unsafe fn reset() {
    (*ARENA.with(|arena| arena.get())).reset();
}
