//! The slow paths of allocating and freeing one value.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::bin::Stack;
use super::block::BlockRef;
use super::class::Class;
use super::handshake::Section;
use super::lock_policy::{Inside, LockPolicy};
use super::state::{RawPool, State};
use crate::budget::Demand;
use crate::checks::{self, Blame, Fault};
use crate::error::{Cause, Error, Result};
use crate::pool::sizing;
use crate::sys::relax;
use crate::sys::sync::Held;

/// How many rounds a thread waits for another's new block, which is about a tenth of a second. The wait is bounded
/// because that thread may be gone after a `fork`, or may be this one, inside a source that uses the pool.
const MAX_WAITS_FOR_A_BLOCK: u32 = 1000;

// SAFETY: a local pool is shared only with its budget, which uses counters, gauges and the sizes of the classes. In a
// shared pool, each `Cell` is behind the pool's lock, or belongs to a cache's owner.
unsafe impl<G: LockPolicy> Sync for State<G> {}

/// Where a value is.
pub(super) enum Place<G> {
    Chunk(NonNull<Class<G>>),
    Fallback,
    /// In a run of its share.
    Run,
}

impl<G> Clone for Place<G> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<G> Copy for Place<G> {}

impl<G> Place<G> {
    /// # Safety
    /// The pool outlives the result's use.
    #[inline(always)]
    pub(super) unsafe fn class<'a>(self) -> Option<&'a Class<G>> {
        match self {
            // SAFETY: a class is part of its pool.
            Self::Chunk(class) => Some(unsafe { class.as_ref() }),
            _ => None,
        }
    }
}

pub(super) type Placed<G> = (NonNull<u8>, Place<G>);

/// The guards that are still held after a free. Another thread may end the pool as soon as they are dropped, so the
/// caller drops them once its own borrow of the pool is over.
#[must_use]
pub(super) struct Freed<'a> {
    pub(super) guards: (Option<Held<'a>>, Option<Section>),
    /// No handle and no value is left.
    pub(super) was_last: bool,
}

impl<G: LockPolicy> RawPool<G> {
    /// Allocates a value by the slow path. A refusal is left to the caller to count.
    #[inline]
    pub(super) fn alloc_slow(&self, layout: Layout) -> Result<Placed<G>> {
        let class = self.classes.find(layout);
        self.check_fits(class, layout)?;
        let placed = match class {
            Some(class) => self.alloc_in(class, layout)?,
            None => self.alloc_in_fallback(layout, None)?,
        };
        // SAFETY: the class is part of this pool, which outlives the call.
        let bytes = unsafe { placed.1.class() }.map_or(layout.size(), Class::size);
        self.account.note_allocated(placed.0, Demand::Value(layout), bytes);
        Ok(placed)
    }

    /// Allocates a chunk if the pool is metered and the stack is not empty. The recorder is not told.
    #[inline(always)]
    pub(super) fn pop_metered(&self, class: &Class<G>) -> Option<NonNull<u8>> {
        let (_held, stack) = self.begin_metered(class).filter(|(_, stack)| stack.len() > 0)?;
        self.meter_alloc(Some(class), class.size());
        // SAFETY: the stack has a chunk.
        let chunk = unsafe { stack.force_pop() };
        self.account.dirty.mark();
        Some(chunk)
    }

