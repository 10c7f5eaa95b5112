//! For the `malloc` replacement, whose blocks are all charged to the built-in budget while it records.

#![allow(unsafe_code)]

use alloc::string::String;
use alloc::vec::Vec;
use core::alloc::Layout;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::NonNull;

use crate::budget::{HeapBlock, ThreadCredit, thread_credits};
use crate::checks;
pub use crate::checks::fault::Explainer;
use crate::heap::tags::Tags;
use crate::heap::{
    CHUNK_UNIT, FallbackHeader, ThreadCache, block_bytes, is_in_region, small_bytes,
    small_chunk_bytes,
};
pub use crate::profile::guests::as_host::{measure_all, set_guest_listed};
pub use crate::profile::recording::under_run::*;
use crate::profile::sampler::ThreadSampler;
use crate::profile::stacks::Call;
use crate::profile::stacks::symbols::Names;
pub use crate::profile::totals::{OWN_TOTALS, live_bytes};
use crate::profile::{sizes, stacks};
use crate::raw::with_block_provenance;
pub use crate::sys::link::{Admission, Host, OwnParts, become_host};
pub use crate::sys::thread::{
    NOT_STARTED, ThreadLocals, ThreadState, note_unrecorded, use_thread_locals_at,
};
use crate::sys::{BUILT_IN, NOBODY, thread};

// `free` learns only a block's rounded size, and must ignore one from before the recording. So in
// place of an owner, a block has a byte for a tag. That is 0 if it is not counted, and otherwise one
// more than how far the number of its size is below `sizes::bound_for` the rounded one.
const NO_NUMBER: u8 = 1;
const IS_SAMPLED: u8 = 1 << 7;

/// Counts the calling thread's blocks.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct MallocTracker<'a>(&'a ThreadState, PhantomData<*mut ()>);

impl<'a> MallocTracker<'a> {
    #[inline(always)]
    pub fn with<R>(work: impl FnOnce(MallocTracker<'_>) -> R) -> R {
        thread::with(|state| work(MallocTracker(state, PhantomData)))
    }

    /// For the fast paths. `None` for a thread with no state of its own, and while it is at our own work.
    ///
    /// # Safety
    /// It is the state that the calling thread points to.
    #[inline(always)]
    pub unsafe fn of(state: &'a ThreadState) -> Option<Self> {
        Some(Self(state, PhantomData)).filter(|this| !state.is_temporary && !this.is_at_own_work())
    }

    #[inline(always)]
    pub fn cache(self) -> ThreadCache<'a> {
        // SAFETY: it is the calling thread's state.
        unsafe { ThreadCache::of(self.0) }
    }

    /// Whether what the C library allocates now is for us, and not the game's.
    #[inline(always)]
    pub fn is_at_own_work(self) -> bool {
        self.0.scope.get() == NOBODY
    }

