//! For the `malloc` replacement, which cannot use thread-locals and so keeps each thread's state itself.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use crate::budget::BUILT_IN_OWNER;
use crate::checks;
pub use crate::checks::fault::Explainer;
use crate::heap::tags::{Part, Tags};
use crate::heap::{FallbackHeader, block_bytes, is_in_region, small_bytes};
pub use crate::profile::peak::total as live_bytes;
pub use crate::profile::recording::under_run::*;
use crate::profile::sampler::ThreadSampler;
use crate::profile::sizes;
use crate::profile::stacks::Call;
use crate::profile::stacks::symbols::Names;
pub use crate::profile::state::is_recording;
use crate::raw::with_block_provenance;
use crate::sys::invariant;
pub use crate::sys::sync::{Chained, ThreadRecord, ThreadRecords};
use crate::sys::thread::ThreadPart;
use crate::tracked::charging::{self, Block};
use crate::tracked::counters::Counters;
use crate::tracked::roster;
use alloc::string::String;
use alloc::vec::Vec;

// `free` learns only a block's rounded size, and must ignore one from before the recording. So in
// place of an owner, a block's tag has these flags, and the number of its size in the low byte.
const IS_COUNTED: u16 = 1 << 8;
const HAS_NUMBER: u16 = 1 << 9;
const IS_SAMPLED: u16 = 1 << 10;

/// Charges one thread's blocks to the built-in budget, while it is open.
pub struct MallocTracker {
    counters: Cell<Option<&'static Counters>>,
    sampler: ThreadSampler,
}

impl MallocTracker {
    /// One that counts nothing yet.
    pub const fn closed() -> Self {
        Self { counters: Cell::new(None), sampler: ThreadSampler::UNUSED }
    }

    /// It must be closed. This may call `malloc`.
    pub fn open(&self) {
        invariant!(self.counters.get().is_none(), "a tracker is opened once");
        if let Some(counters) = roster::join() {
            while !counters.begin(BUILT_IN_OWNER) {
                crate::sys::relax(u32::MAX);
            }
            self.counters.set(Some(counters));
        }
    }

    /// Lets another thread go on with its counts.
    pub fn close(&self) {
        self.sampler.end();
        self.counters.take().inspect(|counters| roster::leave(counters));
    }

    /// Counts a block of this many bytes, and gives its tag. `is_resized` if it takes another's place.
    #[inline(always)]
    pub fn count(&self, address: usize, asked: Layout, bytes: usize, is_resized: bool) -> u16 {
        let counters @ Some(_) = self.counters.get() else { return 0 };
        let (size, resized_in) = (asked.size(), is_resized.then_some(BUILT_IN_OWNER));
        let block = Block { size, resized_in, ..block_at(address, bytes, sizes::number_of(asked)) };
        charging::charge(counters, block);
        let sampled = if charging::sample(&self.sampler, block) { IS_SAMPLED } else { 0 };
        IS_COUNTED | sampled | block.size_number.map_or(0, |number| HAS_NUMBER | u16::from(number))
    }

    /// Counts the free of a block that has this tag.
    #[inline(always)]
    pub fn count_free(&self, address: usize, bytes: usize, tag: u16) {
        if let counters @ Some(_) = self.counters.get().filter(|_| tag & IS_COUNTED != 0) {
            let block = block_at(address, bytes, (tag & HAS_NUMBER != 0).then_some(tag as u8));
            charging::unsample(&self.sampler, block, tag & IS_SAMPLED != 0);
            charging::credit(counters, block);
        }
    }

    /// Counts a block, and keeps its tag.
    ///
    /// # Safety
    /// Checks are off, since their header is where a large block's tag would be. `memory` is fresh from a
    /// `ThreadCache`, for a layout that differs from `asked` at most by an alignment of 16 in place of
    /// a lower one.
    #[inline(always)]
    pub unsafe fn allocated(&self, memory: NonNull<u8>, asked: Layout, is_resized: bool) {
        let in_region = small_bytes(asked).or_else(|| block_bytes(asked));
        // SAFETY: the block is the caller's, its layout says where it is, and the tag belongs to it.
        unsafe {
            let tag = match in_region.map(Part::of) {
                Some(part) => {
                    Tags::of(memory, part).or_else(|| Tags::make(memory, part)).map(Tags::first)
                }
                None => Some(tag_in_header(memory)),
            };
            let (address, bytes) = (memory.addr().get(), in_region.unwrap_or(asked.size()));
            if let Some(tag) = tag {
                tag.write(self.count(address, asked, bytes, is_resized));
            }
        }
    }

    /// A second call for the same block does nothing.
    ///
    /// # Safety
    /// Checks are off. `memory` is the caller's block from a `ThreadCache`, and `layout_of` gives it this
    /// size.
    #[inline(always)]
    pub unsafe fn freeing(&self, memory: NonNull<u8>, bytes: usize) {
        // SAFETY: the block is the caller's, and so is its tag.
        let tag = unsafe {
            let tag = match is_in_region(memory) {
                true => Tags::of(memory, Part::of(bytes)).map(Tags::first),
                false => Some(tag_in_header(memory)),
            };
            tag.map_or(0, |tag| tag.replace(0))
        };
        self.count_free(memory.addr().get(), bytes, tag);
    }

    /// Shows `work` the calls that led here, for `name_calls`.
    pub fn with_calls<R>(&self, work: impl FnOnce(&[Call]) -> R) -> R {
        self.sampler.stacks.with_calls(work)
    }
}

/// The program's own functions in each stack, with their files and lines. It reads symbols.
pub fn name_calls<const N: usize>(stacks: [&[Call]; N], most: usize) -> [Vec<String>; N] {
    let mut names = Names::new();
    stacks.map(|calls| names.of(calls, most))
}

/// That of the program's file.
pub fn process_name() -> String {
    crate::profile::process::name()
}

/// Has the checks add to their messages. Only the first call counts.
pub fn explain_faults(explainer: &'static Explainer) {
    checks::fault::EXPLAINER.set(explainer);
}

#[inline(always)]
fn block_at(address: usize, bytes: usize, size_number: Option<u8>) -> Block {
    Block { address, size: bytes, bytes, owner: BUILT_IN_OWNER, size_number, resized_in: None }
}

/// # Safety
/// `memory` is a block of a `Headed` fallback.
unsafe fn tag_in_header(memory: NonNull<u8>) -> NonNull<u16> {
    let memory = with_block_provenance(memory);
    // SAFETY: such a block has its header before it.
    unsafe { NonNull::new_unchecked(&raw mut (*FallbackHeader::of(memory).as_ptr()).tag) }
}
