//! Adds and removes blocks, and keeps the stacks, caches and index in proportion to them.
//!
//! The stacks, caches and index only make a pool faster, so a source that refuses them is no error. Memory is always
//! allocated before the lock is taken, and freed after it is released.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::bin::Slot;
use super::block::{Block, BlockRef};
use super::caches::CacheTable;
use super::class::Class;
use super::handshake;
use super::index::Index;
use super::lock_policy::{Inside, LockPolicy};
use super::state::{RawPool, State};
use crate::backing::{Account, Source};
use crate::checks;
use crate::error::Result;
use crate::pool::sizing;

const NO_SLOTS: NonNull<[Slot]> = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);

impl<G: LockPolicy> RawPool<G> {
    fn metadata_source(&self) -> &Source {
        self.account.metadata_source(self.is_fixed)
    }

    /// Returns the source of a class's bookkeeping. Share cells with no first run are all bookkeeping, so they leave
    /// the caller's buffer to values.
    fn metadata_source_of(&self, class: &Class<G>) -> &Source {
        self.account.metadata_source(self.is_fixed || class.space() == 0)
    }

    /// Whether the checks or the recorder must see every call, so that none may take a fast path.
    #[inline]
    pub(super) fn sees_every_call(&self) -> bool {
        checks::ARE_ON || self.account.is_recorded()
    }

    /// Makes sure that `count` more values of this layout fit. A refusal is left to the caller to count.
    pub(super) fn reserve(&self, layout: Layout, count: usize) -> Result<()> {
        if layout.size() == 0 {
            return Ok(());
        }
        let class = self.classes.find(layout).ok_or_else(|| self.does_not_fit(layout))?;
        self.reserve_in(class, count)
    }

    pub(super) fn reserve_in(&self, class: &Class<G>, count: usize) -> Result<()> {
        let wanted = class.read_live().saturating_add(count);
        let missing = self.lock.enter(|_| wanted.saturating_sub(class.chunks.capacity()));
        if missing > 0 {
            self.making_space(Some(class), || self.add_block(class, missing))?;
        }
        if count > 0 {
            self.lock.enter(|_| class.promised.raise_to(wanted));
        }
        Ok(())
    }

    /// Calls `attempt`. If that fails and the pool can give up empty blocks of classes other than `class`, it calls
    /// `attempt` once more.
    #[inline]
    pub(super) fn making_space<R>(
        &self,
        class: Option<&Class<G>>,
        attempt: impl Fn() -> Result<R>,
    ) -> Result<R> {
        attempt()
            .or_else(|error| if self.give_up_empty_blocks(class) { attempt() } else { Err(error) })
    }