    #[inline(always)]
    fn credit(self) -> Option<&'static ThreadCredit> {
        self.0.parts.credits.find_in_any_case(BUILT_IN)
    }

    #[inline(always)]
    fn sampler(self) -> &'a ThreadSampler {
        &self.0.parts.recorder
    }

    /// Counts a block of this many bytes, and gives its tag. `is_resized` if it takes another's place.
    #[inline(always)]
    pub fn count(self, address: usize, asked: Layout, bytes: usize, is_resized: bool) -> u8 {
        let (size, resized_in) = (asked.size(), is_resized.then_some(BUILT_IN));
        let code = |number| code_of(number, bytes);
        let number = sizes::number_of(asked).filter(|&number| code(number) < IS_SAMPLED.into());
        let block = HeapBlock { size, resized_in, ..block_at(address, bytes, number) };
        thread_credits::count_alloc(BUILT_IN, bytes);
        let sampled = if self.sampler().allocated(block) { IS_SAMPLED } else { 0 };
        sampled | number.map_or(NO_NUMBER, |number| code(number) as u8)
    }

    /// Counts the free of a block that has this tag.
    #[inline(always)]
    pub fn count_free(self, address: usize, bytes: usize, tag: u8) {
        if tag != 0 {
            let code = tag & !IS_SAMPLED;
            let number = code_of(code, bytes) as u8;
            let block = block_at(address, bytes, (code != NO_NUMBER).then_some(number));
            self.sampler().freed(block, tag & IS_SAMPLED != 0);
            thread_credits::count_free(BUILT_IN, bytes);
        }
    }

    /// Counts a block, and keeps its tag.
    ///
    /// # Safety
    /// Checks are off, since their header is where a large block's tag would be. `memory` is fresh from a
    /// `ThreadCache`, for a layout that differs from `asked` at most by an alignment of 16 in place of
    /// a lower one.
    #[inline(always)]
    pub unsafe fn allocated(self, memory: NonNull<u8>, asked: Layout, is_resized: bool) {
        let in_region = small_bytes(asked).or_else(|| block_bytes(asked));
        // SAFETY: the block is the caller's, its layout says where it is, and the tag belongs to it.
        unsafe {
            let tag = match in_region {
                Some(bytes) => Tags::make_table(memory).and_then(|()| Tags::byte_of(memory, bytes)),
                None => Some(tag_in_header(memory)),
            };
            let (address, bytes) = (memory.addr().get(), in_region.unwrap_or(asked.size()));
            match tag {
                Some(tag) => tag.write(self.count(address, asked, bytes, is_resized)),
                None => stacks::note_lost(),
            }
        }
    }

    /// Does all that `allocated` does for most small chunks, and then gives the chunk. For any other it
    /// gives what `otherwise` does. All its calls are last ones, so that it needs no frame.
    ///
    /// # Safety
    /// As for `allocated`, and `asked` is aligned to at most 16.
    #[inline(always)]
    pub unsafe fn allocated_quickly(
        self,
        memory: NonNull<u8>,
        asked: Layout,
        otherwise: impl FnOnce() -> NonNull<u8>,
    ) -> NonNull<u8> {
        let (size, bytes) = (asked.size(), asked.size().next_multiple_of(CHUNK_UNIT));
        if let Some(number) = sizes::number_of(asked)
            && let Some(credit) = self.credit()
            // SAFETY: the chunk is the caller's, and has this size.
            && let Some(tag) = unsafe { Tags::byte_of(memory, bytes) }
            && self.sampler().stacks.is_current()
            && self.sampler().count_size_quickly(number, 1)
        {
            // SAFETY: the tag belongs to the chunk.
            unsafe { tag.write(code_of(number, bytes) as u8) };
            return match self.sampler().stacks.choose_now(size, BUILT_IN) {
                // SAFETY: as above.
                Some(weight) => unsafe { self.sample(memory, size, tag, weight, credit) },
                // SAFETY: it gives the same pointer back.
                None => unsafe {
                    NonNull::new_unchecked(credit.count_alloc(bytes, memory.as_ptr()))
                },
            };
        }
        otherwise()
    }

    /// # Safety
    /// `tag` is that of the caller's small chunk.
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn sample(
        self,
        memory: NonNull<u8>,
        size: usize,
        tag: NonNull<u8>,
        weight: f32,
        credit: &ThreadCredit,
    ) -> NonNull<u8> {
        let block = block_at(memory.addr().get(), size.next_multiple_of(CHUNK_UNIT), None);
        credit.count_alloc(block.bytes, memory.as_ptr());
        if self.sampler().sample(HeapBlock { size, ..block }, weight) {
            // SAFETY: it is the caller's.
            unsafe { tag.write(tag.read() | IS_SAMPLED) };
        }
        // Otherwise the caller would keep it in a register across this call.
        core::hint::black_box(memory)
    }

    /// Counts and frees most small chunks. It leaves any other block, or the free alone, to `otherwise`. Here too all
    /// calls are last ones.
    ///
    /// # Safety
    /// Checks are off. `memory` is null, is the caller's block, or is in none of our regions. It is not used again, and
    /// `otherwise` asks for no more.
    #[inline(always)]
    pub unsafe fn free_quickly(self, memory: *mut u8, otherwise: unsafe extern "C" fn(*mut u8)) {
        #[cold]
        #[inline(never)]
        unsafe extern "C" fn count_and_leave(
            memory: *mut u8,
            bytes: usize,
            otherwise: unsafe extern "C" fn(*mut u8),
        ) {
            thread_credits::count_free(BUILT_IN, bytes);
            // SAFETY: passed on from the caller.
            unsafe { otherwise(memory) }
        }
        // SAFETY: a chunk with a class is the caller's block in a region, and so is its tag.
        unsafe {
            if let Some(bytes) =
                small_chunk_bytes(memory).filter(|&bytes| bytes <= sizes::LARGEST_SIZE)
                && let Some(credit) = self.credit()
                && let Some(tag) = Tags::byte_of(NonNull::new_unchecked(memory), bytes)
                && (NO_NUMBER + 1..IS_SAMPLED).contains(&tag.read())
                && self.sampler().count_size_quickly(code_of(tag.read(), bytes) as u8, -1)
            {
                tag.write(0);
                return match self.cache().push_small(memory, bytes) {
                    true => credit.count_free(bytes),
                    false => count_and_leave(memory, bytes, otherwise),
                };
            }
            otherwise(memory);
        }
    }

    /// A second call for the same block does nothing.
    ///
    /// # Safety
    /// Checks are off. `memory` is the caller's block from a `ThreadCache`, and `layout_of` gives it this
    /// size.
    #[inline(always)]
    pub unsafe fn freeing(self, memory: NonNull<u8>, bytes: usize) {
        // SAFETY: the block is the caller's, and so is its tag.
        let tag = unsafe {
            let tag = match is_in_region(memory) {
                true => Tags::byte_of(memory, bytes),
                false => Some(tag_in_header(memory)),
            };
            tag.map_or(0, |tag| tag.replace(0))
        };
        self.count_free(memory.addr().get(), bytes, tag);
    }

    /// The game has made a mapping, or a thread whose stack has these addresses in it.
    pub fn mapped(self, addresses: Range<usize>, is_stack: bool) {
        if !self.is_at_own_work() && !crate::sys::fork::is_interrupted() {
            self.sampler().stacks.note_mapped(addresses, is_stack);
        }
    }

    /// Must come before the call that unmaps them.
    pub fn unmapping(self, addresses: Range<usize>) {
        if !crate::sys::fork::is_interrupted() {
            stacks::note_unmapped(addresses);
        }
    }

    /// Shows `work` the calls that led here, for `name_calls`.
    pub fn with_calls<R>(self, work: impl FnOnce(&[Call]) -> R) -> R {
        self.sampler().stacks.with_calls(work)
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

/// Keeps a block out of the checks' list of what was never freed.
///
/// # Safety
/// `memory` is the caller's block from a `ThreadCache`.
#[inline(always)]
pub unsafe fn disown(memory: NonNull<u8>) {
    // SAFETY: the two contracts are the same.
    unsafe { checks::heap::set_owner(memory, NOBODY) };
}

/// It is its own inverse.
#[inline(always)]
fn code_of(number: u8, bytes: usize) -> usize {
    (sizes::bound_for(bytes) + 1).wrapping_sub(number.into())
}

#[inline(always)]
fn block_at(address: usize, bytes: usize, size_number: Option<u8>) -> HeapBlock {
    HeapBlock { address, size: bytes, bytes, owner: BUILT_IN, size_number, resized_in: None }
}

/// # Safety
/// `memory` is a block of a `Headed` fallback.
unsafe fn tag_in_header(memory: NonNull<u8>) -> NonNull<u8> {
    let memory = with_block_provenance(memory);
    // SAFETY: such a block has its header before it.
    unsafe { NonNull::new_unchecked(&raw mut (*FallbackHeader::of(memory).as_ptr()).tag).cast() }
}

/// Runs `work` with this thread's signals blocked. The writer's thread has them blocked for good.
pub fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    if crate::profile::stacks::is_reader() { work() } else { crate::sys::os::without_signals(work) }
}

/// Whether the word at this address can be read.
pub fn is_readable(address: usize) -> bool {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    return crate::sys::os::is_readable(address);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    return address != 0;
}
