//! A pool of untyped chunks: growth, the fallback, and when the pool itself is freed.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::NonNull;

use super::block::{Block, Group};
use super::class::Class;
use super::gate::{Gate, Inside};
use super::index::{Index, granules};
use super::state::State;
use crate::budget::{Account, Metered};
use crate::error::{Cause, Error, Result};
use crate::source::Source;
use crate::stats::Stats;

/// A class starts with a block of about this size, and doubles its capacity up to the next.
const FIRST_BLOCK_BYTES: usize = 128;
const MAX_BLOCK_BYTES: usize = 64 * 1024;

pub(super) type Chunk<G> = (NonNull<u8>, Home<G>);

/// Where a value goes back to: its `Group` or, with the low bit set, the pool whose fallback it is
/// in. Either way it keeps the pool alive until `free`.
pub(super) struct Home<G>(NonNull<()>, PhantomData<*const G>);

const LOOSE: usize = 1;

impl<G: Gate> Home<G> {
    /// That of a chunk in `group`, or of a value in the pool's fallback.
    pub(super) fn of(pool: &RawPool<G>, group: Option<NonNull<Group>>) -> Self {
        // SAFETY: the pool is larger than one byte.
        Self(group.map_or(unsafe { pool.0.as_raw().byte_add(LOOSE) }, NonNull::cast), PhantomData)
    }

    #[inline(always)]
    pub(super) fn group(&self) -> Option<NonNull<Group>> {
        (self.0.addr().get() & LOOSE == 0).then(|| self.0.cast())
    }

    /// The result must not outlive this `Home`.
    #[inline(always)]
    pub(super) fn pool(&self) -> RawPool<G> {
        // SAFETY: a value in use keeps its group, class and pool alive, and these links never change.
        unsafe {
            RawPool(Metered::from_raw(match self.group() {
                Some(group) => group.as_ref().class.as_ref().pool.get(),
                None => self.0.byte_sub(LOOSE),
            }))
        }
    }

