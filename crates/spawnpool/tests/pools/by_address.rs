//! The hidden calls that the C library's pools are built on.

use std::alloc::Layout;
use std::collections::BTreeSet;

use spawnpool::__private::{ByAddress, HAS_CHECKS, Remember};
use spawnpool::{Config, Pool, SizeClasses};

use crate::support::Rng;

#[test]
fn a_pool_lists_its_chunks_and_frees_them_all() {
    let (pool, mut rng) =
        (Pool::new(&SizeClasses::new(&[24, 200]), Config::new()).unwrap(), Rng(1));
    pool.index_blocks();
    for round in 1..=3 {
        let mut held: Vec<_> = (0..3000)
            .map(|n| pool.alloc_any(Layout::from_size_align(1 + n % 200, 8).unwrap()).unwrap())
            .map(|(chunk, remember)| Some(chunk).filter(|_| remember == Remember::Nothing).unwrap())
            .collect();
        let (full, mut listed) = (pool.stats(), BTreeSet::new());
        rng.shuffle(&mut held);
        // SAFETY: each is a plain chunk that is not used again.
        unsafe {
            assert!(held.drain(1000..).all(|chunk| pool.free_chunk_slowly(chunk)));
            pool.each_bare_value(&mut |chunk| assert!(listed.insert(chunk)));
            pool.free_bare_values();
        }
        let stats = pool.stats();
        assert_eq!(listed, held.into_iter().collect());
        assert_eq!(
            (stats.frees, stats.live_bytes, stats.peak_bytes),
            (3000 * round, 0, full.live_bytes)
        );
    }
    let large = Layout::new::<[u8; 201]>();
    let (memory, remember) = pool.alloc_any(large).unwrap();
    // SAFETY: it was taken with this layout.
    unsafe {
        assert!(remember == Remember::Layout && !pool.free_chunk_slowly(memory));
        pool.free_any(memory, large);
    }
}

#[test]
fn the_smallest_class_serves_exactly_the_sizes_and_alignments_that_it_holds() {
    for class in [24, 32, 256] {
        let pool = Pool::fixed(class, 2).unwrap();
        let whole = Layout::from_size_align(class, 1).unwrap();
        // SAFETY: each chunk is freed once. The first two raise the peak, which the quick call cannot.
        unsafe {
            [(); 2]
                .map(|()| pool.alloc_any(whole).unwrap().0)
                .into_iter()
                .for_each(|chunk| pool.free_any(chunk, whole));
            for (size, align) in
                (0..=class + 1).flat_map(|size| (0..=130).map(move |align| (size, align)))
            {
                let fits = (1..=class).contains(&size)
                    && usize::is_power_of_two(align)
                    && align <= 64
                    && class % align == 0;
                let chunks =
                    Vec::from_iter((0..3).filter_map(|_| pool.alloc_smallest_chunk(size, align)));
                assert_eq!(chunks.len(), if fits && !HAS_CHECKS { 2 } else { 0 }, "{size} {align}");
                assert_eq!(pool.stats().live_bytes, BTreeSet::from_iter(&chunks).len() * class);
                assert!(chunks.into_iter().all(|chunk| pool.free_chunk(chunk)));
            }
        }
    }
}

#[test]
fn a_chunk_is_found_in_a_long_block_and_among_many_short_ones() {
    let (pool, layout) = (
        Pool::new(&SizeClasses::new(&[8, 4000]), Config::new()).unwrap(),
        Layout::new::<[u8; 4000]>(),
    );
    pool.reserve(layout, 200).unwrap();
    (0..40).for_each(|count| pool.reserve(layout, 201 + count).unwrap());
    assert!(pool.alloc_chunk(layout).is_none());
    pool.index_blocks();
    let chunks = Vec::from_iter((0..240).map(|_| pool.alloc_any(layout).unwrap().0));
    assert_eq!(pool.stats().reserved_bytes, 240 * 4000);
    let classes =
        [layout, Layout::new::<u8>()].map(|layout| pool.is_in_class_of(chunks[7], layout));
    assert_eq!(classes, [Some(true), Some(false)]);
    // SAFETY: each is a plain chunk that is not used again.
    assert!(chunks.into_iter().all(|chunk| unsafe { pool.free_chunk_slowly(chunk) }));
    pool.trim();
    assert_eq!(pool.stats().reserved_bytes, 0);
}

#[test]
fn no_chunk_is_given_for_an_alignment_above_64() {
    for size in [64, 128, 192] {
        let pool = Pool::fixed(size, 1).unwrap();
        pool.index_blocks();
        drop(pool.alloc(0u8));
        assert_eq!(pool.alloc_smallest_chunk(64, 128), None);
    }
}
