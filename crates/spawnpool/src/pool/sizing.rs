//! How large the parts of a class are. Each follows what the class holds, so small pools stay small.

const MIN_BLOCK_BYTES: usize = 128;
const MAX_BLOCK_BYTES: usize = 64 * 1024;
/// About twice what one more block costs in headers.
const BLOCK_OVERHEAD: usize = 192;

const MAX_STACK_ROOM: usize = 256;
/// A class of up to this many chunks has room for them all, and so never flushes.
const SMALL_STACK_ROOM: usize = 64;
/// The free chunks in one of several lanes are out of the other threads' reach, so they are bounded.
const MAX_LANE_BYTES: usize = 32 * 1024;

/// The chunks in the next block of a class that has `capacity`.
///
/// Small blocks waste headers, and a large one stays part used. The square root makes the sum of
/// the two least. Later a quarter takes over, which keeps the number of blocks low.
pub(super) fn block_chunks(chunk_size: usize, capacity: usize) -> usize {
    let held = capacity.saturating_mul(chunk_size);
    let bytes = held.saturating_mul(BLOCK_OVERHEAD).isqrt().max(held / 4);
    (bytes.clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES) / chunk_size).max(1)
}

/// The room in the stack of a class that has one lane.
pub(super) fn stack_room(capacity: usize) -> usize {
    let room = capacity.min(SMALL_STACK_ROOM).max(capacity / 4);
    // In steps, so that not every new block moves the stack.
    room.min(MAX_STACK_ROOM)
        .next_multiple_of((room.next_power_of_two() / 4).clamp(1, MAX_STACK_ROOM))
}

/// How many chunks move to or from a stack at once.
pub(super) fn batch(room: usize) -> usize {
    room - room / 2
}

/// The room in each stack of a class that has several lanes.
pub(super) fn lane_room(chunk_size: usize) -> usize {
    (MAX_LANE_BYTES / chunk_size).clamp(4, MAX_STACK_ROOM)
}

/// The most lanes that a class which cannot grow has chunks for.
pub(super) fn lanes_for(capacity: usize) -> usize {
    1 << (capacity / MAX_STACK_ROOM).max(1).ilog2()
}

/// Whether so many of a class's chunks wait in other lanes that it should take those, and not grow.
pub(super) fn has_much_idle(capacity: usize, live: usize) -> bool {
    capacity.saturating_sub(live) > capacity / 4
}

/// Whether a flush would spend too long searching a class's blocks. A small class seldom flushes.
pub(super) fn is_worth_an_index(blocks: u32, capacity: usize) -> bool {
    blocks > 8 && capacity > 2 * SMALL_STACK_ROOM || blocks > 32
}
