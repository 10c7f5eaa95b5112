//! A pool of untyped chunks: growth, the fallback, and when the pool itself is freed.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::NonNull;

use super::block::{Block, Group};
use super::class::Class;
use super::index::{Index, granules};
use super::lock_policy::{Inside, LockPolicy};
use super::state::State;
use crate::backing::Source;
use crate::backing::{Account, Backed};
use crate::budget::Registered;
use crate::error::{Cause, Error, Result};
use crate::stats::Stats;

/// A class starts with a block of about this size, and doubles its capacity up to the next.
const FIRST_BLOCK_BYTES: usize = 128;
const MAX_BLOCK_BYTES: usize = 64 * 1024;

pub(in crate::pool) type Chunk<G> = (NonNull<u8>, Home<G>);

/// Where a value goes back to: its `Group` or, with the low bit set, the pool whose fallback it is
/// in. Either way it keeps the pool alive until `free`.
pub(in crate::pool) struct Home<G>(NonNull<()>, PhantomData<*const G>);

const IN_FALLBACK: usize = 1;

impl<G: LockPolicy> Home<G> {
    /// That of a chunk in `group`, or of a value in the pool's fallback.
    pub(in crate::pool) fn of(pool: &RawPool<G>, group: Option<NonNull<Group>>) -> Self {
        // SAFETY: the pool is larger than one byte.
        Self(
            group.map_or(unsafe { pool.0.as_raw().byte_add(IN_FALLBACK) }, NonNull::cast),
            PhantomData,
        )
    }

    #[inline(always)]
    pub(in crate::pool) fn group(&self) -> Option<NonNull<Group>> {
        (self.0.addr().get() & IN_FALLBACK == 0).then(|| self.0.cast())
    }

    /// # Safety
    /// The result is not used once this home's value has been freed.
    #[inline(always)]
    pub(in crate::pool) unsafe fn pool(&self) -> RawPool<G> {
        // SAFETY: a value in use keeps its group, class and pool alive, and these links never change.
        unsafe {
            RawPool(Registered::from_raw(match self.group() {
                Some(group) => group.as_ref().class.as_ref().pool.get(),
                None => self.0.byte_sub(IN_FALLBACK),
            }))
        }
    }

    /// # Safety
    /// `memory` and `self` came from one `alloc(layout)`, and neither is used again.
    #[inline(always)]
    pub(in crate::pool) unsafe fn free(&self, memory: NonNull<u8>, layout: Layout) {
        if let Some(group) = self.group() {
            // SAFETY: a chunk in use keeps its group, class and pool alive until the section ends.
            unsafe {
                let pool = self.pool();
                group.as_ref().class.as_ref().shape.check_size(
                    memory,
                    layout.size(),
                    pool.account(),
                );
                if let Some((_section, inside)) = pool.lock.try_begin()
                    && pool.free(pool.account(), memory, group, false, inside)
                {
                    return;
                }
            }
        }
        // SAFETY: passed on from the caller.
        unsafe { Self(self.0, PhantomData).free_slow(memory, layout) }
    }

    /// # Safety
    /// As for `free`.
    #[cold]
    #[inline(never)]
    unsafe fn free_slow(self, memory: NonNull<u8>, layout: Layout) {
        // SAFETY: the value keeps the pool alive until its free is counted and the section ends.
        let pool = unsafe { self.pool() };
        pool.account().note_freed(memory, layout);
        if self.group().is_none() {
            // SAFETY: a value in the fallback was allocated from the account with this layout.
            unsafe { pool.account().free(memory, layout, layout.size()) };
        }
        let (section, inside) = pool.lock.begin();
        match self.group() {
            // SAFETY: the chunk came from this group, and is not used again.
            Some(group) => _ = unsafe { pool.free(pool.account(), memory, group, true, inside) },
            None => pool.count_fallback_free(layout.size(), inside),
        }
        let was_last = pool.is_dead(inside);
        drop(section);
        if was_last {
            // SAFETY: there is no value and no handle left.
            unsafe { pool.destroy() };
        }
    }
}

/// An uncounted pointer to a pool. A `PoolHandle` or a `Home` keeps it valid.
pub(in crate::pool) struct RawPool<G: LockPolicy>(ManuallyDrop<Registered<Backed<State<G>>>>);

