//! The standard `Allocator` trait. `pools/collections.rs` tests the logic, which `allocator-api2`'s has too.

#![cfg(std_allocator)]
#![cfg_attr(std_allocator_is_unstable, feature(allocator_api), allow(stable_features))]

use std::alloc::{Allocator, Layout};

use spawnpool::{Arena, Budget, Config, Pool, SizeClasses, SyncArena, SyncPool};

fn keeps_the_contract(allocator: impl Allocator) {
    let mut list = Vec::new_in(&allocator);
    list.extend((0..1000u64).map(|n| Box::new_in(n, &allocator)));
    list.truncate(10);
    list.shrink_to_fit();
    assert!(list.iter().map(|boxed| **boxed).eq(0..10) && list.try_reserve(1 << 20).is_err());

    let layouts = [(0, 1), (0, 256), (24, 8), (24, 64), (3000, 2), (3000, 4096)]
        .map(|(size, align)| Layout::from_size_align(size, align).unwrap());
    for (old, new) in layouts.into_iter().flat_map(|old| layouts.map(|new| (old, new))) {
        let memory = allocator.allocate_zeroed(old).unwrap().cast::<u8>();
        // SAFETY: each pointer is live with its layout when it is used, and all its bytes are initialised.
        unsafe {
            memory.write_bytes(7, old.size());
            let resized = if new.size() >= old.size() {
                allocator.grow_zeroed(memory, old, new).unwrap()
            } else {
                allocator.shrink(memory, old, new).unwrap()
            };
            assert!(resized.addr().get().is_multiple_of(new.align()));
            let expected = (0..new.size()).map(|at| if at < old.size() { 7 } else { 0 });
            assert!(resized.as_ref().iter().copied().eq(expected));
            allocator.deallocate(resized.cast(), new);
        }
    }
}

#[test]
fn pools_shares_and_arenas_are_standard_allocators() {
    let budget = Budget::new("lists");
    budget.set_limit(Some(1 << 20));
    let (config, classes) = (|| Config::new().budget(&budget), &SizeClasses::POWERS_OF_TWO);
    let pool = Pool::new(classes, config()).unwrap();
    keeps_the_contract(pool.for_budget(&budget.child("actor")).unwrap());
    keeps_the_contract(pool);
    keeps_the_contract(SyncPool::new(classes, config()).unwrap());
    keeps_the_contract(&SyncArena::new(config()).unwrap());
    Arena::new(config()).unwrap().scope(|scratch| keeps_the_contract(scratch));
    assert_eq!((budget.stats().reserved_bytes, budget.stats().refused), (0, 5));
}
