use spawnpool::{
    Arena, Budget, Config, ErrorKind, ObjectPool, Pool, Result, SizeClasses, Stats, SyncPool,
};

use crate::support::Watched;

/// Adds 64 bytes to an allocator, which keeps them until it is dropped.
pub(crate) type Filler = Box<dyn FnMut() -> Result<()>>;

pub(crate) const EACH_ALLOCATOR: [fn(Config) -> Filler; 4] = [
    |config| {
        let (pool, mut held) =
            (Pool::new(&SizeClasses::POWERS_OF_TWO, config).unwrap(), Vec::new());
        Box::new(move || pool.try_alloc([0u64; 8]).map(|value| held.push(value)))
    },
    |config| {
        let (pool, mut held) =
            (SyncPool::new(&SizeClasses::POWERS_OF_TWO, config).unwrap(), Vec::new());
        Box::new(move || pool.try_alloc([0u64; 8]).map(|value| held.push(value)))
    },
    |config| {
        let mut pool = ObjectPool::new(config).unwrap();
        Box::new(move || pool.try_insert([0u64; 8]).map(drop))
    },
    |config| {
        let arena = Arena::new(config).unwrap();
        Box::new(move || arena.try_alloc([0u64; 8]).map(drop))
    },
];

pub(crate) fn fill(filler: &mut Filler) -> usize {
    std::iter::from_fn(|| filler().ok()).count()
}

#[test]
fn a_limit_binds_every_descendant_and_most_of_it_is_usable() {
    for (make, limit) in
        EACH_ALLOCATOR.into_iter().flat_map(|make| [1024, 5000, 1 << 20].map(|limit| (make, limit)))
    {
        let (ai, source) = (Budget::new("ai"), Watched::new());
        ai.set_limit(Some(limit));
        let mut filler =
            make(Config::new().budget(&ai.child("squad").child("actor")).source(source));
        filler().unwrap();
        assert!(source.bytes() <= (limit / 16).max(80));
        assert!((1 + fill(&mut filler)) * 64 >= limit * 3 / 4);
        assert!(source.highest_bytes() <= limit);
        assert_eq!(ai.stats().reserved_bytes, source.bytes());

        let refusal = filler().unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::OverBudget);
        let message = refusal.to_string();
        assert!(
            message.starts_with(r#"budget "ai": "#)
                && message.contains(&format!("limit of {limit} B"))
        );
    }
}

#[test]
fn a_limit_can_change_while_running() {
    for make in EACH_ALLOCATOR {
        let budget = Budget::new("actor");
        let mut filler = make(Config::new().budget(&budget));
        (0..100).for_each(|_| filler().unwrap());
        let reserved = budget.stats().reserved_bytes;
        budget.set_limit(Some(0));
        fill(&mut filler);
        assert_eq!((budget.stats().reserved_bytes, budget.limit()), (reserved, Some(0)));
        budget.set_limit(None);
        assert!(filler().is_ok());
    }
}

#[test]
fn a_limit_also_binds_fixed_pools_reserves_and_the_fallback() {
    let budget = Budget::new("small");
    budget.set_limit(Some(512));
    let config = || Config::new().budget(&budget);
    let refusals = [
        Pool::fixed_with(64, 9, config()).err(),
        ObjectPool::<u64>::fixed_with(65, config()).err(),
        Arena::new(config()).unwrap().reserve(513).err(),
        Pool::new(&SizeClasses::new(&[8]), config()).unwrap().try_alloc([0u8; 513]).err(),
        Arena::new(config().no_growth()).unwrap().try_alloc([0u8; 513]).err(),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap().kind()), [ErrorKind::OverBudget; 5]);
    assert_eq!((budget.stats().refused, budget.stats().peak_bytes), (5, 0));
    assert!(Pool::fixed_with(64, 8, config()).is_ok());
}

