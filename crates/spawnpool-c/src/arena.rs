//! Arenas.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};

use spawnpool::__private::{close_scope, open_scope};
use spawnpool::Arena;

use crate::config::{self, Config, layout, natural_align};
use crate::failure::{Status, destroy, guarded, handle, note, status};
use crate::stats::Stats;

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_new(config: Option<&Config<'_>>) -> *mut Arena {
    // SAFETY: the config is as the header says.
    handle(|| match unsafe { config::read(config) }? {
        (_, true) => Err(note(Status::BadConfig, "an arena cannot be thread-safe")),
        (config, _) => Ok(Arena::new(config)?),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_destroy(arena: *mut Arena) {
    // SAFETY: it is null or a handle.
    unsafe { destroy(arena) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_alloc(arena: &Arena, size: usize) -> *mut u8 {
    spawnpool_arena_alloc_aligned(arena, size, natural_align(size))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_alloc_aligned(arena: &Arena, size: usize, align: usize) -> *mut u8 {
    guarded(|| Ok(arena.try_alloc_layout(layout(size, align)?)?))
        .map_or(null_mut(), NonNull::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_reserve(arena: &Arena, bytes: usize) -> c_int {
    status(|| Ok(arena.reserve(bytes)?))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_reset(arena: &mut Arena) {
    arena.reset();
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_trim(arena: &Arena) {
    arena.trim();
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_arena_stats(arena: &Arena) -> Stats {
    arena.stats().into()
}

/// As large as the header's `spawnpool_arena_scope`.
type ScopeSpace = [u64; 64];

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_scope_begin(
    arena: &Arena,
    space: *mut ScopeSpace,
) -> *mut Arena {
    const {
        assert!(
            size_of::<Arena>() <= size_of::<ScopeSpace>()
                && align_of::<Arena>() <= align_of::<ScopeSpace>()
        )
    };
    // SAFETY: the space fits it, and the header asks that both stay as they are until the scope ends.
    unsafe { space.cast::<ManuallyDrop<Arena>>().write(open_scope(arena)) };
    space.cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_arena_scope_end(scratch: &Arena) {
    // SAFETY: the header asks the same of the caller.
    unsafe { close_scope(scratch) }
}
