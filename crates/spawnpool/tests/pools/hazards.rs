//! Faults that other allocators have shipped. Those that need threads are in `threads.rs`.

use spawnpool::{Budget, Config, ErrorKind, Handle, ObjectPool};

use crate::budgets::{EACH_ALLOCATOR, fill};
use crate::support::Watched;

mod with_pool {
    use spawnpool::Pool;
    include!("pool_hazards.rs");
}

mod with_sync_pool {
    use spawnpool::SyncPool as Pool;
    include!("pool_hazards.rs");
}

#[test]
fn failed_calls_do_not_grow_memory() {
    for (make, has_limit) in
        EACH_ALLOCATOR.into_iter().flat_map(|make| [(make, true), (make, false)])
    {
        let (budget, source) = (Budget::new("full"), Watched::new());
        if has_limit {
            budget.set_limit(Some(2000))
        } else {
            source.fail_after(3)
        }
        let mut filler = make(Config::new().budget(&budget).source(source));
        fill(&mut filler);
        let mut expected = budget.stats();
        expected.refused += 1000;
        assert!((0..1000).all(|_| filler().is_err()));
        assert_eq!((budget.stats(), source.bytes()), (expected, expected.peak_bytes));
    }
}

#[test]
fn a_source_that_fails_at_any_step_loses_nothing() {
    for (make, calls) in
        EACH_ALLOCATOR.into_iter().flat_map(|make| (0..8).map(move |calls| (make, calls)))
    {
        let source = Watched::new();
        let mut filler = make(Config::new().source(source));
        source.fail_after(calls);
        fill(&mut filler);
        assert_eq!(filler().unwrap_err().kind(), ErrorKind::OutOfMemory);
        source.recover();
        assert!(filler().is_ok());
        drop(filler);
        assert_eq!(source.bytes(), 0);
    }
}

#[test]
fn a_handle_to_a_slot_never_used_gives_none() {
    let mut pool = ObjectPool::fixed(100).unwrap();
    let only = pool.insert(String::from("one"));
    for bits in (0..200).flat_map(|index| {
        [0, 1, 2, 3, u64::from(u32::MAX)].map(|generation| generation << 32 | index)
    }) {
        assert_eq!(pool.contains(Handle::from_bits(bits)), bits == only.to_bits());
    }
}
