//! Pools and their shares, which C frees by address alone, and can clear.

use std::alloc::Layout;
use std::cell::{Cell, OnceCell};
use std::mem::ManuallyDrop;
use std::ptr::{NonNull, null_mut};

use spawnpool::__private::{ByAddress, HAS_CHECKS, Remember};
use spawnpool::{Budget, SizeClasses, SyncPool};

use crate::config::layout;
use crate::failure::{Result, Status, allocating, guarded, note};
use crate::fast_paths::{DISABLED_TABLE, Table};
use crate::listed::{Listed, Values};

enum Chunks {
    Local(spawnpool::Pool),
    Shared(SyncPool),
}

macro_rules! either {
    ($pool:expr, $chunks:ident => $work:expr) => {
        match &*$pool.chunks() {
            Chunks::Local($chunks) => $work,
            Chunks::Shared($chunks) => $work,
        }
    };
}

// After the macro, which it uses.
pub(crate) mod calls;

/// The low bits of a handle. `spawnpool/share_paths.h` tests them too.
const IS_SHARE: usize = 1;
const IS_THREAD_SAFE_SHARE: usize = 2;
const TAGS: usize = IS_SHARE | IS_THREAD_SAFE_SHARE;

/// A pool that has blocks of its own.
#[repr(C)]
struct Root {
    /// C++ reads this word.
    table: Cell<NonNull<Table>>,
    chunks: Chunks,
    listed: Listed,
    own_table: OnceCell<Box<Table>>,
}

/// A `spawnpool_pool *` that has not been destroyed. It points to a `Root` or, with tags, straight to a
/// share's own words, so that a call on a share touches nothing else.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Pool(NonNull<()>);

fn try_box<T>(value: T) -> Option<Box<T>> {
    allocating(|| Ok(Box::new(value)), drop).ok()
}

impl Pool {
    fn with_blocks(chunks: Chunks) -> Self {
        let listed = Listed::new(matches!(chunks, Chunks::Shared(_)));
        let root = Root {
            table: Cell::new((&DISABLED_TABLE).into()),
            chunks,
            listed,
            own_table: OnceCell::new(),
        };
        let pool = Self(NonNull::from(Box::leak(Box::new(root))).cast());
        either!(pool, chunks => chunks.index_blocks());
        pool
    }

    pub(crate) fn with_classes(
        classes: &SizeClasses,
        (config, is_shared): (spawnpool::Config, bool),
    ) -> Result<Self> {
        Ok(Self::with_blocks(match is_shared {
            true => Chunks::Shared(SyncPool::new(classes, config)?),
            false => Chunks::Local(spawnpool::Pool::new(classes, config)?),
        }))
    }

    fn is_thread_safe(self) -> bool {
        matches!(*self.chunks(), Chunks::Shared(_))
    }

    /// The handle of this pool's share at `cell`.
    fn share_at(self, cell: NonNull<()>) -> Self {
        let tags = if self.is_thread_safe() { TAGS } else { IS_SHARE };
        Self(cell.map_addr(|address| address | tags))
    }

    fn for_budget(self, budget: &Budget) -> Result<Option<Self>> {
        let cell = either!(self, chunks => ManuallyDrop::new(chunks.for_budget(budget)?).as_cell());
        Ok(cell.map(|cell| self.share_at(cell)))
    }

    #[inline(always)]
    fn tags(self) -> usize {
        self.0.addr().get() & TAGS
    }

    #[inline(always)]
    fn root(&self) -> Option<&Root> {
        // SAFETY: a handle with no tag came from a `Box`, and has not been destroyed.
        (self.tags() & IS_SHARE == 0).then(|| unsafe { self.0.cast().as_ref() })
    }

    /// A copy of the library's handle, which only `destroy` may drop.
    #[inline(always)]
    fn chunks(self) -> ManuallyDrop<Chunks> {
        // SAFETY: the tags were added to the cell of such a share, whose handle `for_budget` forgot.
        ManuallyDrop::new(unsafe {
            match (self.root(), self.tags()) {
                (Some(root), _) => std::ptr::read(&root.chunks),
                (None, IS_SHARE) => Chunks::Local(ManuallyDrop::into_inner(ByAddress::of_cell(
                    self.0.byte_sub(IS_SHARE),
                ))),
                (None, _) => Chunks::Shared(ManuallyDrop::into_inner(ByAddress::of_cell(
                    self.0.byte_sub(TAGS),
                ))),
            }
        })
    }

    /// `None` for a share that has never listed a value.
    fn listed(&self) -> Option<&Listed> {
        // SAFETY: a share's attachment is a `Listed` that goes only with the share.
        let attached =
            || Some(unsafe { either!(self, chunks => chunks.attachment(None))?.cast().as_ref() });
        self.root().map(|root| &root.listed).or_else(attached)
    }

    fn with_listed<R: Default>(self, work: impl FnOnce(&mut Values) -> R) -> R {
        self.listed().map(|listed| listed.with(work)).unwrap_or_default()
    }

    fn layout_of(self, memory: NonNull<u8>) -> Option<Layout> {
        self.with_listed(|values| values.layout_of(memory))
    }

