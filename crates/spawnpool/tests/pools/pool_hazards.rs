// Included once for each kind of pool.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use spawnpool::{
    Arena, Budget, Config, ErrorKind, ObjectPool, SizeClasses,
};

use crate::budgets::{EACH_ALLOCATOR, fill};
use crate::support::{Drops, Rng, Watched, buffer, panics};

fn small_memory_allocator(config: Config) -> Pool {
    Pool::new(&SizeClasses::POWERS_OF_TWO, config).unwrap()
}

#[test]
fn empty_blocks_do_not_stay_after_any_order_of_frees() {
    let (source, mut rng) = (Watched::new(), Rng(1));
    let pool = small_memory_allocator(Config::new().source(source));
    let mut objects = ObjectPool::new(Config::new().source(source)).unwrap();
    let mut held: Vec<_> = (0..20_000)
        .map(|n| (pool.alloc_slice_with(1 + n % 100, |_| 0u8), objects.insert(n)))
        .collect();
    rng.shuffle(&mut held);
    for survivors in [1, 0] {
        held.drain(survivors..).for_each(|(_, handle)| _ = objects.remove(handle));
        pool.trim();
        objects.trim();
        assert!(source.bytes() <= survivors * 2 * 65_536);
    }
}

#[test]
fn size_arithmetic_does_not_wrap() {
    let (pool, arena) = (small_memory_allocator(Config::new()), Arena::new(Config::new()).unwrap());
    let mut objects = ObjectPool::<u128>::new(Config::new()).unwrap();
    for huge in [usize::MAX, usize::MAX / 2, usize::MAX / 8 + 1, usize::MAX / 16] {
        let refusals = [
            Pool::fixed(64, huge).err(),
            ObjectPool::<[u64; 8]>::fixed(huge).err(),
            pool.reserve(Layout::new::<[u64; 8]>(), huge).err(),
            pool.try_alloc_slice_with(huge, |_| 0u128).err(),
            objects.reserve(huge).err(),
            arena.reserve(huge.max(usize::MAX / 2)).err(),
            arena.try_alloc_slice_with(huge, |_| 0u128).err(),
        ];
        assert_eq!(refusals.map(|refusal| refusal.unwrap().kind()), [ErrorKind::OutOfMemory; 7]);
    }
    assert!(ObjectPool::<()>::fixed(usize::MAX).is_err());
}

#[test]
fn no_overrun_at_a_class_border() {
    let (pool, arena) = (small_memory_allocator(Config::new()), Arena::new(Config::new()).unwrap());
    let sizes = || (1..=530usize).flat_map(|size| [size; 3]).enumerate();
    let held: Vec<_> = sizes()
        .map(|(n, size)| {
            (pool.alloc_slice_with(size, |_| n as u8), arena.alloc_slice_with(size, |_| n as u8))
        })
        .collect();
    for ((n, size), (pooled, bumped)) in sizes().zip(&held) {
        assert!(**pooled == vec![n as u8; size] && **bumped == **pooled);
    }
}

#[test]
fn no_overrun_between_objects() {
    fn check<const SIZE: usize>() {
        let mut objects = ObjectPool::new(Config::new()).unwrap();
        let handles: Vec<_> = (0..300).map(|n| objects.insert([n as u8; SIZE])).collect();
        assert!(handles.iter().enumerate().all(|(n, &handle)| objects[handle] == [n as u8; SIZE]));
    }
    _ = (check::<1>(), check::<7>(), check::<257>(), check::<1024>(), check::<1025>());
}

