//! The `spawnpool_pool_*` functions.

use std::alloc::Layout;
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use spawnpool::__private::{ByAddress, HAS_CHECKS};
use spawnpool::{Budget, SizeClasses, SyncPool};

use super::{Chunks, Destructor, Pool, lock};
use crate::config::{self, Config, layout, natural_align};
use crate::failure::{destroy, handle, status, without_noting};
use crate::source::Source;
use crate::stats::{ClassStats, Stats};

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_fixed(
    chunk_size: usize,
    count: usize,
    config: Option<&Config<'_>>,
) -> *mut Pool {
    handle(|| {
        // SAFETY: the config is as the header says.
        Pool::of(match unsafe { config::read(config) }? {
            (config, true) => Chunks::Shared(SyncPool::fixed_with(chunk_size, count, config)?),
            (config, _) => Chunks::Local(spawnpool::Pool::fixed_with(chunk_size, count, config)?),
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_new(
    sizes: *const usize,
    count: usize,
    config: Option<&Config<'_>>,
) -> *mut Pool {
    // SAFETY: the contracts are the same.
    unsafe { spawnpool_pool_from_source(sizes, count, config, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_from_source(
    sizes: *const usize,
    count: usize,
    config: Option<&Config<'_>>,
    source: Option<&'static Source>,
) -> *mut Pool {
    handle(|| {
        let classes = match sizes.is_null() {
            true => SizeClasses::POWERS_OF_TWO,
            // SAFETY: there are that many.
            false => SizeClasses::try_new(unsafe { std::slice::from_raw_parts(sizes, count) })?,
        };
        // SAFETY: the config is as the header says.
        let (config, is_shared) = unsafe { config::read(config) }?;
        let config = source.into_iter().fold(config, |config, source| config.source(source));
        Pool::with_classes(&classes, (config, is_shared))
    })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_for_budget(pool: &Pool, budget: &Budget) -> *mut Pool {
    let shares = pool.shares.get_or_init(Arc::default);
    let share = handle(|| {
        let share = Pool::of(match &pool.chunks {
            Chunks::Local(chunks) => Chunks::Local(chunks.for_budget(budget)?),
            Chunks::Shared(chunks) => Chunks::Shared(chunks.for_budget(budget)?),
        })?;
        Ok(Pool { shares: Arc::clone(shares).into(), is_share: true, ..share })
    });
    lock(shares).extend((!share.is_null()).then(|| share.expose_provenance()));
    share
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_destroy(pool: *mut Pool) {
    // SAFETY: it is null or a handle, and its values end with it.
    unsafe {
        if let Some(own) = pool.as_ref() {
            own.clear(None);
            own.shares.get().inspect(|shares| _ = lock(shares).remove(&pool.addr()));
        }
        destroy(pool);
    }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_alloc(pool: &Pool, size: usize) -> *mut u8 {
    pool.alloc(size, natural_align(size))
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_alloc_aligned(pool: &Pool, size: usize, align: usize) -> *mut u8 {
    pool.alloc(size, align)
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn spawnpool_pool_free(pool: &Pool, memory: Option<NonNull<u8>>) {
    let Some(memory) = memory else { return };
    // SAFETY: it is a value of this pool that is not used again.
    unsafe {
        if !matches!(&pool.chunks, Chunks::Local(chunks) if chunks.free_chunk(memory)) {
            pool.free_slow(memory);
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_free_sized(
    pool: &Pool,
    memory: Option<NonNull<u8>>,
    size: usize,
) {
    if let Some(memory) = memory.filter(|_| HAS_CHECKS) {
        match pool
            .listed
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

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_realloc(
    pool: &Pool,
    memory: Option<NonNull<u8>>,
    size: usize,
) -> *mut u8 {
    let Some(memory) = memory else { return spawnpool_pool_alloc(pool, size) };
    let Ok(new) = layout(size, natural_align(size)) else { return null_mut() };
    // SAFETY: it is a value of this pool, whose bytes are copied before it is freed.
    unsafe {
        let (old, listed) = (pool.usable_size(memory), pool.listed.layout_of(memory));
        let fit = either!(pool, chunks => chunks.is_in_class_of(memory, new));
        if fit != Some(true) {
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
        let before = listed.unwrap_or(Layout::from_size_align_unchecked(old, 1));
        either!(pool, chunks => chunks.note_resized(memory, before, new));
        pool.listed.lock().entry(memory).and_modify(|layout| *layout = new);
        memory.as_ptr()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_usable_size(pool: &Pool, memory: Option<NonNull<u8>>) -> usize {
    // SAFETY: it is a value of this pool.
    memory.map_or(0, |memory| unsafe { pool.usable_size(memory) })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_detail_start_of(
    pool: &Pool,
    address: Option<NonNull<u8>>,
) -> Option<NonNull<u8>> {
    let address = address?;
    match either!(pool, chunks => chunks.chunk_around(address)) {
        Some(chunk) => (!pool.is_share || pool.listed.layout_of(chunk).is_some()).then_some(chunk),
        None => pool.listed.around(address),
    }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_owns(pool: &Pool, address: Option<NonNull<u8>>) -> c_int {
    spawnpool_detail_start_of(pool, address).is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_check(pool: &Pool, address: Option<NonNull<u8>>) {
    address.inspect(|&address| either!(pool, chunks => chunks.check_in_use(address)));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_clear(pool: &Pool, destructor: Option<Destructor>) {
    // SAFETY: the header asks the same of the caller.
    unsafe { pool.clear(destructor) }
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_reserve(
    pool: &Pool,
    size: usize,
    align: usize,
    count: usize,
) -> c_int {
    status(|| {
        let layout = layout(size, if align == 0 { natural_align(size) } else { align })?;
        Ok(either!(pool, chunks => chunks.reserve(layout, count))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn spawnpool_pool_trim(pool: &Pool) {
    either!(pool, chunks => chunks.trim());
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn spawnpool_pool_stats(pool: &Pool) -> Stats {
    either!(pool, chunks => chunks.stats()).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_class_stats(
    pool: &Pool,
    out: *mut ClassStats,
    room: usize,
) -> usize {
    let write = |at: usize, class: spawnpool::ClassStats| {
        if at < room {
            // SAFETY: there is room for it.
            unsafe { out.add(at).write(class.into()) };
        }
        at + 1
    };
    either!(pool, chunks => chunks.class_stats().fold(0, write))
}