    /// Returns false if there is no memory.
    fn list(self, memory: NonNull<u8>, layout: Layout, remember: Remember) -> bool {
        if self.listed().is_none() {
            let Some(offered) = try_box(Listed::new(self.is_thread_safe())) else { return false };
            let offered = NonNull::from(Box::leak(offered));
            if either!(self, chunks => chunks.attachment(Some(offered.cast())))
                != Some(offered.cast())
            {
                // SAFETY: another thread was first, so the box is still ours alone.
                drop(unsafe { Box::from_raw(offered.as_ptr()) });
            }
        }
        self.with_listed(|values| match remember {
            Remember::Address => values.add_chunk(memory),
            _ => values.add_layout(memory, layout),
        })
    }

    pub(crate) fn bin_of(self, layout: Layout) -> Option<(NonNull<()>, bool)> {
        either!(self, chunks => chunks.bin_of(layout))
    }

    pub(crate) fn set_table(self, table: Table) {
        // Without memory for a table, C++ calls the library for each value.
        if let Some(root) = self.root()
            && let Some(table) = try_box(table)
        {
            root.table.set((&**root.own_table.get_or_init(|| table)).into());
        }
    }

    /// # Safety
    /// It is a value of this pool.
    unsafe fn usable_size(self, memory: NonNull<u8>) -> usize {
        let listed = self.layout_of(memory).map(|layout| layout.size());
        // SAFETY: what has no listed layout is in a chunk or a run.
        let size =
            listed.or_else(|| unsafe { either!(self, chunks => chunks.usable_size(memory)) });
        size.unwrap_or_else(|| either!(self, chunks => chunks.stop_at_bad_free(memory, None)))
    }

