//! Counts heap allocations by owner.
//!
//! An owner is a small number that stands for a budget. Each thread writes its own book of counts
//! with plain stores, and a reader adds up all the books, so a total is exact without a shared
//! write. Books are never freed: the next thread goes on writing in one that was left.

use core::alloc::{GlobalAlloc, Layout};
use core::marker::PhantomData;
use core::ptr::NonNull;
use std::alloc::System;

use crate::sync::{Chain, Chained, Counter, Gauge, Lock, OncePointer};

const BLOCK: usize = 1 << 10;
pub(super) const MAX_OWNERS: usize = 1 << 22;

/// # Safety
/// All zeroes is a valid value.
pub(super) unsafe trait Zeroed: Sync + 'static {}

/// Memory from the system allocator, which no `Tracked` sees.
fn zeroed<T>() -> Option<NonNull<T>> {
    // SAFETY: no caller's type is zero-sized.
    NonNull::new(unsafe { System.alloc_zeroed(Layout::new::<T>()) }.cast())
}

/// A `T` for each owner, made a block at a time and never freed.
pub(super) struct Table<T>([OncePointer<[T; BLOCK]>; MAX_OWNERS / BLOCK], PhantomData<T>);

impl<T: Zeroed> Table<T> {
    pub(super) const fn new() -> Self {
        Self([const { OncePointer::new() }; MAX_OWNERS / BLOCK], PhantomData)
    }

    #[inline(always)]
    pub(super) fn get(&self, owner: u32) -> Option<&'static T> {
        let block = self.0[owner as usize % MAX_OWNERS / BLOCK].get()?;
        // SAFETY: a block is valid from when it is stored, for good.
        Some(&unsafe { block.as_ref() }[owner as usize % BLOCK])
    }

    pub(super) fn get_or_make(&self, owner: u32) -> Option<&'static T> {
        self.get(owner).or_else(|| {
            let (link, block) = (&self.0[owner as usize % MAX_OWNERS / BLOCK], zeroed()?);
            if !link.set(block) {
                // SAFETY: it was just taken with this layout, and nobody has seen it.
                unsafe { System.dealloc(block.as_ptr().cast(), Layout::new::<[T; BLOCK]>()) };
            }
            self.get(owner)
        })
    }
}

/// A thread tells the budgets above an owner once its bytes have moved this far.
const PUBLISH_BYTES: usize = 16 * 1024;

/// What one thread has done for one owner. The sums wrap.
pub(crate) struct Entry {
    pub(crate) allocs: Counter,
    taken: Gauge,
    pub(crate) frees: Counter,
    returned: Gauge,
    published: Gauge,
}

// SAFETY: it is all integers.
unsafe impl Zeroed for Entry {}

impl Entry {
    #[inline(always)]
    fn unpublished(&self) -> usize {
        self.taken.get().wrapping_sub(self.returned.get()).wrapping_sub(self.published.get())
    }

    /// Whether this change would make it time to publish.
    #[inline(always)]
    pub(crate) fn is_due_after(&self, change: isize) -> bool {
        self.unpublished().wrapping_add_signed(change).wrapping_add(PUBLISH_BYTES)
            >= 2 * PUBLISH_BYTES
    }

    /// Returns whether it is time to publish.
    #[inline(always)]
    pub(crate) fn take(&self, bytes: usize) -> bool {
        self.add_taken(bytes);
        self.is_due_after(0)
    }

    /// Returns whether it is time to publish.
    #[inline(always)]
    pub(crate) fn give_back(&self, bytes: usize) -> bool {
        self.add_returned(bytes);
        self.is_due_after(0)
    }

    #[inline(always)]
    pub(crate) fn add_taken(&self, bytes: usize) {
        self.taken.add(bytes);
    }

    #[inline(always)]
    pub(crate) fn add_returned(&self, bytes: usize) {
        self.returned.add(bytes);
    }

    pub(super) fn mark_published(&self) -> isize {
        let change = self.unpublished();
        self.published.add(change);
        change.cast_signed()
    }
}

pub(crate) struct Book {
    entries: Table<Entry>,
    /// Held by the thread that writes in it.
    pen: Lock,
    rest: Chain<Book>,
}

impl Chained for Book {
    fn rest(&self) -> &Chain<Self> {
        &self.rest
    }
}

static BOOKS: Chain<Book> = Chain::empty();

/// Whether a `Tracked` has counted anything.
pub(super) fn is_tracking() -> bool {
    BOOKS.iter().next().is_some()
}

impl Book {
    /// A book that nobody else writes in until `put_back`.
    pub(crate) fn take() -> Option<&'static Self> {
        let is_ours = |book: &&Book| book.pen.try_hold().map(core::mem::forget).is_some();
        BOOKS.iter().find(is_ours).or_else(|| {
            // SAFETY: zeroes are an empty book, and it is never freed.
            Some(unsafe { zeroed::<Self>()?.as_ref() })
                .filter(is_ours)
                .inspect(|book| BOOKS.push(book))
        })
    }

    /// # Safety
    /// The caller has it from `take`, and writes in it no more.
    pub(crate) unsafe fn put_back(&self) {
        // SAFETY: `take` forgot it.
        unsafe { self.pen.release_forgotten() };
    }

    #[inline(always)]
    pub(crate) fn entry(&self, owner: u32) -> Option<&'static Entry> {
        self.entries.get(owner)
    }

    pub(crate) fn make_entry(&self, owner: u32) -> Option<&'static Entry> {
        self.entries.get_or_make(owner)
    }
}

/// All that was ever counted under one number.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub(super) allocs: u64,
    pub(super) frees: u64,
    pub(super) taken: usize,
    pub(super) live_bytes: usize,
}

pub(super) fn sums(owner: u32) -> Sums {
    let entries = || BOOKS.iter().filter_map(|book| book.entry(owner));
    // Frees first: every one that we see has its allocation counted already.
    let (frees, returned) = entries().fold((0, 0usize), |(frees, bytes), entry| {
        (frees + entry.frees.get(), bytes.wrapping_add(entry.returned.get()))
    });
    let (allocs, taken) = entries().fold((0, 0usize), |(allocs, bytes), entry| {
        (allocs + entry.allocs.get(), bytes.wrapping_add(entry.taken.get()))
    });
    Sums {
        allocs,
        frees,
        taken,
        live_bytes: taken.wrapping_sub(returned).cast_signed().max(0).cast_unsigned(),
    }
}

/// Only for an owner that has no handle and no allocation, so that no thread writes its entries.
pub(super) fn drop_unpublished(owner: u32) {
    BOOKS.iter().filter_map(|book| book.entry(owner)).for_each(|entry| _ = entry.mark_published());
}
