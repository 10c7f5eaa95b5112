//! Untyped bump allocation over a chain of blocks.
//!
//! `used` counts every byte since the last reset, across blocks, so it is both the cursor and the
//! live bytes that a budget reads. `origin + used` is the next free address, and the current block
//! ends at `origin + end`.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::blocks::{BLOCK_ALIGN, Block, Blocks, HEADER_BYTES};
use crate::budget::{Meter, Metered};
use crate::config::{Config, Policy};
use crate::error::{Cause, Error, Result};
use crate::source::dangling;
use crate::stats::{OwnerKind, Stats};
use crate::sync::{Counter, Gauge};

const FIRST_BLOCK_BYTES: usize = 512;
/// Only an oversized value or `reserve` makes a larger block.
const MAX_BLOCK_BYTES: usize = 1 << 20;

/// The first two are written together, which is cheaper within one cache line.
#[derive(Default)]
#[repr(C, align(16))]
pub(super) struct Counts {
    used: Gauge,
    allocs: Counter,
    frees: Counter,
    overflows: Counter,
    /// Bytes of values in the fallback.
    spilled: Gauge,
    /// The highest live bytes before the last reset.
    earlier_peak: Gauge,
}

// SAFETY: every field is atomic.
unsafe impl Meter for Counts {
    const KIND: OwnerKind = OwnerKind::Arena;

    fn unit(&self) -> Option<(usize, usize)> {
        Some((1, 1))
    }

    fn read(&self) -> Stats {
        let frees = self.frees.get();
        let live_bytes = self.used.get() + self.spilled.get();
        Stats {
            allocs: self.allocs.get(),
            frees,
            overflows: self.overflows.get(),
            live_bytes,
            peak_bytes: self.earlier_peak.get().max(live_bytes),
            ..Stats::default()
        }
    }
}

pub(super) struct Bump {
    pub(super) counts: Metered<Counts>,
    /// A multiple of `BLOCK_ALIGN`, so that aligning `used` aligns the address.
    pub(super) origin: Cell<*mut u8>,
    end: Cell<usize>,
    /// The blocks that hold values, the current one on top.
    pub(super) filled: Blocks,
    /// The empty blocks, in the order in which they were last used.
    spare: Blocks,
    /// One block for each overflow.
    pub(super) spills: Blocks,
    /// An oversized value fitted no spare block since the last reset.
    outgrew_spares: Cell<bool>,
    policy: Policy,
    #[cfg(feature = "checks")]
    pub(super) guards: super::checked::Guards,
}

impl Bump {
    pub(super) fn new(config: Config) -> Result<Self> {
        Ok(Self {
            policy: config.policy,
            counts: Metered::new(config, || Some(Counts::default()))?,
            origin: Cell::new(core::ptr::without_provenance_mut(BLOCK_ALIGN)),
            end: Cell::new(0),
            filled: Blocks::default(),
            spare: Blocks::default(),
            spills: Blocks::default(),
            outgrew_spares: Cell::new(false),
            #[cfg(feature = "checks")]
            guards: Default::default(),
        })
    }

    /// The memory is valid until `reset` or the drop.
    #[inline(always)]
    pub(super) fn alloc(&self, layout: Layout) -> Result<NonNull<u8>> {
        let counts = &*self.counts;
        self.counts.account().count_down().map_err(|error| self.refuse(error))?;
        #[cfg(feature = "checks")]
        self.prepare_for(layout.align());
        let memory = match self.bump(layout) {
            Some(memory) => memory,
            None => self.alloc_slow(layout)?,
        };
        #[cfg(feature = "checks")]
        if layout.size() > 0 {
            // SAFETY: they have just been taken.
            unsafe { self.check_taken(memory, memory, layout.size()) };
        }
        counts.allocs.increment();
        Ok(memory)
    }

    /// The next free address.
    #[cfg(any(feature = "checks", feature = "allocator-api2"))]
    pub(super) fn cursor(&self) -> *mut u8 {
        self.origin.get().wrapping_add(self.counts.used.get())
    }

    #[inline(always)]
    fn bump(&self, layout: Layout) -> Option<NonNull<u8>> {
        if layout.size() == 0 {
            return Some(dangling(layout));
        }
        let (origin, used, mask) = (self.origin.get(), self.counts.used.get(), layout.align() - 1);
        // No sum wraps: `used` is at most `isize::MAX`, and so are a layout's size and padding together.
        let start = match layout.align() {
            ..=BLOCK_ALIGN => (used + mask) & !mask,
            _ => used + (origin.addr().wrapping_add(used).wrapping_neg() & mask),
        };
        let end = start + layout.size();
        if end > self.end.get() {
            return None;
        }
        self.counts.used.set(end);
        // SAFETY: the address is within the current block.
        Some(unsafe { NonNull::new_unchecked(origin.wrapping_add(start)) })
    }

    /// Makes a value larger where it is, if it is the last and its block has room.
    #[cfg(feature = "allocator-api2")]
    pub(super) fn extend_last(&self, memory: NonNull<u8>, old: usize, new: usize) -> bool {
        let used = self.counts.used.get();
        // A block starts with its header, so only a value in the current one can end at the cursor.
        let is_last = old > 0 && memory.as_ptr().wrapping_add(old) == self.cursor();
        let fits = is_last && new - old <= self.end.get() - used;
        if fits {
            self.counts.used.set(used + (new - old));
            #[cfg(feature = "checks")]
            // SAFETY: they follow the value, in its block.
            unsafe {
                self.check_taken(memory, memory.add(old), new - old)
            };
        }
        fits
    }

