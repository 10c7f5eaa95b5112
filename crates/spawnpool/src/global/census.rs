//! With the `checks` feature: which addresses are blocks in use, and the list of them at exit.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering};

use super::checked::size_and_owner;
use super::extents::{self, is_in_region};
use super::process::HEAP;
use super::region::{HEADER_BYTES, REGION_BYTES, Region};
use super::route::CHUNK_UNIT;
use crate::budget::{NOBODY, owner_path};
use crate::sync::{Inspection, Marks, Shelf};

const MOST_GROUPS: usize = 1024;
const SHOWN_GROUPS: usize = 20;

/// Part of a region's header: a bit for each 16 B at which a value starts.
pub(super) struct Starts([Marks; REGION_BYTES / CHUNK_UNIT / 64]);

/// The blocks in a fallback. They are large, so they are few.
static LARGE: [Shelf; 4096] = [const { Shelf::new() }; 4096];
/// From then on, any address outside the regions has to be believed.
static HAS_TOO_MANY_LARGE: AtomicBool = AtomicBool::new(false);

/// While it is on, a block that is taken out of the census must be left as it is.
pub(super) static INSPECTION: Inspection = Inspection::new();

/// `None` if it is in no region.
#[inline]
fn bit_of<'a>(memory: NonNull<u8>) -> Option<(&'a Marks, u64)> {
    let unit = memory.addr().get() % REGION_BYTES / CHUNK_UNIT;
    // SAFETY: the region is mapped, and stays so unless the address is a stale one of the game's.
    is_in_region(memory)
        .then(|| (&unsafe { Region::of(memory).starts() }.0[unit / 64], 1 << (unit % 64)))
}

fn replace_large(old: Option<NonNull<u8>>, new: Option<NonNull<u8>>) -> bool {
    LARGE.iter().any(|shelf| shelf.replace(old, new))
}

/// # Safety
/// `memory` is a block that has just been armed.
#[inline]
pub(super) unsafe fn add(memory: NonNull<u8>) {
    static LISTS_AT_EXIT: AtomicBool = AtomicBool::new(false);
    match bit_of(memory) {
        Some((word, bit)) => word.add(bit),
        None => {
            _ = HAS_TOO_MANY_LARGE.fetch_or(!replace_large(None, Some(memory)), Ordering::Relaxed)
        }
    }
    if !LISTS_AT_EXIT.load(Ordering::Relaxed) && !LISTS_AT_EXIT.swap(true, Ordering::Relaxed) {
        crate::os::at_exit(list_unfreed);
    }
}

#[inline]
pub(super) fn contains(memory: NonNull<u8>) -> bool {
    match bit_of(memory) {
        Some((word, bit)) => word.has(bit) && memory.addr().get().is_multiple_of(CHUNK_UNIT),
        None => {
            LARGE.iter().any(|shelf| shelf.glance() == Some(memory))
                || HAS_TOO_MANY_LARGE.load(Ordering::Relaxed)
        }
    }
}

/// Returns whether it was there.
#[inline]
pub(super) fn remove(memory: NonNull<u8>) -> bool {
    match bit_of(memory) {
        Some((word, bit)) => word.remove(bit),
        None => replace_large(Some(memory), None) || HAS_TOO_MANY_LARGE.load(Ordering::Relaxed),
    }
}

pub(super) fn could_have_header(memory: NonNull<u8>) -> bool {
    is_in_region(memory) && memory.addr().get() % REGION_BYTES > HEADER_BYTES
}

/// `visit` must not allocate.
fn each_block(mut visit: impl FnMut(NonNull<u8>)) {
    // No region can be unmapped meanwhile.
    HEAP.locks().for_each(|lock| core::mem::forget(lock.hold()));
    for start in extents::regions() {
        // SAFETY: the region is mapped, and each bit stands for an address within it.
        unsafe {
            for (index, word) in Region::of(start).starts().0.iter().enumerate() {
                let bits = word.inspect();
                (0..64)
                    .filter(|bit| bits != 0 && bits >> bit & 1 != 0)
                    .for_each(|bit| visit(start.add((64 * index + bit) * CHUNK_UNIT)));
            }
        }
    }
    // SAFETY: each was forgotten above, on this thread.
    HEAP.locks().for_each(|lock| unsafe { lock.release_forgotten() });
    LARGE.iter().filter_map(Shelf::inspect).for_each(visit);
}

#[derive(Clone, Copy, Default)]
struct Group {
    size: usize,
    owner: u32,
    count: usize,
    example: usize,
}

extern "C" fn list_unfreed() {
    super::empty_quarantine();
    INSPECTION.begin();
    let (mut groups, mut count, mut bytes) = ([Group::default(); MOST_GROUPS], 0usize, 0usize);
    each_block(|memory| {
        // SAFETY: it was found during the inspection, which is still on.
        let Some((size, owner)) =
            unsafe { size_and_owner(memory) }.filter(|&(_, owner)| owner != NOBODY)
        else {
            return;
        };
        (count, bytes) = (count + 1, bytes + size);
        let mut places = (0..16).map(|step| {
            size.wrapping_mul(31).wrapping_add(owner as usize * 257 + step) % MOST_GROUPS
        });
        if let Some(at) = places.find(|&at| {
            groups[at].count == 0 || (groups[at].size, groups[at].owner) == (size, owner)
        }) {
            groups[at] =
                Group { size, owner, count: groups[at].count + 1, example: memory.addr().get() };
        }
    });
    INSPECTION.end();
    groups.sort_unstable_by_key(|group| core::cmp::Reverse(group.size * group.count));
    if count > 0 {
        crate::os::say(format_args!(
            "spawnpool: never freed on the heap: {count} blocks, {bytes} B"
        ));
    }
    for Group { size, owner, count, example } in
        groups.into_iter().take(SHOWN_GROUPS).filter(|group| group.count > 0)
    {
        crate::os::say(format_args!(
            "  {count} x {size} B, as at {example:#x}; budget {:?}",
            owner_path(owner)
        ));
    }
}
