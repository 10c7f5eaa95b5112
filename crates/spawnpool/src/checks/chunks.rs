//! Guards for the chunks of a pool.
//!
//! ```text
//! | the value | the rest of the chunk | guard . . . | a note of the value's size |
//! ```
//!
//! Chunks from the caller's own source or buffer have no guard and no note, since they must fit as
//! they would without the feature.

#![allow(unsafe_code)]

use core::ptr::NonNull;

use super::poison::{self, check_guard, check_unwritten, read_note, unpoison, write_note};
use super::{ARE_ON, Blame, Fault, IfOn};
use crate::classes::chunk_align;

const NOTE_BYTES: usize = size_of::<u64>();
const SEAL: u64 = 0x5EA1_0000_0000_0000;

/// The size of a class's chunks, and of the guard after each.
#[derive(Clone, Copy)]
pub(crate) struct ChunkShape {
    size: usize,
    guard: IfOn<usize>,
}

impl ChunkShape {
    pub(crate) fn new(size: usize, has_guard: bool) -> Self {
        // A guard keeps the next chunk aligned.
        Self { size, guard: [if has_guard { chunk_align(size).max(16) } else { 0 }; _] }
    }

    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        self.size
    }

    /// The distance from one chunk to the next.
    #[inline(always)]
    pub(crate) fn stride(self) -> usize {
        self.size + self.guard.first().unwrap_or(&0)
    }

    fn has_note(self) -> bool {
        self.stride() > self.size
    }

    /// The bytes of a chunk that are poisoned while it is free.
    fn poisoned_bytes(self) -> usize {
        if self.has_note() { self.stride() - NOTE_BYTES } else { self.size }
    }

    /// # Safety
    /// `chunk` is a chunk of this shape.
    unsafe fn note(self, chunk: NonNull<u8>) -> Option<NonNull<u64>> {
        // SAFETY: the note is within the chunk's stride.
        self.has_note().then(|| unsafe { chunk.add(self.poisoned_bytes()) }.cast())
    }

    /// The size of the value that it has, or had last. `None` if it has no note, or that is broken.
    ///
    /// # Safety
    /// `chunk` is a chunk of this shape.
    unsafe fn noted_size(self, chunk: NonNull<u8>) -> Option<usize> {
        // SAFETY: the note is within the chunk's stride.
        let size = unsafe { read_note(self.note(chunk)?) } ^ SEAL;
        (size <= self.size as u64).then_some(size as usize)
    }

    /// # Safety
    /// `chunk` is a chunk of this shape that is in use.
    #[inline]
    pub(crate) unsafe fn usable_size(self, chunk: NonNull<u8>) -> usize {
        // SAFETY: the contracts are the same.
        unsafe { self.noted_size(chunk) }.unwrap_or(self.size)
    }

    /// # Safety
    /// `chunk` is a chunk of this shape that was free until now, and holds `size` bytes.
    #[inline(always)]
    pub(crate) unsafe fn on_alloc(self, chunk: NonNull<u8>, size: usize, pool: &impl Blame) {
        if ARE_ON {
            // SAFETY: a free chunk is poisoned, and its note is ours.
            unsafe {
                check_unwritten(chunk, self.poisoned_bytes(), pool);
                self.note(chunk).inspect(|&note| write_note(note, size as u64 ^ SEAL));
            }
            unpoison(chunk, size);
        }
    }

    /// # Safety
    /// `chunk` is a chunk of this shape that was in use until now.
    #[inline(always)]
    pub(crate) unsafe fn on_free(self, chunk: NonNull<u8>, pool: &impl Blame) {
        if ARE_ON {
            // SAFETY: all that follows the value has stayed poisoned, and the value has ended.
            unsafe {
                let noted = self.noted_size(chunk);
                let size = noted.unwrap_or(self.size);
                check_guard(chunk, chunk.add(size), self.poisoned_bytes() - size, pool);
                if let (Some(note), None) = (self.note(chunk), noted) {
                    pool.stop(Fault::Overrun { written: note.addr().get() }, chunk);
                }
                poison::poison(chunk, size);
            }
        }
    }

    /// Stops the process unless the chunk was allocated for `freed` bytes.
    ///
    /// # Safety
    /// `chunk` is a chunk of this shape.
    #[inline(always)]
    pub(crate) unsafe fn check_size(self, chunk: NonNull<u8>, freed: usize, pool: &impl Blame) {
        if ARE_ON {
            // SAFETY: the two contracts are the same.
            let noted = unsafe { self.noted_size(chunk) };
            if noted.map_or(freed > self.size, |allocated| allocated != freed) {
                pool.stop(Fault::WrongSize { allocated: noted.unwrap_or(self.size), freed }, chunk);
            }
        }
    }

    /// # Safety
    /// `chunk` is a chunk of this shape, whose value of `old` bytes now has `new`. It holds both.
    #[inline(always)]
    pub(crate) unsafe fn on_resize(
        self,
        chunk: NonNull<u8>,
        (old, new): (usize, usize),
        pool: &impl Blame,
    ) {
        if ARE_ON {
            // SAFETY: all that follows the old value is poisoned, and so is what the new one drops.
            unsafe {
                if let Some(note) = self.note(chunk) {
                    check_guard(chunk, chunk.add(old), self.poisoned_bytes() - old, pool);
                    write_note(note, new as u64 ^ SEAL);
                }
                match new.checked_sub(old) {
                    Some(more) => unpoison(chunk.add(old), more),
                    None => poison::poison(chunk.add(new), old - new),
                }
            }
        }
    }

    /// Stops the process if any of them has been written.
    ///
    /// # Safety
    /// There are `count` free chunks of this shape from `first` on.
    pub(crate) unsafe fn check_all_free(self, first: NonNull<u8>, count: usize, pool: &impl Blame) {
        for index in (0..count).take_while(|_| ARE_ON) {
            // SAFETY: it is one of those chunks, and so is poisoned.
            unsafe {
                check_unwritten(first.add(index * self.stride()), self.poisoned_bytes(), pool)
            };
        }
    }
}