impl<G: LockPolicy> Deref for RawPool<G> {
    type Target = State<G>;

    #[inline(always)]
    fn deref(&self) -> &State<G> {
        &self.0
    }
}

impl<G: LockPolicy> RawPool<G> {
    pub(in crate::pool) fn owning(state: Registered<Backed<State<G>>>) -> Self {
        Self(ManuallyDrop::new(state))
    }

    /// A copy to pass by value, so that a cold call does not force the original into memory.
    ///
    /// # Safety
    /// The copy is used only while a handle or a value keeps the pool alive.
    #[inline(always)]
    pub(in crate::pool) unsafe fn alias(&self) -> Self {
        // SAFETY: whatever keeps `self` valid does the same for the copy.
        Self(unsafe { Registered::from_raw(self.0.as_raw()) })
    }

    #[inline(always)]
    pub(in crate::pool) fn alloc(&self, layout: Layout) -> Result<Chunk<G>> {
        self.account().count_down().map_err(|error| self.refuse(error))?;
        if layout.size() != 0
            && let Some(Some(chunk)) = self.lock.try_enter(
                #[inline(always)]
                |inside| self.alloc_chunk(layout, false, inside),
            )
        {
            return Ok(chunk);
        }
        // Split and rebuilt, so that the fast path's result stays in registers.
        // SAFETY: the copy ends with the call.
        let (memory, home) = unsafe { self.alias() }.alloc_slow(layout)?;
        Ok((memory, home))
    }

    #[inline(always)]
    fn alloc_chunk(
        &self,
        layout: Layout,
        is_slow_path: bool,
        inside: Inside<'_>,
    ) -> Option<Chunk<G>> {
        self.alloc_from_blocks(self.account(), layout, is_slow_path, inside)
            .map(|(memory, group)| (memory, Home(group.cast(), PhantomData)))
    }

    #[cold]
    #[inline(never)]
    fn alloc_slow(self, layout: Layout) -> Result<Chunk<G>> {
        let result = match self.classes.find(layout) {
            _ if layout.size() == 0 => self.alloc_in_fallback(layout, None),
            Some(class) => self.alloc_in(class, layout),
            None if self.policy.falls_back => self.alloc_in_fallback(layout, None),
            None => Err(self.does_not_fit(layout)),
        };
        result
            .inspect(|chunk| self.account().note_allocated(chunk.0, layout))
            .map_err(|error| self.refuse(error))
    }

    fn alloc_in(&self, class: &Class, layout: Layout) -> Result<Chunk<G>> {
        let (account, size) = (self.account(), class.size());
        loop {
            if let Some(chunk) = self.lock.enter(|inside| self.alloc_chunk(layout, true, inside)) {
                return Ok(chunk);
            } else if !self.policy.grows && self.policy.falls_back {
                return self.alloc_in_fallback(layout, Some(class));
            } else if !self.policy.grows {
                return Err(
                    account.error(Cause::Full { chunk_size: size, capacity: class.capacity.get() })
                );
            }
            let wanted =
                class.capacity.get().clamp(FIRST_BLOCK_BYTES / size, MAX_BLOCK_BYTES / size);
            if let Err(error) =
                account.growth(size, 1, wanted).attempt(|chunks| self.add_block(class, chunks))
            {
                // Another thread may have used the last of the limit to grow this very class.
                return self
                    .lock
                    .enter(|inside| self.alloc_chunk(layout, true, inside))
                    .ok_or(error);
            }
        }
    }

    pub(in crate::pool) fn add_block(&self, class: &Class, chunks: usize) -> Result<()> {
        let block = Block::new(class, chunks, self.account(), self.metadata_source())?;
        let (entries, mut unlinked) = (granules(&block, class).len(), Some(block));
        let result = self.with_index(false, entries, |inside| {
            if let Some(block) = unlinked.take() {
                self.index.get().inspect(|index| index.insert(&block, class));
                // SAFETY: it was just made for this class.
                unsafe { class.add(block, inside) };
            }
        });
        if let Some(block) = unlinked {
            // SAFETY: it was just made from these, and nothing leads to it.
            unsafe { block.free(class, self.account(), self.metadata_source()) };
        }
        result
    }