    /// Frees the empty blocks of every class except `but`, beyond what each has been promised. Returns whether there
    /// were any.
    #[cold]
    fn give_up_empty_blocks(&self, but: Option<&Class<G>>) -> bool {
        let mut has_given = false;
        for class in
            self.all_classes().filter(|&class| but.is_none_or(|but| !core::ptr::eq(but, class)))
        {
            // These tests keep a pool that stays at its limit from searching its blocks for each refusal.
            let has_spare = class.chunks.capacity() > class.read_live().max(class.promised.get());
            let may_have_empty_block = |inside: Inside<'_>| {
                self.drain(class, inside);
                class.chunks.may_have_empty_block(inside)
            };
            if has_spare && class.space() > 0 && self.lock.enter(may_have_empty_block) {
                has_given |= self.remove_empty_blocks_of(class, self.is_fixed);
            }
        }
        has_given
    }

    pub(super) fn add_block(&self, class: &Class<G>, chunks: usize) -> Result<()> {
        let block = Block::new(class, chunks, &self.account, self.metadata_source_of(class))?;
        let (full_index, wants_index) = self.lock.enter(|inside| {
            if self.is_fixed && self.own_block.1.get() == 0 && !self.account.is_recorded() {
                self.own_block.0.set(block.start());
                self.own_block.1.set(block.bytes());
            }
            // SAFETY: we hold the lock, and `remove_empty_blocks` unlists a block before it goes.
            let is_full =
                self.index.get().is_some_and(|index| !unsafe { index.insert(block.as_ref()) });
            // SAFETY: the block was just made with this class's shape, so all its chunks are free, and the list is the
            // class's.
            unsafe { class.chunks.add(block, &class.caches.own().open, inside) };
            class.block_count.set(class.block_count.get().saturating_add(1));
            let wants_index = is_full
                || sizing::is_worth_an_index(class.block_count.get(), class.chunks.capacity())
                || self.is_used_by_address.load(Relaxed);
            (is_full.then(|| self.replace_index(None, inside)).flatten(), wants_index)
        });
        // SAFETY: `build_index` allocated the index from this source, and `replace_index` has taken it from the pool
        // and its readers.
        full_index.inspect(|index| unsafe { index.free(self.metadata_source()) });
        if wants_index {
            self.build_index();
        }
        if G::IS_SHARED && !self.policy.grows {
            // A pool that cannot grow must not call the heap later, when threads contend in it, so it gets its caches
            // now.
            self.add_caches(class, sizing::caches_for(class.chunks.capacity()));
        }
        self.enlarge_stack(class);
        Ok(())
    }

    fn replace_index(&self, index: Option<Index>, inside: Inside<'_>) -> Option<Index> {
        self.without_readers(inside, || self.index.replace(index))
    }

    /// Runs `work` while no thread is looking in the index.
    fn without_readers<R>(&self, inside: Inside<'_>, work: impl FnOnce() -> R) -> R {
        self.classes.first().caches.iter().for_each(|cache| _ = cache.exclude_others(inside));
        work()
    }

    /// Whether `visit` is true of every block.
    ///
    /// # Safety
    /// `visit` adds and removes no block.
    unsafe fn all_blocks(
        &self,
        inside: Inside<'_>,
        visit: impl FnMut(BlockRef<'_>) -> bool,
    ) -> bool {
        // SAFETY: the lock is held, and the caller guarantees that `visit` adds and removes no block.
        let blocks = self.all_classes().flat_map(|class| unsafe { class.chunks.blocks(inside) });
        blocks.map(Block::as_ref).all(visit)
    }

    /// Makes an index, unless there is one or a fixed pool's own block is all that there is.
    pub(super) fn build_index(&self) {
        let (mut blocks, mut bytes) = (0, 0);
        self.lock.enter(|inside| {
            let mut add = |block: BlockRef<'_>| {
                (blocks, bytes) = (blocks + 1, bytes + block.bytes());
                true
            };
            // SAFETY: `add` only counts, and so adds and removes no block.
            self.index.get().is_none() && unsafe { self.all_blocks(inside, &mut add) }
        });
        if blocks <= usize::from(self.is_fixed) {
            return;
        }
        let Some(index) = Index::with_space(blocks, bytes, self.metadata_source()) else { return };
        // The index can be too small only if another thread has added a block, and that thread then builds another.
        let unused = self.lock.enter(|inside| {
            // SAFETY: the index is ours alone, and is installed or freed before a block can go.
            match unsafe { self.all_blocks(inside, |block| index.insert(block)) } {
                true => self.replace_index(Some(index), inside),
                false => Some(index),
            }
        });
        // SAFETY: `with_space` allocated the index from this source, and the pool does not have it.
        unused.inspect(|index| unsafe { index.free(self.metadata_source()) });
    }

    fn enlarge_stack(&self, class: &Class<G>) {
        let space = sizing::stack_capacity(class.chunks.capacity());
        let is_wanted = |inside: Inside<'_>| {
            class.caches.count() == 1 && class.caches.first.hold(inside).capacity() < space
        };
        if checks::ARE_ON || !self.lock.enter(is_wanted) {
            return;
        }
        let layout = Layout::array::<Slot>(space).ok();
        let Some(memory) = layout.and_then(|layout| self.metadata_source_of(class).alloc(layout))
        else {
            return;
        };
        let slots = NonNull::slice_from_raw_parts(memory.cast(), space);
        // SAFETY: the new slots are fresh, so the bin has them alone. Whichever slots are left over came from this
        // source, and no bin has them.
        unsafe {
            let unused = self.lock.enter(|inside| match is_wanted(inside) {
                true => self.replace_slots(class, slots, inside),
                false => slots,
            });
            free_slots(unused, self.metadata_source_of(class));
        }
    }

    /// Empties the first cache of a class, and gives it other slots.
    ///
    /// # Safety
    /// The slots are the cache's alone until they are replaced.
    unsafe fn replace_slots(
        &self,
        class: &Class<G>,
        slots: NonNull<[Slot]>,
        inside: Inside<'_>,
    ) -> NonNull<[Slot]> {
        let stack = class.caches.first.hold(inside);
        self.close(class, stack, inside);
        // SAFETY: the stack is the class's, and the index is ours.
        unsafe {
            class.drain((&class.caches.first, stack), self.index.get(), inside);
            stack.replace_slots(slots)
        }
    }

    /// Prepares for a slow path that will hold the thread's own cache, and must come before the lock. If threads have
    /// contended in the class, each then gets a cache of its own.
    #[inline]
    pub(super) fn prepare_cache(&self, class: &Class<G>) {
        if G::IS_SHARED {
            handshake::Caller::prepare();
            if class.is_contended.load(Relaxed) {
                self.spread_threads(class);
            }
        }
    }

    #[cold]
    fn spread_threads(&self, class: &Class<G>) {
        class.is_contended.store(false, Relaxed);
        if self.policy.grows {
            self.add_caches(class, usize::MAX);
        }
        if class.caches.has_table() && class.caches.count() == 1 {
            self.lock.enter(|inside| {
                if class.caches.spread(inside) {
                    self.drain(class, inside);
                }
            });
        }
    }

    /// Gives a class a table of up to `most` caches, unless it has one.
    fn add_caches(&self, class: &Class<G>, most: usize) {
        if checks::ARE_ON || most == 1 || class.caches.has_table() {
            return;
        }
        let (len, space) =
            (handshake::most_caches().min(most), sizing::cache_capacity(class.size()));
        let (position, source) = (class.caches.first.id.class, self.metadata_source_of(class));
        let table = (len > 1).then(|| CacheTable::new(position, len, space, source));
        let Some(table) = table.flatten() else { return };
        let unused = self.lock.enter(|inside| class.caches.install(table, inside));
        // SAFETY: the table was just allocated from this source, and the class has not taken it.
        unused.into_iter().for_each(|table| unsafe { table.free(source) });
    }

    /// Frees the empty blocks of every class, and ends the promises of `reserve` and of a plan.
    pub(super) fn remove_empty_blocks(&self, keep_own_block: bool) {
        for class in self.all_classes().filter(|class| class.chunks.capacity() > 0) {
            self.lock.enter(|_| class.promised.set(0));
            self.remove_empty_blocks_of(class, keep_own_block);
        }
    }

    /// Frees the empty blocks of one class, and returns whether it had any.
    fn remove_empty_blocks_of(&self, class: &Class<G>, keep_own_block: bool) -> bool {
        let keep_oldest = keep_own_block && core::ptr::eq(class, self.classes.first());
        let (empty, slots, index) = self.lock.enter(|inside| {
            self.drain(class, inside);
            let empty = class.remove_empty(keep_oldest, inside);
            let removed = empty.iter().count() as u32;
            class.block_count.set(class.block_count.get().saturating_sub(removed));
            let slots = match class.chunks.capacity() {
                // SAFETY: `NO_SLOTS` is empty, so the bin shares no memory with anything.
                0 => unsafe { self.replace_slots(class, NO_SLOTS, inside) },
                _ => NO_SLOTS,
            };
            (empty, slots, (removed > 0).then(|| self.refill_index(inside)).flatten())
        });
        let (had_any, metadata) = (!empty.is_empty(), self.metadata_source_of(class));
        // SAFETY: the blocks, slots and index came from these sources, and were unlinked above. The blocks have no
        // chunk in use.
        unsafe {
            empty.for_each(|block| block.free(class, &self.account, metadata));
            free_slots(slots, metadata);
            index.inspect(|index| index.free(self.metadata_source()));
        }
        had_any
    }

    /// Lists the blocks anew, now that there are fewer. If there are none, it gives the index up.
    fn refill_index(&self, inside: Inside<'_>) -> Option<Index> {
        let index = self.index.get()?;
        self.without_readers(inside, || {
            // SAFETY: nobody else is in the index. It had space for these blocks before.
            unsafe {
                index.clear();
                self.all_blocks(inside, |block| index.insert(block));
            }
            let is_empty = self.all_classes().all(|class| class.chunks.capacity() == 0);
            is_empty.then(|| self.index.take()).flatten()
        })
    }
}