    /// Has the source make a value in the fallback larger, perhaps where it is. `None`, having done nothing, for any
    /// other change.
    ///
    /// # Safety
    /// It is a value of this pool that is listed with the old layout.
    unsafe fn grow_in_fallback(
        self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<*mut u8> {
        // Another thread could get the old address, and list it, before this one had unlisted it.
        if new.size() <= old.size()
            || self.is_thread_safe()
            || either!(self, chunks => chunks.has_class_for(new))
        {
            return None;
        }
        self.with_listed(Values::make_space).then_some(())?;
        // SAFETY: the value has the old layout, and the new one has no class.
        let resized =
            unsafe { either!(self, chunks => chunks.resize_in_fallback(memory, old, new)) }?;
        let Ok(moved) = guarded(|| Ok(resized?)) else { return Some(null_mut()) };
        self.with_listed(|values| {
            values.remove_layout(memory);
            values.add_layout(moved, new)
        });
        Some(moved.as_ptr())
    }

    /// Whether any address is within one of its values or, unless it is a share, one of its chunks.
    /// The start of the chunk or fallback value that `address` is in, for a pool that is no share.
    pub(crate) fn start_of(self, address: NonNull<u8>) -> Option<NonNull<u8>> {
        either!(self, chunks => chunks.chunk_around(address))
            .or_else(|| self.with_listed(|values| values.around(address)))
    }

    fn owns(self, address: NonNull<u8>) -> bool {
        if self.root().is_none()
            && let Some(chunk) = either!(self, chunks => chunks.chunk_around(address))
        {
            return self.with_listed(|values| {
                values.has_chunk(chunk) || values.layout_of(chunk).is_some()
            });
        }
        either!(self, chunks => chunks.has_address(address))
            || self.with_listed(|values| values.around(address)).is_some()
    }

    #[inline(always)]
    pub(crate) fn alloc(self, size: usize, align: usize) -> *mut u8 {
        let chunk = match self.root().map(|root| &root.chunks) {
            Some(Chunks::Local(chunks)) => chunks.alloc_smallest_chunk(size, align),
            _ => None,
        };
        chunk.map_or_else(|| self.alloc_in_any_class(size, align), NonNull::as_ptr)
    }

    #[inline(never)]
    extern "C" fn alloc_in_any_class(self, size: usize, align: usize) -> *mut u8 {
        let layout = Layout::from_size_align(size, align).ok();
        let memory = layout.and_then(|layout| either!(self, chunks => chunks.alloc_chunk(layout)));
        memory.map_or_else(|| self.alloc_metered(size, align), NonNull::as_ptr)
    }

    #[inline(never)]
    extern "C" fn alloc_metered(self, size: usize, align: usize) -> *mut u8 {
        let layout = Layout::from_size_align(size, align).ok();
        let memory =
            layout.and_then(|layout| either!(self, chunks => chunks.alloc_metered(layout)));
        memory.map_or_else(|| self.alloc_slow(size, align), NonNull::as_ptr)
    }

    // The slow paths are `extern "C"` so that callers know that they cannot unwind, and need no frame.

    #[inline(never)]
    extern "C" fn alloc_slow(self, size: usize, align: usize) -> *mut u8 {
        let memory = guarded(|| {
            let layout = layout(size, align)?;
            let (memory, remember) = either!(self, chunks => chunks.alloc_any(layout))?;
            if remember != Remember::Nothing && !self.list(memory, layout, remember) {
                // SAFETY: it was just taken with this layout.
                unsafe { either!(self, chunks => chunks.free_any(memory, layout)) };
                return Err(note(Status::OutOfMemory, "out of memory when listing a value"));
            }
            Ok(memory)
        });
        memory.map_or(null_mut(), NonNull::as_ptr)
    }

    /// # Safety
    /// It is a value of this pool that is not used again.
    #[inline(always)]
    pub(crate) unsafe fn free(self, memory: NonNull<u8>) {
        // SAFETY: passed on from the caller.
        unsafe {
            if !matches!(self.root(), Some(Root { chunks: Chunks::Local(chunks), .. }) if chunks.free_chunk(memory))
            {
                self.free_slow(memory);
            }
        }
    }

    /// # Safety
    /// As for `free`.
    #[inline(never)]
    unsafe extern "C" fn free_slow(self, memory: NonNull<u8>) {
        // SAFETY: passed on from the caller; what is not bare was listed.
        unsafe {
            if either!(self, chunks => chunks.free_chunk_slowly(memory)) {
                return;
            }
            match self
                .with_listed(|values| (values.remove_chunk(memory), values.remove_layout(memory)))
            {
                (true, _) => self.free_borrowed_chunk(memory),
                (_, Some(layout)) => either!(self, chunks => chunks.free_any(memory, layout)),
                _ => either!(self, chunks => chunks.stop_at_bad_free(memory, None)),
            }
        }
    }

    /// Frees it without a search of the blocks. Returns false, having done nothing, if that is needed.
    ///
    /// # Safety
    /// As for `free`, and it was allocated with this layout.
    #[inline(always)]
    unsafe fn free_by_layout(self, memory: NonNull<u8>, layout: Layout) -> bool {
        #[inline(never)]
        unsafe extern "C" fn free_if_listed(pool: Pool, memory: NonNull<u8>) -> bool {
            let listed = pool.with_listed(|values| values.remove_layout(memory));
            // SAFETY: the value was listed with its layout, and is not used again.
            listed
                .map(|layout| unsafe { either!(pool, chunks => chunks.free_any(memory, layout)) })
                .is_some()
        }
        // SAFETY: the caller gives up a value of this pool, which has this layout.
        !HAS_CHECKS
            && unsafe {
                either!(self, chunks => chunks.free_by_layout(memory, layout))
                    || free_if_listed(self, memory)
            }
    }

    /// # Safety
    /// It is a share's value in one of the pool's own chunks, and is not used again.
    unsafe fn free_borrowed_chunk(self, chunk: NonNull<u8>) {
        // SAFETY: a chunk's size is a valid one, and its class follows from its address.
        unsafe {
            let layout = Layout::from_size_align_unchecked(self.usable_size(chunk), 1);
            either!(self, chunks => chunks.free_any(chunk, layout));
        }
    }

    /// # Safety
    /// No value is used again, and no other thread uses the pool meanwhile. Unless it is a share, that goes
    /// for its shares too.
    pub(crate) unsafe fn clear(self, destructor: Option<Destructor>) {
        // SAFETY: passed on from the caller. No share ends meanwhile. Every destructor runs before
        // anything of its pool or share is freed, once for each value.
        unsafe {
            let next_cell = |after| either!(self, chunks => chunks.next_cell(after));
            let first_cell = self.root().and_then(|_| next_cell(None));
            for cell in std::iter::successors(first_cell, |&cell| next_cell(Some(cell))) {
                self.share_at(cell).clear(destructor);
            }
            let listed = self.with_listed(std::mem::take);
            if let Some(destructor) = destructor {
                // By address, as in Boost.Pool, unless there is no memory to sort in.
                let mut values = Vec::new();
                let mut gather = |memory| match values.try_reserve(1) {
                    Ok(()) => values.push(memory),
                    Err(_) => destructor(memory),
                };
                listed
                    .layouts()
                    .map(|(memory, _)| memory)
                    .chain(listed.chunks())
                    .for_each(&mut gather);
                either!(self, chunks => chunks.each_bare_value(&mut gather));
                values.sort_unstable();
                values.into_iter().for_each(|memory| destructor(memory));
            }
            listed.chunks().for_each(|chunk| self.free_borrowed_chunk(chunk));
            for (memory, layout) in listed.layouts() {
                either!(self, chunks => chunks.free_any(memory, layout));
            }
            either!(self, chunks => chunks.free_bare_values());
        }
    }

    /// # Safety
    /// As for `clear`, and the handle is not used again.
    pub(crate) unsafe fn destroy(self) {
        // SAFETY: passed on from the caller. A root and an attachment each came from a `Box`.
        unsafe {
            self.clear(None);
            if self.root().is_some() {
                return drop(Box::from_raw(self.0.cast::<Root>().as_ptr()));
            }
            let attachment = either!(self, chunks => chunks.attachment(None));
            drop(attachment.map(|listed| Box::from_raw(listed.cast::<Listed>().as_ptr())));
            drop(ManuallyDrop::into_inner(self.chunks()));
        }
    }
}

pub(crate) type Destructor = unsafe extern "C" fn(NonNull<u8>);