    /// Runs `work` holding the lock, once the index has room for `more` entries. A pool that has no
    /// index gets one only if `is_needed`.
    pub(in crate::pool) fn with_index(
        &self,
        is_needed: bool,
        more: usize,
        mut work: impl FnMut(Inside<'_>),
    ) -> Result<()> {
        let mut spare = None::<Index>;
        loop {
            let lacking = self.lock.enter(|inside| {
                let mut entries = more + self.index.get().map_or(0, Index::used);
                for class in self.classes.iter().filter(|_| is_needed && self.index.get().is_none())
                {
                    class.each_block(|block| entries += granules(block, class).len(), inside);
                }
                let suffices =
                    |index: Option<Index>| index.map(|index| index.has_room_for(entries));
                if !suffices(self.index.get()).unwrap_or(!is_needed) {
                    if suffices(spare) != Some(true) {
                        return Some(entries);
                    }
                    spare = self.index.replace(spare);
                    self.fill_index(inside);
                }
                work(inside);
                None
            });
            // SAFETY: it came from here, and the pool does not have it.
            spare.inspect(|spare| unsafe { spare.free(self.metadata_source()) });
            let Some(entries) = lacking else { return Ok(()) };
            let no_memory = || self.account().error(Cause::OutOfMemory { asked: 64 * entries });
            spare = Some(Index::with_room(entries, self.metadata_source()).ok_or_else(no_memory)?);
        }
    }

    fn alloc_in_fallback(&self, layout: Layout, overflowed: Option<&Class>) -> Result<Chunk<G>> {
        let memory = self.account().alloc(layout, layout.size())?;
        self.lock.enter(|inside| {
            self.count_fallback_alloc(layout.size(), inside);
            if let Some(class) = overflowed {
                class.overflows.increment();
            }
        });
        Ok((memory, Home::of(self, None)))
    }

    pub(in crate::pool) fn reserve(&self, layout: Layout, count: usize) -> Result<()> {
        if layout.size() == 0 {
            return Ok(());
        }
        let class =
            self.classes.find(layout).ok_or_else(|| self.refuse(self.does_not_fit(layout)))?;
        let free = self.lock.enter(|_| class.capacity.get() - self.live_in(class));
        match count.saturating_sub(free) {
            0 => Ok(()),
            missing => self.add_block(class, missing).map_err(|error| self.refuse(error)),
        }
    }

    pub(in crate::pool) fn trim(&self) {
        self.free_empty_blocks(self.is_fixed);
    }

    pub(in crate::pool) fn free_empty_blocks(&self, keep_oldest: bool) {
        for class in self.classes.iter() {
            let empty = self.lock.enter(|inside| {
                self.flush_hot(inside);
                let empty = class.remove_empty(keep_oldest, inside);
                if !empty.is_empty() {
                    self.fill_index(inside);
                }
                empty
            });
            for block in empty {
                // SAFETY: it is empty and unlinked, and `add_block` made it from these.
                unsafe { block.free(class, self.account(), self.metadata_source()) };
            }
        }
    }

    /// # Safety
    /// No handle and no value refers to the pool.
    #[cold]
    #[inline(never)]
    pub(in crate::pool) unsafe fn destroy(self) {
        // SAFETY: it came from here, and nobody else can reach the pool.
        self.index.take().inspect(|index| unsafe { index.free(self.metadata_source()) });
        self.free_empty_blocks(false);
        drop(ManuallyDrop::into_inner(self.0));
    }

    #[inline(always)]
    pub(in crate::pool) fn account(&self) -> &Account {
        &self.0.account
    }

    fn metadata_source(&self) -> &Source {
        self.account().metadata_source(self.is_fixed)
    }

    fn does_not_fit(&self, value: Layout) -> Error {
        let largest = self.classes.iter().last().map_or(0, Class::size);
        self.account().error(Cause::DoesNotFit { value, largest })
    }

    pub(in crate::pool) fn refuse(&self, error: Error) -> Error {
        self.lock.enter(|_| self.account().refuse(error))
    }

    pub(in crate::pool) fn array<T>(&self, len: usize) -> Result<Layout> {
        self.account()
            .array(len, size_of::<T>(), align_of::<T>())
            .map_err(|error| self.refuse(error))
    }

    pub(in crate::pool) fn stats(&self) -> Stats {
        self.0.stats()
    }
}
