//! `Global` as a whole program's allocator, with nothing that only some systems have.

mod support;

use std::hint::black_box;

use support::Rng;

#[global_allocator]
static HEAP: spawnpool::Global = spawnpool::Global::new();

const MIB: usize = 1 << 20;

/// One test, since they all read the totals.
#[test]
fn the_heap_works_and_gives_memory_back() {
    freed_memory_comes_back_zeroed_after_a_trim();
    impossible_sizes_are_refused();
    #[cfg(not(target_family = "wasm"))]
    threads_that_end_strand_nothing();
}

fn freed_memory_comes_back_zeroed_after_a_trim() {
    let (mut rng, mut held) = (Rng(2), vec![Vec::new(); 400]);
    for step in 0..12_000 {
        let (at, bits) =
            (rng.below(held.len()), 4 + rng.below(if step % 50 == 0 { 20 } else { 14 }));
        assert!(held[at].iter().step_by(61).all(|&byte| byte == at as u8));
        held[at] = black_box(vec![0u8; rng.below(1 << bits)]);
        assert!(held[at].iter().step_by(61).all(|&byte| byte == 0));
        held[at].fill(at as u8);
        if step % 100 == 0 {
            HEAP.trim();
        }
    }
    drop(held);
    HEAP.trim();
    // Without virtual memory, only whole regions go back.
    assert!(
        HEAP.stats().reserved_bytes
            < if cfg!(all(any(unix, windows), not(miri))) { MIB } else { 16 * MIB },
        "{HEAP:?}"
    );
    HEAP.reserve(20 * MIB).unwrap();
    assert!(HEAP.stats().reserved_bytes >= 20 * MIB);
    HEAP.trim();
}

fn impossible_sizes_are_refused() {
    let (mut held, mut one_more) = (Vec::with_capacity(8), Vec::<u8>::new());
    // With 32 bits, the first of these may well succeed.
    while one_more.try_reserve_exact(isize::MAX as usize - 100).is_ok() {
        held.push(std::mem::take(black_box(&mut one_more)));
    }
    assert!(held.len() < 2 && HEAP.stats().refused == 1);
}

#[cfg(not(target_family = "wasm"))]
fn threads_that_end_strand_nothing() {
    thread_local!(static KEPT: Vec<Vec<u8>> = (1..300).map(|size| vec![1; 8 * size]).collect());
    let before = HEAP.stats();
    (0..300)
        .for_each(|_| std::thread::spawn(|| KEPT.with(|kept| _ = black_box(kept))).join().unwrap());
    HEAP.trim();
    let after = HEAP.stats();
    assert!(after.allocs > before.allocs + 300 * 299, "{after:?}");
    assert!(
        after.live_bytes < before.live_bytes + 4096
            && after.reserved_bytes < before.reserved_bytes + MIB,
        "{after:?}"
    );
}
