//! Scratch memory for `chess-engine`. `advice.sh` adds it to that crate.

extern crate std;

pub use spawnpool::Arena;

pub type List<'a, T> = allocator_api2::vec::Vec<T, &'a Arena>;

std::thread_local!(static ARENA: Arena = Arena::default());

#[inline]
pub fn scope<R>(work: impl FnOnce(&Arena) -> R) -> R {
    ARENA.with(|arena| arena.scope(work))
}
