//! A pool with the `checks` feature.
//!
//! ```text
//! | the value | the rest of the chunk | guard . . . | the value's size |
//! ```
//!
//! Chunks from the caller's own source or buffer have no guard, since they must fit as they would
//! without the feature.

use core::ptr::NonNull;

use super::block::{Block, Group};
use super::class::Class;
use crate::budget::Account;
use crate::checks::{self, Fault, off_limits};

const NOTE_BYTES: usize = size_of::<u64>();
const SEAL: u64 = 0x5EA1_0000_0000_0000;

impl Class {
    fn stop(&self, fault: Fault, chunk: NonNull<u8>) -> ! {
        // SAFETY: a class lives within its pool, whose entry starts with its account.
        checks::stop(
            fault,
            chunk,
            &unsafe { self.pool.get().cast::<Account>().as_ref() }.budget_path(),
        )
    }

    /// The bytes of a chunk that hold the pattern while it is free.
    fn watched_bytes(&self) -> usize {
        if self.stride() > self.size() { self.stride() - NOTE_BYTES } else { self.size() }
    }

    /// # Safety
    /// `chunk` is one of this class's.
    unsafe fn note(&self, chunk: NonNull<u8>) -> Option<NonNull<u64>> {
        // SAFETY: passed on from the caller.
        (self.stride() > self.size()).then(|| unsafe { chunk.add(self.watched_bytes()) }.cast())
    }

    /// The size of the value that it has, or had last. `None` if it has no guard, or that is broken.
    ///
    /// # Safety
    /// As for `note`.
    unsafe fn noted_size(&self, chunk: NonNull<u8>) -> Option<usize> {
        // SAFETY: passed on from the caller.
        let size = unsafe { off_limits::read(self.note(chunk)?) } ^ SEAL;
        (size <= self.size() as u64).then_some(size as usize)
    }

    /// # Safety
    /// `chunk` is a free one of this class's.
    pub(super) unsafe fn check_unwritten(&self, chunk: NonNull<u8>) {
        // SAFETY: passed on from the caller.
        if let Some(written) = unsafe { off_limits::first_write(chunk, self.watched_bytes()) } {
            self.stop(Fault::WriteAfterFree { written }, chunk);
        }
    }

    /// # Safety
    /// `chunk` has just been taken from this class, for a value of this size.
    #[inline]
    pub(super) unsafe fn check_taken(&self, chunk: NonNull<u8>, size: usize) {
        // SAFETY: passed on from the caller.
        unsafe {
            self.check_unwritten(chunk);
            self.note(chunk).inspect(|&note| off_limits::write(note, size as u64 ^ SEAL));
        }
        off_limits::open(chunk, size);
    }

    /// `address` is within the group. The hot chunk passes as in use.
    pub(super) fn check_in_use(&self, address: NonNull<u8>, group: &Group) {
        let offset = address.addr().get() - group.first_chunk.addr().get();
        if group.free.get() >> self.position_in_group(offset) & 1 != 0 {
            self.stop(Fault::DoubleFree, address);
        }
    }

    /// `memory` is within the group.
    fn check_is_start(&self, memory: NonNull<u8>, group: &Group) {
        let offset = memory.addr().get() - group.first_chunk.addr().get();
        if self.position_in_group(offset) * self.stride() != offset {
            self.stop(Fault::Foreign, memory);
        }
    }

    /// # Safety
    /// `chunk` is within `group`, of this class. If it is in use, it is not used again.
    #[inline]
    pub(super) unsafe fn check_freed(&self, chunk: NonNull<u8>, group: &Group, is_hot: bool) {
        self.check_is_start(chunk, group);
        self.check_in_use(chunk, group);
        if is_hot {
            self.stop(Fault::DoubleFree, chunk);
        }
        // SAFETY: it is a chunk of this class.
        unsafe { self.close(chunk) };
    }

    /// # Safety
    /// `chunk` is one of this class's that is in use, and is not used again.
    #[inline]
    pub(super) unsafe fn close(&self, chunk: NonNull<u8>) {
        // SAFETY: passed on from the caller.
        unsafe {
            let noted = self.noted_size(chunk);
            let size = noted.unwrap_or(self.size());
            let broken_note =
                self.note(chunk).filter(|_| noted.is_none()).map(|note| note.addr().get());
            if let Some(written) =
                off_limits::first_write(chunk.add(size), self.watched_bytes() - size)
                    .or(broken_note)
            {
                self.stop(Fault::Overrun { written }, chunk);
            }
            off_limits::close(chunk, size);
        }
    }

    /// # Safety
    /// `chunk` is within `group`, of this class.
    #[inline]
    pub(super) unsafe fn check_size(&self, chunk: NonNull<u8>, group: &Group, freed: usize) {
        self.check_is_start(chunk, group);
        // SAFETY: it is a chunk of this class.
        let noted = unsafe { self.noted_size(chunk) };
        if noted.map_or(freed > self.size(), |allocated| allocated != freed) {
            self.stop(Fault::WrongSize { allocated: noted.unwrap_or(self.size()), freed }, chunk);
        }
    }

    /// # Safety
    /// `chunk` is one of this class's, whose value of `old` bytes now has `new`.
    pub(super) unsafe fn resize(&self, chunk: NonNull<u8>, old: usize, new: usize) {
        // SAFETY: passed on from the caller.
        unsafe {
            let rest = self.watched_bytes() - old;
            if let Some(written) =
                off_limits::first_write(chunk.add(old), rest).filter(|_| self.note(chunk).is_some())
            {
                self.stop(Fault::Overrun { written }, chunk);
            }
            match new.checked_sub(old) {
                Some(more) => off_limits::open(chunk.add(old), more),
                None => off_limits::close(chunk.add(new), old - new),
            }
            self.note(chunk).inspect(|&note| off_limits::write(note, new as u64 ^ SEAL));
        }
    }

    /// # Safety
    /// The block is this class's, and has no chunk in use.
    pub(super) unsafe fn check_block(&self, block: &Block) {
        // SAFETY: passed on from the caller.
        (0..block.chunks())
            .for_each(|at| unsafe { self.check_unwritten(block.start().add(at * self.stride())) });
    }
}
