//! Pools, which C frees by address alone, and can clear.

use std::alloc::Layout;
use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;
use std::ptr::{NonNull, null_mut};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use spawnpool::__private::ByAddress;
use spawnpool::{SizeClasses, SyncPool};

use crate::config::layout;
use crate::failure::{Result, Status, guarded, note};
use crate::fast_paths::{SHUT_TABLE, Table};
use crate::listed::Listed;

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

// After the macro, which it uses.
pub(crate) mod calls;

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
