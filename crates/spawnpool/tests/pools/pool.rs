use std::alloc::Layout;

use spawnpool::{Config, ErrorKind, Pool, SizeClasses, SyncPool};

use crate::support::{Watched, buffer, panics};

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn a_fixed_pool_splits_one_buffer_into_equal_chunks() {
    let memory = buffer(8 * 64);
    let start = memory.as_ptr().addr();
    let pool = Pool::fixed_with(64, 8, Config::new().buffer(memory)).unwrap();
    let boxes: Vec<_> = (0..8).map(|n| pool.alloc([n as u8; 40])).collect();
    for (n, value) in boxes.iter().enumerate() {
        assert_eq!(value.as_ptr().addr(), start + n * 64);
    }
    let refusal = pool.try_alloc(0u8).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Full);
    assert_eq!(
        refusal.to_string(),
        r#"budget "default": the pool is full, with 8 chunks of 64 B in use"#
    );
    assert_eq!(pool.try_alloc([0u8; 65]).unwrap_err().kind(), ErrorKind::DoesNotFit);
    assert!(panics(|| pool.alloc(0u8)));
    assert_eq!((pool.stats().refused, pool.stats().live_bytes), (3, 512));
}

#[test]
fn a_fixed_pool_keeps_its_own_block_through_a_trim() {
    let pool = Pool::fixed(20, 3).unwrap();
    pool.reserve(Layout::new::<u64>(), 10).unwrap();
    assert_eq!(pool.stats().reserved_bytes, 10 * 24);
    pool.trim();
    assert_eq!(pool.stats().reserved_bytes, 3 * 24);
    assert_eq!(std::iter::from_fn(|| pool.try_alloc(1u8).ok()).collect::<Vec<_>>().len(), 3);
}

#[test]
fn impossible_tables_and_pools_are_bad_configs() {
    let too_many: Vec<usize> = (1..=257).map(|step| step * 8).collect();
    for table in [&[][..], &[0], &[12], &[16, 16], &[32, 8], &[usize::MAX - 7], &too_many] {
        assert_eq!(SizeClasses::try_new(table).unwrap_err().kind(), ErrorKind::BadConfig);
    }
    for (size, count) in [(0, 1), (8, 0), (usize::MAX, 1)] {
        assert_eq!(Pool::fixed(size, count).unwrap_err().kind(), ErrorKind::BadConfig);
    }
}

#[test]
fn a_value_takes_the_smallest_class_that_fits_its_alignment_too() {
    #[repr(align(32))]
    struct Wide(#[expect(dead_code)] u8);
    let pool = Pool::new(&SizeClasses::new(&[24, 40, 48, 96, 1000]), Config::new()).unwrap();
    let _held =
        (pool.alloc([0u8; 24]), pool.alloc([0u8; 25]), pool.alloc(Wide(0)), pool.alloc([0u8; 600]));
    assert!(pool.class_stats().map(|class| class.live).eq([1, 1, 0, 1, 1]));
}

#[test]
fn without_growth_a_full_class_overflows_and_an_oversized_value_does_not() {
    let source = Watched::new();
    let pool =
        Pool::new(&SizeClasses::new(&[16]), Config::new().source(source).no_growth()).unwrap();
    pool.reserve(Layout::new::<u64>(), 2).unwrap();
    let held = ([1u64, 2, 3].map(|n| pool.alloc(n)), pool.alloc([0u8; 100]));
    let class = pool.class_stats().next().unwrap();
    assert_eq!((class.live, class.peak, class.capacity, class.overflows), (2, 2, 2, 1));
    assert_eq!((pool.stats().overflows, source.bytes()), (1, 32 + 8 + 100));
    drop(held);
    assert_eq!((pool.stats().frees, source.bytes()), (4, 32));
}

#[test]
fn boxes_outlive_their_pool_and_the_last_one_frees_it() {
    let source = Watched::new();
    let pool = Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().source(source)).unwrap();
    let (small, large, empty) = (pool.alloc(7u64), pool.alloc([9u8; 4000]), pool.alloc(()));
    drop(pool);
    let copy = small.clone();
    drop((small, large));
    assert_eq!(*copy, 7);
    drop(copy);
    assert!(source.bytes() > 0);
    drop(empty);
    assert_eq!(source.bytes(), 0);
}

#[test]
fn a_buffer_is_whole_again_after_its_pieces_come_back() {
    let pool =
        Pool::new(&SizeClasses::POWERS_OF_TWO, Config::new().buffer(buffer(16_384))).unwrap();
    let mut rng = crate::support::Rng(3);
    for _ in 0..20 {
        let mut held: Vec<_> =
            std::iter::from_fn(|| pool.try_alloc_slice_with(1 + rng.below(700), |_| 1u8).ok())
                .collect();
        assert!(held.len() > 10);
        rng.shuffle(&mut held);
        drop(held);
        pool.trim();
        assert!(pool.try_alloc([0u8; 16_384]).is_ok());
    }
}

