//! Joins freed chunks that are neighbours into ranges, since freeing a range costs little more than freeing a chunk.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use crate::heap::route::{CHUNK_UNIT, PAGE_BYTES};

/// The most ranges that go to the pages at once, which bounds the time of a call.
pub(super) const MAX_RANGES: usize = 64;
/// The fewest neighbours that are worth looking for. Looking for fewer costs more in mispredicted branches than it
/// saves.
const LEAST_CHUNKS: usize = 8;

/// One chunk or several in a row, within one page.
#[derive(Clone, Copy)]
pub(super) struct ChunkRange {
    pub(super) start: NonNull<u8>,
    pub(super) units: usize,
}

/// Turns chunks of `units` each into ranges in `space`, from the front of `chunks`, and joins neighbours that come in
/// rising or falling order of address. Returns the ranges, and the chunks that there was no space for.
#[inline(always)]
pub(super) fn join<'a, 'b>(
    mut chunks: &'a [NonNull<u8>],
    units: usize,
    space: &'b mut [MaybeUninit<ChunkRange>; MAX_RANGES],
) -> (&'b mut [ChunkRange], &'a [NonNull<u8>]) {
    let (bytes, mut count) = (units * CHUNK_UNIT, 0);
    while !chunks.is_empty() && count + LEAST_CHUNKS <= MAX_RANGES {
        let in_order = chunks_in_order(chunks, bytes);
        let (joined, rest) = chunks.split_at(in_order.unwrap_or(LEAST_CHUNKS).min(chunks.len()));
        if let (Some(_), Some(&first), Some(&last)) = (in_order, joined.first(), joined.last()) {
            space[count].write(ChunkRange { start: first.min(last), units: joined.len() * units });
            count += 1;
        } else {
            for (slot, &start) in space[count..].iter_mut().zip(joined) {
                slot.write(ChunkRange { start, units });
            }
            count += joined.len();
        }
        chunks = rest;
    }
    // SAFETY: the loop has written the first `count` elements of `space`.
    (unsafe { core::slice::from_raw_parts_mut(space.as_mut_ptr().cast(), count) }, chunks)
}

/// A quick guess at whether the first chunks, of `bytes` each, are a range.
#[inline(always)]
pub(super) fn looks_in_order(chunks: &[NonNull<u8>], bytes: usize) -> bool {
    chunks.first_chunk().is_some_and(|[first, .., last]: &[_; LEAST_CHUNKS]| {
        first.addr().get().abs_diff(last.addr().get()) == (LEAST_CHUNKS - 1) * bytes
    })
}

/// How many of the first chunks follow one another within a page. `None` if they are plainly too few.
#[inline(always)]
fn chunks_in_order(chunks: &[NonNull<u8>], bytes: usize) -> Option<usize> {
    looks_in_order(chunks, bytes).then_some(())?;
    let [first, later] = [0, LEAST_CHUNKS - 1].map(|at| chunks[at].addr().get());
    let (step, to_border) = match later > first {
        true => (bytes, PAGE_BYTES - bytes - first % PAGE_BYTES),
        false => (bytes.wrapping_neg(), first % PAGE_BYTES),
    };
    let in_page = &chunks[..chunks.len().min(1 + (to_border as u32 / bytes as u32) as usize)];
    // `error` is 0 for a chunk that is where the range needs it. With no early exit, a group takes a few vector
    // instructions.
    let error = |at: usize, chunk: &NonNull<u8>| {
        chunk.addr().get() ^ first.wrapping_add(step.wrapping_mul(at))
    };
    let is_in_order = |(index, group): &(usize, &[NonNull<u8>; LEAST_CHUNKS])| {
        (index * LEAST_CHUNKS..).zip(*group).fold(0, |sum, (at, chunk)| sum | error(at, chunk)) == 0
    };
    let whole =
        LEAST_CHUNKS * in_page.as_chunks().0.iter().enumerate().take_while(is_in_order).count();
    Some(
        whole
            + (whole..)
                .zip(&in_page[whole..])
                .take_while(|&(at, chunk)| error(at, chunk) == 0)
                .count(),
    )
}

#[test]
fn neighbours_in_either_order_are_joined_but_never_across_pages() {
    use std::vec::Vec;
    let ranges = |numbers: Vec<usize>| {
        let chunk =
            |number: &usize| NonNull::new(core::ptr::without_provenance_mut(number * 64)).unwrap();
        let (chunks, mut space) =
            (Vec::from_iter(numbers.iter().map(chunk)), [MaybeUninit::uninit(); MAX_RANGES]);
        let (ranges, rest) = join(&chunks, 4, &mut space);
        (
            Vec::from_iter(
                ranges.iter().map(|range| (range.start.addr().get() / 64, range.units / 4)),
            ),
            rest.len(),
        )
    };
    assert_eq!(ranges((1000..1100).collect()), ([(1000, 24), (1024, 76)].into(), 0));
    assert_eq!(ranges((1000..1100).rev().collect()), ([(1024, 76), (1000, 24)].into(), 0));
    assert_eq!(ranges((1..20).chain([30, 20]).collect()), ([(1, 19), (30, 1), (20, 1)].into(), 0));
    // The first and the eighth are as far apart as in a range.
    let (shuffled, rest) = ranges([1, 2, 50, 4, 5, 6, 7, 8].into());
    assert_eq!((shuffled[..2].to_vec(), shuffled.len(), rest), ([(1, 2), (50, 1)].into(), 7, 0));
    assert_eq!(ranges((1..=100).map(|number| 2 * number).collect()).1, 100 - MAX_RANGES);
}
