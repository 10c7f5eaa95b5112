//! What a test asks of a stretch of the game: that nothing grew, or that nothing was allocated.

use std::ffi::c_int;

use spawnpool::__private::{begin_forbidding, end_forbidding};
use spawnpool::{Budget, Checkpoint};

use crate::failure::{Status, allocating, destroy, handle, note, status};

#[unsafe(no_mangle)]
extern "C" fn spawnpool_checkpoint_new(budget: Option<&Budget>) -> *mut Checkpoint {
    handle(|| Ok(budget.map_or_else(spawnpool::checkpoint, Budget::checkpoint)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_checkpoint_destroy(checkpoint: *mut Checkpoint) {
    // SAFETY: it is null or a handle.
    unsafe { destroy(checkpoint) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_checkpoint_no_growth(checkpoint: &Checkpoint) -> c_int {
    let check = || {
        let changes = checkpoint.changes();
        let has_grown = changes.grown().next().is_some();
        let grew =
            || note(Status::Grew, format_args!("memory grew since the checkpoint:\n{changes}"));
        if has_grown { Err(grew()) } else { Ok(()) }
    };
    status(|| allocating(check, drop))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_no_alloc_begin() -> u64 {
    begin_forbidding()
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_no_alloc_end(outer: u64) -> c_int {
    status(|| end_forbidding(outer).map_or(Ok(()), |what| Err(note(Status::Allocated, what))))
}