#[test]
#[cfg_attr(target_family = "wasm", ignore = "it needs threads")]
fn size_is_not_taken_for_alignment() {
    fn check<T: Copy + Default>() {
        let is_aligned = |value: &[T]| {
            std::hint::black_box(value.as_ptr().addr()).is_multiple_of(align_of::<T>())
        };
        let pool =
            Pool::new(&SizeClasses::new(&[8, 24, 48, 64, 160, 256, 4096]), Config::new()).unwrap();
        let arenas =
            [Config::new(), Config::new().no_growth()].map(|config| Arena::new(config).unwrap());
        let mut objects = ObjectPool::new(Config::new()).unwrap();
        for len in 0..4 {
            let _odd = (pool.alloc([0u8; 3]), arenas[0].alloc(0u8));
            assert!(is_aligned(&pool.alloc_slice_with(len, |_| T::default())));
            assert!(
                arenas
                    .iter()
                    .all(|arena| is_aligned(arena.alloc_slice_with(len, |_| T::default())))
            );
            let handle = objects.insert(T::default());
            assert!(is_aligned(std::slice::from_ref(&objects[handle])));
        }
    }
    macro_rules! check_each {
        ($($align:literal)*) => {$({
            #[derive(Clone, Copy, Default)]
            #[repr(align($align))]
            struct Aligned(#[expect(dead_code)] u8);
            check::<Aligned>();
        })*};
    }
    let all = || {
        check_each!(1 2 4 8 16 32 64 128 256 512 1024 2048 4096 8192 16384 32768 65536 131072 262144 524288 1048576);
    };
    std::thread::Builder::new().stack_size(256 << 20).spawn(all).unwrap().join().unwrap();
}

#[test]
fn zero_sized_values_are_aligned_dropped_once_and_take_nothing() {
    static DROPS: AtomicUsize = AtomicUsize::new(0);
    #[repr(align(256))]
    struct Nothing;
    impl Drop for Nothing {
        fn drop(&mut self) {
            DROPS.fetch_add(
                usize::from(std::hint::black_box(&raw const *self).addr().is_multiple_of(256)),
                SeqCst,
            );
        }
    }
    let budget = Budget::new("nothing");
    let pool = Pool::fixed_with(8, 1, Config::new().budget(&budget)).unwrap();
    let mut objects = ObjectPool::new(Config::new().budget(&budget)).unwrap();
    let arena = Arena::new(Config::new()).unwrap();
    let held: Vec<_> = (0..300)
        .map(|_| (pool.alloc(Nothing), objects.insert(Nothing), &*arena.alloc_owned(Nothing)))
        .collect();
    assert_eq!(
        (budget.stats().allocs, budget.stats().live_bytes, budget.stats().reserved_bytes),
        (600, 0, 8)
    );
    drop(held);
    drop((objects, arena));
    assert_eq!((DROPS.load(SeqCst), budget.stats().frees), (900, 600));
}

#[test]
#[cfg_attr(panic = "abort", ignore = "it needs unwinding")]
fn no_double_drop_after_a_panic() {
    let (drops, budget) = (Drops::default(), Budget::new("panics"));
    let config = || Config::new().budget(&budget);
    let three = || [drops.value(), drops.bomb(), drops.value()];

    let pool = Pool::fixed_with(64, 1, config()).unwrap();
    assert!(panics(|| drop(pool.alloc(three()))));
    assert!(panics(|| pool.alloc_slice_with(3, |at| if at < 2 {
        drops.value()
    } else {
        panic!("no value")
    })));
    drop(pool.alloc(drops.value()));
    assert_eq!(drops.count(), 6);

    let mut objects = ObjectPool::fixed_with(3, config()).unwrap();
    three().into_iter().for_each(|value| _ = objects.insert(value));
    assert!(panics(|| objects.retain(|_, _| false)));
    assert_eq!((drops.count(), objects.len()), (8, 1));
    [drops.bomb(), drops.value()].into_iter().for_each(|value| _ = objects.insert(value));
    assert!(panics(|| objects.clear()));
    assert_eq!((drops.count(), objects.len()), (11, 0));
    three().into_iter().for_each(|value| _ = objects.insert(value));
    assert!(panics(|| drop(objects)));

    let mut arena = Arena::new(config()).unwrap();
    three().into_iter().for_each(|value| _ = arena.alloc_owned(value));
    assert!(panics(|| arena.reset()));
    three().into_iter().for_each(|value| _ = arena.alloc_owned(value));
    assert!(panics(|| drop(arena)));

    drop(pool);
    assert_eq!(drops.count(), 20);
    assert_eq!((budget.stats().frees, budget.stats().reserved_bytes), (budget.stats().allocs, 0));
}

#[test]
fn tiny_or_odd_buffers_give_an_error_or_stay_in_bounds() {
    const CANARY: u8 = 0xC5;
    let fixed: [fn(Config); 2] = [
        |config| _ = Pool::fixed_with(16, 3, config).map(|pool| [0u128; 3].map(|n| pool.alloc(n))),
        |config| _ = ObjectPool::fixed_with(3, config).map(|mut pool| [0u128; 3].map(|n| pool.insert(n))),
    ];
    for (len, offset, kind) in
        (0..=128).chain([400, 1000]).flat_map(|len| (0..16 * 6).map(move |n| (len, n / 6, n % 6)))
    {
        let memory = buffer(offset + len + 64);
        memory.fill(MaybeUninit::new(CANARY));
        let (before, rest) = memory.split_at_mut(offset);
        let (inside, after) = rest.split_at_mut(len);
        let config = Config::new().buffer(inside);
        match EACH_ALLOCATOR.get(kind) {
            Some(make) => assert!(fill(&mut make(config)) * 64 <= len),
            None => fixed[kind % 2](config),
        }
        // SAFETY: both were filled above.
        assert!(before.iter().chain(&*after).all(|byte| unsafe { byte.assume_init() } == CANARY));
    }
}

#[test]
fn free_all_does_not_miss_the_fallback() {
    let (source, drops) = (Watched::new(), Drops::default());
    let mut arena = Arena::new(Config::new().source(source).no_growth()).unwrap();
    let mut objects = ObjectPool::new(Config::new().source(source).no_growth()).unwrap();
    for _ in 0..3 {
        arena.alloc_owned((drops.value(), [0u8; 9000]));
        objects.insert((drops.value(), [0u8; 9000]));
    }
    assert_eq!((arena.stats().overflows, objects.stats().overflows), (3, 3));
    arena.reset();
    objects.clear();
    assert_eq!((drops.count(), source.bytes()), (6, 0));

    let mut growing = Arena::new(Config::new().source(source)).unwrap();
    growing.alloc_slice_with(3 << 20, |_| 0u8);
    growing.reset();
    growing.trim();
    assert_eq!((growing.stats().live_bytes, source.bytes()), (0, 0));
}