    /// Frees a chunk if the pool is metered and the stack has space. Otherwise it returns `None`, having done nothing.
    ///
    /// # Safety
    /// As for `free_chunk_slow`.
    #[inline(always)]
    pub(super) unsafe fn push_metered<'a>(
        &'a self,
        chunk: NonNull<u8>,
        class: &'a Class<G>,
    ) -> Option<Freed<'a>> {
        let (held, stack) = self.begin_metered(class)?;
        if stack.len() == stack.capacity() || self.is_orphan.get() {
            return None;
        }
        // SAFETY: the chunk is of this class, and the stack has space.
        unsafe { stack.force_push(chunk) };
        class.peak.take_back(1);
        self.peak.take_back(class.size());
        self.account.dirty.mark();
        Some(Freed { guards: (held, None), was_last: false })
    }

    /// Locks the pool and returns this thread's stack, if the pool is metered. `class` must be one for values.
    #[inline(always)]
    fn begin_metered<'a>(&'a self, class: &'a Class<G>) -> Option<(Option<Held<'a>>, Stack<'a>)> {
        if checks::ARE_ON || !self.metering.is_on() {
            return None;
        }
        self.prepare_cache(class);
        let (held, inside) = self.lock.begin();
        self.metering.is_on().then(|| (held, class.hold_own(inside).1))
    }

    /// Pops a chunk for a share by the fast path, unless the pool is recorded. The share's slow path does the
    /// recording.
    #[inline(always)]
    pub(super) fn pop_unless_recorded(&self, class: &Class<G>) -> Option<NonNull<u8>> {
        (!self.account.is_recorded()).then(|| class.pop())?
    }

    /// `class` is the layout's, if it has one.
    #[inline]
    pub(super) fn check_fits(&self, class: Option<&Class<G>>, layout: Layout) -> Result<()> {
        match class.is_some() || self.policy.falls_back || layout.size() == 0 {
            true => Ok(()),
            false => Err(self.does_not_fit(layout)),
        }
    }

    #[inline]
    fn alloc_in(&self, class: &Class<G>, layout: Layout) -> Result<Placed<G>> {
        let popped = self.account.is_recorded().then(|| class.pop()).flatten();
        match popped.or_else(|| self.alloc_chunk(class, layout, !self.policy.grows)) {
            Some(chunk) => Ok((chunk, Place::Chunk(class.into()))),
            None => self.alloc_in_full(class, layout),
        }
    }

    #[cold]
    fn alloc_in_full(&self, class: &Class<G>, layout: Layout) -> Result<Placed<G>> {
        let (chunk_size, capacity) = (class.size(), || class.chunks.capacity());
        if !self.policy.grows {
            return match self.policy.falls_back {
                true => self.alloc_in_fallback(layout, Some(class)),
                false => Err(self.account.error(Cause::Full { chunk_size, capacity: capacity() })),
            };
        }
        loop {
            let grow = || {
                let wanted = sizing::block_chunks(chunk_size, capacity());
                self.account
                    .growth(chunk_size, 1, wanted)
                    .attempt(|chunks| self.add_block(class, chunks))
            };
            class.growing.fetch_add(1, Relaxed);
            let grown = self.making_space(Some(class), grow);
            class.growing.fetch_sub(1, Relaxed);
            // Another thread's block may have taken the last of a limit, and still be on its way.
            let is_awaited = |_: &u32| grown.is_err() && class.growing.load(Relaxed) > 0;
            (0..MAX_WAITS_FOR_A_BLOCK).take_while(is_awaited).for_each(relax);
            // Another thread may also have taken all the new chunks.
            match self.alloc_chunk(class, layout, grown.is_err()) {
                Some(chunk) => return Ok((chunk, Place::Chunk(class.into()))),
                None => grown?,
            }
        }
    }

    /// Allocates a chunk from the existing blocks. Chunks are taken from other threads' caches only if the class should
    /// not grow, since that stops those threads.
    pub(super) fn alloc_chunk(
        &self,
        class: &Class<G>,
        layout: Layout,
        is_last_resort: bool,
    ) -> Option<NonNull<u8>> {
        if let popped @ Some(_) =
            class.caches.try_begin_eagerly().and_then(|entered| entered.stack().pop())
        {
            return popped;
        }
        self.prepare_cache(class);
        let (_held, inside) = self.lock.begin_with(|| class.caches.count() == 1);
        let (cache, stack) = class.hold_own(inside);
        if let popped @ Some(_) = G::IS_SHARED.then(|| stack.pop()).flatten() {
            return popped;
        }
        if stack.len() + class.chunks.free_count(inside) == 0 {
            let is_worth_taking =
                || sizing::has_much_idle(class.chunks.capacity(), class.read_live());
            if class.caches.count() == 1
                || !(is_last_resort || class.promised.get() > 0 || is_worth_taking())
            {
                return None;
            }
            self.drain(class, inside);
            if class.chunks.free_count(inside) == 0 {
                return None;
            }
        }
        self.close(class, stack, inside);
        self.make_way(Some(class), class.counted_bytes(), Some(cache.id), inside);
        // SAFETY: the cache and its stack are the class's, and the stack or the bitmaps were just found to have a
        // chunk. The class's chunks hold the layout.
        let chunk = unsafe {
            let chunk = class.alloc((cache, stack), inside);
            class.chunks.shape.on_alloc(chunk, layout.size(), &self.account);
            chunk
        };
        self.open(class, cache, stack, inside);
        self.account.dirty.mark();
        Some(chunk)
    }

    /// Closes all caches, and moves the chunks on this class's stacks to its bitmaps.
    pub(super) fn drain(&self, class: &Class<G>, inside: Inside<'_>) {
        self.close_all(None, inside);
        for cache in class.caches.iter() {
            // SAFETY: the stack is the class's, and the index is ours.
            unsafe { class.drain((cache, cache.hold(inside)), self.index.get(), inside) };
        }
    }

    fn alloc_in_fallback(
        &self,
        layout: Layout,
        overflowed: Option<&Class<G>>,
    ) -> Result<Placed<G>> {
        let memory = self.making_space(None, || self.account.alloc(layout, layout.size()))?;
        self.lock.enter(|inside| {
            self.make_way(None, layout.size(), None, inside);
            self.fallback.bytes.add(layout.size());
            self.fallback.allocs.increment();
            overflowed.inspect(|class| class.overflows.increment());
        });
        self.account.dirty.mark();
        Ok((memory, Place::Fallback))
    }

    #[inline]
    pub(super) fn note_freed(&self, memory: NonNull<u8>, class: Option<&Class<G>>, layout: Layout) {
        self.account.note_freed(
            memory,
            Demand::Value(layout),
            class.map_or(layout.size(), Class::size),
        );
    }

    /// # Safety
    /// This pool allocated the value for this layout, in `class` or else in the fallback, and the value is not used
    /// again. `memory` has its block's provenance, and `note_freed` has been called.
    #[inline(never)]
    pub(super) unsafe fn free_slow<'a>(
        &'a self,
        memory: NonNull<u8>,
        class: Option<&'a Class<G>>,
        layout: Layout,
    ) -> Freed<'a> {
        // SAFETY: a chunk is of its class, and a value in the fallback came from the account.
        unsafe {
            if let Some(class) = class {
                class.chunks.shape.check_size(memory, layout.size(), &self.account);
                return self.free_chunk_slow(memory, class);
            }
            self.account.free(memory, layout, layout.size());
        }
        let (held, inside) = self.lock.begin();
        self.stop_rising(None, inside);
        self.peak.take_back(layout.size());
        self.fallback.bytes.sub(layout.size());
        self.fallback.frees.increment();
        self.account.dirty.mark();
        Freed { guards: (held, None), was_last: self.is_dead(inside) }
    }

    /// Gives a value in the fallback another layout. It stays one value in the counts, and no refusal is counted.
    ///
    /// # Safety
    /// As for `Account::resize`, and the value is in this pool's fallback.
    pub(super) unsafe fn resize_in_fallback(
        &self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<u8>> {
        // The recorder is told first, since another thread may get the old address as soon as the value has moved.
        self.account.note_freed(memory, Demand::Value(old), old.size());
        // SAFETY: all of a value in the fallback is charged to the account, and a failure leaves it as it was.
        let moved = self.making_space(None, || unsafe { self.account.resize(memory, old, new) });
        let (memory, layout) = moved.as_ref().map_or((memory, old), |&moved| (moved, new));
        self.account.note_allocated(memory, Demand::Value(layout), layout.size());
        self.lock.enter(|inside| {
            if layout.size() > old.size() {
                self.make_way(None, layout.size() - old.size(), None, inside);
            } else {
                self.stop_rising(None, inside);
                self.peak.take_back(old.size() - layout.size());
            }
            self.fallback.bytes.add(layout.size().wrapping_sub(old.size()));
        });
        self.account.dirty.mark();
        moved
    }

    /// # Safety
    /// As for `Stack::push`, and `class` is of this pool.
    pub(super) unsafe fn free_chunk_slow<'a>(
        &'a self,
        chunk: NonNull<u8>,
        class: &'a Class<G>,
    ) -> Freed<'a> {
        if let Some(entered) = class.caches.try_begin_eagerly()
            // SAFETY: the caller guarantees that the chunk is of this class, has its block's provenance, and is not
            // used again.
            && !checks::ARE_ON && unsafe { entered.stack().push(chunk) }
        {
            return Freed { guards: (None, entered.section), was_last: false };
        }
        self.prepare_cache(class);
        let (held, inside) = self.lock.begin_with(|| class.caches.count() == 1);
        if checks::ARE_ON {
            // SAFETY: the chunk is of this class and is in use, unless a check stops the process.
            unsafe { self.check_free(chunk, class, inside) };
        }
        let (cache, stack) = class.hold_own(inside);
        // SAFETY: the caller guarantees that the chunk is of this class, has its block's provenance, and is not used
        // again.
        if G::IS_SHARED && !checks::ARE_ON && unsafe { stack.push(chunk) } {
            return Freed { guards: (held, None), was_last: false };
        }
        self.close(class, stack, inside);
        self.stop_rising(Some(cache.id), inside);
        // SAFETY: the chunk and the stack are the class's, and the index is ours.
        unsafe { class.free(chunk, (cache, stack), self.index.get(), inside) };
        self.take_back(class, 1, inside);
        self.open(class, cache, stack, inside);
        self.account.dirty.mark();
        Freed { guards: (held, None), was_last: self.is_dead(inside) }
    }

    /// # Safety
    /// If `chunk` is a chunk in use, it is of this class, and its value has ended.
    unsafe fn check_free(&self, chunk: NonNull<u8>, class: &Class<G>, inside: Inside<'_>) {
        let checked = self.with_block_of(chunk, inside, |block, _| {
            class.chunks.check_is_start(block, chunk, &self.account);
            // SAFETY: the block contains the chunk, and these checks stop the process unless the chunk is in use.
            unsafe {
                class.chunks.check_in_use(block, chunk, &self.account);
                class.chunks.shape.on_free(chunk, &self.account);
            }
        });
        checked.unwrap_or_else(|| self.account.stop(Fault::Foreign, chunk));
    }

    /// Shows `visit` the block that `address` is in, if any, and its class. `visit` must not change the pool.
    pub(super) fn with_block_of<'a, R>(
        &'a self,
        address: NonNull<u8>,
        inside: Inside<'_>,
        visit: impl FnOnce(BlockRef<'_>, &'a Class<G>) -> R,
    ) -> Option<R> {
        let index = self.index.get();
        // SAFETY: no block is added or removed meanwhile, and each names a class of this pool.
        unsafe {
            let block = match &index {
                Some(index) => index.find(address),
                None => self.all_classes().find_map(|class| class.chunks.search(address, inside)),
            }?;
            Some(visit(block, block.class().cast().as_ref()))
        }
    }

    /// Whether no handle and no value is left. With no handle every cache is closed, so all credit is live values.
    pub(super) fn is_dead(&self, _inside: Inside<'_>) -> bool {
        self.is_orphan.get()
            && self.peak.credit() == 0
            && self.fallback.allocs.get() == self.fallback.frees.get()
    }

    pub(super) fn does_not_fit(&self, value: Layout) -> Error {
        let largest = self.classes.iter().last().map_or(0, Class::size);
        self.account.error(Cause::DoesNotFit { value, largest })
    }
}