impl<G: LockPolicy> State<G> {
    /// Frees the pool's bookkeeping as it ends. The caches hold the counts, so they go only now, when the budget can no
    /// longer read them. Slots and an index are left only if a trim took the block that they were being made for.
    pub(super) fn free_metadata(&mut self, account: &Account) {
        let source = account.metadata_source(self.is_fixed);
        // SAFETY: the pool is ours alone, and is being dropped with this account, from whose source
        // all these came. It has no block, so its stacks are empty.
        unsafe {
            self.index.take().inspect(|index| index.free(source));
            for class in self.all_classes() {
                let source = account.metadata_source(self.is_fixed || class.space() == 0);
                free_slots(class.caches.first.bin.stack().replace_slots(NO_SLOTS), source);
                class.caches.take_table().into_iter().for_each(|table| table.free(source));
            }
            drop(self.shares.get().map(|shares| Box::from_raw(shares.as_ptr())));
        }
    }
}

/// # Safety
/// `enlarge_stack` allocated the slots from `source`, or the slice is empty. No bin has them.
unsafe fn free_slots(slots: NonNull<[Slot]>, source: &Source) {
    // SAFETY: `enlarge_stack` allocated the slots with this array layout, and `Source::free` ignores an empty one.
    unsafe { source.free(slots.cast(), Layout::for_value(slots.as_ref())) };
}
