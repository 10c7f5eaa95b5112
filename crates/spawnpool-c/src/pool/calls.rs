//! The `spawnpool_pool_*` functions.

use std::alloc::Layout;
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

use spawnpool::__private::{ByAddress, HAS_CHECKS};
use spawnpool::{Budget, SizeClasses, SyncPool};

use super::{Chunks, Destructor, Pool};
use crate::config::{self, Config, layout, natural_align};
use crate::failure::{Result, allocating, handle, status, without_noting};
use crate::source::Source;
use crate::stats::{ClassStats, Stats};

fn new_pool(make: impl FnOnce() -> Result<Option<Pool>>) -> Option<Pool> {
    // SAFETY: the pool has just been made, and nobody else has it.
    allocating(make, |pool| unsafe { spawnpool_pool_destroy(pool) }).ok()?
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_fixed(
    chunk_size: usize,
    count: usize,
    config: Option<&Config<'_>>,
) -> Option<Pool> {
    new_pool(|| {
        // SAFETY: the config is as the header says.
        Ok(Some(Pool::with_blocks(match unsafe { config::read(config) }? {
            (config, true) => Chunks::Shared(SyncPool::fixed_with(chunk_size, count, config)?),
            (config, _) => Chunks::Local(spawnpool::Pool::fixed_with(chunk_size, count, config)?),
        })))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_new(
    sizes: *const usize,
    count: usize,
    config: Option<&Config<'_>>,
) -> Option<Pool> {
    // SAFETY: the caller vouches for the sizes and the config, and a source is optional.
    unsafe { spawnpool_pool_from_source(sizes, count, config, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_from_source(
    sizes: *const usize,
    count: usize,
    config: Option<&Config<'_>>,
    source: Option<&'static Source>,
) -> Option<Pool> {
    new_pool(|| {
        let classes = match sizes.is_null() {
            true => SizeClasses::POWERS_OF_TWO,
            // SAFETY: there are that many.
            false => SizeClasses::try_new(unsafe { std::slice::from_raw_parts(sizes, count) })?,
        };
        // SAFETY: the config is as the header says.
        let (config, is_shared) = unsafe { config::read(config) }?;
        let config = source.into_iter().fold(config, |config, source| config.source(source));
        Pool::with_classes(&classes, (config, is_shared)).map(Some)
    })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_for_budget(pool: Pool, budget: &Budget) -> Option<Pool> {
    new_pool(|| pool.for_budget(budget))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_budget(pool: Pool) -> *mut Budget {
    handle(|| Ok(either!(pool, chunks => chunks.budget())))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_prefetch(pool: Pool) {
    either!(pool, chunks => chunks.prefetch());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_destroy(pool: Option<Pool>) {
    if let Some(pool) = pool {
        // SAFETY: it is a handle, and its values end with it.
        unsafe { pool.destroy() }
    }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_alloc(pool: Pool, size: usize) -> *mut u8 {
    pool.alloc(size, natural_align(size))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_alloc_aligned(pool: Pool, size: usize, align: usize) -> *mut u8 {
    pool.alloc(size, align)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_free(pool: Pool, memory: Option<NonNull<u8>>) {
    if let Some(memory) = memory {
        // SAFETY: it is a value of this pool that is not used again.
        unsafe { pool.free(memory) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_layout_2_finish_free(share: Pool) {
    // SAFETY: the header has begun a free on this share, which is a local one.
    unsafe { spawnpool::Pool::of_cell(share.0.byte_sub(super::IS_SHARE)).finish_free() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_free_sized(
    pool: Pool,
    memory: Option<NonNull<u8>>,
    size: usize,
) {
    if let Some(memory) = memory.filter(|_| HAS_CHECKS) {
        match pool
            .layout_of(memory)
            .map(|layout| layout.size())
            .filter(|&allocated| allocated != size.max(1))
        {
            Some(allocated) => {
                either!(pool, chunks => chunks.stop_at_bad_free(memory, Some((allocated, size))))
            }
            None => either!(pool, chunks => chunks.check_size(memory, size.max(1))),
        }
    }
    // SAFETY: passed on from the caller.
    unsafe { spawnpool_pool_free(pool, memory) }
}

/// For C++, whose inlined path has not taken a value that was allocated with this size and alignment.
#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_layout_2_free(
    pool: Pool,
    memory: NonNull<u8>,
    size: usize,
    align: usize,
) {
    // SAFETY: it is a value of this pool that is not used again, and these were its layout.
    unsafe {
        if !pool.free_by_layout(memory, Layout::from_size_align_unchecked(size.max(1), align)) {
            spawnpool_pool_free_sized(pool, Some(memory), size);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_realloc(
    pool: Pool,
    memory: Option<NonNull<u8>>,
    size: usize,
) -> *mut u8 {
    let Some(memory) = memory else { return spawnpool_pool_alloc(pool, size) };
    let Ok(new) = layout(size, natural_align(size)) else { return null_mut() };
    // SAFETY: it is a value of this pool, whose bytes are copied before it is freed.
    unsafe {
        let listed = pool.layout_of(memory);
        if let Some(resized) = listed.and_then(|old| pool.grow_in_fallback(memory, old, new)) {
            return resized;
        }
        let old = pool.usable_size(memory);
        let before = listed.unwrap_or(Layout::from_size_align_unchecked(old, 1));
        if either!(pool, chunks => chunks.is_in_class_of(memory, new)) == Some(true) {
            either!(pool, chunks => chunks.note_resized(memory, before, new));
        } else if !either!(pool, chunks => chunks.resize_in_run(memory, before, new)) {
            // A value that shrinks can stay, so that is never refused.
            let can_stay = new.size() <= old && memory.addr().get().is_multiple_of(new.align());
            let take = || pool.alloc(new.size(), new.align());
            let moved = if can_stay { without_noting(take) } else { take() };
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(memory.as_ptr(), old.min(new.size()));
                spawnpool_pool_free(pool, Some(memory));
            }
            return if moved.is_null() && can_stay { memory.as_ptr() } else { moved };
        }
        pool.with_listed(|values| values.change_layout(memory, new));
        memory.as_ptr()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_usable_size(pool: Pool, memory: Option<NonNull<u8>>) -> usize {
    // SAFETY: it is a value of this pool.
    memory.map_or(0, |memory| unsafe { pool.usable_size(memory) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_detail_start_of(
    pool: Pool,
    address: NonNull<u8>,
) -> Option<NonNull<u8>> {
    // SAFETY: the address is within a value of this pool.
    let start = unsafe { either!(pool, chunks => chunks.start_of(address)) };
    start.or_else(|| pool.with_listed(|values| values.around(address)))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_owns(pool: Pool, address: Option<NonNull<u8>>) -> c_int {
    address.is_some_and(|address| pool.owns(address)).into()
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_check(pool: Pool, address: Option<NonNull<u8>>) {
    address.inspect(|&address| either!(pool, chunks => chunks.check_in_use(address)));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_clear(pool: Pool, destructor: Option<Destructor>) {
    // SAFETY: the header asks the same of the caller.
    unsafe { pool.clear(destructor) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_reserve(pool: Pool, size: usize, align: usize, count: usize) -> c_int {
    status(|| {
        let layout = layout(size, if align == 0 { natural_align(size) } else { align })?;
        Ok(either!(pool, chunks => chunks.reserve(layout, count))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_trim(pool: Pool) {
    either!(pool, chunks => chunks.trim());
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn spawnpool_pool_stats(pool: Pool) -> Stats {
    either!(pool, chunks => chunks.stats()).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_class_stats(
    pool: Pool,
    out: *mut ClassStats,
    capacity: usize,
) -> usize {
    // SAFETY: there is that much space.
    unsafe { either!(pool, chunks => write_all(chunks.class_stats(), out, capacity)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_run_stats(
    pool: Pool,
    out: *mut ClassStats,
    capacity: usize,
) -> usize {
    // SAFETY: there is that much space.
    unsafe { either!(pool, chunks => write_all(chunks.run_stats(), out, capacity)) }
}

/// Writes as many as there is capacity for, and counts all.
///
/// # Safety
/// `out` has capacity for `capacity` entries.
unsafe fn write_all(
    classes: impl Iterator<Item = spawnpool::ClassStats>,
    out: *mut ClassStats,
    capacity: usize,
) -> usize {
    classes.fold(0, |at, class| {
        if at < capacity {
            // SAFETY: there is capacity for it.
            unsafe { out.add(at).write(class.into()) };
        }
        at + 1
    })
}
