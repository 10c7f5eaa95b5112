//! Chooses the sizes of a class's blocks, stacks and caches. Each grows with what the class holds, so small pools stay
//! small.

use crate::classes::{FIRST_RUN_STEP, LARGEST_FIRST_RUN};

const MIN_BLOCK_BYTES: usize = 128;
const MAX_BLOCK_BYTES: usize = 64 * 1024;
/// About twice what one more block costs in headers.
const BLOCK_OVERHEAD: usize = 192;

const MAX_STACK_CAPACITY: usize = 256;
/// A class of up to this many chunks has space for them all on its stack, and so never flushes.
const SMALL_STACK_CAPACITY: usize = 64;
/// The free chunks in one of several caches are out of the other threads' reach, so they are bounded.
const MAX_CACHE_BYTES: usize = 32 * 1024;

/// The chunks in the next block of a class that has `capacity`.
///
/// Small blocks waste memory on headers, and a large one stays partly unused. The square root minimises the sum of the
/// two. In a large class, a quarter of its bytes is used instead, which keeps the number of blocks low.
pub(super) fn block_chunks(chunk_size: usize, capacity: usize) -> usize {
    let held = capacity.saturating_mul(chunk_size);
    let bytes = held.saturating_mul(BLOCK_OVERHEAD).isqrt().max(held / 4);
    (bytes.clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES) / chunk_size).max(1)
}

/// The capacity of the stack of a class that has one cache.
pub(super) fn stack_capacity(capacity: usize) -> usize {
    let space = capacity.min(SMALL_STACK_CAPACITY).max(capacity / 4);
    // The capacity is rounded up in steps, so that not every new block moves the stack.
    space
        .min(MAX_STACK_CAPACITY)
        .next_multiple_of((space.next_power_of_two() / 4).clamp(1, MAX_STACK_CAPACITY))
}

/// How many chunks move to or from a stack at once.
pub(super) fn batch(space: usize) -> usize {
    space - space / 2
}

/// The capacity of each stack of a class that has several caches.
pub(super) fn cache_capacity(chunk_size: usize) -> usize {
    (MAX_CACHE_BYTES / chunk_size).clamp(4, MAX_STACK_CAPACITY)
}

/// The most caches that a class which cannot grow has chunks for.
pub(super) fn caches_for(capacity: usize) -> usize {
    1 << (capacity / MAX_STACK_CAPACITY).max(1).ilog2()
}

/// Whether so many of a class's chunks wait in other caches that it should take those, and not grow.
pub(super) fn has_much_idle(capacity: usize, live: usize) -> bool {
    capacity.saturating_sub(live) > capacity / 4
}

/// Whether a flush would spend too long searching a class's blocks. A small class seldom flushes.
pub(super) fn is_worth_an_index(blocks: u32, capacity: usize) -> bool {
    blocks > 8 && capacity > 2 * SMALL_STACK_CAPACITY || blocks > 32
}

/// The space in a share's first run, until the pool's shares have shown what they need. That is enough for a behaviour
/// tree of some eight small tasks.
pub(super) const USUAL_FIRST_RUN: usize = 384;

/// The first run with which shares that have had these peaks take the least memory. `None` if too few
/// have been used to tell.
pub(super) fn first_run(peaks: impl Iterator<Item = usize>, further_space: usize) -> Option<usize> {
    const LEAST_SHARES: usize = 8;
    const SIZES: usize = LARGEST_FIRST_RUN / FIRST_RUN_STEP;
    let space = |at: usize| (at + 1) * FIRST_RUN_STEP;
    let (mut used, mut bytes) = (0, [0usize; SIZES]);
    // A share that needs many runs is served as well by any first one, so it has no say.
    for peak in peaks.filter(|peak| (1..=LARGEST_FIRST_RUN + 2 * further_space).contains(peak)) {
        used += 1;
        for (at, bytes) in bytes.iter_mut().enumerate() {
            let further_runs = peak.saturating_sub(space(at)).div_ceil(further_space);
            *bytes += space(at) + further_runs * further_space;
        }
    }
    (0..SIZES).min_by_key(|&at| bytes[at]).map(space).filter(|_| used >= LEAST_SHARES)
}

/// Up to these live bytes, a share gives up some density to keep its values together.
const SMALL_SHARE: usize = 32 * 1024;

/// Whether a share with this many further runs should take a spare one before it searches them. In a share that several
/// actors use, a search finds only small holes among their values, and the next value must search again. So a small
/// share skips the search while its runs are at least half full.
#[inline]
pub(super) fn prefers_spare_run(runs: usize, space: usize, live: usize) -> bool {
    const QUICKLY_SEARCHED: usize = 3;
    runs > QUICKLY_SEARCHED && live <= SMALL_SHARE && runs * space <= 2 * live
}

/// Whether a share that holds `live` bytes should start a run for a value of this class. A large share
/// is better off with the pool's chunks than with runs that such values fill badly.
#[inline]
pub(super) fn is_worth_a_run(class: usize, space: usize, live: usize) -> bool {
    live <= SMALL_SHARE || space % class <= space / 10
}
