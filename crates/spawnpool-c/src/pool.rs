//! Pools, which C frees by address alone, and can clear.

use std::alloc::Layout;
use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use spawnpool::__private::{ByAddress, HAS_CHECKS};
use spawnpool::{SizeClasses, SyncPool};

use crate::config::{self, Config, layout, natural_align};
use crate::failure::{Result, Status, destroy, guarded, handle, note, status};
use crate::stats::{ClassStats, Stats};

enum Chunks {
    Local(spawnpool::Pool),
    Shared(SyncPool),
}

macro_rules! either {
    ($pool:expr, $chunks:ident => $work:expr) => {
        match &$pool.chunks {
            Chunks::Local($chunks) => $work,
            Chunks::Shared($chunks) => $work,
        }
    };
}

struct Pool {
    chunks: Chunks,
    /// The values that cannot be freed without their layout.
    listed: Mutex<HashMap<NonNull<u8>, Layout>>,
}

impl Pool {
    fn of(chunks: Chunks) -> Result<Self> {
        let pool = Self { chunks, listed: Mutex::default() };
        either!(pool, chunks => chunks.index_blocks());
        Ok(pool)
    }

    fn listed(&self) -> MutexGuard<'_, HashMap<NonNull<u8>, Layout>> {
        self.listed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(always)]
    fn alloc(&self, size: usize, align: usize) -> *mut u8 {
        let chunk = match &self.chunks {
            Chunks::Local(chunks) => chunks.alloc_smallest_chunk(size, align),
            Chunks::Shared(_) => None,
        };
        chunk.map_or_else(|| self.alloc_in_any_class(size, align), NonNull::as_ptr)
    }

    #[inline(never)]
    extern "C" fn alloc_in_any_class(&self, size: usize, align: usize) -> *mut u8 {
        if let (Chunks::Local(chunks), Ok(layout)) =
            (&self.chunks, Layout::from_size_align(size, align))
            && let Some(chunk) = chunks.alloc_chunk(layout)
        {
            return chunk.as_ptr();
        }
        self.alloc_slow(size, align)
    }

    // The slow paths are `extern "C"` so that callers know that they cannot unwind, and need no frame.

    #[inline(never)]
    extern "C" fn alloc_slow(&self, size: usize, align: usize) -> *mut u8 {
        let memory = guarded(|| {
            let layout = layout(size, align)?;
            let (memory, needs_layout) = either!(self, chunks => chunks.alloc_any(layout))?;
            if needs_layout {
                let mut listed = self.listed();
                if listed.try_reserve(1).is_err() {
                    // SAFETY: it was just taken with this layout.
                    unsafe { either!(self, chunks => chunks.free_any(memory, layout)) };
                    return Err(note(Status::OutOfMemory, "out of memory when listing a value"));
                }
                listed.insert(memory, layout);
            }
            Ok(memory)
        });
        memory.map_or(null_mut(), NonNull::as_ptr)
    }

    /// # Safety
    /// It is a value of this pool that is not used again.
    #[inline(never)]
    unsafe extern "C" fn free_slow(&self, memory: NonNull<u8>) {
        // SAFETY: passed on from the caller; what is no plain chunk was listed with its layout.
        unsafe {
            if either!(self, chunks => chunks.free_chunk_slowly(memory)) {
                return;
            }
            let Some(layout) = self.listed().remove(&memory) else {
                either!(self, chunks => chunks.stop_at_bad_free(memory, None))
            };
            either!(self, chunks => chunks.free_any(memory, layout));
        }
    }

    /// # Safety
    /// No value is used again, and no other thread uses the pool meanwhile.
    unsafe fn clear(&self, destructor: Option<Destructor>) {
        let listed = std::mem::take(&mut *self.listed());
        // SAFETY: passed on from the caller. Every destructor runs before anything is freed, once
        // for each value.
        unsafe {
            if let Some(destructor) = destructor {
                listed.keys().for_each(|&memory| destructor(memory));
                either!(self, chunks => chunks.each_plain_chunk(&mut |memory| destructor(memory)));
            }
            listed.into_iter().for_each(
                |(memory, layout)| either!(self, chunks => chunks.free_any(memory, layout)),
            );
            either!(self, chunks => chunks.free_all_chunks());
        }
    }
}

type Destructor = unsafe extern "C" fn(NonNull<u8>);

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
    handle(|| {
        let classes = match sizes.is_null() {
            true => SizeClasses::POWERS_OF_TWO,
            // SAFETY: there are that many.
            false => SizeClasses::try_new(unsafe { std::slice::from_raw_parts(sizes, count) })?,
        };
        // SAFETY: the config is as the header says.
        Pool::of(match unsafe { config::read(config) }? {
            (config, true) => Chunks::Shared(SyncPool::new(&classes, config)?),
            (config, _) => Chunks::Local(spawnpool::Pool::new(&classes, config)?),
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn spawnpool_pool_destroy(pool: *mut Pool) {
    // SAFETY: it is null or a handle, and its values end with it.
    unsafe {
        pool.as_ref().inspect(|pool| pool.clear(None));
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
unsafe extern "C" fn spawnpool_pool_free(pool: &Pool, memory: Option<NonNull<u8>>) {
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
            .listed()
            .get(&memory)
            .map(Layout::size)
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
extern "C" fn spawnpool_pool_stats(pool: &Pool) -> Stats {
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
