//! Records the blocks of a `malloc` replacement, under the built-in budget.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::sizes::{self, Tally};
use crate::budget::sites::{self, Countdown};
use crate::budget::{BUILT_IN, BUILT_IN_NAME, Book, Entry, publish};
use crate::global::extents::{Header, is_in_region};
use crate::global::tags::Tags;
use crate::global::{block_bytes, small_bytes};

// A block's tag is 0 unless it has been counted. Its low byte is the number of its size.
const IS_COUNTED: u16 = 1 << 8;
const HAS_NUMBER: u16 = 1 << 9;
const IS_SAMPLED: u16 = 1 << 10;

/// One thread at a time may use it. It counts nothing until it is opened.
pub struct Observer {
    book: Cell<Option<(&'static Book, &'static Entry)>>,
    countdown: Countdown,
    sizes: Tally,
}

impl Observer {
    /// A closed one.
    pub const fn closed() -> Self {
        Self { book: Cell::new(None), countdown: Countdown::new(), sizes: Tally::new() }
    }

    /// It must be closed. This may call `malloc`. With checks it stays closed, since their header is
    /// where a large block's tag would be.
    pub fn open(&self) {
        if crate::checks::ARE_ON {
            return;
        }
        let book = Book::take().and_then(|book| Some((book, book.make_entry(BUILT_IN)?)));
        // The first time makes a table, which must not happen while counting.
        book.inspect(|(_, entry)| publish(BUILT_IN, entry));
        self.book.set(book);
    }

    /// Lets another thread go on with its counts.
    pub fn close(&self) {
        self.sizes.publish_all();
        // SAFETY: it is this observer's, which no longer has it.
        self.book.take().inspect(|(book, _)| unsafe { book.put_back() });
    }

    /// # Safety
    /// `memory` is fresh from a `ThreadCache`, for a layout that differs from `asked` at most by an
    /// alignment of 16 in place of a lower one.
    #[inline(always)]
    pub unsafe fn allocated(&self, memory: NonNull<u8>, asked: Layout) {
        let Some((_, entry)) = self.book.get() else { return };
        let in_region = small_bytes(asked).or_else(|| block_bytes(asked));
        // SAFETY: passed on from the caller.
        let tag = unsafe {
            match in_region {
                Some(_) => Tags::of(memory).or_else(|| Tags::make(memory)).map(Tags::first),
                None => Some(tag_in_header(memory)),
            }
        };
        let (Some(tag), bytes) = (tag, in_region.unwrap_or(asked.size())) else { return };
        entry.allocs.increment();
        if entry.take(bytes) {
            publish(BUILT_IN, entry);
        }
        let mut value = IS_COUNTED;
        if let Some(number) = sizes::number_of(asked) {
            self.sizes.count(number, 1);
            value |= HAS_NUMBER | u16::from(number);
        }
        // Asking the tree for the name would take its lock, which `fork` may hold.
        if self.countdown.consider(memory.addr().get(), bytes, &|| BUILT_IN_NAME.into()) {
            value |= IS_SAMPLED;
        }
        // SAFETY: the tag belongs to the block.
        unsafe { tag.write(value) };
    }

    /// # Safety
    /// `memory` is the caller's block from a `ThreadCache`, and `layout_of` gives it this size.
    #[inline(always)]
    pub unsafe fn freeing(&self, memory: NonNull<u8>, bytes: usize) {
        if crate::checks::ARE_ON {
            return;
        }
        // SAFETY: passed on from the caller.
        let value = unsafe {
            let tag = if is_in_region(memory) {
                Tags::of(memory).map(Tags::first)
            } else {
                Some(tag_in_header(memory))
            };
            tag.map_or(0, |tag| tag.replace(0))
        };
        let Some((_, entry)) = self.book.get().filter(|_| value != 0) else { return };
        if entry.give_back(bytes) {
            publish(BUILT_IN, entry);
        }
        entry.frees.increment();
        if value & HAS_NUMBER != 0 {
            self.sizes.count(value as u8, -1);
        }
        if value & IS_SAMPLED != 0 {
            sites::forget(memory.addr().get());
        }
    }
}

/// # Safety
/// `memory` is a block of a `Headed` fallback.
unsafe fn tag_in_header(memory: NonNull<u8>) -> NonNull<u16> {
    // SAFETY: passed on from the caller.
    unsafe { NonNull::new_unchecked(&raw mut (*Header::of(memory).as_ptr()).tag) }
}
