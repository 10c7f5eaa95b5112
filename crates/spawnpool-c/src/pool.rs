//! Pools, which C frees by address alone, and can clear.

use std::alloc::Layout;
use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use spawnpool::__private::{ByAddress, HAS_CHECKS};
use spawnpool::{Budget, SizeClasses, SyncPool};

use crate::config::{self, Config, layout, natural_align};
use crate::failure::{Result, Status, destroy, guarded, handle, note, status, without_noting};
use crate::fast_paths::{SHUT_TABLE, Table};
use crate::listed::Listed;
use crate::source::Source;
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

/// The addresses of the shares of one pool.
type Shares = Mutex<BTreeSet<usize>>;

#[repr(C)]
pub(crate) struct Pool {
    /// C++ reads this word.
    table: Cell<NonNull<Table>>,
    chunks: Chunks,
    listed: Listed,
    own_table: OnceCell<Box<Table>>,
    shares: OnceLock<Arc<Shares>>,
    is_share: bool,
}

fn lock(shares: &Shares) -> MutexGuard<'_, BTreeSet<usize>> {
    shares.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    fn of(chunks: Chunks) -> Result<Self> {
        let (table, (listed, own_table, shares, is_share)) =
            (Cell::new((&SHUT_TABLE).into()), Default::default());
        let pool = Self { table, chunks, listed, own_table, shares, is_share };
        either!(pool, chunks => chunks.index_blocks());
        Ok(pool)
    }

    pub(crate) fn with_classes(
        classes: &SizeClasses,
        (config, is_shared): (spawnpool::Config, bool),
    ) -> Result<Self> {
        Self::of(match is_shared {
            true => Chunks::Shared(SyncPool::new(classes, config)?),
            false => Chunks::Local(spawnpool::Pool::new(classes, config)?),
        })
    }

    pub(crate) fn bin_of(&self, layout: Layout) -> Option<(NonNull<()>, bool)> {
        either!(self, chunks => chunks.bin_of(layout))
    }

    pub(crate) fn set_table(&self, table: Table) {
        self.table.set((&**self.own_table.get_or_init(|| Box::new(table))).into());
    }

    /// # Safety
    /// It is a value of this pool.
    unsafe fn usable_size(&self, memory: NonNull<u8>) -> usize {
        let listed = self.listed.layout_of(memory).map(|layout| layout.size());
        // SAFETY: what is not listed is a chunk.
        let size =
            listed.or_else(|| unsafe { either!(self, chunks => chunks.usable_size(memory)) });
        size.unwrap_or_else(|| either!(self, chunks => chunks.stop_at_bad_free(memory, None)))
    }

    #[inline(always)]
    pub(crate) fn alloc(&self, size: usize, align: usize) -> *mut u8 {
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
                let mut listed = self.listed.lock();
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
            let Some(layout) = self.listed.lock().remove(&memory) else {
                either!(self, chunks => chunks.stop_at_bad_free(memory, None))
            };
            either!(self, chunks => chunks.free_any(memory, layout));
        }
    }

    /// # Safety
    /// No value is used again, and no other thread uses the pool meanwhile. Unless it is a share, that goes
    /// for its shares too.
    pub(crate) unsafe fn clear(&self, destructor: Option<Destructor>) {
        let shares =
            self.shares.get().filter(|_| !self.is_share).map(|shares| lock(shares).clone());
        for share in shares.into_iter().flatten() {
            // SAFETY: a share is listed until it is destroyed.
            unsafe { (*std::ptr::with_exposed_provenance::<Self>(share)).clear(destructor) };
        }
        let listed = std::mem::take(&mut *self.listed.lock());
        // SAFETY: passed on from the caller. Every destructor runs before anything is freed, once
        // for each value.
        unsafe {
            if let Some(destructor) = destructor {
                // By address, as in Boost.Pool, unless there is no memory to sort in.
                let mut values = Vec::new();
                let mut gather = |memory| match values.try_reserve(1) {
                    Ok(()) => values.push(memory),
                    Err(_) => destructor(memory),
                };
                listed.keys().copied().for_each(&mut gather);
                either!(self, chunks => chunks.each_plain_chunk(&mut gather));
                values.sort_unstable();
                values.into_iter().for_each(|memory| destructor(memory));
            }
            listed.into_iter().for_each(
                |(memory, layout)| either!(self, chunks => chunks.free_any(memory, layout)),
            );
            either!(self, chunks => chunks.free_all_chunks());
        }
    }
}

pub(crate) type Destructor = unsafe extern "C" fn(NonNull<u8>);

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
extern "C" fn spawnpool_pool_start_of(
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
    spawnpool_pool_start_of(pool, address).is_some().into()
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