#[test]
fn counts_fold_into_the_parent_when_a_budget_goes() {
    let squad = Budget::new("squad");
    let pool = Pool::fixed_with(8, 4, Config::new().budget(&squad.child("actor"))).unwrap();
    let last = [1, 2, 3].map(|n| pool.alloc(n)).into_iter().next_back();
    drop(pool);
    let Stats { allocs, frees, live_bytes, reserved_bytes, .. } = squad.stats();
    assert_eq!((allocs, frees, live_bytes, reserved_bytes), (3, 2, 8, 32));
    drop(last);
    let Stats { allocs, frees, reserved_bytes, peak_bytes, .. } = squad.stats();
    assert_eq!((allocs, frees, reserved_bytes, peak_bytes), (3, 3, 0, 32));
}

#[test]
fn a_very_deep_tree_needs_no_deep_stack() {
    let top = Budget::new("deep");
    let bottom = (0..50_000).fold(top.clone(), |parent, _| parent.child("level"));
    drop(Pool::fixed_with(8, 1, Config::new().budget(&bottom)).unwrap().alloc(1u8));
    assert_eq!(top.stats().frees, 1);
    assert!(spawnpool::report().to_string().lines().count() < 200);
    drop(bottom);
    assert_eq!(top.stats().frees, 1);
}

#[test]
fn a_charge_counts_as_one_value_and_may_pass_a_limit() {
    let textures = Budget::new("textures");
    textures.set_limit(Some(100));
    let atlas = textures.try_charge(100).unwrap();
    let Stats { allocs, frees, live_bytes, .. } = textures.stats();
    assert_eq!((allocs, frees, live_bytes, textures.is_over_limit()), (1, 0, 100, false));
    let extra = textures.charge(1);
    assert!(textures.is_over_limit());
    drop((atlas, extra));
    assert_eq!((textures.stats().frees, textures.stats().reserved_bytes), (2, 0));
}

#[test]
fn charges_stop_at_half_of_all_addresses() {
    let top = Budget::new("huge");
    let _half = top.child("first").try_charge(isize::MAX as usize).unwrap();
    assert_eq!(top.child("second").try_charge(1).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn what_the_source_refuses_takes_none_of_the_limit() {
    let (budget, source) = (Budget::new("flaky"), Watched::new());
    budget.set_limit(Some(64));
    let make = || Pool::fixed_with(64, 1, Config::new().budget(&budget).source(source));
    source.fail_after(0);
    assert_eq!(make().unwrap_err().kind(), ErrorKind::OutOfMemory);
    source.recover();
    assert!(make().is_ok());
}

#[test]
fn refusals_and_overflows_add_up_and_outlive_their_allocators() {
    let squad = Budget::new("squad");
    let config = || Config::new().budget(&squad.child("actor")).no_growth();
    let mut fillers = EACH_ALLOCATOR.map(|make| (make(config()), make(config().no_fallback())));
    for (overflowing, refusing) in &mut fillers {
        assert!(overflowing().is_ok() && refusing().is_err() && refusing().is_err());
    }
    let living = squad.stats();
    drop(fillers);
    assert_eq!([living, squad.stats()].map(|stats| (stats.overflows, stats.refused)), [(4, 8); 2]);
}

#[test]
fn a_charge_is_resized_by_the_difference_and_stays_one_allocation() {
    let meshes = Budget::new("meshes");
    meshes.set_limit(Some(1000));
    let mut charge = meshes.charge(600);
    charge.try_resize(1000).unwrap();
    assert_eq!(charge.try_resize(1001).unwrap_err().kind(), ErrorKind::OverBudget);
    charge.resize(5000);
    charge.try_resize(2000).unwrap();
    let stats = meshes.stats();
    assert_eq!(
        (stats.live_bytes, stats.peak_bytes, stats.allocs, stats.refused),
        (2000, 5000, 1, 1)
    );
}

#[test]
fn the_clone_of_a_config_shares_all_but_a_buffer() {
    let ai = Budget::new("ai");
    let config = Config::new().budget(&ai).no_growth().no_fallback();
    assert_eq!(Pool::fixed_with(8, 1, config.clone()).unwrap().budget(), ai);
    let in_buffer = config.buffer(crate::support::buffer(64));
    assert_eq!(
        Pool::fixed_with(8, 1, in_buffer.clone().clone()).unwrap_err().kind(),
        ErrorKind::BadConfig
    );
    assert!(Pool::fixed_with(8, 1, in_buffer.clone().buffer(crate::support::buffer(64))).is_ok());
}