#[test]
fn the_largest_table_and_class_are_allowed_and_each_class_is_found() {
    assert!(SizeClasses::try_new(&[1 << 30]).is_ok());
    assert!(SizeClasses::try_new(&[(1 << 30) + 8]).is_err());
    let sizes = Vec::from_iter((1..=256).map(|step| step * 8));
    let pool = Pool::new(&SizeClasses::try_new(&sizes).unwrap(), Config::new()).unwrap();
    let _held = Vec::from_iter(sizes.iter().map(|&size| pool.alloc_slice_with(size, |_| 0u8)));
    assert!(pool.class_stats().all(|class| class.live == 1));
}

#[test]
fn a_clone_is_the_same_pool_and_keeps_its_blocks() {
    macro_rules! check {
        ($Pool:ident) => {{
            let source = Watched::new();
            let pool = $Pool::fixed_with(8, 2, Config::new().source(source)).unwrap();
            let [first, second] = [pool.clone(), pool.clone()];
            drop(first.alloc(1u8));
            drop((pool, first));
            assert_eq!((second.stats().frees, source.bytes()), (1, 16));
            drop(second);
            assert_eq!(source.bytes(), 0);
        }};
    }
    check!(Pool);
    check!(SyncPool);
}

#[test]
fn the_unused_part_of_a_class_follows_what_it_holds() {
    let pool = Pool::new(&SizeClasses::new(&[32]), Config::new()).unwrap();
    let mut held = Vec::new();
    for _ in 0..20_000 {
        held.push(pool.alloc([0u8; 32]));
        let spawnpool::Stats { live_bytes, reserved_bytes, .. } = pool.stats();
        let most = match live_bytes {
            ..=256 => 256,
            257..=4096 => 1024,
            _ => (live_bytes / 4).min(64 << 10),
        };
        assert!(reserved_bytes - live_bytes <= most, "{reserved_bytes} B for {live_bytes} B");
    }
}

#[test]
fn a_reserve_adds_only_what_is_missing() {
    let pool = Pool::new(&SizeClasses::new(&[8]), Config::new().no_growth()).unwrap();
    let reserve =
        |count| pool.reserve(Layout::new::<u64>(), count).map(|()| pool.stats().reserved_bytes);
    assert_eq!(reserve(5).unwrap(), 40);
    let _held = [1u64, 2].map(|n| pool.alloc(n));
    assert_eq!([3, 4].map(|count| reserve(count).unwrap()), [40, 48]);
    assert!(pool.reserve(Layout::new::<()>(), usize::MAX).is_ok());
}

#[test]
fn a_buffer_gives_each_alignment_and_takes_it_back() {
    #[repr(align(64))]
    struct Line(#[expect(dead_code)] u8);
    for skip in [0, 8, 56] {
        let config = Config::new().buffer(&mut buffer(skip + 256)[skip..]).no_growth();
        let pool = Pool::new(&SizeClasses::new(&[8]), config).unwrap();
        let first = pool.alloc([1u64; 2]);
        let lines = Vec::from_iter(std::iter::from_fn(|| pool.try_alloc(Line(0)).ok()));
        assert_eq!(lines.len(), if skip == 56 { 2 } else { 3 });
        assert!(lines.iter().all(|line| (&raw const **line).addr().is_multiple_of(64)));
        drop((first, lines));
        assert!(pool.try_alloc([0u8; 256]).is_ok());
    }
}

#[test]
fn peaks_stay_exact_while_values_keep_changing_class_at_the_peak() {
    macro_rules! check {
        ($pool:expr) => {
            let (pool, mut rng) = ($pool, crate::support::Rng(1));
            let (mut held, mut live, mut peaks) = (Vec::new(), [0; 4], ([0; 4], 0));
            for step in 0..60_000 {
                let class = rng.below(4);
                held.push(pool.alloc_slice_with(16 << class, |_| class as u8));
                live[class] += 1;
                let bytes = (0..4).map(|class| live[class] * (16 << class)).sum();
                peaks.0[class] = live[class].max(peaks.0[class]);
                peaks.1 = peaks.1.max(bytes);
                assert_eq!((pool.stats().live_bytes, pool.stats().peak_bytes), (bytes, peaks.1));
                if held.len() > step / 10_000 {
                    live[held.swap_remove(rng.below(held.len()))[0] as usize] -= 1;
                }
            }
            assert!(pool.class_stats().skip(1).take(4).map(|class| class.peak).eq(peaks.0));
        };
    }
    check!(Pool::default());
    check!(spawnpool::SyncPool::default());
}