    /// # Safety
    /// `memory` and `self` came from one `alloc(layout)`, and neither is used again.
    #[inline(always)]
    pub(super) unsafe fn free(&self, memory: NonNull<u8>, layout: Layout) {
        if let Some(group) = self.group() {
            let pool = self.pool();
            #[cfg(feature = "checks")]
            // SAFETY: a chunk in use keeps its group and class alive.
            unsafe {
                group.as_ref().class.as_ref().check_size(memory, group.as_ref(), layout.size())
            };
            let is_done = pool.gate.try_enter(
                #[inline(always)]
                |inside| {
                    // SAFETY: passed on from the caller.
                    unsafe { pool.put(memory, group, false, inside) }
                },
            );
            if is_done == Some(true) {
                return;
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
        let pool = self.pool();
        pool.account().watch(memory, layout, -1);
        if self.group().is_none() {
            // SAFETY: passed on from the caller. The pool lives until the free is counted.
            unsafe { pool.account().give_back(memory, layout) };
        }
        let was_last = pool.gate.enter(|inside| {
            match self.group() {
                // SAFETY: passed on from the caller.
                Some(group) => _ = unsafe { pool.put(memory, group, true, inside) },
                None => pool.count_loose_free(layout.size(), inside),
            }
            pool.is_dead(inside)
        });
        if was_last {
            // SAFETY: there is no value and no handle left.
            unsafe { pool.destroy() };
        }
    }
}

/// An uncounted pointer to a pool. A `PoolHandle` or a `Home` keeps it valid.
pub(super) struct RawPool<G: Gate>(ManuallyDrop<Metered<State<G>>>);

impl<G: Gate> Deref for RawPool<G> {
    type Target = State<G>;

    #[inline(always)]
    fn deref(&self) -> &State<G> {
        &self.0
    }
}

impl<G: Gate> RawPool<G> {
    pub(super) fn owning(state: Metered<State<G>>) -> Self {
        Self(ManuallyDrop::new(state))
    }

    /// A copy to pass by value, so that a cold call does not force the original into memory.
    #[inline(always)]
    pub(super) fn alias(&self) -> Self {
        // SAFETY: whatever keeps `self` valid does the same for the copy.
        Self(unsafe { Metered::from_raw(self.0.as_raw()) })
    }

    #[inline(always)]
    pub(super) fn alloc(&self, layout: Layout) -> Result<Chunk<G>> {
        self.account().count_down().map_err(|error| self.refuse(error))?;
        if layout.size() != 0
            && let Some(Some(chunk)) = self.gate.try_enter(
                #[inline(always)]
                |inside| self.take_chunk(layout, false, inside),
            )
        {
            return Ok(chunk);
        }
        // Taken apart and rebuilt, so that the fast path's result stays in registers.
        let (memory, home) = self.alias().alloc_slow(layout)?;
        Ok((memory, home))
    }

    #[inline(always)]
    fn take_chunk(
        &self,
        layout: Layout,
        is_slow_path: bool,
        inside: Inside<'_>,
    ) -> Option<Chunk<G>> {
        self.take(layout, is_slow_path, inside)
            .map(|(memory, group)| (memory, Home(group.cast(), PhantomData)))
    }

    #[cold]
    #[inline(never)]
    fn alloc_slow(self, layout: Layout) -> Result<Chunk<G>> {
        let result = match self.classes.find(layout) {
            _ if layout.size() == 0 => self.alloc_loose(layout, None),
            Some(class) => self.alloc_in(class, layout),
            None if self.policy.falls_back => self.alloc_loose(layout, None),
            None => Err(self.does_not_fit(layout)),
        };
        result
            .inspect(|chunk| self.account().watch(chunk.0, layout, 1))
            .map_err(|error| self.refuse(error))
    }

    fn alloc_in(&self, class: &Class, layout: Layout) -> Result<Chunk<G>> {
        let (account, size) = (self.account(), class.size());
        loop {
            if let Some(chunk) = self.gate.enter(|inside| self.take_chunk(layout, true, inside)) {
                return Ok(chunk);
            } else if !self.policy.grows && self.policy.falls_back {
                return self.alloc_loose(layout, Some(class));
            } else if !self.policy.grows {
                return Err(
                    account.error(Cause::Full { chunk_size: size, capacity: class.capacity.get() })
                );
            }
            let wanted =
                class.capacity.get().clamp(FIRST_BLOCK_BYTES / size, MAX_BLOCK_BYTES / size);
            if let Err(error) =
                account.grow(size, 1, wanted, |chunks| self.add_block(class, chunks))
            {
                // Another thread may have used the last of the limit to grow this very class.
                return self
                    .gate
                    .enter(|inside| self.take_chunk(layout, true, inside))
                    .ok_or(error);
            }
        }
    }

    pub(super) fn add_block(&self, class: &Class, chunks: usize) -> Result<()> {
        let block = Block::new(class, chunks, self.account(), self.bookkeeping())?;
        let (entries, mut unlinked) = (granules(&block, class).len(), Some(block));
        let result = self.with_index(false, entries, |inside| {
            if let Some(block) = unlinked.take() {
                self.index.get().inspect(|index| index.insert(&block, class));
                class.add(block, inside);
            }
        });
        if let Some(block) = unlinked {
            // SAFETY: it was just made from these, and nothing leads to it.
            unsafe { block.release(class, self.account(), self.bookkeeping()) };
        }
        result
    }

    /// Runs `work` inside the gate, once the index has room for `more` entries. A pool that has no
    /// index gets one only if `is_needed`.
    pub(super) fn with_index(
        &self,
        is_needed: bool,
        more: usize,
        mut work: impl FnMut(Inside<'_>),
    ) -> Result<()> {
        let mut spare = None::<Index>;
        loop {
            let lacking = self.gate.enter(|inside| {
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
            spare.inspect(|spare| unsafe { spare.release(self.bookkeeping()) });
            let Some(entries) = lacking else { return Ok(()) };
            let no_memory = || self.account().error(Cause::OutOfMemory { asked: 64 * entries });
            spare = Some(Index::with_room(entries, self.bookkeeping()).ok_or_else(no_memory)?);
        }
    }

    fn alloc_loose(&self, layout: Layout, overflowed: Option<&Class>) -> Result<Chunk<G>> {
        let memory = self.account().take(layout)?;
        self.gate.enter(|inside| {
            self.count_loose_alloc(layout.size(), inside);
            if let Some(class) = overflowed {
                class.overflows.increment();
            }
        });
        Ok((memory, Home::of(self, None)))
    }

    pub(super) fn reserve(&self, layout: Layout, count: usize) -> Result<()> {
        if layout.size() == 0 {
            return Ok(());
        }
        let class =
            self.classes.find(layout).ok_or_else(|| self.refuse(self.does_not_fit(layout)))?;
        let free = self.gate.enter(|_| class.capacity.get() - self.live_in(class));
        match count.saturating_sub(free) {
            0 => Ok(()),
            missing => self.add_block(class, missing).map_err(|error| self.refuse(error)),
        }
    }

    pub(super) fn trim(&self) {
        self.release_empty(self.is_fixed);
    }

    pub(super) fn release_empty(&self, keep_oldest: bool) {
        for class in self.classes.iter() {
            let empty = self.gate.enter(|inside| {
                self.cool(inside);
                let empty = class.remove_empty(keep_oldest, inside);
                if !empty.is_empty() {
                    self.fill_index(inside);
                }
                empty
            });
            for block in empty {
                // SAFETY: it is empty and unlinked, and `add_block` made it from these.
                unsafe { block.release(class, self.account(), self.bookkeeping()) };
            }
        }
    }

    /// # Safety
    /// No handle and no value refers to the pool.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn destroy(self) {
        // SAFETY: it came from here, and nobody else can reach the pool.
        self.index.take().inspect(|index| unsafe { index.release(self.bookkeeping()) });
        self.release_empty(false);
        drop(ManuallyDrop::into_inner(self.0));
    }

    pub(super) fn account(&self) -> &Account {
        self.0.account()
    }

    fn bookkeeping(&self) -> &Source {
        self.account().bookkeeping(self.is_fixed)
    }

    fn does_not_fit(&self, value: Layout) -> Error {
        let largest = self.classes.iter().last().map_or(0, Class::size);
        self.account().error(Cause::DoesNotFit { value, largest })
    }

    pub(super) fn refuse(&self, error: Error) -> Error {
        self.gate.enter(|_| self.account().count_refusal());
        error
    }

    pub(super) fn array<T>(&self, len: usize) -> Result<Layout> {
        self.0
            .account()
            .array(len, size_of::<T>(), align_of::<T>())
            .map_err(|error| self.refuse(error))
    }

    pub(super) fn stats(&self) -> Stats {
        self.0.stats()
    }
}