    #[cold]
    #[inline(never)]
    fn alloc_slow(&self, layout: Layout) -> Result<NonNull<u8>> {
        let account = self.counts.account();
        let room = layout.size() + layout.align().saturating_sub(BLOCK_ALIGN);
        let block = match self.spare.remove_first(|block| block.room() >= room) {
            Some(block) => Ok(block),
            None if self.policy.grows => self.grow(room),
            None if self.policy.falls_back => return self.spill(layout, room),
            None => Err(account
                .error(Cause::ArenaFull { asked: layout.size(), reserved: account.reserved() })),
        };
        self.enter(block.map_err(|error| self.refuse(error))?);
        // Only more than `isize::MAX` live bytes make this fail.
        self.bump(layout)
            .ok_or_else(|| self.refuse(account.error(Cause::OutOfMemory { asked: room })))
    }

    fn enter(&self, block: Block) {
        let most = isize::MAX as usize / BLOCK_ALIGN * BLOCK_ALIGN;
        let used = self.counts.used.get().next_multiple_of(BLOCK_ALIGN);
        self.counts.used.set(used);
        self.origin.set(block.start().as_ptr().wrapping_sub(used));
        self.end.set((used + block.room()).min(most));
        #[cfg(feature = "checks")]
        self.begin_guards(&block);
        self.filled.push(block);
    }

    fn grow(&self, room: usize) -> Result<Block> {
        let account = self.counts.account();
        // A caller's buffer serves nobody else, so it may as well be one block. Any other is a
        // multiple of this value, so that a small block under a tight limit has no useless tail.
        let (unit, bytes) = match account.source().buffer_room(BLOCK_ALIGN) {
            Some(bytes) => (1, bytes),
            None => (room, account.reserved().clamp(FIRST_BLOCK_BYTES, MAX_BLOCK_BYTES)),
        };
        self.make_way_for(room + HEADER_BYTES);
        let wanted = bytes.saturating_sub(HEADER_BYTES) / unit;
        let block = account.grow(unit, room / unit, wanted, |count| {
            Block::new(HEADER_BYTES + count * unit, account)
        })?;
        self.outgrew_spares.set(self.outgrew_spares.get() || block.bytes() > MAX_BLOCK_BYTES);
        Ok(block)
    }

    /// Spare blocks, all too small, must not be why a limit or a buffer has no room for a block.
    fn make_way_for(&self, bytes: usize) {
        let account = self.counts.account();
        let buffer = account.source().buffer_room(BLOCK_ALIGN).unwrap_or(usize::MAX);
        let fits_after_freeing = |freed: usize| {
            account.check(bytes.saturating_sub(freed)).is_ok()
                && bytes <= buffer.saturating_sub(account.reserved() - freed)
        };
        if !fits_after_freeing(0) && fits_after_freeing(self.spare.bytes()) {
            self.trim();
        }
    }

    fn spill(&self, layout: Layout, room: usize) -> Result<NonNull<u8>> {
        let block = Block::new(room + HEADER_BYTES, self.counts.account())
            .map_err(|error| self.refuse(error))?;
        let padding = block.start().addr().get().wrapping_neg() & (layout.align() - 1);
        // SAFETY: `room` allows for the most padding that this can be.
        let memory = unsafe { block.start().add(padding) };
        self.spills.push(block);
        self.counts.spilled.add(room);
        self.counts.overflows.increment();
        Ok(memory)
    }

    pub(super) fn reserve(&self, bytes: usize) -> Result<()> {
        if bytes <= self.end.get() - self.counts.used.get() {
            return Ok(());
        }
        let block = match self.spare.remove_first(|block| block.room() >= bytes) {
            Some(block) => block,
            None => {
                let bytes = bytes.saturating_add(HEADER_BYTES);
                self.make_way_for(bytes);
                let block =
                    Block::new(bytes, self.counts.account()).map_err(|error| self.refuse(error))?;
                // It replaces the smaller ones, or a reserve that creeps up would pile up blocks.
                self.trim();
                block
            }
        };
        self.spare.push(block);
        Ok(())
    }

    pub(super) fn trim(&self) {
        self.release_all(|| {
            let block = self.spare.pop()?;
            #[cfg(feature = "checks")]
            self.check_unwritten(&block);
            Some(block)
        });
    }

    /// Every value ends here; `&mut` shows that none is borrowed.
    pub(super) fn reset(&mut self) {
        #[cfg(feature = "checks")]
        self.check_and_close();
        self.counts.earlier_peak.set(self.counts.read().peak_bytes);
        self.counts.frees.advance_to(self.counts.allocs.get());
        self.counts.used.set(0);
        self.counts.spilled.set(0);
        self.end.set(0);
        self.release_all(|| self.spills.pop());
        if self.outgrew_spares.take() {
            // Otherwise a value that grows a little each frame would leave a block behind each time.
            self.release_all(|| self.spare.remove_first(|block| block.bytes() > MAX_BLOCK_BYTES));
        }
        while let Some(block) = self.filled.pop() {
            self.spare.push(block);
        }
    }

    fn release_all(&self, unused_blocks: impl FnMut() -> Option<Block>) {
        for block in core::iter::from_fn(unused_blocks) {
            // SAFETY: it is ours, and callers pass only blocks without a live value.
            unsafe { block.release(self.counts.account()) };
        }
    }

    #[inline]
    pub(super) fn array<T>(&self, len: usize) -> Result<Layout> {
        Layout::array::<T>(len).map_err(|_| {
            self.refuse(
                self.counts.account().error(Cause::TooLarge { count: len, size: size_of::<T>() }),
            )
        })
    }

    fn refuse(&self, error: Error) -> Error {
        self.counts.account().count_refusal();
        error
    }

    pub(super) fn stats(&self) -> Stats {
        self.counts.stats()
    }
}

impl Drop for Bump {
    fn drop(&mut self) {
        self.reset();
        self.trim();
    }
}
