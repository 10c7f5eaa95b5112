//! The heap's checks: each block is guarded, is in the live-block map while it is in use, and waits
//! in quarantine for a while after its free.

#![allow(unsafe_code)]

use alloc::string::String;
use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::guarded::{self, GuardHeader};
use super::live_blocks::{self, HeapHook, INSPECTION};
use super::unfreed::UnfreedBlocks;
use super::{ARE_ON, Blame, Fault, poison, sanitizers};
use crate::sys::sync::{AtomicBlock, Gauge, Mutex};
use crate::sys::{BUILT_IN, Hooks, NOBODY, ProcessHook, os, prefetch};

/// The heap's seals need no key, since a process has one heap.
const KEY: usize = 0;
/// A sanitizer watches all of a freed block; without one, only its start has the pattern.
const POISONED_BYTES: usize = 1024;
/// A longer block is resized by its tier, or growing it bit by bit would take quadratic time.
const ALWAYS_MOVED_BYTES: usize = 64 * 1024;
const QUARANTINE_COUNT: usize = 32;

/// The heap below the checks.
///
/// # Safety
/// The three unsafe calls keep the promises of their kin in `GlobalAlloc`, and have their contracts.
pub(crate) unsafe trait BareHeap: Copy {
    unsafe fn alloc_bare(self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>>;

    unsafe fn free_bare(self, memory: NonNull<u8>, layout: Layout);

    /// `None`, with the block untouched, if it would have to be copied by the caller.
    unsafe fn resize_bare(
        self,
        memory: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Option<NonNull<u8>>;

    /// What a block of this layout adds to the live bytes.
    fn counted_bytes(layout: Layout) -> usize;

    fn correct_live_bytes(self, change: isize);

    fn count_refusal(self);

    /// A small number that differs between threads, as far as it can.
    fn shard(self) -> usize;
}

/// Blames the budget with this number.
pub(crate) struct BudgetNumber(pub(crate) u32);

impl Blame for BudgetNumber {
    fn budget_path(&self) -> String {
        Hooks::budget_path(self.0)
    }
}

/// Threads use different ones, so that they seldom meet.
static QUARANTINES: [Quarantine; QUARANTINE_COUNT] =
    [const { Quarantine { short: QuarantineRing::new(), long: QuarantineRing::new() } }; _];

#[repr(align(128))]
struct Quarantine {
    short: QuarantineRing<256>,
    long: QuarantineRing<8>,
}

/// The blocks that were freed last. Threads that race for a place only cut a block's stay short.
struct QuarantineRing<const PLACES: usize> {
    blocks: [AtomicBlock; PLACES],
    pushes: Gauge,
}

impl<const PLACES: usize> QuarantineRing<PLACES> {
    const fn new() -> Self {
        Self { blocks: [const { AtomicBlock::new() }; PLACES], pushes: Gauge::new(0) }
    }

    /// Gives the oldest block in return.
    #[inline]
    fn push(&self, block: NonNull<u8>) -> Option<NonNull<u8>> {
        self.pushes.add(1);
        self.blocks[self.pushes.get() % PLACES].swap(Some(block))
    }
}

/// The block's header is gone, so the block before it has run over.
fn stop_at_lost_header(memory: NonNull<u8>) -> ! {
    BudgetNumber(BUILT_IN).stop(Fault::Overrun { written: memory.addr().get() - 1 }, memory)
}

/// The layout of a block in use. It stops the process for any other address, or another size.
///
/// # Safety
/// Checks are on, and no other thread frees `memory` or unmaps its region meanwhile.
#[inline]
pub(crate) unsafe fn verify(memory: NonNull<u8>, size: Option<usize>) -> Layout {
    // SAFETY: the caller keeps its region mapped.
    let is_live = unsafe { live_blocks::contains(memory) };
    if !is_live && !Hooks::is_in_region_body(memory) {
        BudgetNumber(BUILT_IN).stop(Fault::Foreign, memory);
    }
    // SAFETY: either way, there is mapped memory of ours before it.
    let header = unsafe { GuardHeader::read(memory) };
    // SAFETY: the header was read from this address.
    match unsafe { header.check(memory, KEY, size) } {
        Ok(layout) if is_live => layout,
        Err(Fault::Foreign) if is_live => stop_at_lost_header(memory),
        Ok(_) | Err(Fault::Foreign) => BudgetNumber(BUILT_IN).stop(Fault::Foreign, memory),
        Err(fault) => BudgetNumber(header.owner).stop(fault, memory),
    }
}

/// Stops the process if `memory` is a block in a region that has another size. A fallback block is
/// let be, since it may be longer than was asked for.
///
/// # Safety
/// No other thread frees `memory` meanwhile.
#[cfg(feature = "__unsized")]
pub unsafe fn check_size(memory: NonNull<u8>, size: usize) {
    // SAFETY: the caller keeps the block in use, and so its region mapped.
    unsafe {
        if ARE_ON && Hooks::is_in_region_body(memory) && live_blocks::contains(memory) {
            verify(crate::raw::with_block_provenance(memory), Some(size));
        }
    }
}

/// # Safety
/// `memory` is the caller's block.
#[inline(always)]
pub(crate) unsafe fn set_owner(memory: NonNull<u8>, owner: u32) {
    if ARE_ON {
        // SAFETY: the block has a header, which is ours to write once it is out of the map.
        unsafe {
            let mut header = GuardHeader::read(memory);
            if core::mem::replace(&mut header.owner, owner) != owner {
                if unlist(memory) {
                    header.write(memory);
                }
                live_blocks::add(memory);
            }
        }
    }
}

/// Removes a block from the live-block map. Returns whether it may then be changed.
///
/// # Safety
/// `memory` is the caller's block.
#[inline]
unsafe fn unlist(memory: NonNull<u8>) -> bool {
    // SAFETY: a block in use keeps its region mapped.
    if !unsafe { live_blocks::remove(memory) } {
        // Another thread has just done the same.
        BudgetNumber(BUILT_IN).stop(Fault::DoubleFree, memory);
    }
    !INSPECTION.is_on()
}

/// What the guards add to the live bytes, which should read the same as without them.
#[inline]
fn surplus<H: BareHeap>(layout: Layout, whole: Layout) -> isize {
    H::counted_bytes(whole).cast_signed() - H::counted_bytes(layout).cast_signed()
}

/// Guards and lists a block, and gives the address of its value.
///
/// # Safety
/// `start` is ours, with the layout `whole` that `layout` needs.
#[inline]
unsafe fn arm<H: BareHeap>(
    heap: H,
    (start, whole): (NonNull<u8>, Layout),
    layout: Layout,
    owner: u32,
) -> NonNull<u8> {
    static LISTS_AT_EXIT: AtomicBool = AtomicBool::new(false);
    poison::unpoison_as_is(start, whole.size());
    heap.correct_live_bytes(-surplus::<H>(layout, whole));
    if !LISTS_AT_EXIT.load(Relaxed) && !LISTS_AT_EXIT.swap(true, Relaxed) {
        os::at_exit(list_unfreed);
    }
    // SAFETY: the block is ours, with space for its guards, and keeps its region mapped.
    unsafe {
        let memory = guarded::arm(start, layout, KEY, owner);
        live_blocks::add(memory);
        memory
    }
}

/// Gives the whole block.
///
/// # Safety
/// `memory` was armed with this layout, and is in neither the map nor a quarantine.
#[inline]
unsafe fn disarm<H: BareHeap>(
    heap: H,
    memory: NonNull<u8>,
    layout: Layout,
) -> (NonNull<u8>, Layout) {
    // SAFETY: the caller vouches that it is armed.
    let (start, whole) = unsafe { guarded::disarm(memory, layout) };
    heap.correct_live_bytes(surplus::<H>(layout, whole));
    (start, whole)
}

/// # Safety
/// As for `BareHeap::alloc_bare`.
#[inline(always)]
pub(crate) unsafe fn alloc(
    heap: impl BareHeap,
    layout: Layout,
    zeroed: bool,
) -> Option<NonNull<u8>> {
    if !ARE_ON {
        // SAFETY: the two contracts are the same.
        return unsafe { heap.alloc_bare(layout, zeroed) };
    }
    let Some(whole) = guarded::whole(layout) else {
        heap.count_refusal();
        return None;
    };
    // SAFETY: the whole has a size, and the block is fresh.
    let memory = unsafe {
        arm(heap, (heap.alloc_bare(whole, zeroed)?, whole), layout, Hooks::current_budget())
    };
    if !zeroed {
        poison::unpoison(memory, layout.size());
    }
    Some(memory)
}

/// # Safety
/// `memory` came from `alloc` on this heap with this layout, and is not used again.
#[inline(always)]
pub(crate) unsafe fn free(heap: impl BareHeap, memory: NonNull<u8>, layout: Layout) {
    // SAFETY: once it is verified and out of the map, the block is ours; so is one that leaves a ring.
    unsafe {
        if !ARE_ON {
            return heap.free_bare(memory, layout);
        }
        // The guard would otherwise be fetched only once the header has come.
        prefetch(memory.as_ptr().wrapping_add(layout.size()));
        prefetch(memory.as_ptr().wrapping_add(layout.size() / 2));
        let layout = verify(memory, Some(layout.size()));
        if !unlist(memory) {
            return;
        }
        GuardHeader::read(memory).freed().write(memory);
        if !Hooks::is_in_region_body(memory) {
            // It skips the quarantine, since whoever evicts it might have another fallback.
            let (start, whole) = disarm(heap, memory, layout);
            return heap.free_bare(start, whole);
        }
        let size = layout.size();
        poison::poison(
            memory,
            if sanitizers::is_running() { size } else { size.min(POISONED_BYTES) },
        );
        let Quarantine { short, long } = &QUARANTINES[heap.shard() % QUARANTINE_COUNT];
        evict(
            heap,
            if size <= 4 * POISONED_BYTES { short.push(memory) } else { long.push(memory) },
        );
    }
}

/// Checks a block that has waited in quarantine, and frees it.
///
/// # Safety
/// The caller has removed it from a ring.
#[inline]
unsafe fn evict(heap: impl BareHeap, block: Option<NonNull<u8>>) {
    let Some(memory) = block else { return };
    // SAFETY: a block in a ring is armed and poisoned, and is ours now.
    unsafe {
        let header = GuardHeader::read(memory);
        let Ok(layout) = header.freed().layout(memory, KEY) else { stop_at_lost_header(memory) };
        poison::check_unwritten(
            memory,
            layout.size().min(POISONED_BYTES),
            &BudgetNumber(header.owner),
        );
        let (start, whole) = disarm(heap, memory, layout);
        heap.free_bare(start, whole);
    }
}

/// Frees what is waiting, so that the counts and the free memory are as without the checks.
///
/// # Safety
/// Every block that has been freed with checks on came from this heap.
pub(crate) unsafe fn empty_quarantine(heap: impl BareHeap) {
    if ARE_ON {
        let places = QUARANTINES
            .iter()
            .flat_map(|rings| rings.short.blocks.iter().chain(&rings.long.blocks));
        for place in places.filter(|place| place.peek().is_some()) {
            // SAFETY: the swap removes it from its ring.
            unsafe { evict(heap, place.swap(None)) };
        }
    }
}

/// # Safety
/// As for `BareHeap::resize_bare`, with a block from `alloc`.
#[inline(always)]
pub(crate) unsafe fn resize(
    heap: impl BareHeap,
    memory: NonNull<u8>,
    old: Layout,
    new: Layout,
) -> Option<NonNull<u8>> {
    // SAFETY: the block is the caller's, and whichever block there is afterwards is armed again.
    unsafe {
        if !ARE_ON {
            return heap.resize_bare(memory, old, new);
        }
        let old = verify(memory, Some(old.size()));
        let is_long = old.size().min(new.size()) > ALWAYS_MOVED_BYTES;
        let wanted = guarded::whole(new).filter(|_| is_long && new.align() == old.align())?;
        if !unlist(memory) {
            live_blocks::add(memory);
            return None;
        }
        let owner = GuardHeader::read(memory).owner;
        let (start, whole) = disarm(heap, memory, old);
        let Some(resized) = heap.resize_bare(start, whole, wanted) else {
            arm(heap, (start, whole), old, owner);
            return None;
        };
        Some(arm(heap, (resized, wanted), new, owner))
    }
}

extern "C" fn list_unfreed() {
    // Not on the stack, since a fiber or a small thread may call `exit`.
    static UNFREED: Mutex<UnfreedBlocks> = Mutex::new(UnfreedBlocks::new());
    let Some(mut unfreed) = UNFREED.try_lock() else { return };
    Hooks::empty_quarantine();
    live_blocks::inspect_each(|memory| {
        // SAFETY: a block in the map is armed, and stays as it is during the inspection.
        let header = unsafe { GuardHeader::read(memory) };
        if let (Ok(layout), false) = (header.layout(memory, KEY), header.owner == NOBODY) {
            unfreed.add(memory.addr().get(), layout.size(), header.owner);
        }
    });
    unfreed.print(BudgetNumber);
}
